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


def pack_passes(machine: Machine, own: Filter, int16: bool, passes: Iterable[Pass]) -> PassTable:
    """Lays each pass out as [step][channel][depth], without the steps that are all zero."""
    blocks, kept, table, size, step_count = [], [], [], 0, 0
    for channel, weights, places in passes:
        weights = np.ascontiguousarray(weights, np.int16 if int16 else None)
        if not int16:
            weights, places = split_steps(weights, places, machine.isa.clips_pairs)
        used = np.bitwise_or.reduce(weights).any(axis=1)
        # NumPy transposes far faster if a step's weights are one item.
        block = weights.view(f"V{weights[0, 0].nbytes}")[..., 0]
        if not used.all():
            used[0] |= not used.any()
            block, places = block[:, used], places[used]
        vectors = ceil_div(len(block), machine.lanes)
        table.append((size, step_count, len(places), vectors, channel, len(block)))
        blocks.append(block)
        kept.append(places)
        size += len(places) * vectors * machine.lanes * block.itemsize
        step_count += len(places)
    packed = machine.allocate(size, np.uint8)
    for block, (start, _, steps, vectors, *_) in zip(blocks, table, strict=True):
        target = packed[start:].view(block.dtype)[: steps * vectors * machine.lanes]
        target.reshape(steps, -1)[:, : len(block)] = block.T
    requant = own.packed_requantization(machine, int16)
    return PassTable(
        requant,
        packed,
        np.ascontiguousarray(np.concatenate(kept), np.int32),
        np.array(table, np.int64),
    )
