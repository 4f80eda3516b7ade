"""A raw MCP client over stdio. With no SDK in it, a timing is nearly all the server's."""

import json
import subprocess
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from world import Json

HELLO = {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": {"name": "bench", "version": "1"}}


class Client:
    def __init__(self, process: subprocess.Popen[bytes], stderr: IO[bytes], spawned: float) -> None:
        assert process.stdin and process.stdout
        self.pid = process.pid
        self._input, self._output, self._stderr = process.stdin, process.stdout, stderr
        self._spawned = spawned
        self._id = 0

    def age_ms(self) -> float:
        return (time.perf_counter() - self._spawned) * 1000

    def send(self, **message: object) -> None:
        self._input.write(json.dumps({"jsonrpc": "2.0", **message}).encode() + b"\n")
        self._input.flush()

    def request(self, method: str, params: Json) -> Json:
        self._id += 1
        self.send(id=self._id, method=method, params=params)
        for line in self._output:
            message = json.loads(line)
            if "method" in message or message.get("id") != self._id:
                continue
            if "error" in message or message["result"].get("isError"):
                raise RuntimeError(f"{method} failed: {message}")
            result: Json = message["result"]
            return result
        self._stderr.seek(0)
        raise RuntimeError(f"the server ended during {method}:\n{self._stderr.read().decode(errors='replace')}")

    def call(self, name: str, arguments: Json) -> str:
        """The text of a tool's result."""
        result = self.request("tools/call", {"name": name, "arguments": arguments})
        return "".join(part.get("text", "") for part in result["content"])

    def search(self, query: str) -> str:
        """Fails if toolsift ranked without its model, which would be faster and not the same thing."""
        text = self.call("search_tools", {"query": query})
        if "Ranking is degraded" in text:
            raise RuntimeError(f"not a semantic search: {text[:400]}")
        return text


@contextmanager
def connect(command: Sequence[str], env: Mapping[str, str], folder: Path | None = None) -> Iterator[Client]:
    """Spawns a server and shakes hands with it."""
    with tempfile.TemporaryFile() as stderr:
        spawned = time.perf_counter()
        process = subprocess.Popen(
            command, env=env, cwd=folder, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=stderr
        )
        try:
            client = Client(process, stderr, spawned)
            client.request("initialize", HELLO)
            client.send(method="notifications/initialized")
            yield client
        finally:
            try:
                process.communicate(timeout=10)
            except subprocess.TimeoutExpired:
                process.kill()
                process.wait()
