"""The memory of several windows, with the daemon and without it, as proportional set sizes (PSS).

The first table is toolsift's own memory after a search in each language, with stubs that replay the catalog. The
second is the memory of toolsift and of ten real servers that keep no state, after each window has called each server.
"""

import json
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from http.server import HTTPServer, SimpleHTTPRequestHandler
from pathlib import Path

import procfs
import world
from report import table
from stdio_client import connect
from world import Json, World

WINDOWS = 5
QUERIES = ["list the open merge requests", "把这个文件夹里的表格导出来", "покажи мне список открытых задач"]
STATELESS_SERVERS = Path(__file__).with_name("stateless-servers.json")


def own_memory(home: World) -> list[float]:
    """Returns toolsift's total with one window, with two, and so on. Each window is in a folder of its own."""
    totals: list[float] = []
    pids: list[int] = []
    with ExitStack() as stack:
        for _ in range(WINDOWS):
            folder = home.folder / f"project{len(pids)}"
            folder.mkdir(exist_ok=True)
            client = stack.enter_context(connect(home.command("serve"), home.env, folder))
            pids.append(client.pid)
            busy = home.daemon_pids() or [client.pid]
            client.call("search_tools", {"query": "warm up"})
            procfs.wait_for_rechecks(busy[0])
            for query in QUERIES:
                client.search(query)
            totals.append(sum(procfs.proportional_mib(pid) for pid in pids + home.daemon_pids()))
    return totals


class QuietHandler(SimpleHTTPRequestHandler):
    def log_message(self, format: str, *args: object) -> None:
        pass


@contextmanager
def local_page() -> Iterator[str]:
    """Serves a page on loopback, for the server that fetches one."""
    with HTTPServer(("127.0.0.1", 0), QuietHandler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/"
        server.shutdown()


def add_stateless_servers(home: World, page: str) -> list[Json]:
    """Returns the arguments of `call_tool` for one call to each server."""
    folders = ["benches/node_modules/.bin", "target/bench-venv/bin", "target/ci/tests/bin"]
    calls = []
    for name, server in json.loads(STATELESS_SERVERS.read_text().replace("PAGE", page)).items():
        program, *args = server["command"]
        command = next(path for folder in folders if (path := world.ROOT / folder / program).exists())
        home.servers[name] = {"command": str(command), "args": args, "env": server.get("env", {})}
        tool, arguments = server["call"]
        calls.append({"name": f"{name}__{tool}", "arguments": arguments})
    return calls


def whole_memory(home: World, calls: list[Json]) -> tuple[int, float]:
    """Returns the number of processes, and their total memory."""
    with ExitStack() as stack:
        clients = [stack.enter_context(connect(home.command("serve"), home.env)) for _ in range(WINDOWS)]
        for client in clients:
            for call in calls:
                client.call("call_tool", call)
            client.search(QUERIES[0])
        roots = [client.pid for client in clients] + home.daemon_pids()
        procfs.wait_for_rechecks(roots[-1])
        processes = [pid for root in roots for pid in procfs.family(root)]
        return len(processes), sum(procfs.proportional_mib(pid) for pid in processes)


def main() -> None:
    args = world.options(__doc__).parse_args()
    rows: list[list[object]] = []
    with world.temporary(args.bin_dir) as home:
        home.replay(args.catalog)
        for label, daemon in (("without the daemon", False), ("with the daemon", True)):
            home.configure(daemon=daemon)
            home.index()
            first, *_, last = own_memory(home)
            rows.append([label, f"{first:.1f}", f"{(last - first) / (WINDOWS - 1):.1f}"])
    table(["toolsift", "the first window, MiB", "each further one, MiB"], rows)

    with world.temporary(args.bin_dir) as home, local_page() as page:
        calls = add_stateless_servers(home, page)
        home.configure()
        home.index()
        alone = whole_memory(home, calls)
        # These are the settings that `install` writes.
        report = json.loads(home.run("status", "--json").stdout)
        stateless = [server["name"] for server in report["servers"] if server.get("stateless")]
        home.configure(daemon=True, servers={name: {"instances": "shared", "idleTimeout": "15m"} for name in stateless})
        shared = whole_memory(home, calls)
    print(f"{len(stateless)} of {len(calls)} servers are known to be stateless.\n")
    table(
        [f"{WINDOWS} windows", "processes", "MiB", "ratio"],
        (
            [label, processes, f"{mib:.0f}", f"{mib / alone[1]:.2f}"]
            for label, (processes, mib) in (("without the daemon", alone), ("with the daemon", shared))
        ),
    )


if __name__ == "__main__":
    main()
