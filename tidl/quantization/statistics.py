"""What one pass over the frames shows of each tensor, in memory that does not grow."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from itertools import groupby

import numpy as np

from tidl.backends.udl.binding import reference_overrides
from tidl.backends.udl.interface import UDLBundle
from tidl.graph.errors import require
from tidl.graph.evaluate import walk
from tidl.graph.network import Layer, Network
from tidl.graph.ops import Weighted
from tidl.graph.ops.base import Arrays
from tidl.graph.shapes import along
from tidl.graph.tensor import FLOAT32, Array, Shape
from tidl.quantization.structure import activation_bounds, by_channel, channel_axes, relative_depths

# A magnitude's code is its float32 exponent and first three mantissa bits: 8 bins an octave,
# found with no logarithm, and so the same on every CPU.
_DROPPED_BITS = 20
_BINS = 96
_BULK_TAIL = 0.01
# Standard deviations above the mean peak that are allowed for, at the input and at the output.
# Early features fire on every frame. Late ones wait for their object, and then carry the answer.
_DEVIATIONS = (1.0, 6.0)


def _codes(values: Array) -> Array:
    return np.asarray((values.view(np.int32) & 0x7FFFFFFF) >> _DROPPED_BITS)


def _by_sign(minima: Array, maxima: Array) -> Array:
    """How far each channel goes above zero, and below it."""
    return np.asarray(np.stack([maxima, -minima], 1).clip(0), np.float64)


@dataclass(frozen=True, eq=False)
class Distribution:
    """Rising values, and how often each was seen."""

    values: Array
    counts: Array

    def without_tails(self, share: float) -> tuple[float, float]:
        """The range that is left when this share of the values goes from either end."""
        seen = np.cumsum(self.counts)
        low = np.searchsorted(seen, seen[-1] * share, side="right")
        high = np.searchsorted(seen, seen[-1] * (1 - share))
        return float(self.values[min(low, high)]), float(self.values[high])

    @property
    def bulk(self) -> tuple[float, float]:
        """The range of nearly all the values that are not zero."""
        lit = self.values != 0
        if not lit.any():
            return 0.0, 0.0
        return Distribution(self.values[lit], self.counts[lit]).without_tails(_BULK_TAIL)


class Statistics:
    """Extremes and a histogram for each channel, so that channels can be rescaled afterwards."""

    def __init__(
        self,
        channels: int,
        axis: int | None,
        *,
        depth: float = 0,
        histogram: bool = True,
        mean: Shape | None = None,
    ) -> None:
        """`mean` is the shape in which to keep an average frame, if one is needed."""
        self.axis = axis
        self.finite = True
        self.minima = np.full(channels, np.inf, np.float32)
        self.maxima = np.full(channels, -np.inf, np.float32)
        self.levels: Array | None = np.empty(0, np.float32)
        """The distinct values, for as long as a byte could hold them."""
        self._frames = 0
        self._deviations = _DEVIATIONS[0] + depth * (_DEVIATIONS[1] - _DEVIATIONS[0])
        # Sums and sums of squares of each frame's peaks, by channel and sign.
        self._peaks = np.zeros((2, channels, 2))
        self._total = None if mean is None else np.zeros(mean)
        # By channel, sign, and distance below the code of the channel's largest magnitude.
        self._counts = np.zeros((channels, 2, _BINS), np.float32) if histogram else None
        self._tops = np.zeros(channels, np.int32)

    @property
    def magnitudes(self) -> Array:
        return np.asarray(np.maximum(-self.minima, self.maxima))

    @property
    def reach(self) -> Array:
        """How far each channel may go above zero, and below it, on frames that were not seen.

        This passes the extremes only where peaks vary between frames, and the frames are few.
        """
        mean, squares = self._peaks / self._frames
        variance = (
            np.maximum(squares - np.square(mean), 0) * self._frames / max(self._frames - 1, 1)
        )
        likely = mean + self._deviations * np.sqrt(variance)
        return np.asarray(np.maximum(likely, _by_sign(self.minima, self.maxima)))

    @property
    def mean(self) -> Array:
        """The average frame."""
        assert self._total is not None
        return self._total / self._frames

    def add(self, value: Array) -> None:
        rows = np.ascontiguousarray(by_channel(value, self.axis), np.float32)
        minima, maxima = rows.min(1), rows.max(1)
        if not (np.isfinite(minima).all() and np.isfinite(maxima).all()):
            self.finite = False
            rows = np.nan_to_num(rows, posinf=0, neginf=0)
            minima, maxima = rows.min(1), rows.max(1)
        np.minimum(self.minima, minima, out=self.minima)
        np.maximum(self.maxima, maxima, out=self.maxima)
        self._frames += 1
        peaks = _by_sign(minima, maxima)
        self._peaks += (peaks, np.square(peaks))
        if self._total is not None:
            # A frame of another size has only its channels in common with the rest.
            fits = value.shape == self._total.shape
            self._total += value if fits else along(rows.mean(1, np.float64), self.axis, value.ndim)
        if self.levels is not None:
            levels = np.union1d(self.levels, rows)
            self.levels = levels if len(levels) <= 256 else None
        if self._counts is not None:
            self._count(rows, self._counts)

    def _count(self, rows: Array, counts: Array) -> None:
        tops = _codes(self.magnitudes)
        starts = np.arange(0, counts.size, _BINS).reshape(-1, 2, 1)
        moved = starts + np.minimum(
            np.arange(_BINS) + (tops - self._tops)[:, None, None], _BINS - 1
        )
        bins = np.minimum(tops[:, None] - _codes(rows), _BINS - 1) + starts[:, 0]
        bins += (rows < 0) * _BINS
        counts.ravel()[:] = np.bincount(moved.ravel(), counts.ravel(), counts.size) + np.bincount(
            bins.ravel(), minlength=counts.size
        )
        self._tops = tops

    def distribution(self, gains: Array | None = None, *, unseen: bool = False) -> Distribution:
        """Of all channels together, each times its gain. `unseen` stretches each to its reach."""
        if self._counts is None:
            values = np.stack([self.maxima, self.minima], 1)[:, :, None]
            counts = np.ones_like(values)
        else:
            codes = np.maximum(self._tops[:, None] - np.arange(_BINS, dtype=np.int32), 0)
            centres = ((codes << _DROPPED_BITS) | (1 << _DROPPED_BITS - 1)).view(np.float32)
            centres[:, 0], centres[:, -1] = self.magnitudes, 0
            values = np.stack([centres, -centres], 1)
            values = values.clip(self.minima[:, None, None], self.maxima[:, None, None])
            counts = self._counts
        if unseen:
            seen = _by_sign(self.minima, self.maxima)
            values = (
                values * np.where(seen > 0, self.reach / np.maximum(seen, 1e-30), 1)[:, :, None]
            )
        if gains is not None:
            values = values * gains[:, None, None]
        values, counts = values[counts > 0], counts[counts > 0]
        order = np.argsort(values, kind="stable")
        return Distribution(values[order].astype(np.float64), counts[order].astype(np.float64))


@dataclass(frozen=True, eq=False)
class Observations:
    frames: int
    tensors: Mapping[str, Statistics]
    """Every float tensor that is not a constant."""


def _may_have_weights(network: Network, layer: Layer) -> bool:
    return isinstance(layer.op, Weighted) or any(name in network.constants for name in layer.inputs)


def observe(network: Network, frames: Iterable[Arrays], udl: UDLBundle | None) -> Observations:
    tensors, depths = {}, relative_depths(network)
    for name, axis in channel_axes(network).items():
        tensor, reader = network.tensors[name], network.only_consumer(name)
        if tensor.dtype == FLOAT32:
            needs_mean = any(_may_have_weights(network, x) for x in network.consumers[name])
            tensors[name] = Statistics(
                1 if axis is None else tensor.shape[axis],
                axis,
                depth=depths[name],
                # What an activation cuts off does not count towards any range.
                histogram=name in network.input_names or not (reader and activation_bounds(reader)),
                mean=tensor.shape if needs_mean else None,
            )
    count = 0
    for shapes, alike in groupby(frames, lambda frame: [array.shape for array in frame]):
        sized = network.resized(dict(zip(network.input_names, shapes, strict=True)))
        with reference_overrides(sized, udl) as overrides:
            for frame in alike:
                count += 1
                for name, value in walk(sized, frame, overrides):
                    if name in tensors:
                        tensors[name].add(value)
    require(count > 0, "there are no frames to calibrate on; give at least one, and better 100")
    return Observations(count, tensors)
