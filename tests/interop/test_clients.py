"""The official clients, through toolsift, to the reference servers."""

import json
import re
from pathlib import Path
from typing import Any, Literal

import onnxruntime
import pytest
from conftest import HERE, NODE_BIN, TOOLSIFT, World
from mcp import Client, StdioServerParameters, types

Mode = Literal["legacy", "auto"]


def text(result: types.CallToolResult) -> str:
    assert not result.is_error, result
    return "".join(block.text for block in result.content if isinstance(block, types.TextContent))


def over_stdio(world: World) -> StdioServerParameters:
    return StdioServerParameters(command=TOOLSIFT, args=["serve"], env=world.env)


def test_only_a_model_that_the_user_names_runs_on_onnx_runtime(world: World) -> None:
    world.env["ORT_DYLIB_PATH"] = str(next(Path(onnxruntime.__file__).parent.glob("capi/libonnxruntime.*")))
    servers = world.reference_servers()
    for settings, engine in [({}, "built-in"), ({"embedding": {"model": "Xenova/all-MiniLM-L6-v2"}}, "fastembed")]:
        world.configure(servers, **settings)
        assert [model["engine"] for model in world.status()["models"]] == [engine]
        found = json.loads(world.run(TOOLSIFT, "search", "--json", "what hour is it now in Tokyo"))
        assert (found["tools"][0]["name"], found.get("degraded")) == ("time__get_current_time", None)


@pytest.mark.anyio
async def test_a_tool_is_found_by_meaning_and_called(world: World) -> None:
    world.configure(world.reference_servers())
    entity = {"name": "Ada", "entityType": "person", "observations": []}
    # Odd words, since the phrasebook has the usual ones and only the model is under test.
    cases: list[tuple[str, str, dict[str, Any], str]] = [
        (
            "fabricate subdir",
            "filesystem__create_directory",
            {"path": str(world.files / "new")},
            "Successfully created",
        ),
        ("changeset chronology", "git__git_log", {"repo_path": str(world.files)}, "Add a note"),
        ("is it noon yet", "time__get_current_time", {"timezone": "Asia/Tokyo"}, "+09:00"),
        ("add concepts to an ontology", "memory__create_entities", {"entities": [entity]}, "Ada"),
    ]
    async with Client(over_stdio(world), mode="legacy") as client:
        assert len((await client.list_tools()).tools) == 4
        for query, name, arguments, expected in cases:
            hits = json.loads(world.run(TOOLSIFT, "search", "--json", "--explain", query))["tools"]
            assert next(hit for hit in hits if hit["name"] == name)["explain"]["matched"] == []
            reply = text(await client.call_tool("search_tools", {"query": query}))
            in_full = dict(re.findall(r"^(\S+) \[(call\w+)\]$", reply, re.MULTILINE))
            assert name in in_full and "degraded" not in reply, reply
            assert expected in text(await client.call_tool(in_full[name], {"name": name, "arguments": arguments}))
    assert (world.files / "new").is_dir()


@pytest.mark.anyio
@pytest.mark.parametrize("transport", ["stdio", "http"])
@pytest.mark.parametrize("mode", ["legacy", "auto"])
async def test_the_python_client_gets_every_feature(world: World, transport: str, mode: Mode) -> None:
    servers = {"time": world.reference_servers()["time"], "all": {"command": str(NODE_BIN / "mcp-server-everything")}}
    world.configure(servers, mode="all")
    steps: list[float] = []

    async def sample(*_: Any) -> types.CreateMessageResult:
        return types.CreateMessageResult(role="assistant", content=types.TextContent(text="sampled!"), model="none")

    async def note_progress(progress: float, total: float | None, message: str | None) -> None:
        steps.append(progress)

    target = over_stdio(world) if transport == "stdio" else world.listen(TOOLSIFT, "serve", "--http") + "/mcp"
    async with Client(target, mode=mode, sampling_callback=sample) as client:
        assert client.protocol_version == ("2025-11-25" if mode == "legacy" else "2026-07-28")
        assert "all__echo" in [tool.name for tool in (await client.list_tools()).tools]
        assert "UTC" in text(await client.call_tool("time__get_current_time", {"timezone": "UTC"}))
        assert "sampled!" in text(await client.call_tool("all__trigger-sampling-request", {"prompt": "hi"}))
        slow = {"duration": 0.3, "steps": 3}
        await client.call_tool("all__trigger-long-running-operation", slow, progress_callback=note_progress)
        assert steps == [1, 2, 3]
        assert (await client.call_tool("all__get-structured-content", {"location": "Chicago"})).structured_content
        assert (await client.get_prompt("all__simple-prompt")).messages
        assert (await client.read_resource((await client.list_resources()).resources[0].uri)).contents


@pytest.mark.parametrize("transport", ["stdio", "http"])
@pytest.mark.parametrize("sdk", ["1", "2"])
def test_the_typescript_client_searches_and_calls(world: World, transport: str, sdk: str) -> None:
    world.configure({"filesystem": world.reference_servers()["filesystem"]}, pin=["*"])
    target = TOOLSIFT if transport == "stdio" else world.listen(TOOLSIFT, "serve", "--http") + "/mcp"
    seen = json.loads(world.run("node", HERE / "client.js", sdk, target, world.files / "note.txt"))
    assert seen["listed"] == 18 and "filesystem__read_text_file" in seen["found"]
    assert seen["called"] == seen["direct"] == {"content": "buy oranges"}
    assert seen["revision"] == {"1": None, "2": "2026-07-28"}[sdk]


@pytest.mark.anyio
@pytest.mark.parametrize("mode", ["legacy", "auto"])
async def test_a_tool_that_requires_a_task_runs_and_asks(world: World, mode: Mode) -> None:
    world.configure({"all": {"command": str(NODE_BIN / "mcp-server-everything")}}, mode="all")

    async def choose(*_: Any) -> types.ElicitResult:
        return types.ElicitResult(action="accept", content={"interpretation": "snake"})

    async with Client(over_stdio(world), mode=mode, elicitation_callback=choose) as client:
        await client.list_tools()
        report = await client.call_tool("all__simulate-research-query", {"topic": "python", "ambiguous": True})
        assert "python (snake)" in text(report)


@pytest.mark.anyio
async def test_the_client_accepts_capped_results_and_a_script_reads_them(world: World) -> None:
    servers = world.reference_servers()
    world.configure(
        {name: servers[name] for name in ("filesystem", "memory")}, mode="all", maxResultBytes=8000, scripts=True
    )
    (world.files / "long.txt").write_text("a line\n" * 100_000)
    entities = [{"name": f"e{n}", "entityType": "thing", "observations": ["seen"]} for n in range(2000)]
    async with Client(over_stdio(world)) as client:
        await client.list_tools()
        calls: list[tuple[str, dict[str, Any], str, str]] = [
            ("filesystem__read_text_file", {"path": str(world.files / "long.txt")}, "content", "700000"),
            ("memory__create_entities", {"entities": entities}, "entities", "2000"),
        ]
        for name, arguments, field, length in calls:
            result = await client.call_tool(name, arguments)
            assert "Shortened" in str(result.structured_content) and len(result.model_dump_json()) < 8000
            kept = text(result).partition('{"id": "')[2].partition('"')[0]
            code = f'return (await result("{kept}")).{field}.length'
            assert text(await client.call_tool("run_script", {"code": code})) == length
