"""Operators that reshape, cut, join and pad."""

from __future__ import annotations

from collections.abc import Sequence

from tidl.formats.tflite import arithmetic
from tidl.formats.tflite.node import Node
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
from tidl.graph.sizes.inference import sliced
from tidl.graph.sizes.tracing import larger, same, smaller
from tidl.graph.tensor import INT32, Shape, Tensor

_MIRRORS = {0: "reflect", 1: "symmetric"}


def _reshape(node: Node) -> None:
    source, shape = node.input(), node.option("NewShape", [])
    # LiteRT prefers the option to any input but a vector of int32.
    is_vector = node.has_input(1) and len(node.input(1).shape) == 1
    if is_vector and (node.record(1).dtype == INT32 or not shape):
        shape = node.integers(1)
    elif shape == [0]:
        # As old converters spell a scalar's shape.
        shape = []
    node.finish(Reshape(tuple(shape)), [source])


def _squeeze(node: Node) -> None:
    source = node.input()
    axes = [axis_of(axis, len(source.shape)) for axis in node.option("SqueezeDims", [])]
    sides = enumerate(source.shape)
    node.finish(
        Reshape(tuple(n for at, n in sides if (at not in axes if axes else n != 1))), [source]
    )


def _expand_dims(node: Node) -> None:
    source = node.input()
    axis = axis_of(node.integers(1, 1)[0], len(source.shape) + 1)
    node.finish(Reshape((*source.shape[:axis], 1, *source.shape[axis:])), [source])


def _transpose(node: Node) -> None:
    source = node.input()
    order = tuple(axis_of(axis, len(source.shape)) for axis in node.integers(1))
    node.finish(Transpose(order), [source])


def _join(node: Node, inputs: Sequence[Tensor], axis: int) -> None:
    op, output = Concat(axis), node.output()
    formats = {(tensor.scale, tensor.zero_point) for tensor in (*inputs, output)}
    if output.scale is not None and len(formats) > 1:
        op = Concat(axis, tuple(arithmetic.concatenation_table(x, output) for x in inputs))
    node.finish_activated(op, inputs)


def _concatenation(node: Node) -> None:
    _join(node, node.inputs(), axis_of(node.option("Axis"), len(node.input().shape)))


def _pack(node: Node) -> None:
    node.repeats("ValuesCount", len(node.operator.inputs))
    shape = node.input().shape
    require(all(piece.shape == shape for piece in node.inputs()), "the inputs differ in shape")
    axis = axis_of(node.option("Axis"), len(shape) + 1)
    _join(node, [node.reshape(x, (*shape[:axis], 1, *shape[axis:])) for x in node.inputs()], axis)


def _unpack(node: Node) -> None:
    source, count = node.input(), len(node.operator.outputs)
    node.repeats("Num", count)
    axis = axis_of(node.option("Axis"), len(source.shape))
    require(source.shape[axis] == count, f"axis {axis} of {source.shape} is not {count} long")
    for position, output in enumerate(map(node.output, range(count))):
        piece = node.emit(Slice.along(axis, position, 1), [source])
        node.finish(Reshape(with_side(source.shape, axis)), [piece], output, name=output.name)


def _split(node: Node) -> None:
    count, even = len(node.operator.outputs), node.kind == "SPLIT"
    node.repeats("NumSplits", count)
    source = node.input(1 if even else 0)
    axis = axis_of(node.integers(0 if even else 2, 1)[0], len(source.shape))
    sizes = [source.shape[axis] // count] * count if even else node.integers(1, count)
    rest = source.shape[axis] - sum(size for size in sizes if size != -1)
    node.finish(Split(axis, tuple(rest if size == -1 else size for size in sizes)), [source])


def _slice(node: Node) -> None:
    source = node.input()
    rank = len(source.shape)
    starts, sizes = node.integers(1, rank), node.integers(2, rank)
    cuts = []
    for side, start, size in zip(source.shape, starts, sizes, strict=True):
        end = side if size == -1 else start + size
        require(0 <= start <= end <= side, f"the slice {start}:{end} leaves an axis of {side}")
        cuts.append((start, None if size == -1 else end, 1))
    node.finish(Slice(tuple(cuts)), [source])


def _position(start: int | None, step: int, side: int) -> int:
    """Where a slice begins, once its start is masked, wrapped and clamped."""
    low, high = (0, side) if step > 0 else (-1, side - 1)
    if start is None:
        return low if step > 0 else high
    return larger(start + side, low) if start < 0 else smaller(start, high)


def _strided_cuts(node: Node, shape: Shape) -> tuple[Slice, Shape]:
    """What is taken along each input axis, and the output's shape."""
    starts = node.integers(1)
    ends, steps = node.integers(2, len(starts)), node.integers(3, len(starts))
    require(0 not in steps, "a stride is 0")
    for mask in ("NewAxisMask", "ShrinkAxisMask"):
        require(not node.option(mask) >> len(starts), f"its {mask} passes its {len(starts)} bounds")
    open_start, open_end, ellipsis, new_axis, shrink = (
        [bool(node.option(f"{name}Mask") >> at & 1) for at in range(len(starts))]
        for name in ("Begin", "End", "Ellipsis", "NewAxis", "ShrinkAxis")
    )
    named = sum(not (dots or new) for dots, new in zip(ellipsis, new_axis, strict=True))
    require(named <= len(shape) and sum(ellipsis) <= 1, f"the slice does not fit {shape}")
    cuts: list[tuple[int | None, int | None, int]] = []
    sides: list[int] = []
    for at, (start, end, step) in enumerate(zip(starts, ends, steps, strict=True)):
        if ellipsis[at]:
            skipped = shape[len(cuts) :][: len(shape) - named]
            cuts += [(None, None, 1)] * len(skipped)
            sides += skipped
        elif new_axis[at]:
            sides.append(1)
        elif shrink[at]:
            size = shape[len(cuts)]
            start = 0 if open_start[at] else start
            require(step > 0, f"its ShrinkAxisMask takes an index, but with the stride {step}")
            require(-size <= start < size, f"index {start} leaves an axis of {size}")
            cuts.append((start, start + 1 or None, 1))
        else:
            first, is_length = None if open_start[at] else start, node.option("Offset")
            stop = end + _position(first, step, shape[len(cuts)]) if is_length else end
            cut = (first, None if open_end[at] else stop, step)
            sides += sliced(shape[len(cuts) :], Slice((cut,)))[:1]
            # LiteRT would size the output by the length, and fill it by the bounds.
            require(
                not is_length or sides[-1] == -(-end // step),
                f"with Offset, the length {end} must fit the axis and agree with EndMask",
            )
            cuts.append(cut)
    return Slice(tuple(cuts)), (*sides, *shape[len(cuts) :])


def _strided_slice(node: Node) -> None:
    node.accept("BeginMask", "EndMask", "EllipsisMask", "NewAxisMask", "ShrinkAxisMask", "Offset")
    source = node.input()
    op, shape = _strided_cuts(node, source.shape)
    if same(sliced(source.shape, op), shape):
        node.finish(op, [source])
    else:
        node.finish(Reshape(shape), [node.emit(op, [source])])


def _reverse(node: Node) -> None:
    source = node.input()
    axes = {axis_of(axis, len(source.shape)) for axis in node.integers(1)}
    cuts = tuple((None, None, -1 if at in axes else 1) for at in range(len(source.shape)))
    node.finish(Slice(cuts), [source])


def _pad(node: Node) -> None:
    source = node.input()
    pads = tuple((before, after) for before, after in node.pairs(1, len(source.shape)))
    if node.kind == "MIRROR_PAD":
        require(node.option("Mode") in _MIRRORS, "the mode is neither REFLECT nor SYMMETRIC")
        op = Pad(pads, _MIRRORS[node.option("Mode")])
    elif node.has_input(2):
        value, dtype = node.constant(2), node.record(0).dtype
        require((value.size, node.record(2).dtype) == (1, dtype), f"pads with one {dtype}")
        op = Pad(pads, value=value.item())
    else:
        op = Pad(pads, value=node.output().zero_point)
    node.finish(op, [source])


def _gather(node: Node) -> None:
    source, indices = node.input(0), node.input(1)
    axis, batch_axes = axis_of(node.option("Axis"), len(source.shape)), node.option("BatchDims")
    batch_axes += len(indices.shape) if batch_axes < 0 else 0
    require(
        0 <= batch_axes <= axis and indices.shape[:batch_axes] == (1,) * batch_axes,
        f"batch_dims is {batch_axes}, which works only over axes of size 1",
    )
    indices = node.reshape(indices, indices.shape[batch_axes:])
    node.finish(Gather(axis), [source, indices])


def _gather_nd(node: Node) -> None:
    node.finish(GatherND(), [node.input(0), node.input(1)])


def _broadcast(node: Node) -> None:
    node.finish(Broadcast(tuple(node.integers(1))), [node.input()])


def _tile(node: Node) -> None:
    source = node.input()
    pairs = list(zip(node.integers(1, len(source.shape)), source.shape, strict=True))
    spread = [(side,) if same([times], [1]) else (times, side) for times, side in pairs]
    opened = node.reshape(source, [n for *new, side in spread for n in [1] * len(new) + [side]])
    repeated = node.emit(Broadcast(tuple(side for sides in spread for side in sides)), [opened])
    node.finish(Reshape(tuple(times * side for times, side in pairs)), [repeated])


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
