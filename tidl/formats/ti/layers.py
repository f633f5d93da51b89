"""Each of TI's layers as layers of the graph."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from tidl.formats.ti import scaling
from tidl.formats.ti.priors import detection_output
from tidl.formats.ti.records import ElementwiseKind, LayerType, PoolKind
from tidl.formats.ti.translation import Translation
from tidl.graph import ops
from tidl.graph.errors import TidlError, require
from tidl.graph.ops.base import require_shape
from tidl.graph.ops.ssd import RECORD_FLOATS
from tidl.graph.tensor import FLOAT32, UINT8, Tensor


def translate(layer: Translation) -> Translation:
    require(
        layer.record.type in _TRANSLATORS,
        "tidl does not run this type; TI's import tool can fold it into a batch norm",
    )
    _TRANSLATORS[layer.record.type](layer)
    return layer


def _data(layer: Translation) -> None:
    for output in layer.outputs:
        layer.builder.define(output)


def _convolution(layer: Translation) -> None:
    record = layer.record
    source, output = layer.one_to_one()
    window = layer.window("", source)
    transposed = record.type is LayerType.DECONVOLUTION
    if transposed:
        require(
            record["groups"] == record["inputs"] == record["outputs"],
            f"has {record['groups']} groups; TI's deconvolution needs one for each channel",
        )
    else:
        window = layer.offset(window, source, window.output_size(*source.shape[2:]))
    groups = record["groups"]
    op = ops.Convolution(**layer.weighted(), window=window, groups=groups, transposed=transposed)
    if record["has_pooling"]:
        (unpooled,) = layer.add(op, [source], [replace(output, name=f"{output.name}_unpooled")])
        layer.finish_pooling(unpooled, "_pooling")
    else:
        layer.finish(op)


def _batch_norm(layer: Translation) -> None:
    layer.one_to_one()
    fields = layer.weighted()
    layer.finish(
        ops.Convolution(**fields, window=ops.Window((1, 1)), groups=len(fields["weights"]))
    )


def _inner_product(layer: Translation) -> None:
    source, output = layer.one_to_one()
    depth = layer.record["inputs"]
    require(source.size == source.shape[0] * depth, f"takes {depth} values, not {source.shape}")
    layer.finish(ops.Dense(**layer.weighted(), shape=output.shape))


def _pooling(layer: Translation) -> None:
    source, output = layer.one_to_one()
    height, width = source.shape[2:]
    if not layer.record.is_global_pooling:
        layer.finish_pooling(source)
    elif layer.kind("pool_kind", PoolKind) is PoolKind.MAX:
        planar = [replace(output, name=f"{output.name}_planar")]
        pooled = layer.add(ops.MaxPool(ops.Window((height, width))), [source], planar)
        layer.finish(ops.Reshape(output.shape), pooled, suffix="_flatten")
    else:
        gain = scaling.AVERAGE_UNIT // (height * width)
        require(gain > 0, f"averages {height}x{width} pixels; the limit is {scaling.AVERAGE_UNIT}")
        layer.finish(ops.Reduce("mean", (2, 3), gain, layer.requantization(), shape=output.shape))


def _relu(layer: Translation) -> None:
    source, output = layer.one_to_one()
    limit = layer.relu_limit(layer.input_qs[0])
    highest = min(output.limits[1], 255 if limit is None else limit)
    table = source.every_value().astype(np.int32).clip(0, highest).astype(output.dtype)
    clip = ops.Term("clip", (0,), output.encoding, (0.0, highest * (output.scale or 1.0)))
    layer.finish(ops.Pointwise("relu", table=table, formula=(clip,)))


def _elementwise(layer: Translation) -> None:
    for source in layer.inputs:
        require_shape(source, layer.outputs[0].shape)
    kind = layer.kind("kind", ElementwiseKind)
    if kind is ElementwiseKind.PRODUCT:
        function, gains = "multiply", (1,) * len(layer.inputs)
    else:
        function = "add" if kind is ElementwiseKind.SUM else "maximum"
        gains = tuple(256 * max(layer.input_qs) // q for q in layer.input_qs)
    layer.finish(ops.Elementwise(function, gains, layer.requantization()))


def _concat(layer: Translation) -> None:
    output, rule = layer.outputs[0], layer.requantization()
    tables = tuple(
        rule.apply(source.every_value().astype(np.int64) * gain, output)
        for source, gain in zip(layer.inputs, scaling.concat_gains(layer.input_qs), strict=True)
    )
    is_flat = output.shape[1:3] == (1, 1)
    layer.finish(ops.Concat(3 if is_flat else 1, tables))


def _copy(layer: Translation) -> None:
    for slot, output in enumerate(layer.outputs):
        op = ops.Reshape(output.shape if layer.record.type is LayerType.FLATTEN else None)
        layer.finish(op, outputs=[output], suffix=f"_{slot}" if slot else "")


def _slice(layer: Translation) -> None:
    layer.finish(ops.Split(1, tuple(output.shape[1] for output in layer.outputs)))


def _crop(layer: Translation) -> None:
    starts = (0, 0, *layer.record.pair("offset"))
    require(min(starts) >= 0, f"its offsets {starts[2:]} leave the input")
    sides = zip(starts, layer.outputs[0].shape, strict=True)
    layer.finish(ops.Slice(tuple((at, at + side, 1) for at, side in sides)), layer.inputs[:1])


def _softmax(layer: Translation) -> None:
    _, output = layer.one_to_one()
    layer.outputs = [replace(output, dtype=UINT8)]
    layer.finish(ops.Softmax((1, 2, 3), round_down=True, shape=output.shape))


def _argmax(layer: Translation) -> None:
    _, output = layer.one_to_one()
    layer.outputs = [replace(output, dtype=UINT8, scale=None)]
    layer.finish(ops.ArgMax(1, keep_axes=True))


def _detection_output(layer: Translation) -> None:
    require(len(layer.outputs) == 1, f"has {len(layer.outputs)} outputs, but gives 1")
    (output,), kept = layer.outputs, layer.record["keep_top_k"]
    if output.size != kept * RECORD_FLOATS * 4:
        raise TidlError(f"keeps {kept} detections of 28 bytes, but its output has {output.size}")
    layer.outputs = [Tensor(output.name, (kept, RECORD_FLOATS), FLOAT32)]
    layer.finish(detection_output(layer.record, layer.parameters["priors"]))


_TRANSLATORS: dict[LayerType, Callable[[Translation], None]] = {
    LayerType.DATA: _data,
    LayerType.CONVOLUTION: _convolution,
    LayerType.DECONVOLUTION: _convolution,
    LayerType.BATCH_NORM: _batch_norm,
    LayerType.INNER_PRODUCT: _inner_product,
    LayerType.POOLING: _pooling,
    LayerType.RELU: _relu,
    LayerType.ELEMENTWISE: _elementwise,
    LayerType.CONCAT: _concat,
    LayerType.SPLIT: _copy,
    LayerType.FLATTEN: _copy,
    LayerType.DROPOUT: _copy,
    LayerType.SLICE: _slice,
    LayerType.CROP: _crop,
    LayerType.SOFTMAX: _softmax,
    LayerType.ARGMAX: _argmax,
    LayerType.DETECTION_OUTPUT: _detection_output,
}
