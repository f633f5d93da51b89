"""One int8 network from a float one, what its tensors held, and settings."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from tidl.backends.udl.interface import UDLBundle
from tidl.backends.udl.tables import tabulate_layers
from tidl.graph.calibration import Calibration, QuantizerSettings, TensorRecord
from tidl.graph.network import Network
from tidl.graph.ops import Weighted
from tidl.graph.passes.integer_rules import add_integer_rules
from tidl.graph.passes.pipeline import simplify
from tidl.quantization.conversion import Conversion
from tidl.quantization.equalization import Gates
from tidl.quantization.gates import open_gates
from tidl.quantization.normalization import convolve_normalizations
from tidl.quantization.precision import choose_precision
from tidl.quantization.statistics import Observations, Seen
from tidl.quantization.structure import norm_layers, tail_layers
from tidl.quantization.times import float_share
from tidl.quantization.wide import beside_norms

# The share of a channel's values that may be spikes, which falls to none between these depths.
_SPIKES, _EARLY_DEPTHS = 0.005, (0.1, 0.3)


def build(
    network: Network,
    observations: Observations,
    settings: QuantizerSettings,
    udl: UDLBundle | None,
    clips_spikes: bool = False,
) -> Network:
    norms = norm_layers(network)
    beside = beside_norms(network, norms) if settings.portable else set()
    spared = {*settings.keep_float, *tail_layers(network), *norms, *beside}
    network = convolve_normalizations(network, spared)
    seen = {name: x for name, x in observations.tensors.items() if name in network.tensors}
    held, gates = _without_early_spikes(network, seen) if clips_spikes else seen, Gates({}, {})
    if settings.portable and settings.equalize:
        network, held, gates = open_gates(network, held, spared)
    precision = choose_precision(network, held, settings, norms | beside)
    conversion = Conversion(network, held, precision, settings, gates)
    result = tabulate_layers(simplify(add_integer_rules(conversion.network), exact=True), udl)

    stored = {name: x.name for name, x in conversion.bytes.items() if x.name in result.tensors}
    records = tuple(
        TensorRecord(
            name,
            stored.get(name),
            x.minima.copy(),
            x.maxima.copy(),
            x.distribution().bulk,
            *conversion.rescalings.get(name, ()),
        )
        for name, x in seen.items()
    )
    in_float = tuple(
        layer.name
        for layer in result.layers
        if layer.name in precision.float_layers
        and not result.tensors[layer.outputs[0]].scale
        and not (isinstance(layer.op, Weighted) and layer.op.is_integer)
    )
    share = float_share(result, set(in_float))
    record = Calibration(observations.frames, settings, records, in_float, float_share=share)
    return replace(result, calibration=record)


def _without_early_spikes(network: Network, seen: Seen) -> Seen:
    """An edge detector's faint answers may tell a model more than the height of its rare peaks."""
    return {
        name: x.without_spikes(float(np.interp(x.depth, _EARLY_DEPTHS, (_SPIKES, 0))))
        if 0 < x.depth < _EARLY_DEPTHS[1]
        else x
        for name, x in seen.items()
    }
