"""What a plan is made for: an instruction set, a thread count, and memory for packed weights."""

from __future__ import annotations

import math

import numpy as np
from numpy.typing import DTypeLike

from tidl._core.exec.buffer import Buffer
from tidl._core.kernels.isa import InstructionSet
from tidl.graph.tensor import Array

# Handing a part to another core costs about as much as this many cycles of work.
_SMALLEST_PART_CYCLES = 2500
_PARTS_PER_THREAD = 4
_LARGEST_SLAB = 16 << 20


class Machine:
    def __init__(self, instruction_set: str, threads: int) -> None:
        self.name = instruction_set
        self.isa = InstructionSet(instruction_set)
        self.threads = threads
        self.lanes = self.isa.vector_bytes // 4
        self.block_channels = self.lanes * self.isa.block_vectors
        self._slab = np.empty(0, np.uint8)
        self._allocated = 0

    def parts(self, cycles: float, most: int) -> int:
        """How many parts to cut this much work into."""
        if self.threads == 1:
            return 1
        each = min(int(cycles / _SMALLEST_PART_CYCLES / self.threads), _PARTS_PER_THREAD)
        wanted = each * self.threads or int(cycles / _SMALLEST_PART_CYCLES)
        return max(min(wanted, most), 1)

    def allocate(self, count: int, dtype: DTypeLike) -> Array:
        """Zeroed, aligned memory for weights. Layers lie in the order that they are read."""
        size = count * np.dtype(dtype).itemsize
        spacing = math.ceil(size / 64) * 64
        if spacing > len(self._slab):
            # Slabs grow with the model, so that a small one stays small.
            fresh = max(spacing, min(4 * self._allocated, _LARGEST_SLAB))
            self._slab = np.frombuffer(memoryview(Buffer(fresh)), np.uint8)
        taken, self._slab = self._slab[:size], self._slab[spacing:]
        self._allocated += spacing
        return taken.view(dtype)
