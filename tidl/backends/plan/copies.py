"""Turns a pair of views into the simplest strided copy between them."""

from __future__ import annotations

import math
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
    return _merged_axes(source, target, None)[-1][1:3] != (1, 1)


def copy_kernel(
    machine: Machine,
    source: View,
    target: View,
    tables: Array | None = None,
    table_axis: int | None = None,
) -> Copy:
    """`tables` map bytes as they are held: one, or one for each index of `table_axis`."""
    axes = _merged_axes(source, target, table_axis)
    across = [axis for axis in axes[:-1] if axis.source == 1]
    if across and axes[-1].source != 1:
        axes.remove(across[0])
        axes.insert(-1, across[0])
    if len(axes) == 1:
        axes.insert(0, _Axis(1, 0, 0, 0))
    divided = _divided_axis(axes)
    work = math.prod(axis.size for axis in axes) * _CYCLES_PER_BYTE
    parts = machine.parts(work, axes[divided].size)
    flip = source.flip ^ target.flip
    return Copy(machine.isa, np.array(axes, np.int64), tables, flip, divided, parts)


def _divided_axis(axes: list[_Axis]) -> int:
    """The outermost long axis: nearly always rows or pixels, as other kernels divide too.

    Cutting columns instead would have threads write to the same cache lines in every row.
    """
    longest = max(axis.size for axis in axes)
    long_axes = [at for at, axis in enumerate(axes) if 4 * axis.size >= longest]
    return max(long_axes, key=lambda at: axes[at].target)


def _merged_axes(source: View, target: View, table_axis: int | None) -> list[_Axis]:
    """In the target's order, with neighbours that step alike made one."""
    axes = [
        _Axis(source.shape[at], source.strides[at], target.strides[at], 256 * (at == table_axis))
        for at in target.order
    ]
    merged: list[_Axis] = []
    for axis in (*axes, _Axis(source.item_bytes, 1, 1, 0)):
        if axis.size == 1:
            continue
        if merged and merged[-1][1:] == tuple(step * axis.size for step in axis[1:]):
            axis = axis._replace(size=axis.size * merged.pop().size)
        merged.append(axis)
    return merged or [_Axis(1, 1, 1, 0)]
