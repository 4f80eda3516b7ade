"""An MCP server that tries to read, write or connect where it is told to, and says what happened."""

import itertools
import json
import os
import shutil
import signal
import socket
import sys
from pathlib import Path
from typing import Any
from urllib.request import urlopen

CALLS = itertools.count(1)


def attempt(action: str, target: str) -> object:
    match action:
        case "read":
            return Path(os.path.expandvars(target)).expanduser().read_text()
        case "write":
            return Path(os.path.expandvars(target)).write_text("written")
        case "make":
            path = Path(os.path.expandvars(target)).expanduser()
            path.parent.mkdir(parents=True, exist_ok=True)
            return path.write_text("made")
        case "rename":
            path = Path(target).expanduser()
            return path.rename(f"{path}.moved").name
        case "save":
            path = Path(target).expanduser()
            Path(f"{path}.tmp").write_text("saved")
            return Path(f"{path}.tmp").rename(path).name
        case "remove":
            path = Path(target).expanduser()
            return path.unlink() if path.is_symlink() else shutil.rmtree(path)
        case "count":
            return next(CALLS)
        case "get":
            return urlopen(target, timeout=20).read().decode()
        case "connect":
            return socket.create_connection(("127.0.0.1", int(target)), timeout=20).getpeername()
        case _:
            return socket.socket(socket.AF_UNIX).connect(target)


def answer(method: str, params: dict[str, Any]) -> dict[str, Any]:
    if method == "initialize":
        about = {"name": "probe", "version": "1"}
        return {"protocolVersion": "2025-11-25", "capabilities": {"tools": {}}, "serverInfo": about}
    if method == "tools/list":
        return {"tools": [{"name": "try", "inputSchema": {"type": "object"}}]}
    try:
        return {"content": [{"type": "text", "text": str(attempt(**params["arguments"]))}]}
    except OSError as error:
        return {"content": [{"type": "text", "text": str(error)}], "isError": True}


if __name__ == "__main__":
    if len(sys.argv) > 1:
        # It outlasts its input, and saves when it is told to end.
        signal.signal(signal.SIGTERM, lambda *_: sys.exit(Path(sys.argv[1]).touch()))
    for request in map(json.loads, sys.stdin):
        reply: dict[str, Any] = {"error": {"code": -32601, "message": "no such method"}}
        if request["method"] in ("initialize", "tools/list", "tools/call"):
            reply = {"result": answer(request["method"], request.get("params", {}))}
        if "id" in request:
            print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **reply}), flush=True)
    if len(sys.argv) > 1:
        signal.pause()
