"""An operation's output shapes, from traced sides.

`Operation.infer` would give them too, but for some kinds it would leave a guard that holds at few
sizes, by asking which side is the larger or handing one to NumPy. The rules here check nothing:
`infer` has accepted the first size, and sees every other.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import reduce
from itertools import zip_longest
from typing import cast

import numpy as np

from tidl.graph import ops
from tidl.graph.errors import require
from tidl.graph.limits import MAX_TENSOR_ELEMENTS
from tidl.graph.ops.base import Shapes, Tensors
from tidl.graph.ops.window import image_shape, laid_out
from tidl.graph.passes.scaled_weights import ScaledWeights
from tidl.graph.shapes import reshaped, with_side
from tidl.graph.sizes.formula import Formula, is_open
from tidl.graph.sizes.tracing import Traced, larger, smaller, value_of
from tidl.graph.tensor import Shape


def traced_shapes(op: ops.Operation, inputs: Tensors) -> Shapes:
    shapes = [tensor.shape for tensor in inputs]
    source = shapes[0]
    match op:
        case ScaledWeights():
            return traced_shapes(op.inner, inputs)
        case ops.Convolution() | ops.Pool() | ops.Resize():
            return [_image(op, image_shape(inputs[0], op.channels_last))]
        case ops.Dense():
            channels, depth = op.weights.shape
            rows = source if op.shape is None else traced_reshape(source, (-1, depth))
            return [traced_reshape((*rows[:-1], channels), op.shape)]
        case ops.Elementwise() | ops.Select():
            return [broadcast(shapes)]
        case ops.MatrixProduct():
            return [(*broadcast([x[:-2] for x in shapes]), source[-2], shapes[1][-1])]
        case ops.Interpolate():
            return [with_side(source, op.axis, resampled(op.sampling, source[op.axis]))]
        case ops.Reshape():
            return [traced_reshape(source, op.shape)]
        case ops.Slice():
            return [sliced(source, op)]
        case ops.Pad():
            return [tuple(side + sum(pads) for side, pads in zip(source, op.pads, strict=True))]
        case ops.Broadcast():
            return [op.shape]
        case ops.Concat():
            sides = list(zip(*shapes, strict=True))
            agreed = tuple(min(along, key=is_open) for along in sides)
            return [with_side(agreed, op.axis, sum(sides[op.axis]))]
    return op.infer(inputs)


def broadcast(shapes: Sequence[Shape]) -> Shape:
    """What they broadcast to, if they do."""
    result = []
    for along in zip_longest(*(shape[::-1] for shape in shapes), fillvalue=1):
        sides = [side for side in along if is_open(side) or side != 1]
        fixed = [side for side in sides if not is_open(side)]
        result.append(fixed[0] if fixed else reduce(larger, sides) if sides else 1)
    return tuple(result[::-1])


def traced_reshape(shape: Shape, wanted: Sequence[int] | None) -> Shape:
    """`reshaped`, with guards, since a pass may merge the layer away."""
    if wanted is None or not is_open((shape, tuple(wanted))):
        return reshaped(shape, wanted)
    reshaped(tuple(map(value_of, shape)), list(map(value_of, wanted)))
    size = math.prod(shape)
    given = math.prod(side for side in wanted if side != -1)
    result = tuple(size // given if side == -1 else side for side in wanted)
    require(size == math.prod(result), f"cannot reshape {shape} to {list(wanted)}")
    return result


def sliced(shape: Shape, op: ops.Slice) -> Shape:
    """A side is 0 or less where nothing is taken."""
    taken = [_length(side, *cut) for side, cut in zip(shape, op.cuts, strict=False)]
    return (*taken, *shape[len(taken) :])


def _length(side: int, start: int | None, stop: int | None, step: int) -> int:
    step = int(step)
    require(step != 0, "the slice has a step of 0")
    low, high = (0, side) if step > 0 else (-1, side - 1)

    def position(index: int | None, default: int) -> int:
        if index is None:
            return default
        if not is_open(index) and abs(index) > MAX_TENSOR_ELEMENTS:
            return high if index > 0 else low
        # Any axis has a first position and a last.
        if not is_open(index) and low - 1 <= index <= low + 1 and value_of(side):
            return index + side if index < 0 else index
        return larger(index + side, low) if index < 0 else smaller(index, high)

    if step > 0:
        return (position(stop, high) - position(start, low) + step - 1) // step
    return (position(start, high) - position(stop, low) - step - 1) // -step


def _image(op: ops.Convolution | ops.Pool | ops.Resize, source: Shape) -> Shape:
    batch, channels, height, width = source
    if isinstance(op, ops.Convolution):
        channels, size = len(op.weights), op.output_size(height, width)
    elif isinstance(op, ops.Pool):
        size = _pooled(op, 0, height), _pooled(op, 1, width)
    else:
        size = resampled(op.rows, height), resampled(op.columns, width)
    return laid_out((batch, channels, *size), op.channels_last)


def _pooled(op: ops.Pool, axis: int, side: int) -> int:
    stride, (before, after) = op.window.strides[axis], op.window.pads[axis::2]
    room = side + before + after - op.window.span(axis)
    count = room // stride + 1
    if op.ceil_mode:
        hanging = smaller((room + stride - 1) // stride + 1, (before + side + stride - 1) // stride)
        count = larger(count, hanging)
    return count + op.extra[axis]


def resampled(rule: ops.Sampling, side: int) -> int:
    if rule.points is not None or (rule.size is None and not isinstance(side, Traced)):
        return rule.count(int(side))
    if rule.size is not None:
        return rule.size
    assert isinstance(side, Traced)
    factor = np.array(1 if rule.factor is None else rule.factor, np.float32)
    above, below = float(factor).as_integer_ratio()
    # With these, the product in float32 is exact.
    if above == 1 or below == 1:
        return cast(int, side) * above // below
    formula = Formula("scaled", (side.formula,), array=factor)
    return side.trace.side(rule.count(side.value), formula)
