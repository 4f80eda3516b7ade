"""Real servers and clients around the built binary. `.ci/run` installs them."""

import json
import os
import shutil
import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import pytest

HERE = Path(__file__).parent
ROOT = HERE.parent.parent
TOOLSIFT = os.environ.get("TOOLSIFT_BINARY", str(ROOT / "target/debug/toolsift"))
NODE_BIN = HERE / "node_modules/.bin"
PYTHON_BIN = Path(sys.executable).parent
# Unoptimised builds in the usual target folder: the packaging is under test, not the optimiser.
SHARED_TARGET = ("--target-dir", ROOT / "target")

# test_python.py runs these tests in an environment that has the wheel.
collect_ignore = ["installed"]


class World:
    """A scratch home, and the processes started in it."""

    def __init__(self, home: Path, cleanup: ExitStack) -> None:
        self.home, self.cleanup = home, cleanup
        # With no desktop, no test opens a browser by itself.
        unwanted = ("ORT_DYLIB_PATH", "DISPLAY", "WAYLAND_DISPLAY")
        self.env = {name: value for name, value in os.environ.items() if name not in unwanted}
        self.env |= {"TOOLSIFT_HOME": str(home), "CI": "1"}

    def configure(self, servers: dict[str, Any], /, **settings: Any) -> None:
        (self.home / "toolsift.json").write_text(json.dumps({"mcpServers": servers, "toolsift": settings}))

    def reference_servers(self) -> dict[str, Any]:
        """The filesystem, memory, git and time servers, on a repository with one commit."""
        self.files = self.home / "files"
        self.files.mkdir()
        (self.files / "note.txt").write_text("buy oranges")
        git = ["git", "-C", str(self.files), "-c", "user.name=t", "-c", "user.email=t@example.com"]
        for command in (["init"], ["add", "."], ["commit", "-m", "Add a note"]):
            subprocess.run(git + command, check=True, capture_output=True)
        return {
            "filesystem": {"command": str(NODE_BIN / "mcp-server-filesystem"), "args": [str(self.files)]},
            "memory": {
                "command": str(NODE_BIN / "mcp-server-memory"),
                "env": {"MEMORY_FILE_PATH": str(self.home / "memory.jsonl")},
            },
            "git": {"command": str(PYTHON_BIN / "mcp-server-git")},
            "time": {"command": str(PYTHON_BIN / "mcp-server-time")},
        }

    def run(self, *command: str | Path, cwd: Path | None = None) -> str:
        done = subprocess.run(command, env=self.env, cwd=cwd, capture_output=True, text=True, timeout=1800, check=False)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    def status(self) -> Any:
        return json.loads(self.run(TOOLSIFT, "status", "--json"))

    def start(self, *command: str | Path) -> subprocess.Popen[bytes]:
        process = self.cleanup.enter_context(subprocess.Popen(command, env=self.env))
        self.cleanup.callback(process.kill)
        return process

    def listen(self, *command: str | Path) -> str:
        """Starts a command whose last argument is a port, and gives its address once it listens."""
        port = free_port()
        wait_for_port(port, self.start(*command, str(port)))
        return f"http://127.0.0.1:{port}"

    def use_scripted_model(self) -> None:
        """Points every vendor's SDK at scripted_model.py."""
        model = self.listen(sys.executable, HERE / "scripted_model.py")
        self.env |= {"OPENAI_BASE_URL": f"{model}/v1", "ANTHROPIC_BASE_URL": model, "GOOGLE_GEMINI_BASE_URL": model}
        self.env |= {"OPENAI_API_KEY": "none", "ANTHROPIC_API_KEY": "none", "GEMINI_API_KEY": "none"}
        self.env |= {"MODEL": "scripted"}


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return int(probe.getsockname()[1])


def wait_for_port(port: int, process: subprocess.Popen[bytes]) -> None:
    for _ in range(600):
        assert process.poll() is None, f"{process.args!r} exited"
        with socket.socket() as attempt:
            if attempt.connect_ex(("127.0.0.1", port)) == 0:
                return
        time.sleep(0.1)
    raise TimeoutError(f"{process.args!r} does not listen")


@contextmanager
def keeping_the_binary_under_test(folder: Path) -> Iterator[None]:
    """A package's build replaces it, and `cargo install` then moves it away."""
    kept = shutil.copy2(TOOLSIFT, folder / "kept")
    try:
        yield
    finally:
        Path(TOOLSIFT).unlink(missing_ok=True)
        shutil.move(kept, TOOLSIFT)


@pytest.fixture(scope="session")
def wheel(tmp_path_factory: pytest.TempPathFactory) -> Path:
    """The wheel that TOOLSIFT_WHEEL names, or else one that is built once for all tests."""
    if built := os.environ.get("TOOLSIFT_WHEEL"):
        return Path(built).resolve()
    folder = tmp_path_factory.mktemp("wheel")
    with keeping_the_binary_under_test(folder):
        build = [PYTHON_BIN / "maturin", "build", "--profile", "dev", "--out", folder, *SHARED_TARGET]
        subprocess.run(build, cwd=ROOT, check=True)
    [path] = folder.glob("*.whl")
    return path


@pytest.fixture
def world(tmp_path: Path) -> Iterator[World]:
    with ExitStack() as cleanup:
        yield World(tmp_path, cleanup)


@pytest.fixture
def anyio_backend() -> str:
    return "asyncio"
