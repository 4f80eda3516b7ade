"""Starts and stops a private sidecar, from the binary that was installed with this package."""

import importlib.metadata
import json
import logging
import os
import subprocess
import sys
import threading
import weakref
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import IO

from ._http import Address
from ._types import ToolsiftError

logger = logging.getLogger("toolsift")

# A sidecar that is told to stop has this many seconds to finish its calls before it is killed.
STOP_SECONDS = 5


def binary_candidates() -> Iterator[Path]:
    name = "toolsift.exe" if sys.platform == "win32" else "toolsift"
    site = Path(__file__).parent.parent
    # `pip install --target` moves the scripts here, and leaves a wrong path in its record.
    yield site / "bin" / name
    # The installer's record is right for a virtual environment, for --user and for a system-wide installation.
    for distribution in importlib.metadata.distributions(name="toolsift", path=[str(site), *sys.path]):
        yield from (Path(file.locate()).resolve() for file in distribution.files or () if file.name == name)


def find_binary() -> Path:
    for candidate in binary_candidates():
        if candidate.is_file():
            return candidate
    raise ToolsiftError("the toolsift binary of this package is missing; reinstall the package, or set TOOLSIFT_URL")


def forward_log(stream: IO[str], last_lines: deque[str]) -> None:
    with stream:
        for line in stream:
            last_lines.append(line)
            logger.warning("%s", line.rstrip())


def stop(process: "subprocess.Popen[str]") -> None:
    assert process.stdin
    # The sidecar is told only once, because a second signal would cut its calls off.
    if sys.platform == "win32":
        process.stdin.close()
    else:
        # A forked copy of Python may still hold the other end of stdin open.
        process.terminate()
    try:
        process.wait(STOP_SECONDS)
    except subprocess.TimeoutExpired:
        process.kill()
        process.wait()
    process.stdin.close()


def spawn(arguments: Sequence[str]) -> "subprocess.Popen[str]":
    # Ctrl-C goes to a whole process group or console, so the sidecar gets its own.
    flags = 0
    if sys.platform == "win32":
        flags = subprocess.CREATE_NEW_PROCESS_GROUP | subprocess.CREATE_NO_WINDOW
    try:
        return subprocess.Popen(
            [str(find_binary()), "serve", "--private", *arguments],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            encoding="utf-8",
            errors="replace",
            env={"TOOLSIFT_LOG": "warn", **os.environ},
            start_new_session=True,
            creationflags=flags,
        )
    except OSError as error:
        raise ToolsiftError(f"the sidecar did not start: {error}") from error


class SidecarProcess:
    """One `toolsift serve --private`. It exits when its stdin closes, so it never outlives Python."""

    def __init__(self, arguments: Sequence[str]) -> None:
        self._process = process = spawn(arguments)
        # The finalizer also runs when this object is collected, and when Python exits.
        self.stop = weakref.finalize(self, stop, process)
        assert process.stdout
        last_lines: deque[str] = deque(maxlen=20)
        log = threading.Thread(target=forward_log, args=(process.stderr, last_lines), name="toolsift", daemon=True)
        log.start()
        with process.stdout:
            greeting = process.stdout.readline()
        if not greeting:
            self.stop()
            log.join(STOP_SECONDS)
            reason = "".join(last_lines).strip() or f"it exited with status {process.returncode}"
            raise ToolsiftError(f"the sidecar did not start: {reason}")
        fields = json.loads(greeting)
        self.address = Address(fields["url"], fields["token"])

    def has_exited(self, within_seconds: float = 0) -> bool:
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(within_seconds)
        return self._process.returncode is not None
