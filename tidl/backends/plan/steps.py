"""A plan's steps, and the arena that their tensors' lifetimes need."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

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
    live: list[Block] = []
    size = MARGIN
    for step in steps:
        for view in step.outputs:
            block = view.block
            if block.edge != ARENA or block in placed:
                continue
            dying = [v.block for v in step.inputs if last_use[v.block] is step and v.block in live]
            donors = [old for old in dying if _can_replace(step, old, view)]
            block.offset = donors[0].offset if reuse and donors else _first_gap(live, block.size)
            placed.add(block)
            live.append(block)
            size = max(size, _end(block))
        if reuse:
            live = [block for block in live if last_use[block] is not step]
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


def _end(block: Block) -> int:
    return block.offset + (block.size + 63) // 64 * 64 + MARGIN


def _first_gap(live: list[Block], size: int) -> int:
    start = MARGIN
    for block in sorted(live, key=lambda block: block.offset):
        if start + size + MARGIN <= block.offset:
            break
        start = max(start, _end(block))
    return start
