"""Turns a pair of views into the simplest strided copy between them."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from tidl._core.kernels.movement import Copy
from tidl.backends.plan.machine import Machine
from tidl.backends.plan.views import View
from tidl.graph.sizes.tape import per_size, typical
from tidl.graph.tensor import Array

_CYCLES_PER_BYTE = 0.1  # An estimate, which only sets the number of parts.
_FEWEST_ROWS = 8  # An estimate of how many pay for a call of the microkernel.


class _Axis(NamedTuple):
    size: int
    source: int
    target: int
    table: int


def is_transposing(source: View, target: View) -> bool:
    source, target = typical((source.layout, target.layout))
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
    division = _division(machine, source.layout, target.layout, table_axis, tables is None)
    return _copy(machine, division, tables, source.flip ^ target.flip)


class _Division(NamedTuple):
    axes: Array
    divided: int
    parts: int


@per_size
def _copy(machine: Machine, division: _Division, tables: Array | None, flip: int) -> Copy:
    return Copy(machine.isa, division.axes, tables, flip, division.divided, division.parts)


@per_size
def _division(
    machine: Machine, source: View, target: View, table_axis: int | None, is_plain: bool
) -> _Division:
    axes = _merged_axes(source, target, table_axis)
    # Four bytes that stay together move as one value.
    word = [axes.pop()] if axes[-1] == (4, 1, 1, 0) and len(axes) > 1 and is_plain else []
    unit = 4 if word else 1
    across = [axis for axis in axes[:-1] if axis.source == unit]
    if across and axes[-1].source != unit:
        axes.remove(across[0])
        axes.insert(-1, across[0])
    elif len(axes) > 2 and not word and axes[-2].size < min(axes[-3].size, _FEWEST_ROWS):
        axes[-3:-1] = axes[-2], axes[-3]
    if len(axes) == 1:
        axes.insert(0, _Axis(1, 0, 0, 0))
    divided = divided_axis([(axis.size, axis.target) for axis in axes])
    axes += word
    work = math.prod([axis.size for axis in axes]) * _CYCLES_PER_BYTE
    parts = machine.parts(work, axes[divided].size)
    return _Division(np.array(axes, np.int64), divided, parts)


def divided_axis(axes: Sequence[tuple[int, int]]) -> int:
    """Of a target's sizes and strides, the outermost long axis, as other kernels divide too.

    Cutting columns instead would have threads write to the same cache lines in every row.
    """
    longest = max(axes)[0]
    return -max([(stride, -at) for at, (size, stride) in enumerate(axes) if 4 * size >= longest])[1]


def merged_axes(axes: Iterable[tuple[int, ...]]) -> list[tuple[int, ...]]:
    """Each axis is a size and some strides. Neighbours that step alike are made one."""
    merged: list[tuple[int, ...]] = []
    for axis in axes:
        if (size := axis[0]) == 1:
            continue
        if merged and merged[-1][1:] == tuple([stride * size for stride in axis[1:]]):
            merged[-1] = (size * merged[-1][0], *axis[1:])
        else:
            merged.append(axis)
    return merged


def _merged_axes(source: View, target: View, table_axis: int | None) -> list[_Axis]:
    """In the target's order."""
    axes = [
        (source.shape[at], source.strides[at], target.strides[at], 256 * (at == table_axis))
        for at in target.order
    ]
    merged = merged_axes((*axes, (source.item_bytes, 1, 1, 0)))
    return [_Axis(*axis) for axis in merged or [(1, 1, 1, 0)]]
