"""Sends one request to a sidecar. `http.client` uses no proxy, follows no redirect and never repeats a request."""

import json
from contextlib import closing
from dataclasses import dataclass, field
from http.client import HTTPConnection, HTTPException, HTTPSConnection
from typing import Any
from urllib.parse import urlsplit

from ._types import ToolsiftError

CONNECT_SECONDS = 10


@dataclass(frozen=True)
class Address:
    url: str
    token: str | None = field(repr=False)

    def __post_init__(self) -> None:
        parts = urlsplit(self.url)
        if parts.scheme not in ("http", "https") or not parts.hostname:
            raise ValueError(f"the sidecar's URL must be like http://localhost:8080, not {self.url!r}")


class NoReply(ToolsiftError):
    """The connection failed before the reply was complete."""

    may_have_arrived = True


class NotSent(NoReply):
    """No connection was made."""

    may_have_arrived = False


def plain(value: Any) -> Any:
    """Converts a message or a call from a vendor's SDK, all of which are Pydantic models, to plain data."""
    if hasattr(value, "model_dump"):
        return value.model_dump(mode="json", exclude_none=True)
    raise TypeError(f"a {type(value).__name__} cannot be sent as JSON; send its definition as a dict")


def refusal(status: int, reply: bytes) -> ToolsiftError:
    try:
        return ToolsiftError(json.loads(reply)["error"]["message"], status)
    except (ValueError, LookupError, TypeError):
        return ToolsiftError(f"unexpected reply, with status {status}: {reply[:200].decode(errors='replace')}", status)


def post(address: Address, route: str, fields: dict[str, Any], timeout: float | None) -> Any:
    body = json.dumps({name: value for name, value in fields.items() if value is not None}, default=plain).encode()
    headers = {"Content-Type": "application/json"}
    if address.token:
        headers["Authorization"] = f"Bearer {address.token}"
    url = urlsplit(address.url)
    connect = HTTPSConnection if url.scheme == "https" else HTTPConnection
    with closing(connect(url.netloc, timeout=CONNECT_SECONDS)) as connection:
        try:
            connection.connect()
        except OSError as error:
            raise NotSent(f"cannot reach the sidecar at {address.url}: {error}") from error
        try:
            connection.sock.settimeout(timeout)
            connection.request("POST", url.path.rstrip("/") + route, body, headers)
            with connection.getresponse() as response:
                status, reply = response.status, response.read()
        except (OSError, HTTPException) as error:
            raise NoReply(f"the sidecar did not answer {route}, though it may have acted on it: {error}") from error
    if status != 200:
        raise refusal(status, reply)
    try:
        return json.loads(reply)
    except ValueError:
        raise refusal(status, reply) from None
