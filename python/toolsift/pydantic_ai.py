"""The adapter for Pydantic AI: `Agent(model, capabilities=[Toolsift()])`.

Pydantic AI fixes the tools that a step can run before it knows the step's `tool_choice`. So the adapter makes every
server's tool runnable, and then narrows each request to the selection.
"""

from base64 import b64decode
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any

from pydantic_ai import (
    AbstractToolset,
    BinaryContent,
    ModelMessage,
    ModelRequest,
    RunContext,
    SystemPromptPart,
    TextContent,
    TextPart,
    ToolCallPart,
    ToolDefinition,
    ToolFailed,
    ToolReturnPart,
    ToolsetTool,
    UserPromptPart,
    WrapperToolset,
)
from pydantic_ai.capabilities import AbstractCapability, CapabilityOrdering, ToolSearch
from pydantic_ai.models import ModelRequestContext
from pydantic_ai.settings import ToolOrOutput
from pydantic_core import SchemaValidator, core_schema

from ._async_client import AsyncClient, in_thread
from ._client import Client
from ._sifter import SEARCH, Called, Event, Function, Returned, Said, Sifter

__all__ = ["Toolsift"]

TOOLSET_ID = "toolsift"
# The sidecar checks the arguments against the tool's schema.
ANY_OBJECT = SchemaValidator(core_schema.dict_schema())


class Toolsift(AbstractCapability[Any]):
    """Offers the model only the tools that fit, from the agent's own tools and the MCP servers' tools.

    `limit` is how many tools are selected, and `keep` names own tools that are always offered.
    """

    def __init__(
        self, client: Client | AsyncClient | None = None, *, limit: int | None = None, keep: Collection[str] = ()
    ) -> None:
        self._sifter = Sifter(client, limit, keep)

    def get_ordering(self) -> CapabilityOrdering:
        # Pydantic AI's own tool search refuses to wrap another tool called `search_tools`.
        return CapabilityOrdering(position="outermost", wraps=[ToolSearch])

    def get_wrapper_toolset(self, toolset: AbstractToolset[Any]) -> AbstractToolset[Any]:
        return SidecarToolset(toolset, self._sifter)

    async def prepare_model_request(
        self, ctx: RunContext[Any], request_context: ModelRequestContext
    ) -> ModelRequestContext:
        parameters = request_context.model_request_parameters
        choice = (request_context.model_settings or {}).get("tool_choice")
        forced = (
            choice.function_tools if isinstance(choice, ToolOrOutput) else choice if isinstance(choice, list) else []
        )
        runnable = {tool.name: tool for tool in parameters.function_tools}
        own = describe(runnable.values())
        selected = await in_thread(self._sifter.select, read(request_context.messages), own, forced)
        tools = [
            replace(tool, description=function.description, parameters_json_schema=function.parameters)
            if tool.toolset_id == TOOLSET_ID
            else tool
            for function in selected
            if (tool := runnable.pop(function.name, None))
        ]
        tools += [tool for tool in runnable.values() if is_left_to_framework(tool) or tool.name in forced]
        return replace(request_context, model_request_parameters=replace(parameters, function_tools=tools))


@dataclass(kw_only=True)
class SidecarTool(ToolsetTool[Any]):
    """A server's tool, or `search_tools`."""

    own: list[Function]


@dataclass
class SidecarToolset(WrapperToolset[Any]):
    """The agent's own tools, and the tools that the sidecar runs."""

    sifter: Sifter

    async def get_tools(self, ctx: RunContext[Any]) -> dict[str, ToolsetTool[Any]]:
        given = dict(without_tool_search(await super().get_tools(ctx)))
        own = describe(tool.tool_def for tool in given.values())
        tools: dict[str, ToolsetTool[Any]] = {}
        # This is the one form of the whole list that has `search_tools`.
        for tool in await in_thread(self.sifter.client.tools, format="anthropic", defer=True):
            definition = ToolDefinition(
                name=tool["name"],
                description=tool["description"],
                parameters_json_schema=tool["input_schema"],
                toolset_id=TOOLSET_ID,
            )
            tools[definition.name] = SidecarTool(
                toolset=self, tool_def=definition, max_retries=ctx.max_retries, args_validator=ANY_OBJECT, own=own
            )
        return tools | given

    async def call_tool(
        self, name: str, tool_args: dict[str, Any], ctx: RunContext[Any], tool: ToolsetTool[Any]
    ) -> Any:
        if not isinstance(tool, SidecarTool):
            return await super().call_tool(name, tool_args, ctx, tool)
        outcome = await in_thread(self.sifter.call, name, tool_args, tool.own)
        if outcome.is_error:
            raise ToolFailed(outcome.text)
        if not outcome.has_images:
            return outcome.text
        return [
            part if isinstance(part, str) else BinaryContent(b64decode(part.base64), media_type=part.media_type)
            for part in outcome.parts
        ]


def without_tool_search(tools: dict[str, ToolsetTool[Any]]) -> Iterator[tuple[str, ToolsetTool[Any]]]:
    """Removes Pydantic AI's own `search_tools`, and makes the tools that it would find into ordinary tools."""
    for name, tool in tools.items():
        if tool.tool_def.with_native == "tool_search":
            yield name, replace(tool, tool_def=replace(tool.tool_def, defer_loading=False, with_native=None))
        elif not (name == SEARCH and tool.tool_def.tool_kind):
            yield name, tool


def is_left_to_framework(tool: ToolDefinition) -> bool:
    """Returns true for Pydantic AI's own tools, and for the tools of a capability that the model loads on demand."""
    return bool(tool.tool_kind) or tool.defer_loading


def describe(tools: Iterable[ToolDefinition]) -> list[Function]:
    """Describes the agent's own tools that are ranked."""
    return [
        Function(tool.name, tool.description or "", tool.parameters_json_schema)
        for tool in tools
        if tool.toolset_id != TOOLSET_ID and not is_left_to_framework(tool)
    ]


def read(messages: Iterable[ModelMessage]) -> Iterator[Event]:
    for message in messages:
        if isinstance(message, ModelRequest):
            yield Said("system", message.instructions or "")
        for part in message.parts:
            match part:
                case SystemPromptPart():
                    yield Said("system", part.content)
                case UserPromptPart():
                    items = [part.content] if isinstance(part.content, str) else part.content
                    texts = [item.content if isinstance(item, TextContent) else item for item in items]
                    yield Said("user", "\n".join(text for text in texts if isinstance(text, str)))
                case TextPart():
                    yield Said("assistant", part.content)
                case ToolCallPart():
                    yield Called(part.tool_call_id, part.tool_name, part.args)
                case ToolReturnPart(content=str(text)):
                    yield Returned(part.tool_call_id, text)
