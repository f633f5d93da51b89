"""The tables that dense and depthwise kernels follow: passes, their offsets and their weights."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from tidl.backends.acc.conv.byte_weights import split_steps
from tidl.backends.acc.geometry import ceil_div
from tidl.backends.plan.machine import Machine
from tidl.graph.tensor import Array


class Pixels(NamedTuple):
    """A band's list of pixels: where its two tables start, and its length."""

    input_offsets: int
    output_offsets: int
    in_whole_band: int
    in_last_band: int


class PassTable:
    def __init__(self, machine: Machine, int16: bool) -> None:
        self._machine, self._int16 = machine, int16
        self._weights: list[Array] = []
        self._offsets: list[Array] = []
        self._passes: list[tuple[int, ...]] = []
        self._weight_bytes = self._offset_count = 0

    def _keep(self, offsets: Array) -> int:
        self._offsets.append(offsets.ravel())
        self._offset_count += offsets.size
        return self._offset_count - offsets.size

    def add_pixels(self, inputs: Array, outputs: Array, rows_in_last_band: int) -> Pixels:
        """From offsets of shape (rows, columns)."""
        last = rows_in_last_band * inputs.shape[1]
        return Pixels(self._keep(inputs), self._keep(outputs), inputs.size, last)

    def add_pass(self, weights: Array, step_offsets: Array, channel: int, pixels: Pixels) -> None:
        """Weights are (channels, steps, 4), or (channels, steps, 2) for int16."""
        weights = np.ascontiguousarray(weights)
        if not self._int16:
            weights, step_offsets = split_steps(
                weights, step_offsets, self._machine.isa.clips_pairs
            )
        lanes = weights.astype(np.int16 if self._int16 else np.int8, copy=False).view(np.int32)[
            ..., 0
        ]
        used = np.asarray(lanes.any(axis=0))
        if not used.all():
            used[0] |= not used.any()
            lanes, step_offsets = lanes[:, used], step_offsets[used]
        channels, steps = lanes.shape
        vectors = ceil_div(channels, self._machine.lanes)
        self._weights.append(lanes)
        self._passes.append(
            (
                self._weight_bytes,
                self._keep(step_offsets),
                steps,
                vectors,
                channel,
                channels,
                *pixels,
            )
        )
        self._weight_bytes += steps * vectors * self._machine.isa.vector_bytes

    def arrays(self) -> tuple[Array, Array, Array]:
        """The packed weights, the offsets and the passes."""
        packed = self._machine.allocate(self._weight_bytes // 4, np.int32)
        for lanes, (start, _, steps, vectors, *_) in zip(self._weights, self._passes, strict=True):
            block = packed[start // 4 :][: steps * vectors * self._machine.lanes]
            block.reshape(steps, -1)[:, : len(lanes)] = lanes.T
        offsets = np.concatenate(self._offsets).astype(np.int32)
        return packed, offsets, np.array(self._passes, np.int64)
