"""A throwaway toolsift home, with stub upstreams and a config that names them."""

import argparse
import json
import os
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

Json = dict[str, Any]

ROOT = Path(__file__).resolve().parent.parent
PROBES: list[Json] = [
    {
        "name": name,
        "description": "Echoes its arguments.",
        "inputSchema": {"type": "object", "properties": {"id": {"type": "string"}, "do": {"type": "object"}}},
        "annotations": {"readOnlyHint": name == "read"},
    }
    for name in ("read", "write")
]


def options(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.ArgumentDefaultsHelpFormatter)
    parser.add_argument("--bin-dir", type=Path, default=ROOT / "target/dist", help="has toolsift, examples/upstream")
    parser.add_argument("--catalog", type=Path, default=ROOT / "examples/catalog.json", help="servers and their tools")
    return parser


def catalog_tools(catalog: Path) -> dict[str, list[Json]]:
    return {name: server["tools"] for name, server in json.loads(catalog.read_text())["servers"].items()}


def git_repository(folder: Path) -> None:
    """With one staged file."""
    folder.mkdir()
    (folder / "note.txt").write_text("buy oranges")
    for command in (["init"], ["add", "."]):
        subprocess.run(["git", *command], cwd=folder, check=True, capture_output=True)


class World:
    def __init__(self, folder: Path, bin_dir: Path) -> None:
        self.folder = folder
        # What the real servers work on.
        self.files = folder
        self.bin_dir = bin_dir.resolve()
        self.config = folder / "config.json"
        self.env = {**os.environ, "TOOLSIFT_HOME": str(folder)}
        self.servers: Json = {}

    def stub(self, name: str, tools: list[Json], **spec: object) -> None:
        path = self.folder / f"{name}.spec.json"
        path.write_text(json.dumps({"tools": tools, **spec}))
        self.servers[name] = {"command": str(self.bin_dir / "examples/upstream"), "args": [str(path)]}

    def replay(self, catalog: Path) -> None:
        for name, tools in catalog_tools(catalog).items():
            self.stub(name, tools)

    def real_servers(self) -> None:
        """Five reference servers, from where `benches/run` installs them."""
        node, python = ROOT / "tests/interop/node_modules/.bin", ROOT / "target/ci/tests/bin"
        commands = {
            "filesystem": [node / "mcp-server-filesystem", self.files],
            "memory": [node / "mcp-server-memory"],
            "everything": [node / "mcp-server-everything"],
            "git": [python / "mcp-server-git"],
            "time": [python / "mcp-server-time"],
        }
        for name, (command, *args) in commands.items():
            self.servers[name] = {"command": str(command), "args": [str(arg) for arg in args]}
        self.servers["memory"]["env"] = {"MEMORY_FILE_PATH": str(self.files / "memory.jsonl")}

    def table_servers(self) -> None:
        """SQLite's reference server on shop.db, and one for Excel."""
        python = ROOT / "target/bench-servers/bin"
        database = str(self.files / "shop.db")
        self.servers["sqlite"] = {"command": str(python / "mcp-server-sqlite"), "args": ["--db-path", database]}
        self.servers["excel"] = {"command": str(python / "excel-mcp-server"), "args": ["stdio"]}

    def configure(self, **settings: object) -> None:
        self.config.write_text(json.dumps({"mcpServers": self.servers, **({"toolsift": settings} if settings else {})}))

    def command(self, *args: str) -> list[str]:
        return [str(self.bin_dir / "toolsift"), *args, "--config", str(self.config)]

    def run(self, *args: str, **env: str) -> subprocess.CompletedProcess[str]:
        return subprocess.run(self.command(*args), env=self.env | env, capture_output=True, text=True, check=True)

    def index(self) -> str:
        """Stores the catalogs and their vectors, as a first run does, and gives the line that names the engine."""
        # The exit code is not checked: a config may hold broken servers.
        status = subprocess.run(self.command("status"), env=self.env, capture_output=True, text=True, check=False)
        for line in status.stdout.splitlines():
            if line.startswith("Model:") and "unavailable" not in line:
                return line
        raise RuntimeError(f"the model is not ready:\n{status.stdout}{status.stderr}")

    def daemon_pids(self) -> list[int]:
        """Returns the process id of each running daemon, including one that does not answer."""
        status = subprocess.run(
            self.command("daemon", "status", "--json"), env=self.env, capture_output=True, check=False
        )
        return [daemon["pid"] for daemon in json.loads(status.stdout)["daemons"] if daemon["pid"]]

    @contextmanager
    def serve_http(self) -> Iterator[tuple[int, int]]:
        """Runs the proxy on a free loopback port, and gives its pid and that port."""
        log = self.folder / "http.log"
        with log.open("w") as stderr:
            process = subprocess.Popen(self.command("serve", "--http", "127.0.0.1:0"), env=self.env, stderr=stderr)
        try:
            deadline = time.monotonic() + 30
            while "/mcp" not in (address := log.read_text().partition("listening on ")[2]):
                if process.poll() is not None or time.monotonic() > deadline:
                    raise RuntimeError(f"the proxy does not listen:\n{log.read_text()}")
                time.sleep(0.02)
            yield process.pid, int(address.partition("/mcp")[0].rpartition(":")[2])
        finally:
            process.terminate()
            process.wait(30)


@contextmanager
def temporary(bin_dir: Path) -> Iterator[World]:
    with tempfile.TemporaryDirectory(prefix="toolsift-bench-") as folder:
        home = World(Path(folder), bin_dir)
        try:
            yield home
        finally:
            if (home.folder / "daemon").exists():
                home.run("daemon", "stop", "--all")
