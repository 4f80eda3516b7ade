"""Measures how well skills are found, and what they cost a search for tools."""

import itertools
import json
import subprocess
import time
from pathlib import Path
from statistics import mean, median

import queries
import world
from report import compact_size, table
from stdio_client import connect
from world import Json

TIMED_SEARCHES = 300


def lines(file: Path) -> list[Json]:
    return [json.loads(line) for line in file.read_text().split("\n") if line]


def search(home: world.World, cases: list[Json], *flags: str) -> list[Json]:
    command = home.command("search", "--json", *flags, "-")
    text = "\n".join(" ".join(case["query"].split()) for case in cases)
    output = subprocess.check_output(command, input=text, env=home.env, text=True)
    return [json.loads(line) for line in output.split("\n") if line]


def quality(home: world.World, cases: list[Json]) -> None:
    def rank(case: Json, reply: Json) -> int:
        right = {(label["source"], label["name"]) for label in case["relevant"]}
        found = [Path(skill["path"]).parts[-3:-1] for skill in reply["skills"]]
        return next((place for place, skill in enumerate(found, 1) if skill in right), 99)

    served = [case for case in cases if case["relevant"]]
    ranks = list(map(rank, served, search(home, served, "--kind", "skill")))
    shown = mean(rank(case, reply) < 99 for case, reply in zip(served, search(home, served), strict=True))
    wrong = mean(bool(reply["skills"]) for reply in search(home, [case for case in cases if not case["relevant"]]))
    figures = [*(mean(place <= k for place in ranks) for k in (1, 5)), shown, wrong]
    header = ["hit@1", "hit@5", "A right skill is shown", "A skill is shown where none fits"]
    table(header, [[f"{figure:.2f}" for figure in figures]])


def cost(home: world.World, title: str, cases: list[Json]) -> list[object]:
    home.index()
    replies = search(home, cases, "--limit", "5")
    hits = mean(
        any({"server": tool["server"], "tool": tool["tool"]} in case["relevant"] for tool in reply["tools"])
        for case, reply in zip(cases, replies, strict=True)
    )
    times = []
    with connect(home.command("serve"), home.env) as client:
        size = compact_size(client.request("tools/list", {}))
        # The servers' stored lists are checked in the first seconds.
        time.sleep(5)
        for query in itertools.islice(queries.fresh(), TIMED_SEARCHES):
            began = time.perf_counter()
            client.request("tools/call", {"name": "search_tools", "arguments": {"query": query}})
            times.append((time.perf_counter() - began) * 1000)
    shown = mean(bool(reply.get("skills")) for reply in replies)
    return [title, f"{hits:.3f}", f"{shown:.2f}", size, f"{median(times):.2f}"]


def main() -> None:
    parser = world.options(__doc__)
    parser.add_argument("skills", type=Path, help="a folder with skills.jsonl and queries.jsonl")
    parser.add_argument("tools", type=Path, help="a data set of tools")
    args = parser.parse_args()
    with world.temporary(args.bin_dir) as home:
        for skill in lines(args.skills / "skills.jsonl"):
            folder = home.folder / "skills" / skill["source"] / skill["name"]
            folder.mkdir(parents=True)
            (folder / "SKILL.md").write_bytes(skill["text"].encode())
        home.replay(args.tools / "catalog.json")
        tool_cases = [case for case in lines(args.tools / "queries.jsonl") if case["relevant"]]
        home.configure(learn=False)
        rows = [cost(home, "Without skills", tool_cases)]
        home.configure(learn=False, skills=["skills"])
        rows.append(cost(home, "With skills", tool_cases))
        table(["Tools", "hit@5", "A skill is shown too", "Bytes of tools/list", "Search ms"], rows)
        quality(home, lines(args.skills / "queries.jsonl"))


if __name__ == "__main__":
    main()
