"""Operators that trade blocks of pixels for channels or for images of a batch."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace

from tidl.formats.tflite.node import Node, Reading
from tidl.graph.errors import require
from tidl.graph.ops import Convolution, Pad, Reshape, Slice, Window
from tidl.graph.shapes import with_side
from tidl.graph.sizes.formula import is_open
from tidl.graph.sizes.tracing import same
from tidl.graph.tensor import Tensor


def _shuffled(node: Node, source: Tensor, opened: Sequence[int], order: Sequence[int]) -> Tensor:
    return node.transpose(node.reshape(source, opened), order)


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
    node.finish(Reshape((batch, height * block, width * block, channels)), [shuffled])


def _space_to_depth(node: Node) -> None:
    source, block = node.input(0, rank=4), _block_size(node)
    batch, height, width, channels = source.shape
    opened = (batch, height // block, block, width // block, block, channels)
    shuffled = _shuffled(node, source, opened, (0, 1, 3, 2, 4, 5))
    node.finish(Reshape((*shuffled.shape[:3], channels * block * block)), [shuffled])


def _blocking(node: Node) -> tuple[Tensor, list[int], list[list[int]]]:
    source = node.input()
    require(len(source.shape) in (3, 4), f"the input needs 3 or 4 axes, not {source.shape}")
    block = node.integers(1, len(source.shape) - 2)
    margins = node.pairs(2, len(block))
    is_natural = all(count >= 0 for pair in margins for count in pair)
    require(min(block) > 0 and is_natural, f"bad block {block} or {margins}")
    return source, block, margins


def _space_to_batch(node: Node) -> None:
    source, block, margins = _blocking(node)
    pad = Pad(((0, 0), *((a, b) for a, b in margins), (0, 0)), value=source.zero_point)
    padded = node.emit(pad, [source])
    batch, *size, channels = padded.shape
    size = [side // step for side, step in zip(size, block, strict=True)]
    opened = [batch, *(n for pair in zip(size, block, strict=True) for n in pair), channels]
    last = len(opened) - 1
    shuffled = _shuffled(node, padded, opened, (*range(2, last, 2), 0, *range(1, last, 2), last))
    node.finish(Reshape((batch * math.prod(block), *size, channels)), [shuffled])
    node.reading.batched[node.name] = (source, block, margins)


def _batch_to_space(node: Node) -> None:
    source, block, crops = _blocking(node)
    batch, *size, channels = source.shape
    batch, count = batch // math.prod(block), len(block)
    whole = [side * step for side, step in zip(size, block, strict=True)]
    if _dilate(node, source, block, crops):
        return
    order = [count, *(n for axis in range(count) for n in (count + 1 + axis, axis)), 2 * count + 1]
    shuffled = _shuffled(node, source, (*block, batch, *size, channels), order)
    kept = [(before, side - after, 1) for side, (before, after) in zip(whole, crops, strict=True)]
    require(all(start < stop for start, stop, _ in kept), f"the crops {crops} leave nothing")
    crop = Slice(((None, None, 1), *kept))
    node.finish(crop, [node.reshape(shuffled, (batch, *whole, channels))])


def _before_unit_axis(reading: Reading, tensor: Tensor) -> Tensor:
    """Looks through the reshape between a sequence and the one-row image of a 1-D convolution."""
    layer = reading.producers.get(tensor.name)
    if layer is None or not isinstance(layer.op, Reshape) or tensor.name in reading.batched:
        return tensor
    source = reading.builder.tensors[layer.inputs[0]]
    sequence, image = sorted((source.shape, tensor.shape), key=len)
    is_row = len(sequence) == 3 and same(image, (sequence[0], 1, *sequence[1:]))
    return source if is_row and source.encoding == tensor.encoding else tensor


def _dilate(node: Node, end: Tensor, block: list[int], crops: list[list[int]]) -> bool:
    """A plain convolution between SPACE_TO_BATCH_ND and this is one dilated convolution."""
    reading, builder = node.reading, node.builder
    layer = reading.producers.get(_before_unit_axis(reading, end).name)
    if layer is None or not isinstance(op := layer.op, Convolution) or op.transposed:
        return False
    start = _before_unit_axis(reading, builder.tensors[layer.inputs[0]])
    if start.name not in reading.batched:
        return False
    source, first_block, margins = reading.batched[start.name]
    if first_block != block or op.window != Window(op.window.kernel) or is_open(op.window):
        return False
    # One row and no padding stand in for the axis that a sequence lacks.
    missing = 2 - len(block)
    top, bottom, left, right = [0, 0] * missing + [
        margins[axis][side] - crops[axis][side] for axis in range(len(block)) for side in (0, 1)
    ]
    is_alike = (source.encoding, end.encoding) == (start.encoding, node.output().encoding)
    if any(pad < 0 for pad in (top, left, bottom, right)) or not is_alike:
        return False
    down, across = [1] * missing + block
    window = replace(op.window, dilations=(down, across), pads=(top, left, bottom, right))
    op = replace(op, window=window)
    if not missing:
        node.finish(op, [source])
        return True
    image = node.reshape(source, with_side(source.shape, 1, 1, source.shape[1]))
    name = builder.fresh_name(f"{node.name}/dilated")
    (result,) = builder.add(name, op, [image], [(name, end.encoding)])
    node.finish(Reshape(with_side(result.shape, 1)), [result])
    return True


CONVERTERS = {
    "BATCH_TO_SPACE_ND": _batch_to_space,
    "DEPTH_TO_SPACE": _depth_to_space,
    "SPACE_TO_BATCH_ND": _space_to_batch,
    "SPACE_TO_DEPTH": _space_to_depth,
}
