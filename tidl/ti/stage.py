"""One layer group on one device: what an ExecutionObject is, and what pipelines share."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial

from tidl._core.exec.workspace import Workspace
from tidl.backends.plan.program import Program
from tidl.backends.udl.binding import BoundWorkspace
from tidl.backends.udl.interface import UDLBundle
from tidl.graph.tensor import Array
from tidl.runtime.devices import DevicePool
from tidl.ti.groups import board_tensors
from tidl.ti.layer_output import LayerDumps
from tidl.ti.soc import DeviceType

_CONTEXTS = 2


@dataclass(frozen=True)
class Observation:
    """What a device copied after a frame, before the next one overwrote it."""

    tensors: Mapping[str, Array]
    """Every tensor of the group, with layer dumps."""
    step_stamps: list[int]
    """`Workspace.step_stamps`, after `Stage.time_steps`."""


class Stage:
    def __init__(
        self,
        program: Program,
        udl: UDLBundle | None,
        dumps: LayerDumps | None,
        group: int,
        device: tuple[DeviceType, int],
    ) -> None:
        device_type, index = device
        self.program, self.dumps, self.group = program, dumps, group
        self.name = f"{device_type.name}{index}"
        self.log_label = ("EO1" if group == 1 else "EO2", f",{int(device_type)},{index}")
        self.pool = DevicePool(partial(BoundWorkspace, program, udl), 1, _CONTEXTS, self.name)
        if dumps is not None:
            self._observe()

    def output_sizes(self) -> list[int]:
        """Of a TI network's outputs, the caller gets the first region of interest alone."""
        recorded = board_tensors(self.program.network)
        return [
            math.prod(recorded[tensor.name].dims[1:]) if tensor.name in recorded else tensor.nbytes
            for tensor in self.program.network.outputs
        ]

    def time_steps(self) -> None:
        """Put each later frame's step stamps in its observation. None may be in flight."""
        self.pool.workspaces[0].timed = True
        self._observe()

    def _observe(self) -> None:
        # The thread must not refer to this stage, which could then never be dropped.
        workspace, keeps_tensors = self.pool.workspaces[0], self.dumps is not None
        self.pool.devices.observe(partial(_observation, self.program, workspace, keeps_tensors))


def _observation(program: Program, workspace: Workspace, keeps_tensors: bool) -> Observation:
    tensors = {}
    if keeps_tensors:
        network = program.network
        computed = (*network.input_names, *network.producers)
        tensors = {**network.constants} | {name: program.read(workspace, name) for name in computed}
    return Observation(tensors, workspace.step_stamps() if workspace.timed else [])
