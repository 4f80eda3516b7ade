"""Confined servers on Linux, as an unprivileged user: real ones, and a probe against this test's own listeners."""

import json
import os
import shutil
import socket
import subprocess
import tempfile
import threading
from collections.abc import Iterator
from contextlib import ExitStack
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

import pytest
from conftest import HERE, PYTHON_BIN, TOOLSIFT

NOBODY = 65534


class Person:
    """A home folder, and toolsift in its usual places there. All is copied in, since root's files may be closed."""

    def __init__(self, home: Path, cleanup: ExitStack) -> None:
        self.home, self.cleanup = home, cleanup
        self.config, self.toolsift = home / "project/settings/mcp.json", home / "tools/bin/toolsift"
        for folder in ("project/settings", "tools/bin", "notes/drafts", "private"):
            (home / folder).mkdir(parents=True)
        for file in ("notes/note.txt", "private/key", "project/settings/other.txt"):
            (home / file).write_text(file)
        shutil.copy(TOOLSIFT, self.toolsift)
        shutil.copy(HERE / "probe_server.py", home / "probe.py")
        kept = {name: value for name, value in os.environ.items() if "CERT" in name or "CA_" in name}
        self.env = {**kept, "HOME": str(home), "PATH": f"{home}/tools/bin:/usr/bin:/bin", "HF_HUB_OFFLINE": "1"}
        self.options: dict[str, Any] = {"env": self.env, "cwd": home, "text": True}
        if os.geteuid() == 0:
            self.options |= {"user": NOBODY, "group": NOBODY, "extra_groups": []}

    def configure(self, servers: dict[str, Any], **sandboxes: Any) -> None:
        confined = {name: {"sandbox": rules} for name, rules in sandboxes.items()}
        draft = self.home / "draft"
        draft.write_text(json.dumps({"mcpServers": servers, "toolsift": {"servers": confined}}))
        draft.rename(self.config)
        if os.geteuid() == 0:
            subprocess.run(["chown", "-hR", f"{NOBODY}:{NOBODY}", self.home], check=True)

    def probe(self, **rules: Any) -> None:
        self.configure({"probe": {"command": "python3", "args": ["probe.py"]}}, probe=rules)

    def run(self, *args: str) -> str:
        command = [self.toolsift, *args, "--config", self.config]
        return str(subprocess.run(command, capture_output=True, check=False, timeout=600, **self.options).stdout)

    def start(self, *args: str) -> subprocess.Popen[str]:
        command = [self.toolsift, *args, "--config", self.config]
        process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, **self.options)
        self.cleanup.enter_context(process)
        self.cleanup.callback(process.terminate)
        return process

    def call(self, name: str, **arguments: Any) -> tuple[bool, str]:
        result = json.loads(self.run("call", name, json.dumps(arguments)))
        return not result.get("isError"), " ".join(block["text"] for block in result["content"])

    def can(self, action: str, target: object) -> bool:
        succeeded, text = self.call("probe__try", action=action, target=str(target))
        assert succeeded or "Errno" in text or "HTTP Error" in text, f"the probe did not run: {text}"
        return succeeded

    def listen(self) -> tuple[int, list[str]]:
        """A port on loopback, and the paths that have been asked of it."""
        seen: list[str] = []

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self) -> None:
                seen.append(self.path)
                self.send_response(200)
                self.end_headers()

        server = self.cleanup.enter_context(ThreadingHTTPServer(("127.0.0.1", 0), Handler))
        threading.Thread(target=server.serve_forever, daemon=True).start()
        self.cleanup.callback(server.shutdown)
        return server.server_port, seen


@pytest.fixture
def person() -> Iterator[Person]:
    with ExitStack() as cleanup:
        yield Person(Path(cleanup.enter_context(tempfile.TemporaryDirectory())), cleanup)


def test_real_npx_and_uvx_servers_work_with_only_their_folders(person: Person) -> None:
    home, node = person.home, shutil.which("node")
    assert node
    unused = shutil.ignore_patterns("include", "share", "conda-meta")
    shutil.copytree(Path(node).resolve().parent.parent, home / "node", symlinks=True, ignore=unused)
    for program in ("uv", "uvx"):
        shutil.copy(PYTHON_BIN / program, home / "tools/bin")
    person.env["PATH"] = f"{home}/node/bin:{person.env['PATH']}"
    subprocess.run(["git", "init", "-q", home / "notes"], check=True)
    # The filesystem server is told that it may use the whole home folder. Only the sandbox stops it.
    servers = {
        "files": {"command": "npx", "args": ["-y", "@modelcontextprotocol/server-filesystem@2026.8.31", str(home)]},
        "git": {"command": "uvx", "args": ["mcp-server-git==2026.10.19"]},
    }
    person.configure(servers, files={"read": ["~/notes"], "write": ["~/notes/drafts"]}, git={"write": ["~/notes"]})
    status = json.loads(person.run("status", "--json", "files", "git"))
    assert [server["state"] for server in status["servers"]] == ["ready", "ready"], status

    assert person.call("read_text_file", path=f"{home}/notes/note.txt") == (True, "notes/note.txt")
    assert not person.call("read_text_file", path=f"{home}/private/key")[0]
    written = [
        person.call("write_file", path=f"{home}/{to}/new", content="")[0] for to in ("notes/drafts", "notes", "")
    ]
    assert written == [True, False, False]
    assert person.call("git_add", repo_path=f"{home}/notes", files=["drafts/new"])[0]
    assert "new file:   drafts/new" in person.call("git_status", repo_path=f"{home}/notes")[1]


def test_it_reads_and_writes_only_what_is_listed(person: Person) -> None:
    home = person.home
    (home / "notes/link").symlink_to(home / "private/key")
    (home / "shortcut").symlink_to(home / "notes")
    person.probe(read=["~/shortcut"], write=["../../notes/drafts"])
    reads = ["notes/note.txt", "shortcut/note.txt", "private/key", "notes/link", f"/proc/{os.getpid()}/environ"]
    assert [person.can("read", home / path) for path in reads] == [True, True, False, False, False]
    writes = ["notes/drafts/a", "notes/a", "a", "probe.py", "/tmp/a", "/etc/a"]
    assert [person.can("write", home / path) for path in writes] == [True] + [False] * 5
    assert "runs in a sandbox" in person.call("probe__try", action="write", target=f"{home}/notes/a")[1]
    assert person.can("write", "$TMPDIR/a") and (home / "notes/drafts/a").read_text() == "written"

    # A link that the server could have made itself lets nothing in.
    (home / "notes/drafts/inner").symlink_to(home / "private")
    person.probe(read=["~/notes/drafts/inner"], write=["~/notes/drafts"])
    assert not person.can("read", home / "private/key")


def test_toolsifts_own_files_stay_out_of_a_listed_home(person: Person) -> None:
    home, own = person.home, person.home / ".local/share/toolsift"
    person.probe(write=["~"])
    assert person.can("write", home / "private/a") and person.can("read", home / "project/settings/other.txt")
    assert (own / "toolsift.db").exists()
    assert not any(person.can("read", path) for path in (person.config, own / "toolsift.db"))
    assert not any(person.can("write", path) for path in (person.config, own / "a", home / ".config/toolsift/a"))
    assert not any(person.can("rename", path) for path in (home / "project", person.config.parent, home / ".local"))

    # Also once an editor has replaced the config under a server that runs.
    proxy = person.start("serve")
    assert proxy.stdout

    def ask(method: str, params: dict[str, Any]) -> str:
        print(json.dumps({"jsonrpc": "2.0", "id": 1, "method": method, "params": params}), file=proxy.stdin, flush=True)
        return next(line for line in proxy.stdout or () if '"id"' in line)

    ask("initialize", {"protocolVersion": "2025-11-25", "capabilities": {}})
    read = {"name": "probe__try", "arguments": {"action": "read", "target": str(person.config)}}
    for _ in range(2):
        assert "No such file" in ask("tools/call", read)
        person.probe(write=["~"])

    person.probe(read=[str(own / "toolsift.db")])
    assert "toolsift's own" in person.call("probe__try")[1]


def test_it_reaches_only_listed_hosts_and_a_blocked_one_is_named(person: Person) -> None:
    (allowed, served), (other, unseen) = person.listen(), person.listen()
    unix = person.cleanup.enter_context(socket.create_server(str(person.home / "notes/s"), family=socket.AF_UNIX))
    person.probe(write=["~/notes"])
    assert not person.can("connect", allowed) and not person.can("unix", unix.getsockname())
    succeeded, text = person.call("probe__try", action="get", target=f"http://127.0.0.1:{allowed}/")
    line = f'"network": ["127.0.0.1:{allowed}"] in toolsift.servers.probe.sandbox'
    assert not succeeded and line in text and line in person.run("status")
    assert json.loads(person.run("audit", "--json", "--outcome", "blocked"))["detail"].endswith(line)

    person.probe(network=[f"127.0.0.1:{allowed}"])
    assert person.can("get", f"http://127.0.0.1:{allowed}/a?b") and line not in person.run("status")
    assert not person.can("get", f"http://127.0.0.1:{other}/") and not person.can("connect", allowed)
    # A name that is allowed, but leads to this machine.
    person.probe(network=["*"])
    assert "blocked" in person.call("probe__try", action="get", target=f"http://localhost:{other}/")[1]
    assert (served, unseen) == (["/a?b"], [])


def test_it_never_reaches_the_page(person: Person) -> None:
    port, _ = person.listen()
    person.probe(network=["127.0.0.1"])
    output = person.start("ui", "--no-browser").stdout
    assert output
    icon = output.readline().partition("login")[0] + "icon.svg"
    assert person.can("get", f"http://127.0.0.1:{port}/") and not person.can("get", icon)


def test_without_a_working_sandbox_nothing_starts(person: Person) -> None:
    mark = person.home / "started"
    person.configure({"a": {"command": "/usr/bin/touch", "args": [str(mark)]}}, a={"write": ["~"]})
    person.env["PATH"] = str(person.home / "tools/bin")
    assert "bwrap is not on the PATH" in person.run("status")
    refusing = person.home / "tools/bin/bwrap"
    refusing.write_text("#!/bin/sh\necho 'bwrap: No permissions to create a new namespace' >&2; exit 1")
    refusing.chmod(0o755)
    assert "user namespaces" in person.run("status")
    assert not mark.exists()


def test_no_entry_or_link_widens_a_sandbox(person: Person) -> None:
    home = person.home
    (home / "notes/.env").write_text("KEY=1")
    probe = {"command": "python3", "args": ["~/probe.py", "~/notes/drafts/saved"], "env": {"SSL_CERT_DIR": str(home)}}
    off = {"command": "x", "disabled": True, "envFile": "~/notes/.env"}
    person.configure({"probe": probe, "off": off}, probe={"read": ["~/notes"], "write": ["~/notes/drafts"]})
    reads = [person.can("read", home / path) for path in ("notes/note.txt", "notes/.env", "private/key")]
    assert reads == [True, False, False] and (home / "notes/drafts/saved").exists()

    (home / "notes/drafts/turned").symlink_to(home / "private")
    (home / "docs").symlink_to(home / "notes/drafts/turned")
    person.probe(read=["~/docs"], write=["~/notes/drafts"])
    assert "could redirect the link" in person.call("probe__try")[1]
    person.probe(write=["~/notes/drafts"])
    (home / "notes/drafts/mcp.json").symlink_to(person.config)
    person.config = home / "notes/drafts/mcp.json"
    assert "could redirect the link" in person.call("probe__try")[1]
