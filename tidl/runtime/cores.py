"""How many cores the process may use, and how a Session shares them out."""

from __future__ import annotations

import math
import os
from dataclasses import dataclass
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


@dataclass(frozen=True)
class Shares:
    devices: int
    threads: int
    """For a frame that runs by itself."""
    device_threads: int
    """For each of several frames that run at once."""


def share_cores(devices: int | None, threads: int | None) -> Shares:
    cores = usable_cores()
    if threads is not None:
        return Shares(devices or max(1, cores // threads), threads, threads)
    if devices is not None:
        threads = max(1, min(cores // devices, _MOST_THREADS_BY_DEFAULT))
        return Shares(devices, threads, threads)
    # A frame gets done soonest on every core, and a stream with a frame on each.
    return Shares(cores, min(cores, _MOST_THREADS_BY_DEFAULT), 1)
