"""MediaPipe's custom operators. Their options are C structs of 32-bit integers."""

from __future__ import annotations

import math
import struct

import numpy as np

from tidl.formats.tflite.arithmetic import clamping, fused_bounds
from tidl.formats.tflite.node import Node
from tidl.formats.tflite.operators.constants import real_constant
from tidl.graph.errors import require
from tidl.graph.ops import (
    ArgMax,
    Convolution,
    Elementwise,
    Movement,
    Pad,
    Reduce,
    Reshape,
    Select,
    Slice,
    Window,
)
from tidl.graph.tensor import BOOLEANS, FLOAT32, FLOATS, INDICES

_SAME, _VALID = 1, 2
# An index is a float, this far above its whole number.
_INDEX_OFFSET = 0.1


def _options(node: Node, count: int) -> tuple[int, ...]:
    """The first fields, of which the very first is the padding."""
    blob = node.operator.custom_options
    require(len(blob) >= 4 * count, "its options are damaged")
    fields = struct.unpack_from(f"<{count}i", blob)
    require(fields[0] in (_SAME, _VALID), f"padding {fields[0]} is neither SAME nor VALID")
    require(node.input(0, rank=4).dtype == FLOAT32, "its input must be floats")
    return fields


def _transposed_with_bias(node: Node) -> None:
    padding, across, down = _options(node, 3)
    require(not any(node.operator.custom_options[12:]), "it has options that tidl does not know")
    weights = real_constant(node, 1)
    require(weights.ndim == 4, f"weights need 4 axes, not {weights.shape}")
    window = Window((weights.shape[1], weights.shape[2]), (down, across))
    window.check((1, 1, 1, 1))
    if padding == _SAME:
        totals = [side - step for side, step in zip(window.kernel, window.strides, strict=True)]
        require(min(totals) >= 0, f"its strides {window.strides} pass its kernel {window.kernel}")
        window = window.with_total_pads(totals)
    op = Convolution(
        weights=weights.transpose(0, 3, 1, 2),
        bias=real_constant(node, 2).reshape(-1),
        window=window,
        channels_last=True,
        transposed=True,
    )
    node.finish(op, [node.input()])


def _pool_options(node: Node) -> tuple[int, Window, int]:
    """The padding, the window and the activation. Later fields are the kernel's scratch."""
    padding, across, down, width, height, activation = _options(node, 6)
    window = Window((height, width), (down, across))
    window.check((1, 1, 1, 1))
    require(
        window.kernel == window.strides,
        f"its strides {window.strides} must equal its window {window.kernel}",
    )
    return padding, window, activation


def _pool_with_indices(node: Node) -> None:
    """An index counts a window's pixels row by row. The first of equal ones wins."""
    padding, window, activation = _pool_options(node)
    require(len(node.operator.outputs) == 2, "needs two outputs")
    source, (down, across) = node.input(), window.kernel
    batch, *size, channels = source.shape
    window = window.with_same_pads(size) if padding == _SAME else window
    (top, left, bottom, right), (rows, columns) = window.pads, window.output_size(*size)
    if padding == _SAME:
        op: Movement = Pad(((0, 0), (top, bottom), (left, right), (0, 0)), value=-math.inf)
    else:
        op = Slice(((None, None, 1), (0, rows * down, 1), (0, columns * across, 1)))
    tiles = node.reshape(node.emit(op, [source]), (batch, rows, down, columns, across, channels))
    tiles = node.transpose(tiles, (0, 1, 3, 2, 4, 5))
    tiles = node.reshape(tiles, (batch, rows, columns, down * across, channels))
    largest = node.emit(Reduce("maximum", (3,)), [tiles])
    values, indices = node.output(0), node.output(1)
    node.finish(clamping(fused_bounds(activation), values) or Reshape(), [largest], values)
    found = [node.emit(ArgMax(3), [tiles], INDICES), node.literal(_INDEX_OFFSET)]
    node.finish(Elementwise("add"), found, indices, name=indices.name)


def _unpool(node: Node) -> None:
    _, window, activation = _pool_options(node)
    require(not activation, "it takes no fused activation")
    values, indices, (down, across) = node.input(0), node.input(1), window.kernel
    require(values.shape == indices.shape, f"indices {indices.shape} do not fit {values.shape}")
    batch, rows, columns, channels = values.shape
    opened = (batch, rows, 1, columns, 1, channels)
    node.builder.reserve(8 * down * across)
    places = np.arange(down * across, dtype=FLOAT32).reshape(down, 1, across, 1)
    whole = node.reshape(node.apply("floor", indices), opened)
    is_hit = node.combine("equal", whole, places, encoding=BOOLEANS)
    spread = node.emit(Select(), [is_hit, node.reshape(values, opened), node.literal(0.0)], FLOATS)
    node.finish(Reshape((batch, rows * down, columns * across, channels)), [spread])


CONVERTERS = {
    "Convolution2DTransposeBias": _transposed_with_bias,
    "MaxPoolingWithArgmax2D": _pool_with_indices,
    "MaxUnpooling2D": _unpool,
}
