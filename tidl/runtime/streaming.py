"""Keeps a Session's devices fed, and gives their results in order."""

from __future__ import annotations

from collections import deque
from collections.abc import Generator, Iterator

from tidl._core.exec.device_arrays import ArraysJob
from tidl._core.platform import clock
from tidl.graph.errors import out_of_memory
from tidl.runtime.outputs import Outputs
from tidl.runtime.plans import OtherSize, Plan, Plans

# Frames in flight for each device. Two hide the caller's work. Short frames need more, so that
# the caller, who shares a core with some device, wakes once for a whole batch.
_SHALLOWEST = 2
_DEEPEST = 16
_QUEUED_NANOSECONDS = 1_000_000
# The queue deepens by one for this many results, so a short stream reads little ahead.
_RESULTS_PER_STEP = 8


def stream_through(
    plans: Plans, device_count: int, frames: Iterator[object]
) -> Generator[Outputs, None, None]:
    """Each size has its own devices. A plan is held while any of its frames is in flight."""
    flying: deque[ArraysJob] = deque()
    flown_by: deque[Plan] = deque()
    plan = plans.first
    # Only the latest frame's plan has any.
    idle: list[ArraysJob] = []

    def start(frame: object) -> ArraysJob:
        if not idle:
            frame = plan.mend_inputs(frame)
            idle.append(ArraysJob(plan.pool(device_count).devices, plan.ports))
        idle[-1].start(frame)
        return idle.pop()

    depth = shallowest = _SHALLOWEST * device_count
    results = reading = computing = 0
    problem: Exception | None = None
    has_more = True
    try:
        while has_more or flying:
            # Devices are fed first, unless the source is the slower: results would lag behind it.
            is_overdue = reading > computing and flying and flying[0].is_done()
            if has_more and len(flying) < depth and not is_overdue:
                try:
                    asked = clock()
                    frame = next(frames)
                    reading = clock() - asked
                    try:
                        flying.append(start(frame))
                    except OtherSize as other:
                        idle.clear()
                        plan = plans.fitting(other.arrays)
                        flying.append(start(other.arrays))
                    flown_by.append(plan)
                except StopIteration:
                    has_more = False
                except MemoryError as error:
                    has_more, problem = False, out_of_memory("a frame in flight", error)
                except Exception as error:
                    # The frames before it are owed their results first.
                    has_more, problem = False, error
                if not flying or not flying[0].is_done():
                    continue
            elif depth > shallowest and not flying[0].is_done():
                flying[len(flying) // 2].doze(_QUEUED_NANOSECONDS)
            outputs = flying[0].wait()
            job = flying.popleft()
            if flown_by.popleft() is plan:
                idle.append(job)
            results, computing = results + 1, job.busy_nanoseconds
            if results % _RESULTS_PER_STEP == 0:
                each = min(_DEEPEST, _QUEUED_NANOSECONDS // (computing + 1))
                depth = max(shallowest, min(depth + 1, each * device_count))
            yield outputs
    finally:
        for job in flying:
            job.cancel()
    if problem is not None:
        raise problem
