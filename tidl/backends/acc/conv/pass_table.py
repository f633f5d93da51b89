"""The tables that dense and depthwise kernels follow: passes, their offsets and their weights."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from tidl._core.exec.kernel import Kernel
from tidl.backends.acc.conv.byte_weights import split_steps
from tidl.backends.acc.conv.problem import Filter
from tidl.backends.acc.geometry import ceil_div
from tidl.backends.plan.machine import Machine
from tidl.graph.tensor import Array

Pass = tuple[int, Array, Array]
"""A first channel, weights as (channels, steps, depth), and each step's (row, byte)."""


class PassTable(NamedTuple):
    finish: Kernel
    """A packed requantization or epilogue."""
    weights: Array
    places: Array
    """Each step's (row, byte), as int32."""
    passes: Array


class PixelList(NamedTuple):
    """A band's pixels, as a grid of offsets in the input and in the output."""

    input_rows: Sequence[int]
    output_rows: Sequence[int]
    columns: int
    input_step: int
    output_step: int
    last_band_rows: int


def pack_passes(
    machine: Machine, own: Filter, int16: bool, passes: Iterable[Pass], is_dense: bool = False
) -> PassTable:
    """Lays each pass out as [step][channel][depth], without the steps that are all zero."""
    isa, blocks, table, size, step_count = machine.isa, [], [], 0, 0
    kept: list[Array] = []
    # Passes with the same steps share their panels, which is worth a few steps of zeros.
    most_used = 0.75 if is_dense and isa.gathers else 1
    for channel, weights, places in passes:
        weights = np.ascontiguousarray(weights, np.int16 if int16 else None)
        if not int16:
            weights, places = split_steps(weights, places, isa.clips_pairs, is_dense and isa.widens)
        used = np.bitwise_or.reduce(weights).any(axis=1)
        # NumPy transposes far faster if a step's weights are one item.
        block = weights.view(f"V{weights[0, 0].nbytes}")[..., 0]
        if np.count_nonzero(used) < most_used * len(used):
            used[0] |= not used.any()
            block, places = block[:, used], places[used]
        if not (isa.gathers and kept and np.array_equal(places, kept[-1])):
            kept.append(places)
            step_count += len(places)
        vectors = ceil_div(len(block), machine.lanes)
        table.append((size, step_count - len(places), len(places), vectors, channel, len(block)))
        blocks.append(block)
        size += len(places) * vectors * machine.lanes * block.itemsize
    packed = machine.allocate(size, np.uint8)
    for block, (start, _, steps, vectors, *_) in zip(blocks, table, strict=True):
        target = packed[start:].view(block.dtype)[: steps * vectors * machine.lanes]
        target.reshape(steps, -1)[:, : len(block)] = block.T
    if is_dense and not int16 and isa.byte_run:
        runs = packed.view(f"u{isa.byte_run}")
        runs[:] = runs.reshape(-1, machine.lanes, isa.depths[0] // isa.byte_run).mT.ravel()
    requant = own.packed_requantization(machine, int16)
    return PassTable(
        requant,
        packed,
        np.ascontiguousarray(np.concatenate(kept), np.int32),
        np.array(table, np.int64),
    )
