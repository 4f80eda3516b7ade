"""Loads /v1/select and /v1/call with keep-alive clients, and sizes a selection against the whole catalog."""

import asyncio
import itertools
import time
from collections.abc import Callable, Iterable
from contextlib import AsyncExitStack
from statistics import mean

import queries
import world
from http_client import Connection, connect
from report import compact_size, percentile, table
from stdio_client import connect as connect_stdio
from world import PROBES, Json

SELECTED = 5
SIZED_QUERIES = 100


def selection(query: str) -> Json:
    return {"query": query, "limit": SELECTED, "format": "mcp"}


def call(n: int) -> Json:
    function = {"name": "probe__read", "arguments": f'{{"id": "{n}"}}'}
    return {"format": "openai", "calls": [{"id": str(n), "type": "function", "function": function}]}


def is_degraded(reply: Json) -> bool:
    return bool(reply.get("degraded"))


def is_failed(reply: Json) -> bool:
    return bool(reply["results"][0]["content"].startswith("Error"))


async def load(
    connections: list[Connection], path: str, requests: Iterable[Json], is_bad: Callable[[Json], bool]
) -> list[object]:
    """Each client sends its next request as soon as it has an answer, so latency includes the queue."""
    pending = iter(requests)
    latencies: list[float] = []
    bad = 0

    async def work(connection: Connection) -> None:
        nonlocal bad
        for request in pending:
            sent = time.perf_counter()
            reply = await connection.post(path, request)
            latencies.append((time.perf_counter() - sent) * 1000)
            bad += reply.status != 200 or is_bad(reply.messages()[0])

    started = time.perf_counter()
    await asyncio.gather(*map(work, connections))
    rate = len(latencies) / (time.perf_counter() - started)
    return [len(latencies), f"{rate:.0f}", *(f"{percentile(latencies, share):.1f}" for share in (0.5, 0.99)), bad]


async def measure(port: int, clients: int, new: int, requests: int, whole: list[Json]) -> None:
    fresh = queries.fresh()
    async with AsyncExitStack() as stack:
        connections = [await stack.enter_async_context(connect(port)) for _ in range(clients)]
        await connections[0].post("/v1/call", call(0))
        seen = [selection(next(fresh)) for _ in range(SIZED_QUERIES)]
        sizes = [compact_size((await connections[0].post("/v1/select", one)).messages()[0]["tools"]) for one in seen]
        unseen = map(selection, itertools.islice(fresh, new))
        repeated = itertools.islice(itertools.cycle(seen), requests)
        rows = [
            ["/v1/select, new queries", *await load(connections, "/v1/select", unseen, is_degraded)],
            ["/v1/select, repeated queries", *await load(connections, "/v1/select", repeated, is_degraded)],
            ["/v1/call", *await load(connections, "/v1/call", map(call, range(requests)), is_failed)],
        ]
    table([f"{clients} clients", "requests", "per second", "p50 ms", "p99 ms", "failed or degraded"], rows)
    total = compact_size(whole)
    shares = {
        f"all {len(whole)}": total,
        f"{SELECTED} selected, mean of {SIZED_QUERIES} queries": mean(sizes),
        f"{SELECTED} selected, largest": max(sizes),
    }
    table(["Tools", "JSON bytes", "share"], ([name, f"{n:.0f}", f"{n / total:.1%}"] for name, n in shares.items()))


def main() -> None:
    parser = world.options(__doc__)
    parser.add_argument("--clients", type=int, default=200, help="connections")
    parser.add_argument("--new-queries", type=int, default=2_000, help="selections that need the model")
    parser.add_argument("--requests", type=int, default=10_000, help="repeated selections, and calls")
    args = parser.parse_args()
    with world.temporary(args.bin_dir) as home:
        home.replay(args.catalog)
        home.stub("probe", PROBES[:1])
        home.configure()
        print(home.index(), end="\n\n")
        with connect_stdio(home.command("serve", "--mode", "all"), home.env) as client:
            page = client.request("tools/list", {})
            whole = page["tools"]
            while cursor := page.get("nextCursor"):
                page = client.request("tools/list", {"cursor": cursor})
                whole += page["tools"]
        whole = [tool for tool in whole if tool["name"] != "probe__read"]
        with home.serve_http() as (_, port):
            asyncio.run(measure(port, args.clients, args.new_queries, args.requests, whole))


if __name__ == "__main__":
    main()
