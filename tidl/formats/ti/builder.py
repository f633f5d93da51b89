"""Assembles a TI network, layer by layer, from real-valued weights."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence

import numpy as np

from tidl.formats.ti.ranges import measure_ranges
from tidl.formats.ti.records import (
    LayerRecord,
    LayerType,
    NetFile,
    Parameters,
    TensorRecord,
    TiModel,
)
from tidl.formats.ti.scaling import UNIT_Q
from tidl.graph.ops.base import Arrays
from tidl.graph.ops.window import Window
from tidl.graph.tensor import Array

Dims = tuple[int, int, int, int]
_LARGEST_WORD = 2**31 - 1


class TiBuilder:
    """Each method adds a layer to `group`, and gives its output."""

    def __init__(self, weight_bits: int = 8) -> None:
        self.weight_bits = weight_bits
        self.group = 1
        self.records: list[LayerRecord] = []
        self.parameters: list[Parameters] = []

    def add(
        self,
        layer_type: LayerType,
        inputs: Sequence[TensorRecord],
        output_dims: Sequence[Dims],
        *,
        signed: bool = False,
        q: int = 0,
        fields: Mapping[str, int] | None = None,
        parameters: Parameters | None = None,
    ) -> tuple[TensorRecord, ...]:
        first_id = sum(len(record.outputs) for record in self.records)
        outputs = tuple(
            TensorRecord(data_id, dims, signed, q)
            for data_id, dims in enumerate(output_dims, first_id)
        )
        input_ids = tuple(tensor.data_id for tensor in inputs)
        group = 0 if layer_type is LayerType.DATA else self.group
        self.records.append(
            LayerRecord(layer_type, input_ids, outputs, fields or {}, group, self.weight_bits)
        )
        self.parameters.append(parameters or {})
        return outputs

    def input(self, dims: Dims, *, signed: bool = False, q: int = UNIT_Q) -> TensorRecord:
        return self.add(LayerType.DATA, [], [dims], signed=signed, q=q)[0]

    def output(self, tensor: TensorRecord) -> None:
        self.add(LayerType.DATA, [tensor], [])

    def convolution(
        self,
        source: TensorRecord,
        weights: Array,
        bias: Array,
        *,
        stride: int = 1,
        pad: int = 0,
        relu: bool = False,
        pool: int = 1,
    ) -> TensorRecord:
        """Weights are (outputs, inputs per group, height, width). `pool` fuses a max pooling."""
        batch, inputs, height, width = source.dims
        outputs, per_group, kernel_h, kernel_w = weights.shape
        window = Window((kernel_h, kernel_w), (stride, stride), pads=(pad, pad, pad, pad))
        height, width = window.output_size(height, width)
        fields, parameters = self.quantize(weights, bias)
        fields |= {"inputs": inputs, "outputs": outputs, "groups": inputs // per_group}
        fields |= {"kernel_h": kernel_h, "kernel_w": kernel_w}
        fields |= {"has_bias": 1, "has_relu": relu, "has_pooling": pool > 1}
        fields |= both_ways(stride=stride, pad=pad, dilation=1, pool_kernel=pool, pool_stride=pool)
        return self.add(
            LayerType.CONVOLUTION,
            [source],
            [(batch, outputs, height // pool, width // pool)],
            signed=not relu,
            fields=fields,
            parameters=parameters,
        )[0]

    def inner_product(
        self, source: TensorRecord, weights: Array, bias: Array, *, relu: bool = False
    ) -> TensorRecord:
        outputs, inputs = weights.shape
        fields, parameters = self.quantize(weights, bias)
        return self.add(
            LayerType.INNER_PRODUCT,
            [source],
            [(source.dims[0], 1, 1, outputs)],
            signed=not relu,
            fields=fields | {"inputs": inputs, "outputs": outputs, "has_relu": relu},
            parameters=parameters,
        )[0]

    def flatten(self, source: TensorRecord) -> TensorRecord:
        dims = (source.dims[0], 1, 1, math.prod(source.dims[1:]))
        return self.add(LayerType.FLATTEN, [source], [dims], signed=source.signed)[0]

    def softmax(self, source: TensorRecord) -> TensorRecord:
        return self.add(LayerType.SOFTMAX, [source], [source.dims])[0]

    def quantize(self, weights: Array, bias: Array) -> tuple[dict[str, int], dict[str, Array]]:
        """Fields and stored arrays. Real weights are `w * 256 / Q`, and biases `b * 255 / Q`."""
        steps, weight_q, zero = stored_weights(weights, self.weight_bits)
        # A larger Q would leave the bias factor, floor(weightQ * inQ / biasQ), too few bits.
        bias_q = min(finest_bias_q(bias), 4 * weight_q)
        stored = {"weights": steps, "bias": np.rint(bias * bias_q / 255).astype(np.int16)}
        return {"weight_q": weight_q, "weight_zero": zero, "bias_q": bias_q}, stored

    def model(self, frames: Sequence[Arrays]) -> TiModel:
        """The network, with its ranges measured on these frames, each an array per input."""
        stored_bytes = 1 if self.weight_bits <= 8 else 2
        net = NetFile(tuple(self.records), stored_bytes, stored_bytes)
        return measure_ranges(TiModel(net, tuple(self.parameters)), frames)


def both_ways(**values: int) -> dict[str, int]:
    """Fields that have the same height and width."""
    return {f"{name}_{side}": value for name, value in values.items() for side in "hw"}


def stored_weights(
    weights: Array, bits: int, rounding: float = 0.5, largest_q: float = _LARGEST_WORD
) -> tuple[Array, int, int]:
    """The stored values, their Q and their zero point. `rounding` is added to magnitudes."""
    top = 2**bits - 1
    low, high = min(float(weights.min()), 0), max(float(weights.max()), 0)
    q = int(min(256 * top / (high - low) if high > low else math.inf, largest_q))
    zero = round(-low * q / 256)
    steps = np.sign(weights) * np.floor(np.abs(weights) * (q / 256) + rounding)
    return (steps + zero).clip(0, top).astype(np.uint16), q, zero


def finest_bias_q(bias: Array) -> int:
    extent = float(np.abs(bias).max())
    return int(min(255 * 32767 / extent if extent else math.inf, _LARGEST_WORD))
