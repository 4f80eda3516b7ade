"""Makes catalogs and labelled queries for `fit.py`, and has the real ranking code search them."""

import json
import random
import string
import subprocess
from dataclasses import dataclass, field
from pathlib import Path

from data import ROOT, Json, Server
from texts import description_of, parameters_of

# How many servers a catalog has, and how many catalogs of that size are drawn.
CATALOG_SIZES = {1: 60, 3: 30, 8: 18, 24: 12}
# The share of requests that no tool is assumed to serve, by the number of servers. It sets the prior odds of the fit.
UNSERVED_SHARES = {1: 0.35, 3: 0.25, 8: 0.18, 24: 0.13}
# The share of a catalog's servers that have phrasings. The catalogs take these values in turn.
PHRASED_SHARES = [0.0, 0.5, 1.0, 0.0, 0.5, 0.0]
QUERIES_PER_SIZE = 2400
# The share of tools that are taken out of a catalog, so that their phrasings become queries that nothing serves.
REMOVED_TOOLS = 0.1
# How many queries that nothing serves are drawn for each query that a tool serves.
UNSERVED = 0.5
# The share of the queries for absent servers that are replaced by nonsense.
NONSENSE = 0.1


@dataclass
class Trial:
    """A catalog, and queries with the positions of their right tools."""

    # Trials of one kind are weighted and reported together.
    kind: str
    unserved_share: float
    tools: list[tuple[str, Json]]
    queries: list[tuple[str, list[int]]]
    phrasings: dict[int, list[list[str]]] = field(default_factory=dict)


def nonsense() -> str:
    """Returns a few words of random letters."""
    lengths = random.choices(range(3, 9), k=random.randint(1, 3))
    return " ".join("".join(random.choices(string.ascii_lowercase, k=length)) for length in lengths)


def draw_trial(servers: list[Server], size: int, phrased_share: float, query_count: int) -> Trial:
    """Draws a catalog of `size` servers. One phrasing of each use case is kept out of the catalog, as a query."""
    shuffled = random.sample(servers, len(servers))
    trial = Trial(f"{size} servers", UNSERVED_SHARES[size], [], [])
    served, of_removed_tools = [], []
    for cases in shuffled[:size]:
        is_phrased = random.random() < phrased_share
        tools = {case.tool["name"]: case.tool for case in cases}
        kept = [tool for tool in tools.values() if random.random() > REMOVED_TOOLS] or [cases[0].tool]
        positions = {tool["name"]: position for position, tool in enumerate(kept, len(trial.tools))}
        trial.tools += [(cases[0].server, tool) for tool in kept]
        for case in cases:
            query = random.choice(case.phrasings)
            position = positions.get(case.tool["name"])
            if position is None:
                of_removed_tools.append(query)
                continue
            served.append((query, [position]))
            if is_phrased:
                trial.phrasings.setdefault(position, []).append([text for text in case.phrasings if text != query])
    trial.queries = random.sample(served, min(query_count, len(served)))
    half = round(len(trial.queries) * UNSERVED / 2)
    of_absent_servers = [random.choice(random.choice(random.choice(shuffled[size:])).phrasings) for _ in range(half)]
    of_absent_servers = [nonsense() if random.random() < NONSENSE else query for query in of_absent_servers]
    random.shuffle(of_removed_tools)
    trial.queries += [(query, []) for query in of_removed_tools[:half] + of_absent_servers]
    return trial


def drawn_trials(servers: list[Server]) -> list[Trial]:
    return [
        draw_trial(servers, size, PHRASED_SHARES[number % len(PHRASED_SHARES)], QUERIES_PER_SIZE // count)
        for size, count in CATALOG_SIZES.items()
        for number in range(count)
    ]


def labelled_trial(folder: Path) -> Trial:
    """Reads a data set in the format of `toolsift eval`."""
    servers = json.loads((folder / "catalog.json").read_text())["servers"]
    tools = [(name, tool) for name, server in servers.items() for tool in server["tools"]]
    positions = {(server, tool["name"]): position for position, (server, tool) in enumerate(tools)}
    cases = [json.loads(line) for line in (folder / "queries.jsonl").read_text().strip().split("\n")]
    queries = [(case["query"], [positions[r["server"], r["tool"]] for r in case["relevant"]]) for case in cases]
    return Trial(folder.name, min(UNSERVED_SHARES.values()), tools, queries)


def search(trials: list[Trial], weights: Json) -> list[list[Json]]:
    """Returns, for each query of each trial, the ranking and the signals that index/examples/signals.rs prints."""
    requests = (
        {
            "tools": [
                (server, tool["name"], description_of(tool), parameters_of(tool)) for server, tool in trial.tools
            ],
            "phrasings": trial.phrasings,
            "queries": [query for query, _ in trial.queries],
            "weights": weights,
        }
        for trial in trials
    )
    command = ["cargo", "run", "-q", "--example", "signals", "target/training/vectors.json"]
    lines = "".join(json.dumps(request) + "\n" for request in requests)
    output = subprocess.run(command, input=lines, stdout=subprocess.PIPE, text=True, check=True, cwd=ROOT).stdout
    return [json.loads(line) for line in output.splitlines()]
