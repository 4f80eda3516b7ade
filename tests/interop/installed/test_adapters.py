"""The adapters, on the real frameworks, with real MCP servers and a model that follows a plan."""

import asyncio
import json
import threading
from collections.abc import Iterator
from typing import Any

import agents
import pydantic_ai
import pytest
from frameworks import CHORES, CUSTOMER, LangChain, OpenAIAgents, PydanticAI, Setup, chore
from langchain.agents.middleware import HumanInTheLoopMiddleware
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command
from planned_model import PlannedModel, offered, results
from pydantic import BaseModel
from pydantic_ai.capabilities import Capability

from toolsift import AsyncClient, Client
from toolsift.openai_agents import add_toolsift

every_framework = pytest.mark.parametrize("framework", [LangChain, OpenAIAgents, PydanticAI])

TIME = "What time is it in Tokyo?"
CLOCK = {"time__get_current_time": {"timezone": "Asia/Tokyo"}}
PARCEL = "Where is my parcel 42?"
TRACK = {"track_parcel": {"number": "42"}}
REFUND = chore("refund", "Give a customer their money back.")


def search(query: str) -> dict[str, Any]:
    return {"search_tools": {"query": query}}


@pytest.fixture
def model(monkeypatch: pytest.MonkeyPatch) -> Iterator[PlannedModel]:
    with PlannedModel() as model:
        threading.Thread(target=model.serve_forever, args=(0.01,)).start()
        monkeypatch.setenv("OPENAI_BASE_URL", f"http://127.0.0.1:{model.server_port}/v1")
        monkeypatch.setenv("OPENAI_API_KEY", "none")
        yield model
        model.shutdown()


@every_framework
@pytest.mark.parametrize(("way", "responses"), [("run_sync", False), ("run", True), ("stream", False)])
def test_own_and_servers_tools_are_selected_found_and_run(
    client: Client, model: PlannedModel, framework: Any, way: str, responses: bool
) -> None:
    turns = [search("track a parcel"), TRACK, search("read the knowledge graph"), {"memory__read_graph": {}}]
    requests = model.plan(TIME, CLOCK, *turns)
    run = getattr(framework(Setup(client, responses=responses)), way)(TIME)
    assert (run if way == "run_sync" else asyncio.run(run)) == "Done."
    first = offered(requests[0])
    assert len(first) <= 6 + responses and "track_parcel" not in first and "memory__read_graph" not in first
    assert all(text in results(requests[-1]) for text in ["+09:00", "Parcel 42 of Ada is in Osaka", "relations"])


@every_framework
@pytest.mark.parametrize("way", ["run", "stream"])
def test_a_tool_that_was_not_offered_runs_only_by_its_exact_name(
    client: Client, model: PlannedModel, framework: Any, way: str
) -> None:
    model.guesses = {"get_current_time", "call_tool", "memory__read_graph"}
    [[clock, zone]] = CLOCK.items()
    turn = {"get_current_time": zone, "call_tool": {"name": clock, "arguments": zone}, "memory__read_graph": {}}
    requests = model.plan(PARCEL, turn)
    assert asyncio.run(getattr(framework(Setup(client, {"limit": 1})), way)(PARCEL)) == "Done."
    assert "relations" in results(requests[1]) and "+09:00" not in results(requests[1])


@every_framework
def test_concurrent_runs_of_one_agent_get_their_own_tools(client: Client, model: PlannedModel, framework: Any) -> None:
    plans = {TIME: CLOCK, PARCEL: TRACK, "I want a pizza": {"order_pizza": {}}, "Add 2 and 3": {"all__get-sum": {}}}
    requests = [model.plan(question, turn) for question, turn in plans.items()]
    agent = framework(Setup(client, {"limit": 1}))

    async def main() -> list[str]:
        return await asyncio.gather(*map(agent.run, plans))

    assert asyncio.run(main()) == ["Done."] * 4
    for turn, sent in zip(plans.values(), requests, strict=True):
        assert [offered(request) for request in sent] == [["search_tools", *turn]] * 2


@every_framework
@pytest.mark.usefixtures("empty_home")
def test_no_config_is_needed(model: PlannedModel, framework: Any) -> None:
    requests = model.plan(PARCEL, TRACK, search("water the plants"), {"water_plants": {}})
    client = AsyncClient()
    with client.sync:
        assert framework(Setup(client, {"limit": 1})).run_sync(PARCEL) == "Done."
    assert offered(requests[0]) == ["search_tools", "track_parcel"] and "water_plants ran" in results(requests[-1])


@every_framework
@pytest.mark.parametrize("tool", ["dim_lights", "memory__read_graph"])
def test_a_forced_tool_is_offered(client: Client, model: PlannedModel, framework: Any, tool: str) -> None:
    requests = model.plan(TIME, {tool: {}})
    framework(Setup(client, {"limit": 1}, force=tool)).run_sync(TIME)
    assert ("dim_lights ran" if tool == "dim_lights" else "relations") in results(requests[-1])


@every_framework
def test_kept_and_hosted_tools_are_offered(client: Client, model: PlannedModel, framework: Any) -> None:
    requests = model.plan(TIME, CLOCK)
    framework(Setup(client, {"limit": 1, "keep": ["pay_invoice"]}, responses=True)).run_sync(TIME)
    assert set(offered(requests[0])) == {"search_tools", *CLOCK, "pay_invoice", "web_search"}


@every_framework
@pytest.mark.parametrize("responses", [False, True])
def test_images_and_errors_reach_the_model(
    client: Client, model: PlannedModel, framework: Any, responses: bool
) -> None:
    question = "Use all__get-tiny-image and time__get_current_time"
    requests = model.plan(question, {"all__get-tiny-image": {}, "time__get_current_time": {"timezone": "Mars/Base"}})
    assert framework(Setup(client, responses=responses)).run_sync(question) == "Done."
    assert "Invalid timezone" in results(requests[-1])
    # Pydantic AI moves an image to a user's message for Chat Completions.
    has_image = responses or framework is PydanticAI
    assert ("data:image/png;base64," if has_image else "[image/png: ") in json.dumps(requests[-1])


class Answer(BaseModel):
    hour: int


@pytest.mark.parametrize(("framework", "tool"), [(LangChain, "Answer"), (PydanticAI, "final_result")])
def test_an_output_tool_is_offered(client: Client, model: PlannedModel, framework: Any, tool: str) -> None:
    model.plan(TIME, CLOCK, {tool: {"hour": 9}})
    assert framework(Setup(client, {"limit": 1}, output=Answer)).run_sync(TIME) == Answer(hour=9)


def test_langchain_keeps_handoffs_and_asks_for_approval(client: Client, model: PlannedModel) -> None:
    question = "Refund me, and tell me the time in Tokyo"
    requests = model.plan(question, CLOCK | {"refund": {}})
    tools, approval = [REFUND, chore("transfer_to_billing", "Hand over.")], HumanInTheLoopMiddleware({"refund": True})
    agent = LangChain(Setup(client), tools=tools, middleware=[approval], checkpointer=InMemorySaver()).agent
    thread = {"configurable": {"thread_id": "1"}}
    assert agent.invoke({"messages": [question]}, thread)["__interrupt__"] and len(requests) == 1
    agent.invoke(Command(resume={"decisions": [{"type": "approve"}]}), thread)
    assert "refund ran" in results(requests[1]) and "+09:00" in results(requests[1])
    assert "transfer_to_billing" in offered(requests[0])


def test_langchain_marks_a_failed_call(client: Client, model: PlannedModel) -> None:
    model.plan(TIME, {"time__get_current_time": {"timezone": "Mars/Base", "self": 1, "config": 2}})
    assert LangChain(Setup(client)).agent.invoke({"messages": [TIME]})["messages"][2].status == "error"


@pytest.mark.parametrize("is_saved", [False, True])
def test_openai_agents_resumes_after_approval_and_hands_off(
    client: Client, model: PlannedModel, is_saved: bool
) -> None:
    question = "Refund me, and tell me the time in Tokyo"
    requests = model.plan(question, CLOCK | {"refund": {}}, {"transfer_to_assistant": {}})
    billing = OpenAIAgents(Setup(client)).agent
    refund = agents.function_tool(REFUND, needs_approval=True)
    agent = OpenAIAgents(Setup(client), tools=[refund], handoffs=[billing]).agent
    agent.name = "Triage"

    async def main() -> None:
        state = (await agents.Runner.run(agent, question)).to_state()
        if is_saved:
            state = await agents.RunState.from_string(agent, state.to_string())
        [pending] = state.get_interruptions()
        state.approve(pending)
        assert (await agents.Runner.run(agent, state)).last_agent is billing

    asyncio.run(main())
    assert "refund ran" in results(requests[1]) and "+09:00" in results(requests[1])
    assert len(agent.tools) == len(CHORES) + 2


def test_openai_agents_keeps_a_named_models_settings(client: Client, model: PlannedModel) -> None:
    requests = model.plan(TIME, {})
    agent = agents.Agent(name="Assistant")
    agents.Runner.run_sync(agent, TIME)
    add_toolsift(agent, client)
    agents.Runner.run_sync(agent, TIME)
    assert requests[0]["reasoning"] and requests[0] | {"tools": 0} == requests[1] | {"tools": 0}


def test_openai_agents_refuses_a_conversation_that_it_cannot_read(client: Client, model: PlannedModel) -> None:
    with pytest.raises(agents.UserError, match="use a session"):
        agents.Runner.run_sync(OpenAIAgents(Setup(client, responses=True)).agent, TIME, conversation_id="conv_1")


def test_pydantic_ai_retries_and_resumes_after_approval(client: Client, model: PlannedModel) -> None:
    question = "Refund me for parcel 42, and tell me the time in Tokyo"
    requests = model.plan(question, {"track_parcel": {}}, CLOCK | {"refund": {}})
    refund = pydantic_ai.Tool(REFUND, requires_approval=True)
    agent = PydanticAI(Setup(client), tools=[refund], output_type=[str, pydantic_ai.DeferredToolRequests]).agent
    paused = agent.run_sync(question, deps=CUSTOMER)
    approvals = pydantic_ai.DeferredToolResults(approvals={call.tool_call_id: True for call in paused.output.approvals})
    agent.run_sync(message_history=paused.all_messages(), deferred_tool_results=approvals, deps=CUSTOMER)
    assert all(text in results(requests[2]) for text in ["Field required", "refund ran", "+09:00"])


def test_pydantic_ai_keeps_deferred_tools_and_capabilities_reachable(client: Client, model: PlannedModel) -> None:
    turns = [{"load_capability": {"id": "refunds"}}, {"refund": {}}, search("feed the cat")]
    requests = model.plan(TIME, *turns, {"feed_cat": {}})
    refunds = Capability(id="refunds", description="Refunds.", tools=[REFUND], defer_loading=True)
    feed = pydantic_ai.Tool(chore("feed_cat", "Feed the cat."), defer_loading=True)
    PydanticAI(Setup(client, {"limit": 1}), tools=[feed], capabilities=[refunds]).run_sync(TIME)
    assert set(offered(requests[0])) == {"search_tools", "load_capability", *CLOCK}
    assert "refund ran" in results(requests[-1]) and "feed_cat ran" in results(requests[-1])


def test_a_run_without_a_users_text_is_ranked_by_its_instructions(model: PlannedModel) -> None:
    model.plan(TIME, CLOCK)
    # This also uses the client that adapters share by default.
    assert PydanticAI(Setup(None), instructions=TIME).agent.run_sync().output == "Done."


def test_a_run_without_any_text_gets_search_tools(client: Client, model: PlannedModel) -> None:
    image = "data:image/png;base64,AAAA"
    model.plan(image, search("track a parcel"), TRACK)
    message = {"role": "user", "content": [{"type": "image_url", "image_url": {"url": image}}]}
    assert LangChain(Setup(client)).agent.invoke({"messages": [message]})["messages"][-1].text == "Done."
