"""A loop on OpenAI's Responses API, with its own tool search and toolsift's ranking behind it.

Usage: with_openai_tool_search.py SIDECAR_URL QUESTION
"""

import os
import sys
from typing import Any

import httpx
from openai import OpenAI

sidecar_url, question = sys.argv[1:]
sidecar = httpx.Client(base_url=sidecar_url, timeout=None)
model = OpenAI()


def ask_sidecar(route: str, **request: Any) -> Any:
    return sidecar.post(route, json={"format": "openai-responses", "defer": True, **request}).raise_for_status().json()


# What a search finds goes into the conversation, so this list never changes and the prompt cache holds.
tools = ask_sidecar("/v1/tools")["tools"]
items: list[Any] = [{"role": "user", "content": question}]
while True:
    reply = model.responses.create(model=os.environ["MODEL"], input=items, tools=tools)
    output = [item.to_dict(exclude_none=True) for item in reply.output]
    results = ask_sidecar("/v1/call", calls=output)["results"]
    if not results:
        print(reply.output_text)
        break
    items += output + results
