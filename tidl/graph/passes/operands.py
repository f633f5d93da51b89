"""Gives scales to the byte inputs and float constants that quantized layers read."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from tidl.graph.network import Network, unused_name
from tidl.graph.ops import Elementwise, MaxPool, Movement, Reshape
from tidl.graph.tensor import FLOAT32, UINT8, Array, Tensor

# In output steps. Below one, rounding the result leaves it within one step of the exact one.
_LARGEST_ERROR = 0.9


def adopt_input_scales(network: Network) -> Network:
    """A byte input that is only ever moved, and then given one scale, has it from the start."""
    scaled: list[Tensor] = []
    for start in network.inputs:
        if not start.is_byte or start.scale is not None:
            continue
        unscaled, only_moved = [start], True
        ends: list[Tensor] = []
        for tensor in unscaled:
            for layer in network.consumers[tensor.name]:
                if not isinstance(layer.op, Movement | MaxPool) or tensor.name in layer.inputs[1:]:
                    only_moved = False
                    continue
                for output in network.outputs_of(layer):
                    is_end = isinstance(layer.op, Reshape) and output.scale is not None
                    (ends if is_end else unscaled).append(output)
        if only_moved and len({end.encoding for end in ends}) == 1:
            scaled += [replace(ends[0], name=t.name, shape=t.shape) for t in unscaled]
    return network.rebuilt(network.layers, scaled)


def quantize_operands(network: Network) -> Network:
    """A float constant of a sum, product or PReLU of bytes becomes bytes, if that costs no step."""
    taken = set(network.tensors)
    layers, tensors, constants = [], [], {}
    for layer in network.layers:
        op, inputs, output = layer.op, network.inputs_of(layer), network.outputs_of(layer)[0]
        floats = [t for t in inputs if t.dtype == FLOAT32 and t.name in network.fixed]
        scaled = [t for t in inputs if t.scale is not None]
        if isinstance(op, Elementwise) and (len(inputs), len(floats), len(scaled)) == (2, 1, 1):
            values = network.constants[floats[0].name]
            encoded = _encoding(floats[0], values)
            if encoded and _is_harmless(op.function, values, encoded, scaled[0], output):
                tensors.append(replace(encoded, name=unused_name(encoded.name, taken)))
                constants[tensors[-1].name] = encoded.quantize(values)
                names = (tensors[-1].name if t is floats[0] else t.name for t in inputs)
                layer = replace(layer, inputs=tuple(names))
        layers.append(layer)
    return network.rebuilt(layers, tensors, constants)


def _encoding(tensor: Tensor, values: Array) -> Tensor | None:
    low, high = min(float(values.min()), 0.0), max(float(values.max()), 0.0)
    if not 1e-30 < high - low < 1e30:
        return None
    scale = float(np.float32((high - low) / 255))
    return Tensor(f"{tensor.name}/quantized", tensor.shape, UINT8, scale, round(-low / scale))


def _is_harmless(
    function: str, values: Array, encoded: Tensor, other: Tensor, output: Tensor
) -> bool:
    lowest, highest = other.dequantize(other.limits).tolist()
    leverage = {"add": 1, "subtract": 1, "multiply": max(-lowest, highest), "prelu": -lowest}
    if function not in leverage or output.scale is None:
        return False
    error = float(np.abs(encoded.dequantize(encoded.quantize(values)) - values).max())
    return bool(error * leverage[function] <= _LARGEST_ERROR * output.scale)
