"""A LangChain agent whose middleware takes each turn's tools from the toolsift sidecar.

Usage: with_langchain.py SIDECAR_URL QUESTION, for instance "东京现在几点？"
"""

import os
import sys
from collections.abc import Callable
from typing import Any

import httpx
from langchain.agents import create_agent
from langchain.agents.middleware import AgentMiddleware, ModelRequest, ModelResponse, ToolCallRequest
from langchain_core.messages import ToolMessage, convert_to_openai_messages
from langchain_openai import ChatOpenAI

sidecar_url, question = sys.argv[1:]
sidecar = httpx.Client(base_url=sidecar_url, timeout=None)


def ask_sidecar(route: str, **request: Any) -> Any:
    return sidecar.post(route, json={"format": "openai", "search": True, **request}).raise_for_status().json()


class Toolsift(AgentMiddleware):
    def wrap_model_call(self, request: ModelRequest, handler: Callable[[ModelRequest], ModelResponse]) -> ModelResponse:
        tools = ask_sidecar("/v1/select", messages=convert_to_openai_messages(request.messages))["tools"]
        return handler(request.override(tools=tools))

    def wrap_tool_call(self, request: ToolCallRequest, handler: object) -> ToolMessage:
        [result] = ask_sidecar("/v1/call", calls=[request.tool_call])["results"]
        return ToolMessage(result["content"], tool_call_id=result["tool_call_id"])


agent = create_agent(ChatOpenAI(model=os.environ["MODEL"]), middleware=[Toolsift()])
print(agent.invoke({"messages": [{"role": "user", "content": question}]})["messages"][-1].content)
