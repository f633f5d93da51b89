"""What one pass over the frames shows of each tensor, in memory that does not grow."""

from __future__ import annotations

import copy
import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from tidl.backends.udl.interface import UDLBundle
from tidl.graph.network import Network
from tidl.graph.ops.base import Arrays
from tidl.graph.shapes import along
from tidl.graph.tensor import FLOAT32, Array
from tidl.quantization.running import tensors_of
from tidl.quantization.structure import (
    activation_bounds,
    channel_axes,
    norm_layers,
    relative_depths,
)

# A magnitude's code is its float32 exponent and first three mantissa bits: 8 bins an octave,
# found with no logarithm, and so the same on every CPU.
_DROPPED_BITS = 20
_BINS = 96
_BULK_TAIL = 0.01
# A large tensor's histogram counts a sample: one pixel in so many, which no usual width divides.
_SAMPLED_VALUES, _SAMPLED_PIXELS = 1 << 15, 64
_SAMPLING_STEPS = (1, 3, 5, 11, 23, 47, 97, 197, 397, 797, 1597)
# Standard deviations above the mean peak that are allowed for, at the input and at the output.
# Early features fire on every frame. Late ones wait for their object, and then carry the answer.
_DEVIATIONS = (1.0, 6.0)
# A channel whose peaks pass so many times its median leaves half of its values a few steps.
_PEAK_OVER_MEDIAN = 32


def _codes(values: Array) -> Array:
    return np.asarray((values.view(np.int32) & 0x7FFFFFFF) >> _DROPPED_BITS)


def _as_pixels(value: Array, axis: int | None) -> Array:
    """A column for each channel. Rows are in the model's order, so that sums do not vary."""
    pixels = value.reshape(-1, 1) if axis is None else np.moveaxis(value, axis, -1)
    return np.ascontiguousarray(pixels, np.float32).reshape(-1, pixels.shape[-1])


def _down_columns(function: np.ufunc, pixels: Array) -> Array:
    """NumPy is slow on short rows, so several are first taken as one."""
    together = math.gcd(len(pixels), 64)
    folded = function.reduce(pixels.reshape(-1, together * pixels.shape[1]))
    return np.asarray(function.reduce(folded.reshape(together, -1)))


def _by_sign(minima: Array, maxima: Array) -> Array:
    """How far each channel goes above zero, and below it."""
    return np.asarray(np.stack([maxima, -minima], 1).clip(0), np.float64)


def narrow_span(spans: Array) -> float:
    """What a quarter of the channels that vary stay within. Infinite if none varies."""
    return float(np.quantile(spans[spans > 0], 0.25)) if spans.any() else math.inf


class Rescaling(NamedTuple):
    """A tensor's bytes stand for `x * gains + offsets`, with one of each for a channel."""

    gains: Array
    offsets: Array

    @property
    def inverse(self) -> Rescaling:
        return Rescaling(1 / self.gains, -self.offsets / self.gains)

    def applied(self, values: Array, axis: int | None) -> Array:
        gains, offsets = (along(each, axis, values.ndim) for each in self)
        return np.asarray(values * gains + offsets)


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

    furthest: Array = np.full((1, 2), np.inf)
    """How far above zero, and below it, values are worth holding: for all channels, or each."""

    def __init__(
        self, channels: int, axis: int | None, *, depth: float = 0, histogram: bool = True
    ) -> None:
        self.axis, self.depth = axis, depth
        self.finite = True
        self.minima = np.full(channels, np.inf, np.float32)
        self.maxima = np.full(channels, -np.inf, np.float32)
        self.levels: Array | None = np.empty(0, np.float32)
        """The distinct values, for as long as a byte could hold them."""
        self._frames = 0
        self._deviations = _DEVIATIONS[0] + depth * (_DEVIATIONS[1] - _DEVIATIONS[0])
        # Sums and sums of squares of each frame's peaks, by channel and sign.
        self._peaks = np.zeros((2, channels, 2))
        self._means = np.zeros(channels)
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
        return np.asarray(likely.clip(_by_sign(self.minima, self.maxima), self.furthest))

    def within(self, furthest: ArrayLike) -> Statistics:
        """Of the tensor once clipped so far above zero and below it, for choosing its grid."""
        twin = copy.copy(self)
        twin.furthest = np.minimum(self.furthest, furthest)
        high, low = (twin.furthest * (1, -1)).T.astype(np.float32)
        twin.minima, twin.maxima = self.minima.clip(low, high), self.maxima.clip(low, high)
        return twin

    def without_spikes(self, share: float) -> Statistics:
        """Each channel loses up to this share of its values, where they are far past its median."""
        if self._counts is None:
            return self
        codes = np.maximum(self._tops[:, None] + 1 - np.arange(_BINS, dtype=np.int32), 0)
        edges = (codes << _DROPPED_BITS).view(np.float32)
        beyond = self._counts.cumsum(2, np.float64)
        lost = (beyond <= share * beyond[:, :, -1:].sum(1, keepdims=True)).sum(2)
        lit = beyond.sum(1)[:, :-1]
        medians = np.take_along_axis(edges, (2 * lit < lit[:, -1:]).sum(1, keepdims=True), 1)
        ends = np.take_along_axis(edges, lost.clip(0, _BINS - 1), 1)
        ends = np.maximum(ends, _PEAK_OVER_MEDIAN * medians.astype(np.float64))
        return self.within(np.where(ends < _by_sign(self.minima, self.maxima), ends, np.inf))

    @property
    def mean(self) -> Array:
        """Of each channel."""
        return np.asarray(self._means / self._frames)

    def add(self, value: Array) -> None:
        pixels = _as_pixels(value, self.axis)
        minima, maxima = _down_columns(np.minimum, pixels), _down_columns(np.maximum, pixels)
        if not (np.isfinite(minima).all() and np.isfinite(maxima).all()):
            self.finite = False
            self.add(np.nan_to_num(value, posinf=0, neginf=0))
            return
        np.minimum(self.minima, minima, out=self.minima)
        np.maximum(self.maxima, maxima, out=self.maxima)
        self._frames += 1
        peaks = _by_sign(minima, maxima)
        self._peaks += (peaks, np.square(peaks))
        most = min(pixels.size // _SAMPLED_VALUES, len(pixels) // _SAMPLED_PIXELS)
        step = max(each for each in _SAMPLING_STEPS if each <= max(most, 1))
        sample = pixels[::step]
        self._means += sample.mean(0, np.float64)
        # The sample mostly settles it, and is far quicker to sort.
        for values in (sample[:_SAMPLED_PIXELS], sample, pixels):
            if self.levels is not None:
                levels = np.union1d(self.levels, values)
                self.levels = levels if len(levels) <= 256 else None
        if self._counts is not None:
            self._follow_tops(self._counts)
            self._count(sample, step, self._counts)
            if step > 1:
                self._count(np.stack([minima, maxima]), 1, self._counts)

    def _follow_tops(self, counts: Array) -> None:
        tops = _codes(self.magnitudes)
        grown = np.flatnonzero(tops != self._tops)
        starts = np.arange(0, 2 * _BINS * len(grown), _BINS).reshape(-1, 2, 1)
        rises = (tops - self._tops)[grown, None, None]
        moved = starts + np.minimum(np.arange(_BINS) + rises, _BINS - 1)
        totals = np.bincount(moved.ravel(), counts[grown].ravel(), moved.size)
        counts[grown], self._tops = totals.reshape(moved.shape), tops

    def _count(self, pixels: Array, times: int, counts: Array) -> None:
        bins = np.minimum(self._tops - _codes(pixels), _BINS - 1)
        bins += np.arange(0, counts.size, 2 * _BINS, dtype=np.int32)
        bins += (pixels < 0) * np.int32(_BINS)
        np.add.at(counts.reshape(-1), bins.ravel(), np.float32(times))

    def distribution(self, by: Rescaling | None = None, *, unseen: bool = False) -> Distribution:
        """Of all channels together, once rescaled. `unseen` stretches each to its reach."""
        if self._counts is None:
            values = np.stack([self.maxima, self.minima], 1)[:, :, None]
            counts = np.ones_like(values)
        else:
            codes = np.maximum(self._tops[:, None] - np.arange(_BINS, dtype=np.int32), 0)
            centres = ((codes << _DROPPED_BITS) | (1 << _DROPPED_BITS - 1)).view(np.float32)
            centres[:, 0], centres[:, -1] = np.inf, 0
            values = np.stack([centres, -centres], 1)
            values = values.clip(self.minima[:, None, None], self.maxima[:, None, None])
            counts = self._counts
        if unseen:
            seen = _by_sign(self.minima, self.maxima)
            values = (
                values * np.where(seen > 0, self.reach / np.maximum(seen, 1e-30), 1)[:, :, None]
            )
        if by is not None:
            values = by.applied(values, 0)
        values, counts = values[counts > 0], counts[counts > 0]
        order = np.argsort(values, kind="stable")
        return Distribution(values[order].astype(np.float64), counts[order].astype(np.float64))


Seen = Mapping[str, Statistics]


class Observations:
    """Of every float tensor that is not a constant."""

    def __init__(self, network: Network, udl: UDLBundle | None) -> None:
        self._network, self._udl = network, udl
        self.frames = 0
        self.tensors: dict[str, Statistics] = {}
        depths, norms = relative_depths(network), norm_layers(network)
        for name, axis in channel_axes(network).items():
            tensor, reader = network.tensors[name], network.only_consumer(name)
            if tensor.dtype != FLOAT32:
                continue
            readers, producer = network.consumers[name], network.producers.get(name)
            # What an activation cuts off does not count towards any range, and norms need none.
            is_cut = bool(reader and activation_bounds(reader))
            is_in_norm = bool(readers) and all(x and x.name in norms for x in (producer, *readers))
            self.tensors[name] = Statistics(
                1 if axis is None else tensor.shape[axis],
                axis,
                depth=depths[name],
                histogram=producer is None or not (is_cut or is_in_norm),
            )

    def copy(self) -> Observations:
        twin = copy.copy(self)
        twin.tensors = copy.deepcopy(self.tensors)
        return twin

    def add(self, frames: Iterable[Arrays]) -> None:
        for value_of in tensors_of(self._network, frames, self._udl):
            self.frames += 1
            for name, statistics in self.tensors.items():
                statistics.add(value_of(name))
