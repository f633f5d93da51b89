"""Turns a pair of views into the simplest strided copy between them."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from tidl._core.kernels.movement import Copy
from tidl.backends.plan.machine import Machine
from tidl.backends.plan.views import View
from tidl.graph.tensor import Array

_CYCLES_PER_BYTE = 0.1  # An estimate, which only sets the number of parts.


class _Axis(NamedTuple):
    size: int
    source: int
    target: int
    table: int


def is_transposing(source: View, target: View) -> bool:
    last = _merged_axes(source, target, None)[-1]
    return last[1:3] != (1, 1) or 1 < last.size == source.item_bytes < source.size


def copy_kernel(
    machine: Machine,
    source: View,
    target: View,
    tables: Array | None = None,
    table_axis: int | None = None,
) -> Copy:
    """`tables` map bytes as they are held: one, or one for each index of `table_axis`."""
    axes = _merged_axes(source, target, table_axis)
    # Four bytes that stay together move as one value.
    word = [axes.pop()] if axes[-1] == (4, 1, 1, 0) and len(axes) > 1 and tables is None else []
    unit = 4 if word else 1
    across = [axis for axis in axes[:-1] if axis.source == unit]
    if across and axes[-1].source != unit:
        axes.remove(across[0])
        axes.insert(-1, across[0])
    if len(axes) == 1:
        axes.insert(0, _Axis(1, 0, 0, 0))
    divided = divided_axis([(axis.size, axis.target) for axis in axes])
    axes += word
    work = math.prod(axis.size for axis in axes) * _CYCLES_PER_BYTE
    parts = machine.parts(work, axes[divided].size)
    flip = source.flip ^ target.flip
    return Copy(machine.isa, np.array(axes, np.int64), tables, flip, divided, parts)


def divided_axis(axes: Sequence[tuple[int, int]]) -> int:
    """Of a target's sizes and strides, the outermost long axis, as other kernels divide too.

    Cutting columns instead would have threads write to the same cache lines in every row.
    """
    longest = max(size for size, _ in axes)
    long_axes = [at for at, (size, _) in enumerate(axes) if 4 * size >= longest]
    return max(long_axes, key=lambda at: axes[at][1])


def merged_axes(axes: Iterable[tuple[int, ...]]) -> list[tuple[int, ...]]:
    """Each axis is a size and some strides. Neighbours that step alike are made one."""
    merged: list[tuple[int, ...]] = []
    for size, *strides in axes:
        if size == 1:
            continue
        if merged and merged[-1][1:] == tuple(stride * size for stride in strides):
            size *= merged.pop()[0]
        merged.append((size, *strides))
    return merged


def _merged_axes(source: View, target: View, table_axis: int | None) -> list[_Axis]:
    """In the target's order."""
    axes = [
        (source.shape[at], source.strides[at], target.strides[at], 256 * (at == table_axis))
        for at in target.order
    ]
    merged = merged_axes((*axes, (source.item_bytes, 1, 1, 0)))
    return [_Axis(*axis) for axis in merged or [(1, 1, 1, 0)]]
