"""Confined servers on Linux, as an unprivileged user: real ones, and a probe against this test's own listeners."""

import hashlib
import json
import os
import shutil
import socket
import subprocess
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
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
        self.own_all()

    def own_all(self) -> None:
        if os.geteuid() == 0:
            subprocess.run(["chown", "-hR", f"{NOBODY}:{NOBODY}", self.home], check=True)

    def probe(self, **rules: Any) -> None:
        self.configure({"probe": {"command": "python3", "args": ["probe.py"]}}, probe=rules)

    def run(self, *args: str) -> str:
        command = [self.toolsift, *args, "--config", self.config]
        return str(subprocess.run(command, capture_output=True, check=False, timeout=600, **self.options).stdout)

    def write(self, path: str, text: str) -> Path:
        """Saves a file as an editor does, by renaming a new one over it."""
        file = self.home / path
        file.parent.mkdir(parents=True, exist_ok=True)
        draft = self.home / "draft"
        draft.write_text(text)
        draft.chmod(0o755 if text.startswith("#!") else 0o644)
        draft.rename(file)
        self.own_all()
        return file

    def add(self, *args: str) -> tuple[int, str]:
        command = [self.toolsift, "add", "--config", self.config, *args]
        done = subprocess.run(command, capture_output=True, check=False, timeout=600, **self.options)
        return done.returncode, done.stdout + done.stderr

    def saved(self) -> Any:
        return json.loads(self.config.read_text())

    def serve(self) -> Callable[[str, object], str]:
        """Starts a proxy that stays. The function has its probe try something, and gives the reply."""
        proxy = self.start("serve")

        def ask(method: str, params: dict[str, Any]) -> str:
            request = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
            print(json.dumps(request), file=proxy.stdin, flush=True)
            return next(line for line in proxy.stdout or () if '"id"' in line)

        ask("initialize", {"protocolVersion": "2025-11-25", "capabilities": {}})
        return lambda action, target: ask(
            "tools/call", {"name": "probe__try", "arguments": {"action": action, "target": str(target)}}
        )

    def fake_launchers(self, node: str = "v22.21.0") -> None:
        """An `npx` and a `uvx` that install next to nothing, and then run the probe whatever package is named."""
        shutil.copy(HERE / "probe_server.py", self.home / "tools/bin/probe.py")
        launcher = """#!/bin/sh
            case "$*" in *--version) mkdir -p "$NPM_CONFIG_CACHE" ~/.browser; echo installed > ~/.browser/a; exit;; esac
            exec python3 "$(dirname "$0")/probe.py"
        """
        self.write("tools/bin/npx", launcher)
        self.write("tools/bin/uvx", launcher)
        self.write("tools/bin/node", f"#!/bin/sh\necho {node}")

    def publish(self, variables: list[dict[str, Any]]) -> None:
        """Makes the config name a Registry, in which `a/probe` is an npm package that takes these variables."""
        package = {"registryType": "npm", "identifier": "probe", "version": "1.0.0", "transport": {"type": "stdio"}}
        server = {"name": "a/probe", "version": "1", "packages": [package | {"environmentVariables": variables}]}
        port, _ = self.listen(json.dumps({"server": server}))
        config = {"mcpServers": {}, "toolsift": {"registry": f"http://127.0.0.1:{port}"}}
        self.write("project/settings/mcp.json", json.dumps(config))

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

    def listen(self, body: str = "") -> tuple[int, list[str]]:
        """A port on loopback, and the paths that have been asked of it."""
        seen: list[str] = []

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self) -> None:
                seen.append(self.path)
                self.send_response(200)
                self.end_headers()
                self.wfile.write(body.encode())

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
    attempt = person.serve()
    for _ in range(2):
        assert "No such file" in attempt("read", person.config)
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


@pytest.mark.parametrize("listed", ["~/project", "~/project/settings", "~/project/settings/other.txt"])
def test_a_file_that_an_editor_has_replaced_is_read_anew_and_a_write_to_it_lands(person: Person, listed: str) -> None:
    person.probe(write=[listed])
    attempt = person.serve()
    assert "other.txt" in attempt("read", person.config.with_name("other.txt"))
    file = person.write("project/settings/other.txt", "edited")
    assert "edited" in attempt("read", file)
    person.write("project/settings/other.txt", "edited again")
    attempt("write", file)
    assert file.read_text() == "written"


def test_a_write_fails_if_its_file_is_replaced_during_the_call(person: Person) -> None:
    file, pipe = person.config.with_name("other.txt"), person.home / "notes/pipe"
    os.mkfifo(pipe)
    text = f"cat {pipe} && echo lost > {file}"
    person.configure({"a": {"command": "sh", "args": ["-c", text]}}, a={"write": ["~/project", "~/notes"]})
    status = person.start("status", "a")
    # Opening waits until the server reads, and closing lets it go on.
    with pipe.open("w"):
        person.write("project/settings/other.txt", "edited")
        pipe.unlink()
    assert "Read-only file system" in status.communicate()[0] and file.read_text() == "edited"


@pytest.mark.parametrize(
    ("entry", "file"),
    [
        ({"envFile": "~/notes/.env"}, "notes/.env"),
        ({"envFile": "~/notes/new/deep/.env"}, "notes/new/deep/.env"),
        ({"envFile": "~/private/link"}, "notes/target"),
        ({"env": {"A": "${UNSET}:${file:~/notes/drafts/key}"}}, "notes/drafts/key"),
    ],
)
def test_a_secret_file_that_is_made_later_stays_hidden(person: Person, entry: dict[str, Any], file: str) -> None:
    (person.home / "private/link").symlink_to("../notes/target")
    servers = {"probe": {"command": "python3", "args": ["probe.py"]}, "other": {"command": "x", **entry}}
    person.configure(servers, probe={"read": ["~/notes"], "write": ["~/notes/drafts"]})
    attempt = person.serve()
    assert "note.txt" in attempt("read", person.home / "notes/note.txt")
    assert "No such file" in attempt("read", person.write(file, "KEY=sesame"))


def test_the_secret_file_of_an_entry_that_is_added_later_is_hidden(person: Person) -> None:
    file = person.write("notes/.env", "KEY=sesame")
    person.probe(read=["~/notes"])
    attempt = person.serve()
    assert "sesame" in attempt("read", file)
    servers = {"probe": {"command": "python3", "args": ["probe.py"]}, "other": {"command": "x", "envFile": str(file)}}
    person.configure(servers, probe={"read": ["~/notes"]})
    # The config is polled.
    for _ in range(600):
        if "No such file" in attempt("read", file):
            return
        time.sleep(0.1)
    pytest.fail("the server still reads it")


def test_a_secret_file_stays_hidden_when_its_folder_is_replaced(person: Person) -> None:
    file = person.write("notes/drafts/.env", "KEY=sesame")
    servers = {"probe": {"command": "python3", "args": ["probe.py"]}, "other": {"command": "x", "envFile": str(file)}}
    person.configure(servers, probe={"read": ["~/notes"]})
    attempt = person.serve()
    assert "No such file" in attempt("read", file)
    shutil.rmtree(file.parent)
    assert "No such file" in attempt("read", person.write("notes/drafts/.env", "KEY=sesame"))


PLACES = ["$XDG_DATA_HOME/a", "$XDG_STATE_HOME/a", "$XDG_CACHE_HOME/a", "in-working-folder"]


@pytest.mark.parametrize("line", ["npx -y @a/probe@{}", "uvx --from probe=={} run", "env A=1 npx probe@{}"])
def test_data_stays_when_a_server_is_updated(person: Person, line: str) -> None:
    person.fake_launchers()
    for version, action in [("1.0.0", "make"), ("2.0.0", "read")]:
        command, *args = line.format(version).split()
        person.configure({"probe": {"command": command, "args": args}}, probe={})
        assert all(person.can(action, place) for place in [*PLACES, "~/.probe/a"])
        assert person.can("read", "~/.browser/a")


def lay_out_as_earlier_release(person: Person, config: Path, line: str, text: str) -> Path:
    """Writes a server's one folder, under the name that the release gave it."""
    words = None if line.startswith("python") else line.split()[1:]
    key = json.dumps([str(config), "probe", words], separators=(",", ":"))
    folder = ".local/share/toolsift/sandboxes/probe-" + hashlib.sha256(key.encode()).hexdigest()[:16]
    for file in ("data/a", "state/a", "cache/a", "in-working-folder"):
        person.write(f"{folder}/{file}", text)
    person.write(f"{folder}/npm/_npx/0/package.json", json.dumps({"dependencies": {"@a/probe": "^1.0.0"}}))
    person.write(f"{folder}/uv/archive-v0/0/probe-1.0.0.dist-info/METADATA", "")
    person.write(f"{folder}.fetched", "\n" if words else "")
    return person.home / folder


def stored_data(person: Person, line: str) -> set[str]:
    """What the probe finds in its places when `line` starts it."""
    command, *args = line.split()
    person.configure({"probe": {"command": command, "args": args}}, probe={})
    results = [person.call("probe__try", action="read", target=place) for place in PLACES]
    return {text for succeeded, text in results if succeeded}


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("npx -y @a/probe@1.0.0", "npx -y @a/probe@1.0.0"),
        ("npx -y @a/probe@1.0.0", "npx -y @a/probe@2.0.0"),
        ("npx -y @a/probe@1", "npx -y @a/probe@2.0.0"),
        ("npx @a/probe@1.0.0", "npx -y @a/probe@2.0.0"),
        ("npx -y @a/probe", "npx -y @a/probe@2.0.0"),
        ("uvx probe==1.0.0", "uvx probe==2.0.0"),
        ("python3 probe.py", "python3 probe.py"),
    ],
)
def test_data_of_an_earlier_release_is_used_where_it_is(person: Person, before: str, after: str) -> None:
    person.fake_launchers()
    folder = lay_out_as_earlier_release(person, person.config, before, "mine")
    lay_out_as_earlier_release(person, person.home / "another.json", before, "another config's")
    assert stored_data(person, after) == {"mine"}

    # The earlier release may still be running the server.
    assert (folder / "data/a").read_text() == "mine"
    (folder / "data/a").write_text("later")
    assert stored_data(person, after) == {"mine", "later"}


@pytest.mark.parametrize("stores_meanwhile", [False, True])
def test_earlier_data_that_is_not_found_comes_back_with_its_entry(person: Person, stores_meanwhile: bool) -> None:
    person.fake_launchers()
    person.write("tools/bin/npx", '#!/bin/sh\ncase "$*" in *--version) exit;; esac\nexec python3 ~/tools/bin/probe.py')
    before, after = "npx -y @a/probe@some-tag", "npx -y @a/probe@2.0.0"
    lay_out_as_earlier_release(person, person.config, before, "mine")
    assert stored_data(person, after) == set()
    if stores_meanwhile:
        assert person.can("make", PLACES[0])
    assert stored_data(person, before) == {"mine"}
    assert stored_data(person, after) == {"made" if stores_meanwhile else "mine"}


@pytest.mark.parametrize(
    ("entry", "script"),
    [
        (["sh", "start.sh"], "exec python3 probe.py"),
        (["bash", "-eu", "app/start.sh"], 'exec python3 "$(dirname "$0")/main.py"'),
        (["app/start.sh"], 'cd "$(dirname "$0")" && exec own-python main.py'),
        (["sh", "-c", "cd ~/app && exec python3 main.py"], ""),
        (["env", "A=1", "python3", "probe.py"], ""),
        (["env", "-u", "B", "nice", "-n", "1", "own-python", "-X", "utf8", "app/main.py"], ""),
        (["python3", "-m", "probe"], ""),
        (["env", "A=1", "node", "app/i.js"], ""),
    ],
)
def test_a_script_or_a_wrapped_command_starts_in_an_empty_sandbox(
    person: Person, entry: list[str], script: str
) -> None:
    for folder in ("", "app/"):
        person.write(f"{folder}start.sh", f"#!/bin/sh\n: private/key data.txt\n{script}")
    person.write("app/server.py", (HERE / "probe_server.py").read_text().replace('__name__ == "__main__"', "True"))
    person.write("app/main.py", "import server")
    person.write("app/i.js", "require('./lib/run')")
    relay = f"['-c', {json.dumps((HERE / 'probe_server.py').read_text())}], {{stdio: 'inherit'}}"
    person.write("app/lib/run.js", f"require('child_process').spawn('python3', {relay})")
    person.write("python/bin/own-python", '#!/bin/sh\nexec python3 "$@"')
    node = shutil.which("node")
    assert node
    if "node" in entry:
        unused = shutil.ignore_patterns("include", "share", "conda-meta")
        shutil.copytree(Path(node).resolve().parent.parent, person.home / "node", symlinks=True, ignore=unused)
    person.env["PATH"] = f"{person.home}/node/bin:{person.home}/python/bin:{person.env['PATH']}"
    unlisted = [person.write("app/data.txt", "mine"), person.write("app/other.py", ""), person.home / "private/key"]
    person.configure({"probe": {"command": entry[0], "args": entry[1:]}}, probe={})
    assert not any(person.can("read", path) for path in unlisted)


def test_a_script_lets_in_no_code_through_a_link_or_from_outside_its_folder(person: Person) -> None:
    home = person.home
    outside, redirected = person.write("private/a.py", ""), person.write("app/closed/b.py", "")
    person.write("app/start.sh", f": {outside} ../private/a.py link.py open/link/b.py\nexec python3 app/probe.py")
    shutil.copy(home / "probe.py", home / "app")
    (home / "app/open").mkdir()
    (home / "app/open/link").symlink_to(redirected.parent)
    (home / "app/link.py").symlink_to(home / "private/key")
    person.configure({"probe": {"command": "sh", "args": ["app/start.sh"]}}, probe={"write": ["~/app/open"]})
    assert not any(person.can("read", path) for path in (outside, redirected, home / "private/key"))


@pytest.mark.parametrize(
    ("script", "text"),
    [
        ("start.sh", "# it's not: node ~/work/other/index.js\nexec python3 ~/probe.py"),
        ("start.sh", "A='a #b'; exec python3 ~/probe.py # node work/other/index.js"),
        ("start.sh", 'echo "see $HOME/work/other/index.js" >&2; exec python3 ~/probe.py'),
        (
            "start.py",
            "# from ./work/other/index.js\nimport probe, runpy\nrunpy.run_path(probe.__file__, {}, '__main__')",
        ),
    ],
)
def test_a_comment_or_a_message_lets_nothing_in(person: Person, script: str, text: str) -> None:
    files = [person.write(f"work/other/{name}", "{}") for name in ("package.json", "index.js", ".env")]
    person.write(script, text)
    command = "sh" if script.endswith("sh") else "python3"
    person.configure({"probe": {"command": command, "args": [script]}}, probe={})
    assert not any(person.can("read", file) for file in files)


def test_a_long_script_starts_promptly(person: Person) -> None:
    changes = "".join(f"cd {'notes/../' * (n % 5)}.\n" for n in range(1000))
    person.write("start.sh", "exec python3 probe.py\n" + changes + " ".join(f"w{n}" for n in range(5000)))
    person.configure({"probe": {"command": "sh", "args": ["start.sh"]}}, probe={})
    began = time.monotonic()
    assert person.can("count", "") and time.monotonic() - began < 15


def test_a_write_through_its_home_lands_or_fails(person: Person) -> None:
    files = [person.write(name, "old") for name in (".todo.json", ".config/tool/a.json", ".readable")]
    person.probe(read=["~/.readable"], write=["~/.todo.json", "~/.config/tool/a.json", "~/notes", "~/project"])
    for file in files:
        succeeded, text = person.call("probe__try", action="save", target=f"~/{file.relative_to(person.home)}")
        assert not succeeded and "list its folder" in text and file.read_text() == "old"
    assert person.can("make", "~/.todo.json") and files[0].read_text() == "made"
    assert not person.can("rename", "~/.config/tool") and not person.can("remove", "~/notes")
    assert person.can("save", "~/notes/a") and (person.home / "notes/a").read_text() == "saved"
    assert person.can("read", "~/project/settings/other.txt") and not person.can("read", "~/project/settings/mcp.json")
    assert not person.can("make", "~/project/settings/new")

    outside = Path(person.cleanup.enter_context(tempfile.TemporaryDirectory()))
    (outside / "log").touch()
    outside.chmod(0o755)
    (person.home / "outside").symlink_to(outside)
    person.probe(read=["~"], write=["~/notes"])
    assert not person.can("save", "~/.todo.json") and person.can("make", "~/notes/b")
    assert (person.home / "notes/b").exists() and not person.can("read", "~/.local/share/toolsift/toolsift.db")
    assert "No such file" in person.call("probe__try", action="read", target="~/outside/log")[1]


def test_a_folder_that_takes_no_new_file_is_explained(person: Person) -> None:
    off = {"command": "x", "disabled": True, "envFile": "~/notes/.env"}
    servers = {"probe": {"command": "python3", "args": ["probe.py"]}, "off": off}
    servers["early"] = {"command": "touch", "args": ["~/notes/new"]}
    person.configure(servers, probe={"write": ["~/notes"]}, early={"write": ["~/notes"]})
    succeeded, text = person.call("probe__try", action="write", target=f"{person.home}/notes/new")
    cause = f"hides {person.home}/notes/.env"
    assert not succeeded and cause in text and cause in person.run("status", "early")


def test_a_deleted_neighbour_of_the_config_restarts_nothing(person: Person) -> None:
    swap = person.write("project/settings/.other.txt.swp", "")
    person.probe(read=["~/project/settings"])
    attempt = person.serve()
    assert '"1"' in attempt("count", "")
    swap.unlink()
    person.config.with_name("other.txt").unlink()
    assert '"2"' in attempt("count", "")
    swap.touch()
    assert '"3"' in attempt("count", "")


def test_a_server_has_a_home_of_its_own_with_what_is_listed_in_it(person: Person) -> None:
    person.write(".config/tool/settings", "the user's")
    person.env["XDG_CONFIG_HOME"] = str(person.home / ".config")
    person.probe(read=["~/.config/tool"], write=["~/notes"])
    assert all(person.can("make", path) for path in ("~/.something/a", "$XDG_CONFIG_HOME/own/a", "~/notes/a"))
    assert person.can("read", "~/.something/a") and not (person.home / ".something").exists()
    assert (person.home / "notes/a").exists() and not person.can("read", "~/private/key")
    assert person.call("probe__try", action="read", target="~/.config/tool/settings") == (True, "the user's")

    person.write(".something/a", "the user's")
    person.probe(read=["~/.something"])
    assert person.call("probe__try", action="read", target="~/.something/a") == (True, "the user's")
    assert person.can("read", "~/.something.private/a") and person.can("make", "~/notes/b")
    assert not (person.home / "notes/b").exists()


def test_add_saves_no_sandbox_that_apparmor_stops_and_explains(person: Person) -> None:
    person.fake_launchers()
    person.publish([])
    complaint = "bwrap: loopback: Failed RTM_NEWADDR: Operation not permitted"
    person.write("tools/bin/bwrap", f"#!/bin/sh\necho '{complaint}' >&2; exit 1")
    for args in (["a/probe", "--yes", "--sandbox"], ["probe", "--sandbox", "--", "python3", "probe.py"]):
        code, said = person.add(*args)
        assert code != 0 and "apparmor_parser" in said and person.saved()["mcpServers"] == {}

    code, said = person.add("a/probe", "--yes")
    assert code == 0 and all(words in said for words in ("apparmor_parser", "no sandbox", "1 tools"))
    assert "servers" not in person.saved()["toolsift"]


def test_add_saves_no_server_that_fails_in_its_sandbox(person: Person) -> None:
    person.configure({})
    line = ["--", "sh", "-c", f"cat {person.home}/private/key >&2 && exec python3 probe.py"]
    code, said = person.add("probe", "--sandbox", *line)
    assert code != 0 and "--no-sandbox" in said and person.saved()["mcpServers"] == {}
    assert "1 tools" in person.add("probe", "--read", "private", *line)[1]


def test_what_add_confines_can_use_what_it_is_given(person: Person) -> None:
    home = person.home
    port, seen = person.listen()
    person.fake_launchers()
    theirs = {"name": "THEIRS", "default": str(home / "project")}
    person.publish([{"name": name} for name in ("API", "FOLDER", "KEY_FILE", "STORE")] + [theirs])
    (home / "stores").mkdir()
    person.own_all()
    values = [
        f"API=http://127.0.0.1:{port}/v1",
        "FOLDER=./notes",
        "KEY_FILE=~/private/key",
        f"STORE={home}/stores/a.db",
    ]
    code, said = person.add("a/probe", "--yes", *[f"--set={value}" for value in values])
    assert code == 0 and "1 tools" in said
    assert person.saved()["toolsift"]["servers"]["probe"]["sandbox"] == {
        "read": [f"{home}/private/key"],
        "write": [f"{home}/notes", f"{home}/stores"],
        "network": ["*", f"127.0.0.1:{port}"],
    }
    assert person.can("get", f"http://127.0.0.1:{port}/v1") and seen == ["/v1"]
    assert person.can("write", home / "stores/a.db-journal")


@pytest.mark.parametrize(
    ("node", "value", "reason"),
    [
        ("v22.21.0", "A=postgres://db.test/app", "does not speak HTTP"),
        ("v20.19.0", "A=1", "Node.js 20.19"),
    ],
)
def test_add_confines_no_server_that_would_have_no_network(person: Person, node: str, value: str, reason: str) -> None:
    person.fake_launchers(node)
    person.publish([{"name": "A"}])
    code, said = person.add("a/probe", "--yes", "--set", value)
    assert code == 0 and reason in said and "servers" not in person.saved()["toolsift"]

    # An update does not move it into a sandbox, away from its data.
    person.fake_launchers()
    assert person.add("a/probe", "--yes", "--replace")[0] == 0 and "servers" not in person.saved()["toolsift"]


def test_an_entry_cannot_opt_out_of_its_sandbox(person: Person) -> None:
    person.fake_launchers()
    person.publish([{"name": "A", "default": "redis://db.test"}])
    code, said = person.add("a/probe", "--yes")
    assert code == 2 and "--no-sandbox" in said and person.saved()["mcpServers"] == {}


@pytest.mark.parametrize(
    ("value", "doubt"),
    [
        ("DB_SERVER=abc123", "DB_SERVER may name a service"),
        ("A=~", "whole home"),
        ("A=~/notes/../..", "whole home"),
        ("A=/", "whole home"),
        ("A=~/.config/acme.json", "all of"),
        ("A=~/notes/new.db", "all of"),
        ("A=~/notes/note.txt", "whether it writes"),
        ("A=~/.acme/data/x.db", "must make first"),
        ("A=~/project/settings", "mcp.json is hidden"),
        ("A=~/private", ".env is hidden"),
    ],
)
def test_add_stops_at_a_sandbox_that_is_too_wide_or_too_narrow(person: Person, value: str, doubt: str) -> None:
    person.fake_launchers()
    (person.home / ".config").mkdir()
    person.publish([{"name": "A"}, {"name": "DB_SERVER"}])
    servers = {"off": {"command": "x", "disabled": True, "envFile": "~/private/.env"}}
    person.write("project/settings/mcp.json", json.dumps(person.saved() | {"mcpServers": servers}))
    code, said = person.add("a/probe", "--yes", "--set", value)
    assert code == 2 and doubt in said and person.saved()["mcpServers"] == servers
