"""Operators that reshape, cut, join and pad."""

from __future__ import annotations

import math
from collections.abc import Sequence

from tidl.formats.tflite import arithmetic
from tidl.formats.tflite.builder import Node
from tidl.graph.errors import require
from tidl.graph.ops import (
    Broadcast,
    Concat,
    Gather,
    GatherND,
    Pad,
    Reshape,
    Slice,
    Split,
    Transpose,
)
from tidl.graph.shapes import axis_of, with_side
from tidl.graph.tensor import Shape, Tensor

_MIRRORS = {0: "reflect", 1: "symmetric"}


def _reshape(node: Node) -> None:
    source, shape = node.input(), node.option("NewShape", [])
    if node.has_input(1) and node.constant(1).ndim == 1:
        shape = node.integers(1)
    known = max(math.prod(side for side in shape if side != -1), 1)
    node.emit(Reshape(), [source], [source.size // known if n == -1 else n for n in shape])


def _squeeze(node: Node) -> None:
    source = node.input()
    axes = [axis_of(axis, len(source.shape)) for axis in node.option("SqueezeDims", [])]
    sides = enumerate(source.shape)
    node.emit(Reshape(), [source], [n for at, n in sides if (at not in axes if axes else n > 1)])


def _expand_dims(node: Node) -> None:
    source = node.input()
    axis = axis_of(node.integers(1, 1)[0], len(source.shape) + 1)
    node.emit(Reshape(), [source], (*source.shape[:axis], 1, *source.shape[axis:]))


def _transpose(node: Node) -> None:
    source = node.input()
    order = tuple(axis_of(axis, len(source.shape)) for axis in node.integers(1))
    node.emit(Transpose(order), [source], [source.shape[axis] for axis in order])


def _join(node: Node, inputs: Sequence[Tensor], axis: int) -> None:
    require(len({len(piece.shape) for piece in inputs}) == 1, "the inputs differ in rank")
    output = node.output(with_side(inputs[0].shape, axis, sum(x.shape[axis] for x in inputs)))
    op = Concat(axis)
    formats = {(tensor.scale, tensor.zero_point) for tensor in (*inputs, output)}
    if output.scale is not None and len(formats) > 1:
        op = Concat(axis, tuple(arithmetic.concatenation_table(x, output) for x in inputs))
    bounds = arithmetic.fused_bounds(node.option("FusedActivationFunction"))
    node.emit_activated(op, inputs, output, arithmetic.clamping(bounds, output))


def _concatenation(node: Node) -> None:
    _join(node, node.inputs(), axis_of(node.option("Axis"), len(node.input().shape)))


def _pack(node: Node) -> None:
    node.accept("ValuesCount")
    shape = node.input().shape
    require(all(piece.shape == shape for piece in node.inputs()), "the inputs differ in shape")
    axis = axis_of(node.option("Axis"), len(shape) + 1)
    _join(node, [node.reshaped(x, (*shape[:axis], 1, *shape[axis:])) for x in node.inputs()], axis)


def _unpack(node: Node) -> None:
    node.accept("Num")
    source, count = node.input(), len(node.operator.outputs)
    axis = axis_of(node.option("Axis"), len(source.shape))
    require(source.shape[axis] == count, f"axis {axis} of {source.shape} is not {count} long")
    rank = len(source.shape)
    for position in range(count):
        op = Slice(with_side((0,) * rank, axis, position), (1,) * rank)
        piece = node.step(op, [source], with_side(source.shape, axis, 1))
        output = node.output(with_side(source.shape, axis), position)
        node.builder.add(output.name, Reshape(), [piece], [output])


def _split(node: Node) -> None:
    node.accept("NumSplits")
    count, even = len(node.operator.outputs), node.kind == "SPLIT"
    source = node.input(1 if even else 0)
    axis = axis_of(node.integers(0 if even else 2, 1)[0], len(source.shape))
    sizes = [source.shape[axis] // count] * count if even else node.integers(1, count)
    rest = source.shape[axis] - sum(size for size in sizes if size != -1)
    shapes = [with_side(source.shape, axis, rest if size == -1 else size) for size in sizes]
    node.emit(Split(axis), [source], *shapes)


def _slice(node: Node) -> None:
    source = node.input()
    rank = len(source.shape)
    starts, sizes = node.integers(1, rank), node.integers(2, rank)
    sides = zip(source.shape, starts, sizes, strict=True)
    shape = [side - start if size == -1 else size for side, start, size in sides]
    node.emit(Slice(tuple(starts), (1,) * rank), [source], shape)


def _strided_ranges(node: Node, shape: Shape) -> tuple[list[range], list[int]]:
    """What is taken along each input axis, and the output's shape."""
    starts = node.integers(1)
    ends, steps = node.integers(2, len(starts)), node.integers(3, len(starts))
    require(0 not in steps, "a stride is 0")
    if node.option("Offset"):
        ends = [start + length for start, length in zip(starts, ends, strict=True)]
    open_start, open_end, ellipsis, new_axis, shrink = (
        [bool(node.option(f"{name}Mask") >> at & 1) for at in range(len(starts))]
        for name in ("Begin", "End", "Ellipsis", "NewAxis", "ShrinkAxis")
    )
    named = sum(not (dots or new) for dots, new in zip(ellipsis, new_axis, strict=True))
    require(named <= len(shape) and sum(ellipsis) <= 1, f"the slice does not fit {shape}")
    ranges: list[range] = []
    sides: list[int] = []
    for at, (start, end, step) in enumerate(zip(starts, ends, steps, strict=True)):
        if ellipsis[at]:
            skipped = shape[len(ranges) :][: len(shape) - named]
            ranges += map(range, skipped)
            sides += skipped
        elif new_axis[at]:
            sides.append(1)
        elif shrink[at]:
            size = shape[len(ranges)]
            start = 0 if open_start[at] else start
            require(-size <= start < size, f"index {start} leaves an axis of {size}")
            ranges.append(range(size)[start:][:1])
        else:
            cut = slice(None if open_start[at] else start, None if open_end[at] else end, step)
            ranges.append(range(shape[len(ranges)])[cut])
            sides.append(len(ranges[-1]))
    rest = shape[len(ranges) :]
    return [*ranges, *map(range, rest)], [*sides, *rest]


def _strided_slice(node: Node) -> None:
    node.accept("BeginMask", "EndMask", "EllipsisMask", "NewAxisMask", "ShrinkAxisMask")
    source = node.input()
    ranges, shape = _strided_ranges(node, source.shape)
    op = Slice(tuple(taken.start for taken in ranges), tuple(taken.step for taken in ranges))
    counts = [len(taken) for taken in ranges]
    if counts == shape:
        node.emit(op, [source], shape)
    else:
        node.emit(Reshape(), [node.step(op, [source], counts)], shape)


def _reverse(node: Node) -> None:
    source = node.input()
    axes = {axis_of(axis, len(source.shape)) for axis in node.integers(1)}
    starts = tuple(side - 1 if at in axes else 0 for at, side in enumerate(source.shape))
    steps = tuple(-1 if at in axes else 1 for at in range(len(source.shape)))
    node.emit(Slice(starts, steps), [source], source.shape)


def _pad(node: Node) -> None:
    source = node.input()
    pads = tuple((before, after) for before, after in node.pairs(1, len(source.shape)))
    shape = [side + sum(pair) for side, pair in zip(source.shape, pads, strict=True)]
    if node.kind == "MIRROR_PAD":
        require(node.option("Mode") in _MIRRORS, "the mode is neither REFLECT nor SYMMETRIC")
        op = Pad(pads, _MIRRORS[node.option("Mode")])
    elif node.has_input(2):
        value = node.constant(2)
        require((value.size, value.dtype) == (1, source.dtype), f"pads with one {source.dtype}")
        op = Pad(pads, value=value.item())
    else:
        op = Pad(pads, value=node.output(shape).zero_point)
    node.emit(op, [source], shape)


def _gather(node: Node) -> None:
    source, indices = node.input(0), node.input(1)
    axis, batch_axes = axis_of(node.option("Axis"), len(source.shape)), node.option("BatchDims")
    batch_axes += len(indices.shape) if batch_axes < 0 else 0
    require(
        0 <= batch_axes <= axis and indices.shape[:batch_axes] == (1,) * batch_axes,
        f"batch_dims is {batch_axes}, which works only over axes of size 1",
    )
    indices = node.reshaped(indices, indices.shape[batch_axes:])
    node.emit(Gather(axis), [source, indices], with_side(source.shape, axis, *indices.shape))


def _gather_nd(node: Node) -> None:
    source, indices = node.input(0), node.input(1)
    require(len(indices.shape) > 0, "the indices need at least one axis")
    shape = (*indices.shape[:-1], *source.shape[indices.shape[-1] :])
    node.emit(GatherND(), [source, indices], shape)


def _broadcast(node: Node) -> None:
    node.emit(Broadcast(), [node.input()], node.integers(1))


def _tile(node: Node) -> None:
    source = node.input()
    pairs = list(zip(node.integers(1, len(source.shape)), source.shape, strict=True))
    spread = [(times, side) if times != 1 else (side,) for times, side in pairs]
    opened = node.reshaped(source, [n for *new, side in spread for n in [1] * len(new) + [side]])
    repeated = node.step(Broadcast(), [opened], [side for sides in spread for side in sides])
    node.emit(Reshape(), [repeated], [times * side for times, side in pairs])


CONVERTERS = {
    "BROADCAST_TO": _broadcast,
    "CONCATENATION": _concatenation,
    "EXPAND_DIMS": _expand_dims,
    "GATHER": _gather,
    "GATHER_ND": _gather_nd,
    "MIRROR_PAD": _pad,
    "PACK": _pack,
    "PAD": _pad,
    "PADV2": _pad,
    "RESHAPE": _reshape,
    "REVERSE_V2": _reverse,
    "SLICE": _slice,
    "SPLIT": _split,
    "SPLIT_V": _split,
    "SQUEEZE": _squeeze,
    "STRIDED_SLICE": _strided_slice,
    "TILE": _tile,
    "TRANSPOSE": _transpose,
    "UNPACK": _unpack,
}
