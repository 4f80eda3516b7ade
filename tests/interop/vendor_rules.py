"""What the model APIs take: their SDKs' own types, and the limits that their documents state."""

import re
from collections.abc import Iterator
from typing import Any

from anthropic.types import MessageParam, ToolParam
from google.genai.types import Content, Tool
from jsonschema import Draft202012Validator
from openai.types import responses
from openai.types.chat import ChatCompletionFunctionToolParam, ChatCompletionMessageParam
from pydantic import TypeAdapter

TOOL_TYPES = {
    "openai": TypeAdapter(list[ChatCompletionFunctionToolParam]),
    "openai-responses": TypeAdapter(list[responses.FunctionToolParam | responses.ToolSearchToolParam]),
    "anthropic": TypeAdapter(list[ToolParam]),
    "gemini": TypeAdapter(list[Tool]),
}
MESSAGE_TYPES = {
    "openai": TypeAdapter(list[ChatCompletionMessageParam]),
    "openai-responses": TypeAdapter(list[responses.ResponseInputItemParam]),
    "anthropic": TypeAdapter(list[MessageParam]),
    "gemini": TypeAdapter(list[Content]),
}
MOST_TOOLS = {"openai": 128, "gemini": 512}


def objects(value: Any) -> Iterator[dict[str, Any]]:
    """Every object within `value`. pydantic checks an Iterable only as it is read, which this does."""
    if isinstance(value, dict):
        yield value
    if isinstance(value, dict | list | Iterator):
        for inner in value.values() if isinstance(value, dict) else value:
            yield from objects(inner)


def check_messages(api: str, messages: list[Any]) -> None:
    list(objects(MESSAGE_TYPES[api].validate_python(messages)))
    for message in messages if api == "gemini" else []:
        parts = Content.model_validate(message).parts
        results = [part.function_response for part in parts if part.function_response]
        # Gemini 2.5 refuses media inside a function response, and Gemini 3 refuses anything beside one.
        assert len(results) in (0, len(parts)) and not any(result.parts for result in results)


def check_tools(api: str, tools: list[Any]) -> list[str]:
    """Gives the functions' names."""
    list(objects(TOOL_TYPES[api].validate_python(tools)))
    if api == "gemini":
        tools = [function.model_dump() for function in Tool.model_validate(tools[0]).function_declarations]
    functions = [tool.get("function", tool) for tool in tools if tool.get("type") != "tool_search"]
    for function in functions:
        schema = function.get("parameters") or function.get("input_schema") or function["parameters_json_schema"]
        check_schema(schema)
        legal_name = r"[A-Za-z_][\w.:-]{0,127}" if api == "gemini" else r"[\w-]{1,64}"
        assert re.fullmatch(legal_name, function["name"], re.ASCII)
        assert api != "openai" or len(function["description"]) <= 1024
        references = [part["$ref"] for part in objects(schema) if isinstance(part.get("$ref"), str)]
        assert api != "gemini" or not references
    names = [function["name"] for function in functions]
    assert len(set(names)) == len(names) <= MOST_TOOLS.get(api, 10_000)
    return names


def has_lookaround(pattern: str) -> bool:
    outside_classes = re.sub(r"\\.|\[(?:\\.|[^\]\\])*\]", "x", pattern)
    return re.search(r"\(\?<?[=!]", outside_classes) is not None


def check_schema(schema: dict[str, Any]) -> None:
    # This also compiles each pattern with Python's `re`, as OpenAI does.
    Draft202012Validator.check_schema(schema)
    patterns = [part["pattern"] for part in objects(schema) if isinstance(part.get("pattern"), str)]
    assert not any(has_lookaround(pattern) for pattern in patterns)
    assert schema["type"] == "object" and not schema.keys() & {"oneOf", "anyOf", "allOf", "enum", "not"}
    assert all("items" in part for part in objects(schema) if part.get("type") == "array")
    assert all(re.fullmatch(r"[A-Za-z0-9_.-]{1,64}", key) for key in schema["properties"])
