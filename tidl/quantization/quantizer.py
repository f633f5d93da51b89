"""`tidl.quantize`: from a float network and sample frames to an int8 network."""

from __future__ import annotations

import warnings
from collections.abc import Iterable, Iterator
from operator import length_hint

from tidl.backends.udl.interface import UDLBundle
from tidl.graph.calibration import QuantizerSettings
from tidl.graph.errors import TidlWarning, allocating, require
from tidl.graph.network import Network, require_network
from tidl.graph.text import counted
from tidl.quantization.checking import Check
from tidl.quantization.frames import HeldOut, checked_frames
from tidl.quantization.precision import check_layer_names
from tidl.quantization.progress import tracked
from tidl.quantization.running import quietly
from tidl.quantization.statistics import Observations
from tidl.quantization.structure import can_be_quantized, has_integers
from tidl.quantization.tasks import Metric
from tidl.quantization.weights import require_finite_weights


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
    min_agreement: float = QuantizerSettings.min_agreement,
    metric: Metric | None = None,
    portable: bool = False,
) -> Network:
    """An int8 network that takes and gives what the float `network` does.

    The result is checked on frames that were held out. Its `calibration` tells what was reached,
    and a missed goal is a TidlWarning.

    Args:
        frames: Arrays, or tuples of them for several inputs. They are read once, and only a
            bounded sample is kept. They may differ in size on open axes, which stay open.
        ranges: "mse" for the least error, "minmax" to clip nothing, or "percentile".
        percentile: The percentage of the values that "percentile" keeps at either end.
        equalize: Even out channels between layers.
        bias_correction: Remove the mean error of rounded weights.
        float_tail: Leave the last layers in float where they would mix unlike scales.
        keep_float: More layers to leave in float.
        udl: Runs user-defined layers during calibration.
        min_agreement: Layers move to float until the result agrees this well with `network`.
        metric: `metric(float_outputs, outputs)` replaces the measure of agreement for a frame.
        portable: Keep to what QDQ ONNX and full-integer TFLite can say.
    """
    kept = (keep_float,) if isinstance(keep_float, str) else tuple(keep_float)
    switches = bool(equalize), bool(bias_correction), bool(float_tail)
    settings = QuantizerSettings(ranges, percentile, *switches, kept, min_agreement, bool(portable))
    require_network(network)
    require(
        can_be_quantized(network),
        "the network is already quantized; give the float model that it was made from",
    )
    require(
        metric is None or callable(metric),
        f"metric is {metric!r}; give a function of the float outputs and the quantized ones",
    )
    check_layer_names(network, kept)
    require_finite_weights(network)
    with quietly(), allocating("quantizing this network"):
        observations, held = Observations(network, udl), HeldOut(network)
        checked = checked_frames(network, frames, any_size=True)
        observations.add(held.others(tracked("Calibrating", checked, length_hint(frames))))
        require(
            observations.frames > 0,
            "there are no frames to calibrate on; give at least one, and better 100",
        )
        check = Check(network, observations, held, metric, udl)
        result = check.best(settings)
    for doubt in _doubts(result, observations, check.task.fewest_frames):
        warnings.warn(doubt, TidlWarning, stacklevel=2)
    return result


def _doubts(network: Network, observations: Observations, fewest: int) -> Iterator[str]:
    record = network.calibration
    assert record is not None
    frames, settings = counted(record.frames, "frame"), record.settings
    for name in network.input_names:
        seen = observations.tensors.get(name)
        if seen is not None and (seen.minima == seen.maxima).all():
            yield (
                f"input {name!r} never varies in the {record.frames} calibration frame(s), "
                "so the ranges are guesses; calibrate on frames like those that the model will see"
            )
    if record.moved_layers and not has_integers(network):
        yield (
            f"every layer had to stay in float to agree by {settings.min_agreement:.2%}, so the "
            "network is no faster; try a lower min_agreement, or more varied frames"
        )
    reached = f"it agrees with the float model by {record.agreement:.1%} ({record.measure})"
    if not record.checked_frames:
        yield (
            f"too few frames to judge the quantized network by: on the {frames} that calibrated "
            f"it, {reached}; give at least {2 * fewest}, and better 100"
        )
    elif record.agreement is not None and record.agreement < settings.min_agreement:
        remedy = "portable=False, or keep_float" if settings.portable else "more varied frames"
        yield (
            f"the quantized network misses its goal of {settings.min_agreement:.1%}: {reached}; "
            f"try {remedy}, and see tidl.compare for the cause"
        )
