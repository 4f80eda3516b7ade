"""A client of toolsift's sidecar, which selects the tools that fit a request and runs the MCP servers' tools.

The adapters for agent frameworks are `toolsift.langchain`, `toolsift.openai_agents` and `toolsift.pydantic_ai`.
"""

from ._async_client import AsyncClient
from ._client import Client
from ._types import CallResults, Format, OwnCall, Selection, ToolsiftError

__all__ = ["AsyncClient", "CallResults", "Client", "Format", "OwnCall", "Selection", "ToolsiftError"]
