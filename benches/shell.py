"""Times shell commands from spawn to exit, on five real servers: with the daemon, without it, and mcporter's."""

import json
import subprocess
import time
from collections import defaultdict
from statistics import median

import queries
import world
from report import table
from world import World

MCPORTER = world.ROOT / "benches/node_modules/.bin/mcporter"
# A tool of a server in Python, and one of a server in JavaScript, each with its arguments and a part of its result.
CALLS = [
    ("time", "get_current_time", {"timezone": "Asia/Tokyo"}, "Asia/Tokyo"),
    ("everything", "echo", {"message": "marmalade"}, "marmalade"),
]


def timed(command: list[str], env: dict[str, str], expected: str) -> float:
    started = time.perf_counter()
    done = subprocess.run(command, env=env, capture_output=True, text=True, check=True)
    elapsed = (time.perf_counter() - started) * 1000
    if expected not in done.stdout or "degraded" in done.stderr:
        raise RuntimeError(f"{command} printed:\n{done.stdout}{done.stderr}")
    return elapsed


def mcporter_command(home: World) -> list[str]:
    """Writes a config in which mcporter's daemon keeps every server alive."""
    servers = {name: entry | {"lifecycle": "keep-alive"} for name, entry in home.servers.items()}
    config = home.folder / "mcporter.json"
    config.write_text(json.dumps({"mcpServers": servers, "imports": []}))
    return [str(MCPORTER), "--config", str(config)]


def main() -> None:
    parser = world.options(__doc__)
    parser.add_argument("--rounds", type=int, default=11, help="turns of each command, after one to warm up")
    args = parser.parse_args()
    samples: defaultdict[str, defaultdict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    fresh = queries.fresh()
    with world.temporary(args.bin_dir) as home:
        home.real_servers()
        home.configure(daemon=True)
        home.index()
        mcporter, mcporter_env = mcporter_command(home), home.env | {"HOME": str(home.folder)}
        try:
            for _ in range(args.rounds + 1):
                for server, tool, arguments, expected in CALLS:
                    row = samples[f"call {server}"]
                    call = home.command("call", f"{server}__{tool}", json.dumps(arguments))
                    row["daemon"].append(timed(call, home.env, expected))
                    row["alone"].append(timed([*call, "--no-daemon"], home.env, expected))
                    call = [*mcporter, "call", f"{server}.{tool}", "--args", json.dumps(arguments)]
                    row["mcporter"].append(timed(call, mcporter_env, expected))
                for column, flags in (("daemon", []), ("alone", ["--no-daemon"])):
                    samples["search"][column].append(timed(home.command("search", next(fresh), *flags), home.env, "__"))
        finally:
            subprocess.run([*mcporter, "daemon", "stop"], env=mcporter_env, capture_output=True, check=False)

    def cells(times: dict[str, list[float]]) -> list[str]:
        own = median(times["daemon"][1:])
        others = (median(times[column][1:]) if column in times else None for column in ("alone", "mcporter"))
        return [f"{own:.1f}", *(f"{ms:.0f} (ratio {own / ms:.3f})" if ms else "-" for ms in others)]

    table(
        ["Median, ms", "with the daemon", "without it", "mcporter with its daemon"],
        ([name, *cells(times)] for name, times in samples.items()),
    )


if __name__ == "__main__":
    main()
