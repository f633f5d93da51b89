"""A network compiled once, to be run by any number of workspaces."""

from __future__ import annotations

import copy
from typing import NamedTuple

import numpy as np

from tidl._core.exec.buffer import Buffer
from tidl._core.exec.kernel import Kernel
from tidl._core.exec.workspace import Workspace
from tidl.backends.acc.lowering import lower_to_kernels
from tidl.backends.plan.attention import fuse_attention
from tidl.backends.plan.builder import Declined, PlanBuilder, edge_view
from tidl.backends.plan.dead_channels import settle_dead_channels
from tidl.backends.plan.fast_math import use_cheapest_rounding
from tidl.backends.plan.machine import Machine, WeightStore
from tidl.backends.plan.norms import fuse_norms
from tidl.backends.plan.placement import (
    Placement,
    as_the_user_sees,
    owner,
    refuse_unplaced,
    warn_of_slow_fallbacks,
)
from tidl.backends.plan.shuffles import untangle_shuffles
from tidl.backends.plan.steps import KernelMaker, UserBinder, plan_arena
from tidl.backends.plan.views import View
from tidl.backends.reference import arena_array, lower_to_numpy
from tidl.backends.settings import CPU_ACC, CPU_REF, Settings
from tidl.backends.udl.lowering import lower_user_layer
from tidl.graph.network import Layer, Network
from tidl.graph.ops import UserDefined
from tidl.graph.tensor import Array, Tensor

_LOWERINGS = {CPU_ACC: lower_to_kernels, CPU_REF: lower_to_numpy}


class Schedule(NamedTuple):
    """All of a program that depends on the size."""

    inputs: tuple[Tensor, ...]
    outputs: tuple[Tensor, ...]
    steps: list[tuple[Kernel | KernelMaker, list[tuple[Array | int, int]]]]
    """Kernels and their operands, as a `Workspace` takes them."""
    arena_bytes: int


class Program:
    """Raises TidlError, naming every such layer, if no listed backend accepts some layers."""

    network: Network
    """The network as compiled: with FastMathEnabled its rounding rules are the cheaper ones.

    It stays at its first size, whichever the schedule is for.
    """
    schedule: Schedule
    placement: tuple[Placement, ...]
    """One for each layer, in order."""
    step_layers: tuple[str, ...]
    """For each step, the layer that it works for. A layer has any number of steps."""

    def __init__(
        self, network: Network, settings: Settings, store: WeightStore | None = None
    ) -> None:
        self.network = network = use_cheapest_rounding(network) if settings.fast_math else network
        self._threads = settings.threads
        machine = Machine(settings.instruction_set, settings.threads, store)
        in_place = settings.backends[0] == CPU_ACC and not settings.keep_tensors
        if in_place:
            network = fuse_attention(fuse_norms(untangle_shuffles(network)))
        if settings.backends[0] == CPU_ACC:
            network = settle_dead_channels(network)
        builder = PlanBuilder(network, machine, fuses=in_place)
        builder.layer = network.layers[0].name if network.layers else ""
        self._kept: dict[str, View] = {}
        if settings.keep_tensors:
            for tensor in network.inputs:
                self._kept[tensor.name] = builder.read(tensor, builder.views(tensor)[0].order)

        placed = [_place(builder, layer, settings.backends) for layer in network.layers]
        self.placement = as_the_user_sees(placed, self.network)
        refuse_unplaced(self.placement, settings.backends)
        for edge, tensor in enumerate(network.outputs, len(network.inputs)):
            if tensor.name in network.producers:
                builder.layer = network.producers[tensor.name].name
            builder.copy(builder.views(tensor)[0], edge_view(tensor, edge))
        if settings.keep_tensors:
            for name in network.producers:
                tensor = network.tensors[name]
                self._kept[name] = builder.read(tensor, builder.views(tensor)[0].order)

        steps, names = builder.steps, {layer.name for layer in self.network.layers}
        self.step_layers = tuple(owner(step.layer, names) for step in steps)
        arena_bytes = plan_arena(steps, reuse=not settings.keep_tensors)
        placed_steps = [(x.kernel, [*map(_operand, (*x.inputs, *x.outputs))]) for x in steps]
        self.schedule = Schedule(network.inputs, network.outputs, placed_steps, arena_bytes)
        machine.is_replaying = True
        warn_of_slow_fallbacks(self.network, self.placement)

    @property
    def arena_bytes(self) -> int:
        return self.schedule.arena_bytes

    @property
    def scratch_bytes(self) -> int:
        """What each thread of a workspace needs beside the arena."""
        return max(x.scratch_bytes for x, _ in self.schedule.steps if isinstance(x, Kernel))

    def following(self, schedule: Schedule, network: Network) -> Program:
        """A program that was planned on a tape, with what the tape gave for one size."""
        program = copy.copy(self)
        program.schedule, program.network = schedule, network
        return program

    def workspace(self, bind: UserBinder | None = None) -> Workspace:
        """A new arena and helper threads. `bind` is called for each user-defined layer in turn."""
        inputs, outputs, steps, arena_bytes = self.schedule
        arena = Buffer(arena_bytes)
        made = [
            (kernel if isinstance(kernel, Kernel) else kernel(memoryview(arena), bind), operands)
            for kernel, operands in steps
        ]
        sizes = [tensor.nbytes for tensor in (*inputs, *outputs)]
        return Workspace(made, arena, sizes, len(inputs), self._threads)

    def read(self, workspace: Workspace, name: str) -> Array:
        """A copy of any tensor of the workspace's last frame. Needs `keep_tensors`."""
        return self.peek(workspace, name).copy()

    def peek(self, workspace: Workspace, name: str) -> Array:
        """The same in any layout, and good only until the next frame."""
        if name in self.network.constants:
            return self.network.constants[name]
        view = self._kept[name]
        value = arena_array(memoryview(workspace.arena), view, self.network.tensors[name])
        return value ^ np.int8(-128) if view.flip else value


def _operand(view: View) -> tuple[Array | int, int]:
    block = view.block
    return block.edge if block.constant is None else block.constant, block.offset + view.offset


def _place(builder: PlanBuilder, layer: Layer, backends: tuple[str, ...]) -> Placement:
    builder.layer = layer.name
    if layer.name in builder.fused:
        return Placement(layer.name, CPU_ACC, "fused")
    if isinstance(layer.op, UserDefined):
        return Placement(layer.name, backends[0], lower_user_layer(builder, layer, layer.op))
    reasons: list[str] = []
    for backend in backends:
        try:
            kernel = _LOWERINGS[backend](builder, layer)
        except Declined as reason:
            reasons.append(f"{backend}: {reason}")
        else:
            return Placement(layer.name, backend, kernel, "; ".join(reasons))
    # Lowered all the same, so that later layers can be judged too.
    lower_to_numpy(builder, layer)
    return Placement(layer.name, "", "", "; ".join(reasons))
