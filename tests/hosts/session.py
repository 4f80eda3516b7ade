"""One run of a host, in which a Python function plays the model.

`converse` starts this file in the home's namespaces, where it runs the mock, the host and that function.
"""

import json
import os
import pickle
import subprocess
import sys
import threading
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TypeVar

import server
from home import Home, installed
from hosts import HOSTS
from model import Model
from model_apis import Json, Result

Outcome = TypeVar("Outcome")


class Session:
    """Calls a server's tools by the way that the host now offers: directly, or through toolsift."""

    def __init__(self, home: Home, model: Model) -> None:
        self.home = home
        self.model = model
        self.first_request = model.body.decode()
        self.has_toolsift = "toolsift" in home.servers()

    def read(self, server: str, tool: str, arguments: Json) -> Result:
        return self._call("call_read_only_tool", server, tool, arguments)

    def write(self, server: str, tool: str, arguments: Json) -> Result:
        return self._call("call_tool", server, tool, arguments)

    def meta_tool(self, tool: str, arguments: Json) -> Result:
        return self._call_in_host("toolsift", tool, arguments)

    def arrivals(self, tool: str) -> list[Json]:
        """The arguments of each call of the tool that has reached its server in this run."""
        lines = (self.home.path / server.LOG).read_text().splitlines()
        return [call["arguments"] for call in map(json.loads, lines) if call["tool"] == tool]

    def _call(self, meta_tool: str, server: str, tool: str, arguments: Json) -> Result:
        if self.has_toolsift:
            return self.meta_tool(meta_tool, {"name": f"{server}__{tool}", "arguments": arguments})
        return self._call_in_host(server, tool, arguments)

    def _call_in_host(self, server: str, tool: str, arguments: Json) -> Result:
        host = self.home.host
        return host.call(self.model, host.tool_name.format(server=server, tool=tool), arguments)


def converse(home: Home, play: Callable[[Session], Outcome], flags: Sequence[str] = ()) -> Outcome:
    """Runs the host once, and gives what `play` returns. `play` must be at the top level of a module."""
    exchange = home.path / "session.pickle"
    exchange.write_bytes(pickle.dumps(play))
    (home.path / server.LOG).write_text("")
    (home.path / server.GATE).unlink(missing_ok=True)
    home.run([sys.executable, __file__, home.host.name, str(exchange), *flags])
    outcome: Outcome = pickle.loads(exchange.read_bytes())
    return outcome


def main() -> None:
    name, exchange, flags = sys.argv[1], Path(sys.argv[2]), sys.argv[3:]
    home = Home(HOSTS[name], Path.home())
    play = pickle.loads(exchange.read_bytes())
    model = Model(home.host.api)
    # OpenCode takes its folder from `PWD`.
    env = os.environ | {"PWD": str(home.project)}
    process = subprocess.Popen([*installed(home.host.command), *flags], cwd=home.project, env=env)

    def watch() -> None:
        process.wait()
        model.note_host_exit()

    threading.Thread(target=watch, daemon=True).start()
    model.wait_for_request()
    exchange.write_bytes(pickle.dumps(play(Session(home, model))))
    model.finish()
    sys.exit(process.wait())


if __name__ == "__main__":
    main()
