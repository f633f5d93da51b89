"""One image's convolution, as the kernels see it."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from tidl._core.kernels.byte_packing import add_weights
from tidl._core.kernels.isa import PackedRequantization, VectorKernel
from tidl.backends.acc.conv.byte_weights import terms_of
from tidl.backends.acc.geometry import geometry
from tidl.backends.acc.requantization import for_channels, for_epilogue, pack_requantization
from tidl.backends.plan.machine import Machine
from tidl.graph.fixed_point import Requantization
from tidl.graph.ops import Window
from tidl.graph.tensor import Array, Tensor

if TYPE_CHECKING:
    from tidl._core.kernels.isa import Geometry

# An estimate, for one vector.
REQUANT_CYCLES = 2.0

Pair = tuple[int, int]


@dataclass(frozen=True, eq=False)
class Filter:
    """An operation's numbers, at any size. Weights are (outputs, group's inputs, height, width).

    Where the output is float, the requantization holds only what a step of the sums stands for.
    """

    weights: Array
    bias: Array
    requantization: Requantization
    input_zero: int
    output: Tensor

    @cached_property
    def totals(self) -> Array:
        return np.asarray(np.subtract(*self.signed_totals))

    @cached_property
    def signed_totals(self) -> tuple[Array, Array]:
        """Each output's positive weights added up, and the magnitude of its negative ones."""
        totals = np.empty((2, len(self.weights)), np.int64)
        add_weights(np.require(self.weights, requirements=("C", "A")), totals)
        return totals[0], totals[1]

    @cached_property
    def bounds(self) -> Array:
        """The largest magnitude that any input can give each output's sum."""
        (positive, negative), zero = self.signed_totals, self.input_zero
        above = 255 - zero
        highest, lowest = above * positive + zero * negative, above * negative + zero * positive
        return np.asarray(np.maximum(highest, lowest))

    @property
    def is_faint(self) -> bool:
        """Whether most inputs may be expected to lie under 128, as those after a ReLU do."""
        return self.input_zero < 32 and self.weights.shape[1] >= 16 and len(self.weights) >= 32

    @cached_property
    def byte_terms(self) -> int:
        """How many non-zero int8 weights it takes to add up to these."""
        if self.weights.dtype == np.int8:
            return int(np.count_nonzero(self.weights))
        return int(terms_of(self.weights).sum())

    def of_channels(self, channels: Array, weights: Array | None = None) -> Filter:
        """With these outputs, in any order and any number of times, and perhaps other weights."""
        weights = self.weights[channels] if weights is None else weights
        rule = for_channels(self.requantization, channels)
        return replace(self, weights=weights, bias=self.bias[channels], requantization=rule)

    def packed_requantization(self, machine: Machine, int16: bool = False) -> PackedRequantization:
        start = ((0 if int16 else machine.isa.input_offset) - self.input_zero) * self.totals
        if not self.output.is_byte:
            return for_epilogue(self.requantization.multipliers, start)
        # Narrower sets have the twice rule's own instructions, or no fused multiply-add.
        by_floats = machine.isa.vector_bytes > 16
        return pack_requantization(
            self.requantization, self.output, start, self.bias, self.bounds, by_floats
        )


@dataclass(frozen=True)
class Problem:
    filter: Filter
    window: Window
    groups: int
    size: Pair
    output_size: Pair

    @property
    def outputs(self) -> int:
        return len(self.filter.weights)

    @property
    def channels(self) -> int:
        return int(self.filter.weights.shape[1] * self.groups)

    @property
    def pixels(self) -> int:
        return self.output_size[0] * self.output_size[1]

    @property
    def item_bytes(self) -> int:
        return 1 if self.filter.weights.dtype.kind == "i" else 4

    @property
    def is_depthwise(self) -> bool:
        return self.groups == self.channels == self.outputs

    def blank_pixels(self, count: int, pixel_stride: int) -> Array:
        """Padding for a microkernel to read in the image's place."""
        return np.full(count * pixel_stride + 128, self.filter.input_zero, np.uint8)

    def geometry(self, strides: Pair) -> Geometry:
        fill, length = self.filter.input_zero, self.channels * self.item_bytes
        return geometry(self.window, length, self.size, self.output_size, strides, fill)


@dataclass(frozen=True)
class Method:
    """One way to compute a problem."""

    name: str
    cycles: float
    """An estimate, good only for comparing methods."""
    build: Callable[[Problem, Machine, float, Pair], VectorKernel]
    """Binds packed weights to any size, given its cycles and the two pixel strides."""
    planar: bool = False
