"""The commonest depthwise convolution, 3x3 with int8 weights, straight from the input."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

import numpy as np

from tidl._core.exec.kernel import Kernel
from tidl._core.kernels.depthwise_3x3 import Depthwise3x3Convolution
from tidl._core.kernels.isa import PackedRequantization
from tidl.backends.acc.conv.problem import REQUANT_CYCLES, Method, Problem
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
    # Two zips leave quads 0, 4, 8... of a vector of bytes in the first vector of sums, and so on.
    blocks = ceil_div(problem.channels, isa.vector_bytes)
    zipped = np.arange(blocks * isa.vector_bytes).reshape(blocks, -1, 4, 4).swapaxes(1, 2)
    channels = np.minimum(zipped.ravel(), problem.channels - 1)
    requant = problem.filter.requantization(isa.input_offset, channels)
    if not requant.is_scalar:
        column = 2 * isa.int16_cycles if isa.clips_pairs else isa.byte_cycles
        each = 3 * column + (REQUANT_CYCLES + window.strides[0] ** 2) / 2
        cycles = problem.pixels * 4 * blocks * each * 0.9
        yield Method(
            "depthwise 3x3", cycles, partial(_build, problem, machine, requant, channels, cycles)
        )


def _build(
    problem: Problem,
    machine: Machine,
    requant: PackedRequantization,
    channels: Array,
    cycles: float,
    pixel_stride: int,
    output_stride: int,
) -> Kernel:
    # At stride 1, four input rows serve two output rows: the second has its weights moved down.
    phases, width = 3 - problem.window.strides[0], machine.isa.vector_bytes
    columns = problem.filter.weights[channels, 0].reshape(-1, width, 3, 3).transpose(0, 3, 1, 2)
    weights: Array = np.zeros((len(columns), phases, 3, width, 4), np.int8)
    for phase in range(phases):
        weights[:, phase, ..., phase : phase + 3] = columns
    if machine.isa.clips_pairs:
        weights = weights.reshape(-1, machine.lanes, 2, 2).transpose(0, 3, 1, 2)
    packed = machine.allocate(weights.size, np.int16 if machine.isa.clips_pairs else np.int8)
    packed[:] = weights.ravel()
    return Depthwise3x3Convolution(
        machine.isa,
        problem.geometry(pixel_stride, output_stride),
        requant,
        packed,
        problem.blank_pixels(problem.size[1], pixel_stride),
        machine.parts(cycles, ceil_div(problem.output_size[0], phases)),
    )
