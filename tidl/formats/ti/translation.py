"""What TI's layers share on their way into the graph: tensors, windows, weights and scaling."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from enum import IntEnum
from typing import Any, TypeVar

import numpy as np

from tidl.formats.builder import Builder
from tidl.formats.ti import scaling
from tidl.formats.ti.description import tensor_name
from tidl.formats.ti.records import LayerRecord, LayerType, Parameters, PoolKind, ReluKind
from tidl.graph import ops
from tidl.graph.errors import require
from tidl.graph.fixed_point import Requantization, Rounding
from tidl.graph.ops.base import Tensors, require_shape
from tidl.graph.ops.window import surplus
from tidl.graph.tensor import Array, Tensor

Kind = TypeVar("Kind", bound=IntEnum)
Scaled = tuple[Tensor, int]
"""A tensor and its Q."""


class Translation:
    """One record on its way into a builder."""

    def __init__(
        self,
        builder: Builder,
        index: int,
        record: LayerRecord,
        parameters: Parameters,
        known: Mapping[int, Scaled],
    ) -> None:
        self.builder, self.index, self.record, self.parameters = builder, index, record, parameters
        self.inputs = [known[data_id][0] for data_id in record.input_ids]
        self.input_qs = [known[data_id][1] for data_id in record.input_ids]
        require(
            record.type is LayerType.DATA or all(tensor.is_byte for tensor in self.inputs),
            "reads detections, which can only be an output of the network",
        )
        self.qs = scaling.output_qs(record, self.input_qs)
        self.outputs = [
            Tensor(tensor_name(output.data_id), output.dims, output.dtype, 255 / q)
            for output, q in zip(record.outputs, self.qs, strict=True)
        ]

    @property
    def results(self) -> dict[int, Scaled]:
        """The record's outputs, by data id."""
        outputs = zip(self.record.outputs, self.outputs, self.qs, strict=True)
        return {output.data_id: (tensor, q) for output, tensor, q in outputs}

    def add(
        self, op: ops.Operation, inputs: Tensors, outputs: Tensors, suffix: str = ""
    ) -> Tensors:
        """`outputs` give their names and encodings, but not their shapes."""
        name = f"{self.record.type.name.lower()}_{self.index}{suffix}"
        named = [(output.name, output.encoding) for output in outputs]
        return self.builder.add(name, op, inputs, named, self.index)

    def finish(
        self, op: ops.Operation, inputs: Tensors = (), outputs: Tensors = (), suffix: str = ""
    ) -> None:
        """Add a layer that must give the recorded shapes. By default it has the record's ends."""
        outputs = outputs or self.outputs
        results = self.add(op, inputs or self.inputs, outputs, suffix)
        for recorded, result in zip(outputs, results, strict=True):
            require_shape(recorded, result.shape)

    def one_to_one(self) -> tuple[Tensor, Tensor]:
        require(len(self.inputs) == len(self.outputs) == 1, "needs one input and one output")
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

    def requantization(self) -> Requantization:
        record = self.record
        rescaling = scaling.rescaling(record, self.input_qs)
        rule = Requantization(
            Rounding.HALF_UP,
            np.array([rescaling.multiplier], np.int32),
            np.array([scaling.SHIFT], np.int32),
        )
        if record.has_slopes:
            slopes = self.centred("slopes", "slope_zero") * 256
            truncated = np.sign(slopes) * (np.abs(slopes) // scaling.positive(record, "slope_q"))
            return replace(rule, slopes=truncated)
        if not record["has_relu"]:
            return rule
        highest = self.relu_limit(rescaling.accumulator_q)
        return replace(rule, accumulator_minimum=0, accumulator_maximum=highest)

    def relu_limit(self, q: int) -> int | None:
        kind = self.kind("relu_kind", ReluKind)
        require(kind is not ReluKind.PRELU, "asks for PReLU, but only a batch norm stores slopes")
        return scaling.relu6_limit(q) if kind is ReluKind.RELU6 else None

    def weighted(self) -> dict[str, Any]:
        """The fields that every operation with weights has."""
        weights = ops.narrow_weights(self.centred("weights", "weight_zero"))
        scales = np.array([256 / scaling.positive(self.record, "weight_q")], np.float32)
        return {
            "weights": weights,
            "bias": self._bias(),
            "requantization": self.requantization(),
            "scales": scales,
        }

    def _bias(self) -> Array:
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

    def finish_pooling(self, source: Tensor, suffix: str = "") -> None:
        """The record's size stands, however TI's import tool rounded it."""
        size = self.outputs[0].shape[2:]
        window = self.offset(self.window("pool_", source), source, size)
        extra = surplus(size, window.output_size(*source.shape[2:]))
        average = ops.AveragePool(window, averaging=ops.Averaging.HALF_UP, extra=extra)
        is_max = self.kind("pool_kind", PoolKind) is PoolKind.MAX
        self.finish(ops.MaxPool(window, extra=extra) if is_max else average, [source], (), suffix)
