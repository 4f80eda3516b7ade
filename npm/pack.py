"""Packs npm tarballs: one for each binary that is given, and the launcher that depends on them."""

import argparse
import json
import os
import shutil
import struct
import subprocess
import tempfile
import tomllib
from pathlib import Path
from typing import Any

ROOT = Path(__file__).parent.parent
# Anyone may register an unscoped name, such as that of a platform that has no package yet.
SCOPE = "@toolsift"
PT_INTERP = 3


def libc_of(binary: Path) -> str | None:
    """The C library that a Linux binary loads, in npm's words. A static binary loads none."""
    data = binary.read_bytes()
    if not data.startswith(b"\x7fELF\x02\x01"):
        return "musl" if b"/ld-musl-" in data else "glibc"
    table, entry_size, count = struct.unpack_from("<Q14xHH", data, 32)
    for position in range(count):
        kind, offset, size = struct.unpack_from("<I4xQ16xQ", data, table + position * entry_size)
        if kind == PT_INTERP:
            return "musl" if b"musl" in data[offset : offset + size] else "glibc"
    return None


def common_fields() -> dict[str, Any]:
    fields = {
        "version": tomllib.loads((ROOT / "Cargo.toml").read_text())["workspace"]["package"]["version"],
        "description": tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["description"],
        "license": "MIT",
        "publishConfig": {"access": "public"},
    }
    # npm refuses a trusted publisher's package unless it names the repository that built it.
    if repository := os.environ.get("GITHUB_REPOSITORY"):
        fields["repository"] = {"type": "git", "url": f"git+https://github.com/{repository}.git"}
    return fields


def pack(manifest: dict[str, Any], files: dict[str, Path], out: Path) -> None:
    with tempfile.TemporaryDirectory() as folder:
        for name, source in {**files, "LICENSE": ROOT / "LICENSE"}.items():
            shutil.copy(source, Path(folder, name))
        Path(folder, "package.json").write_text(json.dumps(manifest, indent=2))
        subprocess.run(["npm", "pack", "--silent", "--pack-destination", out.resolve()], cwd=folder, check=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path, help="the folder for the tarballs")
    parser.add_argument(
        "binaries", nargs="+", metavar="OS-CPU=PATH", help="in Node's names, as in darwin-arm64=toolsift"
    )
    args = parser.parse_args()
    args.out.mkdir(parents=True, exist_ok=True)
    common = common_fields()
    platforms = dict(binary.split("=", 1) for binary in args.binaries)
    for platform, path in platforms.items():
        system, cpu = platform.split("-")
        manifest = {"name": f"{SCOPE}/{platform}", **common, "os": [system], "cpu": [cpu], "preferUnplugged": True}
        if system == "linux" and (libc := libc_of(Path(path))):
            manifest["libc"] = [libc]
        pack(manifest, {"toolsift.exe" if system == "win32" else "toolsift": Path(path)}, args.out)
    launcher = {
        "name": "toolsift",
        **common,
        "type": "module",
        "bin": {"toolsift": "toolsift.js"},
        "optionalDependencies": {f"{SCOPE}/{platform}": common["version"] for platform in platforms},
    }
    pack(launcher, {"toolsift.js": ROOT / "npm/toolsift.js", "README.md": ROOT / "README.md"}, args.out)


if __name__ == "__main__":
    main()
