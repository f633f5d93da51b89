"""Starts frames on the devices of the plan that fits them."""

from __future__ import annotations

from typing import NamedTuple

from tidl._core.exec.device_arrays import ArraysJob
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


class Flight(NamedTuple):
    """It holds its plan, whose devices would otherwise end once other sizes displace it."""

    job: ArraysJob
    plan: Plan
    idle: list[ArraysJob]


class Launcher:
    """One stream's jobs. One thread may start them while another lands them."""

    def __init__(self, plans: Plans, device_count: int) -> None:
        self.plans, self._device_count = plans, device_count
        self._plan = plans.first
        self._idle: list[ArraysJob] = []
        self._results = self.computing = 0
        self.depth = self._shallowest = _SHALLOWEST * device_count

    def start(self, frame: object) -> Flight:
        try:
            try:
                return self._start(frame)
            except OtherSize as other:
                self._plan, self._idle = self.plans.fitting(other.arrays), []
                return self._start(other.arrays)
        except MemoryError as error:
            raise out_of_memory("a frame in flight", error) from error

    def land(self, flight: Flight) -> Outputs:
        outputs: Outputs = flight.job.wait()
        self._results, self.computing = self._results + 1, flight.job.busy_nanoseconds
        flight.idle.append(flight.job)
        if self._results % _RESULTS_PER_STEP == 0:
            each = min(_DEEPEST, _QUEUED_NANOSECONDS // (self.computing + 1))
            self.depth = max(self._shallowest, min(self.depth + 1, each * self._device_count))
        return outputs

    def await_batch(self, middle: Flight) -> None:
        if self.depth > self._shallowest:
            middle.job.doze(_QUEUED_NANOSECONDS)

    def _start(self, frame: object) -> Flight:
        plan, idle = self._plan, self._idle
        if idle:
            job = idle.pop()
        else:
            frame = plan.mend_inputs(frame)
            job = ArraysJob(plan.pool(self._device_count).devices, plan.ports)
        job.start(frame)
        return Flight(job, plan, idle)
