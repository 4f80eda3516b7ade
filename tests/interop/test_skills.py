"""The Skills extension, between FastMCP's provider and the official Python client."""

import os

import pytest
from conftest import HERE, TOOLSIFT, World
from mcp import Client, StdioServerParameters
from mcp.extensions.skills.client import SkillsClientExtension

PICTURE = b"\x89PNG\r\n\x1a\n\xff"


def serve_skill(world: World, name: str) -> dict[str, object]:
    """Every server's skill has the same URI, and files of its own."""
    folder = world.home / name / "review"
    (folder / "docs").mkdir(parents=True)
    frontmatter = "name: review\ndescription: >\n  Review a patch\nmetadata:\n  version: '1.0'\n"
    (folder / "SKILL.md").write_text(f"---\n{frontmatter}---\nAsk {name}. 天气\n")
    (folder / "docs/check list.md").write_text(f"The list of {name}")
    (folder / "logo.png").write_bytes(PICTURE)
    return {"command": os.environ["FASTMCP_PYTHON"], "args": [str(HERE / "skills_server.py"), str(folder.parent)]}


@pytest.mark.anyio
@pytest.mark.parametrize("transport", ["stdio", "http"])
async def test_the_official_client_verifies_both_servers_skills_and_a_model_reads_them(
    world: World, transport: str
) -> None:
    world.configure({name: serve_skill(world, name) for name in ("ann", "bob")})
    assert world.status()["skills"] == 2
    if transport == "http":
        server = world.listen(TOOLSIFT, "serve", "--http") + "/mcp"
    else:
        server = StdioServerParameters(command=TOOLSIFT, args=["serve"], env=world.env)
    async with Client(server, extensions=[SkillsClientExtension()]) as client:
        skills = client.extension(SkillsClientExtension)
        for name, skill in zip(("ann", "bob"), (await skills.list_skills()).skills, strict=True):
            assert (await skills.get_skill(skill.uri)).skill == skill
            assert f"Ask {name}." in (await skills.read_file(skill)).text
            assert (await skills.read_file(skill, "docs/check list.md")).text == f"The list of {name}"
            assert (await skills.read_file(skill, "logo.png")).content == PICTURE
            folder = await skills.read_directory(skill.uri.removesuffix("/SKILL.md"))
            assert {child.uri.rsplit("/", 1)[1] for child in folder.resources} == {"SKILL.md", "docs", "logo.png"}

            read = await client.call_tool("call_read_only_tool", {"name": f"skill__{name}__review"})
            assert not read.is_error and f"Ask {name}. 天气" in read.content[1].text
            logo = {"name": f"skill__{name}__review", "arguments": {"file": "logo.png"}}
            assert (await client.call_tool("call_read_only_tool", logo)).content[1].type == "image"
