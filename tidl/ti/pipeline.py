"""TI's `ExecutionObjectPipeline`."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from itertools import pairwise
from typing import TYPE_CHECKING

from tidl.graph.errors import require
from tidl.graph.tensor import Tensor
from tidl.graph.text import sides
from tidl.ti.execution_object import ExecutionObject
from tidl.ti.frame_processor import NANOSECONDS_PER_MS, FrameProcessor
from tidl.ti.indexing import checked_index
from tidl.ti.stage import Observation, Stage
from tidl.ti.timestamps import Stamps

if TYPE_CHECKING:
    from tidl._core.exec.device import Times


class ExecutionObjectPipeline(FrameProcessor):
    """Carries one frame at a time through consecutive layer groups.

    Pipelines may share ExecutionObjects. Two over the same ones double-buffer them.
    """

    _trace_name = "ExecutionObjectPipeline"

    def __init__(self, eos: Iterable[ExecutionObject]) -> None:
        stages = []
        for eo in eos:
            if not isinstance(eo, ExecutionObject):
                raise TypeError(f"a pipeline takes a list of ExecutionObjects, but got {eo!r}")
            stages.append(eo._stage)
        require(bool(stages), "a pipeline needs at least one ExecutionObject")
        for earlier, later in pairwise(stages):
            require(
                later.group == earlier.group + 1,
                "Non-consecutive layersGroupIds in ExecutionObjectPipeline: "
                f"the groups are {[stage.group for stage in stages]}, but must rise by one",
            )
            _check_hand_over(earlier, later)
        super().__init__(stages, ("EOP", ""))

    def get_num_execution_objects(self) -> int:
        return len(self._stages)

    def get_process_time_in_ms(self, stage: int | None = None) -> float:
        """The devices' time for the last frame: in one stage, or in all together."""
        spans = (times["ended"] - times["began"] for times in self._times(stage))
        return sum(spans) / NANOSECONDS_PER_MS

    def get_host_process_time_in_ms(self, stage: int | None = None) -> float:
        """From the last frame's dispatch to its completion: of one stage, or of them all."""
        times = self._times(stage)
        return (times[-1]["left"] - times[0]["queued"]) / NANOSECONDS_PER_MS

    def __repr__(self) -> str:
        return f"<ExecutionObjectPipeline: {self.get_device_name()}>"

    def _times(self, stage: int | None) -> list[Times]:
        times = self._job.times()
        return times if stage is None else [times[checked_index(stage, len(times), "stage")]]

    def _observations(self) -> Sequence[Observation | None]:
        return self._job.observations

    def _stage_stamps(self) -> Stamps:
        stamps, every = {}, self._job.times()
        next_starts = [times["queued"] for times in every[1:]] + [every[-1]["left"]]
        for stage, times, next_start in zip(self._stages, every, next_starts, strict=True):
            name, device = stage.log_label
            stamps[f"{name}:PFSA"] = (times["queued"], times["queued"], device)
            stamps[f"{name}:PFW"] = (times["ended"], times["left"], "")
            stamps["EOP:RAN"] = (times["ended"], next_start, "")
        return stamps


def _check_hand_over(earlier: Stage, later: Stage) -> None:
    given, wanted = earlier.program.network.outputs, later.program.network.inputs
    require(
        given == wanted,
        f"group {earlier.group} gives {_listed(given)}, but group {later.group} takes "
        f"{_listed(wanted)}; use one network and one layer map for both, and let no tensor "
        "skip a group",
    )


def _listed(tensors: Sequence[Tensor]) -> str:
    return ", ".join(
        f"{tensor.name!r} ({tensor.dtype} {sides(tensor.shape)}"
        + (f", scale {tensor.scale:.6g})" if tensor.scale else ")")
        for tensor in tensors
    )
