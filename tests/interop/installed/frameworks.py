"""One agent in each framework, behind one interface, so that the same tests run on all three."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import agents
import pydantic_ai
from langchain.agents import create_agent
from langchain.agents.middleware import wrap_model_call
from langchain.agents.structured_output import ToolStrategy
from langchain.tools import ToolRuntime
from langchain_openai import ChatOpenAI
from pydantic_ai.capabilities import NativeTool
from pydantic_ai.settings import ToolOrOutput

from toolsift import Client
from toolsift.langchain import ToolsiftMiddleware
from toolsift.openai_agents import add_toolsift
from toolsift.pydantic_ai import Toolsift

CUSTOMER = "Ada"
PARCEL = "Tell where a parcel is, from its tracking number."


def chore(name: str, description: str) -> Callable[[], str]:
    def run() -> str:
        return f"{name} ran"

    run.__name__, run.__doc__ = name, description
    return run


CHORES = [
    chore("water_plants", "Water the plants in the garden."),
    chore("order_pizza", "Order a pizza for delivery."),
    chore("book_dentist", "Book an appointment at the dentist."),
    chore("play_music", "Play a song on the speakers."),
    chore("pay_invoice", "Pay an invoice by bank transfer."),
    chore("dim_lights", "Dim the lamps in a room."),
]


@dataclass
class Setup:
    client: Client | None
    options: dict[str, Any] = field(default_factory=dict)
    """The adapter's keyword arguments."""
    force: str | None = None
    responses: bool = False
    """Whether to use the Responses API, with its hosted web search."""
    output: type | None = None


class LangChain:
    def __init__(self, setup: Setup, **extra: Any) -> None:
        def track_parcel(number: str, runtime: ToolRuntime[str]) -> str:
            return f"Parcel {number} of {runtime.context} is in Osaka."

        track_parcel.__doc__ = PARCEL
        force = wrap_model_call(lambda request, handler: handler(request.override(tool_choice=setup.force)))
        middleware = [*extra.pop("middleware", []), *([force] if setup.force else [])]
        self.agent = create_agent(
            ChatOpenAI(model="m", use_responses_api=setup.responses or None),
            [track_parcel, *CHORES, *extra.pop("tools", []), *([{"type": "web_search"}] if setup.responses else [])],
            middleware=[*middleware, ToolsiftMiddleware(setup.client, **setup.options)],
            response_format=setup.output and ToolStrategy(setup.output),
            **extra,
        )

    def run_sync(self, question: str) -> Any:
        state = self.agent.invoke({"messages": [question]}, context=CUSTOMER)
        return state.get("structured_response") or state["messages"][-1].text

    async def run(self, question: str) -> Any:
        return (await self.agent.ainvoke({"messages": [question]}, context=CUSTOMER))["messages"][-1].text

    async def stream(self, question: str) -> str:
        chunks = self.agent.astream({"messages": [question]}, context=CUSTOMER, stream_mode="messages")
        return "".join([chunk.text async for chunk, source in chunks if source["langgraph_node"] == "model"])


class OpenAIAgents:
    def __init__(self, setup: Setup, **extra: Any) -> None:
        @agents.function_tool(description_override=PARCEL)
        def track_parcel(context: agents.RunContextWrapper[str], number: str) -> str:
            return f"Parcel {number} of {context.context} is in Osaka."

        tools = [track_parcel, *map(agents.function_tool, CHORES), *extra.pop("tools", [])]
        self.agent = agents.Agent(
            name="Assistant",
            model="m",
            tools=tools + ([agents.WebSearchTool()] if setup.responses else []),
            model_settings=agents.ModelSettings(tool_choice=setup.force),
            **extra,
        )
        provider = agents.OpenAIProvider(use_responses=setup.responses)
        add_toolsift(self.agent, setup.client, provider=provider, **setup.options)

    def run_sync(self, question: str) -> Any:
        return agents.Runner.run_sync(self.agent, question, context=CUSTOMER).final_output

    async def run(self, question: str) -> Any:
        return (await agents.Runner.run(self.agent, question, context=CUSTOMER)).final_output

    async def stream(self, question: str) -> str:
        events = agents.Runner.run_streamed(self.agent, question, context=CUSTOMER).stream_events()
        raw = [event.data async for event in events if event.type == "raw_response_event"]
        return "".join(event.delta for event in raw if event.type == "response.output_text.delta")


class PydanticAI:
    def __init__(self, setup: Setup, **extra: Any) -> None:
        def track_parcel(context: pydantic_ai.RunContext[str], number: str) -> str:
            return f"Parcel {number} of {context.deps} is in Osaka."

        hosted = [NativeTool(pydantic_ai.WebSearchTool())] if setup.responses else []
        self.settings = {"tool_choice": ToolOrOutput([setup.force])} if setup.force else None
        self.agent = pydantic_ai.Agent(
            "openai-responses:gpt-4o" if setup.responses else "openai-chat:m",
            tools=[pydantic_ai.Tool(track_parcel, description=PARCEL), *CHORES, *extra.pop("tools", [])],
            capabilities=[*hosted, *extra.pop("capabilities", []), Toolsift(setup.client, **setup.options)],
            output_type=extra.pop("output_type", setup.output or str),
            **extra,
        )

    def run_sync(self, question: str) -> Any:
        return self.agent.run_sync(question, deps=CUSTOMER, model_settings=self.settings).output

    async def run(self, question: str) -> Any:
        return (await self.agent.run(question, deps=CUSTOMER)).output

    async def stream(self, question: str) -> str:
        async with self.agent.run_stream(question, deps=CUSTOMER) as run:
            return "".join([text async for text in run.stream_text(delta=True)])
