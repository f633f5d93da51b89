"""Each of TI's layers as layers of the graph."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import replace

import numpy as np

from tidl.formats.ti import scaling
from tidl.formats.ti.priors import detection_output
from tidl.formats.ti.records import (
    ElementwiseKind,
    LayerRecord,
    LayerType,
    Parameters,
    PoolKind,
)
from tidl.formats.ti.translation import Scaled, Translation
from tidl.graph import ops
from tidl.graph.errors import TidlError, require
from tidl.graph.ops.base import require_counts, require_shape
from tidl.graph.ops.ssd import RECORD_FLOATS
from tidl.graph.tensor import FLOAT32, UINT8, Tensor


def translate(
    index: int, record: LayerRecord, parameters: Parameters, known: Mapping[int, Scaled]
) -> Translation:
    """`known` holds the earlier records' results."""
    require(
        record.type in _TRANSLATORS,
        "tidl does not run this type; TI's import tool can fold it into a batch norm",
    )
    layer = Translation(index, record, parameters, known)
    _TRANSLATORS[record.type](layer)
    return layer


def _data(layer: Translation) -> None:
    layer.tensors += layer.outputs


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
        size = tuple(window.reach(a, source.shape[2 + a]) - 2 * window.pads[a] for a in (0, 1))
    else:
        size = window.output_size(*source.shape[2:])
        window = layer.offset(window, source, size)
    require(min(size) >= 1, f"{window} leaves nothing of an input of shape {source.shape}")
    op = ops.Convolution(
        weights=layer.weights(),
        bias=layer.bias(),
        stage=layer.stage(),
        window=window,
        groups=record["groups"],
        transposed=transposed,
    )
    shape = (*output.shape[:2], *size)
    if record["has_pooling"]:
        unpooled = replace(output, name=f"{output.name}_unpooled", shape=shape)
        layer.emit(op, [source], [unpooled])
        layer.emit_pooling(unpooled, output, "_pooling")
    else:
        require_shape(output, shape)
        layer.emit_whole(op)


def _batch_norm(layer: Translation) -> None:
    layer.one_to_one()
    weights = layer.weights()
    layer.emit_whole(
        ops.Convolution(
            weights=weights,
            bias=layer.bias(),
            stage=layer.stage(),
            window=ops.Window((1, 1)),
            groups=len(weights),
        )
    )


def _inner_product(layer: Translation) -> None:
    source, _ = layer.one_to_one()
    depth = layer.record["inputs"]
    require(source.size == source.shape[0] * depth, f"takes {depth} values, not {source.shape}")
    layer.emit_whole(ops.Dense(weights=layer.weights(), bias=layer.bias(), stage=layer.stage()))


def _pooling(layer: Translation) -> None:
    source, output = layer.one_to_one()
    batch, channels, height, width = source.shape
    if not layer.record.is_global_pooling:
        layer.emit_pooling(source, output)
    elif layer.kind("pool_kind", PoolKind) is PoolKind.MAX:
        planar = replace(output, name=f"{output.name}_planar", shape=(batch, channels, 1, 1))
        layer.emit(ops.MaxPool(ops.Window((height, width))), [source], [planar])
        layer.emit(ops.Reshape(), [planar], [output], "_flatten")
    else:
        gain = scaling.AVERAGE_UNIT // (height * width)
        require(gain > 0, f"averages {height}x{width} pixels; the limit is {scaling.AVERAGE_UNIT}")
        layer.emit_whole(ops.Reduce("mean", (2, 3), gain, layer.stage()))


def _relu(layer: Translation) -> None:
    source, output = layer.one_to_one()
    limit = layer.relu_limit(layer.input_qs[0])
    highest = min(output.limits[1], 255 if limit is None else limit)
    table = source.every_value().astype(np.int32).clip(0, highest).astype(output.dtype)
    layer.emit_whole(ops.Pointwise("relu", table=table))


def _elementwise(layer: Translation) -> None:
    for source in layer.inputs:
        require_shape(source, layer.outputs[0].shape)
    kind = layer.kind("kind", ElementwiseKind)
    if kind is ElementwiseKind.PRODUCT:
        function, gains = "multiply", (1,) * len(layer.inputs)
    else:
        function = "add" if kind is ElementwiseKind.SUM else "maximum"
        gains = tuple(256 * max(layer.input_qs) // q for q in layer.input_qs)
    layer.emit_whole(ops.Elementwise(function, gains, layer.stage()))


def _concat(layer: Translation) -> None:
    output, stage = layer.outputs[0], layer.stage()
    tables = tuple(
        stage.apply(source.every_value().astype(np.int64) * gain, output)
        for source, gain in zip(layer.inputs, scaling.concat_gains(layer.input_qs), strict=True)
    )
    is_flat = output.shape[1:3] == (1, 1)
    layer.emit_whole(ops.Concat(3 if is_flat else 1, tables))


def _copy(layer: Translation) -> None:
    require_counts(layer.inputs, layer.outputs, 1, len(layer.outputs))
    for slot, output in enumerate(layer.outputs):
        if layer.record.type is not LayerType.FLATTEN:
            require_shape(output, layer.inputs[0].shape)
        layer.emit(ops.Reshape(), layer.inputs, [output], f"_{slot}" if slot else "")


def _slice(layer: Translation) -> None:
    layer.emit_whole(ops.Split(1))


def _crop(layer: Translation) -> None:
    crop = ops.Slice((0, 0, *layer.record.pair("offset")), (1, 1, 1, 1))
    layer.emit(crop, layer.inputs[:1], layer.outputs)


def _softmax(layer: Translation) -> None:
    _, output = layer.one_to_one()
    layer.outputs = [replace(output, dtype=UINT8)]
    layer.emit_whole(ops.Softmax((1, 2, 3), round_down=True))


def _argmax(layer: Translation) -> None:
    source, output = layer.one_to_one()
    require_shape(output, (source.shape[0], 1, *source.shape[2:]))
    layer.outputs = [replace(output, dtype=UINT8, scale=None)]
    layer.emit_whole(ops.ArgMax(1))


def _detection_output(layer: Translation) -> None:
    require_counts(layer.inputs, layer.outputs, 2)
    (output,), kept = layer.outputs, layer.record["keep_top_k"]
    if output.size != kept * RECORD_FLOATS * 4:
        raise TidlError(f"keeps {kept} detections of 28 bytes, but its output has {output.size}")
    layer.outputs = [Tensor(output.name, (kept, RECORD_FLOATS), FLOAT32)]
    layer.emit_whole(detection_output(layer.record, layer.parameters["priors"]))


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
