"""The memory and the cores that this process may use. In a container or a Slurm job they are not the machine's."""

import math
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

_GROUPS, _ROOT = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")


def _folders(controller: str) -> Iterator[Path]:
    """This process's control groups, of version 1 or 2, and all above them."""
    for line in _GROUPS.read_text().splitlines() if _GROUPS.exists() else ():
        _, controllers, group = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            own = _ROOT / controllers / group.lstrip("/")
            yield from (folder for folder in (own, *own.parents) if folder.is_relative_to(_ROOT))


def _numbers(folder: Path, *files: str) -> list[int]:
    """Nothing if a file is absent, or sets no limit."""
    with suppress(OSError, ValueError):
        found = [int(word) for name in files for word in (folder / name).read_text().split()]
        return found if min(found) > 0 else []
    return []


def memory_limit() -> int | None:
    names = ("memory.max", "memory.limit_in_bytes")
    limits = [limit for folder in _folders("memory") for name in names for limit in _numbers(folder, name)]
    return min(limits, default=None)


def usable_cores() -> int:
    counts = [len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1]
    for folder in _folders("cpu"):
        if share := _numbers(folder, "cpu.max") or _numbers(folder, "cpu.cfs_quota_us", "cpu.cfs_period_us"):
            quota, period = share
            counts.append(math.ceil(quota / period))
    return min(counts)
