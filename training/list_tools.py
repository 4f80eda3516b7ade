"""Lists the tools of the servers in training/servers, from their real packages.

Each package is installed in a scratch folder and run with dummy credentials and no network, which
takes root. The
listings hold their authors' descriptions, so they go under target/ and are never committed.

    python3 training/list_tools.py [SERVER ...]
"""

import contextlib
import json
import os
import signal
import subprocess
import sys
import tempfile
import threading
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parent.parent
RECIPES = ROOT / "training/servers"
CATALOGS = ROOT / "target/training/catalogs"
TOOLS = ROOT / "target/training/tools/bin"
PATIENCE_SECONDS = 180

Json = dict[str, Any]


def install(recipe: Json, folder: Path) -> Path:
    """Installs a recipe's package in `folder`, and gives the folder of its programs."""
    package, version, extra = recipe["package"], recipe["version"], recipe.get("with", [])
    env = {**os.environ, "PATH": f"{TOOLS}:{os.environ['PATH']}"}

    def run(*command: str | Path) -> None:
        subprocess.run(command, check=True, env=env, stdout=sys.stderr)

    match recipe["registry"]:
        case "npm":
            quiet = ["--ignore-scripts", "--no-audit", "--no-fund", "--loglevel=error"]
            run("npm", "install", *quiet, "--prefix", folder, f"{package}@{version}", *extra)
            return folder / "node_modules/.bin"
        case "pypi":
            run("uv", "venv", "-q", "--python", TOOLS / "python", folder)
            run("uv", "pip", "install", "-q", "--python", folder, f"{package}=={version}", *extra)
        case "conda-forge":
            run("micromamba", "create", "-qy", "-p", folder, "-c", "conda-forge", f"{package}={version}")
        case other:
            raise ValueError(f"unknown registry {other}")
    return folder / "bin"


def ask(server: subprocess.Popen[str], method: str, params: Json) -> Json:
    assert server.stdin and server.stdout
    print(json.dumps({"jsonrpc": "2.0", "id": 1, "method": method, "params": params}), file=server.stdin)
    # Many servers also log to stdout.
    for line in server.stdout:
        if line.startswith("{") and '"jsonrpc"' in line:
            message = json.loads(line)
            if "error" in message:
                raise ValueError(f"{method}: {message['error']}")
            if "result" in message:
                return dict(message["result"])
    raise ValueError(f"no answer to {method}")


def list_tools(recipe: Json, programs: Path, home: Path) -> Json:
    """The server's entry in a saved catalog."""
    for name, text in recipe.get("files", {}).items():
        (home / name).parent.mkdir(parents=True, exist_ok=True)
        (home / name).write_text(text)
    env = {"PATH": f"{programs}:{TOOLS}:/usr/bin:/bin", "HOME": str(home), **recipe.get("env", {})}
    command = ["unshare", "--net", *recipe["command"]]
    pipe = subprocess.PIPE
    server = subprocess.Popen(
        command, stdin=pipe, stdout=pipe, text=True, bufsize=1, env=env, cwd=home, start_new_session=True
    )

    def stop() -> None:
        # The whole group, so that whatever the server started ends with it.
        with contextlib.suppress(ProcessLookupError):
            os.killpg(server.pid, signal.SIGKILL)

    watchdog = threading.Timer(PATIENCE_SECONDS, stop)
    watchdog.start()
    try:
        client = {"name": "list_tools", "version": "1"}
        hello = ask(server, "initialize", {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": client})
        print('{"jsonrpc":"2.0","method":"notifications/initialized"}', file=server.stdin)
        page = ask(server, "tools/list", {})
        tools = page["tools"]
        while page.get("nextCursor"):
            page = ask(server, "tools/list", {"cursor": page["nextCursor"]})
            tools += page["tools"]
        return {"description": hello.get("instructions") or "", "tools": tools}
    finally:
        watchdog.cancel()
        stop()
        server.wait()


def main() -> int:
    names = sys.argv[1:] or sorted(p.stem for p in RECIPES.glob("*.json") if not (CATALOGS / p.name).exists())
    CATALOGS.mkdir(parents=True, exist_ok=True)
    failed = False
    for name in names:
        recipe = json.loads((RECIPES / f"{name}.json").read_text())
        try:
            # A server's own children may still be writing to the folder as it is deleted.
            with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
                listing = list_tools(recipe, install(recipe, Path(scratch, "package")), Path(scratch))
        except (OSError, ValueError, subprocess.CalledProcessError) as error:
            print(f"{name}: {error}")
            failed = True
            continue
        (CATALOGS / f"{name}.json").write_text(json.dumps({"servers": {name: listing}}, ensure_ascii=False))
        print(f"{name}: {len(listing['tools'])} tools")
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
