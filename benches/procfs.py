"""What Linux says about a running process."""

import os
import time
from pathlib import Path


def memory_mib(pid: int, field: str = "VmRSS") -> float:
    """Resident memory, or its peak with `VmHWM`."""
    status = Path(f"/proc/{pid}/status").read_text()
    return int(status.split(f"{field}:")[1].split()[0]) / 1024


def proportional_mib(pid: int) -> float:
    """Resident memory, with each shared page divided among those who share it."""
    return int(Path(f"/proc/{pid}/smaps_rollup").read_text().split("Pss:")[1].split()[0]) / 1024


def cpu_seconds(pid: int) -> float:
    """User and system time of all its threads."""
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def wait_until_idle(pid: int) -> None:
    before = -1.0
    while (now := cpu_seconds(pid)) - before > 0.1:
        before = now
        time.sleep(1)


def wait_for_rechecks(pid: int) -> None:
    """Two seconds after its first request, `serve` starts each server to check its stored tool list."""
    time.sleep(3)
    wait_until_idle(pid)
    time.sleep(1)


def open_files(pid: int) -> int:
    return len(os.listdir(f"/proc/{pid}/fd"))


def children(pid: int) -> list[int]:
    """Direct children, zombies included."""
    found = []
    for stat in Path("/proc").glob("[0-9]*/stat"):
        try:
            if int(stat.read_text().rpartition(")")[2].split()[1]) == pid:
                found.append(int(stat.parent.name))
        except OSError:
            continue  # It ended meanwhile.
    return found


def family(pid: int) -> list[int]:
    """The process and all of its descendants."""
    return [pid, *(descendant for child in children(pid) for descendant in family(child))]


def command_line(pid: int) -> list[str]:
    """Empty for a process that has ended."""
    try:
        return Path(f"/proc/{pid}/cmdline").read_text().split("\0")[:-1]
    except OSError:
        return []
