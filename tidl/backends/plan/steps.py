"""A plan's steps, and the arena that their tensors' lifetimes need."""

from __future__ import annotations

from array import array
from bisect import bisect
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from tidl._core.exec.kernel import Kernel
from tidl.backends.plan.views import ARENA, MARGIN, Block, View
from tidl.graph.network import Layer
from tidl.graph.tensor import Array

UserBinder = Callable[[Layer, Sequence[Array], Sequence[Array]], Kernel]
"""Gives a user-defined layer's kernel for one workspace.

The arrays are its inputs and outputs in that workspace's arena: float32, C-contiguous, in the
model's axis order. The kernel's operands point at the same memory.
"""

KernelMaker = Callable[[memoryview, UserBinder | None], Kernel]
"""Makes a kernel for one workspace, given its arena."""


@dataclass(frozen=True)
class Step:
    layer: str
    kernel: Kernel | KernelMaker
    inputs: Sequence[View]
    outputs: Sequence[View]
    replaceable: Sequence[View] = ()
    """The inputs whose place the one output may take, if it is laid out just like them."""


def plan_arena(steps: Sequence[Step], reuse: bool) -> int:
    """Give each block its offset, and return the arena's size."""
    last_use = {view.block: step for step in steps for view in (*step.inputs, *step.outputs)}
    placed: set[Block] = set()
    live: set[Block] = set()
    gaps, size = _Gaps(), MARGIN
    for step in steps:
        for view in step.outputs:
            block = view.block
            if block.edge != ARENA or block in placed:
                continue
            dying = (v.block for v in step.replaceable if last_use[v.block] is step)
            donors = [old for old in dying if old in live and _can_replace(step, old, view)]
            if reuse and donors:
                live.remove(donors[0])
                block.offset = donors[0].offset
            else:
                block.offset = gaps.take_first(_extent(block))
            placed.add(block)
            live.add(block)
            size = max(size, block.offset + _extent(block))
        for view in (*step.inputs, *step.outputs) if reuse else ():
            if last_use[view.block] is step and view.block in live:
                live.remove(view.block)
                gaps.give_back(view.block.offset, _extent(view.block))
    return size


def _can_replace(step: Step, old: Block, new: View) -> bool:
    readers = [view for view in step.inputs if view.block is old]
    return (
        old.size == new.block.size == new.size * new.item_bytes
        and len(readers) == sum(view.block is old for view in step.replaceable)
        and all(_layout(view) == _layout(new) for view in readers)
    )


def _layout(view: View) -> tuple[object, ...]:
    return (
        view.offset,
        view.item_bytes,
        *(axis for axis in zip(view.shape, view.strides, strict=True) if axis[0] > 1),
    )


def _extent(block: Block) -> int:
    return (block.size + 63) // 64 * 64 + MARGIN


class _Gaps:
    """The arena's free ranges, in rising order. The last is endless."""

    def __init__(self) -> None:
        self._starts, self._sizes = [MARGIN], array("q", [1 << 62])

    def take_first(self, size: int) -> int:
        at = int((np.frombuffer(self._sizes, np.int64) >= size).argmax())
        start = self._starts[at]
        self._starts[at] += size
        self._sizes[at] -= size
        if not self._sizes[at]:
            del self._starts[at], self._sizes[at]
        return start

    def give_back(self, start: int, size: int) -> None:
        starts, sizes = self._starts, self._sizes
        at = bisect(starts, start)
        starts.insert(at, start)
        sizes.insert(at, size)
        for later in (at + 1, at):
            if later and starts[later - 1] + sizes[later - 1] == starts[later]:
                sizes[later - 1] += sizes[later]
                del starts[later], sizes[later]
