"""Any convolution of planes, visiting only its non-zero weights. See `sparse.pyx`."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from tidl._core.kernels import isa as extension
from tidl._core.kernels.isa import PackedRequantization, VectorKernel
from tidl._core.kernels.sparse import SparseConvolution
from tidl.backends.acc.conv.byte_weights import pair_taps, split_taps
from tidl.backends.acc.conv.problem import REQUANT_CYCLES, Filter, Method, Pair, Problem
from tidl.backends.acc.geometry import ceil_div
from tidl.backends.plan.machine import Machine
from tidl.graph.tensor import Array

# Estimates. A block of inputs may touch a bit more than the first cache holds: few taps are used.
_FIRST_CACHE_BYTES, _CHUNK_OUTPUTS, _BAND_TILES = 44 << 10, 128, 12
# How far a flat copy may shift, given the arena's margins.
_LARGEST_SHIFT = 64
# Estimated cycles for a quad's loads and zips on one vector, for its offsets, and to pack a vector.
_ZIP_CYCLES, _OFFSET_CYCLES, _PACKING_CYCLES = 1.5, 2.5, 2.5
# What a quad's loads add, where each is a whole cache line. Fitted on Xeon model 106.
_LINE_CYCLES = 0.7
# Beside a dense loop, llvm-mca finds this one 1.7 to 3.3 times as slow on Arm's in-order cores.
_IN_ORDER_SLOWDOWN = 2.5


def sparse_methods(problem: Problem, machine: Machine) -> Iterator[Method]:
    isa = machine.isa
    vectors = ceil_div(problem.pixels, isa.vector_bytes)
    quads = problem.filter.byte_terms / 4 + problem.outputs / 2
    # Where a multiply-add takes three instructions, the eight zips find no idle port.
    zipping = 8 / 3 * isa.byte_cycles if isa.clips_pairs else _ZIP_CYCLES * isa.shuffling
    zipping += _LINE_CYCLES * (isa.vector_bytes == 64)
    per_quad = 4 * isa.byte_cycles + zipping + _OFFSET_CYCLES / min(vectors, isa.pixel_vectors)
    per_quad *= _IN_ORDER_SLOWDOWN if extension.IN_ORDER else 1
    packing = problem.channels * problem.window.kernel[1] * 2 * _PACKING_CYCLES * isa.shuffling
    cycles = vectors * (quads * per_quad + problem.outputs * 4 * REQUANT_CYCLES + packing)
    if not _is_flat(problem):
        cycles += packing * 4 * problem.output_size[0]
    yield Method("sparse", cycles, _build, planar=True)


def _is_flat(problem: Problem) -> bool:
    """Whether a shifted copy of several rows is one run of the input."""
    window = problem.window
    return (
        window.strides == (1, 1)
        and problem.size[1] == problem.output_size[1]
        and max(window.pads[1], window.span(1)) <= _LARGEST_SHIFT
    )


def _band_rows(problem: Problem, machine: Machine) -> int:
    """The fewest rows that fill the tiles well, and are not mostly the window's overlap."""
    height, width = problem.output_size
    tile = machine.isa.vector_bytes * machine.isa.pixel_vectors
    overlap = (problem.window.span(0) - 1) // problem.window.strides[0]

    terms, threads, isa = problem.filter.byte_terms, machine.threads, machine.isa
    per_row = width / isa.vector_bytes * problem.channels * problem.window.kernel[1]

    def band_cycles(rows: int, is_shared: bool) -> float:
        vectors = ceil_div(rows * width, isa.vector_bytes)
        computing = (vectors + 0.6 * ceil_div(vectors, isa.pixel_vectors)) * terms  # An estimate.
        packing = (rows + overlap) * per_row * _PACKING_CYCLES
        # Threads that share a band divide the outputs, and each fetches all its input.
        return computing / threads + 2 * packing if is_shared else computing + packing

    def cycles(rows: int) -> float:
        bands = ceil_div(height, rows)
        is_shared = bands < threads
        whole, last = band_cycles(rows, is_shared), band_cycles((height - 1) % rows + 1, is_shared)
        if is_shared or threads == 1:
            return (bands - 1) * whole + last
        return ceil_div(bands, threads) * whole

    most = min(height, max(_BAND_TILES * tile // width, overlap, 1))
    return min(range(most, most // 8, -ceil_div(most, 32)), key=cycles)


def _layout(problem: Problem, rows: int) -> tuple[Array, Array, Array, int]:
    """The shifted copies, their masks, each tap's offset, and the bytes for one channel."""
    window, width = problem.window, problem.output_size[1]
    taps = [divmod(row * window.dilations[0], window.strides[0]) for row in range(window.kernel[0])]
    extras = {phase: further for further, phase in taps}
    length = (rows + taps[-1][0]) * width + 64
    # Copies are written in whole vectors, from the start of a row.
    spare = 64 * (width % 64 != 0)
    masks, copies, size = [bytes(length)], [], 0
    starts = {}
    for column in range(window.kernel[1]):
        shift, mask = column * window.dilations[1] - window.pads[1], -1
        if _is_flat(problem):
            mask, outside = len(masks) * length, bytes(min(abs(shift), width))
            row = outside.ljust(width, b"\xff") if shift < 0 else outside.rjust(width, b"\xff")
            masks.append((row * ceil_div(length, width))[:length])
        for phase, extra in sorted(extras.items()):
            copies.append((phase - window.pads[0], shift, extra, size, mask))
            starts[phase, column] = size
            size += ceil_div((rows + extra) * width, 64) * 64 + spare
    offsets = [
        starts[phase, column] + further * width
        for further, phase in taps
        for column in range(window.kernel[1])
    ]
    # An odd number of cache lines spreads the channels over the cache's sets.
    return (
        np.array(copies, np.int64),
        np.frombuffer(b"".join(masks), np.uint8),
        np.array(offsets),
        size | 64,
    )


def _pack(
    machine: Machine, own: Filter, groups: int, blocks: int
) -> tuple[PackedRequantization, Array, Array, Array, Array]:
    """The quads' taps and weights, then counts and starts by [group][block][output]."""
    weights = own.weights.reshape(len(own.weights), -1)
    (outputs, taps), inputs = weights.shape, own.weights.shape[1]
    per_block = ceil_div(inputs, blocks) * (taps // inputs)
    padded = np.zeros((outputs, blocks * per_block), weights.dtype)
    padded[:, :taps] = weights
    ordered = padded.reshape(groups, -1, blocks, per_block).swapaxes(1, 2).ravel()
    found = np.flatnonzero(ordered != 0).astype(np.int32)
    values = ordered[found]
    if values.dtype != np.int8:
        found, values = split_taps(found, values)
    if machine.isa.clips_pairs:
        found, values = pair_taps(found, values, per_block)
    lists, within = np.divmod(found, np.int32(per_block))
    lengths = np.bincount(lists, minlength=outputs * blocks)
    counts = (lengths + 3) // 4
    gaps = np.cumsum(4 * counts - lengths) - (4 * counts - lengths)
    slots = np.arange(len(found)) + gaps[lists]

    firsts = np.arange(len(counts)) // (outputs // groups) % blocks * per_block
    # A list's last quad is filled up with zero weights on a tap that is at hand anyway.
    chosen = np.repeat(np.minimum(firsts, taps - 1).astype(np.int32), 4 * counts)
    chosen[slots] = firsts[lists] + within
    factors = np.zeros(len(chosen), np.int8)
    factors[slots] = values
    index = counts.astype(np.int32), (np.cumsum(counts) - counts).astype(np.int32)
    return own.packed_requantization(machine), chosen, factors, *index


def _build(problem: Problem, machine: Machine, cycles: float, _: Pair) -> VectorKernel:
    isa, (height, width) = machine.isa, problem.output_size
    rows = _band_rows(problem, machine)
    copies, masks, tap_offsets, channel_bytes = _layout(problem, rows)
    tile = min(isa.vector_bytes * isa.pixel_vectors, rows * width)
    touched = sum(min(extra * width + tile, (extra + 1) * tile) for extra in copies[:, 2].tolist())
    inputs, outputs = problem.channels // problem.groups, problem.outputs // problem.groups
    blocks = min(ceil_div(inputs * touched, _FIRST_CACHE_BYTES), inputs)
    blocks = machine.first((_pack, problem.filter), blocks)
    requant, taps, factors, counts, starts = machine.packed(
        _pack, problem.filter, problem.groups, blocks
    )
    offsets = (np.arange(inputs)[:, None] * channel_bytes + tap_offsets).astype(np.int32)
    # The microkernel reads a quad's weights beside its offsets, so each size has a copy of them.
    quads = machine.allocate(len(taps) // 4 * 5, np.int32)

    packings = ceil_div(height, rows) * problem.groups
    wanted = ceil_div(machine.parts(cycles, packings * outputs), packings)
    tiling = {
        "groups": problem.groups,
        "group_outputs": outputs,
        "chunks": min(max(wanted, ceil_div(outputs, _CHUNK_OUTPUTS)), outputs),
        "band_rows": rows,
        "blocks": blocks,
        "channel_bytes": channel_bytes,
    }
    tables = copies, masks, offsets, taps, factors, counts, starts, quads
    return SparseConvolution(isa, problem.geometry((1, 1)), requant, tiling, *tables)
