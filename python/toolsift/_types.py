"""What the client returns and raises."""

from dataclasses import dataclass
from typing import Any, Literal

Format = Literal["mcp", "openai", "openai-responses", "anthropic", "gemini"]


class ToolsiftError(Exception):
    """The sidecar did not start, could not be reached, or refused a request. A failed tool call is not an error."""

    def __init__(self, message: str, status: int | None = None) -> None:
        super().__init__(message)
        self.status = status
        """The HTTP status, if the sidecar answered."""


@dataclass(frozen=True)
class Selection:
    """The tools to offer to the model."""

    tools: list[Any]
    """The definitions, in the requested format."""
    confident: bool
    """True if some tool fits the request."""
    degraded: str | None
    """Why the ranking is worse than usual, for example because the embedding model is still downloading."""
    omitted: int
    """How many tools were left out to stay within a limit."""


@dataclass(frozen=True)
class OwnCall:
    """A call of one of the caller's own tools, which the caller must run."""

    index: int
    """The call's position in `calls`."""
    id: Any
    name: str
    arguments: Any
    """The arguments exactly as the model gave them, which for OpenAI's APIs is a string."""


@dataclass(frozen=True)
class CallResults:
    """What came of a model's tool calls."""

    results: list[Any]
    """The messages to append to the conversation, in the requested format."""
    own_calls: list[OwnCall]
    """The calls that have no entry in `results`, because the caller runs them."""
