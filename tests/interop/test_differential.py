"""Real servers give the same results through toolsift as they do when they are called directly."""

import itertools
import json
import os
import re
import shutil
import subprocess
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any, Literal

import pytest
from conftest import NODE_BIN, PYTHON_BIN, TOOLSIFT, World
from mcp import Client, StdioServerParameters, types

Json = dict[str, Any]
Route = Literal["direct", "call_tool", "listed"]

SESSION_SECONDS = 120
SIGNATURE = "The signature of "


@dataclass
class Call:
    tool: str
    arguments: Json
    # This is true if the server refuses the call. Without it, a broken set-up would pass as two equal failures.
    fails: bool = False


@dataclass
class Scenario:
    """A server, and the calls that are made to it in this order."""

    entry: Json
    # These calls fit their tools' schemas.
    valid: list[Call]
    # These calls break their schemas in ways that toolsift leaves to the server.
    doubtful: list[Call]
    # These calls are surely wrong, so toolsift may refuse them in its own words.
    wrong: list[Call]
    # These patterns match what differs between two direct runs.
    volatile: list[str] = field(default_factory=list)


def filesystem(folder: Path, site: str) -> Scenario:
    note, moved, picture = (str(folder / name) for name in ("笔记.txt", "归档/笔记.txt", "dot.png"))
    Path(picture).write_bytes(b"\x89PNG\r\n\x1a\n" + bytes(range(256)))
    return Scenario(
        {"command": str(NODE_BIN / "mcp-server-filesystem"), "args": [str(folder)]},
        valid=[
            Call("write_file", {"path": note, "content": '买橙子 🍊\n\t"quoted" \\ \u2028\x00\nlast\n'}),
            Call("read_text_file", {"path": note}),
            Call("read_text_file", {"path": note, "head": 1}),
            Call("edit_file", {"path": note, "edits": [{"oldText": "橙子", "newText": "苹果"}]}),
            Call("edit_file", {"path": note, "edits": [{"oldText": "香蕉", "newText": ""}]}, fails=True),
            Call("create_directory", {"path": str(folder / "归档")}),
            Call("move_file", {"source": note, "destination": moved}),
            Call("read_text_file", {"path": note}, fails=True),
            Call("read_text_file", {"path": str(folder.parent)}, fails=True),
            Call("read_multiple_files", {"paths": [moved, note]}),
            Call("read_media_file", {"path": picture}),
            # A string that looks like JSON stays a string where the schema asks for one.
            Call("write_file", {"path": note, "content": '{"a": null, "b": 1.0}'}),
            Call("read_text_file", {"path": note}),
            Call("write_file", {"path": str(folder / "long.txt"), "content": "一行字\n" * 50_000}),
            Call("read_text_file", {"path": str(folder / "long.txt")}),
            Call("directory_tree", {"path": str(folder)}),
        ],
        doubtful=[
            Call("read_multiple_files", {"paths": []}, fails=True),
            Call("read_text_file", {"path": moved, "head": None}, fails=True),
            # With the null dropped, this call would edit the file, and the next one would show that.
            Call("edit_file", {"path": note, "edits": [{"oldText": "a", "newText": "z"}], "dryRun": None}, fails=True),
            Call("read_text_file", {"path": note, "undeclared": None}),
        ],
        wrong=[
            Call("write_file", {"path": note}, fails=True),
            Call("list_directory_with_sizes", {"path": str(folder), "sortBy": "colour"}, fails=True),
        ],
    )


def memory(folder: Path, site: str) -> Scenario:
    people = [
        {"name": "张三", "entityType": "人", "observations": ["住在杭州", ""]},
        {"name": "007", "entityType": "null", "observations": []},
    ]
    return Scenario(
        {"command": str(NODE_BIN / "mcp-server-memory"), "env": {"MEMORY_FILE_PATH": str(folder / "memory.jsonl")}},
        valid=[
            Call("create_entities", {"entities": people}),
            # An equal write reaches the server again, which answers that it created nothing.
            Call("create_entities", {"entities": people}),
            Call("create_relations", {"relations": [{"from": "张三", "to": "007", "relationType": "认识"}]}),
            Call("add_observations", {"observations": [{"entityName": "007", "contents": ["true", "[1]"]}]}),
            Call("add_observations", {"observations": [{"entityName": "李四", "contents": ["x"]}]}, fails=True),
            Call("search_nodes", {"query": "杭州"}),
            Call("open_nodes", {"names": []}),
            Call("delete_entities", {"entityNames": ["张三"]}),
            Call("read_graph", {}),
        ],
        doubtful=[
            Call("create_entities", {"entities": [{"name": "a", "entityType": "b", "observations": None}]}, fails=True),
            Call("delete_entities", {"entityNames": ["007", None]}, fails=True),
            Call("search_nodes", {"query": None}, fails=True),
            Call("read_graph", {"undeclared": None}),
        ],
        wrong=[Call("create_entities", {"entities": [{"name": "a"}]}, fails=True)],
    )


def everything(folder: Path, site: str) -> Scenario:
    # Without `data`, the tool would download a file.
    gzip = {"name": "hello.gz", "data": "data:text/plain;base64,5L2g5aW9"}
    return Scenario(
        {"command": str(NODE_BIN / "mcp-server-everything")},
        valid=[
            Call("echo", {"message": "你好，世界 👋 \x1b[31m"}),
            Call("get-sum", {"a": 0.1, "b": 0.2}),
            Call("get-sum", {"a": 1e300, "b": -(2**63)}),
            Call("get-tiny-image", {}),
            Call("get-annotated-message", {"messageType": "error", "includeImage": True}),
            Call("get-structured-content", {"location": "Chicago"}),
            Call("get-resource-links", {}),
            Call("get-resource-links", {"count": 10}),
            Call("get-resource-reference", {"resourceType": "Text", "resourceId": 2}),
            Call("get-resource-reference", {"resourceId": -1}, fails=True),
            Call("gzip-file-as-resource", gzip | {"outputType": "resource"}),
            Call("gzip-file-as-resource", gzip),
        ],
        doubtful=[
            Call("get-resource-links", {"count": 0}, fails=True),
            Call("get-resource-links", {"count": 11}, fails=True),
            Call("get-resource-links", {"count": None}, fails=True),
            Call("get-annotated-message", {"messageType": "debug", "includeImage": None}, fails=True),
        ],
        volatile=[r"\d+:\d\d:\d\d(\s[AP]M)?"],
        wrong=[
            Call("get-structured-content", {"location": "杭州"}, fails=True),
            Call("get-sum", {"a": [], "b": 1}, fails=True),
        ],
    )


def git(folder: Path, site: str) -> Scenario:
    # With fixed people and dates, every run makes the same commit ids.
    person = {"NAME": "张三", "EMAIL": "t@example.com", "DATE": "1700000000 +0000"}
    env = {f"GIT_{role}_{name}": value for role in ("AUTHOR", "COMMITTER") for name, value in person.items()}
    for command in (["init", "--initial-branch=main"], ["commit", "--allow-empty", "-m", "Begin"]):
        subprocess.run(["git", *command], cwd=folder, env=os.environ | env, check=True, capture_output=True)
    (folder / "note.txt").write_text("买橙子\n")
    repo = {"repo_path": str(folder)}
    return Scenario(
        {"command": str(PYTHON_BIN / "mcp-server-git"), "env": env},
        valid=[
            Call("git_status", repo),
            Call("git_add", repo | {"files": ["note.txt"]}),
            Call("git_diff_staged", repo | {"context_lines": 0}),
            Call("git_commit", repo | {"message": "添加笔记\n\nWith a body."}),
            Call("git_create_branch", repo | {"branch_name": "功能", "base_branch": None}),
            Call("git_checkout", repo | {"branch_name": "功能"}),
            Call("git_checkout", repo | {"branch_name": "missing"}, fails=True),
            Call("git_branch", repo | {"branch_type": "local", "contains": None, "not_contains": None}),
            Call("git_log", repo | {"max_count": 5, "start_timestamp": None}),
            Call("git_show", repo | {"revision": "HEAD"}),
            Call("git_status", {"repo_path": str(folder / "missing")}, fails=True),
        ],
        doubtful=[
            Call("git_add", repo | {"files": []}, fails=True),
            Call("git_log", repo | {"max_count": None}, fails=True),
        ],
        wrong=[Call("git_commit", repo, fails=True)],
    )


def time(folder: Path, site: str) -> Scenario:
    zones = {"source_timezone": "Asia/Shanghai", "target_timezone": "Asia/Kathmandu"}
    return Scenario(
        {"command": str(PYTHON_BIN / "mcp-server-time")},
        valid=[
            Call("get_current_time", {"timezone": "Asia/Tokyo"}),
            Call("get_current_time", {"timezone": "亚洲/杭州"}, fails=True),
            Call("convert_time", zones | {"time": "16:30"}),
            Call("convert_time", zones | {"time": "25:00"}, fails=True),
        ],
        doubtful=[Call("get_current_time", {"timezone": None}, fails=True)],
        # The first pattern is Tokyo's present time. The others change if midnight falls between two runs.
        volatile=[r"\d\d:\d\d:\d\d(?=\+09:00)", r"\d{4}-\d\d-\d\d", r"\b[A-Z][a-z]+day\b"],
        wrong=[Call("convert_time", zones, fails=True)],
    )


def playwright(folder: Path, site: str) -> Scenario:
    chromium = os.environ.get("CHROMIUM") or shutil.which("chromium")
    assert chromium, "install chromium, or name it in CHROMIUM"
    args = ["--headless", "--isolated", "--executable-path", chromium, "--viewport-size", "320x240"]
    if os.geteuid() == 0:
        args.append("--no-sandbox")
    is_dark = {"function": "() => matchMedia('(prefers-color-scheme: dark)').matches"}
    return Scenario(
        {"command": str(NODE_BIN / "playwright-mcp"), "args": args, "cwd": str(folder)},
        valid=[
            Call("browser_navigate", {"url": f"{site}/form.html"}),
            Call("browser_snapshot", {}),
            Call("browser_type", {"target": "input", "text": "张三"}),
            Call("browser_click", {"target": "button"}),
            Call("browser_click", {"target": "e999"}, fails=True),
            Call("browser_evaluate", {"function": "() => document.querySelector('h1').textContent"}),
            Call("browser_evaluate", {"function": "() => { throw new Error('坏了') }"}, fails=True),
            # Here a null ends the emulation, while a missing property would leave it on.
            Call("browser_emulate_media", {"colorScheme": "dark"}),
            Call("browser_evaluate", is_dark),
            Call("browser_emulate_media", {"colorScheme": None}),
            Call("browser_evaluate", is_dark),
            Call("browser_navigate", {"url": f"{site}/square.html"}),
            Call("browser_take_screenshot", {"scale": "css"}),
            Call("browser_tabs", {"action": "list"}),
        ],
        doubtful=[
            # Each of the first three tools requires a property that has a default.
            Call("browser_take_screenshot", {}),
            Call("browser_console_messages", {}),
            Call("browser_network_requests", {}),
            Call("browser_network_request", {"index": 0}, fails=True),
            Call("browser_snapshot", {"depth": None}, fails=True),
        ],
        # The server names the files that it saves after the time.
        volatile=[r"\d{4}-\d\d-\d\dT\d\d-\d\d-\d\d-\d{3}Z"],
        wrong=[Call("browser_tabs", {"action": "shuffle"}, fails=True)],
    )


# The empty icon keeps the browser from asking for one at a moment of its own choosing.
PAGE_HEAD = '<!doctype html><meta charset="utf-8"><link rel="icon" href="data:,"><title>商店</title>'
PAGES = {
    "form.html": """<h1>欢迎</h1><input aria-label="姓名">
        <button onclick="document.querySelector('h1').append(document.querySelector('input').value)">提交</button>""",
    "square.html": '<div style="width: 100px; height: 100px; background: teal"></div>',
}


@pytest.fixture(scope="module")
def site(tmp_path_factory: pytest.TempPathFactory) -> Iterator[str]:
    folder = tmp_path_factory.mktemp("site")
    for name, body in PAGES.items():
        (folder / name).write_text(PAGE_HEAD + body)
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=folder)) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


@contextmanager
def session(entry: Json, env: dict[str, str]) -> Iterator[Callable[[str, Json], Json]]:
    """Starts a stdio server, and yields a function that calls a tool and returns the raw reply.

    An SDK's client would not do, since it drops the fields that it does not know and adds defaults.
    """
    command = [entry["command"], *entry.get("args", [])]
    pipe, numbers = subprocess.PIPE, itertools.count()
    env = env | entry.get("env", {})
    with subprocess.Popen(command, env=env, cwd=entry.get("cwd"), stdin=pipe, stdout=pipe) as server:

        def send(message: Json) -> None:
            server.stdin.write(json.dumps({"jsonrpc": "2.0"} | message).encode() + b"\n")
            server.stdin.flush()

        def request(method: str, params: Json) -> Json:
            number = next(numbers)
            send({"id": number, "method": method, "params": params})
            for message in map(json.loads, server.stdout):
                if "method" not in message and message["id"] == number:
                    return {key: message[key] for key in ("result", "error") if key in message}
            raise EOFError(f"{command} ended or hung before it answered {method}")

        watchdog = threading.Timer(SESSION_SECONDS, server.kill)
        watchdog.start()
        try:
            client = {"name": "differential", "version": "1"}
            request("initialize", {"protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": client})
            send({"method": "notifications/initialized"})
            request("tools/list", {})
            yield lambda tool, arguments: request("tools/call", {"name": tool, "arguments": arguments})
        finally:
            server.stdin.close()
            server.wait()
            watchdog.cancel()


def normalize(value: Any, patterns: list[str]) -> Any:
    if isinstance(value, dict):
        return {key: normalize(item, patterns) for key, item in value.items()}
    if isinstance(value, list):
        return [normalize(item, patterns) for item in value]
    if isinstance(value, str):
        for pattern in patterns:
            value = re.sub(pattern, "…", value)
    return value


@dataclass
class Run:
    """The calls of one scenario over one route, each with its reply."""

    valid: list[tuple[Call, Json]]
    doubtful: list[tuple[Call, Json]]
    wrong: list[tuple[Call, Json]]


def play(scenario: Scenario, route: Route, world: World) -> Run:
    world.configure({"real": scenario.entry}, mode="all" if route == "listed" else "search")
    entry = scenario.entry if route == "direct" else {"command": TOOLSIFT, "args": ["serve"]}
    with session(entry, world.env) as call_tool:

        def make(call: Call) -> tuple[Call, Json]:
            if route == "direct":
                reply = call_tool(call.tool, call.arguments)
            elif route == "listed":
                reply = call_tool(f"real__{call.tool}", call.arguments)
            else:
                reply = call_tool("call_tool", {"name": f"real__{call.tool}", "arguments": call.arguments})
            return call, normalize(reply, scenario.volatile)

        return Run(*([make(call) for call in calls] for calls in (scenario.valid, scenario.doubtful, scenario.wrong)))


@pytest.fixture(scope="module", params=[filesystem, memory, everything, git, time, playwright])
def runs(request: pytest.FixtureRequest, tmp_path_factory: pytest.TempPathFactory, site: str) -> dict[Route, Run]:
    """Plays one scenario over each route. Each run starts afresh in the same folder, so paths need no normalizing."""
    folder = tmp_path_factory.mktemp("work")
    runs: dict[Route, Run] = {}
    for route in ("direct", "call_tool", "listed"):
        shutil.rmtree(folder)
        folder.mkdir()
        with ExitStack() as cleanup:
            world = World(tmp_path_factory.mktemp("home"), cleanup)
            # Nothing here is ranked, so no model is downloaded.
            world.env["HF_HUB_OFFLINE"] = "1"
            runs[route] = play(request.param(folder, site), route, world)
    return runs


def has_failed(reply: Json) -> bool:
    return "error" in reply or reply["result"].get("isError", False)


def assert_same(call: Call, direct: Json, proxied: Json) -> None:
    # Texts are compared, since Python takes 1, 1.0 and True for equal.
    as_text = partial(json.dumps, indent=1, sort_keys=True, ensure_ascii=False)
    assert as_text(proxied) == as_text(direct), call


def without_signature(call: Call, reply: Json) -> Json:
    """Removes the one block that `call_tool` appends when a server refuses doubtful arguments."""
    *blocks, last = reply["result"]["content"]
    assert last["type"] == "text" and last["text"].startswith(SIGNATURE), call
    return {"result": reply["result"] | {"content": blocks}}


def test_the_server_itself_refuses_only_the_calls_that_are_meant_to_fail(runs: dict[Route, Run]) -> None:
    direct = runs["direct"]
    for call, reply in direct.valid + direct.doubtful + direct.wrong:
        assert has_failed(reply) == call.fails, (call, reply)


@pytest.mark.parametrize("route", ["call_tool", "listed"])
def test_valid_calls_get_the_same_replies(runs: dict[Route, Run], route: Route) -> None:
    for (call, direct), (_, proxied) in zip(runs["direct"].valid, runs[route].valid, strict=True):
        assert_same(call, direct, proxied)


@pytest.mark.parametrize("route", ["call_tool", "listed"])
def test_the_server_judges_doubtful_arguments(runs: dict[Route, Run], route: Route) -> None:
    for (call, direct), (_, proxied) in zip(runs["direct"].doubtful, runs[route].doubtful, strict=True):
        if route == "call_tool" and call.fails:
            proxied = without_signature(call, proxied)
        assert_same(call, direct, proxied)


@pytest.mark.parametrize("route", ["call_tool", "listed"])
def test_surely_wrong_arguments_fail_too(runs: dict[Route, Run], route: Route) -> None:
    for call, reply in runs[route].wrong:
        assert has_failed(reply), (call, reply)


@pytest.fixture
def home(world: World) -> Path:
    """A user's home folder, with one file in a project and one outside it."""
    home = world.home / "user"
    (home / "project").mkdir(parents=True)
    (home / "project/inside.txt").write_text("in the project")
    (home / "outside.txt").write_text("private")
    return home


def store_filesystem_catalog(world: World, *folders: Path) -> None:
    """With its catalog stored, the server is started by its first call and not before."""
    world.env["HF_HUB_OFFLINE"] = "1"
    world.configure({"files": {"command": str(NODE_BIN / "mcp-server-filesystem"), "args": list(map(str, folders))}})
    world.status()


async def read_in_first_call(world: World, transport: str, revision: str, root: Path, file: Path) -> tuple[bool, str]:
    """Reads `file` as the first call of a host with one root, and returns whether that failed, and its text.

    On protocol 2026-07-28, the client answers a `roots/list` in an `input_required` result by repeating the call.
    """

    async def list_roots(*_: Any) -> types.ListRootsResult:
        return types.ListRootsResult(roots=[types.Root(uri=root.as_uri())])

    if transport == "stdio":
        target = StdioServerParameters(command=TOOLSIFT, args=["serve"], env=world.env)
    else:
        target = world.listen(TOOLSIFT, "serve", "--http") + "/mcp"
    mode = "legacy" if revision == "2025-11-25" else "auto"
    async with Client(target, mode=mode, list_roots_callback=list_roots, read_timeout_seconds=60) as client:
        assert client.protocol_version == revision
        call = {"name": "files__read_text_file", "arguments": {"path": str(file)}}
        result = await client.call_tool("call_tool", call)
    return result.is_error, "".join(block.text for block in result.content)


@pytest.mark.anyio
@pytest.mark.parametrize("transport", ["stdio", "http"])
@pytest.mark.parametrize("revision", ["2025-11-25", "2026-07-28"])
class TestRootsApplyFromTheFirstCall:
    async def test_a_file_outside_them_is_denied(self, world: World, home: Path, transport: str, revision: str) -> None:
        store_filesystem_catalog(world, home)
        failed, text = await read_in_first_call(world, transport, revision, home / "project", home / "outside.txt")
        assert failed and "Access denied" in text and str(home / "project") in text, text

    async def test_a_file_in_them_is_read(self, world: World, home: Path, transport: str, revision: str) -> None:
        store_filesystem_catalog(world)
        project = home / "project"
        failed, text = await read_in_first_call(world, transport, revision, project, project / "inside.txt")
        assert (failed, text) == (False, "in the project")
