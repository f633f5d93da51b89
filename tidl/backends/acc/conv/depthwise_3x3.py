"""The commonest depthwise convolution, 3x3 with int8 weights, straight from the input."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from tidl._core.kernels.depthwise_3x3 import Depthwise3x3Convolution
from tidl._core.kernels.isa import PackedRequantization, VectorKernel
from tidl.backends.acc.conv.problem import REQUANT_CYCLES, Filter, Method, Pair, Problem
from tidl.backends.acc.geometry import ceil_div
from tidl.backends.plan.machine import Machine
from tidl.graph.tensor import Array


def depthwise_3x3_methods(problem: Problem, machine: Machine) -> Iterator[Method]:
    window, isa = problem.window, machine.isa
    if not (
        problem.is_depthwise
        and problem.filter.weights.dtype == np.int8
        and (window.kernel, window.dilations) == ((3, 3), (1, 1))
        and window.strides in ((1, 1), (2, 2))
    ):
        return
    if isa.widens:
        pairs = problem.filter.weights.reshape(-1, 9)[:, :8].reshape(-1, 2)
        if (pairs == -128).all(1).any():
            return
    if machine.packed(_zipped, problem.filter)[1].is_scalar:
        return
    column = 2 * isa.int16_cycles if isa.clips_pairs else isa.byte_cycles
    # Taps that are widened where they lie need no sums across a lane.
    column /= 1 + isa.widens
    # The three multiply-adds are counted. The zips' cost and the last factor are estimates.
    each = 3 * column + (REQUANT_CYCLES + window.strides[0] ** 2) / 2
    cycles = problem.pixels * 4 * ceil_div(problem.channels, isa.vector_bytes) * each * 0.9
    yield Method("depthwise 3x3", cycles, _build)


def _build(problem: Problem, machine: Machine, cycles: float, strides: Pair) -> VectorKernel:
    zipped, requant = machine.packed(_zipped, problem.filter)
    phases = 1 if machine.isa.widens else 3 - problem.window.strides[0]
    weights = machine.packed(_pack, zipped, phases)
    shape, blank = problem.geometry(strides), problem.blank_pixels(problem.size[1], strides[0])
    parts = machine.parts(cycles, ceil_div(problem.output_size[0], phases))
    return Depthwise3x3Convolution(machine.isa, shape, requant, weights, blank, parts)


def _zipped(machine: Machine, own: Filter) -> tuple[Filter, PackedRequantization]:
    """Two zips leave quads 0, 4, 8... of a vector of bytes in the first one of sums, and so on."""
    blocks = ceil_div(len(own.weights), machine.isa.vector_bytes)
    order = np.arange(blocks * machine.isa.vector_bytes).reshape(blocks, -1, 4, 4).swapaxes(1, 2)
    zipped = own.of_channels(np.minimum(order.ravel(), len(own.weights) - 1))
    return zipped, zipped.packed_requantization(machine)


def _pack(machine: Machine, zipped: Filter, phases: int) -> Array:
    """At stride 1, four input rows serve two output rows: the second has its weights moved down."""
    width = machine.isa.vector_bytes
    columns = zipped.weights.reshape(-1, width, 3, 3).transpose(0, 3, 1, 2)
    weights: Array = np.zeros((len(columns), phases, 3, width, 4), np.int8)
    for phase in range(phases):
        weights[:, phase, ..., phase : phase + 3] = columns
    if machine.isa.widens:
        weights = columns.transpose(0, 3, 1, 2)
    elif machine.isa.clips_pairs:
        weights = weights.reshape(-1, machine.lanes, 2, 2).transpose(0, 3, 1, 2)
    packed = machine.allocate(weights.size, np.int16 if machine.isa.clips_pairs else np.int8)
    packed[:] = weights.ravel()
    return packed
