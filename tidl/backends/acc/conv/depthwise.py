"""Depthwise convolution of packed pixels, a kernel column to each multiply-add.

The kernel interleaves input rows into stacks of four (two for 16-bit weights). Where a window
leaves a row of its stacks unused, they also serve the next output row, with the weights moved down.
"""

from __future__ import annotations

import math
from bisect import bisect
from collections.abc import Iterator
from functools import partial

import numpy as np

from tidl._core.kernels.convolution import DepthwiseConvolution
from tidl._core.kernels.isa import VectorKernel
from tidl.backends.acc.conv.byte_weights import repeats_of_steps
from tidl.backends.acc.conv.pass_table import PassTable, PixelList, pack_passes
from tidl.backends.acc.conv.problem import REQUANT_CYCLES, Filter, Method, Pair, Problem
from tidl.backends.acc.geometry import ceil_div
from tidl.backends.plan.machine import Machine

# A stack fills a lane's four bytes, whatever the depth of the dense microkernels.
_STACK_ROWS = (4, 2)
# Estimates: what stays in the first cache, and cycles to stack a vector and, at least, to use it.
_STACK_BYTES, _STACKING_CYCLES, _LOADING_CYCLES = 28 << 10, 1.5, 0.6


def depthwise_methods(problem: Problem, machine: Machine) -> Iterator[Method]:
    if not problem.is_depthwise:
        return
    isa, window = machine.isa, problem.window
    weights, block = problem.filter.weights, machine.block_channels
    for int16 in (False, True):
        stacks, sharing = _stacking(problem, int16)
        repeats = 1.0 if int16 else repeats_of_steps(weights, block, 4, isa.clips_pairs)
        step = max(isa.int16_cycles if int16 else isa.byte_cycles, _LOADING_CYCLES)
        stacking = _STACKING_CYCLES * isa.shuffling
        each = step * repeats * window.kernel[1] + stacking * window.strides[1] / sharing
        vectors = problem.pixels * ceil_div(problem.channels, machine.lanes)
        cycles = vectors * (stacks * each + REQUANT_CYCLES)
        build = partial(_build, int16)
        yield Method("depthwise 16-bit" if int16 else "depthwise", cycles, build)


def _stacking(problem: Problem, int16: bool) -> tuple[int, int]:
    """Stacks to a window, and output rows that share them."""
    depth, rows = _STACK_ROWS[int16], problem.window.kernel[0]
    return ceil_div(rows, depth), 2 if problem.window.strides[0] == 1 and rows % depth else 1


def _build(
    int16: bool, problem: Problem, machine: Machine, cycles: float, strides: Pair
) -> VectorKernel:
    window, channels, (height, columns) = problem.window, problem.channels, problem.output_size
    (pixel_stride, output_stride), (down, across) = strides, window.dilations
    depth, (stacks, sharing) = _STACK_ROWS[int16], _stacking(problem, int16)
    block = machine.block_channels
    is_narrow = channels < block and pixel_stride == channels
    slab = channels if is_narrow else min(block, ceil_div(channels, machine.lanes) * machine.lanes)
    together = 1
    if is_narrow and window.strides[1] == 1 and output_stride == channels:
        together = math.gcd(block // math.gcd(block, channels), columns)
    variant = (int16, sharing, together, 4 * slab * across, is_narrow)
    table = machine.packed(_pack, problem.filter, *variant)

    padded_width = window.reach(1, columns)
    stack_bytes = 4 * slab * padded_width
    # Output rows `down` apart share stacks, so a band holds whole periods of that.
    period = down * sharing if sharing > 1 else 1
    rows = max(_STACK_BYTES // (stacks * stack_bytes) * sharing // period, 1) * period
    slabs, parts = ceil_div(channels, slab), machine.parts(cycles, height * channels)
    bands = max(ceil_div(height, rows), min(parts, machine.threads))
    rows = min(ceil_div(ceil_div(height, bands), period) * period, height)
    chunks = min(ceil_div(parts, ceil_div(height, rows)), slabs)

    leaders = [y for y in range(rows) if y // down % sharing == 0]
    origins = [y * window.strides[0] + at * depth * down for y in leaders for at in range(stacks)]
    starts = {y: at * stacks * stack_bytes for at, y in enumerate(leaders)}
    pixel_lists = []
    for phase in range(sharing):
        own = [y for y in range(rows) if y // down % sharing == phase]
        pixels = PixelList(
            [starts[y - phase * down] for y in own],
            [y * columns * output_stride for y in own],
            columns // together,
            together * window.strides[1] * 4 * slab,
            together * output_stride,
            bisect(own, (height - 1) % rows),
        )
        pixel_lists.append(pixels)
    return DepthwiseConvolution(
        machine.isa,
        problem.geometry(strides),
        table,
        stack_bytes,
        pixel_lists,
        rows,
        chunks,
        padded_width,
        int16,
        origins=np.array(origins, np.int32),
        blank_row=problem.blank_pixels(problem.size[1], pixel_stride),
        slab_channels=slab,
    )


def _pack(
    machine: Machine, own: Filter, int16: bool, sharing: int, pixels: int, pitch: int, narrow: bool
) -> PassTable:
    """For `pixels` as one, and taps `pitch` bytes apart. Rows that share have a pass each."""
    own = own.of_channels(np.tile(np.arange(len(own.weights)), pixels))
    (channels, _, rows, columns), depth = own.weights.shape, _STACK_ROWS[int16]
    stacks, block = ceil_div(rows, depth), machine.block_channels
    shifted = np.zeros((sharing, channels, stacks * depth, columns), own.weights.dtype)
    for phase in range(sharing):
        shifted[phase, :, phase : phase + rows] = own.weights[:, 0]
    steps = shifted.reshape(-1, depth, columns).swapaxes(1, 2).reshape(sharing, channels, -1, depth)
    places = np.argwhere(np.ones((stacks, columns))) * (1, pitch)
    passes = (
        (first, weights[first : first + block], np.add(places, (0, 4 * first * narrow)))
        for first in range(0, channels, block)
        for weights in steps
    )
    return pack_passes(machine, own, int16, passes)
