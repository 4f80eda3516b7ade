"""Reads the servers' tools and their phrasings, which the adapter is trained on and the weights are fitted on."""

import json
import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parent.parent
DATA = ROOT / "index/data"
CATALOGS = ROOT / "target/training/catalogs"
# One in this many of the sections in `phrasings/` is held out of training.
HOLD_OUT_EVERY = 10

Json = dict[str, Any]


@dataclass
class UseCase:
    """A few phrasings of requests that one tool serves."""

    server: str
    tool: Json
    phrasings: list[str]


# A server's use cases, in the order of its tool list, where similar tools are neighbours.
Server = list[UseCase]


def read_server(name: str, listing: Json, rows: Iterable[str]) -> Server:
    """Pairs each tab-separated row of phrasings with its tool in `listing`."""
    tools = {tool["name"]: tool for tool in listing["tools"]}
    fields = (row.split("\t") for row in rows)
    return [UseCase(name, tools[tool], phrasings) for tool, *phrasings in fields if tool in tools]


def phrasebook_servers(list_file: str) -> list[Server]:
    """Returns the phrasebook's servers that `list_file` names. `list_tools.py` must have listed their tools."""
    servers = []
    for name in (ROOT / "training" / list_file).read_text().split():
        listing = json.loads((CATALOGS / f"{name}.json").read_text())["servers"][name]
        servers.append(read_server(name, listing, (DATA / f"phrasebook/{name}.tsv").read_text().splitlines()[1:]))
    return servers


def further_servers(catalog: Path) -> list[Server]:
    """Returns the servers in `phrasings/`, whose tools are in the saved `catalog`."""
    listings = json.loads(catalog.read_text())["servers"]
    text = "".join(file.read_text() for file in sorted((ROOT / "training/phrasings").glob("*.tsv")))
    sections = (section.splitlines() for section in re.split(r"^## ", text, flags=re.MULTILINE)[1:])
    return [read_server(name, listings[name], rows) for name, *rows in sections]


def training_servers(catalog: Path) -> list[Server]:
    further = [server for number, server in enumerate(further_servers(catalog)) if number % HOLD_OUT_EVERY]
    return phrasebook_servers("trained-on.txt") + further


def held_out_servers(catalog: Path) -> list[Server]:
    """Returns servers that the adapter has never seen."""
    # A server can have a file in the phrasebook and several sections in `phrasings/`, of which some are trained on.
    seen = {case.server for server in training_servers(catalog) for case in server}
    servers = phrasebook_servers("held-out.txt") + further_servers(catalog)[::HOLD_OUT_EVERY]
    return [server for server in servers if server[0].server not in seen]
