"""What a plan is made for: an instruction set, a thread count, and memory for packed weights.

A cost marked as an estimate, here or in a lowering, has no measurement of its own on record.
Together they were benchmarked on AMD Zen 3 and 5, and on Xeon models 85 and 106, never on Arm.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable
from typing import Any, TypeVar, TypeVarTuple, cast

import numpy as np
from numpy.typing import DTypeLike

from tidl._core.exec.buffer import Buffer
from tidl._core.kernels.isa import InstructionSet
from tidl.graph.sizes.tape import per_size, pinned
from tidl.graph.tensor import Array

WeightStore = dict[Hashable, Any]
"""Packed weights by filter and variant. Plans for several sizes may share one."""
_Packed = TypeVar("_Packed")
_Key = TypeVarTuple("_Key")

# Estimates: the work that pays for handing a part to another core, and enough parts to even out.
_SMALLEST_PART_CYCLES, _PARTS_PER_THREAD = 2500, 4
# Pages cost nothing until they are written, but each slab ends in a huge page that is part empty.
_LARGEST_SLAB = 64 << 20


class Machine:
    def __init__(self, instruction_set: str, threads: int, store: WeightStore | None) -> None:
        self.name, self._store = instruction_set, {} if store is None else store
        self.isa = InstructionSet(instruction_set)
        self.threads, self.has_other_sizes = threads, store is not None
        self.lanes = self.isa.vector_bytes // 4
        self.block_channels = self.lanes * self.isa.block_vectors
        self._slab = np.empty(0, np.uint8)
        self._allocated = 0
        self.is_replaying = False
        """Once a plan is made, what other sizes allocate must be freed with them, on any thread."""

    def parts(self, cycles: float, most: int) -> int:
        """How many parts to cut this much work into."""
        return 1 if self.threads == 1 else _parts(self.threads, cycles, most)

    def packed(self, pack: Callable[[Machine, *_Key], _Packed], *arguments: *_Key) -> _Packed:
        """Calls `pack` once for these arguments: a filter and a variant."""
        arguments = pinned(arguments)
        key = (pack, self.name, *arguments)
        if key not in self._store:
            self._store[key] = pack(self, *arguments)
        return cast(_Packed, self._store[key])

    def first(self, key: Hashable, value: _Packed) -> _Packed:
        """The value that was first given for this key, by any plan that shares the store."""
        return cast(_Packed, self._store.setdefault(key, value))

    def allocate(self, count: int, dtype: DTypeLike) -> Array:
        """Zeroed, aligned memory for weights. Layers lie in the order that they are read."""
        size = count * np.dtype(dtype).itemsize
        spacing = math.ceil(size / 64) * 64
        if self.is_replaying:
            return np.frombuffer(memoryview(Buffer(spacing)), dtype, count)
        if spacing > len(self._slab):
            # Slabs grow with the model, so that a small one stays small.
            fresh = max(spacing, min(4 * self._allocated, _LARGEST_SLAB))
            self._slab = np.frombuffer(memoryview(Buffer(fresh)), np.uint8)
        taken, self._slab = self._slab[:size], self._slab[spacing:]
        self._allocated += spacing
        return taken.view(dtype)


@per_size
def _parts(threads: int, cycles: float, most: int) -> int:
    each = min(int(cycles / _SMALLEST_PART_CYCLES / threads), _PARTS_PER_THREAD)
    return max(min(each * threads or int(cycles / _SMALLEST_PART_CYCLES), most), 1)
