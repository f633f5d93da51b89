"""Resize and Upsample, in every coordinate convention."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Literal

import numpy as np

from tidl.formats.onnx.draft import Site
from tidl.formats.onnx.registry import Flag, Floats, Integers, operator
from tidl.graph.errors import require
from tidl.graph.limits import MAX_TENSOR_ELEMENTS
from tidl.graph.ops import Resize, Samples
from tidl.graph.shapes import axis_of
from tidl.graph.tensor import Array, Tensor

Mode = Literal["nearest", "linear"]
Convention = Literal[
    "half_pixel",
    "half_pixel_symmetric",
    "pytorch_half_pixel",
    "align_corners",
    "asymmetric",
    "tf_half_pixel_for_nn",
]
Nearest = Literal["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"]
Policy = Literal["stretch", "not_larger", "not_smaller"]

_LONGEST_SIDE = MAX_TENSOR_ELEMENTS // 64
# onnxruntime takes a coordinate this close to halfway as a tie.
_TIE = 1e-6


@operator("Upsample", inputs=2)
def _upsample(site: Site, *, mode: Mode = "nearest", scales: Floats = ()) -> Tensor:
    """Also Resize before opset 11, which rounds up where it shrinks."""
    source = site.stored(0)
    factors = site.constant(1).ravel().tolist() if site.has(1) else scales
    require(len(factors) == len(source.shape), f"needs a scale for each axis of {source.shape}")
    samples = {
        axis: _samples(
            side,
            _scaled(side, factor),
            factor,
            mode,
            "asymmetric",
            "ceil" if factor < 1 else "floor",
        )
        for axis, (side, factor) in enumerate(zip(source.shape, factors, strict=True))
    }
    return _resample(site, source, samples)


@operator("Resize", inputs=4)
def _resize(
    site: Site,
    *,
    antialias: Flag = 0,
    axes: Integers = (),
    coordinate_transformation_mode: Convention = "half_pixel",
    cubic_coeff_a: float = -0.75,
    exclude_outside: Flag = 0,
    extrapolation_value: float = 0.0,
    keep_aspect_ratio_policy: Policy = "stretch",
    mode: Mode = "nearest",
    nearest_mode: Nearest = "round_prefer_floor",
) -> Tensor:
    """The three unused attributes and the region matter only in the modes that are refused."""
    if site.opset < 11:
        require(set(site.node.attributes) <= {"mode"}, "has attributes of a later opset")
        return _upsample(site, mode=mode)
    source = site.stored(0)
    rank = len(source.shape)
    chosen = [axis_of(axis, rank) for axis in axes or range(rank)]
    sides = [source.shape[axis] for axis in chosen]
    counts, factors = _targets(site, sides, keep_aspect_ratio_policy)
    require(
        not antialias or mode == "nearest" or min(factors) >= 1,
        "shrinks with antialias=1; export the model with antialias=False",
    )
    samples = {
        axis: _samples(side, count, factor, mode, coordinate_transformation_mode, nearest_mode)
        for axis, side, count, factor in zip(chosen, sides, counts, factors, strict=True)
    }
    return _resample(site, source, samples)


def _targets(site: Site, sides: Sequence[int], policy: Policy) -> tuple[list[int], list[float]]:
    """The new sides, and the factors that map coordinates."""
    has_scales, has_sizes = (site.has(at) and site.constant(at).size > 0 for at in (2, 3))
    require(has_scales != has_sizes, "needs either scales or sizes")
    given = site.constant(2).ravel().tolist() if has_scales else list(site.integers(3))
    require(len(given) == len(sides), f"needs {len(sides)} scales or sizes, not {given}")
    if has_scales:
        return [_scaled(*pair) for pair in zip(sides, given, strict=True)], given
    factors = [count / side for count, side in zip(given, sides, strict=True)]
    if policy == "stretch":
        return given, factors
    factor = min(factors) if policy == "not_larger" else max(factors)
    return [math.floor(side * factor + 0.5) for side in sides], [factor] * len(sides)


def _scaled(side: int, factor: float) -> int:
    return int(np.float32(side) * np.float32(factor))


def _samples(
    side: int, count: int, factor: float, mode: Mode, convention: Convention, nearest: Nearest
) -> Samples:
    require(0 < count <= _LONGEST_SIDE, f"resizes an axis of {side} to {count}")
    if count == side and factor == 1:
        return Samples.nearest(np.arange(side))
    at = _coordinates(side, count, np.float32(factor), convention)
    if mode == "linear":
        return Samples.linear(at, side)
    at = at.astype(np.float64)
    rounded = {
        "round_prefer_floor": np.ceil(at - 0.5 - _TIE),
        "round_prefer_ceil": np.floor(at + 0.5 + _TIE),
        "floor": np.floor(at),
        "ceil": np.ceil(at),
    }[nearest]
    return Samples.nearest(np.clip(rounded, 0, side - 1).astype(np.int64))


def _coordinates(side: int, count: int, factor: np.float32, convention: Convention) -> Array:
    """In float32, as onnxruntime has them, since that decides which pixel is nearest."""
    at = np.arange(count, dtype=np.float32)
    if convention == "asymmetric" or (convention == "pytorch_half_pixel" and count == 1):
        return at / factor
    if convention == "align_corners":
        return at * np.float32(side - 1) / np.float32(max(count - 1, 1))
    centres = (at + 0.5) / factor
    if convention == "half_pixel_symmetric":
        centres += side / 2 * (1 - count / (factor * side))
    return centres if convention == "tf_half_pixel_for_nn" else centres - 0.5


def _resample(site: Site, source: Tensor, samples: dict[int, Samples]) -> Tensor:
    """Any two adjacent axes can be seen as the rows and columns of an image."""
    shape = source.shape
    unchanged = [Samples.nearest(np.arange(side)) for side in (*shape, 1)]
    moved = [
        axis
        for axis, along in sorted(samples.items())
        if along.fractions.any() or not np.array_equal(along.first, unchanged[axis].first)
    ]
    if not moved:
        return source
    first = min(moved[0], len(shape) - 2) if len(shape) > 1 else 0
    require(moved[-1] <= first + 1, f"resizes axes {moved}; tidl resizes up to two adjacent ones")
    rows, columns = (samples.get(axis, unchanged[axis]) for axis in (first, first + 1))
    old, new = (*shape, 1)[first : first + 2], (len(rows.first), len(columns.first))
    before, after = shape[:first], shape[first + 2 :]
    if after:
        image = site.reshape(source, (math.prod(before), *old, math.prod(after)))
        resized_shape = (image.shape[0], *new, image.shape[3])
    else:
        image = site.reshape(source, (math.prod(before[:-1]), math.prod(before[-1:]), *old))
        resized_shape = (image.shape[0], image.shape[1], *new)
    resized = site.emit(Resize(rows, columns, bool(after)), [image], resized_shape)
    return site.reshape(resized, (*before, *new, *after)[: len(shape)])
