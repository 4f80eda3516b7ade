"""Search at a million tools, in turns with 100,000 and 1,000, through the binary. Run benches/scale.py first.

Its 100,000 tools get 900,000 more, each with one tool's name and another's description. Such a tool is not embedded.
Its vector is a weighted mean of those two tools' vectors.
"""

import hashlib
import json
import random
import re
import sqlite3
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing
from statistics import median

import numpy as np
import procfs
import world
from numpy.typing import NDArray
from procfs import wait_until_idle
from report import percentile, table
from scale import KEPT, TOOLS_PER_SERVER, timed
from stdio_client import connect
from world import Json, World

VARIANTS = 9
# The share of an added tool's vector that comes from the tool whose name it has.
NAME_SHARE = np.float32(0.35)
Vector = NDArray[np.float32]


class Vectors:
    """One model's part of the store."""

    def __init__(self, store: sqlite3.Connection, model: str) -> None:
        self.store, self.model = store, model

    def key(self, text: str) -> bytes:
        return hashlib.sha256(f"{self.model}\0{text}".encode()).digest()[:20]

    def get(self, text: str) -> Vector | None:
        row = self.store.execute("SELECT vector FROM vectors WHERE key = ?", [self.key(text)]).fetchone()
        return np.frombuffer(row[0], np.float32) if row else None

    def add(self, vectors: Iterator[tuple[str, Vector]]) -> None:
        now = time.time_ns() // 10**6
        rows = sorted((self.key(text), (vector / np.linalg.norm(vector)).tobytes(), now) for text, vector in vectors)
        with self.store:
            self.store.executemany("INSERT OR IGNORE INTO vectors (key, vector, used_at) VALUES (?, ?, ?)", rows)


def text_of(server: str, tool: Json) -> str:
    """Returns the text that toolsift embeds for a tool without parameters."""
    return f"{server}: {tool['name'].replace('_', ' ')}. {tool['description']}"


def derive(servers: Json, vectors: Vectors) -> Json:
    """Each server, with ten times its tools."""
    found = [(tool, vectors.get(text_of(name, tool))) for name, server in servers.items() for tool in server["tools"]]
    real = [(tool, vector) for tool, vector in found if vector is not None]
    if len(real) < 0.9 * len(found):
        raise RuntimeError("vectors are missing; run benches/scale.py with the built-in engine")
    rng, larger = random.Random(0), {}

    def crossed() -> Iterator[tuple[str, Vector]]:
        for server, own in servers.items():
            by_name = {tool["name"]: tool for tool in own["tools"]}
            while len(by_name) < (1 + VARIANTS) * TOOLS_PER_SERVER:
                (named, of_name), (described, of_description) = rng.sample(real, 2)
                if named["name"] not in by_name:
                    tool = by_name[named["name"]] = described | {"name": named["name"]}
                    yield text_of(server, tool), NAME_SHARE * of_name + (1 - NAME_SHARE) * of_description
            larger[server] = {"tools": list(by_name.values())}

    vectors.add(crossed())
    return larger


def home_of(name: str, servers: Json, base: World) -> World:
    """A config of its own, on the store that holds the vectors."""
    (folder := KEPT / name).mkdir(exist_ok=True)
    home = World(folder, base.bin_dir)
    home.env = base.env
    for server, own in servers.items():
        home.stub(server, own["tools"])
    home.configure(learn=False)
    # It lists the servers that the store does not know yet, and embeds nothing.
    home.run("stats")
    return home


def main() -> None:
    base = World(KEPT, world.options(__doc__).parse_args().bin_dir)
    servers, queries = (json.loads((KEPT / name).read_text()) for name in ("catalog.json", "queries.json"))
    servers = servers["servers"]
    small = home_of("thousand", dict(list(servers.items())[: 1_000 // TOOLS_PER_SERVER]), base)
    (model,) = re.findall(r'the model is ready.*id="([^"]+)"', small.run("status", TOOLSIFT_LOG="debug").stderr)
    with closing(sqlite3.connect(KEPT / "toolsift.db")) as store:
        store.execute("PRAGMA cache_size = -1000000")
        larger = derive(servers, Vectors(store, model))
    (KEPT / "million.json").write_text(json.dumps({"servers": larger}))
    homes = {1_000: small, 100_000: home_of("tenth", servers, base), 1_000_000: home_of("million", larger, base)}

    rows, clients = [], []
    with ExitStack() as stack:
        for size, home in homes.items():
            row = [f"{size:,}"]
            for _ in ("first", "later"):
                with ExitStack() as start:
                    client = start.enter_context(connect(home.command("serve"), home.env))
                    wait_until_idle(client.pid)
                    row += [f"{procfs.cpu_seconds(client.pid):.1f}", f"{procfs.memory_mib(client.pid, 'VmHWM'):.0f}"]
                    if len(row) > 3:
                        stack.push(start.pop_all())
            print(*row, flush=True)
            rows.append(row)
            clients.append(client)
        for client in clients:
            # A search that finds nothing has the stored lists checked, once.
            client.call("search_tools", {"query": "qzxv"})
            wait_until_idle(client.pid)
            client.search(queries[0])
        turns = [[timed(client, "search_tools", {"query": query}) for client in clients] for query in queries[1:]]
        for row, client, times in zip(rows, clients, zip(*turns, strict=True), strict=True):
            row += [f"{procfs.memory_mib(client.pid):.0f}", f"{median(times):.2f}", f"{percentile(times, 0.95):.2f}"]
    starts = [f"{start} start: {what}" for start in ("First", "Later") for what in ("CPU s", "peak MiB")]
    table(["Tools", *starts, "RSS, MiB", "search median, ms", "p95, ms"], rows)


if __name__ == "__main__":
    main()
