"""A function-calling loop on the OpenAI API, with tools from the toolsift sidecar.

Usage: with_openai.py SIDECAR_URL QUESTION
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
    return sidecar.post(route, json={"format": "openai", "search": True, **request}).raise_for_status().json()


messages: list[Any] = [{"role": "user", "content": question}]
while True:
    tools = ask_sidecar("/v1/select", messages=messages)["tools"]
    reply = model.chat.completions.create(model=os.environ["MODEL"], messages=messages, tools=tools).choices[0].message
    messages.append(reply.model_dump(exclude_none=True))
    if not reply.tool_calls:
        print(reply.content)
        break
    messages += ask_sidecar("/v1/call", calls=messages[-1]["tool_calls"])["results"]
