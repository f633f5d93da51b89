"""Each of TI's layers as layers of the graph."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from enum import IntEnum
from typing import TypeVar

import numpy as np

from tidl.formats.ti import scaling
from tidl.formats.ti.description import tensor_name
from tidl.formats.ti.priors import detection_output
from tidl.formats.ti.records import (
    ElementwiseKind,
    LayerRecord,
    LayerType,
    Parameters,
    PoolKind,
    ReluKind,
)
from tidl.graph import ops
from tidl.graph.errors import TidlError, require
from tidl.graph.fixed_point import OutputStage, Rounding
from tidl.graph.network import Layer
from tidl.graph.ops.base import require_counts, require_shape
from tidl.graph.ops.ssd import RECORD_FLOATS
from tidl.graph.tensor import FLOAT32, UINT8, Array, Tensor

Kind = TypeVar("Kind", bound=IntEnum)
Scaled = tuple[Tensor, int]
"""A tensor and its Q."""


class Translation:
    """One record as `layers`, which write `tensors`. `results` has its outputs by data id."""

    def __init__(
        self, index: int, record: LayerRecord, parameters: Parameters, known: Mapping[int, Scaled]
    ) -> None:
        self.index, self.record, self.parameters = index, record, parameters
        require(
            record.type in _TRANSLATORS,
            "tidl does not run this type; TI's import tool can fold it into a batch norm",
        )
        self.inputs = [known[data_id][0] for data_id in record.input_ids]
        self.input_qs = [known[data_id][1] for data_id in record.input_ids]
        require(
            record.type is LayerType.DATA or all(tensor.is_byte for tensor in self.inputs),
            "reads detections, which can only be an output of the network",
        )
        qs = scaling.output_qs(record, self.input_qs)
        self.outputs = [
            Tensor(tensor_name(output.data_id), output.dims, output.dtype, 255 / q)
            for output, q in zip(record.outputs, qs, strict=True)
        ]
        self.layers: list[Layer] = []
        self.tensors: list[Tensor] = []
        _TRANSLATORS[record.type](self)
        self.results = {
            output.data_id: (tensor, q)
            for output, tensor, q in zip(record.outputs, self.outputs, qs, strict=True)
        }

    def emit(
        self,
        op: ops.Operation,
        inputs: Sequence[Tensor],
        outputs: Sequence[Tensor],
        suffix: str = "",
    ) -> None:
        op.check(inputs, outputs)
        name = f"{self.record.type.name.lower()}_{self.index}{suffix}"
        sources, targets = (tuple(tensor.name for tensor in side) for side in (inputs, outputs))
        self.layers.append(Layer(name, op, sources, targets, self.index))
        self.tensors += outputs

    def emit_whole(self, op: ops.Operation) -> None:
        self.emit(op, self.inputs, self.outputs)

    def one_to_one(self) -> tuple[Tensor, Tensor]:
        require_counts(self.inputs, self.outputs, 1)
        source, output = self.inputs[0], self.outputs[0]
        require(
            source.shape[0] == output.shape[0],
            f"reads {source.shape[0]} regions of interest, but writes {output.shape[0]}",
        )
        return source, output

    def kind(self, name: str, kinds: type[Kind]) -> Kind:
        value = self.record[name]
        choices = ", ".join(f"{kind.value} ({kind.name.lower()})" for kind in kinds)
        require(value in list(kinds), f"its {name.replace('_', ' ')} is {value}, not {choices}")
        return kinds(value)

    def centred(self, name: str, zero_field: str) -> Array:
        zero = self.record[zero_field]
        require(abs(zero) < 2**17, f"the zero point of its {name} is {zero}, far outside them")
        return np.subtract(self.parameters[name], zero, dtype=np.int32)

    def stage(self) -> OutputStage:
        record = self.record
        rescaling = scaling.rescaling(record, self.input_qs)
        stage = OutputStage(
            Rounding.HALF_UP,
            np.array([rescaling.multiplier], np.int32),
            np.array([scaling.SHIFT], np.int32),
        )
        if record.has_slopes:
            slopes = self.centred("slopes", "slope_zero") * 256
            truncated = np.sign(slopes) * (np.abs(slopes) // scaling.positive(record, "slope_q"))
            return replace(stage, slopes=truncated)
        if not record["has_relu"]:
            return stage
        highest = self.relu_limit(rescaling.accumulator_q)
        return replace(stage, accumulator_minimum=0, accumulator_maximum=highest)

    def relu_limit(self, q: int) -> int | None:
        kind = self.kind("relu_kind", ReluKind)
        require(kind is not ReluKind.PRELU, "asks for PReLU, but only a batch norm stores slopes")
        return scaling.relu6_limit(q) if kind is ReluKind.RELU6 else None

    def weights(self) -> Array:
        return ops.narrow_weights(self.centred("weights", "weight_zero"))

    def bias(self) -> Array:
        record = self.record
        if not record.has_bias:
            return np.zeros(record["outputs"], np.int64)
        factor = record["weight_q"] * self.input_qs[0] // scaling.positive(record, "bias_q")
        require(factor < 2**47, "its Q values make the bias term pass 55 bits")
        return (self.parameters["bias"].astype(np.int64) * factor + 128) >> 8

    def window(self, prefix: str, source: Tensor) -> ops.Window:
        """A convolution's window, or with "pool_" a pooling's, padded alike on both sides."""
        record = self.record
        top, left = record.pair(f"{prefix}pad")
        dilations = (1, 1) if prefix else record.pair("dilation")
        kernel, strides = record.pair(f"{prefix}kernel"), record.pair(f"{prefix}stride")
        window = ops.Window(kernel, strides, dilations, (top, left, top, left))
        window.check(source.shape)
        return window

    def offset(self, window: ops.Window, source: Tensor, size: Sequence[int]) -> ops.Window:
        """Apply the stride offset method. Method 1 pads as TensorFlow's SAME does."""
        method = self.record.stride_offset_method
        require(method in (0, 1), f"its stride offset method is {method}, not 0 or 1")
        pads = list(window.pads)
        for axis in (0, 1):
            if method == 1 and pads[axis] > 0 and window.strides[axis] > 1:
                total = max(window.reach(axis, size[axis]) - source.shape[2 + axis], 0)
                pads[axis], pads[axis + 2] = total // 2, total - total // 2
        return replace(window, pads=(pads[0], pads[1], pads[2], pads[3]))

    def emit_pooling(self, source: Tensor, output: Tensor, suffix: str = "") -> None:
        window = self.offset(self.window("pool_", source), source, output.shape[2:])
        if self.kind("pool_kind", PoolKind) is PoolKind.MAX:
            self.emit(ops.MaxPool(window), [source], [output], suffix)
        else:
            average = ops.AveragePool(window, averaging=ops.Averaging.HALF_UP)
            self.emit(average, [source], [output], suffix)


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
