"""Times a start, a search, a read and a write through every interface, on a small and a large catalog.

The tools are derived from the catalogs of the data sets named, as in scale.py. Calls go to a stub server, and their
times include the stub's own.
"""

import http.client
import itertools
import json
import subprocess
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, closing, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from statistics import median

import procfs
import queries
import world
from report import table
from scale import TOOLS_PER_SERVER, derived_tools
from stdio_client import connect
from world import PROBES, Json, World


@dataclass
class Interface:
    """Each function does its work once, and returns the milliseconds that the work took."""

    search: Callable[[str], float]
    call: Callable[[str], float]
    # The process that does the work, if one stays running.
    pid: int | None


def milliseconds(work: Callable[[], object]) -> float:
    started = time.perf_counter()
    work()
    return (time.perf_counter() - started) * 1000


@contextmanager
def stdio(home: World, *flags: str) -> Iterator[Interface]:
    with connect(home.command("serve", *flags), home.env) as client:
        yield Interface(
            lambda query: milliseconds(lambda: client.search(query)),
            lambda name: milliseconds(lambda: client.call("call_tool", {"name": name, "arguments": {}})),
            (home.daemon_pids() or [client.pid])[0],
        )


def call_body(name: str) -> Json:
    return {
        "format": "openai",
        "calls": [{"id": "1", "type": "function", "function": {"name": name, "arguments": "{}"}}],
    }


@contextmanager
def sidecar(home: World) -> Iterator[Interface]:
    with home.serve_http() as (pid, port), closing(http.client.HTTPConnection("127.0.0.1", port)) as connection:

        def post(path: str, body: object) -> None:
            connection.request("POST", path, json.dumps(body).encode(), {"content-type": "application/json"})
            response = connection.getresponse()
            text = response.read()
            if response.status != 200 or b'"degraded"' in text or b'"content":"Error' in text:
                raise RuntimeError(f"{path} answered {response.status}: {text[:400]!r}")

        yield Interface(
            lambda query: milliseconds(lambda: post("/v1/select", {"query": query, "limit": 10, "format": "mcp"})),
            lambda name: milliseconds(lambda: post("/v1/call", call_body(name))),
            pid,
        )


@contextmanager
def shell(home: World, *flags: str) -> Iterator[Interface]:
    yield Interface(
        lambda query: milliseconds(lambda: home.run("search", query, *flags)),
        lambda name: milliseconds(lambda: home.run("call", name, *flags)),
        None,
    )


@contextmanager
def library(home: World) -> Iterator[Interface]:
    command = [home.bin_dir / "examples/time_library", home.config]
    with subprocess.Popen(command, env=home.env, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:

        def ask(verb: str, subject: str) -> float:
            assert process.stdin and process.stdout
            print(verb, subject, file=process.stdin, flush=True)
            return float(process.stdout.readline())

        yield Interface(partial(ask, "search"), partial(ask, "call"), process.pid)


INTERFACES: dict[str, Callable[[World], AbstractContextManager[Interface]]] = {
    "stdio": lambda home: stdio(home, "--no-daemon"),
    "stdio, daemon": stdio,
    "HTTP sidecar": sidecar,
    "library": library,
    "shell": lambda home: shell(home, "--no-daemon"),
    "shell, daemon": shell,
}


def measure(home: World, name: str, fresh: Iterator[str]) -> list[str]:
    started = time.perf_counter()
    with INTERFACES[name](home) as interface:
        interface.search(next(fresh))
        first = (time.perf_counter() - started) * 1000
        interface.call("probe__read")
        if interface.pid:
            procfs.wait_for_rechecks(interface.pid)
        rounds = 200 if interface.pid else 20
        search = median(interface.search(next(fresh)) for _ in range(rounds))
        calls = [(interface.call("probe__read"), interface.call("probe__write")) for _ in range(rounds)]
    home.run("daemon", "stop")
    return [f"{first:.0f}", f"{search:.1f}", *(f"{median(times):.2f}" for times in zip(*calls, strict=True))]


def main() -> None:
    parser = world.options(__doc__)
    parser.add_argument("sets", type=Path, nargs="+", help="data set folders")
    parser.add_argument("--sizes", type=int, nargs="+", default=[50, 10_000])
    args = parser.parse_args()
    fresh = queries.fresh()
    for size in args.sizes:
        with world.temporary(args.bin_dir) as home:
            tools = list(itertools.islice(derived_tools(args.sets), size))
            for start in range(0, size, TOOLS_PER_SERVER):
                home.stub(f"vendor{start // TOOLS_PER_SERVER}", tools[start : start + TOOLS_PER_SERVER])
            home.stub("probe", PROBES)
            home.configure(daemon=True)
            home.index()
            # A first run builds the graph of a large catalog, which later runs find in the cache.
            measure(home, "stdio", fresh)
            rows = [[name, *measure(home, name, fresh)] for name in INTERFACES]
        table([f"{size} tools, ms", "start to first search", "a new search", "a read", "a write"], rows)


if __name__ == "__main__":
    main()
