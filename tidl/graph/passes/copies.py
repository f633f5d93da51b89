"""Removes layers that change nothing."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from tidl.graph.network import Layer, Network
from tidl.graph.ops import Pointwise, Reshape, Transpose
from tidl.graph.passes.pruning import pruned
from tidl.graph.sizes.formula import form


def is_conversion(layer: Layer) -> bool:
    """Whether a layer only quantizes, dequantizes or requantizes."""
    op = layer.op
    return isinstance(op, Pointwise) and op.function == "identity" and op.table is None


def merge_rearrangements(network: Network) -> Network:
    """Two reshapes in a row become one, and so do two transposes."""
    latest: dict[str, Layer] = {}
    layers = []
    for layer in network.layers:
        before = latest.get(layer.inputs[0])
        if before and isinstance(layer.op, Reshape) and isinstance(before.op, Reshape):
            op = before.op if layer.op.shape is None else layer.op
            layer = replace(layer, op=op, inputs=before.inputs)
        elif before and isinstance(layer.op, Transpose) and isinstance(before.op, Transpose):
            order = tuple(before.op.order[axis] for axis in layer.op.order)
            layer = replace(layer, op=Transpose(order), inputs=before.inputs)
        latest[layer.outputs[0]] = layer
        layers.append(layer)
    return pruned(network, layers)


def drop_copies(network: Network) -> Network:
    """Of two names for the same values, the later stays, unless the earlier is an edge's."""
    fixed = {*network.input_names, *network.output_names, *network.constants}
    originals: dict[str, str] = {}
    names: dict[str, str] = {}
    layers = []
    for layer in network.layers:
        if _is_copy(network, layer):
            original, copy = originals.get(layer.inputs[0], layer.inputs[0]), layer.outputs[0]
            is_fixed = names.get(original, original) in fixed
            if not (is_fixed and copy in fixed):
                originals[copy] = original
                if not is_fixed:
                    names[original] = copy
                continue
        layers.append(layer)
    names.update({copy: names.get(original, original) for copy, original in originals.items()})
    return network.rebuilt(rewired(layer, names) for layer in layers)


def rewired(layer: Layer, names: Mapping[str, str]) -> Layer:
    """The layer with other names for some of its tensors."""
    inputs = tuple([names.get(x, x) for x in layer.inputs])
    outputs = tuple([names.get(x, x) for x in layer.outputs])
    if (inputs, outputs) == (layer.inputs, layer.outputs):
        return layer
    return replace(layer, inputs=inputs, outputs=outputs)


def _is_copy(network: Network, layer: Layer) -> bool:
    source, output = network.tensors[layer.inputs[0]], network.tensors[layer.outputs[0]]
    if (source.shape, source.encoding) != (output.shape, output.encoding):
        return False
    if form(source.shape) != form(output.shape):
        return False
    if isinstance(layer.op, Transpose):
        return layer.op.order == tuple(range(len(source.shape)))
    # Only a scale so large that real values overflow can make a conversion change a byte.
    if is_conversion(layer) and (source.scale or 1) < 1e36:
        return True
    if isinstance(layer.op, Pointwise) and source.is_byte:
        return np.array_equal(layer.op.tabulate(source, output), source.every_value())
    return isinstance(layer.op, Reshape) or is_conversion(layer)
