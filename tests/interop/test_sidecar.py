"""The example agents, and the sidecar's output against the vendors' SDK types."""

import json
import os
import sys
from typing import Any
from urllib.request import Request, urlopen

import pytest
from anthropic.types import MessageParam, ToolParam
from conftest import HERE, NODE_BIN, ROOT, TOOLSIFT, World
from openai.types.chat import ChatCompletionFunctionToolParam, ChatCompletionMessageParam
from openai.types.responses import FunctionToolParam
from openai.types.responses.response_input_item_param import FunctionCallOutput
from openapi_spec_validator import validate
from scripted_model import check_tool, check_type


def fetch(url: str, **body: Any) -> Any:
    return json.load(
        urlopen(Request(url, json.dumps(body).encode() if body else None, {"content-type": "application/json"}))
    )


@pytest.mark.parametrize(
    ("example", "question"),
    [
        ("openai", "What time is it in Tokyo?"),
        ("anthropic", "What time is it in Tokyo?"),
        ("langchain", "东京现在几点？"),
    ],
)
def test_an_example_selects_calls_and_answers(world: World, example: str, question: str) -> None:
    world.configure(world.reference_servers())
    world.run(TOOLSIFT, "search", question)
    sidecar, model = world.listen(TOOLSIFT, "serve", "--http"), world.listen(sys.executable, HERE / "scripted_model.py")
    world.env |= {"OPENAI_BASE_URL": f"{model}/v1", "ANTHROPIC_BASE_URL": model, "MODEL": "scripted"}
    world.env |= {"OPENAI_API_KEY": "none", "ANTHROPIC_API_KEY": "none"}
    # LangChain's adapter needs an older `mcp` package, so the examples have their own environment.
    answer = world.run(os.environ["EXAMPLES_PYTHON"], ROOT / f"examples/agents/with_{example}.py", sidecar, question)
    assert answer.startswith("The tool said") and "+09:00" in answer


def test_real_schemas_and_results_fit_the_vendors_types(world: World) -> None:
    world.configure(
        world.reference_servers() | {"all": {"command": str(NODE_BIN / "mcp-server-everything")}}, pin=["*"]
    )
    url = world.listen(TOOLSIFT, "serve", "--http")
    validate(fetch(f"{url}/openapi.json"))
    call = {"id": "1", "name": "all__get-tiny-image", "arguments": "{}"}
    for name, tool_type, result_type, image in (
        ("openai", ChatCompletionFunctionToolParam, ChatCompletionMessageParam, "image/png, "),
        ("openai-responses", FunctionToolParam, FunctionCallOutput, "data:image/png;base64,"),
        ("anthropic", ToolParam, MessageParam, "media_type"),
    ):
        tools = fetch(f"{url}/v1/select", query="anything", format=name)["tools"]
        check_type(tool_type, tools)
        assert len(tools) >= 50
        for tool in (tool.get("function", tool) for tool in tools):
            check_tool(tool["name"], tool.get("parameters") or tool["input_schema"])
        results = fetch(f"{url}/v1/call", calls=[call], format=name)["results"]
        check_type(result_type, results)
        assert image in str(results)
