"""The changes of settings that are worth trying, and the choice among them."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

from tidl.graph.calibration import QuantizerSettings
from tidl.graph.network import Network
from tidl.graph.ops import Concat
from tidl.quantization.diagnosis import OUTLIERS
from tidl.quantization.results import Finding, Remedy, TensorReport, WeightReport
from tidl.quantization.structure import keeps_scale

_WORTHWHILE_DB = 2.0
_MOST_OF_THE_GAIN = 0.75
_RANGE_TITLES = {
    "mse": "Choose ranges for the least error",
    "minmax": "Choose ranges that clip nothing",
    "percentile": "Choose ranges by percentile",
}


def candidates(
    reference: Network,
    settings: QuantizerSettings,
    findings: Sequence[Finding],
    tensors: Sequence[TensorReport],
    weights: Sequence[WeightReport],
) -> Iterator[tuple[str, QuantizerSettings]]:
    """Titles and settings, the simplest and cheapest to run first."""
    yield "Calibrate on these frames", settings
    if not settings.equalize:
        yield "Equalise channels", replace(settings, equalize=True)
    if not settings.bias_correction:
        yield "Correct biases", replace(settings, bias_correction=True)
    for method, title in _RANGE_TITLES.items():
        if method != settings.ranges:
            yield title, replace(settings, ranges=method)
    if any(finding.cause == OUTLIERS for finding in findings):
        yield "Clip one value in 1,000", replace(settings, ranges="percentile", percentile=99.9)
    if not settings.float_tail:
        yield "Leave the output tail in float", replace(settings, float_tail=True)

    def keeping(layers: Sequence[str]) -> QuantizerSettings:
        return replace(settings, keep_float=tuple(dict.fromkeys([*settings.keep_float, *layers])))

    if weights and tensors and weights[0].snr_alone < (tensors[0].snr_alone or 0):
        yield f"Keep layer {weights[0].layer!r} in float", keeping([weights[0].layer])
    if tensors:
        name = tensors[0].name
        yield f"Keep tensor {name!r} in float", keeping(_layers_around(reference, name))


def _layers_around(network: Network, name: str) -> list[str]:
    """Those that must be float for a tensor never to be rounded."""
    around, onward = set(), [name]
    while layer := network.producers.get(name):
        around.add(layer.name)
        if not keeps_scale(layer):
            break
        name = layer.inputs[0]
    for carried in onward:
        for layer in network.consumers[carried]:
            around.add(layer.name)
            if keeps_scale(layer) or isinstance(layer.op, Concat):
                onward += [output for output in layer.outputs if output not in onward]
    return [layer.name for layer in network.layers if layer.name in around]


def import_flags(settings: QuantizerSettings, before: QuantizerSettings) -> tuple[str, ...]:
    """Flags that give `settings`, whether alone or after the flags that gave `before`."""
    flags = []
    for field in ("ranges", "percentile", "equalize", "bias_correction", "float_tail"):
        value, flag = getattr(settings, field), field.replace("_", "-")
        if value == getattr(before, field) == getattr(QuantizerSettings(), field):
            continue
        if isinstance(value, bool):
            flags.append(f"--{flag}" if value else f"--no-{flag}")
        else:
            flags += [f"--{flag}", str(value)]
    for name in settings.keep_float:
        flags += ["--keep-float", name]
    return tuple(flags)


def advise(remedies: Sequence[Remedy]) -> Remedy | None:
    """The earliest of the candidates that is worthwhile, and comes near the best."""
    best = max(remedy.gain for remedy in remedies)
    near = min(best - _WORTHWHILE_DB, best * _MOST_OF_THE_GAIN)
    return next((remedy for remedy in remedies if remedy.gain >= max(_WORTHWHILE_DB, near)), None)
