"""A function-calling loop on the Gemini API, with tools from the toolsift sidecar.

Usage: with_gemini.py SIDECAR_URL QUESTION
"""

import os
import sys
from typing import Any

import httpx
from google import genai

sidecar_url, question = sys.argv[1:]
sidecar = httpx.Client(base_url=sidecar_url, timeout=None)
model = genai.Client()


def ask_sidecar(route: str, **request: Any) -> Any:
    return sidecar.post(route, json={"format": "gemini", "search": True, **request}).raise_for_status().json()


contents: list[Any] = [{"role": "user", "parts": [{"text": question}]}]
while True:
    tools = ask_sidecar("/v1/select", messages=contents)["tools"]
    reply = model.models.generate_content(model=os.environ["MODEL"], contents=contents, config={"tools": tools})
    if not reply.function_calls:
        print(reply.text)
        break
    # The whole message goes back, with its thought signatures.
    contents.append(reply.model_dump(mode="json", exclude_none=True)["candidates"][0]["content"])
    contents += ask_sidecar("/v1/call", calls=contents[-1]["parts"])["results"]
