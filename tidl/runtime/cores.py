"""How many cores the process may use, and how a Session shares them out."""

from __future__ import annotations

import math
import os
from pathlib import Path

_QUOTA_FILE = Path("/sys/fs/cgroup/cpu.max")
# Past this, one frame's layers are too short to keep more threads busy.
_MOST_THREADS_BY_DEFAULT = 8


def usable_cores() -> int:
    """The process's CPU affinity, capped by its container's quota."""
    cores = len(os.sched_getaffinity(0))
    try:
        quota, period = map(int, _QUOTA_FILE.read_text().split())
    except (OSError, ValueError):
        return cores
    return min(cores, math.ceil(quota / period))


def share_cores(devices: int | None, threads: int | None) -> tuple[int, int, int]:
    """The devices, the threads for a frame that runs alone, and those for each of several."""
    cores = usable_cores()
    if threads is not None:
        return devices or max(1, cores // threads), threads, threads
    if devices is not None:
        threads = max(1, min(cores // devices, _MOST_THREADS_BY_DEFAULT))
        return devices, threads, threads
    # A frame gets done soonest on every core, and a stream with a frame on each.
    return cores, min(cores, _MOST_THREADS_BY_DEFAULT), 1
