"""Runs a scripted agent through the sidecar on thirty tasks, and counts its prompt tokens.

The agent may call only what it was offered. Lacking a step's tool, it searches once, with the phrase that
was written with the task. Exits 1 if a target is missed.
"""

import hashlib
import json
import os
import subprocess
import sys
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from urllib.request import Request, urlopen

import tasks
import tiktoken
import world
from report import table
from world import Json

FINISHED = 28
TOKEN_SHARE = 1 / 5
VOCABULARY_URL = "https://openaipublic.blob.core.windows.net/encodings/o200k_base.tiktoken"


def tokenizer(cache: Path) -> tiktoken.Encoding:
    """With the vocabulary that toolsift is built with, so that nothing is downloaded."""
    metadata = subprocess.check_output(["cargo", "metadata", "--format-version", "1"], cwd=world.ROOT)
    crate = next(one for one in json.loads(metadata)["packages"] if one["name"] == "tiktoken-rs")
    vocabulary = Path(crate["manifest_path"]).parent / "assets/o200k_base.tiktoken"
    (cache / hashlib.sha1(VOCABULARY_URL.encode()).hexdigest()).symlink_to(vocabulary)
    os.environ["TIKTOKEN_CACHE_DIR"] = str(cache)
    return tiktoken.get_encoding("o200k_base")


@dataclass
class Sidecar:
    port: int

    def ask(self, route: str, **request: object) -> Any:
        body = json.dumps({"format": "openai-responses", **request}).encode()
        headers = {"content-type": "application/json"}
        with urlopen(Request(f"http://127.0.0.1:{self.port}{route}", body, headers)) as response:
            reply = json.load(response)
        assert "degraded" not in reply, reply["degraded"]
        return reply


@dataclass
class Agent:
    sidecar: Sidecar
    offer: Callable[[list[Json]], list[Json]]
    encoding: tiktoken.Encoding
    tokens: int = 0
    searches: int = 0
    stuck: list[str] = field(default_factory=list)

    def prompt(self, messages: list[Json]) -> set[str]:
        """Counts one request to the model, with its tools and the whole conversation, and gives the tools' names."""
        tools = self.offer(messages)
        text = json.dumps([tools, messages], separators=(",", ":"), ensure_ascii=False)
        self.tokens += len(self.encoding.encode_ordinary(text))
        return {tool["name"] for tool in tools}

    def call(self, messages: list[Json], name: str, arguments: Json) -> str:
        call = {"type": "function_call", "call_id": f"call_{len(messages)}", "name": name}
        call["arguments"] = json.dumps(arguments, ensure_ascii=False)
        [result] = self.sidecar.ask("/v1/call", calls=[call], search=True)["results"]
        messages += [call, result]
        return str(result["output"])

    def attempt(self, task: tasks.Task) -> bool:
        task.set_up()
        messages: list[Json] = [{"role": "user", "content": task.request}]
        result, offered = "", self.prompt(messages)
        for step in task.steps:
            if offered.isdisjoint(step.tools) and "search_tools" in offered:
                self.searches += 1
                self.call(messages, "search_tools", {"query": step.search})
                offered = self.prompt(messages)
            name = next((name for name in step.tools if name in offered), None)
            if name is None:
                return False
            result = self.call(messages, name, step.arguments)
            offered = self.prompt(messages)
        return task.is_done(result)

    def run(self, all_tasks: list[tasks.Task]) -> "Agent":
        self.stuck = [task.id for task in all_tasks if not self.attempt(task)]
        return self


def selecting(sidecar: Sidecar, **options: object) -> Callable[[list[Json]], list[Json]]:
    return lambda messages: list(sidecar.ask("/v1/select", messages=messages, **options)["tools"])


def complete_at_first(sidecar: Sidecar, all_tasks: list[tasks.Task], companions: bool) -> int:
    """How many tasks have a tool for every step in their first selection of ten."""

    def is_complete(task: tasks.Task) -> bool:
        tools = sidecar.ask("/v1/select", query=task.request, limit=10, companions=companions)["tools"]
        return all(any(tool["name"] in step.tools for tool in tools) for step in task.steps)

    return sum(map(is_complete, all_tasks))


def measure(sidecar: Sidecar, all_tasks: list[tasks.Task], encoding: tiktoken.Encoding) -> bool:
    every_tool = sidecar.ask("/v1/tools")["tools"]
    offers: dict[str, Callable[[list[Json]], list[Json]]] = {
        f"All {len(every_tool)} tools": lambda _: every_tool,
        "5, with search": selecting(sidecar, search=True),
        "10, with search": selecting(sidecar, search=True, limit=10),
        "10, without search": selecting(sidecar, limit=10),
    }
    agents = {title: Agent(sidecar, offer, encoding).run(all_tasks) for title, offer in offers.items()}
    whole, default, *_ = agents.values()
    assert not whole.stuck, f"these fail even with every tool: {whole.stuck}"
    rows = (
        [title, len(all_tasks) - len(agent.stuck), agent.searches, f"{agent.tokens:,}"]
        + [f"{agent.tokens / whole.tokens:.1%}", " ".join(agent.stuck)]
        for title, agent in agents.items()
    )
    table(["Offered", "Finished", "Searches", "Prompt tokens", "Share", "Stuck"], rows)
    complete = [complete_at_first(sidecar, all_tasks, companions) for companions in (True, False)]
    table(["First selection of ten", "With companions", "Without"], [[f"Complete, of {len(all_tasks)}", *complete]])
    return len(all_tasks) - len(default.stuck) >= FINISHED and default.tokens <= TOKEN_SHARE * whole.tokens


def main() -> None:
    parser = world.options(__doc__)
    parser.add_argument("--beside", type=Path, help="a catalog whose other servers are offered too, as stubs")
    args = parser.parse_args()
    with world.temporary(args.bin_dir) as home:
        home.files = home.folder / "files"
        home.files.mkdir()
        if args.beside:
            home.replay(args.beside)
        home.real_servers()
        home.table_servers()
        # No task may teach another.
        home.configure(learn=False)
        print(home.index(), end="\n\n")
        with home.serve_http() as (_, port):
            if not measure(Sidecar(port), tasks.load(home.files), tokenizer(home.folder)):
                sys.exit("A target was missed.")


if __name__ == "__main__":
    main()
