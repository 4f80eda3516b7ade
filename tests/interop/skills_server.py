"""Serves a folder of skills with FastMCP's provider. Usage: skills_server.py FOLDER"""

import sys

from fastmcp import FastMCP
from fastmcp.skills.provider import SkillsDirectoryProvider

server = FastMCP("skills")
server.add_provider(SkillsDirectoryProvider([sys.argv[1]]))
server.run(show_banner=False)
