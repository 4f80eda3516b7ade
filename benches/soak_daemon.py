"""Makes calls from several windows while the daemon is killed and frozen, and while windows crash and reopen.

Exits 1 unless each call gets its own answer or an error, none runs twice, and no process is left at the end.
"""

import itertools
import json
import os
import re
import signal
import sys
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import procfs
import world
from report import table
from soak import SERVERS, check_logs
from stdio_client import connect
from world import PROBES, World

CALLS_PER_WINDOW = 500
FAULTS = [signal.SIGKILL, signal.SIGKILL, signal.SIGSTOP]


class Soak:
    def __init__(self, home: World, calls: int) -> None:
        self.home, self.calls = home, calls
        self.numbers = iter(range(calls))
        self.done = 0
        self.succeeded: set[str] = set()
        self.errors: Counter[str] = Counter()
        self.violations: list[str] = []

    def work(self) -> None:
        """Opens one window after another. Every second window crashes instead of closing."""
        for crashes in itertools.cycle([False, True]):
            numbers = list(itertools.islice(self.numbers, CALLS_PER_WINDOW))
            if not numbers:
                return
            with connect(self.home.command("serve"), self.home.env) as client:
                for n in numbers:
                    key, name = f"call-{n}", f"{SERVERS[n % len(SERVERS)]}__{'read' if n % 2 else 'write'}"
                    arguments = {"id": key, "do": {} if n % 7 else {"sleep": 5}}
                    self.done += 1
                    try:
                        text = client.call("call_tool", {"name": name, "arguments": arguments})
                    except RuntimeError as error:
                        if "isError" not in str(error):
                            raise
                        self.errors[re.sub(r"\d+", "N", str(error).partition("'text': ")[2])[:160]] += 1
                        continue
                    self.succeeded.add(key)
                    if json.loads(text)["arguments"]["id"] != key:
                        self.violations.append(f"{key} got another call's answer: {text}")
                if crashes:
                    os.kill(client.pid, signal.SIGKILL)

    def wait_for(self, share: float) -> None:
        while self.done < share * self.calls:
            time.sleep(0.01)

    def disturb(self, faults: int) -> tuple[Counter[str], list[list[object]]]:
        """Spreads the faults over the first half of the calls, and samples one daemon over the second half."""
        landed: Counter[str] = Counter()
        for n in range(faults):
            self.wait_for((n + 1) / (faults + 1) / 2)
            fault = FAULTS[n % len(FAULTS)]
            for pid in self.home.daemon_pids():
                with suppress(ProcessLookupError):
                    os.kill(pid, fault)
                    landed["kill" if fault == signal.SIGKILL else "freeze"] += 1
        samples: list[list[object]] = []
        for percent in (60, 75, 90):
            self.wait_for(percent / 100)
            for pid in self.home.daemon_pids():
                samples.append([f"{percent}%", pid, f"{procfs.memory_mib(pid):.1f}", procfs.open_files(pid)])
        return landed, samples


def leftovers(home: World) -> list[list[str]]:
    commands = (procfs.command_line(int(path.name)) for path in Path("/proc").glob("[0-9]*"))
    return [command for command in commands if any(str(home.folder) in word for word in command)]


def main() -> None:
    parser = world.options(__doc__)
    parser.add_argument("--calls", type=int, default=100_000, help="in all")
    parser.add_argument("--windows", type=int, default=10, help="open at once")
    parser.add_argument("--faults", type=int, default=9, help="kills and freezes of the daemon")
    args = parser.parse_args()
    with world.temporary(args.bin_dir) as home:
        home.replay(args.catalog)
        for server in SERVERS:
            home.stub(server, PROBES, log=str(home.folder / f"{server}.log"))
        home.configure(daemon=True, servers={"s[012]": {"instances": "shared"}})
        home.index()
        soak, started = Soak(home, args.calls), time.monotonic()
        with ThreadPoolExecutor(args.windows + 1) as pool:
            disturbing = pool.submit(soak.disturb, args.faults)
            try:
                for worker in [pool.submit(soak.work) for _ in range(args.windows)]:
                    worker.result()
            finally:
                soak.calls = 0
        seconds = time.monotonic() - started
        faults, samples = disturbing.result()
        # The daemon must end by itself, and take every server with it.
        deadline = time.monotonic() + 30
        while (left := leftovers(home)) and time.monotonic() < deadline:
            time.sleep(0.5)
        violations = soak.violations + check_logs(home, soak.succeeded) + [f"still running: {one}" for one in left]
    landed = ", ".join(f"{fault} {count}" for fault, count in faults.items())
    table(
        ["Calls", "windows", "seconds", "faults", "own answer", "error", "violations"],
        [
            [
                args.calls,
                args.windows,
                f"{seconds:.0f}",
                landed,
                len(soak.succeeded),
                soak.errors.total(),
                len(violations),
            ]
        ],
    )
    table(["Progress", "daemon", "RSS MiB", "open files"], samples)
    table(["Error", "calls"], soak.errors.most_common(8))
    if violations:
        sys.exit("\n".join(violations[:20]))


if __name__ == "__main__":
    main()
