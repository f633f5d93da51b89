"""Finds which tensor of a quantized network stands for which of its float network."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from tidl.graph.network import Network
from tidl.graph.ops import Concat, Operation, Weighted
from tidl.graph.shapes import along
from tidl.graph.tensor import FLOAT32, Array, Tensor
from tidl.quantization.equalization import Gains, rescale_weights
from tidl.quantization.structure import channel_axes, keeps_scale, scale_owner
from tidl.quantization.weights import real_weights

# Arrays are taken for the same thing if their difference has under half of the energy.
_ALIKE = 0.5


@dataclass(frozen=True, eq=False)
class Match:
    name: str
    """The float network's tensor."""
    stored: Tensor
    gains: Array
    """From equalisation, shaped to broadcast."""

    def real(self, stored: Array) -> Array:
        return np.asarray(self.stored.dequantize(stored) / self.gains)

    def rounded(self, value: Array) -> Array:
        return self.real(self.stored.quantize(value * self.gains))


def recorded_gains(reference: Network, network: Network) -> Gains | None:
    """The gains of equalisation, if `tidl.quantize` made the network from this float one."""
    if network.calibration is None or not network.calibration.tensors:
        return None
    axes = channel_axes(reference)
    for record in network.calibration.tensors:
        if record.name not in axes:
            return None
        shape, axis = reference.tensors[record.name].shape, axes[record.name]
        stored = network.tensors.get(record.stored_as or "")
        if len(record.minima) != (1 if axis is None else shape[axis]):
            return None
        if stored is not None and stored.shape != shape:
            return None
    return {x.name: x.gains for x in network.calibration.tensors if x.gains is not None}


def match_tensors(
    reference: Network, network: Network, real: Mapping[str, Array], stored: Mapping[str, Array]
) -> list[Match]:
    """By the calibration record or else, as other tools rename tensors, by one frame's values."""
    gains = recorded_gains(reference, network)
    if gains is None or network.calibration is None:
        pairs = _pairs_by_value(reference, network, real, stored)
    else:
        pairs = {x.name: x.stored_as for x in network.calibration.tensors if x.stored_as}
    axes, matches = channel_axes(reference), []
    for name, stored_as in pairs.items():
        if (tensor := network.tensors.get(stored_as)) and tensor.scale is not None:
            factors = (gains or {}).get(name, np.ones(1, np.float32))
            matches.append(Match(name, tensor, along(factors, axes[name], len(tensor.shape))))
    return matches


def _pairs_by_value(
    reference: Network, network: Network, real: Mapping[str, Array], stored: Mapping[str, Array]
) -> dict[str, str]:
    pairs = {}
    for name, tensor in zip(reference.input_names, network.inputs, strict=True):
        readers = network.consumers[tensor.name]
        converted = tensor.scale is None and len(readers) == 1 and keeps_scale(readers[0])
        entry = network.outputs_of(readers[0])[0] if converted else tensor
        if entry.scale is not None and entry.shape == tensor.shape:
            pairs[name] = entry.name
    for stored_as, value in stored.items():
        tensor = network.tensors[stored_as]
        if tensor.scale is None or stored_as in pairs.values():
            continue
        approximation = tensor.dequantize(value)
        errors = {
            name: _relative_error(approximation, exact)
            for name, exact in real.items()
            if exact.shape == tensor.shape and exact.dtype == FLOAT32 and name not in pairs
        }
        best = min(errors, key=errors.__getitem__, default=None)
        if best is not None and errors[best] < _ALIKE:
            pairs[best] = stored_as
    return pairs


def _relative_error(approximation: Array, exact: Array) -> float:
    energy = float(np.square(exact, dtype=np.float64).sum())
    if not 0 < energy < np.inf:
        return np.inf
    return float(np.square(approximation - exact, dtype=np.float64).sum()) / energy


def is_rounded(network: Network, tensor: Tensor) -> bool:
    """Whether a byte tensor is more than a copy of bytes from before it."""
    layer = network.producers.get(tensor.name)
    if layer is None or not (keeps_scale(layer) or isinstance(layer.op, Concat)):
        return True
    sources = network.inputs_of(layer)[: None if isinstance(layer.op, Concat) else 1]
    return any(source.scale != tensor.scale for source in sources)


def rounded_weights(
    reference: Network, network: Network, matches: list[Match]
) -> dict[str, Operation]:
    """For layers of the float network, the float form of their integer weights."""
    inverse = {name: 1 / x for name, x in (recorded_gains(reference, network) or {}).items()}
    found: dict[str, Operation] = {}
    for match in matches:
        exact = reference.producers.get(scale_owner(reference, match.name))
        layer = network.producers.get(scale_owner(network, match.stored.name))
        if exact is None or layer is None or exact.name in found:
            continue
        (source, *_), (output, *_) = network.inputs_of(layer), network.outputs_of(layer)
        op, original = layer.op, exact.op
        if not isinstance(op, Weighted) or not isinstance(original, Weighted):
            continue
        if not (op.requantization and source.scale and output.scale):
            continue
        if op.weights.shape == original.weights.shape:
            gains = inverse.get(exact.inputs[0]), inverse.get(exact.outputs[0])
            real = rescale_weights(real_weights(op, source, output), *gains)
            if _relative_error(real.weights, original.weights) < _ALIKE:
                found[exact.name] = replace(original, weights=real.weights, bias=real.bias)
    return found
