"""The commonest depthwise convolutions, which slide along rows of the input where they lie."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from tidl._core.kernels.isa import PackedRequantization, VectorKernel
from tidl._core.kernels.sliding import SlidingDepthwise
from tidl.backends.acc.conv.problem import REQUANT_CYCLES, Filter, Method, Pair, Problem
from tidl.backends.acc.geometry import ceil_div
from tidl.backends.plan.machine import Machine
from tidl.graph.tensor import Array

# Sides and strides. Where pairs of bytes would clip, the microkernel takes int16, and more windows.
_OF_BYTES = ((3, 1), (3, 2))
_OF_INT16 = (*_OF_BYTES, (5, 1), (5, 2), (7, 1))


def sliding_methods(problem: Problem, machine: Machine) -> Iterator[Method]:
    window, isa, weights = problem.window, machine.isa, problem.filter.weights
    taps, stride = window.kernel[0], window.strides[0]
    if not (
        problem.is_depthwise
        and (isa.clips_pairs or weights.dtype == np.int8)
        and (taps, stride) in (_OF_INT16 if isa.clips_pairs else _OF_BYTES)
        and (window.kernel[1], window.strides[1]) == (taps, stride)
        and (stride == 1 or window.dilations == (1, 1))
    ):
        return
    if isa.widens and (weights.reshape(-1, 9)[:, :8].reshape(-1, 2) == -128).all(1).any():
        return
    if machine.packed(_zipped, problem.filter)[1].is_scalar:
        return
    column = ceil_div(taps, 2) * isa.int16_cycles if isa.clips_pairs else isa.byte_cycles
    # Taps that are widened where they lie need no sums across a lane.
    column /= 1 + isa.widens
    # The multiply-adds are counted. The zips' cost and the last factor are estimates.
    each = taps * column + (REQUANT_CYCLES + stride**2) / 2
    group = _channels_together(machine)
    vectors = ceil_div(problem.channels, group) * group // machine.lanes
    # Each of a dilated window's grids reads the columns before its first output again.
    each *= 1 + (window.dilations[1] - 1) * taps / 2 / problem.output_size[1]
    yield Method(f"depthwise {taps}x{taps}", problem.pixels * vectors * each * 0.9, _build)


def _channels_together(machine: Machine) -> int:
    return machine.isa.vector_bytes // (1 + machine.isa.clips_pairs)


def _build(problem: Problem, machine: Machine, cycles: float, strides: Pair) -> VectorKernel:
    zipped, requant = machine.packed(_zipped, problem.filter)
    shares_rows = (problem.window.kernel[0], problem.window.strides[0]) == (3, 1)
    phases = 2 if shares_rows and not machine.isa.widens else 1
    weights = machine.packed(_pack, zipped, phases)
    shape, blank = problem.geometry(strides), problem.blank_pixels(problem.size[1], strides[0])
    parts = machine.parts(cycles, ceil_div(problem.output_size[0], phases))
    return SlidingDepthwise(machine.isa, shape, requant, weights, blank, phases, parts)


def _zipped(machine: Machine, own: Filter) -> tuple[Filter, PackedRequantization]:
    """Zips deal each lane's runs of four channels out to the vectors of sums in turn."""
    group = _channels_together(machine)
    channels = np.arange(ceil_div(len(own.weights), group) * group)
    order = channels.reshape(-1, machine.lanes // 4, group // machine.lanes, 4).swapaxes(1, 2)
    zipped = own.of_channels(np.minimum(order.ravel(), len(own.weights) - 1))
    return zipped, zipped.packed_requantization(machine)


def _pack(machine: Machine, zipped: Filter, phases: int) -> Array:
    """Where four input rows serve two output rows, the second has its weights moved down."""
    group, taps = _channels_together(machine), zipped.weights.shape[-1]
    columns = zipped.weights.reshape(-1, group, taps, taps).transpose(0, 3, 1, 2)
    dtype = np.int16 if machine.isa.clips_pairs else np.int8
    weights: Array = np.zeros((len(columns), phases, taps, group, taps + 1), dtype)
    for phase in range(phases):
        weights[:, phase, ..., phase : phase + taps] = columns
    if machine.isa.widens:
        weights = columns.transpose(0, 3, 1, 2)
    elif machine.isa.clips_pairs:
        weights = weights.reshape(-1, group, (taps + 1) // 2, 2).swapaxes(1, 2)
    packed = machine.allocate(weights.size, dtype)
    packed[:] = weights.ravel()
    return packed
