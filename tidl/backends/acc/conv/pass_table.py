"""The tables that dense and depthwise kernels follow: passes, their offsets and their weights."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from tidl._core.exec.kernel import Kernel
from tidl._core.kernels.byte_packing import can_couple, pack_steps
from tidl.backends.acc.conv.byte_weights import LARGEST_PAIR
from tidl.backends.acc.conv.problem import Filter
from tidl.backends.acc.geometry import ceil_div
from tidl.backends.plan.machine import Machine
from tidl.graph.tensor import Array

_IF_FAINT = 2  # Of _core/kernels/convolution.pyx.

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
    rules = 0 if int16 else LARGEST_PAIR if isa.clips_pairs else 256, is_dense and isa.widens
    # Passes with the same steps share their panels, which is worth a few steps of zeros.
    most_used = 0.75 if is_dense and isa.gathers else 1
    may_couple = is_dense and isa.clips_pairs and not int16
    otherwise = _IF_FAINT if own.is_faint else False
    for channel, weights, places in passes:
        vectors = ceil_div(len(weights), machine.lanes)
        weights = np.ascontiguousarray(weights, np.int16 if int16 else None)
        block, origins = pack_steps(weights, vectors * machine.lanes, *rules, most_used)
        places = places.take(np.frombuffer(origins, np.int32), axis=0)
        length = len(block) // len(places)
        couples = may_couple and (can_couple(block, length, LARGEST_PAIR) or otherwise)
        if couples and len(places) % 2:
            block, places = memoryview(bytes(block) + bytes(length)), np.vstack([places, places[0]])
        if not (isa.gathers and kept and np.array_equal(places, kept[-1])):
            kept.append(places)
            step_count += len(places)
        steps = len(places)
        table.append([size, step_count - steps, steps, vectors, channel, len(weights), couples])
        blocks.append(block)
        size += len(block)
    packed = machine.allocate(size, np.uint8)
    np.concatenate(blocks, out=packed)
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
