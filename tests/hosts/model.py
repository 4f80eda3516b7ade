"""A mock of a model's API on loopback, whose every move is made by the code that holds it."""

import json
import queue
import threading
from collections.abc import Callable
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from model_apis import Api, Call, Json, Result

# Each host has a network namespace to itself, so the port is always free.
PORT = 8471
URL = f"http://127.0.0.1:{PORT}"
PLAIN_REPLY = "The errand is done."


class Model:
    """Holds the host's latest request open until `call` or `finish` answers it."""

    def __init__(self, api: Api) -> None:
        self.api = api
        self.request: Json = {}
        self.body = b""
        self._calls = 0
        self._is_finished = False
        self._bodies: queue.Queue[bytes | None] = queue.Queue()
        self._moves: queue.Queue[Call | str] = queue.Queue()
        serve(api, self._move_for)

    def wait_for_request(self) -> None:
        body = self._bodies.get()
        assert body is not None, "the host exited while the model waited for a request"
        self.body = body
        self.request = json.loads(body)

    def note_host_exit(self) -> None:
        self._bodies.put(None)

    def tools(self) -> list[str]:
        return self.api.tools(self.request)

    def call(self, name: str, arguments: Json) -> Result:
        """Calls a tool, and gives the result as the host's next request has it."""
        self._calls += 1
        call = Call(f"call_{self._calls:04}", name, arguments)
        self._moves.put(call)
        self.wait_for_request()
        result = self.api.result(self.request, call)
        assert result is not None, f"the host's next request has no result of {call}"
        return result

    def finish(self) -> None:
        """Ends the turn. Later requests, such as Qwen Code's for what to remember, get the same text."""
        self._is_finished = True
        self._moves.put(PLAIN_REPLY)

    def _move_for(self, body: bytes) -> Call | str:
        if self._is_finished or not self.api.tools(json.loads(body)):
            return PLAIN_REPLY
        self._bodies.put(body)
        return self._moves.get()


def serve(api: Api, move_for: Callable[[bytes], Call | str]) -> None:
    """Answers requests at `URL` in the background, each with the move that `move_for` gives for its body."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self) -> None:
            body = self.rfile.read(int(self.headers["content-length"]))
            # With no count of tokens, a host goes by its own estimate.
            if "count" in self.path:
                self.send_error(404)
                return
            events = api.events(move_for(body))
            self.send_response(200)
            self.send_header("content-type", "text/event-stream")
            self.end_headers()
            self.wfile.write("".join(map(server_sent, events)).encode())

    server = ThreadingHTTPServer(("127.0.0.1", PORT), Handler)
    threading.Thread(target=server.serve_forever, daemon=True).start()


def server_sent(event: Json | str) -> str:
    if isinstance(event, str):
        return f"data: {event}\n\n"
    name = f"event: {event['type']}\n" if "type" in event else ""
    return f"{name}data: {json.dumps(event)}\n\n"
