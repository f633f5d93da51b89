"""How many cores the process may use, and how a Session shares them out."""

from __future__ import annotations

import math
import os
import sys
from pathlib import Path

from tidl._core.platform import fast_cores

_QUOTA_FILE = Path("/sys/fs/cgroup/cpu.max")
_CPUS = Path("/sys/devices/system/cpu")
# Arm's little cores have a third to a half of the big ones' capacity, and middle cores far more.
_LEAST_CAPACITY = 0.6
# Past this, one frame's layers are too short to keep more threads busy.
_MOST_THREADS_BY_DEFAULT = 8


def _fast_cores() -> int:
    """A step waits for its last part and a stream for its oldest frame, so little cores get none.

    Linux moves busy threads to the big cores by itself, while there are enough of those.
    """
    if sys.platform != "linux":
        return fast_cores() or os.cpu_count() or 1
    allowed = os.sched_getaffinity(0)
    try:
        capacities = [int((_CPUS / f"cpu{cpu}/cpu_capacity").read_bytes()) for cpu in allowed]
    except (OSError, ValueError):
        return len(allowed)
    least = _LEAST_CAPACITY * max(capacities)
    return sum(capacity >= least for capacity in capacities)


def usable_cores() -> int:
    """The fast cores in the process's CPU affinity, capped by its container's quota."""
    cores = _fast_cores()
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
