"""Turns pointwise user-defined layers into tables, which need no code."""

from __future__ import annotations

import math
import warnings
from dataclasses import replace

import numpy as np

from tidl.backends.udl.instance import Instance, check_bundle, create_instances, user_layers
from tidl.backends.udl.interface import UDLBundle
from tidl.graph.errors import TidlWarning, require
from tidl.graph.network import Layer, Network, require_network
from tidl.graph.ops import Pointwise
from tidl.graph.passes.copies import is_conversion
from tidl.graph.tensor import FLOAT32, Array, Tensor

# A prime, so that a value comes up at unrelated positions whatever the tensor's shape is.
_PERIOD = 257


def tabulate_layers(network: Network, udl: UDLBundle | None) -> Network:
    """Replace each layer that `udl` declares pointwise, between 8-bit tensors, by a table."""
    require_network(network)
    check_bundle(udl)
    tabulated: dict[Layer, Layer] = {}
    absorbed: set[Layer | None] = set()
    for layer, context in user_layers(network).items():
        if udl is None or context.type not in udl.pointwise:
            continue
        inputs, outputs = network.inputs_of(layer), network.outputs_of(layer)
        require(
            len(inputs) == len(outputs) == 1 and inputs[0].shape == outputs[0].shape,
            f"layer {layer.name!r} cannot be pointwise, as its type {context.type!r} is declared: "
            "that takes one input and one output of the same shape",
        )
        # Model files put an operator of their own between a dequantization and a quantization.
        before = _conversion(network.producers.get(inputs[0].name), inputs[0])
        after = _conversion(network.only_consumer(outputs[0].name), outputs[0])
        source = network.inputs_of(before or layer)[0]
        target = network.outputs_of(after or layer)[0]
        if not (source.is_byte and target.is_byte):
            continue
        table = _table(create_instances([context], udl)[layer.name], source, target)
        if table is None:
            continue
        op = Pointwise(context.type, table=table)
        tabulated[layer] = replace(layer, op=op, inputs=(source.name,), outputs=(target.name,))
        absorbed |= {after, before if network.only_consumer(inputs[0].name) else None}
    if not tabulated:
        return network
    return network.rebuilt(tabulated.get(x, x) for x in network.layers if x not in absorbed)


def _conversion(neighbour: Layer | None, shared: Tensor) -> Layer | None:
    return neighbour if neighbour and is_conversion(neighbour) and shared.dtype == FLOAT32 else None


def _table(instance: Instance, source: Tensor, target: Tensor) -> Array | None:
    """Run the layer, at its own shape, on every value at least twice."""
    frames = math.ceil(2 * _PERIOD / source.size)
    entries = np.resize(np.arange(_PERIOD).astype(np.uint8), (frames, *source.shape))
    real = source.dequantize(source.every_value()).astype(np.float32)[entries]
    results = np.empty_like(real)
    instance.setup([source.shape], [target.shape])
    try:
        with np.errstate(all="ignore"):
            for frame in range(frames):
                instance.fill([real[frame, ...]], [results[frame, ...]])
    finally:
        instance.close()
    if np.isnan(results).any():
        value = real[np.isnan(results)][0]
        problem = f"it gives NaN for {value:g}, so it stays code instead of becoming a table"
        warnings.warn(str(instance.failure(problem)), TidlWarning, stacklevel=3)
        return None
    stored = target.quantize(results)
    table = stored.ravel()[:256].copy()
    # Vector and scalar code may differ in the last bit, and so by one step.
    if np.abs(table[entries].astype(np.int16) - stored).max() > 1:
        raise instance.failure("it is declared pointwise, but equal values gave unequal results")
    return table
