"""Finds which tensor of a quantized network stands for which of its float network."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np

from tidl.graph.calibration import TensorRecord
from tidl.graph.network import Network
from tidl.graph.ops import Concat, Operation, Weighted
from tidl.graph.tensor import FLOAT32, Array, Tensor
from tidl.quantization.equalization import Rescalings
from tidl.quantization.running import Tensors
from tidl.quantization.statistics import Rescaling
from tidl.quantization.structure import channel_axes, keeps_scale, scale_owners
from tidl.quantization.weights import real_weights, rescale_weights

# Arrays are taken for the same thing if their difference has under half of the energy.
_ALIKE = 0.5
_COMPARED_VALUES = 4096


@dataclass(frozen=True, eq=False)
class Match:
    name: str
    """The float network's tensor."""
    stored: Tensor
    axis: int | None
    rescaling: Rescaling | None

    def rescaled(self, value: Array) -> Array:
        return self.rescaling.applied(value, self.axis) if self.rescaling else value

    def real(self, stored: Array) -> Array:
        value = self.stored.dequantize(stored)
        return self.rescaling.inverse.applied(value, self.axis) if self.rescaling else value


def recorded_rescalings(reference: Network, network: Network) -> Rescalings | None:
    """Those of equalisation, if `tidl.quantize` made the network from this float one."""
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
    return rescalings_of(network.calibration.tensors)


def rescalings_of(records: Iterable[TensorRecord]) -> Rescalings:
    return {
        x.name: Rescaling(x.gains, np.zeros_like(x.gains) if x.offsets is None else x.offsets)
        for x in records
        if x.gains is not None
    }


def match_tensors(
    reference: Network, network: Network, frame: tuple[Tensors, Tensors] | None = None
) -> list[Match]:
    """By the calibration record or else, as other tools rename tensors, by one frame's values."""
    rescalings = recorded_rescalings(reference, network)
    if rescalings is not None and network.calibration is not None:
        pairs = {x.name: x.stored_as for x in network.calibration.tensors if x.stored_as}
    else:
        pairs = _pairs_by_value(reference, network, *frame) if frame else {}
    axes = channel_axes(reference)
    return [
        Match(name, tensor, axes[name], (rescalings or {}).get(name))
        for name, stored_as in pairs.items()
        if (tensor := network.tensors.get(stored_as)) and tensor.scale is not None
    ]


def _sample(value: Array) -> Array:
    return np.asarray(value.flat[:: value.size // _COMPARED_VALUES | 1])


def _pairs_by_value(
    reference: Network, network: Network, real: Tensors, stored: Tensors
) -> dict[str, str]:
    names = [*reference.input_names, *reference.producers]
    samples = {x: _sample(real(x)) for x in names if reference.tensors[x].dtype == FLOAT32}
    pairs = {}
    for name, tensor in zip(reference.input_names, network.inputs, strict=True):
        readers = network.consumers[tensor.name]
        converted = tensor.scale is None and len(readers) == 1 and keeps_scale(readers[0])
        entry = network.outputs_of(readers[0])[0] if converted else tensor
        if entry.scale is not None and entry.shape == tensor.shape:
            pairs[name] = entry.name
    for stored_as in (*network.input_names, *network.producers):
        tensor = network.tensors[stored_as]
        if tensor.scale is None or stored_as in pairs.values():
            continue
        approximation = tensor.dequantize(_sample(stored(stored_as)))
        errors = {
            name: _relative_error(approximation, exact)
            for name, exact in samples.items()
            if reference.tensors[name].shape == tensor.shape and name not in pairs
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
    """For layers of the float network, a form on floats with the same integer weights."""
    rescalings = recorded_rescalings(reference, network)
    inverses = {name: x.inverse for name, x in (rescalings or {}).items()}
    if rescalings is None:
        ours, theirs = scale_owners(reference), scale_owners(network)
        pairs = [
            (reference.producers.get(ours[x.name]), network.producers.get(theirs[x.stored.name]))
            for x in matches
        ]
    else:
        layers = {layer.name: layer for layer in network.layers}
        pairs = [(layer, layers.get(layer.name)) for layer in reference.layers]
    found: dict[str, Operation] = {}
    for exact, layer in pairs:
        if not (exact and layer and isinstance(original := exact.op, Weighted)):
            continue
        op, source, output = layer.op, network.inputs_of(layer)[0], network.outputs_of(layer)[0]
        if not (isinstance(op, Weighted) and op.is_integer) or original.is_integer:
            continue
        if op.weights.shape != original.weights.shape:
            continue
        incoming = inverses.get(exact.inputs[0]) if source.is_byte else None
        outgoing = inverses.get(exact.outputs[0]) if output.is_byte else None
        real = rescale_weights(real_weights(op, source, output), incoming, outgoing)
        if _relative_error(real.weights, original.weights) < _ALIKE:
            on_floats = replace(original, weights=real.weights, bias=real.bias)
            # A layer that goes by token rounds its inputs too.
            found[exact.name] = on_floats if source.is_byte else op
    return found
