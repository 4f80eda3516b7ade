"""The tools, prompts and resources that the conformance suite calls by name, in both eras.

Usage: conformance_server.py PORT
"""

import asyncio
import base64
import json
import sys
from typing import Any

from mcp import types
from mcp.server.mcpserver import Context, MCPServer
from mcp.server.mcpserver.exceptions import ToolError
from mcp.server.mcpserver.prompts.base import UserMessage
from mcp.shared.exceptions import MCPError

server = MCPServer("conformance-fixture", version="1", log_level="ERROR")

PIXEL = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAAAAAA6fptVAAAACklEQVR4nGNgAAAAAgABSK+kcQAAAABJRU5ErkJggg=="
IMAGE = types.ImageContent(data=PIXEL, mime_type="image/png")
Outcome = str | types.InputRequiredResult


def embedded(uri: str) -> types.EmbeddedResource:
    return types.EmbeddedResource(resource=types.TextResourceContents(uri=uri, mime_type="text/plain", text="inside"))


def form(**fields: dict[str, Any]) -> dict[str, Any]:
    return {"type": "object", "properties": fields}


def elicitation(field: str, kind: str = "string") -> types.ElicitRequest:
    schema = form(**{field: {"type": kind}}) | {"required": [field]}
    return types.ElicitRequest(params=types.ElicitRequestFormParams(message=f"Your {field}?", requested_schema=schema))


def sampling(prompt: str = "Say something") -> types.CreateMessageRequest:
    message = types.SamplingMessage(role="user", content=types.TextContent(text=prompt))
    return types.CreateMessageRequest(params=types.CreateMessageRequestParams(messages=[message], max_tokens=100))


def need(ctx: Context, state: str | None = None, **requests: Any) -> Outcome:
    """Asks for `requests` until all are answered, then reports the answers."""
    answers = ctx.input_responses or {}
    if requests.keys() <= answers.keys() and ctx.request_state == state:
        return f"state-ok: {answers}"
    return types.InputRequiredResult(input_requests=requests, request_state=state)


def tool(function: Any) -> Any:
    return server.tool(description=function.__name__.replace("_", " "), structured_output=False)(function)


@tool
def test_simple_text() -> str:
    return "Some text."


@tool
def test_image_content() -> types.ImageContent:
    return IMAGE


@tool
def test_audio_content() -> types.AudioContent:
    return types.AudioContent(data=base64.b64encode(b"RIFF\0\0\0\0WAVE").decode(), mime_type="audio/wav")


@tool
def test_embedded_resource() -> types.EmbeddedResource:
    return embedded("test://embedded-resource")


@tool
def test_multiple_content_types() -> list[types.ContentBlock]:
    return [types.TextContent(text="Three kinds:"), IMAGE, embedded("test://mixed-content-resource")]


@tool
def test_error_handling() -> str:
    raise ToolError("It always fails.")


@tool
async def test_tool_with_logging(ctx: Context) -> str:
    for step in ("started", "working", "done"):
        await ctx.info(step)
        await asyncio.sleep(0.05)
    return "Logged."


@tool
async def test_logging_tool(ctx: Context) -> str:
    await ctx.info("Only for those who asked.")
    return "Logged."


@tool
async def test_tool_with_progress(ctx: Context) -> str:
    for progress in (0, 50, 100):
        await ctx.report_progress(progress, 100)
        await asyncio.sleep(0.05)
    return "Done."


# These four send a request in mid-call, which only a legacy link can carry.
@tool
async def test_sampling(prompt: str, ctx: Context) -> str:
    messages = sampling(prompt).params.messages
    return str(await ctx.session.create_message(messages, max_tokens=100, related_request_id=ctx.request_id))


async def elicit(ctx: Context, message: str, **fields: dict[str, Any]) -> str:
    return str(await ctx.session.elicit_form(message, form(**fields), related_request_id=ctx.request_id))


@tool
async def test_elicitation(message: str, ctx: Context) -> str:
    return await elicit(ctx, message, username={"type": "string"}, email={"type": "string"})


@tool
async def test_elicitation_sep1034_defaults(ctx: Context) -> str:
    return await elicit(
        ctx,
        "Check these",
        name={"type": "string", "default": "John Doe"},
        age={"type": "integer", "default": 30},
        score={"type": "number", "default": 95.5},
        status={"type": "string", "enum": ["active", "inactive", "pending"], "default": "active"},
        verified={"type": "boolean", "default": True},
    )


@tool
async def test_elicitation_sep1330_enums(ctx: Context) -> str:
    plain = {"type": "string", "enum": ["option1", "option2", "option3"]}
    titled = [{"const": f"value{n}", "title": f"Value {n}"} for n in (1, 2, 3)]
    return await elicit(
        ctx,
        "Choose",
        untitledSingle=plain,
        titledSingle={"type": "string", "oneOf": titled},
        legacyEnum={"type": "string", "enum": ["opt1", "opt2", "opt3"], "enumNames": ["One", "Two", "Three"]},
        untitledMulti={"type": "array", "items": plain},
        titledMulti={"type": "array", "items": {"anyOf": titled}},
    )


@tool
def test_missing_capability(ctx: Context) -> str:
    if ctx.client_capabilities is None or ctx.client_capabilities.sampling is None:
        raise MCPError(-32021, "This tool needs sampling", {"requiredCapabilities": {"sampling": {}}})
    return "It has it."


@tool
async def test_trigger_tool_change(ctx: Context) -> str:
    await ctx.notify_tools_changed()
    return "Announced."


@tool
async def test_trigger_prompt_change(ctx: Context) -> str:
    await ctx.notify_prompts_changed()
    return "Announced."


def asks_for(name: str, state: str | None = None, **requests: Any) -> None:
    def ask(ctx: Context) -> Outcome:
        return need(ctx, state, **requests)

    ask.__name__ = name
    tool(ask)


NAME, ROOTS = elicitation("name"), types.ListRootsRequest()
asks_for("test_streaming_elicitation", user_name=NAME)
asks_for("test_input_required_result_elicitation", user_name=NAME)
asks_for("test_input_required_result_sampling", capital_question=sampling())
asks_for("test_input_required_result_list_roots", client_roots=ROOTS)
asks_for("test_input_required_result_request_state", "once", confirm=elicitation("ok", "boolean"))
asks_for("test_input_required_result_tampered_state", "sealed", confirm=elicitation("ok", "boolean"))
asks_for("test_input_required_result_multiple_inputs", "all", user_name=NAME, greeting=sampling(), client_roots=ROOTS)


@tool
def test_input_required_result_multi_round(ctx: Context) -> Outcome:
    if ctx.request_state is None:
        return need(ctx, "first", step1=NAME)
    return need(ctx, "second", step2=elicitation("color"))


@tool
def test_input_required_result_capabilities(ctx: Context) -> Outcome:
    possible = {"sampling": sampling(), "elicitation": NAME}
    return need(ctx, **{name: ask for name, ask in possible.items() if getattr(ctx.client_capabilities, name, None)})


@server.prompt(description="Takes nothing")
def test_simple_prompt() -> str:
    return "A prompt."


@server.prompt(description="Repeats its arguments")
def test_prompt_with_arguments(arg1: str, arg2: str) -> str:
    return f"arg1='{arg1}', arg2='{arg2}'"


@server.prompt(description="Embeds a resource")
def test_prompt_with_embedded_resource(resourceUri: str) -> list[UserMessage]:
    return [UserMessage(embedded(resourceUri)), UserMessage("Read that.")]


@server.prompt(description="Embeds an image")
def test_prompt_with_image() -> list[UserMessage]:
    return [UserMessage(IMAGE), UserMessage("Look at that.")]


@server.prompt(description="Asks first")
def test_input_required_result_prompt(ctx: Context) -> Outcome:
    return need(ctx, user_context=elicitation("context"))


@server.resource("test://static-text", description="Text")
def static_text() -> str:
    return "Static text."


@server.resource("test://static-binary", description="An image", mime_type="image/png")
def static_binary() -> bytes:
    return base64.b64decode(PIXEL)


@server.resource("test://watched-resource", description="Can be subscribed to")
def watched() -> str:
    return "Watched."


@server.resource("test://template/{id}/data", description="By id", mime_type="application/json")
def by_id(id: str) -> str:
    return json.dumps({"id": id})


@server.completion()
async def complete(*_: Any) -> types.Completion:
    return types.Completion(values=["paris"])


async def accept(*_: Any) -> types.EmptyResult:
    return types.EmptyResult()


# The high-level server has no hooks for these legacy methods.
for method, params in (
    ("logging/setLevel", types.SetLevelRequestParams),
    ("resources/subscribe", types.SubscribeRequestParams),
    ("resources/unsubscribe", types.UnsubscribeRequestParams),
):
    server._lowlevel_server.add_request_handler(method, params, accept)

if __name__ == "__main__":
    server.run("streamable-http", host="127.0.0.1", port=int(sys.argv[1]))
