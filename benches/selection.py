"""Measures /v1/select on a data set: how complete a selection is, and how a caller's own tools fare."""

import itertools
import json
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from http.client import HTTPConnection
from pathlib import Path
from statistics import mean, median

import queries
import world
from report import table
from world import Json

OWN_TOOLS = 200
TIMED_SELECTIONS = 500

Servers = dict[str, Json]
ToolId = tuple[str, str]
Case = tuple[str, set[ToolId]]


class Sidecar:
    def __init__(self, connection: HTTPConnection, servers: Servers) -> None:
        self.connection = connection
        names = [tool["name"] for tool in self.post("/v1/tools", b"{}")["tools"]]
        ids = dict.fromkeys((name, tool["name"]) for name, server in servers.items() for tool in server["tools"])
        self.ids = dict(zip(names, ids, strict=True))

    def post(self, route: str, body: bytes) -> Json:
        self.connection.request("POST", route, body, {"content-type": "application/json"})
        reply: Json = json.load(self.connection.getresponse())
        assert "error" not in reply, reply
        return reply

    def select(self, query: str, **options: object) -> set[ToolId]:
        """Waits until the ranking is complete. An own tool is given as a tool of the server `app`."""
        while "degraded" in (reply := self.post("/v1/select", json.dumps({"query": query, **options}).encode())):
            time.sleep(0.5)
        return {self.ids.get(tool["name"], ("app", tool["name"])) for tool in reply["tools"]}

    def milliseconds(self, query: str, **options: object) -> float:
        body = json.dumps({"query": query, **options}, ensure_ascii=False, separators=(",", ":")).encode()
        began = time.perf_counter()
        self.post("/v1/select", body)
        return (time.perf_counter() - began) * 1000


@contextmanager
def serving(home: world.World, servers: Servers) -> Iterator[Sidecar]:
    home.servers = {}
    for name, server in servers.items():
        home.stub(name, server["tools"])
    described = {name: {"description": server.get("description", "")} for name, server in servers.items()}
    home.configure(learn=False, servers=described)
    home.index()
    with home.serve_http() as (_, port), closing(HTTPConnection("127.0.0.1", port)) as connection:
        yield Sidecar(connection, servers)


def read(folder: Path) -> tuple[Servers, list[Case]]:
    lines = map(json.loads, (folder / "queries.jsonl").read_text().splitlines())
    cases = [(line["query"], {(label["server"], label["tool"]) for label in line["relevant"]}) for line in lines]
    return json.loads((folder / "catalog.json").read_text())["servers"], [case for case in cases if case[1]]


def completeness(home: world.World, folder: Path) -> list[object]:
    servers, cases = read(folder)
    with serving(home, servers) as sidecar:
        complete = [
            mean(labels <= sidecar.select(query, limit=10, companions=companions) for query, labels in cases)
            for companions in (True, False)
        ]
        hits = mean(bool(labels & sidecar.select(query, limit=5)) for query, labels in cases)
    return [folder.name, len(cases), *(f"{share:.3f}" for share in (*complete, hits))]


def splits(servers: Servers) -> Iterator[tuple[Servers, dict[ToolId, Json]]]:
    """Takes each run of 200 tools with distinct names out of the catalog, and gives the rest with those tools."""
    tools = (((name, tool["name"]), tool) for name, server in servers.items() for tool in server["tools"])
    distinct = iter({tool["name"]: (tool_id, tool) for tool_id, tool in tools}.values())
    while len(taken := dict(itertools.islice(distinct, OWN_TOOLS))) == OWN_TOOLS:
        rest = {
            name: server | {"tools": [tool for tool in server["tools"] if (name, tool["name"]) not in taken]}
            for name, server in servers.items()
        }
        yield {name: server for name, server in rest.items() if server["tools"]}, taken


def own_tools(home: world.World, folder: Path) -> list[object]:
    servers, cases = read(folder)
    as_server: list[bool] = []
    as_own: list[bool] = []
    times: dict[str, list[float]] = {"first": [], "with": [], "without": []}
    fresh = queries.fresh()
    for rest, taken in splits(servers):
        tools = list(taken.values())
        moved = [
            (query, {("app", label[1]) if label in taken else label for label in labels})
            for query, labels in cases
            if not labels.isdisjoint(taken)
        ]
        with serving(home, rest | {"app": {"tools": tools}}) as sidecar:
            as_server += [bool(labels & sidecar.select(query)) for query, labels in moved]
        with serving(home, rest) as sidecar:
            sidecar.select(next(fresh))
            times["first"].append(sidecar.milliseconds(next(fresh), tools=tools))
            as_own += [bool(labels & sidecar.select(query, tools=tools)) for query, labels in moved]
            for _ in range(TIMED_SELECTIONS):
                times["with"].append(sidecar.milliseconds(next(fresh), tools=tools))
                times["without"].append(sidecar.milliseconds(next(fresh)))
    first, with_own, without = map(median, times.values())
    hits = [f"{mean(found):.3f}" for found in (as_server, as_own)]
    return [
        folder.name,
        len(as_own),
        *hits,
        f"{first:.0f}",
        f"{with_own:.2f}",
        f"{without:.2f}",
        f"{with_own / without:.2f}",
    ]


def main() -> None:
    parser = world.options(__doc__)
    parser.add_argument("folders", type=Path, nargs="+", help="data sets")
    parser.add_argument("--own-tools", action="store_true", help="measure own tools, and not completeness")
    args = parser.parse_args()
    with world.temporary(args.bin_dir) as home:
        if args.own_tools:
            header = ["Set", "Cases", "hit@5, server", "hit@5, own", "First ms", "With ms", "Without ms", "Ratio"]
            table(header, (own_tools(home, folder) for folder in args.folders))
        else:
            header = ["Set", "Cases", "Ten are complete", "Without companions", "Five have a right tool"]
            table(header, (completeness(home, folder) for folder in args.folders))


if __name__ == "__main__":
    main()
