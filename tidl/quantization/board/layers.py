"""Each layer of a float network as the board's. A rule that cannot raises TidlError."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from tidl.formats.ti.records import TENSOR_SLOTS, ElementwiseKind, LayerType, PoolKind, ReluKind
from tidl.formats.ti.scaling import AVERAGE_UNIT
from tidl.graph import ops
from tidl.graph.errors import TidlError, require
from tidl.graph.network import Layer
from tidl.graph.ops.window import image_axes, image_shape
from tidl.graph.tensor import FLOAT32, Array, Tensor
from tidl.quantization.board.drafts import Blob, Draft, Value
from tidl.quantization.board.tracing import Tracing, image_value, reads_channels_last, rearranged
from tidl.quantization.board.windows import evenly_padded, pair_fields
from tidl.quantization.structure import activation_bounds

Values = Sequence[Value]
_ELEMENTWISE = {
    "add": ElementwiseKind.SUM,
    "subtract": ElementwiseKind.SUM,
    "multiply": ElementwiseKind.PRODUCT,
    "maximum": ElementwiseKind.MAX,
}
_HALVING = ops.Window((2, 2), (2, 2))
_ONLY_CHANNELS = "the board does this only along channels, or along a flat tensor"


def lower(board: Tracing, layer: Layer) -> Values:
    """Where each of the layer's outputs lies."""
    rule = _RULES.get(type(layer.op))
    if rule is None:
        raise TidlError("the board has no such layer")
    return rule(board, layer, layer.op, board.network.outputs_of(layer)[0])


def _absorb(draft: Draft, value: Value) -> None:
    """The gains and offsets that its input still needs go into a layer's weights."""
    gains, offsets = value.affine()
    draft.bias += draft.response(draft.weights, offsets)
    draft.scale_inputs(gains)


def _convolution(board: Tracing, layer: Layer, op: ops.Convolution, output: Tensor) -> Values:
    value = board.image(board.value(layer.inputs[0]), op.channels_last)
    _, inputs, height, width = image_shape(board.network.inputs_of(layer)[0], op.channels_last)
    dims = image_shape(output, op.channels_last)
    if value.blob.dims != (1, inputs, height, width):
        require(dims[2:] == (1, 1), "the board cannot make an image of a flat tensor")
        matrix = op.products(np.eye(inputs).reshape(inputs, *value.places.shape[1:]))
        draft = board.inner_product(value.blob, matrix.reshape(inputs, -1).T, op.bias)
        _absorb(draft, value)
        return [Value.of(draft.outputs[0], output.shape)]
    require(
        not op.transposed or op.groups == inputs == dims[1],
        "the board's deconvolution is only depthwise; follow one with a 1x1 convolution",
    )
    # Padding stays zero, where an offset would move it.
    is_padded = op.transposed or any(op.window.pads)
    if (is_padded and value.offsets.any()) or (value.blob.is_flat and not value.is_settled):
        value = board.batch_norm(value)
    weights, window, method = evenly_padded(op, (height, width))
    fields = {"inputs": inputs, "outputs": dims[1], "groups": op.groups, "has_bias": 1}
    fields |= pair_fields(
        kernel=window.kernel, stride=window.strides, dilation=window.dilations, pad=window.pads[:2]
    )
    kind = LayerType.DECONVOLUTION if op.transposed else LayerType.CONVOLUTION
    draft = board.weighted(kind, value.blob, dims, weights, op.bias, **fields)
    draft.stride_offset_method = method
    if not value.blob.is_flat:
        _absorb(draft, value)
    return [image_value(draft.outputs[0], output, op.channels_last)]


def _dense(board: Tracing, layer: Layer, op: ops.Dense, output: Tensor) -> Values:
    value = board.value(layer.inputs[0])
    if value.places.size != op.weights.shape[1]:
        require(
            board.channel_side(value, 3) is True and op.shape is None,
            "the board's inner product takes one row, or each pixel's channels",
        )
        weights, window = op.weights[..., None, None], ops.Window((1, 1))
        pointwise = ops.Convolution(
            weights=weights, bias=op.bias, window=window, channels_last=True
        )
        return _convolution(board, layer, pointwise, output)
    value = board.flat(value)
    weights = op.weights[:, np.argsort(value.places, axis=None)]
    draft = board.inner_product(value.blob, weights, op.bias)
    _absorb(draft, value)
    return [Value.of(draft.outputs[0], output.shape)]


def _pool(board: Tracing, layer: Layer, op: ops.Pool, output: Tensor) -> Values:
    source, window = board.network.inputs_of(layer)[0], op.window
    size = image_shape(source, op.channels_last)[2:]
    dims = image_shape(output, op.channels_last)
    require(window.dilations == (1, 1), "the board's pooling has no dilation")
    is_average = isinstance(op, ops.AveragePool)
    if window.kernel == size and not any(window.pads) and dims[2:] == (1, 1):
        return [_global_pool(board, layer, op.channels_last, is_average, output)]
    if isinstance(op, ops.AveragePool) and op.count_pads and any(window.pads):
        # The board's own average leaves the padding out.
        require(
            window.output_size(*size) == dims[2:],
            "the board cannot count the padding in windows that overhang it",
        )
        return _window_mean(board, layer, window, op.channels_last, output)
    value = board.image(board.plain(layer.inputs[0]), op.channels_last)
    require(value.blob.dims[2:] == size, "the board cannot make an image of a flat tensor")
    fields = {"pool_kind": int(PoolKind.AVERAGE if is_average else PoolKind.MAX)}
    fields |= pair_fields(
        pool_kernel=window.kernel, pool_stride=window.strides, pool_pad=window.pads[:2]
    )
    blob, before = value.blob, value.blob.producer
    is_halving = window == _HALVING and size == (2 * dims[2], 2 * dims[3]) and not is_average
    is_open = before.type is LayerType.CONVOLUTION and "has_pooling" not in before.fields
    if is_halving and is_open and value.is_alone:
        blob.dims = dims
        before.fields |= fields | {"has_pooling": 1}
    else:
        blob = Blob(dims, blob.signed)
        board.add(LayerType.POOLING, [value.blob], [blob], pool_channels=dims[1], **fields)
    return [image_value(blob, output, op.channels_last)]


def _window_mean(
    board: Tracing, layer: Layer, window: ops.Window, channels_last: bool, output: Tensor
) -> Values:
    """As a depthwise convolution, so with zeros for the padding."""
    source, count = board.value(layer.inputs[0]), image_shape(output, channels_last)[1]
    weights, bias = (
        np.full((count, 1, *window.kernel), 1 / math.prod(window.kernel)),
        np.zeros(count),
    )
    op = ops.Convolution(
        weights=weights, bias=bias, window=window, groups=count, channels_last=channels_last
    )
    (result,) = _convolution(board, layer, op, output)
    is_unsigned = source.is_settled and not source.blob.signed
    return [_relu(board, result, ReluKind.RELU) if is_unsigned else result]


def _global_pool(
    board: Tracing, layer: Layer, channels_last: bool, is_average: bool, output: Tensor
) -> Value:
    name = layer.inputs[0]
    value = board.image(board.value(name) if is_average else board.plain(name), channels_last)
    if value.places.size == output.size:
        return replace(value, places=value.places.reshape(output.shape))
    value = board.settled(value) if value.blob.is_flat else value
    _, channels, height, width = value.blob.dims
    gain = AVERAGE_UNIT // (height * width)
    require(
        gain > 0 or not is_average,
        f"it averages {height}x{width} pixels, and the board at most {AVERAGE_UNIT:,}; "
        "put a smaller pooling before it",
    )
    blob = Blob((1, 1, 1, channels), value.blob.signed)
    kind = PoolKind.AVERAGE if is_average else PoolKind.MAX
    board.add(LayerType.POOLING, [value.blob], [blob], pool_channels=channels, pool_kind=kind)
    # The board multiplies by a whole number, where it should divide by the pixels.
    error = AVERAGE_UNIT / (gain * height * width) if is_average else 1
    gains, offsets = (x[:channels] for x in value.affine())
    return replace(Value.of(blob, output.shape), gains=gains * error, offsets=offsets)


def _reduce(board: Tracing, layer: Layer, op: ops.Reduce, output: Tensor) -> Values:
    source = board.network.inputs_of(layer)[0]
    channels_last = reads_channels_last(op, len(source.shape))
    if channels_last is None or op.function not in ("mean", "sum", "maximum"):
        raise TidlError("the board takes only the mean, sum or maximum over a whole image")
    value = _global_pool(board, layer, channels_last, op.function != "maximum", output)
    count = op.count(source) if op.function == "sum" else 1
    return [replace(value, gains=value.gains * count, offsets=value.offsets * count)]


def _pointwise(board: Tracing, layer: Layer, op: ops.Pointwise, output: Tensor) -> Values:
    value, bounds = board.value(layer.inputs[0]), activation_bounds(layer)
    if op.function == "identity":
        return [value]
    if op.function == "negate":
        return [_affine(board, value, np.array(-1.0), np.array(0.0))]
    if op.function == "leaky_relu":
        return [_prelu(board, value, np.array(op.parameters[0]))]
    if bounds is None:
        raise TidlError(f"the board has no {op.function}; it has ReLU, ReLU6 and PReLU")
    low, high = bounds
    is_open = high >= float(np.finfo(FLOAT32).max)
    require(
        low == 0 and (high == 6 or is_open),
        f"it clips to {low:g}..{high:g}, and the board only to 0..6, or at 0",
    )
    return [_relu(board, value, ReluKind.RELU if is_open else ReluKind.RELU6)]


def _relu(board: Tracing, value: Value, kind: ReluKind) -> Value:
    if value.is_settled and not value.blob.signed and kind is ReluKind.RELU:
        return value
    before = value.blob.producer
    is_open = before.weights.size or before.type is LayerType.ELEMENTWISE
    is_open = is_open and before.slopes is None and not before.fields.get("has_relu")
    if not (is_open and value.is_alone and value.is_settled):
        value = board.batch_norm(value)
    value.blob.producer.fields |= {"has_relu": 1, "relu_kind": kind}
    value.blob.signed = False
    return value


def _prelu(board: Tracing, value: Value, slopes: Array) -> Value:
    found = _by_channel(value, slopes)
    if found is None or (value.blob.is_flat and np.ptp(found)):
        raise TidlError("the board's PReLU has one slope for each channel of an image")
    result = board.batch_norm(value)
    if result.blob.producer.type is not LayerType.BATCH_NORM:
        result = board.batch_norm(result)
    result.blob.producer.slopes = found[: result.blob.dims[1]]
    result.blob.producer.fields["relu_kind"] = ReluKind.PRELU
    return result


def _by_channel(value: Value, constant: Array) -> Array | None:
    """A constant's value for each channel of the blob, if it has just one."""
    spread = np.empty(value.blob.size)
    spread[value.places] = constant
    rows = spread.reshape(value.channels, -1)
    return None if np.ptp(rows, axis=1).any() else rows[:, 0]


def _affine(board: Tracing, value: Value, gain: Array, offset: Array) -> Value:
    value = board.flat(value) if value.places.ndim < 3 and gain.size + offset.size > 2 else value
    gains, offsets = _by_channel(value, gain), _by_channel(value, offset)
    if gains is None or offsets is None:
        raise TidlError("its constant varies within a channel; the board takes one for each")
    before = value.blob.producer
    gains, offsets = value.gains * gains, value.offsets * gains + offsets
    if not (value.is_alone and before.is_linear and len(before.weights) == len(gains)):
        return replace(value, gains=gains, offsets=offsets)
    before.scale_outputs(gains)
    before.bias += offsets
    return value.moved_to(value.blob)


def _with_constant(board: Tracing, layer: Layer, function: str, output: Tensor) -> Value:
    is_first = layer.inputs[0] in board.network.constants
    name, other = layer.inputs[::-1] if is_first else layer.inputs
    value = board.value(name)
    require(value.places.size == output.size, "the board does not broadcast")
    value = replace(value, places=value.places.reshape(output.shape))
    constant, one, zero = board.network.constants[other].astype(float), np.ones(()), np.zeros(())
    require(bool(np.isfinite(constant).all()), "its constant holds infinity or NaN")
    match function, is_first:
        case "add", _:
            return _affine(board, value, one, constant)
        case "subtract", _:
            sign = -one if is_first else one
            return _affine(board, value, sign, -sign * constant)
        case "multiply", _:
            return _affine(board, value, constant, zero)
        case "divide", False if constant.all():
            return _affine(board, value, 1 / constant, zero)
        case "prelu", False:
            return _prelu(board, value, constant)
        case "maximum", _ if not constant.any():
            return _relu(board, value, ReluKind.RELU)
        case "minimum", _ if (constant == 6).all() and value.is_settled and not value.blob.signed:
            return _relu(board, value, ReluKind.RELU6)
    raise TidlError(f"the board has no such {function} with a constant")


def _elementwise(board: Tracing, layer: Layer, op: ops.Elementwise, output: Tensor) -> Values:
    if len(layer.inputs) == 2 and set(layer.inputs) & set(board.network.constants):
        return [_with_constant(board, layer, op.function, output)]
    require(
        op.function in _ELEMENTWISE,
        f"the board has no {op.function}; it adds, subtracts, multiplies and takes maxima",
    )
    require(
        all(tensor.size == output.size for tensor in board.network.inputs_of(layer)),
        "the board does not broadcast; both sides need one shape",
    )
    values = [board.plain(layer.inputs[0])]
    for name in layer.inputs[1:]:
        if op.function == "subtract":
            values.append(
                board.settled(_affine(board, board.value(name), -np.ones(()), np.zeros(())))
            )
        else:
            values.append(board.plain(name))
    if len({value.blob.dims for value in values}) > 1:
        values = [board.flat(value) for value in values]
    # Every operand takes the first one's order.
    order = np.argsort(values[0].places, axis=None)
    blobs = [board.in_order(value, value.places.ravel()[order]).blob for value in values]
    kind = _ELEMENTWISE[op.function]
    blob = Blob(blobs[0].dims, any(x.signed for x in blobs))
    _require_slots(blobs)
    fields = {"channels": blob.dims[1], "kind": kind, "input_count": len(blobs)}
    board.add(LayerType.ELEMENTWISE, blobs, [blob], **fields)
    # The board's product comes out 255 times too small.
    gain = 255.0 ** (len(blobs) - 1) if kind is ElementwiseKind.PRODUCT else 1.0
    places = values[0].places.reshape(output.shape)
    return [Value(blob, places, np.array([gain]), mover=values[0].mover)]


def _require_slots(blobs: Sequence[Blob]) -> None:
    require(
        len(blobs) <= TENSOR_SLOTS,
        f"it has {len(blobs)} tensors on one side, and the board at most {TENSOR_SLOTS}",
    )


def _concat(board: Tracing, layer: Layer, op: ops.Concat, output: Tensor) -> Values:
    values = [board.plain(name) for name in layer.inputs]
    is_flat = output.shape[op.axis] == output.size
    if is_flat:
        values = [board.flat(value) for value in values]
        dims = (1, 1, 1, output.size)
    else:
        require(len(output.shape) == 4, _ONLY_CHANNELS)
        require(all(board.channel_side(x, op.axis) is not None for x in values), _ONLY_CHANNELS)
        values = [board.image(value, op.axis == 3) for value in values]
        dims = image_shape(output, op.axis == 3)
    signed = any(value.blob.signed for value in values)
    for slot, value in enumerate(values):
        # In a signed result, the upper half of an unsigned input's bytes would saturate.
        if signed and not value.blob.signed:
            if value.is_alone and value.blob.producer.fields.get("has_relu"):
                value.blob.signed = True
            else:
                values[slot] = board.batch_norm(value)
    blobs, blob = [value.blob for value in values], Blob(dims, signed)
    _require_slots(blobs)
    board.add(LayerType.CONCAT, blobs, [blob], axis=1)
    starts = np.cumsum([0, *(x.size for x in blobs)], dtype=np.int32)
    pieces = [value.places + start for value, start in zip(values, starts, strict=False)]
    mover = next((value.mover for value in values if value.mover), "")
    return [Value(blob, np.concatenate(pieces, op.axis), mover=mover)]


def _cut(board: Tracing, layer: Layer, axis: int, sizes: Sequence[int]) -> list[Value]:
    """The input in pieces along an axis."""
    value = board.plain(layer.inputs[0])
    shape = value.places.shape
    shapes = [(*shape[:axis], size, *shape[axis + 1 :]) for size in sizes]
    channels_last = board.channel_side(value, axis)
    if channels_last is None:
        raise TidlError("the board slices only an image's channels, and crops only its edges")
    source = board.image(value, channels_last).blob
    blobs = [Blob((1, size, *source.dims[2:]), source.signed) for size in sizes]
    _require_slots(blobs)
    board.add(LayerType.SLICE, [source], blobs)
    tensors = [Tensor("", each, FLOAT32) for each in shapes]
    return [image_value(*pair, channels_last) for pair in zip(blobs, tensors, strict=True)]


def _split(board: Tracing, layer: Layer, op: ops.Split, _: Tensor) -> Values:
    return _cut(board, layer, op.axis, op.sizes)


def _slice(board: Tracing, layer: Layer, op: ops.Slice, output: Tensor) -> Values:
    shape = board.network.inputs_of(layer)[0].shape
    runs = op.runs(shape)
    require(all(step == 1 for *_, step in runs), "the board's slices have a step of 1")
    axes = [axis for axis, side in enumerate(shape) if output.shape[axis] != side]
    value = board.plain(layer.inputs[0])
    if not axes:
        return [value]
    for axis in {1, 3} - set(axes):
        if (channels_last := board.channel_side(value, axis)) is not None:
            source = board.image(value, channels_last).blob
            blob = Blob(image_shape(output, channels_last), source.signed)
            top, left = (runs[at][0] for at in image_axes(channels_last)[2:])
            fields = pair_fields(offset=(top, left))
            board.add(LayerType.CROP, [source], [blob], channels=blob.dims[1], **fields)
            return [image_value(blob, output, channels_last)]
    require(len(axes) == 1, "the board slices channels, or crops an image, but not both at once")
    start, count, _ = runs[axes[0]]
    sizes = [size for size in (start, count, shape[axes[0]] - start - count) if size]
    return [_cut(board, layer, axes[0], sizes)[start > 0]]


def _pad(board: Tracing, layer: Layer, op: ops.Pad, output: Tensor) -> Values:
    require((op.mode, op.value) == ("constant", 0), "the board pads only with zeros")
    value = board.value(layer.inputs[0])
    sides = (board.channel_side(value, axis) for axis in (1, 3))
    channels_last = next((side for side in sides if side is not None), None)
    if channels_last is None:
        raise TidlError("the board pads only images")
    batch, channels, rows, columns = (op.pads[axis] for axis in image_axes(channels_last))
    require(
        not any(batch) and not (any(channels) and any(rows + columns)),
        "the board pads an image's channels, or its edges, but not both at once",
    )
    if any(channels):
        picks = np.pad(np.arange(value.channels), channels, constant_values=-1)
        blob = board.selection(board.image(value, channels_last), picks).blob
        return [image_value(blob, output, channels_last)]
    window = ops.Window((1, 1), pads=(rows[0], columns[0], rows[1], columns[1]))
    return _window_mean(board, layer, window, channels_last, output)


def _rearrange(board: Tracing, layer: Layer, op: ops.Operation, output: Tensor) -> Values:
    value = board.value(layer.inputs[0])
    is_culprit = isinstance(op, ops.Transpose) or not value.mover
    places = rearranged(layer, value.places)
    return [replace(value, places=places, mover=layer.name if is_culprit else value.mover)]


def _softmax(board: Tracing, layer: Layer, op: ops.Softmax, output: Tensor) -> Values:
    value, reader = board.value(layer.inputs[0]), board.network.only_consumer(output.name)
    if reader and isinstance(reader.op, ops.ArgMax) and op.axes == (reader.op.axis,):
        return [replace(value, places=value.places.reshape(output.shape))]
    require(not op.logarithm, "the board has no logarithm; export a plain softmax, or the logits")
    require(
        op.split(board.network.inputs_of(layer)[0])[1] == output.size,
        "the board's softmax spans the whole tensor; export the logits, or their argmax",
    )
    if op.beta != 1:
        value = replace(value, gains=value.gains * op.beta, offsets=value.offsets * op.beta)
    value = board.flat(board.settled(value))
    blob = Blob(value.blob.dims, signed=False)
    board.add(LayerType.SOFTMAX, [value.blob], [blob])
    return [Value(blob, value.places.reshape(output.shape), mover=value.mover)]


def _argmax(board: Tracing, layer: Layer, op: ops.ArgMax, output: Tensor) -> Values:
    value = board.plain(layer.inputs[0])
    channels_last = board.channel_side(value, op.axis)
    if channels_last is None or op.smallest:
        raise TidlError("the board finds only the largest of an image's channels")
    require(value.channels <= 256, f"a byte cannot tell {value.channels} channels apart")
    source = board.image(value, channels_last).blob
    blob = Blob((1, 1, *source.dims[2:]), signed=False)
    board.add(LayerType.ARGMAX, [source], [blob], channels=source.dims[1])
    return [Value.of(blob, output.shape)]


def _cast(board: Tracing, layer: Layer, _: ops.Cast, output: Tensor) -> Values:
    value = board.value(layer.inputs[0])
    require(output.dtype.kind != "b", "the board has no booleans")
    is_whole = board.network.inputs_of(layer)[0].dtype.kind in "iu"
    require(is_whole or output.dtype.kind == "f", "the board cannot round to whole numbers")
    return [value]


_RULES: dict[type[ops.Operation], Callable[[Tracing, Layer, Any, Tensor], Values]] = {
    ops.ArgMax: _argmax,
    ops.AveragePool: _pool,
    ops.Cast: _cast,
    ops.Concat: _concat,
    ops.Convolution: _convolution,
    ops.Dense: _dense,
    ops.Elementwise: _elementwise,
    ops.MaxPool: _pool,
    ops.Pad: _pad,
    ops.Pointwise: _pointwise,
    ops.Reduce: _reduce,
    ops.Reshape: _rearrange,
    ops.Slice: _slice,
    ops.Softmax: _softmax,
    ops.Split: _split,
    ops.Transpose: _rearrange,
}
