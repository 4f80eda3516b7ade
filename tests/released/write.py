"""Has a released toolsift write what its users hold, for tests/blackbox/store/upgrades.rs to open.

Usage, as root, for the fixed path: pg_virtualenv python3 write.py TOOLSIFT UPSTREAM FOLDER
"""

import itertools
import json
import os
import pty
import re
import shutil
import sqlite3
import subprocess
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from typing import Any
from urllib.request import urlopen

HERE = Path(__file__).parent
HOME = Path("/srv/released")
ENV = {"PATH": f"{HOME}/bin:/usr/bin:/bin", "HOME": str(HOME), "TOOLSIFT_HOME": str(HOME), "HF_HUB_OFFLINE": "1"}

# The first release had no scripts, slow calls or standing approvals. A second config exercises them on a
# server of its own, so the server `bank` sees the same calls in every release.
SHOP = {
    "mcpServers": {"shop": {"command": "upstream", "env": {"BRANCH": "north"}}},
    "toolsift": {
        "confirm": ["*pay"],
        "approvalTimeout": "99years",
        "maxResultBytes": 1000,
        "scripts": True,
        "callWait": "3s",
    },
}
STOPPED_SCRIPT = """await call("shop__balance", {});
await call("shop__note", {text: "first"});
throw new Error("out of stock");
"""
FINISHED_SCRIPT = """await call("shop__balance", {});
return (await call("shop__note", {text: "second"})).arguments.text;
"""
PHRASINGS = {"balance": "how rich am I", "note": "jot this down", "pay": "settle the invoice 付款"}


class Model(BaseHTTPRequestHandler):
    """A chat endpoint that gives `enrich` one phrasing for each tool."""

    def do_POST(self) -> None:
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        tools = json.loads(request["messages"][-1]["content"])["tools"]
        answer = json.dumps({tool["name"]: [[PHRASINGS[tool["name"]]]] for tool in tools})
        self.send_response(200)
        self.end_headers()
        self.wfile.write(json.dumps({"choices": [{"message": {"content": answer}}]}).encode())


def run(*args: str, stdin: int | None = None) -> None:
    subprocess.run(["toolsift", *args], env=ENV, cwd=HOME, stdin=stdin, stdout=subprocess.DEVNULL, check=False)


@contextmanager
def session(*options: str) -> Iterator[Callable[..., str]]:
    """Runs `serve`, and yields a function that calls a tool and returns the text of its result."""
    pipe, numbers = subprocess.PIPE, itertools.count()
    with subprocess.Popen(["toolsift", "serve", *options], env=ENV, cwd=HOME, stdin=pipe, stdout=pipe) as proxy:

        def call(tool: str, /, **arguments: Any) -> str:
            assert proxy.stdin and proxy.stdout
            params = {"name": tool, "arguments": arguments}
            request = {"jsonrpc": "2.0", "id": next(numbers), "method": "tools/call", "params": params}
            proxy.stdin.write(json.dumps(request).encode() + b"\n")
            proxy.stdin.flush()
            result = json.loads(proxy.stdout.readline())["result"]
            return "".join(block["text"] for block in result["content"])

        yield call


def approve_newest(answer: str, *options: str) -> None:
    """Answers the newest waiting call. Ctrl-D then ends the input, which leaves the others waiting."""
    keyboard, terminal = pty.openpty()
    os.write(keyboard, f"{answer}\n\x04".encode())
    run("approve", *options, stdin=terminal)


def enrich(*options: str) -> None:
    with HTTPServer(("127.0.0.1", 0), Model) as model:
        threading.Thread(target=model.serve_forever, daemon=True).start()
        run("enrich", "--yes", "--model", "stub", "--url", f"http://127.0.0.1:{model.server_port}/v1", *options)
        model.shutdown()


def use_bank(*store: str) -> None:
    run("status", *store)
    with session(*store) as call:
        call("search_tools", query="show balance 余额")
        call("call_tool", name="bank__balance")
    run("call", "bank__note", '{"text": "paid"}', "--idempotency-key", "done", *store)
    run("call", "bank__note", '{"do": {"exit": ""}}', "--idempotency-key", "lost", *store)
    run("call", "bank__note", '{"do": {"bytes": 2500}}', *store)
    run("call", "bank__pay", '{"to": "approved"}', *store)
    approve_newest("y", *store)
    run("call", "bank__pay", '{"to": "waiting"}', *store)


def use_shop(*store: str) -> None:
    options = ("--config", "shop.json", *store)
    run("status", *options)
    # `note` follows `balance` three times in this session, which makes them a learned pair.
    with session(*options) as call:
        assert "out of stock" in call("run_script", code=STOPPED_SCRIPT, idempotency_key="stopped")
        assert call("run_script", code=FINISHED_SCRIPT, idempotency_key="finished") == "second"
        call("call_tool", name="shop__balance")
        call("call_tool", name="shop__note", arguments={"do": {"bytes": 1200, "structured": True}})
        # Pairs are stored every two seconds, so the slow call comes last and leaves time for that.
        reply = call("call_tool", name="shop__note", arguments={"text": "slow", "do": {"sleep": 4000}})
        job = re.search("[0-9a-f]{32}", reply)
        assert job and '"text":"slow"' in call("read_result", id=job[0])
    enrich(*options)
    run("call", "shop__pay", '{"to": "always"}', *options)
    approve_newest("a", *options)


def use(*store: str) -> None:
    use_bank(*store)
    use_shop(*store)


def write_stores(folder: Path) -> None:
    for name in ("toolsift.json", "upstream.spec"):
        shutil.copy(HERE / name, HOME)
    (folder / "shop.json").write_text(json.dumps(SHOP, indent=2) + "\n")
    (folder / "stopped.js").write_text(STOPPED_SCRIPT)
    (folder / "finished.js").write_text(FINISHED_SCRIPT)
    shutil.copy(folder / "shop.json", HOME)
    use()
    (folder / "sqlite.sql").write_text("\n".join(sqlite3.connect(HOME / "toolsift.db").iterdump()) + "\n")
    use("--store", "postgres://{PGUSER}:{PGPASSWORD}@{PGHOST}:{PGPORT}/postgres".format(**os.environ))
    dump = subprocess.check_output(["pg_dump", "--inserts", "--no-owner", "postgres"], text=True)
    lines = (line for line in dump.splitlines() if line and not line.startswith(("--", "\\", "SET ", "SELECT pg_")))
    (folder / "postgres.sql").write_text("\n".join(lines) + "\n")


def write_installation(folder: Path) -> None:
    (HOME / "host.json").write_text('{\n  // Mine.\n  "mcpServers": {"bank": {"command": "upstream"}}\n}\n')
    run("install", "cursor", "--file", str(HOME / "host.json"))
    shutil.copytree(HOME / "installs", folder / "installs")
    for name in ("host.json", "cursor.json"):
        shutil.copy(HOME / name, folder)


def write_login(folder: Path) -> None:
    port, pipe = "18731", subprocess.PIPE
    (HOME / "login.json").write_text(json.dumps({"mcpServers": {"a": {"url": f"http://127.0.0.1:{port}/mcp"}}}))
    with subprocess.Popen([sys.executable, HERE / "../interop/oauth_server.py", port]) as provider:
        while subprocess.run(["curl", "-so", os.devnull, f"127.0.0.1:{port}"], check=False).returncode:
            pass
        command = ["toolsift", "login", "a", "--config", "login.json"]
        with subprocess.Popen(command, env=ENV, cwd=HOME, stdout=pipe, text=True) as login:
            assert login.stdout and login.stdout.readline()
            urlopen(login.stdout.readline().strip())
            login.wait()
        provider.terminate()
    shutil.copytree(HOME / "logins", folder / "logins")


def main() -> None:
    toolsift, upstream, folder = map(Path, sys.argv[1:])
    (HOME / "bin").mkdir(parents=True)
    shutil.copy(toolsift, HOME / "bin/toolsift")
    shutil.copy(upstream, HOME / "bin/upstream")
    folder.mkdir()
    for write in (write_stores, write_installation, write_login):
        write(folder)
    shutil.rmtree(HOME)


if __name__ == "__main__":
    main()
