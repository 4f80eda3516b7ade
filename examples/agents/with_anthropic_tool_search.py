"""A tool-use loop on the Anthropic API, with its own tool search and toolsift's ranking behind it.

Usage: with_anthropic_tool_search.py SIDECAR_URL QUESTION
"""

import os
import sys
from typing import Any

import httpx
from anthropic import Anthropic

sidecar_url, question = sys.argv[1:]
sidecar = httpx.Client(base_url=sidecar_url, timeout=None)
model = Anthropic()


def ask_sidecar(route: str, **request: Any) -> Any:
    return sidecar.post(route, json={"format": "anthropic", "defer": True, **request}).raise_for_status().json()


messages: list[Any] = [{"role": "user", "content": question}]
while True:
    # The same on every turn unless the catalog changes, so the prompt cache holds.
    tools = ask_sidecar("/v1/tools", messages=messages)["tools"]
    reply = model.messages.create(model=os.environ["MODEL"], max_tokens=1024, messages=messages, tools=tools)
    messages.append({"role": "assistant", "content": [block.model_dump(exclude_none=True) for block in reply.content]})
    if reply.stop_reason != "tool_use":
        print("".join(block.text for block in reply.content if block.type == "text"))
        break
    messages += ask_sidecar("/v1/call", calls=messages[-1]["content"])["results"]
