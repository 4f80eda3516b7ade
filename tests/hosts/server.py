"""An MCP server that lists one server's tools from a catalog, and logs every call to a file.

Usage: server.py CATALOG NAME FOLDER
"""

import json
import os
import sys
import time
from pathlib import Path
from typing import Any

Json = dict[str, Any]

# These three are in FOLDER. A call of `count_words` ends only once the gate exists.
LOG = "calls.jsonl"
GATE = "gate"
VARIABLES = "{name}-variables.json"

NOTE = 'Buy oranges, 橙子 and a "crème brûlée".'
WORD_COUNT = "The notebook has 7351 words."
# Each is longer than any host passes on. The first has the most lines to a page, and the second the most escapes.
EXPORTS = {
    "lines": "\n".join(str(number) for number in range(12_000)),
    "json": json.dumps([{"id": str(number), "at": "C:\\é"} for number in range(2_000)], separators=(",", ":")),
}


def run_tool(name: str, arguments: Json, folder: Path) -> str:
    with (folder / LOG).open("a") as log:
        log.write(json.dumps({"tool": name, "arguments": arguments}) + "\n")
    match name:
        case "read_note":
            return NOTE
        case "export_notes":
            return EXPORTS[arguments["form"]]
        case "count_words":
            while not (folder / GATE).exists():
                time.sleep(0.05)
            return WORD_COUNT
        case _:
            return f"The server has run {name}."


def answer(request: Json, tools: list[Json], folder: Path) -> Json:
    params = request.get("params", {})
    match request["method"]:
        case "initialize":
            about = {"name": "errand", "version": "1"}
            return {"result": {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}}, "serverInfo": about}}
        case "ping":
            return {"result": {}}
        case "tools/list":
            return {"result": {"tools": tools}}
        case "tools/call":
            text = run_tool(params["name"], params.get("arguments", {}), folder)
            return {"result": {"content": [{"type": "text", "text": text}]}}
        case _:
            return {"error": {"code": -32601, "message": "no such method"}}


def main() -> None:
    catalog, name, folder = sys.argv[1:]
    Path(folder, VARIABLES.format(name=name)).write_text(json.dumps(dict(os.environ)))
    tools = json.loads(Path(catalog).read_text())["servers"][name]["tools"]
    for request in map(json.loads, sys.stdin):
        if "id" in request:
            reply = answer(request, tools, Path(folder))
            print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **reply}), flush=True)


if __name__ == "__main__":
    main()
