"""The Python package, from the wheel, installed outside the checkout beside the real agent frameworks."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
from conftest import HERE, NODE_BIN, PYTHON_BIN, ROOT, TOOLSIFT, World

QUESTION = "东京现在几点？"


@pytest.fixture(scope="module")
def python(wheel: Path, tmp_path_factory: pytest.TempPathFactory) -> Path:
    """A new environment with the wheel, which borrows the frameworks from the examples' environment."""

    def site_packages(python: str | Path) -> str:
        script = "import sysconfig; print(sysconfig.get_path('purelib'))"
        return subprocess.check_output([python, "-c", script], text=True).strip()

    folder, examples = tmp_path_factory.mktemp("venv"), os.environ["EXAMPLES_PYTHON"]
    subprocess.run([examples, "-m", "venv", folder], check=True)
    python = folder / "bin/python"
    subprocess.run([python, "-m", "pip", "install", "-q", "pytest"], check=True)
    subprocess.run([python, "-m", "pip", "install", "-q", "--no-deps", wheel], check=True)
    Path(site_packages(python), "frameworks.pth").write_text(site_packages(examples))
    return python


@pytest.fixture(autouse=True)
def offline_frameworks(world: World) -> None:
    world.env |= {"OPENAI_AGENTS_DISABLE_TRACING": "1", "LANGSMITH_TRACING": "false"}


@pytest.mark.parametrize("part", ["client", "adapters"])
def test_the_installed_package(world: World, python: Path, part: str) -> None:
    servers = world.reference_servers() | {"all": {"command": str(NODE_BIN / "mcp-server-everything")}}
    # Otherwise one test's calls would change the next test's selection.
    world.configure(servers, learn=False)
    world.run(TOOLSIFT, "search", QUESTION)
    world.env["PYTHONPATH"] = str(HERE)
    tests = HERE / "installed"
    options = ["-q", "--tb=short", "-p", "no:cacheprovider", f"--confcutdir={tests}"]
    world.run(python, "-m", "pytest", *options, tests / f"test_{part}.py", cwd=world.home)


@pytest.mark.parametrize(
    ("example", "is_private"), [("langchain", False), ("openai_agents", True), ("pydantic_ai", True)]
)
def test_an_example_selects_searches_calls_and_answers(
    world: World, python: Path, example: str, is_private: bool
) -> None:
    world.configure(world.reference_servers())
    world.run(TOOLSIFT, "search", QUESTION)
    world.use_scripted_model()
    url = [] if is_private else [world.listen(TOOLSIFT, "serve", "--http")]
    answer = world.run(python, ROOT / f"examples/agents/with_{example}.py", *url, QUESTION, cwd=world.home)
    assert answer.startswith("After 1 searches") and "+09:00" in answer and '"relations": []' in answer


@pytest.mark.parametrize("scheme", ["user", "target"])
def test_the_client_needs_no_other_package_and_finds_its_own_binary(world: World, wheel: Path, scheme: str) -> None:
    # A virtual environment hides the user's packages, so this takes the Python that the environment was made from.
    python, folder = Path(sys.executable).resolve(), world.home / "packages"
    if scheme == "user":
        world.env["PYTHONUSERBASE"], options = str(folder), ["--user", "--break-system-packages"]
    else:
        world.env["PYTHONPATH"], options = str(folder), ["--target", str(folder)]
    world.run(PYTHON_BIN / "pip", "--python", python, "install", "--no-deps", *options, wheel)
    (decoy := world.home / "toolsift").write_text("#!/bin/sh\nexit 1\n")
    decoy.chmod(0o755)
    world.env["PATH"] = f"{world.home}{os.pathsep}{world.env['PATH']}"
    script = "import toolsift; print(toolsift.Client().select('rain').tools[0]['name'])"
    assert world.run(python, "-c", script, cwd=world.home) == "search_tools\n"
