"""The four model APIs that the hosts speak: how each offers tools, calls one, and brings back its result."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Protocol

Json = dict[str, Any]


@dataclass
class Call:
    id: str
    name: str
    arguments: Json


@dataclass
class Result:
    text: str
    # Only the Messages API and Gemini's can mark a result as an error.
    is_error: bool = False


class Api(Protocol):
    def tools(self, request: Json) -> list[str]:
        """The names of the tools that the model may call now. A request for a title has none."""

    def events(self, move: Call | str) -> list[Json | str]:
        """The server-sent events of a reply that makes a call or says a text."""

    def result(self, request: Json, call: Call) -> Result | None:
        """What the request tells the model of an earlier call."""


def objects(value: Any) -> Iterator[Json]:
    """Every object within a JSON value, at any depth."""
    if isinstance(value, dict):
        yield value
        value = list(value.values())
    if isinstance(value, list):
        for item in value:
            yield from objects(item)


def text_of(content: str | list[Json]) -> str:
    if isinstance(content, str):
        return content
    return "\n".join(block.get("text", "") for block in content)


class Responses:
    """OpenAI's Responses API. Codex's default model calls MCP tools from JavaScript, through `exec`."""

    def tools(self, request: Json) -> list[str]:
        if "format" in (request.get("text") or {}):
            return []
        offers = [item for item in request["input"] if item.get("type") == "additional_tools"]
        return [tool["name"] for offer in offers for group in offer["tools"] for tool in group.get("tools", [])]

    def events(self, move: Call | str) -> list[Json | str]:
        item: Json
        if isinstance(move, str):
            item = {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": move}]}
        else:
            item = {"type": "custom_tool_call", "call_id": move.id, "namespace": "functions", "name": move.name}
            item["input"] = move.arguments["code"]
        usage = {"input_tokens": 1, "output_tokens": 1, "total_tokens": 2}
        return [
            {"type": "response.created", "response": {"id": "1"}},
            {"type": "response.output_item.done", "item": item},
            {"type": "response.completed", "response": {"id": "1", "usage": usage}},
        ]

    def result(self, request: Json, call: Call) -> Result | None:
        for item in request["input"]:
            if item.get("call_id") == call.id and "output" in item:
                return Result(text_of(item["output"]))
        return None


class Messages:
    """Anthropic's Messages API."""

    def tools(self, request: Json) -> list[str]:
        return [tool["name"] for tool in request.get("tools", [])]

    def events(self, move: Call | str) -> list[Json | str]:
        block: Json
        if isinstance(move, str):
            block = {"type": "text", "text": ""}
            delta = {"type": "text_delta", "text": move}
        else:
            block = {"type": "tool_use", "id": move.id, "name": move.name, "input": {}}
            delta = {"type": "input_json_delta", "partial_json": json.dumps(move.arguments)}
        stop_reason = "end_turn" if isinstance(move, str) else "tool_use"
        usage = {"input_tokens": 1, "output_tokens": 1}
        # Claude Code merges the replies that share an id.
        message_id = "last" if isinstance(move, str) else move.id
        message = {"id": message_id, "type": "message", "role": "assistant", "model": "mock", "content": []}
        return [
            {"type": "message_start", "message": message | {"usage": usage}},
            {"type": "content_block_start", "index": 0, "content_block": block},
            {"type": "content_block_delta", "index": 0, "delta": delta},
            {"type": "content_block_stop", "index": 0},
            {"type": "message_delta", "delta": {"stop_reason": stop_reason}, "usage": usage},
            {"type": "message_stop"},
        ]

    def result(self, request: Json, call: Call) -> Result | None:
        for block in objects(request["messages"]):
            if block.get("tool_use_id") == call.id:
                return Result(text_of(block["content"]), block.get("is_error", False))
        return None


class Gemini:
    """Google's `streamGenerateContent`."""

    def tools(self, request: Json) -> list[str]:
        return [tool["name"] for group in request.get("tools", []) for tool in group.get("functionDeclarations", [])]

    def events(self, move: Call | str) -> list[Json | str]:
        part: Json
        if isinstance(move, str):
            part = {"text": move}
        else:
            part = {"functionCall": {"id": move.id, "name": move.name, "args": move.arguments}}
        return [{"candidates": [{"content": {"role": "model", "parts": [part]}, "finishReason": "STOP"}]}]

    def result(self, request: Json, call: Call) -> Result | None:
        for part in objects(request["contents"]):
            if part.get("functionResponse", {}).get("id", "").endswith(call.id):
                response = part["functionResponse"]["response"]
                return Result(response["error"], True) if "error" in response else Result(response["output"])
        return None


class Chat:
    """OpenAI's Chat Completions API."""

    def tools(self, request: Json) -> list[str]:
        return [tool["function"]["name"] for tool in request.get("tools", [])]

    def events(self, move: Call | str) -> list[Json | str]:
        delta: Json = {"role": "assistant"}
        if isinstance(move, str):
            delta["content"] = move
        else:
            function = {"name": move.name, "arguments": json.dumps(move.arguments)}
            delta["tool_calls"] = [{"index": 0, "id": move.id, "type": "function", "function": function}]
        finish_reason = "stop" if isinstance(move, str) else "tool_calls"
        chunk = {"id": "1", "object": "chat.completion.chunk", "created": 0, "model": "mock"}
        usage = {"prompt_tokens": 1, "completion_tokens": 1, "total_tokens": 2}
        return [
            chunk | {"choices": [{"index": 0, "delta": delta}]},
            chunk | {"choices": [{"index": 0, "delta": {}, "finish_reason": finish_reason}], "usage": usage},
            "[DONE]",
        ]

    def result(self, request: Json, call: Call) -> Result | None:
        for message in request["messages"]:
            if message.get("tool_call_id") == call.id:
                return Result(text_of(message["content"]))
        return None
