"""Stands in for both vendors' APIs. It checks each request against the SDKs' own types and the
schema rules that the APIs enforce, asks for the time in Tokyo, and then repeats what it was told.

Usage: scripted_model.py PORT
"""

import json
import re
import sys
from collections.abc import Iterator
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

from anthropic.types import MessageParam, ToolParam
from jsonschema import Draft202012Validator
from openai.types.chat import ChatCompletionFunctionToolParam, ChatCompletionMessageParam
from pydantic import TypeAdapter

TOOL, ARGUMENTS = "time__get_current_time", {"timezone": "Asia/Tokyo"}


def check_type(kind: Any, items: list[Any]) -> None:
    def consume(value: Any) -> None:
        # pydantic checks an Iterable only as it is read.
        if isinstance(value, dict | list | Iterator):
            for inner in value.values() if isinstance(value, dict) else value:
                consume(inner)

    adapter = TypeAdapter(list[kind])
    consume(adapter.validate_python(items))


def check_tool(name: str, schema: dict[str, Any]) -> None:
    def arrays_have_items(value: Any) -> bool:
        if isinstance(value, dict):
            return (value.get("type") != "array" or "items" in value) and arrays_have_items(list(value.values()))
        return not isinstance(value, list) or all(map(arrays_have_items, value))

    Draft202012Validator.check_schema(schema)
    assert re.fullmatch(r"[A-Za-z0-9_-]{1,64}", name)
    assert schema["type"] == "object" and not schema.keys() & {"oneOf", "anyOf", "allOf", "enum", "not"}
    assert arrays_have_items(schema) and all(re.fullmatch(r"[A-Za-z0-9_.-]{1,64}", key) for key in schema["properties"])


def chat_completion(request: dict[str, Any]) -> dict[str, Any]:
    check_type(ChatCompletionFunctionToolParam, request["tools"])
    check_type(ChatCompletionMessageParam, request["messages"])
    tools = {tool["function"]["name"]: tool["function"]["parameters"] for tool in request["tools"]}
    assert TOOL in tools and len(tools) <= 9
    for name, schema in tools.items():
        check_tool(name, schema)
    last = request["messages"][-1]
    if last["role"] == "tool":
        assert last["tool_call_id"] == "call_1"
        message: dict[str, Any] = {"content": f"The tool said {last['content']}"}
    else:
        function = {"name": TOOL, "arguments": json.dumps(ARGUMENTS)}
        message = {"tool_calls": [{"id": "call_1", "type": "function", "function": function}]}
    choice = {"index": 0, "finish_reason": "stop", "message": {"role": "assistant", **message}}
    return {"id": "1", "object": "chat.completion", "created": 0, "model": request["model"], "choices": [choice]}


def anthropic_message(request: dict[str, Any]) -> dict[str, Any]:
    check_type(ToolParam, request["tools"])
    check_type(MessageParam, request["messages"])
    assert TOOL in [tool["name"] for tool in request["tools"]]
    for tool in request["tools"]:
        check_tool(tool["name"], tool["input_schema"])
    reply = {"id": "1", "type": "message", "role": "assistant", "usage": {"input_tokens": 1, "output_tokens": 1}}
    if len(request["messages"]) == 1:
        call = {"type": "tool_use", "id": "toolu_1", "name": TOOL, "input": ARGUMENTS}
        return reply | {"stop_reason": "tool_use", "content": [{"type": "text", "text": "Let me look."}, call]}
    [result] = request["messages"][-1]["content"]
    assert result["type"] == "tool_result" and result["tool_use_id"] == "toolu_1"
    return reply | {"stop_reason": "end_turn", "content": [{"type": "text", "text": f"The tool said {result}"}]}


class Handler(BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        answer = {"/v1/chat/completions": chat_completion, "/v1/messages": anthropic_message}[self.path]
        reply = json.dumps(answer(json.loads(self.rfile.read(int(self.headers["content-length"])))))
        self.send_response(200)
        self.send_header("content-type", "application/json")
        self.end_headers()
        self.wfile.write(reply.encode())


if __name__ == "__main__":
    ThreadingHTTPServer(("127.0.0.1", int(sys.argv[1])), Handler).serve_forever()
