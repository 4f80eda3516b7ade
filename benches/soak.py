"""Makes calls over HTTP while upstreams are killed, frozen and change their tools.

Exits 1 unless each call gets exactly one answer, its own or an error, none runs twice, and every upstream recovers.
"""

import asyncio
import json
import os
import re
import signal
import sys
import time
from collections import Counter
from contextlib import AsyncExitStack, suppress

import procfs
import world
from http_client import Connection, connect
from report import table
from stdio_client import HELLO
from world import PROBES, Json, World

SERVERS = ["s0", "s1", "s2", "s3", "s4"]
FAULTS = ["kill", "freeze", "change tools"]
ANSWER_SECONDS = 30
RECOVERY_SECONDS = 60
THAW_SECONDS = 1.0


class Soak:
    def __init__(self, home: World, pid: int, calls: int, faults: int) -> None:
        self.home, self.pid, self.calls = home, pid, calls
        self.numbers = iter(range(calls))
        self.fault_at = {calls * (n + 1) // (faults + 2): n for n in range(faults)}
        self.sample_at = {calls * percent // 100: percent for percent in (10, 50, 100)}
        self.done = 0
        self.succeeded: set[str] = set()
        self.errors: Counter[str] = Counter()
        self.faults: Counter[str] = Counter()
        self.violations: list[str] = []
        self.samples: list[list[object]] = []

    async def call(self, connection: Connection, server: str, tool: str, key: str, script: Json) -> str | None:
        """Gives the error, if the answer is one."""
        inner = {"name": f"{server}__{tool}", "arguments": {"id": key, "do": script}}
        params = {"name": "call_read_only_tool" if tool == "read" else "call_tool", "arguments": inner}
        # Every client uses the same request id, so a proxy that routed answers by it would mix them up.
        request = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params}
        try:
            reply = await asyncio.wait_for(connection.post("/mcp", request), ANSWER_SECONDS)
        except (TimeoutError, asyncio.IncompleteReadError, OSError) as error:
            raise RuntimeError(f"{key} got no answer") from error
        answers = [message for message in reply.messages() if "method" not in message]
        if [answer.get("id") for answer in answers] != [1]:
            self.violations.append(f"{key} got not one answer but {answers}")
            return "not one answer"
        if "error" in answers[0]:
            return str(answers[0]["error"]["message"])
        text: str = answers[0]["result"]["content"][0]["text"]
        if answers[0]["result"].get("isError"):
            return text
        if json.loads(text)["arguments"]["id"] != key:
            self.violations.append(f"{key} got another call's answer: {text}")
        self.succeeded.add(key)
        return None

    def signal_upstream(self, server: str, number: signal.Signals) -> bool:
        spec = self.home.servers[server]["args"][0]
        for pid in procfs.children(self.pid):
            if spec in procfs.command_line(pid):
                with suppress(ProcessLookupError):
                    os.kill(pid, number)
                    return True
        return False

    async def inject(self, connection: Connection, n: int) -> None:
        fault, server = FAULTS[n % len(FAULTS)], SERVERS[n % len(SERVERS)]
        if fault == "change tools":
            script = {"set_tools": [*PROBES, {**PROBES[0], "name": f"extra{n}"}]}
            landed = await self.call(connection, server, "write", f"change-{n}", script) is None
        else:
            landed = self.signal_upstream(server, signal.SIGKILL if fault == "kill" else signal.SIGSTOP)
        # Thawed upstreams answer calls that have timed out. The first stays frozen, for the health check to find.
        if fault == "freeze" and self.faults[fault]:
            asyncio.get_running_loop().call_later(THAW_SECONDS, self.signal_upstream, server, signal.SIGCONT)
        self.faults[fault] += landed

    async def work(self, connection: Connection) -> None:
        for n in self.numbers:
            if n in self.fault_at:
                await self.inject(connection, self.fault_at[n])
            server, tool = SERVERS[n % len(SERVERS)], "read" if n % 2 else "write"
            # A few slow calls put answers out of order.
            error = await self.call(connection, server, tool, f"call-{n}", {} if n % 7 else {"sleep": 5})
            if error is not None:
                self.errors[re.sub(r"\d+", "N", " ".join(error.split()))[:160]] += 1
            self.done += 1
            if self.done in self.sample_at:
                self.sample(f"{self.sample_at[self.done]}%")

    def sample(self, when: str) -> None:
        rss = f"{procfs.memory_mib(self.pid):.1f}"
        self.samples.append([when, rss, procfs.open_files(self.pid), len(procfs.children(self.pid))])

    async def await_recovery(self, connection: Connection) -> None:
        deadline = time.monotonic() + RECOVERY_SECONDS
        for server in SERVERS:
            while error := await self.call(connection, server, "write", f"check-{time.monotonic_ns()}", {}):
                if time.monotonic() > deadline:
                    self.violations.append(f"{server} did not recover: {error}")
                    break
                await asyncio.sleep(0.2)

    async def run(self, port: int, clients: int) -> float:
        """Gives the seconds that the calls took."""
        async with AsyncExitStack() as stack:
            connections = [await stack.enter_async_context(connect(port)) for _ in range(clients)]
            for connection in connections:
                await open_session(connection)
            await self.await_recovery(connections[0])
            started = time.monotonic()
            await asyncio.gather(*map(self.work, connections))
            seconds = time.monotonic() - started
            await self.await_recovery(connections[0])
            self.sample("recovered")
            return seconds


def check_logs(home: World, succeeded: set[str]) -> list[str]:
    """Returns a line for each call that ran twice, or that succeeded without reaching its upstream."""
    runs: Counter[str] = Counter()
    for server in SERVERS:
        with (home.folder / f"{server}.log").open() as log:
            for line in log:
                with suppress(json.JSONDecodeError):  # A kill can cut a line short.
                    if (message := json.loads(line)).get("method") == "tools/call":
                        runs[message["params"]["arguments"]["id"]] += 1
    repeated = [f"{key} ran {count} times" for key, count in runs.items() if count > 1]
    return repeated + [f"{key} succeeded without running" for key in succeeded - runs.keys()]


async def open_session(connection: Connection) -> None:
    reply = await connection.post("/mcp", {"jsonrpc": "2.0", "id": 0, "method": "initialize", "params": HELLO})
    connection.headers["mcp-session-id"] = reply.headers["mcp-session-id"]
    connection.headers["mcp-protocol-version"] = reply.messages()[0]["result"]["protocolVersion"]
    await connection.post("/mcp", {"jsonrpc": "2.0", "method": "notifications/initialized"})


def main() -> None:
    parser = world.options(__doc__)
    parser.add_argument("--calls", type=int, default=100_000, help="in all")
    parser.add_argument("--clients", type=int, default=50, help="each with its own session")
    parser.add_argument("--faults", type=int, default=30, help="spread evenly over the calls")
    args = parser.parse_args()
    with world.temporary(args.bin_dir) as home:
        home.replay(args.catalog)
        for server in SERVERS:
            home.stub(server, PROBES, log=str(home.folder / f"{server}.log"))
        home.configure(servers={server: {"timeout": "500ms", "healthInterval": "1s"} for server in SERVERS})
        home.index()
        with home.serve_http() as (pid, port):
            soak = Soak(home, pid, args.calls, args.faults)
            try:
                seconds = asyncio.run(soak.run(port, args.clients))
            finally:
                for server in SERVERS:
                    soak.signal_upstream(server, signal.SIGCONT)
        soak.violations += check_logs(home, soak.succeeded)
    failed = sum(soak.errors.values())
    faults = ", ".join(f"{fault} {count}" for fault, count in soak.faults.items())
    table(
        ["Calls", "clients", "seconds", "faults", "own answer", "error", "violations"],
        [[soak.done, args.clients, f"{seconds:.0f}", faults, soak.done - failed, failed, len(soak.violations)]],
    )
    table(["Progress", "RSS MiB", "open files", "children"], soak.samples)
    table(["Error", "calls"], soak.errors.most_common(8))
    if soak.violations:
        sys.exit("\n".join(soak.violations[:20]))


if __name__ == "__main__":
    main()
