"""A LangChain agent that gets its tools once, from a top-k URL, through the MCP adapter.

Usage: with_langchain_mcp.py SIDECAR_URL QUESTION, for instance "东京现在几点？"
"""

import asyncio
import os
import sys
from urllib.parse import urlencode

from langchain.agents import create_agent
from langchain_mcp_adapters.client import MultiServerMCPClient
from langchain_openai import ChatOpenAI


async def main(sidecar_url: str, question: str) -> None:
    url = f"{sidecar_url}/mcp?{urlencode({'query': question, 'limit': 5})}"
    tools = await MultiServerMCPClient({"toolsift": {"transport": "streamable_http", "url": url}}).get_tools()
    agent = create_agent(ChatOpenAI(model=os.environ["MODEL"]), tools)
    state = await agent.ainvoke({"messages": [{"role": "user", "content": question}]})
    print(state["messages"][-1].content)


asyncio.run(main(*sys.argv[1:]))
