"""An agent of the OpenAI Agents SDK whose own functions are ranked together with the MCP servers' tools.

Usage: with_openai_agents.py [SIDECAR_URL] QUESTION
"""

import os
import sys

from agents import Agent, Runner, function_tool

from toolsift import Client
from toolsift.openai_agents import add_toolsift


@function_tool
def track_parcel(number: str) -> str:
    """Tell where a parcel is, from its tracking number."""
    return f"Parcel {number} is in Osaka."


*url, question = sys.argv[1:]
with Client(url=url[0] if url else None) as client:
    agent = Agent(name="Assistant", model=os.environ["MODEL"], tools=[track_parcel])
    add_toolsift(agent, client)
    print(Runner.run_sync(agent, question).final_output)
