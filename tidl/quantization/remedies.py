"""The changes of settings that are worth trying, and the choice among them."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import asdict, replace
from itertools import islice

from tidl.graph.calibration import Calibration, QuantizerSettings
from tidl.graph.network import Network
from tidl.quantization.diagnosis import OUTLIERS, Noises
from tidl.quantization.repair import layers_behind, steps_to_float
from tidl.quantization.results import Finding, Remedy

_WORTHWHILE_DB = 2.0
_MOST_OF_THE_GAIN = 0.75
_WORTHWHILE_AGREEMENT = 0.02
# Of ever larger sets of layers in float, those that are tried.
_TRIED_STEPS = (1, 3, 7)
_RANGE_TITLES = {
    "mse": "Choose ranges for the least error",
    "minmax": "Choose ranges that clip nothing",
    "percentile": "Choose ranges by percentile",
}


def candidates(
    reference: Network, own: Calibration | None, findings: Sequence[Finding], noises: Noises
) -> list[tuple[str, QuantizerSettings]]:
    """Titles and settings, the simplest and cheapest to run first. `noises` is in order."""
    if own is None or own.agreement is None:
        settings = own.settings if own else QuantizerSettings()
        # What this network's roundings cost says nothing of today's quantizer.
        others = _other_settings(settings, findings)
        return [(f"Quantize with tidl; {x[0].lower()}{x[1:]}", each) for x, each in others]
    found = list(_other_settings(own.settings, findings))
    for title, layers in _float_layers(reference, own, noises):
        kept = dict.fromkeys([*own.settings.keep_float, *own.moved_layers, *layers])
        more = replace(own.settings, keep_float=tuple(kept))
        if all(more != earlier for _, earlier in found):
            found.append((title, more))
    return found


def _other_settings(
    settings: QuantizerSettings, findings: Sequence[Finding]
) -> Iterator[tuple[str, QuantizerSettings]]:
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
    if settings.portable:
        yield "Give up portability for scales by channel", replace(settings, portable=False)


def _float_layers(
    reference: Network, own: Calibration, noises: Noises
) -> Iterator[tuple[str, Sequence[str]]]:
    first_tensor = [rounding for rounding, _ in noises if rounding.match][:1]
    for rounding in [x for x, _ in noises[:1] if not x.match] + first_tensor:
        title = f"Keep {'tensor' if rounding.match else 'layer'} {rounding.name!r} in float"
        yield title, layers_behind(reference, rounding, own.settings.portable)
    alone = [([rounding], noise) for rounding, noise in noises]
    steps = steps_to_float(reference, own.settings, set(own.float_layers), alone)
    for index, layers in enumerate(islice(steps, max(_TRIED_STEPS) + 1)):
        if index in _TRIED_STEPS:
            yield f"Keep the {len(layers)} costliest layers in float", layers


def import_flags(settings: QuantizerSettings, before: QuantizerSettings) -> tuple[str, ...]:
    """Flags that give `settings`, whether alone or after the flags that gave `before`."""
    flags = []
    for field, value in asdict(settings).items():
        flag = field.replace("_", "-")
        if field == "keep_float":
            continue
        if value == getattr(before, field) == getattr(QuantizerSettings(), field):
            continue
        if isinstance(value, bool):
            flags.append(f"--{flag}" if value else f"--no-{flag}")
        else:
            flags += [f"--{flag}", str(value)]
    for name in settings.keep_float:
        flags += ["--keep-float", name]
    return tuple(flags)


def advise(remedies: Sequence[Remedy], agreement: float) -> Remedy | None:
    """The earliest of the candidates that is worthwhile, and comes near the best."""
    most = max((remedy.agreement - agreement for remedy in remedies), default=0)
    if most >= _WORTHWHILE_AGREEMENT:
        least = agreement + max(most * _MOST_OF_THE_GAIN, most - 2 * _WORTHWHILE_AGREEMENT)
        return next(remedy for remedy in remedies if remedy.agreement >= least)
    best = max((remedy.gain for remedy in remedies), default=0)
    near = min(best - _WORTHWHILE_DB, best * _MOST_OF_THE_GAIN)
    return next((remedy for remedy in remedies if remedy.gain >= max(_WORTHWHILE_DB, near)), None)
