"""Has a released toolsift write what its users hold, for tests/blackbox/released.rs to open.

Usage, as root, for the fixed path: pg_virtualenv python3 write.py TOOLSIFT UPSTREAM FOLDER
"""

import json
import os
import pty
import shutil
import sqlite3
import subprocess
import sys
from pathlib import Path
from typing import Any
from urllib.request import urlopen

HERE = Path(__file__).parent
HOME = Path("/srv/released")
ENV = {"PATH": f"{HOME}/bin:/usr/bin:/bin", "HOME": str(HOME), "TOOLSIFT_HOME": str(HOME), "HF_HUB_OFFLINE": "1"}


def run(*args: str, stdin: int | None = None) -> None:
    subprocess.run(["toolsift", *args], env=ENV, cwd=HOME, stdin=stdin, stdout=subprocess.DEVNULL, check=False)


def search_then_call(store: list[str]) -> None:
    calls: list[dict[str, Any]] = [
        {"name": "search_tools", "arguments": {"query": "show balance 余额"}},
        {"name": "call_tool", "arguments": {"name": "bank__balance"}},
    ]
    pipe = subprocess.PIPE
    with subprocess.Popen(["toolsift", "serve", *store], env=ENV, cwd=HOME, stdin=pipe, stdout=pipe) as proxy:
        assert proxy.stdin and proxy.stdout
        for number, params in enumerate(calls):
            request = {"jsonrpc": "2.0", "id": number, "method": "tools/call", "params": params}
            proxy.stdin.write(json.dumps(request).encode() + b"\n")
            proxy.stdin.flush()
            proxy.stdout.readline()


def use(*store: str) -> None:
    run("status", *store)
    search_then_call(list(store))
    run("call", "bank__note", '{"text": "paid"}', "--idempotency-key", "done", *store)
    run("call", "bank__note", '{"do": {"exit": ""}}', "--idempotency-key", "lost", *store)
    run("call", "bank__note", '{"do": {"bytes": 2500}}', *store)
    run("call", "bank__pay", '{"to": "approved"}', *store)
    keyboard, terminal = pty.openpty()
    os.write(keyboard, b"y\n")
    run("approve", *store, stdin=terminal)
    run("call", "bank__pay", '{"to": "waiting"}', *store)


def write_stores(folder: Path) -> None:
    for name in ("toolsift.json", "upstream.spec"):
        shutil.copy(HERE / name, HOME)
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
