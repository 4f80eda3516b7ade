"""Stands in for the vendors' APIs, and checks each request against their rules.

It asks for the time in Tokyo and, unless its list is a fixed one from MCP, for the knowledge graph, which
no question leads to. It calls only what it was given, and then repeats the last result and counts its searches.

Usage: scripted_model.py PORT
"""

import json
import sys
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

from vendor_rules import check_messages, check_tools, objects

Json = dict[str, Any]
Move = str | tuple[str, Json]

SEARCH = "search_tools"
STEPS = [
    ("time__get_current_time", {"timezone": "Asia/Tokyo"}, "tell the time in a city"),
    ("memory__read_graph", {}, "show everything that is remembered"),
]


def next_move(offered: list[str], called: list[str], conversation: list[Any]) -> Move:
    for tool, arguments, phrase in STEPS[:1] if "call_tool" in offered else STEPS:
        if tool in called:
            continue
        if tool in offered:
            return tool, arguments
        assert called[-1:] != [SEARCH], f"the search did not bring {tool}"
        return SEARCH, {"query": phrase}
    return f"After {called.count(SEARCH)} searches: {conversation[1:]}"


def of_type(kind: str, conversation: list[Any]) -> list[Json]:
    return [part for part in objects(conversation) if part.get("type") == kind]


def chat_completion(request: Json) -> Json:
    messages = request["messages"]
    check_messages("openai", messages)
    called = [call["function"]["name"] for call in of_type("function", messages)]
    match next_move(check_tools("openai", request["tools"]), called, messages):
        case (name, arguments):
            function = {"name": name, "arguments": json.dumps(arguments)}
            message: Json = {"tool_calls": [{"id": f"call_{len(called)}", "type": "function", "function": function}]}
        case text:
            message = {"content": text}
    choice = {"index": 0, "finish_reason": "stop", "message": {"role": "assistant", **message}}
    return {"id": str(len(called)), "object": "chat.completion", "created": 0, "model": "m", "choices": [choice]}


def response(request: Json) -> Json:
    items = request["input"]
    check_messages("openai-responses", items)
    lists = [holder["tools"] for holder in [request, *of_type("tool_search_output", items)]]
    offered = [name for tools in lists for name in check_tools("openai-responses", tools)]
    offered += [SEARCH] * len(of_type("tool_search", request["tools"]))
    called = [item.get("name", SEARCH) for item in items if item.get("type", "").endswith("_call")]
    item = {"id": "1", "call_id": f"call_{len(called)}", "status": "completed"}
    match next_move(offered, called, items):
        case (name, arguments) if name == SEARCH and of_type("tool_search", request["tools"]):
            output: Json = item | {"type": "tool_search_call", "execution": "client", "arguments": arguments}
        case (name, arguments):
            output = item | {"type": "function_call", "name": name, "arguments": json.dumps(arguments)}
        case text:
            content = [{"type": "output_text", "text": text, "annotations": []}]
            output = {"id": "1", "type": "message", "role": "assistant", "status": "completed", "content": content}
    return {"id": "1", "object": "response", "created_at": 0, "model": "m", "output": [output]}


def anthropic_message(request: Json) -> Json:
    messages, declared = request["messages"], check_tools("anthropic", request["tools"])
    check_messages("anthropic", messages)
    referred = [block["tool_name"] for block in of_type("tool_reference", messages)]
    assert set(referred) <= set(declared)
    offered = [tool["name"] for tool in request["tools"] if not tool.get("defer_loading")] + referred
    called = [block["name"] for block in of_type("tool_use", messages)]
    reply = {"id": "1", "type": "message", "role": "assistant", "usage": {"input_tokens": 1, "output_tokens": 1}}
    match next_move(offered, called, messages):
        case (name, arguments):
            call = {"type": "tool_use", "id": f"toolu_{len(called)}", "name": name, "input": arguments}
            return reply | {"stop_reason": "tool_use", "content": [{"type": "text", "text": "One moment."}, call]}
        case text:
            return reply | {"stop_reason": "end_turn", "content": [{"type": "text", "text": text}]}


def gemini_content(request: Json) -> Json:
    contents = request["contents"]
    check_messages("gemini", contents)
    calls = [part for part in objects(contents) if "functionCall" in part]
    assert all(part["thoughtSignature"] == "AAAA" for part in calls)
    match next_move(
        check_tools("gemini", request["tools"]), [part["functionCall"]["name"] for part in calls], contents
    ):
        case (name, arguments):
            part: Json = {"functionCall": {"name": name, "args": arguments}, "thoughtSignature": "AAAA"}
        case text:
            part = {"text": text}
    return {"candidates": [{"content": {"role": "model", "parts": [part]}, "finishReason": "STOP"}]}


class Handler(BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        answer = {
            "/v1/chat/completions": chat_completion,
            "/v1/responses": response,
            "/v1/messages": anthropic_message,
            "/v1/models/scripted:generateContent": gemini_content,
        }[self.path]
        reply = json.dumps(answer(json.loads(self.rfile.read(int(self.headers["content-length"])))))
        self.send_response(200)
        self.send_header("content-type", "application/json")
        self.end_headers()
        self.wfile.write(reply.encode())


if __name__ == "__main__":
    ThreadingHTTPServer(("127.0.0.1", int(sys.argv[1])), Handler).serve_forever()
