"""The adapter for LangChain: `create_agent(model, tools, middleware=[ToolsiftMiddleware()])`."""

from collections.abc import Awaitable, Callable, Collection, Iterable, Iterator
from typing import Any

from langchain.agents.middleware import AgentMiddleware, ModelRequest, ModelResponse, ToolCallRequest
from langchain_core.messages import AIMessage, AnyMessage, HumanMessage, SystemMessage, ToolMessage
from langchain_core.tools import BaseTool, ToolException
from langchain_core.utils.function_calling import convert_to_openai_function
from langgraph.types import Command

from ._async_client import AsyncClient, in_thread
from ._client import Client
from ._sifter import Called, Event, Function, Returned, Said, Sifter, image_note

__all__ = ["ToolsiftMiddleware"]

ToolResult = ToolMessage | Command[Any]


class ToolsiftMiddleware(AgentMiddleware[Any, Any]):
    """Offers the model only the tools that fit, from the agent's own tools and the MCP servers' tools.

    Put it last in `middleware`, so that it sees what other middleware adds or forces. `limit` is how many tools are
    selected, and `keep` names own tools that are always offered.
    """

    def __init__(
        self, client: Client | AsyncClient | None = None, *, limit: int | None = None, keep: Collection[str] = ()
    ) -> None:
        self._sifter = Sifter(client, limit, keep)

    def wrap_model_call(
        self, request: ModelRequest[Any], handler: Callable[[ModelRequest[Any]], ModelResponse[Any]]
    ) -> ModelResponse[Any]:
        return handler(self._with_selection(request))

    async def awrap_model_call(
        self, request: ModelRequest[Any], handler: Callable[[ModelRequest[Any]], Awaitable[ModelResponse[Any]]]
    ) -> ModelResponse[Any]:
        return await handler(await in_thread(self._with_selection, request))

    def wrap_tool_call(self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], ToolResult]) -> ToolResult:
        return handler(self._with_tool(request))

    async def awrap_tool_call(
        self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], Awaitable[ToolResult]]
    ) -> ToolResult:
        return await handler(self._with_tool(request))

    def _with_selection(self, request: ModelRequest[Any]) -> ModelRequest[Any]:
        own = {tool.name: tool for tool in ranked(request.tools)}
        events = read([request.system_message, *request.messages])
        selected = self._sifter.select(events, describe(own.values()), list(names_in(request.tool_choice)))
        unranked = [tool for tool in request.tools if isinstance(tool, dict) or tool.name not in own]
        taken = {tool.get("name") if isinstance(tool, dict) else tool.name for tool in unranked}
        selected = [function for function in selected if function.name not in taken]
        tools = [own.get(function.name) or SidecarTool.of(function, self._sifter) for function in selected]
        messages = request.messages
        # Only OpenAI's models have this attribute. Unless it is set, they may use Chat Completions.
        if not getattr(request.model, "use_responses_api", True):
            names = {tool.name for tool in request.tools if isinstance(tool, BaseTool)}
            messages = [message if message.name in names else without_images(message) for message in messages]
        return request.override(tools=[*tools, *unranked], messages=messages)

    def _with_tool(self, request: ToolCallRequest) -> ToolCallRequest:
        """Supplies the tool for a call that the agent does not know, so that LangChain traces it like any other."""
        if request.tool:
            return request
        function = Function(request.tool_call["name"], "", {"type": "object", "properties": {}})
        return request.override(tool=SidecarTool.of(function, self._sifter, request.runtime.tools))


class SidecarTool(BaseTool):
    """A server's tool, or `search_tools`."""

    sifter: Sifter
    agent_tools: list[BaseTool]

    @classmethod
    def of(cls, function: Function, sifter: Sifter, agent_tools: Iterable[BaseTool] = ()) -> "SidecarTool":
        return cls(
            name=function.name,
            description=function.description,
            args_schema=function.parameters,
            handle_tool_error=True,
            sifter=sifter,
            agent_tools=list(agent_tools),
        )

    def _run(self, /, **arguments: Any) -> str | list[dict[str, str]]:
        outcome = self.sifter.call(self.name, arguments, describe(ranked(self.agent_tools)))
        if outcome.is_error:
            raise ToolException(outcome.text)
        if not outcome.has_images:
            return outcome.text
        return [
            {"type": "text", "text": part}
            if isinstance(part, str)
            else {"type": "image", "base64": part.base64, "mime_type": part.media_type}
            for part in outcome.parts
        ]

    async def _arun(self, /, **arguments: Any) -> str | list[dict[str, str]]:
        return await in_thread(self._run, **arguments)


def ranked(tools: Iterable[BaseTool | dict[str, Any]]) -> Iterator[BaseTool]:
    """Leaves out the tools that a vendor defines, the tools that end a run, and handoffs, which are known by name."""
    for tool in tools:
        if isinstance(tool, dict) or "provider_tool_definition" in (tool.extras or {}):
            continue
        if not tool.return_direct and not tool.name.startswith(("transfer_to_", "transfer_back_to_")):
            yield tool


def describe(tools: Iterable[BaseTool]) -> list[Function]:
    return [Function(tool.name, tool.description, convert_to_openai_function(tool)["parameters"]) for tool in tools]


def names_in(choice: Any) -> Iterator[str]:
    """Yields every string in a `tool_choice`, because each vendor puts the tools' names in a different place."""
    if isinstance(choice, str):
        yield choice
    elif isinstance(choice, dict | list):
        for inner in choice.values() if isinstance(choice, dict) else choice:
            yield from names_in(inner)


def read(messages: Iterable[AnyMessage | None]) -> Iterator[Event]:
    for message in messages:
        match message:
            case SystemMessage():
                yield Said("system", message.text)
            case HumanMessage():
                yield Said("user", message.text)
            case AIMessage():
                yield Said("assistant", message.text)
                yield from (Called(call["id"], call["name"], call["args"]) for call in message.tool_calls)
            case ToolMessage():
                yield Returned(message.tool_call_id, message.text)


def without_images(message: AnyMessage) -> AnyMessage:
    """Puts a note in place of each image in a tool's result, because Chat Completions would refuse the request."""
    if not isinstance(message, ToolMessage) or isinstance(message.content, str):
        return message
    content = [
        {"type": "text", "text": image_note(block.get("mime_type", "image"))}
        if isinstance(block, dict) and block.get("type") == "image"
        else block
        for block in message.content
    ]
    return message.model_copy(update={"content": content})
