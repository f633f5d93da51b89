"""Operators that rearrange values in a way that is fixed at load."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from typing import Literal

import numpy as np

from tidl.formats.onnx.registry import ANY_NUMBER, Flag, Integers, operator
from tidl.formats.onnx.site import Result, Site
from tidl.formats.onnx.values import QuantizedConstant
from tidl.graph.errors import require
from tidl.graph.ops import Broadcast, Concat, Pad, Slice, Split
from tidl.graph.shapes import axis_of, with_side
from tidl.graph.sizes.formula import is_open
from tidl.graph.sizes.inference import broadcast, sliced, traced_reshape
from tidl.graph.sizes.tracing import larger, same, value_of
from tidl.graph.tensor import Tensor

_LARGEST_INTEGERS = (2**31 - 1, 2**63 - 1)


def _reshaped(site: Site, shape: Iterable[int]) -> Result:
    """Constants are reshaped as they are, so weights stay integers and empty lists pass."""
    value, shape = site.value(0), tuple(shape)
    if isinstance(value, Tensor) or (is_open(shape) and all(shape)):
        return site.reshape(site.stored(0), shape)
    if isinstance(value, QuantizedConstant) and (kept := value.reshape(shape)):
        return kept
    return site.constant(0).reshape(shape)


@operator("Reshape", inputs=2)
def _reshape(site: Site, *, allowzero: Flag = 0) -> Result:
    old, wanted = site.value(0).shape, site.integers(1)
    sides = [old[at] if side == 0 and not allowzero else side for at, side in enumerate(wanted)]
    return _reshaped(site, traced_reshape(old, sides))


@operator("Flatten")
def _flatten(site: Site, *, axis: int = 1) -> Result:
    shape = site.value(0).shape
    require(abs(axis) <= len(shape), f"axis {axis} is outside shape {shape}")
    return _reshaped(site, (math.prod(shape[:axis]), math.prod(shape[axis:])))


@operator("Squeeze", inputs=2)
def _squeeze(site: Site, *, axes: Integers = ()) -> Result:
    shape = site.value(0).shape
    axes = site.integers(1) if site.has(1) else axes
    named = {axis_of(axis, len(shape)) for axis in axes}
    dropped = named or {axis for axis, side in enumerate(shape) if side == 1}
    require(all(shape[axis] == 1 for axis in named), f"axes {list(axes)} of {shape} are not all 1")
    return _reshaped(site, (side for axis, side in enumerate(shape) if axis not in dropped))


@operator("Unsqueeze", inputs=2)
def _unsqueeze(site: Site, *, axes: Integers = ()) -> Result:
    shape = list(site.value(0).shape)
    axes = site.integers(1) if site.has(1) else axes
    for axis in sorted(_distinct(axes, len(shape) + len(axes))):
        shape.insert(axis, 1)
    return _reshaped(site, shape)


@operator("Transpose")
def _transpose(site: Site, *, perm: Integers = ()) -> Result:
    value = site.value(0)
    axes = tuple(range(len(value.shape)))
    order = perm or axes[::-1]
    require(tuple(sorted(order)) == axes, f"perm {list(perm)} does not fit {value.shape}")
    return site.transpose(value, order) if isinstance(value, Tensor) else value.transpose(order)


@operator("Concat", inputs=ANY_NUMBER)
def _concat(site: Site, *, axis: int) -> Result:
    filled = [at for at in range(len(site.node.inputs)) if 0 not in site.value(at).shape]
    if not filled:
        return site.value(0)
    pieces = [site.stored(at) for at in filled]
    if len({(piece.scale, piece.zero_point) for piece in pieces}) > 1:
        pieces = [site.relabel(piece, None, 0) for piece in pieces]
    return concatenate(site, pieces, axis)


def concatenate(site: Site, pieces: Sequence[Tensor], axis: int) -> Tensor:
    first = pieces[0]
    axis = axis_of(axis, len(first.shape))
    require(
        all((piece.dtype, len(piece.shape)) == (first.dtype, len(first.shape)) for piece in pieces),
        "joins tensors of different types or ranks",
    )
    return site.emit(Concat(axis), pieces) if len(pieces) > 1 else first


@operator("Split", inputs=2)
def _split(
    site: Site, *, axis: int = 0, num_outputs: int | None = None, split: Integers = ()
) -> list[Tensor]:
    source, count = site.stored(0), len(site.node.outputs)
    axis = axis_of(axis, len(source.shape))
    side = source.shape[axis]
    each = -(-side // count)
    sizes = (site.integers(1) if site.has(1) else split) or (
        *[each] * (count - 1),
        side - each * (count - 1),
    )
    require(len(sizes) == count and num_outputs in (None, count), f"needs {count} pieces")
    return site.emit_several(Split(axis, sizes), [source], [source.encoding] * count)


@operator("Slice", inputs=5)
def _slice(
    site: Site, *, axes: Integers = (), ends: Integers = (), starts: Integers = ()
) -> Tensor:
    shape = site.value(0).shape
    if site.has(1):
        starts, ends = site.integers(1), site.integers(2)
    axes = site.integers(3) if site.has(3) else axes or tuple(range(len(starts)))
    steps = site.integers(4) if site.has(4) else (1,) * len(starts)
    require(len(starts) == len(ends) == len(axes) == len(steps), "its lists differ in length")
    cuts: list[tuple[int | None, int | None, int]] = [(None, None, 1)] * len(shape)
    for axis, start, end, step in zip(
        _distinct(axes, len(shape)), starts, ends, steps, strict=True
    ):
        # onnxruntime takes the largest integer for "to the end", in either direction.
        stop = None if value_of(end) in _LARGEST_INTEGERS else end
        # Unlike Python, ONNX starts a backward slice at 0 if it would start before that.
        cuts[axis] = (larger(start, -shape[axis]) if step < 0 else start, stop, step)
    return _cut(site, site.stored(0), Slice(tuple(cuts)))


def _cut(site: Site, source: Tensor, op: Slice) -> Tensor:
    takes_all = same(sliced(source.shape, op), source.shape) and all(x > 0 for *_, x in op.cuts)
    return source if takes_all else site.emit(op, [source])


@operator("Pad", inputs=4)
def _pad(
    site: Site,
    *,
    mode: Literal["constant", "reflect", "edge", "wrap"] = "constant",
    pads: Integers = (),
    value: float = 0.0,
) -> Tensor:
    source = site.stored(0)
    rank, counts = len(source.shape), site.integers(1) if site.has(1) else pads
    axes = _distinct(site.integers(3), rank) if site.has(3) else range(rank)
    require(len(counts) == 2 * len(axes), f"needs {2 * len(axes)} pads, not {list(counts)}")
    borders = [(0, 0)] * rank
    for at, axis in enumerate(axes):
        borders[axis] = (counts[at], counts[len(axes) + at])
    for side, (x, y) in zip(source.shape, borders, strict=True):
        cropped = (-x if x < 0 else 0) + (-y if y < 0 else 0)
        require(not cropped or cropped <= side, f"its pads take {cropped} off an axis of {side}")
    kept = tuple((-x if x < 0 else 0, y if y < 0 else None, 1) for x, y in borders)
    source = _cut(site, source, Slice(kept))
    borders = [(0 if x < 0 else x, 0 if y < 0 else y) for x, y in borders]
    if all(same(pair, (0, 0)) for pair in borders):
        return source
    fill = site.scalar(2) if site.has(2) and site.constant(2).size else value
    return site.emit(Pad(tuple(borders), mode, fill if mode == "constant" else 0), [source])


@operator("Expand", inputs=2)
def _expand(site: Site) -> Tensor:
    source, wanted = site.stored(0), site.integers(1)
    np.broadcast_shapes(*(tuple(map(value_of, shape)) for shape in (source.shape, wanted)))
    return expand(site, source, broadcast([source.shape, wanted]))


def expand(site: Site, source: Tensor, shape: Sequence[int]) -> Tensor:
    if same([math.prod(shape)], [source.size]):
        return site.reshape(source, shape)
    return site.emit(Broadcast(tuple(shape)), [source])


@operator("Tile", inputs=2)
def _tile(site: Site) -> Tensor:
    result, repeats = site.stored(0), site.integers(1)
    require(len(repeats) == len(result.shape), f"needs a count for each axis of {result.shape}")
    for axis, count in enumerate(repeats):
        if not same([count], [1]):
            shape = result.shape
            outer, inner = math.prod(shape[:axis]), math.prod(shape[axis:])
            copies = expand(site, site.reshape(result, (outer, 1, inner)), (outer, count, inner))
            result = site.reshape(copies, with_side(shape, axis, shape[axis] * count))
    return result


@operator("DepthToSpace")
def _depth_to_space(site: Site, *, blocksize: int, mode: Literal["DCR", "CRD"] = "DCR") -> Tensor:
    source, block = site.stored(0), blocksize
    require(
        len(source.shape) == 4 and block > 0 and source.shape[1] % block**2 == 0,
        f"blocks of {block} do not fit {source.shape}",
    )
    batch, channels, height, width = source.shape
    channels //= block**2
    depth = (block, block, channels) if mode == "DCR" else (channels, block, block)
    order = (0, 3, 4, 1, 5, 2) if mode == "DCR" else (0, 1, 4, 2, 5, 3)
    moved = site.transpose(site.reshape(source, (batch, *depth, height, width)), order)
    return site.reshape(moved, (batch, channels, height * block, width * block))


@operator("SpaceToDepth")
def _space_to_depth(site: Site, *, blocksize: int, mode: Literal["DCR", "CRD"] = "DCR") -> Tensor:
    source, block = site.stored(0), blocksize
    require(
        len(source.shape) == 4 and block > 0 and not any(side % block for side in source.shape[2:]),
        f"blocks of {block} do not fit {source.shape}",
    )
    batch, channels, height, width = source.shape
    blocks = site.reshape(source, (batch, channels, height // block, block, width // block, block))
    moved = site.transpose(blocks, (0, 3, 5, 1, 2, 4) if mode == "DCR" else (0, 1, 3, 5, 2, 4))
    return site.reshape(moved, (batch, channels * block**2, height // block, width // block))


def _distinct(axes: Integers, rank: int) -> Sequence[int]:
    found = [axis_of(axis, rank) for axis in axes]
    require(len(set(found)) == len(found), f"axes {list(axes)} repeat")
    return found
