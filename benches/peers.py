"""Compares toolsift with a direct connection, FastMCP and mcp-compressor, in turns, over the same upstreams.

Calls, searches and memory are measured on stubs, and starts on real servers.
toolsift runs both without the daemon and with it. The daemon is already running when a start is timed.
"""

import os
import time
from collections import defaultdict
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from statistics import median

import procfs
import queries
import world
from report import table
from stdio_client import Client, connect
from world import PROBES, Json, World

# Turns a probe tool's name and arguments into those of the call that reaches it.
Route = Callable[[str, Json], tuple[str, Json]]


@dataclass
class Contender:
    name: str
    command: list[str]
    env: dict[str, str]
    route: Route
    searches: bool
    # Returns the ids of the proxy's processes that are not its children.
    daemons: Callable[[], list[int]] = list
    samples: defaultdict[str, list[float]] = field(default_factory=lambda: defaultdict(list))

    def call(self, client: Client, tool: str) -> float:
        key = str(time.monotonic_ns())
        name, arguments = self.route(tool, {"id": key})
        started = time.perf_counter()
        text = client.call(name, arguments)
        elapsed = (time.perf_counter() - started) * 1000
        if key not in text:
            raise RuntimeError(f"{self.name} did not relay the call: {text}")
        return elapsed

    def search(self, client: Client, query: str) -> float:
        started = time.perf_counter()
        client.search(query)
        return (time.perf_counter() - started) * 1000

    def memory(self, client: Client, stub: str) -> float:
        return sum(proxy_memory(pid, stub) for pid in [client.pid, *self.daemons()])

    def figure(self, name: str, digits: int, less: float = 0) -> str:
        return f"{median(self.samples[name]) - less:.{digits}f}" if self.samples[name] else "-"


def via_toolsift(tool: str, arguments: Json) -> tuple[str, Json]:
    return "call_read_only_tool" if tool == "read" else "call_tool", {"name": f"probe__{tool}", "arguments": arguments}


def via_fastmcp(tool: str, arguments: Json) -> tuple[str, Json]:
    return "call_tool", {"name": f"probe_{tool}", "arguments": arguments}


def via_compressor(tool: str, arguments: Json) -> tuple[str, Json]:
    return "probe_invoke_tool", {"tool_name": tool, "tool_input": arguments}


def direct_connection(home: World) -> Contender:
    probe = home.servers["probe"]
    return Contender("direct", [probe["command"], *probe["args"]], dict(os.environ), lambda *call: call, False)


def contenders(home: World, venv: Path) -> list[Contender]:
    """The direct connection comes first."""
    env, config, found = dict(os.environ), str(home.config), [direct_connection(home)]
    found.append(Contender("toolsift", home.command("serve", "--no-daemon"), home.env, via_toolsift, True))
    # The servers are listed first, so that only indexing is timed.
    home.run("catalog")
    before = os.times()
    home.index()
    found[-1].samples["index"].append(os.times().elapsed - before.elapsed)
    found[-1].samples["index CPU"].append(os.times().children_user - before.children_user)
    fastmcp = [str(venv / "bin/python"), str(Path(__file__).with_name("fastmcp_proxy.py")), config]
    return [
        *found,
        Contender("toolsift, daemon", home.command("serve"), home.env, via_toolsift, True, home.daemon_pids),
        Contender("FastMCP", fastmcp, {**env, "FASTMCP_CHECK_FOR_UPDATES": "off"}, via_fastmcp, True),
        Contender("mcp-compressor", [str(venv / "bin/mcp-compressor"), "--config", config], env, via_compressor, False),
    ]


def time_start(contender: Contender, query: str) -> None:
    with connect(contender.command, contender.env) as client:
        client.request("tools/list", {})
        contender.samples["list"].append(client.age_ms())
        if contender.searches:
            client.search(query)
            contender.samples["first search"].append(client.age_ms())
        contender.call(client, "read")
        contender.samples["first call"].append(client.age_ms())


def proxy_memory(pid: int, stub: str) -> float:
    """The RSS of a proxy and of any helper process of its own, without the upstreams."""
    helpers = (child for child in procfs.children(pid) if procfs.command_line(child)[:1] not in ([], [stub]))
    return procfs.memory_mib(pid) + sum(proxy_memory(child, stub) for child in helpers)


def time_use(everyone: list[Contender], rounds: int, burst: int, stub: str) -> None:
    fresh = queries.fresh()
    with ExitStack() as stack:
        running = [(one, stack.enter_context(connect(one.command, one.env))) for one in everyone]
        for one, client in running:
            client.request("tools/list", {})
            one.call(client, "read")
            procfs.wait_for_rechecks(client.pid)
            one.samples["idle"].append(one.memory(client, stub))
        for one, client in running:
            if one.searches:
                client.search("warm up")
        for _ in range(rounds):
            query = next(fresh)
            for one, client in running:
                # In alternation, or the kind that came first would pay for the cold caches.
                for tool in ("read", "write") * burst:
                    one.samples[tool].append(one.call(client, tool))
                if one.searches:
                    one.samples["search"].append(one.search(client, query))
        for one, client in running:
            one.samples["used"].append(one.memory(client, stub))


def main() -> None:
    parser = world.options(__doc__)
    parser.add_argument("--peers-venv", type=Path, default=world.ROOT / "target/bench-venv", help="holds the peers")
    parser.add_argument("--starts", type=int, default=3, help="of each proxy")
    parser.add_argument("--rounds", type=int, default=20, help="turns of each proxy: one search, and calls")
    parser.add_argument("--burst", type=int, default=10, help="calls of each kind in a turn")
    args = parser.parse_args()
    with world.temporary(args.bin_dir) as home:
        home.replay(args.catalog)
        home.stub("probe", PROBES)
        home.configure(daemon=True)
        direct, *proxies = contenders(home, args.peers_venv)
        time_use([direct, *proxies], args.rounds, args.burst, direct.command[0])
    with world.temporary(args.bin_dir) as home:
        home.real_servers()
        home.stub("probe", PROBES)
        home.configure(daemon=True)
        _, *starters = contenders(home, args.peers_venv)
        for _, query in zip(range(args.starts), queries.fresh(), strict=False):
            for proxy in starters:
                time_start(proxy, query)
    read, write = median(direct.samples["read"]), median(direct.samples["write"])
    print(f"Medians. A direct call takes {read:.3f} ms.\n")
    table(
        [
            "Proxy",
            "added to a read, ms",
            "added to a write, ms",
            "new search, ms",
            "RSS before search, MiB",
            "after, MiB",
            "first indexing, s",
            "its CPU, s",
        ],
        (
            [one.name, one.figure("read", 3, read), one.figure("write", 3, write)]
            + [one.figure(name, 1) for name in ("search", "idle", "used", "index", "index CPU")]
            for one in proxies
        ),
    )
    table(
        ["From spawn, ms", "tools/list", "then a search", "then a call"],
        ([one.name, *(one.figure(name, 0) for name in ("list", "first search", "first call"))] for one in starters),
    )


if __name__ == "__main__":
    main()
