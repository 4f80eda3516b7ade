"""The adapter for the OpenAI Agents SDK: `add_toolsift(agent)`.

The SDK shows a turn's conversation and its tools together only to the model, so the adapter wraps the model.
"""

from collections.abc import AsyncGenerator, AsyncIterator, Collection, Iterable, Iterator
from dataclasses import replace
from typing import Any

from agents import (
    Agent,
    FunctionTool,
    Handoff,
    Model,
    ModelProvider,
    ModelResponse,
    ModelRetryAdvice,
    ModelRetryAdviceRequest,
    ModelSettings,
    MultiProvider,
    OpenAIChatCompletionsModel,
    Tool,
    ToolOutputImage,
    ToolOutputText,
    TResponseInputItem,
    UserError,
)
from agents.items import TResponseStreamEvent
from agents.tool_context import ToolContext

from ._async_client import AsyncClient, in_thread
from ._client import Client
from ._sifter import Called, Event, Function, Returned, Said, Sifter

__all__ = ["ToolsiftModel", "add_toolsift"]

# The runner answers a call of this name itself, for a model that gives structured output as a tool call.
STRUCTURED_OUTPUT = "json_tool_call"


def add_toolsift(
    agent: Agent[Any],
    client: Client | AsyncClient | None = None,
    *,
    limit: int | None = None,
    keep: Collection[str] = (),
    provider: ModelProvider | None = None,
) -> None:
    """Wraps the agent's model in a `ToolsiftModel`. The agent is changed in place, so handoffs to it still reach it."""
    model = ToolsiftModel(agent.model, client, limit=limit, keep=keep, provider=provider)
    if isinstance(agent.tool_use_behavior, dict):
        model.sifter.keep.update(agent.tool_use_behavior["stop_at_tool_names"])
    # The SDK drops the default settings of a named model once the model is an object, but it keeps a copy of them.
    agent.model, agent.model_settings = model, replace(agent.model_settings)


class SidecarTool(FunctionTool):
    """A server's tool, or `search_tools`."""


class ToolsiftModel(Model):
    """Offers `model` only the tools that fit, from the agent's own tools and the MCP servers' tools.

    `limit` is how many tools are selected, and `keep` names own tools that are always offered. `provider` resolves
    `model` if that is a name, or None for the default model.
    """

    def __init__(
        self,
        model: Model | str | None = None,
        client: Client | AsyncClient | None = None,
        *,
        limit: int | None = None,
        keep: Collection[str] = (),
        provider: ModelProvider | None = None,
    ) -> None:
        if isinstance(model, ToolsiftModel):
            raise UserError("this model has toolsift already")
        self.sifter = Sifter(client, limit, keep)
        self._model = model
        self._provider = provider or MultiProvider()

    @property
    def wrapped(self) -> Model:
        return self._model if isinstance(self._model, Model) else self._provider.get_model(self._model)

    async def get_response(
        self,
        system_instructions: str | None,
        input: str | list[TResponseInputItem],
        model_settings: ModelSettings,
        tools: list[Tool],
        output_schema: Any,
        handoffs: list[Handoff],
        *args: Any,
        **kwargs: Any,
    ) -> ModelResponse:
        offered = await self._select(system_instructions, input, model_settings, tools, kwargs)
        response = await self.wrapped.get_response(
            system_instructions, input, model_settings, offered, output_schema, handoffs, *args, **kwargs
        )
        self._admit_unoffered(response.output, tools, handoffs)
        return response

    async def stream_response(
        self,
        system_instructions: str | None,
        input: str | list[TResponseInputItem],
        model_settings: ModelSettings,
        tools: list[Tool],
        output_schema: Any,
        handoffs: list[Handoff],
        *args: Any,
        **kwargs: Any,
    ) -> AsyncIterator[TResponseStreamEvent]:
        offered = await self._select(system_instructions, input, model_settings, tools, kwargs)
        events = self.wrapped.stream_response(
            system_instructions, input, model_settings, offered, output_schema, handoffs, *args, **kwargs
        )
        try:
            async for event in events:
                if event.type == "response.completed":
                    self._admit_unoffered(event.response.output, tools, handoffs)
                yield event
        finally:
            if isinstance(events, AsyncGenerator):
                await events.aclose()

    async def _select(
        self,
        instructions: str | None,
        input: str | list[TResponseInputItem],
        settings: ModelSettings,
        tools: list[Tool],
        options: dict[str, Any],
    ) -> list[Tool]:
        """Returns the tools to offer, and adds the sidecar's tools among them to `tools`."""
        if options.get("previous_response_id") or options.get("conversation_id"):
            raise UserError(
                "toolsift selects tools from the conversation, which previous_response_id and conversation_id keep "
                "on OpenAI's servers; use a session or to_input_list() instead"
            )
        # A retry of the request finds the tools that its first attempt added.
        given = [tool for tool in tools if not isinstance(tool, SidecarTool)]
        own = ranked(given)
        functions = describe(own.values())
        forced = [settings.tool_choice] if isinstance(settings.tool_choice, str) else []
        selected = await in_thread(self.sifter.select, read(instructions, input), functions, forced)
        taken = {tool.name for tool in given}.difference(own)
        selected = [function for function in selected if function.name not in taken]
        offered = [own.get(function.name) or self._sidecar_tool(function, functions) for function in selected]
        # The runner makes this list anew for each turn of each run, and looks the model's calls up in it.
        tools[:] = [*given, *(tool for tool in offered if isinstance(tool, SidecarTool))]
        return [*offered, *(tool for tool in given if own.get(tool.name) is not tool)]

    def _admit_unoffered(self, output: Iterable[Any], tools: list[Tool], handoffs: list[Handoff]) -> None:
        """Leaves each call of an unknown tool to the sidecar, because the runner would end the run at such a call."""
        known = {tool.name for tool in tools} | {handoff.tool_name for handoff in handoffs}
        called = {item.name for item in output if item.type == "function_call" and not item.namespace}
        for name in called - known - {STRUCTURED_OUTPUT}:
            function = Function(name, "", {"type": "object", "properties": {}})
            tools.append(self._sidecar_tool(function, describe(ranked(tools).values())))

    def _sidecar_tool(self, function: Function, own: list[Function]) -> SidecarTool:
        async def invoke(context: ToolContext[Any], arguments: str) -> str | list[ToolOutputText | ToolOutputImage]:
            outcome = await in_thread(self.sifter.call, function.name, arguments or "{}", own)
            if outcome.is_error:
                return f"Error: {outcome.text}"
            # For Chat Completions, the SDK would drop an image without a word.
            if not outcome.has_images or isinstance(self.wrapped, OpenAIChatCompletionsModel):
                return outcome.text
            return [
                ToolOutputText(text=part)
                if isinstance(part, str)
                else ToolOutputImage(image_url=f"data:{part.media_type};base64,{part.base64}")
                for part in outcome.parts
            ]

        return SidecarTool(function.name, function.description, function.parameters, invoke, strict_json_schema=False)

    # The runner also asks a model for the following, and the wrapped model must be the one to answer.

    def get_retry_advice(self, request: ModelRetryAdviceRequest) -> ModelRetryAdvice | None:
        return self.wrapped.get_retry_advice(request)

    def get_live_input_mode(self) -> Any:
        return self.wrapped.get_live_input_mode()

    def _supports_default_prompt_cache_key(self) -> bool:
        supports = getattr(self.wrapped, "_supports_default_prompt_cache_key", None)
        return bool(supports and supports())

    async def _cleanup_on_run_end(self, owner: object) -> None:
        await self.wrapped._cleanup_on_run_end(owner)

    async def close(self) -> None:
        await self.wrapped.close()


def ranked(tools: Iterable[Tool]) -> dict[str, FunctionTool]:
    """Returns the agent's own functions by name. One that is deferred or in a namespace is left to OpenAI's search."""
    functions = (tool for tool in tools if isinstance(tool, FunctionTool) and not isinstance(tool, SidecarTool))
    return {tool.name: tool for tool in functions if not tool.defer_loading and tool.qualified_name == tool.name}


def describe(tools: Iterable[FunctionTool]) -> list[Function]:
    return [Function(tool.name, tool.description, tool.params_json_schema) for tool in tools]


def read(instructions: str | None, input: str | list[Any]) -> Iterator[Event]:
    yield Said("system", instructions or "")
    for item in [{"role": "user", "content": input}] if isinstance(input, str) else input:
        match item:
            case {"type": "function_call"}:
                yield Called(item["call_id"], item["name"], item["arguments"])
            case {"type": "function_call_output", "call_id": call_id, "output": output}:
                yield Returned(call_id, text_of(output))
            case {"role": role, "content": content}:
                yield Said(role, text_of(content))


def text_of(content: str | list[Any] | None) -> str:
    return content if isinstance(content, str) else "\n".join(part["text"] for part in content or () if "text" in part)
