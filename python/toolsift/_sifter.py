"""What the adapters share: a framework's tools, messages and results in one plain form, and the requests for them."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

from ._async_client import AsyncClient
from ._client import Client
from ._process import logger

SEARCH = "search_tools"


@dataclass(frozen=True)
class Function:
    name: str
    description: str
    parameters: dict[str, Any]


@dataclass(frozen=True)
class Said:
    """A message's text. The role is "user", "assistant" or "system"."""

    role: str
    text: str


@dataclass(frozen=True)
class Called:
    id: str | None
    name: str
    arguments: Any


@dataclass(frozen=True)
class Returned:
    id: str
    text: str


Event = Said | Called | Returned


@dataclass(frozen=True)
class Image:
    media_type: str
    base64: str


@dataclass(frozen=True)
class Outcome:
    """A tool's result. An error has only text."""

    parts: list[str | Image]
    is_error: bool

    @property
    def has_images(self) -> bool:
        return any(isinstance(part, Image) for part in self.parts)

    @property
    def text(self) -> str:
        """The result for an API that takes only text, with a note in place of each image."""
        return "\n".join(part if isinstance(part, str) else image_note(part.media_type) for part in self.parts)


def image_note(media_type: str) -> str:
    return f"[{media_type}: this API takes no image in a tool's result]"


@cache
def default_client() -> Client:
    """All adapters without a client share this one, so a program that makes many agents starts its servers once."""
    return Client()


def as_messages(events: Sequence[Event]) -> Iterator[dict[str, Any]]:
    """Yields what the sidecar reads of a conversation, which leaves out all results and arguments but a search's."""
    spoken = [event for event in events if isinstance(event, Said) and event.text.strip()]
    if not any(said.role == "user" for said in spoken):
        # The sidecar needs some text from the user, but a run may have only instructions or an image.
        yield {"role": "user", "content": next((said.text for said in spoken if said.role == "system"), "?")}
    searches = {event.id for event in events if isinstance(event, Called) and event.name == SEARCH}
    for event in events:
        match event:
            case Said("user" | "assistant" as role, text):
                yield {"role": role, "content": text}
            case Called(id, name, arguments):
                arguments = arguments if name == SEARCH else None
                yield {"type": "function_call", "call_id": id, "name": name, "arguments": arguments}
            case Returned(id, text) if id in searches:
                yield {"type": "function_call_output", "call_id": id, "output": text}


def as_tools(functions: Iterable[Function]) -> list[dict[str, Any]]:
    return [{"type": "function", "function": vars(function)} for function in functions]


class Sifter:
    """Holds an adapter's settings, and nothing about a run. Its methods block."""

    def __init__(self, client: Client | AsyncClient | None, limit: int | None, keep: Collection[str]) -> None:
        self.client = client.sync if isinstance(client, AsyncClient) else client or default_client()
        self.limit = limit
        self.keep = {keep} if isinstance(keep, str) else set(keep)
        self._unchecked = set(self.keep)

    def select(self, events: Iterable[Event], own: Sequence[Function], forced: Collection[str]) -> list[Function]:
        """Returns the functions to offer, which include every one that is `forced`."""
        # The sidecar keeps the tools that a conversation has called, so a forced tool is presented as its last call.
        own_names = {function.name for function in own}
        for name in sorted(self._unchecked - own_names):
            logger.warning("keep names %r, which is not one of the agent's tools; pin a server's tool instead", name)
        self._unchecked = set()
        calls = [Called(None, name, None) for name in forced if name not in own_names and name != SEARCH]
        messages = list(as_messages([*events, *calls]))
        # Chat Completions has the tightest limits on a definition, so these definitions suit any model.
        selection = self.client.select(messages, format="openai", tools=as_tools(own), limit=self.limit)
        definitions = [tool["function"] for tool in selection.tools]
        selected = [Function(item["name"], item.get("description", ""), item["parameters"]) for item in definitions]
        missing = self.keep.union(forced).difference(function.name for function in selected)
        return selected + [function for function in own if function.name in missing]

    def call(self, name: str, arguments: Any, own: Sequence[Function]) -> Outcome:
        """Runs a server's tool or `search_tools`."""
        # Anthropic's format is the one whose results have both images and an error flag.
        call = {"id": "1", "name": name, "input": arguments}
        [message] = self.client.call([call], format="anthropic", tools=as_tools(own)).results
        [result] = message["content"]
        parts = [
            block["text"] if block["type"] == "text" else Image(block["source"]["media_type"], block["source"]["data"])
            for block in result["content"]
        ]
        return Outcome(parts, result["is_error"])
