"""A plan's steps, and the arena that their tensors' lifetimes need."""

from __future__ import annotations

from array import array
from bisect import bisect
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from operator import add

import numpy as np

from tidl._core.exec.kernel import Kernel
from tidl.backends.plan.views import ARENA, MARGIN, Block, View
from tidl.graph.network import Layer
from tidl.graph.sizes.tape import is_one, per_size, same_shape, surely_equal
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
    # A block that overwrites another has its room.
    rooms: dict[Block, int] = {}
    live: set[Block] = set()
    sizes: list[int] = []
    events: list[int] = []
    for step in steps:
        for view in step.outputs:
            block = view.block
            if block.edge != ARENA or block in rooms:
                continue
            dying = (v.block for v in step.replaceable if last_use[v.block] is step)
            donors = [old for old in dying if old in live and _can_replace(step, old, view)]
            if reuse and donors:
                live.remove(donors[0])
                rooms[block] = rooms[donors[0]]
            else:
                rooms[block] = len(sizes)
                events.append(len(sizes))
                sizes.append(block.size)
            live.add(block)
        for view in (*step.inputs, *step.outputs) if reuse else ():
            if last_use[view.block] is step and view.block in live:
                live.remove(view.block)
                events.append(rooms[view.block])
    *offsets, size = per_size(partial(_offsets, events))(sizes)
    for block, room in rooms.items():
        block.offset = offsets[room]
    return size


def _offsets(events: Sequence[int], sizes: Sequence[int]) -> tuple[int, ...]:
    """Each room's offset, then the arena's size. Events name a room to take it, and to free it."""
    extents = [(size + 63) // 64 * 64 + MARGIN for size in sizes]
    gaps, offsets = _Gaps(), list[int]()
    for room in events:
        if room == len(offsets):
            offsets.append(gaps.take_first(extents[room]))
        else:
            gaps.give_back(offsets[room], extents[room])
    return *offsets, max(map(add, offsets, extents), default=MARGIN)


def _can_replace(step: Step, old: Block, new: View) -> bool:
    readers = [view for view in step.inputs if view.block is old]
    return (
        surely_equal(old.size, new.block.size)
        and surely_equal(old.size, new.size * new.item_bytes)
        and len(readers) == sum(view.block is old for view in step.replaceable)
        and all(same_shape(_layout(view), _layout(new)) for view in readers)
    )


def _layout(view: View) -> tuple[int, ...]:
    axes = zip(view.shape, view.strides, strict=True)
    return view.offset, view.item_bytes, *(x for axis in axes if not is_one(axis[0]) for x in axis)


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
