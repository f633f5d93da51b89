"""`tidl.quantize`: from a float network and sample frames to an int8 network."""

from __future__ import annotations

import warnings
from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from tidl.backends.udl.interface import UDLBundle
from tidl.backends.udl.tables import tabulate_layers
from tidl.graph.calibration import Calibration, QuantizerSettings, TensorRecord
from tidl.graph.errors import TidlWarning, require
from tidl.graph.network import Network, require_network
from tidl.graph.ops import Weighted
from tidl.graph.passes.integer_rules import add_integer_rules
from tidl.graph.passes.pipeline import simplify
from tidl.graph.shapes import along
from tidl.quantization.conversion import Conversion
from tidl.quantization.equalization import equalizing_gains, rescale_channels
from tidl.quantization.frames import checked_frames
from tidl.quantization.grids import Grids
from tidl.quantization.normalization import convolve_normalizations
from tidl.quantization.precision import check_layer_names, choose_precision, tail_layers
from tidl.quantization.statistics import Observations, observe


def quantize(
    network: Network,
    frames: Iterable[object],
    *,
    ranges: str = QuantizerSettings.ranges,
    percentile: float = QuantizerSettings.percentile,
    equalize: bool = True,
    bias_correction: bool = True,
    float_tail: bool = True,
    keep_float: Iterable[str] = (),
    udl: UDLBundle | None = None,
) -> Network:
    """An int8 network that takes and gives what the float `network` does.

    `frames` yields arrays, or tuples of arrays for several inputs. It is read once, and no frame
    is kept. They may differ in size on the network's open axes, which stay open.

    `ranges` is "mse" for the least error, "minmax" to clip nothing, or "percentile" to keep
    `percentile` percent of the values at either end. `equalize` evens out channels between layers.
    `bias_correction` removes the mean error of rounded weights. `float_tail` leaves the last layers
    in float where they would mix unlike scales, and `keep_float` names more such layers.
    """
    kept = (keep_float,) if isinstance(keep_float, str) else tuple(keep_float)
    settings = QuantizerSettings(
        ranges, percentile, bool(equalize), bool(bias_correction), bool(float_tail), kept
    )
    require_network(network)
    require(
        all(tensor.scale is None for tensor in network.tensors.values()),
        "the network is already quantized; give the float model that it was made from",
    )
    check_layer_names(network, kept)
    for layer in network.layers:
        require(
            not isinstance(layer.op, Weighted)
            or bool(np.isfinite(layer.op.weights).all() and np.isfinite(layer.op.bias).all()),
            f"layer {layer.name!r} has infinity or NaN in its weights or bias; export it again",
        )
    observations = observe(network, checked_frames(network, frames, any_size=True), udl)
    _warn_of_empty_ranges(network, observations)
    return quantize_observed(network, observations, settings, udl)


def quantize_observed(
    network: Network, observations: Observations, settings: QuantizerSettings, udl: UDLBundle | None
) -> Network:
    network = convolve_normalizations(network, {*settings.keep_float, *tail_layers(network)})
    seen = {name: x for name, x in observations.tensors.items() if name in network.tensors}
    precision = choose_precision(network, seen, settings)
    gains = equalizing_gains(network, seen) if settings.equalize else {}
    means = {}
    for layer in network.layers:
        name = layer.inputs[0]
        if settings.bias_correction and isinstance(layer.op, Weighted) and name in seen:
            mean = seen[name].mean
            means[name] = mean * (
                along(gains[name], seen[name].axis, mean.ndim) if name in gains else 1
            )

    balanced = rescale_channels(network, gains)
    grids = Grids(balanced, seen, gains, precision, settings)
    conversion = Conversion(balanced, precision, grids, means)
    result = tabulate_layers(simplify(add_integer_rules(conversion.network), exact=True), udl)

    stored = {name: x.name for name, x in conversion.bytes.items() if x.name in result.tensors}
    records = tuple(
        TensorRecord(
            name, stored.get(name), x.minima, x.maxima, x.distribution().bulk, gains.get(name)
        )
        for name, x in seen.items()
    )
    in_float = tuple(
        layer.name
        for layer in result.layers
        if layer.name in precision.float_layers and not result.tensors[layer.outputs[0]].scale
    )
    return replace(
        result, calibration=Calibration(observations.frames, settings, records, in_float)
    )


def _warn_of_empty_ranges(network: Network, observations: Observations) -> None:
    for name in network.input_names:
        seen = observations.tensors.get(name)
        if seen is not None and (seen.minima == seen.maxima).all():
            warnings.warn(
                f"input {name!r} never varies in the {observations.frames} calibration frame(s), "
                "so the ranges are guesses; calibrate on frames like those that the model will see",
                TidlWarning,
                stacklevel=3,
            )
