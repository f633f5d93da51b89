"""Resize and Upsample, in every coordinate convention, and GridSample."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, Literal

import numpy as np

from tidl.formats.onnx.registry import Flag, Floats, Integers, operator
from tidl.formats.onnx.site import Site
from tidl.graph.errors import TidlError, require
from tidl.graph.ops import GridSample, Interpolate, Resize, Sampling
from tidl.graph.ops.window import image_shape
from tidl.graph.shapes import axis_of
from tidl.graph.sizes.formula import is_open
from tidl.graph.sizes.inference import resampled
from tidl.graph.sizes.tracing import same, settled, value_of
from tidl.graph.tensor import Tensor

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


@operator("Upsample", inputs=2)
def _upsample(site: Site, *, mode: Mode = "nearest", scales: Floats = ()) -> Tensor:
    """Also Resize before opset 11, which rounds up where it shrinks."""
    source = site.stored(0)
    factors = site.constant(1).ravel().tolist() if site.has(1) else scales
    require(len(factors) == len(source.shape), f"needs a scale for each axis of {source.shape}")
    ways = [mode if mode == "linear" else "ceil" if x < 1 else "floor" for x in factors]
    rules = (Sampling(way, "asymmetric", factor=x) for way, x in zip(ways, factors, strict=True))
    return _resample(site, source, dict(enumerate(rules)))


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
    mode: Literal[Mode, "cubic"] = "nearest",
    nearest_mode: Nearest = "round_prefer_floor",
) -> Tensor:
    """The extrapolation value and the region matter only in a convention that is refused."""
    if site.opset < 11:
        if mode == "cubic" or set(site.node.attributes) - {"mode"}:
            raise TidlError("has attributes of a later opset")
        return _upsample(site, mode=mode)
    source = site.stored(0)
    rank = len(source.shape)
    chosen = [axis_of(axis, rank) for axis in axes or range(rank)]
    sides = [source.shape[axis] for axis in chosen]
    targets = _targets(site, sides, keep_aspect_ratio_policy)
    may_shrink = any(
        x < 1 if x else not same([size], [side]) and (is_open((size, side)) or size < side)
        for side, (size, x) in zip(sides, targets, strict=True)
    )
    way = nearest_mode if mode == "nearest" else "linear"
    rules = {
        axis: Sampling(way, coordinate_transformation_mode, *target)
        for axis, target in zip(chosen, targets, strict=True)
    }
    if mode == "cubic" or antialias:
        # As in `Resize.samples_at`, but antialiasing leaves alone each axis that keeps its size.
        # onnxruntime's cubic kernel for channels last is the antialiasing one.
        is_last = rank == 4 and 1 in rules and rules[1].factor not in (None, 1)
        idle = [axis for axis, rule in rules.items() if _is_idle(rule, source.shape[axis])]
        for axis in idle if antialias or is_last or len(idle) == len(rules) else ():
            rules[axis] = rules[axis] if rules[axis].factor is None else Sampling(way)
    if mode == "nearest" or (mode == "linear" and not (antialias and may_shrink)):
        return _resample(site, source, rules)
    cubic = cubic_coeff_a if mode == "cubic" else None
    for axis, rule in sorted(rules.items(), reverse=True):
        if not _keeps(rule, source.shape[axis]):
            op = Interpolate(axis, rule, cubic, bool(antialias), bool(exclude_outside))
            source = site.emit(op, [source])
    return source


@operator("GridSample", inputs=2)
def _grid_sample(
    site: Site,
    *,
    align_corners: Flag = 0,
    mode: Literal["nearest", "linear", "cubic", "bilinear", "bicubic"] = "linear",
    padding_mode: Literal["zeros", "border", "reflection"] = "zeros",
) -> Tensor:
    op = GridSample(mode.removeprefix("bi"), padding_mode, bool(align_corners))
    return site.emit(op, [site.floats(0), site.floats(1)])


def _targets(site: Site, sides: Sequence[int], policy: Policy) -> list[tuple[Any, Any]]:
    """For each axis its new side, the factor that maps coordinates, or both."""
    has_scales, has_sizes = (site.has(at) and 0 not in site.value(at).shape for at in (2, 3))
    require(has_scales != has_sizes, "needs either scales or sizes")
    given = site.constant(2).ravel().tolist() if has_scales else list(site.integers(3))
    require(len(given) == len(sides), f"needs {len(sides)} scales or sizes, not {given}")
    require(all(x > 0 for x in given), f"its scales or sizes {given} must be positive")
    if has_scales or policy == "stretch":
        return [(None, float(x)) if has_scales else (x, None) for x in given]
    factors = [count / side for count, side in zip(given, sides, strict=True)]
    factor = min(factors) if policy == "not_larger" else max(factors)
    return [(math.floor(side * factor + 0.5), factor) for side in sides]


def _keeps(rule: Sampling, side: int) -> bool:
    """Whether it leaves an axis alone at every size."""
    return rule.factor in (None, 1) and same([resampled(rule, side)], [side])


def _is_idle(rule: Sampling, side: int) -> bool:
    """Whether an axis keeps its size. If only a rounded factor does that, it leaves a guard."""
    size = resampled(rule, side)
    return value_of(size) == value_of(side) and (rule.factor in (None, 1) or size == side)


def _moves(rule: Sampling, side: int) -> bool:
    """At the first size."""
    along = settled(rule).samples(value_of(side))
    return bool(along.fractions.any()) or not np.array_equal(along.first, np.arange(value_of(side)))


def _resample(site: Site, source: Tensor, rules: dict[int, Sampling]) -> Tensor:
    """Any two adjacent axes can be seen as the rows and columns of an image."""
    shape = source.shape
    moved = {axis for axis, rule in rules.items() if _moves(rule, shape[axis])}
    doubtful = {
        axis
        for axis, rule in rules.items()
        if is_open((rule, shape[axis])) and not _keeps(rule, shape[axis])
    }
    if not moved | doubtful:
        return source
    starts = [at for at in range(max(len(shape) - 1, 1)) if moved <= {at, at + 1}]
    require(bool(starts), f"resizes axes {sorted(moved)}; tidl resizes up to two adjacent ones")
    first = max(starts, key=lambda at: (len(doubtful & {at, at + 1}), at))
    for axis in sorted(doubtful - {first, first + 1}):
        # The guards of this comparison refuse a size at which the axis would move.
        side = shape[axis] if rules[axis].factor in (None, 1) else int(shape[axis])
        require(resampled(rules[axis], side) == side, f"resizes axis {axis} too")
    rows, columns = (rules.get(axis, Sampling()) for axis in (first, first + 1))
    before, old, after = shape[:first], (*shape, 1)[first : first + 2], shape[first + 2 :]
    if after:
        image = site.reshape(source, (math.prod(before), *old, math.prod(after)))
    else:
        image = site.reshape(source, (math.prod(before[:-1]), math.prod(before[-1:]), *old))
    resized = site.emit(Resize(rows, columns, bool(after)), [image])
    new = image_shape(resized, bool(after))[2:]
    return site.reshape(resized, (*before, *new, *after)[: len(shape)])
