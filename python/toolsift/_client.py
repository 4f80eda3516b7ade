"""The synchronous client."""

import os
import threading
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from ._http import Address, NoReply, post
from ._process import SidecarProcess, logger
from ._types import CallResults, Format, OwnCall, Selection, ToolsiftError

if TYPE_CHECKING:
    from typing_extensions import Self


class Client:
    """A client of a sidecar. Threads may share one client.

    The client uses the sidecar at `url`. Without `url` and `config`, it uses the one that the variables TOOLSIFT_URL
    and TOOLSIFT_TOKEN name. Otherwise its first request starts a private sidecar, with `config` or the user's default
    config. `timeout` is the most seconds to wait for a reply, and by default there is no limit.
    """

    def __init__(
        self,
        *,
        url: str | None = None,
        token: str | None = None,
        config: str | os.PathLike[str] | None = None,
        profile: str | None = None,
        timeout: float | None = None,
    ) -> None:
        if url and config:
            raise ValueError("give either url, for a running sidecar, or config, for a private one")
        if not url and not config:
            url, token = os.environ.get("TOOLSIFT_URL"), token or os.environ.get("TOOLSIFT_TOKEN")
        self._address = Address(url, token) if url else None
        # The path is made absolute now, because the working directory may change before the sidecar starts.
        self._arguments = [f"--config={os.path.abspath(config)}"] if config else []
        self._arguments += [f"--profile={profile}"] if profile else []
        self._profile = profile
        self._timeout = timeout
        self._lock = threading.Lock()
        self._process: SidecarProcess | None = None
        self._is_closed = False
        self._degraded: str | None = None

    def select(
        self,
        request: str | Sequence[Any],
        /,
        *,
        format: Format = "mcp",
        tools: Sequence[Any] | None = None,
        limit: int | None = None,
        search: bool = True,
        companions: bool = True,
    ) -> Selection:
        """Selects the tools that fit `request`, which is a query or the messages of a conversation.

        `tools` are the caller's own tools, in `format`, and are ranked together with the servers' tools. With
        `search`, the selection also has `search_tools` and the tools that the conversation's searches found.
        """
        fields = {"query" if isinstance(request, str) else "messages": request, "format": format, "tools": tools}
        reply = self._post("/v1/select", **fields, limit=limit, search=search, companions=companions)
        degraded = reply.get("degraded")
        if degraded and degraded != self._degraded:
            logger.warning("toolsift's ranking is degraded: %s", degraded)
        self._degraded = degraded
        return Selection(reply["tools"], reply["confident"], degraded, reply.get("omitted", 0))

    def call(
        self,
        calls: Sequence[Any],
        /,
        *,
        format: Format = "mcp",
        tools: Sequence[Any] | None = None,
        search: bool = True,
        idempotency_key: str | None = None,
    ) -> CallResults:
        """Runs a model's tool calls, except those of the caller's own `tools`. Give the same options as to `select`."""
        fields = {"calls": calls or [], "format": format, "tools": tools, "search": search}
        reply = self._post("/v1/call", **fields, idempotency_key=idempotency_key)
        own = [
            OwnCall(call["index"], call["id"], call["name"], call["arguments"]) for call in reply.get("own_calls", ())
        ]
        return CallResults(reply["results"], own)

    def tools(self, *, format: Format = "mcp", defer: bool = False, messages: Sequence[Any] | None = None) -> list[Any]:
        """Lists every permitted tool of the servers, or with `defer` the tools for a vendor's own tool search."""
        return list(self._post("/v1/tools", format=format, defer=defer, messages=messages)["tools"])

    def close(self) -> None:
        """Stops the private sidecar, if one was started. The client takes no more requests."""
        with self._lock:
            self._is_closed = True
            if self._process:
                self._process.stop()

    def __enter__(self) -> "Self":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _post(self, route: str, /, **fields: Any) -> Any:
        if self._address:
            self._check_open()
            return post(self._address, route, fields | {"profile": self._profile}, self._timeout)
        process = self._running_process()
        try:
            return post(process.address, route, fields, self._timeout)
        except NoReply as error:
            # A call that may have arrived is never sent again, because its tool may have run.
            if (route == "/v1/call" and error.may_have_arrived) or not process.has_exited(within_seconds=1):
                raise
        return post(self._running_process().address, route, fields, self._timeout)

    def _running_process(self) -> SidecarProcess:
        with self._lock:
            self._check_open()
            if not self._process or self._process.has_exited():
                self._process = SidecarProcess(self._arguments)
            return self._process

    def _check_open(self) -> None:
        if self._is_closed:
            raise ToolsiftError("the client is closed")
