"""What an ExecutionObject and a pipeline have in common: one frame at a time, through stages."""

from __future__ import annotations

import operator
import os
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence

from tidl._core.exec.buffer import Buffer
from tidl._core.exec.device_bytes import BytesJob
from tidl._core.platform import clock
from tidl.graph.errors import TidlError, allocating, require
from tidl.ti import timestamps, tracing
from tidl.ti.buffers import ArgInfo
from tidl.ti.layer_output import LayerDumps, LayerOutput, Values
from tidl.ti.stage import Observation, Stage

NANOSECONDS_PER_MS = 1e6


class FrameProcessor(ABC):
    _trace_name: str

    def __init__(self, stages: Sequence[Stage], log_label: tuple[str, str]) -> None:
        self._stages = tuple(stages)
        self._log_label = log_label
        with allocating(f"a frame on {self.get_device_name()}"):
            route = [stage.pool.devices for stage in stages]
            self._job = BytesJob(route, stages[-1].output_sizes())
        self._buffers: tuple[ArgInfo, ArgInfo] | None = None
        self._frame_index = 0
        self._stamps: timestamps.Stamps | None = None

    def get_input_buffer(self) -> ArgInfo:
        return self._attached()[0]

    def get_output_buffer(self) -> ArgInfo:
        return self._attached()[1]

    def get_input_buffer_size_in_bytes(self) -> int:
        return self._job.input_size

    def get_output_buffer_size_in_bytes(self) -> int:
        return self._job.output_size

    def set_input_output_buffer(self, input: ArgInfo, output: ArgInfo) -> None:
        """A frame in flight still goes to the output buffer that it was started with."""
        sides = (("input", input, self._job.input_size), ("output", output, self._job.output_size))
        for side, buffer, needed in sides:
            if not isinstance(buffer, ArgInfo):
                raise TypeError(f"the {side} must be an ArgInfo, not {type(buffer).__name__}")
            require(
                buffer.size() >= needed,
                f"the {side} buffer has {buffer.size()} bytes, "
                f"but {self.get_device_name()} needs {needed}",
            )
        self._buffers = (input, output)

    def set_frame_index(self, idx: int) -> None:
        """Your own number for the next frame. It also picks a slot in the timestamp log."""
        self._frame_index = operator.index(idx)

    def get_frame_index(self) -> int:
        return self._frame_index

    def get_device_name(self) -> str:
        """Such as "EVE0", or "EVE0+DSP1" for a pipeline."""
        return "+".join(stage.name for stage in self._stages)

    def process_frame_start_async(self) -> bool:
        """Copy the input and queue it. Blocks while the first device holds two frames."""
        source, target = self._buffers or self._attached()
        if self._job.outstanding:
            raise self._busy()
        if tracing.enabled or timestamps.log is not None:
            self._start_and_record(source, target)
        elif not self._job.start(source, target):
            raise self._busy()
        return True

    def process_frame_wait(self) -> bool:
        """Block until the output buffer is filled. False at once if no frame is outstanding."""
        if tracing.enabled or self._stamps is not None:
            return self._wait_and_record()
        return self._job.wait()

    def write_layer_outputs_to_file(
        self, filename_prefix: str | os.PathLike[str] = "trace_dump_"
    ) -> None:
        """Write a .bin and an .info file for each layer's output, if layer dumps are enabled."""
        prefix = os.fsdecode(filename_prefix)
        for dumps, values in self._dumps():
            dumps.write(values, prefix)

    def get_output_from_layer(self, layer_index: int, output_index: int = 0) -> LayerOutput | None:
        """None without layer dumps, for a data layer, or for a layer that runs elsewhere."""
        found = (dumps.output(values, layer_index, output_index) for dumps, values in self._dumps())
        return next(filter(None, found), None)

    def get_outputs_from_all_layers(self) -> list[LayerOutput]:
        return [output for dumps, values in self._dumps() for output in dumps.outputs(values)]

    @abstractmethod
    def _observations(self) -> Sequence[Observation | None]:
        """For each stage, of the last frame that was waited for."""

    def _stage_stamps(self) -> timestamps.Stamps:
        """What happened to the last frame between the caller's start and wait."""
        return {}

    def _dumps(self) -> Iterator[tuple[LayerDumps, Values]]:
        for stage, observation in zip(self._stages, self._observations(), strict=True):
            if stage.dumps is None:
                continue
            if observation is None:
                raise TidlError(
                    f"{self.get_device_name()} has no layer outputs yet; start a frame and wait"
                )
            yield stage.dumps, observation.tensors

    def _attached(self) -> tuple[ArgInfo, ArgInfo]:
        if self._buffers is None:
            raise TidlError(
                f"{self.get_device_name()} has no buffers; "
                "call allocate_memory or set_input_output_buffer first"
            )
        return self._buffers

    def _busy(self) -> TidlError:
        return TidlError(
            f"{self.get_device_name()} already has a frame outstanding; "
            "call process_frame_wait before starting another"
        )

    def _start_and_record(self, source: ArgInfo, target: ArgInfo) -> None:
        began = clock()
        stamps = timestamps.log.stamps_for(self._frame_index) if timestamps.log else None
        with tracing.traced(f"{self._trace_name}::ProcessFrameStartAsync()"):
            tracing.trace(f"\tdispatch frame {self._frame_index} to {self.get_device_name()}")
            if not self._job.start(source, target):
                raise self._busy()
        if stamps is not None:
            name, device = self._log_label
            stamps[f"{name}:PFSA"] = (began, clock(), device)
        self._stamps = stamps

    def _wait_and_record(self) -> bool:
        if not self._job.outstanding:
            return False
        began = clock()
        with tracing.traced(f"{self._trace_name}::ProcessFrameWait()"):
            tracing.trace(f"\twait for frame {self._frame_index} on {self.get_device_name()}")
            landed = self._job.wait()
        if self._stamps is not None:
            self._stamps[f"{self._log_label[0]}:PFW"] = (began, clock(), "")
            self._stamps.update(self._stage_stamps())
        return landed


def _members(objs: Iterable[FrameProcessor]) -> list[FrameProcessor]:
    members = list(objs)
    for member in members:
        if not isinstance(member, FrameProcessor):
            raise TypeError(f"expected ExecutionObjects or pipelines of them, not {member!r}")
    return members


def allocate_memory(objs: Iterable[FrameProcessor]) -> None:
    """Give each ExecutionObject or pipeline its own zeroed input and output buffer."""
    for member in _members(objs):
        with allocating("the input and output buffers"):
            member._buffers = (
                ArgInfo(Buffer(member.get_input_buffer_size_in_bytes())),
                ArgInfo(Buffer(member.get_output_buffer_size_in_bytes())),
            )


def free_memory(objs: Iterable[FrameProcessor]) -> None:
    """Detach the buffers. Their memory goes when the last view of it does."""
    for member in _members(objs):
        member._buffers = None
