"""Exact integer Winograd F(4x4, 3x3): 36 multiplies of int16 in place of 144 of bytes.

The weight transform is the usual one times 24, so a result is 576 = 9 * 64 times the true sum. Its
last row is left at a quarter of that, to fit 16 bits, and the output transform makes up for it.
Sums wrap at 32 bits. The microkernel multiplies by the inverse of 9 modulo 2^32 and shifts right by
6, which is exact while the true sum of raw bytes times weights stays below 2^25.
"""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from tidl._core.exec.kernel import Kernel
from tidl._core.kernels.byte_packing import pack_winograd
from tidl._core.kernels.isa import PackedRequantization, VectorKernel
from tidl._core.kernels.winograd import WinogradConvolution
from tidl.backends.acc.conv.problem import Filter, Method, Pair, Problem
from tidl.backends.acc.geometry import ceil_div
from tidl.backends.plan.machine import Machine
from tidl.graph.tensor import Array

_LARGEST_WEIGHT = (2**15 - 1) // 144
# Estimated cycles for one tile's transform, per vector of int16 going in and of sums coming out.
_INPUT_CYCLES, _OUTPUT_CYCLES = 110, 130
# Estimates: tiles to a batch, and the size past which weights come at a third of the speed.
_BATCH_TILES, _LAST_CACHE_BYTES = 30, 10 << 20


def winograd_methods(problem: Problem, machine: Machine) -> Iterator[Method]:
    weights, window = problem.filter.weights, problem.window
    if (window.kernel, window.strides, problem.groups) != ((3, 3), (1, 1), 1):
        return
    if max(int(weights.max()), -int(weights.min())) > _LARGEST_WEIGHT:
        return
    if 255 * max(totals.max() for totals in problem.filter.signed_totals) >= 2**25:
        return
    isa, depth = machine.isa, machine.isa.depths[True]
    tiles, vectors = len(corners_of(problem)), ceil_div(problem.outputs, machine.lanes)
    packed_vectors = 36 * ceil_div(problem.channels, depth) * vectors
    # A narrow block exposes its broadcasts, by the same estimate as in dense.py.
    computing = packed_vectors * tiles * isa.int16_cycles * (1 + 0.25 / min(vectors, 4) ** 2)
    packed_bytes = packed_vectors * machine.lanes * depth * 2
    far_bytes = packed_bytes + 2 * max(packed_bytes - _LAST_CACHE_BYTES, 0)
    fetching = far_bytes / isa.far_bytes_per_cycle
    inputs = ceil_div(problem.channels, 2 * machine.lanes)
    transforming = tiles * (inputs * _INPUT_CYCLES + vectors * _OUTPUT_CYCLES)
    # A batch's transforms pass through the second cache, where 64 bytes cost twice what 32 do.
    transforming *= ceil_div(isa.vector_bytes, 32)
    # Eight times the weights come from main memory, which prefetching did not hide when measured.
    cycles = computing + fetching + transforming
    yield Method("winograd", cycles, _build)


def corners_of(problem: Problem) -> Array:
    """Each tile's first output. A dilated window tiles each of its interleaved grids apart."""
    rows, columns = (
        [at for at in range(size) if at // dilation % 4 == 0]
        for size, dilation in zip(problem.output_size, problem.window.dilations, strict=True)
    )
    corners = np.empty((len(rows), len(columns), 2), np.int32)
    corners[..., 0].T[:], corners[..., 1] = rows, columns
    return corners.reshape(-1, 2)


def _pack(machine: Machine, own: Filter) -> tuple[PackedRequantization, Array]:
    (outputs, inputs, _, _), depth = own.weights.shape, machine.isa.depths[True]
    steps = ceil_div(inputs, depth)
    each = 36 * steps * depth
    packed = machine.allocate(each * ceil_div(outputs, machine.lanes) * machine.lanes, np.int16)
    for first in range(0, outputs, machine.block_channels):
        block = own.weights[first : first + machine.block_channels]
        width = ceil_div(len(block), machine.lanes) * machine.lanes
        padded = np.zeros((len(block), steps * depth, 3, 3), np.int16)
        padded[:, :inputs] = block
        target = packed[each * first :][: each * width]
        pack_winograd(padded.reshape(len(block), steps, -1), width, target)
    return own.packed_requantization(machine, int16=True), packed


def _build(problem: Problem, machine: Machine, cycles: float, strides: Pair) -> VectorKernel:
    return bind(problem, machine, machine.packed(_pack, problem.filter), cycles, strides)


def bind(
    problem: Problem, machine: Machine, packed: tuple[Kernel, Array], cycles: float, strides: Pair
) -> VectorKernel:
    corners = corners_of(problem)
    tiles, blocks = len(corners), ceil_div(problem.outputs, machine.block_channels)
    batches, chunks = ceil_div(tiles, _BATCH_TILES), 1
    parts = min(machine.parts(cycles, tiles * blocks), machine.threads)
    if batches < parts:
        chunks = min(blocks, ceil_div(parts, batches))
    if batches % parts and chunks < parts:
        batches = min(ceil_div(batches * chunks, parts) * ceil_div(parts, chunks), tiles)
    shape, blank = problem.geometry(strides), problem.blank_pixels(1, strides[0])
    return WinogradConvolution(
        machine.isa, shape, *packed, corners, blank, problem.outputs, batches, chunks
    )
