"""Turns float layers between a dequantization and a quantization into layers on bytes."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from tidl.graph.network import Layer, Network, unused_name
from tidl.graph.ops import (
    ArgMax,
    AveragePool,
    Concat,
    Elementwise,
    MatrixProduct,
    MaxPool,
    Movement,
    Operation,
    Pad,
    Pointwise,
    Reduce,
    Resize,
    Select,
    Softmax,
)
from tidl.graph.ops.window import image_shape
from tidl.graph.passes.copies import is_conversion
from tidl.graph.passes.pruning import pruned
from tidl.graph.passes.scaled_weights import ScaledWeights
from tidl.graph.sizes.formula import is_open
from tidl.graph.tensor import FLOAT32, Tensor

# These dequantize their inputs and quantize their result, so they accept any encoding.
_ON_REAL_VALUES = (
    AveragePool | Concat | Elementwise | MatrixProduct | Pointwise | Reduce | Select | Softmax
)
# Blending bytes errs by up to 3/4 of an input step, which must stay below one output step.
_FINEST_BLEND = 0.8


def absorb_conversions(network: Network) -> Network:
    """Every tensor that the model quantizes keeps its scale; none is quantized besides.

    It leaves conversions that change nothing, for `drop_copies`.
    """
    rewriter = _Rewriter(network)
    for layer in network.layers:
        rewriter.add(layer)
    return pruned(network, rewriter.layers, rewriter.tensors)


def never_blends(op: Resize, source: Tensor) -> bool:
    """A blending mode can meet whole pixels at one size, and not at the next."""
    blends = any(rule.mode in ("linear", "cubic") for rule in (op.rows, op.columns))
    may_change = is_open((op, image_shape(source, op.channels_last)[2:]))
    return op.is_nearest(source) and not (blends and may_change)


def _selects_values(network: Network, layer: Layer) -> bool:
    if isinstance(layer.op, Resize):
        return never_blends(layer.op, network.inputs_of(layer)[0])
    return isinstance(layer.op, Movement | MaxPool)


def _clamps(op: Operation) -> bool:
    return isinstance(op, Pointwise) and op.function in ("relu", "clip") and op.table is None


def _destinies(network: Network) -> dict[str, Tensor]:
    """For float tensors whose every reader quantizes them alike, a tensor with that encoding.

    Quantization commutes with selecting and with clamping values, so it is traced through those.
    """
    destinies: dict[str, Tensor] = {}

    def wanted_by(reader: Layer) -> list[Tensor | None]:
        outputs = network.outputs_of(reader)
        if is_conversion(reader) and outputs[0].scale is not None:
            return [outputs[0]]
        if _selects_values(network, reader) or _clamps(reader.op) or isinstance(reader.op, Concat):
            return [destinies.get(output.name) for output in outputs]
        return [None]

    for layer in reversed(network.layers):
        for tensor in network.outputs_of(layer):
            if tensor.dtype != FLOAT32 or tensor.name in network.output_set:
                continue
            wishes = [
                wish for reader in network.consumers[tensor.name] for wish in wanted_by(reader)
            ]
            first = wishes[0] if wishes else None
            if first and all(wish and wish.encoding == first.encoding for wish in wishes):
                destinies[tensor.name] = first
    return destinies


class _Rewriter:
    """A layer that moves to bytes is followed by a dequantization, pruned if nothing reads it."""

    def __init__(self, network: Network) -> None:
        self.layers: list[Layer] = []
        self.tensors: list[Tensor] = []
        self._network = network
        self._destinies = _destinies(network)
        self._bytes: dict[str, Tensor] = {}
        self._conversions: dict[Tensor, Tensor] = {}
        self._taken = {*network.tensors, *(layer.name for layer in network.layers)}

    def add(self, layer: Layer) -> None:
        op = layer.op
        inputs = [self._bytes.get(t.name, t) for t in self._network.inputs_of(layer)]
        source, output = inputs[0], self._network.outputs_of(layer)[0]
        destiny = self._destinies.get(output.name)
        if isinstance(op, ArgMax) or (is_conversion(layer) and output.scale is not None):
            self.layers.append(replace(layer, inputs=(source.name,)))
        elif output.dtype != FLOAT32:
            self.layers.append(layer)
        elif is_conversion(layer) and source.scale is not None:
            self._bytes[output.name] = source
            self.layers.append(layer)
        elif isinstance(op, ScaledWeights):
            exact = op.in_integers(source, destiny) if source.scale and destiny else None
            if exact and destiny:
                self._on_bytes(replace(layer, op=exact), inputs, destiny)
            else:
                self.layers.append(replace(layer, op=op.in_float()))
        elif _selects_values(self._network, layer):
            self._select(layer, inputs, destiny)
        elif isinstance(op, Resize) and _may_blend(source, destiny):
            self._on_bytes(layer, inputs, source)
        elif isinstance(op, _ON_REAL_VALUES) and destiny and any(t.scale for t in inputs):
            self._on_bytes(layer, inputs, destiny)
        elif _is_exact_on(op, inputs):
            self._on_bytes(layer, inputs, source)
        else:
            self.layers.append(layer)

    def _select(self, layer: Layer, inputs: list[Tensor], destiny: Tensor | None) -> None:
        op, source = layer.op, inputs[0]
        fill = np.float32(op.value if isinstance(op, Pad) else 0)
        if source.scale is None or source.dequantize(source.quantize(fill)) != fill:
            if destiny is None or len(layer.outputs) > 1:
                self.layers.append(layer)
                return
            source = self._quantized(f"{layer.name}/quantize", source, destiny)
        if isinstance(op, Pad):
            op = replace(op, value=int(source.quantize(fill)))
        self._on_bytes(replace(layer, op=op), [source, *inputs[1:]], source)

    def _on_bytes(self, layer: Layer, inputs: list[Tensor], encoding: Tensor) -> None:
        floats = self._network.outputs_of(layer)
        results = [self._encoded(tensor, encoding) for tensor in floats]
        self.layers.append(
            replace(
                layer,
                inputs=tuple(tensor.name for tensor in inputs),
                outputs=tuple(tensor.name for tensor in results),
            )
        )
        for result, real in zip(results, floats, strict=True):
            self._bytes[real.name] = result
            self._convert(f"{layer.name}/dequantize", result, real)

    def _quantized(self, layer_name: str, source: Tensor, encoding: Tensor) -> Tensor:
        wanted = replace(encoding, name=source.name, shape=source.shape)
        if wanted not in self._conversions:
            self._conversions[wanted] = self._encoded(source, encoding)
            self._convert(layer_name, source, self._conversions[wanted])
        return self._conversions[wanted]

    def _encoded(self, tensor: Tensor, encoding: Tensor) -> Tensor:
        name = unused_name(f"{tensor.name}/quantized", self._taken)
        self.tensors.append(replace(encoding, name=name, shape=tensor.shape))
        return self.tensors[-1]

    def _convert(self, name: str, source: Tensor, target: Tensor) -> None:
        name = unused_name(name, self._taken)
        self.layers.append(Layer(name, Pointwise("identity"), (source.name,), (target.name,)))


def _may_blend(source: Tensor, destiny: Tensor | None) -> bool:
    if source.scale is None or destiny is None or destiny.scale is None:
        return False
    return destiny.scale >= _FINEST_BLEND * source.scale


def _is_exact_on(op: Operation, inputs: list[Tensor]) -> bool:
    """Whether the inputs' common encoding holds every result."""
    keeps_values = isinstance(op, Concat) or (isinstance(op, Pointwise) and op.function == "relu")
    return keeps_values and all(
        t.scale is not None and t.encoding == inputs[0].encoding for t in inputs
    )
