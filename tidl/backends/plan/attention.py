"""Finds float attention, so that its scores never leave the cache."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from tidl.graph.network import Layer, Network
from tidl.graph.ops import Elementwise, MatrixProduct, Operation, Softmax
from tidl.graph.ops.base import Arrays, Shapes, Tensors, real_values
from tidl.graph.passes.pruning import drop_unused_layers
from tidl.graph.shapes import common_shape
from tidl.graph.tensor import FLOAT32, Tensor


@dataclass(frozen=True, eq=False)
class Attention(Operation):
    """`softmax(beta * queries @ keys) @ values`. It exists only in plans."""

    kind = "attention"
    arity = 3
    beta: float

    def infer(self, inputs: Tensors) -> Shapes:
        batch = common_shape([tensor.shape[:-2] for tensor in inputs])
        return [(*batch, inputs[0].shape[-2], inputs[2].shape[-1])]

    def macs(self, inputs: Tensors, outputs: Tensors) -> int:
        rows = outputs[0].size // outputs[0].shape[-1]
        return rows * inputs[1].shape[-1] * (inputs[0].shape[-1] + outputs[0].shape[-1])

    def compute(self, values: Arrays, inputs: Tensors, outputs: Tensors) -> Arrays:
        queries, keys, mixed = real_values(values, inputs)
        scores = self.beta * queries @ keys
        weights = np.exp(scores - scores.max(-1, keepdims=True))
        return [outputs[0].quantize(weights / weights.sum(-1, keepdims=True) @ mixed)]


def fuse_attention(network: Network) -> Network:
    layers = [_as_attention(network, layer) or layer for layer in network.layers]
    if layers == list(network.layers):
        return network
    return drop_unused_layers(network.rebuilt(layers))


def _as_attention(network: Network, last: Layer) -> Layer | None:
    if not isinstance(last.op, MatrixProduct):
        return None
    weights, values = network.inputs_of(last)
    softmax = _source(network, weights)
    if not (softmax and isinstance(softmax.op, Softmax)) or softmax.op.logarithm:
        return None
    (logits,) = network.inputs_of(softmax)
    scores, gain = _unscaled(network, logits)
    first = _source(network, scores)
    if not (first and isinstance(first.op, MatrixProduct)):
        return None
    (queries, one), (keys, other) = (_unscaled(network, t) for t in network.inputs_of(first))
    beta = softmax.op.beta * gain * one * other
    tensors = (queries, keys, values, *network.outputs_of(last))
    if (softmax.op.axes, logits.shape) != ((len(weights.shape) - 1,), weights.shape):
        return None
    if any(tensor.dtype != FLOAT32 for tensor in tensors) or not 1e-6 < beta < 1e6:
        return None
    return Layer(last.name, Attention(beta), (queries.name, keys.name, values.name), last.outputs)


def _source(network: Network, tensor: Tensor) -> Layer | None:
    """The layer that makes a float tensor for one reader."""
    is_passing = tensor.dtype == FLOAT32 and network.only_consumer(tensor.name)
    return network.producers.get(tensor.name) if is_passing else None


def _unscaled(network: Network, tensor: Tensor) -> tuple[Tensor, float]:
    """What a tensor is a positive constant times, and that constant."""
    layer = _source(network, tensor)
    if not (layer and isinstance(layer.op, Elementwise) and len(layer.inputs) == 2):
        return tensor, 1
    function, (source, factor) = layer.op.function, network.inputs_of(layer)
    if function == "multiply" and source.name in network.constants:
        source, factor = factor, source
    if function not in ("multiply", "divide") or factor.name not in network.constants:
        return tensor, 1
    if factor.size > 1 or (source.shape, source.dtype) != (tensor.shape, FLOAT32):
        return tensor, 1
    value = factor.dequantize(network.constants[factor.name]).item()
    return (source, value if function == "multiply" else 1 / value) if value > 0 else (tensor, 1)
