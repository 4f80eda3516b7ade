"""The example agents, and the sidecar's output against the vendors' SDK types and limits."""

import json
import os
import random
from pathlib import Path
from typing import Any
from urllib.request import Request, urlopen

import pytest
from conftest import NODE_BIN, ROOT, TOOLSIFT, World
from openapi_spec_validator import validate
from vendor_rules import TOOL_TYPES, check_messages, check_tools

CATALOGS = os.environ.get("TOOLSIFT_CATALOGS", str(ROOT / "examples/catalog.json")).split(os.pathsep)


def fetch(url: str, **body: Any) -> Any:
    return json.load(
        urlopen(Request(url, json.dumps(body).encode() if body else None, {"content-type": "application/json"}))
    )


@pytest.mark.parametrize(
    ("example", "question", "searches"),
    [
        ("openai", "What time is it in Tokyo?", 1),
        ("anthropic", "What time is it in Tokyo?", 1),
        ("gemini", "What time is it in Tokyo?", 1),
        ("openai_tool_search", "What time is it in Tokyo?", 2),
        ("anthropic_tool_search", "What time is it in Tokyo?", 2),
        ("langchain_mcp", "东京现在几点？", 0),
    ],
)
def test_an_example_selects_searches_calls_and_answers(
    world: World, example: str, question: str, searches: int
) -> None:
    world.configure(world.reference_servers())
    world.run(TOOLSIFT, "search", question)
    sidecar = world.listen(TOOLSIFT, "serve", "--http")
    world.use_scripted_model()
    # LangChain's adapter needs an older `mcp` package, so the examples have their own environment.
    answer = world.run(os.environ["EXAMPLES_PYTHON"], ROOT / f"examples/agents/with_{example}.py", sidecar, question)
    assert answer.startswith(f"After {searches} searches") and "+09:00" in answer
    assert ('"relations": []' in answer) == (searches > 0)


def check_every_tool(url: str) -> int:
    """In every format. They are asked for by name, since no one request may hold them all."""
    names = [tool["name"] for tool in fetch(f"{url}/v1/tools", format="mcp")["tools"]]
    for api in TOOL_TYPES:
        for start in range(0, len(names), 60):
            batch = names[start : start + 60]
            reply = fetch(f"{url}/v1/select", query=", ".join(batch), limit=128, format=api, search=True)
            assert set(batch) <= {name.removeprefix("tool.") for name in check_tools(api, reply["tools"])}
    assert len(check_tools("anthropic", fetch(f"{url}/v1/tools", format="anthropic", defer=True)["tools"])) > len(names)
    return len(names)


def test_real_servers_tools_and_results_fit_every_vendor(world: World) -> None:
    world.configure(world.reference_servers() | {"all": {"command": str(NODE_BIN / "mcp-server-everything")}})
    url = world.listen(TOOLSIFT, "serve", "--http")
    validate(fetch(f"{url}/openapi.json"))
    assert check_every_tool(url) >= 50
    calls = [{"id": "1", "name": "all__get-tiny-image", "arguments": "{}"}, {"id": "2", "name": "nope"}]
    images = {"openai": "image/png, ", "openai-responses": "data:image/png;", "anthropic": "media_type"}
    for api, image in (images | {"gemini": "inlineData"}).items():
        results = fetch(f"{url}/v1/call", calls=calls, format=api)["results"]
        check_messages(api, results)
        assert image in str(results)


@pytest.mark.parametrize("catalog", CATALOGS)
def test_a_saved_catalogs_tools_fit_every_vendor(world: World, catalog: str) -> None:
    servers = json.loads(Path(catalog).read_text())["servers"].values()
    url = world.listen(TOOLSIFT, "serve", "--catalog", catalog, "--http")
    assert check_every_tool(url) == sum(len(server["tools"]) for server in servers)


@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_any_pattern_that_is_sent_compiles_in_python(world: World) -> None:
    pieces = [
        *"az09-^$.*+?|()[]{},&~:<=! é\\",
        "(?:",
        "(?!",
        "[^",
        "{2}",
        "{2,}",
        r"\w",
        r"\b",
        r"\p{L}",
        r"\x41",
        r"\-",
    ]
    chance = random.Random(0)
    patterns = ["".join(chance.choices(pieces, k=chance.randint(1, 6))) for _ in range(6000)]
    patterns += [f"[{pattern}]" for pattern in patterns]
    schemas = [{f"p{n}": {"pattern": pattern} for n, pattern in enumerate(patterns[start::20])} for start in range(20)]
    tools = [{"name": f"t{n}", "inputSchema": {"properties": schema}} for n, schema in enumerate(schemas)]
    catalog = world.home / "catalog.json"
    catalog.write_text(json.dumps({"servers": {"a": {"tools": tools}}}))
    url = world.listen(TOOLSIFT, "serve", "--catalog", catalog, "--http")
    sent = fetch(f"{url}/v1/tools", format="openai")["tools"]
    check_tools("openai", sent)
    assert 1000 < json.dumps(sent).count('"pattern"') < len(patterns)
