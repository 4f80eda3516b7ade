"""The phrasebook and the servers' listings, as texts to train on."""

import json
import re
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parent.parent
DATA = ROOT / "index/data"
CATALOGS = ROOT / "target/training/catalogs"
# The adapter never sees these, so that they can show what it does for servers that have no book.
HELD_OUT = (ROOT / "training/held-out.txt").read_text().split()


@dataclass
class Use:
    """One row of a book."""

    server: str
    tool: str
    phrasings: list[str]
    # The first sentence, the whole text and the name, as `views` in index/src/document.rs has them.
    views: list[str]


@cache
def glossary() -> tuple[dict[int, str], dict[str, str]]:
    pairs = (DATA / "glossary/traditional.txt").read_text().split()
    rows = [line.split("\t") for file in DATA.glob("glossary/*.tsv") for line in file.read_text().splitlines()]
    return {ord(pair[0]): pair[1] for pair in pairs}, {term: english for term, english in rows}


def gloss(text: str) -> str:
    """Chinese as the English of its terms, as index/src/glossary.rs reads it."""
    simplified, terms = glossary()

    def english(run: re.Match[str]) -> str:
        chars = run[0].translate(simplified)
        # For each tail of the run, the cost and the words of its cheapest reading.
        best: list[tuple[int, list[str]]] = [(0, [])] * (len(chars) + 1)
        for start in reversed(range(len(chars))):
            cost, words = best[start + 1]
            best[start] = (cost + 4, words)
            for end in range(start + 1, min(start + 8, len(chars)) + 1):
                cost = best[end][0] + (3 if end == start + 1 else 2)
                if chars[start:end] in terms and cost <= best[start][0]:
                    best[start] = (cost, [terms[chars[start:end]], *best[end][1]])
        return " " + " ".join(word for word in best[0][1] if word != "-") + " "

    plain = text.translate(str.maketrans("，、。？！：；（）", ",,.?!:;()"))
    return " ".join(re.sub("[\u3400-\u9fff]+", english, plain).split())


def words(identifier: str) -> str:
    return " ".join(re.findall(r"[^\W_]+", re.sub("([a-z])([A-Z])", r"\1 \2", identifier))).lower()


def views(tool: dict[str, Any]) -> list[str]:
    name, description = words(tool["name"]), " ".join((tool.get("description") or "").split())
    properties = tool.get("inputSchema", {}).get("properties") or {}
    parameters = "; ".join(
        f"{words(key)}: {value.get('description', '')}" for key, value in properties.items() if isinstance(value, dict)
    )
    lead = re.split(r"(?<=[.!?]) |(?<=。)", description)[0] or name
    return [gloss(text[:600]) for text in (lead, f"{name}: {description} {parameters}", name)]


def read_uses() -> list[list[Use]]:
    """Each server's uses, in the order of its book, where siblings are neighbours."""
    servers = []
    for book in sorted(DATA.glob("phrasebook/*.tsv")):
        if book.stem not in HELD_OUT:
            listing = json.loads((CATALOGS / f"{book.stem}.json").read_text())["servers"][book.stem]
            tools = {tool["name"]: views(tool) for tool in listing["tools"]}
            rows = [line.split("\t") for line in book.read_text().splitlines()[1:]]
            servers.append([Use(book.stem, tool, [gloss(p) for p in texts], tools[tool]) for tool, *texts in rows])
    return servers
