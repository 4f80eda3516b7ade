"""A scratch home with one host in it, and the namespaces in which everything there runs."""

import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path

import settings_files
from hosts import Files, Host
from model_apis import Json

HERE = Path(__file__).parent
ROOT = HERE.parent.parent
CATALOG = HERE / "catalog.json"
TOOLSIFT = Path(os.environ.get("TOOLSIFT_UNDER_TEST") or ROOT / "target/debug/toolsift").absolute()
HOSTS_BIN = ROOT / "target/ci/hosts/node_modules/.bin"
NODE_BIN = ROOT / "target/ci/node/bin"
HF_HOME = Path(os.environ.get("HF_HOME") or Path.home() / ".cache/huggingface")

# The network has loopback alone. The kernel ends every process of the PID namespace when the first one ends, which
# `timeout` makes sure of, even if the tests are killed.
NAMESPACES = ["unshare", "--map-root-user", "--net", "--pid", "--mount-proc", "--kill-child"]
INIT = ["sh", "-c", 'ip link set lo up && timeout --foreground --signal KILL 600 "$@"; exit', "sh"]


def fetch_embedding_model() -> None:
    """Puts the model in `HF_HOME`, since nothing in a namespace can download it."""
    with tempfile.TemporaryDirectory() as folder:
        # These would choose another place or another engine than a scratch home has.
        unwanted = ("HF_HUB_CACHE", "HF_ASSETS_CACHE", "ORT_DYLIB_PATH")
        env = {name: value for name, value in os.environ.items() if name not in unwanted}
        env |= {"TOOLSIFT_HOME": folder, "HF_HOME": str(HF_HOME)}
        status = [str(TOOLSIFT), "status", "--catalog", str(CATALOG)]
        subprocess.run(status, env=env, stdout=subprocess.DEVNULL, check=True)


def installed(command: list[str]) -> list[str]:
    """The command with the copy that `.ci/hosts` installs, whatever else the machine has of that name."""
    program = HOSTS_BIN / command[0]
    assert program.exists(), f"{program} is missing: .ci/hosts installs it"
    return [str(program), *command[1:]]


class Home:
    def __init__(self, host: Host, path: Path) -> None:
        self.host = host
        self.path = path
        self.project = path / "project"
        self.servers_file = path / host.servers_file
        self.toolsift_config = path / ".config/toolsift/toolsift.json"

    def set_up(self, servers: dict[str, list[str]]) -> None:
        """Points the host at the mock, and gives it servers by their names and commands."""
        (self.path / "tmp").mkdir()
        self.project.mkdir()
        self.merge(json.loads(json.dumps(self.host.settings).replace("$PROJECT", str(self.project))))
        entries = {name: self.host.entry(command) for name, command in servers.items()}
        self.merge({self.host.servers_file: {self.host.servers_key: entries}})
        if self.host.setup_command:
            self.run(installed(self.host.setup_command))

    def catalog_servers(self, catalog: Path) -> dict[str, list[str]]:
        """A command for each server of the catalog."""
        program = [sys.executable, str(HERE / "server.py"), str(catalog.absolute())]
        return {name: [*program, name, str(self.path)] for name in settings_files.read(catalog)["servers"]}

    def servers(self) -> Json:
        """The entries in the host's own file."""
        servers: Json = settings_files.read(self.servers_file)[self.host.servers_key]
        return servers

    def merge(self, files: Files) -> None:
        for file, settings in files.items():
            settings_files.merge_into(self.path / file, settings)

    def rule_added(self) -> AbstractContextManager[None]:
        """Has the host run toolsift's meta-tools unasked, until the context ends."""
        rule = self.host.rule
        return settings_files.edited(self.path / rule.file, rule.settings) if rule else nullcontext()

    def call_wait(self, duration: str) -> AbstractContextManager[None]:
        return settings_files.edited(self.toolsift_config, {"toolsift": {"callWait": duration}})

    def shared(self, server: str) -> AbstractContextManager[None]:
        return settings_files.edited(self.toolsift_config, {"toolsift": {"servers": {server: {"instances": "shared"}}}})

    def toolsift(self, *arguments: str) -> str:
        return self.run([str(TOOLSIFT), *arguments])

    def run(self, command: Sequence[str]) -> str:
        """Runs a command in new namespaces, and gives all that it printed."""
        env = {
            "HOME": str(self.path),
            "TMPDIR": str(self.path / "tmp"),
            "PATH": f"{NODE_BIN}:/usr/bin:/usr/sbin:/bin:/sbin",
            "LANG": "C.UTF-8",
            "HF_HOME": str(HF_HOME),
            # `session.py` runs `toolsift approve` from within the namespaces.
            "TOOLSIFT_UNDER_TEST": str(TOOLSIFT),
        }
        done = subprocess.run(
            [*NAMESPACES, *INIT, *command],
            env=env | self.host.env,
            cwd=self.path,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            check=False,
        )
        assert done.returncode == 0, f"{command} exited with {done.returncode}:\n{done.stdout}"
        return done.stdout
