"""The two clients, and the life of a private sidecar."""

import asyncio
import json
import os
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import pytest
from openai.types.chat import ChatCompletionMessageFunctionToolCall

import toolsift
from toolsift import AsyncClient, Client, OwnCall, ToolsiftError

pytestmark = pytest.mark.filterwarnings("error")

PARCEL = {"type": "function", "function": {"name": "track_parcel", "description": "Tell where a parcel is."}}


def slow_call(seconds: float) -> dict[str, Any]:
    return {"name": "all__trigger-long-running-operation", "arguments": {"duration": seconds, "steps": 1}}


def sidecars(parent: int | None = None) -> set[int]:
    command = ["pgrep", "-P", str(parent or os.getpid()), "-f", "serve --private"]
    return set(map(int, subprocess.run(command, capture_output=True, check=False).stdout.split()))


def is_running(pid: int) -> bool:
    state = subprocess.run(["ps", "-o", "stat=", "-p", str(pid)], capture_output=True, check=False).stdout
    return bool(state) and not state.startswith(b"Z")


def wait_until(condition: Callable[[], object]) -> None:
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def test_the_package_is_the_installed_one_and_is_typed() -> None:
    folder = Path(toolsift.__file__).parent
    assert folder.is_relative_to(sys.prefix) and (folder / "py.typed").exists()


def test_own_tools_are_ranked_and_their_calls_come_back(client: Client) -> None:
    selection = client.select("where is my parcel", format="openai", tools=[PARCEL], limit=1)
    assert selection.tools[1:] == [PARCEL] and selection.confident and selection.degraded is None
    functions = {"time__get_current_time": '{"timezone": "Asia/Tokyo"}', "track_parcel": "{ }"}
    calls = [
        ChatCompletionMessageFunctionToolCall(id=name, type="function", function={"name": name, "arguments": text})
        for name, text in functions.items()
    ]
    reply = client.call(calls, format="openai", tools=[PARCEL])
    assert len(reply.results) == 1 and "+09:00" in reply.results[0]["content"]
    assert reply.own_calls == [OwnCall(1, "track_parcel", "track_parcel", "{ }")]


def test_a_refusal_has_the_sidecars_message(client: Client) -> None:
    with pytest.raises(ToolsiftError, match="two tools are called") as caught:
        client.select("parcel", format="openai", tools=[PARCEL, PARCEL])
    assert caught.value.status == 400


def test_a_bad_config_raises_the_sidecars_message(tmp_path: Path) -> None:
    (config := tmp_path / "broken.json").write_text("{")
    with Client(config=config) as client, pytest.raises(ToolsiftError, match="(?s)did not start.*broken.json"):
        client.select("rain")


def test_a_degraded_ranking_is_returned_and_logged_once(
    empty_home: Path, monkeypatch: pytest.MonkeyPatch, caplog: pytest.LogCaptureFixture
) -> None:
    config = {"mcpServers": {}, "toolsift": {"embedding": {"model": str(empty_home / "no-model")}}}
    (empty_home / "toolsift.json").write_text(json.dumps(config))
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    with Client() as client:
        reasons = [client.select("parcel", format="openai", tools=[PARCEL]).degraded for _ in range(3)]
    assert all(reasons) and caplog.text.count("ranking is degraded") == len(set(reasons))


@pytest.mark.usefixtures("empty_home")
def test_threads_share_one_sidecar_that_starts_late_and_ends_on_close(monkeypatch: pytest.MonkeyPatch) -> None:
    others = sidecars()
    with socket.create_server(("127.0.0.1", 0)) as proxy, Client(timeout=60) as client, ThreadPoolExecutor(8) as pool:
        monkeypatch.setenv("http_proxy", f"http://127.0.0.1:{proxy.getsockname()[1]}")
        monkeypatch.setenv("no_proxy", "")
        assert sidecars() == others
        assert list(pool.map(lambda _: client.tools(), range(8))) == [[]] * 8
        assert len(sidecars() - others) == 1
    assert sidecars() == others
    with pytest.raises(ToolsiftError, match="closed"):
        client.select("rain")


@pytest.mark.usefixtures("empty_home")
def test_a_forgotten_client_stops_its_sidecar() -> None:
    others = sidecars()
    Client().tools()
    assert sidecars() == others


def test_a_running_sidecar_is_found_by_url_or_by_variables(empty_home: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    command = [Path(sys.prefix, "bin/toolsift"), "serve", "--private"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as sidecar:
        address, others = json.loads(sidecar.stdout.readline()), sidecars()
        assert Client(**address).tools() == []
        monkeypatch.setenv("TOOLSIFT_URL", address["url"] + "/")
        monkeypatch.setenv("TOOLSIFT_TOKEN", address["token"])
        found = Client()
        assert found.tools() == [] and sidecars() == others
        # The variable's token is only for the variable's URL.
        with pytest.raises(ToolsiftError) as caught:
            Client(url=address["url"]).tools()
        assert caught.value.status == 401
    with pytest.raises(ToolsiftError, match="cannot reach"):
        found.tools()
    with pytest.raises(ValueError, match="http://"):
        Client(url="localhost:8080")


def test_a_dead_sidecar_is_replaced_but_its_call_is_not_sent_again() -> None:
    others = sidecars()
    with Client() as client, ThreadPoolExecutor() as pool:
        client.tools()
        call = pool.submit(client.call, [slow_call(5)])
        time.sleep(1)
        [first] = sidecars() - others
        os.kill(first, signal.SIGKILL)
        with pytest.raises(ToolsiftError, match="may have acted"):
            call.result()
        assert sidecars() == others
        client.tools()
        [second] = sidecars() - others
        os.kill(second, signal.SIGKILL)
        assert client.select("what time is it").confident


@pytest.mark.usefixtures("empty_home")
@pytest.mark.parametrize("ending", ["exit", "kill"])
def test_a_sidecar_survives_ctrl_c_and_a_fork_but_not_python(ending: str) -> None:
    script = """
import os, signal, sys, toolsift
signal.signal(signal.SIGINT, lambda *_: None)
client = toolsift.Client()
for line in sys.stdin:
    print(client.tools(), flush=True)
    if os.fork() == 0:
        sys.exit()
    os.wait()
"""
    command = [sys.executable, "-W", "error::ResourceWarning", "-c", script]
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    with subprocess.Popen(command, **pipes, bufsize=0, start_new_session=True) as python:
        seen = set()
        for _ in range(2):
            python.stdin.write(b"\n")
            assert python.stdout.readline() == b"[]\n"
            seen |= sidecars(python.pid)
            time.sleep(0.5)
            os.killpg(python.pid, signal.SIGINT)
        [sidecar] = {pid for pid in seen if is_running(pid)}
        if ending == "kill":
            python.kill()
        assert b"Warning" not in python.communicate()[1]
    wait_until(lambda: not is_running(sidecar))


def test_slow_calls_are_not_cut_and_leave_the_loop_free() -> None:
    async def main() -> None:
        async with AsyncClient() as client:
            work = asyncio.gather(client.select("time"), *(client.call([slow_call(11)]) for _ in range(4)))
            last = time.monotonic()
            while not work.done():
                await asyncio.sleep(0.01)
                assert time.monotonic() - last < 1
                last = time.monotonic()
            assert all("completed" in str(reply.results) for reply in work.result()[1:])
            with pytest.raises(asyncio.TimeoutError):
                await asyncio.wait_for(client.call([slow_call(1)]), 0.1)

    asyncio.run(main())
