"""How many cores and how much memory this process may use, container limits included."""

import math
import os
import sys
from collections.abc import Iterator
from pathlib import Path

import psutil

CGROUPS = Path("/sys/fs/cgroup")
MEMBERSHIP = Path("/proc/self/cgroup")


def usable_cores() -> int:
    """Return the cores of the affinity mask and the quota, shared among local `torchrun` ranks."""
    cores = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
    for group in _groups("cpu"):
        quota = _numbers(group, "cpu.max") or _numbers(
            group, "cpu.cfs_quota_us", "cpu.cfs_period_us"
        )
        if len(quota) == 2:
            cores = min(cores, math.ceil(quota[0] / quota[1]))
    return max(cores // int(os.environ.get("LOCAL_WORLD_SIZE", 1)), 1)


def free_memory() -> int:
    """Return the bytes that can be taken without swapping or passing a limit."""
    free = psutil.virtual_memory().available
    for group in _groups("memory"):
        use = _numbers(group, "memory.max", "memory.current") or _numbers(
            group, "memory.limit_in_bytes", "memory.usage_in_bytes"
        )
        if len(use) == 2:
            stat = dict(line.split() for line in _read(group / "memory.stat").splitlines())
            reclaimable = int(stat.get("total_inactive_file", stat.get("inactive_file", 0)))
            free = min(free, use[0] - use[1] + reclaimable)
    if sys.platform == "linux":
        process = psutil.Process()
        address_space, _ = process.rlimit(psutil.RLIMIT_AS)
        if address_space != psutil.RLIM_INFINITY:
            free = min(free, address_space - process.memory_info().vms)
    return max(free, 0)


def _groups(controller: str) -> Iterator[Path]:
    """Yield the folders of this process's control group and of those above it."""
    for line in _read(MEMBERSHIP).splitlines():
        _, controllers, path = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            group = Path(path.lstrip("/"))
            yield from (CGROUPS / controllers / each for each in (group, *group.parents))


def _numbers(group: Path, *names: str) -> list[int]:
    """Return the numbers in these files. "max" and -1, which mean no limit, are left out."""
    return [int(word) for name in names for word in _read(group / name).split() if word.isdigit()]


def _read(path: Path) -> str:
    try:
        return path.read_text()
    except OSError:
        return ""
