"""TI's `ExecutionObject`."""

from __future__ import annotations

from collections.abc import Sequence

from tidl.ti.frame_processor import NANOSECONDS_PER_MS, FrameProcessor
from tidl.ti.stage import Observation, Stage


class ExecutionObject(FrameProcessor):
    """One layer group on one device thread, which lives as long as this or its executor does.

    Times and layer outputs are those of its last frame that was waited for, here or in a pipeline.
    """

    _trace_name = "ExecutionObject"

    def __init__(self, stage: Stage) -> None:
        if not isinstance(stage, Stage):
            raise TypeError("an ExecutionObject comes from an Executor; use executor.at(index)")
        self._stage = stage
        super().__init__([stage], stage.log_label)

    def get_layers_group_id(self) -> int:
        return self._stage.group

    def get_process_cycles(self) -> int:
        """The device's time for the last frame, at one cycle to the nanosecond."""
        times = self._stage.pool.devices.times
        return times["ended"] - times["began"]

    def get_process_time_in_ms(self) -> float:
        """The device's time for the last frame."""
        return self.get_process_cycles() / NANOSECONDS_PER_MS

    def get_host_process_time_in_ms(self) -> float:
        """Copying in, the time from dispatch to completion, and copying out."""
        times = self._stage.pool.devices.times
        span = times["left"] - times["queued"] + self._job.copying_nanoseconds
        return span / NANOSECONDS_PER_MS

    def __repr__(self) -> str:
        return f"<ExecutionObject: group {self._stage.group} on {self._stage.name}>"

    def _observations(self) -> Sequence[Observation | None]:
        return [self._stage.pool.devices.observation]
