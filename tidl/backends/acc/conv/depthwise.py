"""Depthwise convolution of packed pixels, a kernel column to each multiply-add.

The kernel interleaves input rows into stacks of four (two for 16-bit weights). Where a window
leaves a row of its stacks unused, they also serve the next output row, with the weights moved down.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from functools import partial

import numpy as np

from tidl._core.exec.kernel import Kernel
from tidl._core.kernels.convolution import DepthwiseConvolution
from tidl.backends.acc.conv.byte_weights import repeats_of_steps
from tidl.backends.acc.conv.pass_table import PassTable
from tidl.backends.acc.conv.problem import REQUANT_CYCLES, Method, Problem
from tidl.backends.acc.geometry import ceil_div
from tidl.backends.plan.machine import Machine

_STACK_BYTES = 28 << 10
_STACKING_CYCLES = 1.5


def depthwise_methods(problem: Problem, machine: Machine) -> Iterator[Method]:
    if not problem.is_depthwise:
        return
    isa, window = machine.isa, problem.window
    weights, block = problem.filter.weights, machine.block_channels
    for int16 in (False, True):
        stacks, sharing = _stacking(problem, int16)
        repeats = 1.0 if int16 else repeats_of_steps(weights, block, isa.clips_pairs)
        each = max(isa.int16_cycles if int16 else isa.byte_cycles, 0.6) * repeats * window.kernel[1]
        each += _STACKING_CYCLES * window.strides[1] / sharing
        vectors = problem.pixels * ceil_div(problem.channels, machine.lanes)
        cycles = vectors * (stacks * each + REQUANT_CYCLES)
        build = partial(_build, problem, machine, int16, cycles)
        yield Method("depthwise 16-bit" if int16 else "depthwise", cycles, build)


def _stacking(problem: Problem, int16: bool) -> tuple[int, int]:
    """Stacks to a window, and output rows that share them."""
    depth, rows = 2 if int16 else 4, problem.window.kernel[0]
    return ceil_div(rows, depth), 2 if problem.window.strides[0] == 1 and rows % depth else 1


def _build(
    problem: Problem,
    machine: Machine,
    int16: bool,
    cycles: float,
    pixel_stride: int,
    output_stride: int,
) -> Kernel:
    window, channels, (height, columns) = problem.window, problem.channels, problem.output_size
    depth, (stacks, sharing), down = (
        2 if int16 else 4,
        _stacking(problem, int16),
        window.dilations[0],
    )
    block = machine.block_channels
    is_narrow = channels < block and pixel_stride == channels
    slab = channels if is_narrow else min(block, ceil_div(channels, machine.lanes) * machine.lanes)
    together = 1
    if is_narrow and window.strides[1] == 1 and output_stride == channels:
        together = math.gcd(block // math.gcd(block, channels), columns)

    padded_width = window.reach(1, columns)
    stack_bytes = 4 * slab * padded_width
    # Output rows `down` apart share stacks, so a band holds whole periods of that.
    period = down * sharing if sharing > 1 else 1
    rows = max(_STACK_BYTES // (stacks * stack_bytes) * sharing // period, 1) * period
    slabs, parts = ceil_div(channels, slab), machine.parts(cycles, height * channels)
    bands = max(ceil_div(height, rows), min(parts, machine.threads))
    rows = min(ceil_div(ceil_div(height, bands), period) * period, height)
    chunks = min(ceil_div(parts, ceil_div(height, rows)), slabs)

    y = np.arange(rows)
    phases = y // down % sharing
    leaders = y[phases == 0]
    origins = (leaders[:, None] * window.strides[0] + np.arange(stacks) * depth * down).ravel()
    table = PassTable(machine, int16)
    x = np.arange(0, columns, together)
    pixel_lists = []
    for phase in range(sharing):
        own = y[phases == phase]
        first_stacks = np.searchsorted(leaders, own - phase * down) * stacks
        inputs = first_stacks[:, None] * stack_bytes + x * window.strides[1] * 4 * slab
        outputs = (own[:, None] * columns + x) * output_stride
        pixel_lists.append(
            table.add_pixels(inputs, outputs, int(np.sum(own <= (height - 1) % rows)))
        )

    stack, column = np.ogrid[:stacks, : window.kernel[1]]
    offsets = (stack * stack_bytes + column * window.dilations[1] * 4 * slab).ravel()
    source = np.tile(problem.filter.weights[:, 0], (together, 1, 1))
    shifted = np.zeros((sharing, len(source), stacks * depth, window.kernel[1]), source.dtype)
    for phase in range(sharing):
        shifted[phase, :, phase : phase + window.kernel[0]] = source
    weights = shifted.reshape(sharing, len(source), stacks, depth, -1).swapaxes(3, 4)
    for first in range(0, len(source), block):
        for phase, pixels in enumerate(pixel_lists):
            own = weights[phase, first : first + block].reshape(-1, len(offsets), depth)
            table.add_pass(own, offsets + 4 * first * is_narrow, first, pixels)

    return DepthwiseConvolution(
        machine.isa,
        problem.geometry(pixel_stride, output_stride),
        problem.filter.requantization(
            0 if int16 else machine.isa.input_offset, np.arange(len(source))
        ),
        *table.arrays(),
        rows,
        chunks,
        padded_width,
        int16,
        origins=origins.astype(np.int32),
        blank_row=problem.blank_pixels(problem.size[1], pixel_stride),
        slab_channels=slab,
    )
