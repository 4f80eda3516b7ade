"""Search, memory and indexing against the size of the catalog, through the binary.

Tools are derived from the catalogs of the data sets named, and queries are theirs. All are embedded once, into
target/scale, where `cargo bench --profile dist --bench index` finds them too.
"""

import itertools
import json
import random
import re
import shutil
import sqlite3
import time
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from statistics import median

import procfs
import world
from plot import plot
from procfs import wait_for_rechecks, wait_until_idle
from report import percentile, table
from stdio_client import Client, connect
from world import PROBES, Json, World

KEPT = world.ROOT / "target/scale"
TOOLS_PER_SERVER = 250
QUERIES = 300


def snake_case(name: str) -> str:
    return "_".join(re.findall(r"[a-z0-9]+", re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name).lower()))


def derived_tools(sets: list[Path]) -> Iterator[Json]:
    """The real tools, then one's action on another's subject. No name and no description repeats."""
    tools = (tool for one in sets for tools in world.catalog_tools(one / "catalog.json").values() for tool in tools)
    real = [(snake_case(tool["name"]), tool.get("description", "").split()[:20]) for tool in tools]
    real = [(name, words) for name, words in real if name and len(words) > 2 and "".join(words).isascii()]
    rng, seen = random.Random(0), set[str]()
    rng.shuffle(real)

    def crossed() -> tuple[str, list[str]]:
        (name, words), (_, other) = rng.sample(real, 2)
        subject = re.findall(r"\w+", " ".join(other[-4:]))
        return snake_case("_".join([name[:30], *subject[-1:]])), [
            *words[:-1],
            words[-1].rstrip("."),
            "for",
            *other[-4:],
        ]

    for name, words in itertools.chain(real, iter(crossed, None)):
        if seen.isdisjoint(texts := (name, " ".join(words))):
            seen.update(texts)
            yield {"name": name, "description": texts[1], "inputSchema": {"type": "object"}}


def short_queries(sets: list[Path]) -> list[str]:
    """Cut to about what a model sends to `search_tools`."""
    lines = (line for one in sets for file in one.glob("queries.jsonl") for line in file.read_text().splitlines())
    queries = sorted({" ".join(json.loads(line)["query"].split()[:12]) for line in lines})
    return random.Random(0).sample([query for query in queries if query.isascii()], QUERIES)


def serve_tools(home: World, servers: Json, size: int, **settings: object) -> None:
    home.servers = {}
    home.stub("probe", PROBES)
    for name, server in itertools.islice(servers.items(), size // TOOLS_PER_SERVER):
        home.stub(name, server["tools"])
    home.configure(learn=False, **settings)


def timed(client: Client, tool: str, arguments: Json) -> float:
    started = time.perf_counter()
    client.call(tool, arguments)
    return (time.perf_counter() - started) * 1000


def search_times(client: Client, queries: list[str]) -> list[float]:
    client.search(queries[0])
    return [timed(client, "search_tools", {"query": query}) for query in queries[1:]]


def stored_vectors(home: World) -> int:
    with closing(sqlite3.connect(home.folder / "toolsift.db")) as store:
        return int(store.execute("SELECT count(*) FROM vectors").fetchone()[0])


def measure_size(home: World, servers: Json, size: int, queries: list[str]) -> tuple[list[object], list[float]]:
    """A row of the table, and search p95 by exact scan and by HNSW."""
    p95, row = [], []
    for index in ("exact", "hnsw"):
        serve_tools(home, servers, size, index=index)
        started = time.perf_counter()
        home.index()
        # The second time, that is mostly building the graph.
        row += [f"{time.perf_counter() - started:.1f}"] if index == "hnsw" else []
        with connect(home.command("serve"), home.env) as client:
            client.request("tools/list", {})
            wait_for_rechecks(client.pid)
            indexing = procfs.cpu_seconds(client.pid)
            p95.append(percentile(search_times(client, queries), 0.95))
            row += [f"{p95[-1]:.1f}", f"{indexing:.1f}", f"{procfs.memory_mib(client.pid):.0f}"]
    return [size, *row], p95


def change_one_tool(home: World, servers: Json, queries: list[str]) -> None:
    name, server = next(iter(servers.items()))
    first, *rest = server["tools"]
    changed = first | {"description": f"Tunes harpsichord number {time.time_ns()}"}
    with connect(home.command("serve"), home.env) as client:
        client.call("call_tool", {"name": f"{name}__{first['name']}", "arguments": {}})
        wait_until_idle(client.pid)
        before, started, waits = stored_vectors(home), time.perf_counter(), []
        client.call(
            "call_tool", {"name": f"{name}__{first['name']}", "arguments": {"do": {"set_tools": [changed, *rest]}}}
        )
        for query in itertools.cycle(queries):
            waits.append(timed(client, "search_tools", {"query": query}))
            if "harpsichord number" in client.call("search_tools", {"query": "tune a harpsichord"}):
                break
        found = time.perf_counter() - started
        wait_until_idle(client.pid)
        print(f"One changed tool: {stored_vectors(home) - before} texts embedded, found after {found:.1f} s.", end=" ")
        print(f"Searches meanwhile: median {median(waits):.1f} ms, longest {max(waits):.1f} ms.\n")


def call_while_indexing(bin_dir: Path, servers: Json, size: int) -> None:
    def p99(client: Client, tool: str) -> str:
        times = []
        for _ in range(2000):
            time.sleep(0.002)
            times.append(timed(client, "call_tool", {"name": f"probe__{tool}", "arguments": {}}))
        return f"{percentile(times, 0.99):.2f}"

    with world.temporary(bin_dir) as home:
        serve_tools(home, servers, size)
        home.run("catalog")
        with connect(home.command("serve"), home.env) as client:
            client.call("call_tool", {"name": "probe__read", "arguments": {}})
            busy = [p99(client, tool) for tool in ("read", "write")]
            if "embedded so far" not in client.call("search_tools", {"query": "list files"}):
                raise RuntimeError("indexing ended before the calls did")
            wait_until_idle(client.pid)
            idle = [p99(client, tool) for tool in ("read", "write")]
    table(["Call p99, ms", "read", "write"], [["idle", *idle], [f"indexing {size} tools", *busy]])


def main() -> None:
    parser = world.options(__doc__)
    parser.add_argument("sets", type=Path, nargs="+", help="data set folders, at least one with queries")
    parser.add_argument("--sizes", type=int, nargs="+", default=[1_000, 5_000, 10_000, 30_000, 100_000])
    parser.add_argument("--plot", type=Path, default=KEPT / "latency.svg", help="where to draw the result")
    args = parser.parse_args()
    tools, queries = derived_tools(args.sets), short_queries(args.sets)
    names = (f"vendor{number}" for number in range(max(args.sizes) // TOOLS_PER_SERVER))
    servers = {name: {"tools": list(itertools.islice(tools, TOOLS_PER_SERVER))} for name in names}
    KEPT.mkdir(exist_ok=True)
    shutil.rmtree(KEPT / "graphs", ignore_errors=True)
    (KEPT / "catalog.json").write_text(json.dumps({"servers": servers}))
    (KEPT / "queries.json").write_text(json.dumps(queries))

    home, total, elapsed = World(KEPT, args.bin_dir), 0, 0.0
    for size in args.sizes:
        serve_tools(home, servers, size)
        started = time.perf_counter()
        status = home.run("status", "--json")
        total, elapsed = (
            total + json.loads(status.stdout)["models"][0]["embedded"],
            elapsed + time.perf_counter() - started,
        )
        print(f"Up to {size} tools: {total} new texts embedded in {elapsed:.0f} s.\n", flush=True)

    rows, p95 = zip(*(measure_size(home, servers, size, queries) for size in args.sizes), strict=True)
    columns = ("search p95, ms", "start, CPU s", "RSS, MiB")
    exact, hnsw = ([f"{index}: {column}" for column in columns] for index in ("Exact", "HNSW"))
    table(["Tools", *exact, "Graph built, s", *hnsw], rows)
    args.plot.write_text(plot(args.sizes, {"exact scan": [ms[0] for ms in p95], "HNSW": [ms[1] for ms in p95]}))
    change_one_tool(home, servers, queries)
    call_while_indexing(args.bin_dir, servers, 10_000)


if __name__ == "__main__":
    main()
