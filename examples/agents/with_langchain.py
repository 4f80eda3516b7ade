"""A LangChain agent whose own functions are ranked together with the MCP servers' tools.

Usage: with_langchain.py [SIDECAR_URL] QUESTION, for instance "东京现在几点？"
"""

import os
import sys

from langchain.agents import create_agent
from langchain_openai import ChatOpenAI

from toolsift import Client
from toolsift.langchain import ToolsiftMiddleware


def track_parcel(number: str) -> str:
    """Tell where a parcel is, from its tracking number."""
    return f"Parcel {number} is in Osaka."


*url, question = sys.argv[1:]
with Client(url=url[0] if url else None) as client:
    agent = create_agent(ChatOpenAI(model=os.environ["MODEL"]), [track_parcel], middleware=[ToolsiftMiddleware(client)])
    print(agent.invoke({"messages": [{"role": "user", "content": question}]})["messages"][-1].content)
