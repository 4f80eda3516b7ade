"""Stands in for OpenAI's two APIs. It makes the calls that a test has planned, and records every request."""

import json
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any
from uuid import uuid4

from vendor_rules import check_messages, objects

Json = dict[str, Any]
Turn = dict[str, Json]


class PlannedModel(ThreadingHTTPServer):
    def __init__(self) -> None:
        super().__init__(("127.0.0.1", 0), Handler)
        self.plans: dict[str, tuple[Turn, ...]] = {}
        self.requests: dict[str, list[Json]] = {}
        # The names that the model may call without having been offered them.
        self.guesses: set[str] = set()

    def plan(self, question: str, *turns: Turn) -> list[Json]:
        """Each turn maps tools to their arguments. Returns the list in which the requests will be recorded."""
        self.plans[question], self.requests[question] = turns, []
        return self.requests[question]

    def next_calls(self, request: Json) -> list[Json]:
        [question] = [question for question in self.plans if question in json.dumps(request)]
        number = len(self.requests[question])
        self.requests[question].append(request)
        turn = (*self.plans[question], {})[number]
        unoffered = turn.keys() - offered(request) - self.guesses
        assert not unoffered, f"{list(turn)} is not among {offered(request)}"
        return [
            {"call_id": f"call_{number}_{name}", "name": name, "arguments": json.dumps(arguments)}
            for name, arguments in turn.items()
        ]


def offered(request: Json) -> list[str]:
    return [tool.get("function", tool).get("name") or tool["type"] for tool in request["tools"]]


def results(request: Json) -> str:
    """Returns the tools' results in a request."""
    items = request.get("messages") or request["input"]
    return json.dumps([item for item in items if item.get("role") == "tool" or "output" in item])


def chat_completion(request: Json, calls: list[Json]) -> Json:
    check_messages("openai", request["messages"])
    tool_messages = [message for message in request["messages"] if message["role"] == "tool"]
    assert not any(part.get("type") == "image_url" for part in objects(tool_messages))
    tool_calls = [
        {"index": index, "id": call.pop("call_id"), "type": "function", "function": call}
        for index, call in enumerate(calls)
    ]
    message = {"role": "assistant"} | ({"tool_calls": tool_calls} if calls else {"content": "Done."})
    field, kind = ("delta", "chat.completion.chunk") if request.get("stream") else ("message", "chat.completion")
    choice = {"index": 0, "finish_reason": "tool_calls" if calls else "stop", field: message}
    return {"id": "1", "object": kind, "created": 1, "model": "m", "choices": [choice]}


def response(calls: list[Json]) -> Json:
    text = {"type": "output_text", "text": "Done.", "annotations": []}
    answer = {"id": "msg_1", "type": "message", "role": "assistant", "status": "completed", "content": [text]}
    output = [call | {"id": f"fc_{call['call_id']}", "type": "function_call"} for call in calls] or [answer]
    return {
        "id": f"resp_{uuid4().hex}",
        "object": "response",
        "created_at": 1,
        "model": "m",
        "status": "completed",
        "output": output,
    }


class Handler(BaseHTTPRequestHandler):
    server: PlannedModel

    def do_POST(self) -> None:
        request = json.loads(self.rfile.read(int(self.headers["content-length"])))
        try:
            calls = self.server.next_calls(request)
            status, reply = 200, chat_completion(request, calls) if "messages" in request else response(calls)
        except (AssertionError, ValueError) as error:
            status, reply = 400, {"error": {"message": repr(error)}}
        is_stream = status == 200 and request.get("stream")
        self.send_response(status)
        self.send_header("content-type", "text/event-stream" if is_stream else "application/json")
        self.end_headers()
        text = json.dumps(reply)
        self.wfile.write((f"data: {text}\n\ndata: [DONE]\n\n" if is_stream else text).encode())

    def log_message(self, *_: Any) -> None:
        """The tests read the requests themselves."""
