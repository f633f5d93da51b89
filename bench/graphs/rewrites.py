"""Changes to a network that may make a peer faster. tidl always runs the original."""

from __future__ import annotations

from dataclasses import replace
from operator import is_

import numpy as np

from tidl.formats.writing.plain import ungrouped
from tidl.formats.writing.rules import stored_bounds
from tidl.graph.fixed_point import Requantization
from tidl.graph.network import Layer, Network
from tidl.graph.ops import (
    ArgMax,
    Concat,
    Convolution,
    Elementwise,
    Reduce,
    Resize,
    Sampling,
    Weighted,
)
from tidl.graph.passes.integer_rules import integer_rule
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
        return replace(layer, op=ungrouped(op))

    layers = [rewrite(layer) for layer in network.layers]
    return network if all(map(is_, layers, network.layers)) else network.rebuilt(layers)


def by_scales(network: Network) -> Network:
    """Sums, means and joins as their scales say. TI's coarser gains would take more layers."""

    def rewrite(layer: Layer) -> Layer:
        op = layer.op
        if isinstance(op, Elementwise | Reduce) and op.requantization:
            inputs, outputs = network.inputs_of(layer), network.outputs_of(layer)
            exact = integer_rule(
                Elementwise(op.function)
                if isinstance(op, Elementwise)
                else replace(op, gain=1, requantization=None),
                inputs,
                outputs,
            )
            rule = replace(exact.requantization, clamp=stored_bounds(op, outputs[0]))
            op = replace(exact, requantization=rule)
        return replace(layer, op=Concat(op.axis) if isinstance(op, Concat) else op)

    return network.rebuilt(map(rewrite, network.layers))


def as_converters_leave_it(network: Network) -> Network:
    """Of a restated network: a layer with weights that feeds only a concat takes its scale, and an
    argmax's result stays int64."""
    layers, tensors = [], []
    for layer in network.layers:
        op, (output, *_) = layer.op, network.outputs_of(layer)
        reader, rule = network.only_consumer(output.name), getattr(op, "requantization", None)
        joined = network.outputs_of(reader)[0] if reader and isinstance(reader.op, Concat) else None
        if isinstance(op, Weighted) and rule and joined and joined.scale:
            tensors.append(replace(joined, name=output.name, shape=output.shape))
            has_relu = rule.clamp[0] == output.zero_point
            clamp = (joined.zero_point if has_relu else joined.limits[0], joined.limits[1])
            rule = Requantization.float32(rule.gains * output.scale / joined.scale, clamp)
            layer = replace(layer, op=replace(op, requantization=rule))
        elif isinstance(op, ArgMax) and not network.consumers[output.name]:
            tensors.append(replace(output, dtype=np.dtype(np.int64)))
        layers.append(layer)
    return network.rebuilt(layers, tensors)


def _is_upsampling(layer: Layer) -> bool:
    return isinstance(layer.op, Convolution) and layer.op.transposed
