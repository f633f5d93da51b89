"""Changes to a network that may make a peer faster. tidl always runs the original."""

from __future__ import annotations

from dataclasses import replace
from operator import is_

import numpy as np

from tidl.graph.network import Layer, Network
from tidl.graph.ops import Convolution, Resize, Sampling, Weighted
from tidl.graph.tensor import Tensor


def trunk(network: Network) -> Network:
    """Cut after the last convolutions: no box decoding, final upsampling or argmax."""
    needed: set[str] = set()
    layers: list[Layer] = []
    ends: list[str] = []
    for layer in reversed(network.layers):
        if needed.isdisjoint(layer.outputs):
            if not isinstance(layer.op, Weighted) or _is_upsampling(layer):
                continue
            ends += layer.outputs
        needed.update(layer.inputs)
        layers.append(layer)
    return network.rebuilt(layers[::-1], output_names=ends[::-1])


def without_input_normalization(network: Network) -> Network:
    """Start after a leading batch norm, which a peer's user would move into preprocessing."""
    first = network.layers[0]
    if isinstance(first.op, Convolution) and first.op.weights.shape[1:] == (1, 1, 1):
        return network.rebuilt(network.layers[1:], input_names=first.outputs)
    return network


def upsampling_as_resize(network: Network) -> Network:
    """TI's depthwise deconvolutions hold bilinear weights, and the peers resize much faster."""

    def rewrite(layer: Layer) -> Layer:
        if not _is_upsampling(layer):
            return layer
        (source,), (output,) = network.inputs_of(layer), network.outputs_of(layer)
        tensors.append(replace(source, name=output.name, shape=output.shape))
        rows, columns = (Sampling(size=side) for side in output.shape[2:])
        return replace(layer, op=Resize(rows, columns))

    tensors: list[Tensor] = []
    return network.rebuilt([rewrite(layer) for layer in network.layers], tensors)


def without_groups(network: Network) -> Network:
    """Fill grouped convolutions out with zeros: onnxruntime's best kernels take no groups."""

    def rewrite(layer: Layer) -> Layer:
        op = layer.op
        if not isinstance(op, Convolution) or op.groups == 1 or op.weights.shape[1] == 1:
            return layer
        filters, depth, *kernel = op.weights.shape
        weights = np.zeros((filters, op.groups, depth, *kernel), op.weights.dtype)
        weights[np.arange(filters), np.arange(filters) * op.groups // filters] = op.weights
        return replace(
            layer, op=replace(op, weights=weights.reshape(filters, -1, *kernel), groups=1)
        )

    layers = [rewrite(layer) for layer in network.layers]
    return network if all(map(is_, layers, network.layers)) else network.rebuilt(layers)


def _is_upsampling(layer: Layer) -> bool:
    return isinstance(layer.op, Convolution) and layer.op.transposed
