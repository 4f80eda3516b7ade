"""Each package, installed outside the checkout into an empty home, serves a real search and call."""

import json
import os
import shutil
import struct
import subprocess
import sys
import tarfile
import tomllib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pytest
from conftest import PYTHON_BIN, ROOT, SHARED_TARGET, TOOLSIFT, World, keeping_the_binary_under_test
from mcp import Client, StdioServerParameters
from packaging.requirements import Requirement


@pytest.fixture
def keep_the_binary_under_test(tmp_path: Path) -> Iterator[None]:
    with keeping_the_binary_under_test(tmp_path):
        yield


def from_wheel(world: World, wheel: Path) -> Path:
    environment = world.home / "venv"
    world.run(sys.executable, "-m", "venv", environment)
    world.run(environment / "bin/pip", "install", wheel)
    return environment / "bin/toolsift"


def from_git(world: World) -> Path:
    root = world.home / "cargo"
    world.run(
        "cargo", "install", "--git", ROOT.as_uri(), "--locked", "--debug", "--root", root, *SHARED_TARGET, "toolsift"
    )
    return root / "bin/toolsift"


def from_npm(world: World) -> Path:
    """In a folder like the one that npx uses."""
    tarballs, cache = world.home / "tarballs", world.home / "_npx/1"
    platform = world.run("node", "-p", "`${process.platform}-${process.arch}`").strip()
    world.run(sys.executable, ROOT / "npm/pack.py", tarballs, f"{platform}={TOOLSIFT}")
    world.run("npm", "install", "--offline", "--ignore-scripts", "--prefix", cache, *tarballs.iterdir(), cwd=world.home)
    return cache / "node_modules/.bin/toolsift"


def elf(loader: str | None) -> bytes:
    """The smallest executable for this processor that names `loader`, or that is static."""
    path = f"{loader}\0".encode()
    machine = Path(sys.executable).read_bytes()[18:20]
    header = struct.pack("<16sH2sIQQQIHHHHHH", b"\x7fELF\x02\x01\x01", 2, machine, 1, 0, 64, 0, 0, 64, 56, 1, 0, 0, 0)
    return header + struct.pack("<IIQQQQQQ", 3 if loader else 1, 4, 120, 0, 0, len(path), len(path), 1) + path


def pack_for_npm(world: World, binaries: dict[str, bytes]) -> dict[str, Any]:
    """Packs into the folder `tarballs`, and gives each package's manifest by its name."""
    for platform, content in binaries.items():
        (world.home / platform).write_bytes(content)
        (world.home / platform).chmod(0o755)
    tarballs = world.home / "tarballs"
    world.run(sys.executable, ROOT / "npm/pack.py", tarballs, *(f"{name}={world.home / name}" for name in binaries))
    manifests = {}
    for tarball in tarballs.iterdir():
        with tarfile.open(tarball) as archive:
            manifest = json.load(archive.extractfile("package/package.json"))
        manifests[manifest["name"]] = manifest
    return manifests


def test_npm_packages_are_scoped_and_ready_for_a_trusted_publisher(world: World) -> None:
    world.env["GITHUB_REPOSITORY"] = "someone/toolsift"
    manifests = pack_for_npm(world, {"darwin-arm64": b"", "win32-x64": b""})
    for manifest in manifests.values():
        assert manifest["repository"]["url"] == "git+https://github.com/someone/toolsift.git"
        assert manifest["publishConfig"] == {"access": "public"} and "libc" not in manifest
    launcher = manifests.pop("toolsift")
    assert manifests.keys() == {"@toolsift/darwin-arm64", "@toolsift/win32-x64"}
    assert launcher["optionalDependencies"] == dict.fromkeys(manifests, launcher["version"])


def test_a_linux_package_names_the_libc_that_its_binary_loads(world: World) -> None:
    binaries = {
        "linux-x64": Path("/bin/sh").read_bytes(),
        "linux-arm64": elf("/lib/ld-musl-aarch64.so.1"),
        "linux-riscv64": elf(None),
    }
    manifests = pack_for_npm(world, binaries)
    assert [manifests[f"@toolsift/{name}"].get("libc") for name in binaries] == [["glibc"], ["musl"], None]


def test_the_launcher_runs_its_platforms_package_or_says_why_it_cannot(world: World) -> None:
    platform = world.run("node", "-p", "`${process.platform}-${process.arch}`").strip()
    pack_for_npm(world, {platform: Path("/bin/sh").read_bytes()})
    project = world.home / "project"
    tarballs = (world.home / "tarballs").iterdir()
    world.run("npm", "install", "--offline", "--ignore-scripts", "--prefix", project, *tarballs, cwd=world.home)
    assert world.run("npx", "--offline", "toolsift", "-c", "echo ran", cwd=project) == "ran\n"

    def complaint() -> str:
        launcher = project / "node_modules/.bin/toolsift"
        done = subprocess.run([launcher], env=world.env, capture_output=True, text=True, check=False)
        assert done.returncode == 1
        return done.stderr

    binary = project / f"node_modules/@toolsift/{platform}/toolsift"
    binary.write_bytes(elf("/lib/no-such-loader.so"))
    assert "need glibc" in complaint()
    shutil.rmtree(binary.parent)
    assert f"@toolsift/{platform} is missing" in complaint()


def test_the_wheel_needs_onnxruntime_only_where_that_has_wheels() -> None:
    [requirement] = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    marker = Requirement(requirement).marker
    mac = {"sys_platform": "darwin", "platform_machine": "arm64", "platform_version": "Darwin Kernel Version 24.1.0"}
    others = [
        {"platform_machine": "x86_64"},
        {"python_version": "3.10"},
        {"platform_version": "Darwin Kernel Version 22.6"},
    ]
    assert marker and [marker.evaluate(mac | other) for other in [{}, *others]] == [True, False, False, False]


def search(world: World, toolsift: Path) -> Any:
    catalog = ROOT / "examples/catalog.json"
    return json.loads(world.run(toolsift, "search", "--json", "--explain", "--catalog", catalog, "is it going to rain"))


@pytest.mark.anyio
@pytest.mark.usefixtures("keep_the_binary_under_test")
@pytest.mark.parametrize("package", ["wheel", "git", "npm"])
async def test_install_then_serve(world: World, package: str, request: pytest.FixtureRequest) -> None:
    if package == "wheel":
        toolsift = from_wheel(world, request.getfixturevalue("wheel"))
    else:
        toolsift = {"git": from_git, "npm": from_npm}[package](world)
    home = world.home / "home"
    (home / ".cursor").mkdir(parents=True)
    (home / ".cursor/mcp.json").write_text(json.dumps({"mcpServers": world.reference_servers()}))
    (home / ".cursor/permissions.json").write_text(json.dumps({"mcpAllowlist": ["filesystem:create_directory"]}))
    world.env = {name: value for name, value in os.environ.items() if not name.startswith(("XDG_", "HF_HOME", "ORT_"))}
    world.env["HOME"] = str(home)
    assert "(built-in engine)" in world.run(toolsift, "install", "cursor")
    shutil.rmtree(world.home / "_npx", ignore_errors=True)

    [entry] = json.loads((home / ".cursor/mcp.json").read_text())["mcpServers"].values()
    variables = [f"{name}={value}" for name, value in entry["env"].items()]
    bare = ["-i", "PATH=/usr/bin:/bin", *variables, entry["command"], *entry["args"]]
    async with Client(StdioServerParameters(command=str(shutil.which("env")), args=bare)) as client:
        found = str(await client.call_tool("search_tools", {"query": "mkdir"}))
        assert "filesystem__create_directory [call_tool]" in found and "degraded" not in found
        arguments = {"path": str(world.files / "made")}
        await client.call_tool("call_tool", {"name": "filesystem__create_directory", "arguments": arguments})
    assert (world.files / "made").is_dir()
    found = search(world, Path(entry["command"]))
    assert found["confident"] and found == search(world, world.home / "kept")
    if package == "wheel":
        # The wheel brings ONNX Runtime for the models that a user names.
        servers = {"time": {"command": str(PYTHON_BIN / "mcp-server-time")}}
        named = {"mcpServers": servers, "toolsift": {"embedding": {"model": "Xenova/all-MiniLM-L6-v2"}}}
        (config := world.home / "named.json").write_text(json.dumps(named))
        status = world.run(toolsift, "status", "--config", config)
        assert "(fastembed engine)" in status
