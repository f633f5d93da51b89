"""Operators that trade blocks of pixels for channels or for images of a batch."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace

from tidl.formats.tflite.builder import Builder, Node
from tidl.graph.errors import require
from tidl.graph.ops import Convolution, Pad, Reshape, Slice, Transpose
from tidl.graph.tensor import Shape, Tensor


def _shuffled(node: Node, source: Tensor, opened: Sequence[int], order: Sequence[int]) -> Tensor:
    shape = [opened[axis] for axis in order]
    return node.step(Transpose(tuple(order)), [node.reshaped(source, opened)], shape)


def _block_size(node: Node) -> int:
    block: int = node.option("BlockSize")
    require(block > 0, f"the block size is {block}")
    return block


def _depth_to_space(node: Node) -> None:
    source, block = node.input(0, rank=4), _block_size(node)
    batch, height, width, channels = source.shape
    channels //= block * block
    opened = (batch, height, width, block, block, channels)
    shuffled = _shuffled(node, source, opened, (0, 1, 3, 2, 4, 5))
    node.emit(Reshape(), [shuffled], (batch, height * block, width * block, channels))


def _space_to_depth(node: Node) -> None:
    source, block = node.input(0, rank=4), _block_size(node)
    batch, height, width, channels = source.shape
    opened = (batch, height // block, block, width // block, block, channels)
    shuffled = _shuffled(node, source, opened, (0, 1, 3, 2, 4, 5))
    node.emit(Reshape(), [shuffled], (*shuffled.shape[:3], channels * block * block))


def _blocking(node: Node) -> tuple[Tensor, list[int], list[list[int]]]:
    source = node.input()
    require(len(source.shape) in (3, 4), f"the input needs 3 or 4 axes, not {source.shape}")
    block = node.integers(1, len(source.shape) - 2)
    margins = node.pairs(2, len(block))
    require(min(block) > 0 and min(map(min, margins)) >= 0, f"bad block {block} or {margins}")
    return source, block, margins


def _space_to_batch(node: Node) -> None:
    source, block, margins = _blocking(node)
    batch, *size, channels = source.shape
    size = [side + sum(pair) for side, pair in zip(size, margins, strict=True)]
    pad = Pad(((0, 0), *((a, b) for a, b in margins), (0, 0)), value=source.zero_point)
    padded = node.step(pad, [source], (batch, *size, channels))
    size = [side // step for side, step in zip(size, block, strict=True)]
    opened = [batch, *(n for pair in zip(size, block, strict=True) for n in pair), channels]
    last = len(opened) - 1
    shuffled = _shuffled(node, padded, opened, (*range(2, last, 2), 0, *range(1, last, 2), last))
    node.emit(Reshape(), [shuffled], (batch * math.prod(block), *size, channels))
    node.builder.batched[node.name] = (source, block, margins)


def _batch_to_space(node: Node) -> None:
    source, block, crops = _blocking(node)
    batch, *size, channels = source.shape
    batch, count = batch // math.prod(block), len(block)
    whole = [side * step for side, step in zip(size, block, strict=True)]
    shape = (batch, *(side - sum(pair) for side, pair in zip(whole, crops, strict=True)), channels)
    if _dilate(node, source, block, crops, shape):
        return
    order = [count, *(n for axis in range(count) for n in (count + 1 + axis, axis)), 2 * count + 1]
    shuffled = _shuffled(node, source, (*block, batch, *size, channels), order)
    crop = Slice((0, *(before for before, _ in crops), 0), (1,) * (count + 2))
    node.emit(crop, [node.reshaped(shuffled, (batch, *whole, channels))], shape)


def _before_unit_axis(builder: Builder, tensor: Tensor) -> Tensor:
    """Looks through the reshape between a sequence and the one-row image of a 1-D convolution."""
    layer = builder.producers.get(tensor.name)
    if layer is None or not isinstance(layer.op, Reshape) or tensor.name in builder.batched:
        return tensor
    source = builder.tensors[layer.inputs[0]]
    sequence, image = sorted((source.shape, tensor.shape), key=len)
    same = len(sequence) == 3 and image == (sequence[0], 1, *sequence[1:])
    return source if same and _same_format(source, tensor) else tensor


def _same_format(first: Tensor, second: Tensor) -> bool:
    return replace(first, name=second.name, shape=second.shape) == second


def _dilate(
    node: Node, end: Tensor, block: list[int], crops: list[list[int]], shape: Shape
) -> bool:
    """A plain convolution between SPACE_TO_BATCH_ND and this is one dilated convolution."""
    builder = node.builder
    layer = builder.producers.get(_before_unit_axis(builder, end).name)
    if layer is None or not isinstance(op := layer.op, Convolution) or op.transposed:
        return False
    start = _before_unit_axis(builder, builder.tensors[layer.inputs[0]])
    if start.name not in builder.batched:
        return False
    source, first_block, margins = builder.batched[start.name]
    if first_block != block or op.window != type(op.window)(op.window.kernel):
        return False
    # One row and no padding stand in for the axis that a sequence lacks.
    missing = 2 - len(block)
    top, bottom, left, right = [0, 0] * missing + [
        margins[axis][side] - crops[axis][side] for axis in range(len(block)) for side in (0, 1)
    ]
    if min(top, left, bottom, right) < 0 or not (
        _same_format(source, start) and _same_format(end, node.output(shape))
    ):
        return False
    down, across = [1] * missing + block
    window = replace(op.window, dilations=(down, across), pads=(top, left, bottom, right))
    op = replace(op, window=window)
    if not missing:
        node.emit(op, [source], shape)
        return True
    image = node.reshaped(source, (shape[0], 1, *source.shape[1:]))
    name = builder.fresh_name(f"{node.name}/dilated")
    result = replace(end, name=name, shape=(shape[0], 1, *shape[1:]))
    builder.add(name, op, [image], [result])
    node.emit(Reshape(), [result], shape)
    return True


CONVERTERS = {
    "BATCH_TO_SPACE_ND": _batch_to_space,
    "DEPTH_TO_SPACE": _depth_to_space,
    "SPACE_TO_BATCH_ND": _space_to_batch,
    "SPACE_TO_DEPTH": _space_to_depth,
}
