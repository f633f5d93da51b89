"""Finds float attention, so that its scores never leave the cache."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from tidl.graph.network import Layer, Network
from tidl.graph.ops import Elementwise, MatrixProduct, Operation, Select, Softmax
from tidl.graph.ops.base import Arrays, Shapes, Tensors, real_values
from tidl.graph.passes.pruning import pruned
from tidl.graph.shapes import common_shape
from tidl.graph.sizes.tape import per_size, pinned
from tidl.graph.tensor import FLOAT32, Array, Tensor


@dataclass(frozen=True, eq=False)
class Attention(Operation):
    """`softmax(beta * queries @ keys) @ values`. It exists only in plans."""

    kind = "attention"
    arity = 3
    beta: float
    zeroes_nan: bool
    """Whether weights that are NaN count as 0, as they do in PyTorch."""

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
        weights /= weights.sum(-1, keepdims=True)
        return [
            outputs[0].quantize((np.nan_to_num(weights) if self.zeroes_nan else weights) @ mixed)
        ]


def fuse_attention(network: Network) -> Network:
    layers = [_as_attention(network, layer) or layer for layer in network.layers]
    if layers == list(network.layers):
        return network
    return pruned(network, layers)


def _as_attention(network: Network, last: Layer) -> Layer | None:
    if not isinstance(last.op, MatrixProduct):
        return None
    weights, values = network.inputs_of(last)
    guarded = _guarded_softmax(network, weights)
    softmax = guarded or _source(network, weights)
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
    return Layer(
        last.name,
        Attention(beta, guarded is not None),
        (queries.name, keys.name, values.name),
        last.outputs,
    )


def _source(network: Network, tensor: Tensor) -> Layer | None:
    """The layer that makes a float tensor for one reader."""
    is_passing = tensor.dtype == FLOAT32 and network.only_consumer(tensor.name)
    return network.producers.get(tensor.name) if is_passing else None


def _guarded_softmax(network: Network, tensor: Tensor) -> Layer | None:
    """The layer that makes `w`, if the tensor is `where(w != w, 0, w)`."""
    select = _source(network, tensor)
    if not (select and isinstance(select.op, Select)):
        return None
    (_, zero, weights), test = network.inputs_of(select), network.producers.get(select.inputs[0])
    if not (test and isinstance(test.op, Elementwise) and test.op.function == "not_equal"):
        return None
    is_guard = test.inputs == (weights.name,) * 2 and _uniform(network, zero) == 0
    return network.producers.get(weights.name) if is_guard and weights.dtype == FLOAT32 else None


def _uniform(network: Network, tensor: Tensor) -> float | None:
    """The one value that fills a constant."""
    if tensor.name not in network.constants:
        return None
    return pinned(_only_value(tensor, network.constants[tensor.name]))


@per_size
def _only_value(tensor: Tensor, stored: Array) -> float | None:
    values = tensor.dequantize(stored)
    return float(values.flat[0]) if (values == values.flat[0]).all() else None


def _unscaled(network: Network, tensor: Tensor) -> tuple[Tensor, float]:
    """What a tensor is a positive constant times, and that constant. A mask of zeros is dropped."""
    gain = 1.0
    while (layer := _source(network, tensor)) and isinstance(layer.op, Elementwise):
        function, (source, other, *more) = layer.op.function, network.inputs_of(layer)
        if function != "divide" and source.name in network.constants:
            source, other = other, source
        value = _uniform(network, other)
        if more or value is None or (source.shape, source.dtype) != (tensor.shape, FLOAT32):
            break
        if function in ("multiply", "divide") and value > 0:
            gain *= value if function == "multiply" else 1 / value
        elif (function, value) != ("add", 0):
            break
        tensor = source
    return tensor, gain
