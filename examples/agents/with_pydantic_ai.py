"""A Pydantic AI agent whose own functions are ranked together with the MCP servers' tools.

Usage: with_pydantic_ai.py [SIDECAR_URL] QUESTION
"""

import os
import sys

from pydantic_ai import Agent

from toolsift import Client
from toolsift.pydantic_ai import Toolsift


def track_parcel(number: str) -> str:
    """Tell where a parcel is, from its tracking number."""
    return f"Parcel {number} is in Osaka."


*url, question = sys.argv[1:]
with Client(url=url[0] if url else None) as client:
    agent = Agent(f"openai-chat:{os.environ['MODEL']}", tools=[track_parcel], capabilities=[Toolsift(client)])
    print(agent.run_sync(question).output)
