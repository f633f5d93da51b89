"""`tidl.compare`: where a quantized network loses accuracy, why, and what would help."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import islice

from tidl.backends.udl.binding import reference_overrides
from tidl.backends.udl.interface import UDLBundle
from tidl.graph.calibration import QuantizerSettings
from tidl.graph.errors import TidlWarning, require
from tidl.graph.evaluate import LayerFunction, walk
from tidl.graph.network import Network, require_network
from tidl.graph.ops import ArgMax
from tidl.graph.ops.base import Arrays
from tidl.graph.tensor import Array
from tidl.quantization.diagnosis import Diagnosis
from tidl.quantization.frames import checked_frames
from tidl.quantization.matching import (
    is_rounded,
    match_tensors,
    recorded_gains,
    rounded_weights,
)
from tidl.quantization.quantizer import quantize_observed
from tidl.quantization.range_use import describe_tensor, range_use
from tidl.quantization.remedies import advise, candidates, import_flags
from tidl.quantization.results import Comparison, OutputReport, Remedy, TensorReport, WeightReport
from tidl.quantization.scoring import Score, decibels, joined_parts
from tidl.quantization.sensitivity import Sensitivity, TensorTally
from tidl.quantization.statistics import observe
from tidl.quantization.structure import scale_owner
from tidl.runtime.session import Session

DEFAULT_LIMIT = 16
Overrides = Mapping[str, LayerFunction]


def compare(
    reference: Network | None,
    network: Network,
    frames: Iterable[object],
    *,
    limit: int = DEFAULT_LIMIT,
    udl: UDLBundle | None = None,
    progress: Callable[[int], None] | None = None,
) -> Comparison:
    """Diagnose the quantized `network` against its float `reference`, on the first `limit` frames.

    Frames are as the float network takes them. With None for `reference`, as for a TI network,
    they are as `network` takes them, and the result covers only clipping and unused range.
    `progress` is called with 1 after each frame.
    """
    require_network(network)
    require(
        any(tensor.scale for tensor in network.tensors.values()),
        "the model to diagnose is not quantized; give the float one first, then the quantized one",
    )
    require(isinstance(limit, int) and limit > 0, f"the limit is {limit!r}; give 1 frame or more")
    if reference is not None:
        _require_pair(reference, network)
    chosen = islice(checked_frames(reference or network, frames), limit)
    kept = [[array.copy() for array in frame] for frame in chosen]
    require(bool(kept), "there are no frames to compare on")
    progress = progress or (lambda _: None)
    with reference_overrides(network, udl) as overrides:
        if reference is None:
            return range_use(network, kept, overrides, progress)
        with reference_overrides(reference, udl) as float_overrides:
            study = _Study(reference, float_overrides, network, overrides, kept, udl)
            return study.run(udl, progress)


def _require_pair(reference: Network, network: Network) -> None:
    require_network(reference)
    require(
        not any(tensor.scale for tensor in reference.tensors.values()),
        "the reference is quantized; give the float model first, then the quantized one",
    )
    for side, ours, theirs in (
        ("inputs", reference.inputs, network.inputs),
        ("outputs", reference.outputs, [network.tensors[x] for x in _outputs(reference, network)]),
    ):
        shapes = [[tensor.shape for tensor in tensors] for tensors in (ours, theirs)]
        require(
            shapes[0] == shapes[1],
            f"the two models do not belong together: the float one's {side} are {shapes[0]}, "
            f"and the quantized one's are {shapes[1]}",
        )


def _outputs(reference: Network, network: Network) -> Sequence[str]:
    """The network's outputs in the order of the reference's."""
    same = set(reference.output_names) == set(network.output_names)
    return reference.output_names if same else network.output_names


def _results(reference: Network, network: Network) -> dict[str, str]:
    """The tensors to score in either network. Class numbers have no distance: scores stand in."""
    results = {}
    for name, other in zip(reference.output_names, _outputs(reference, network), strict=True):
        layers = reference.producers.get(name), network.producers.get(other)
        if layers[0] and layers[1] and all(x and isinstance(x.op, ArgMax) for x in layers):
            ours, theirs = reference.inputs_of(layers[0])[0], network.inputs_of(layers[1])[0]
            if ours.shape == theirs.shape:
                name, other = ours.name, theirs.name
        results[name] = other
    return results


class _Study:
    def __init__(
        self,
        reference: Network,
        float_overrides: Overrides,
        network: Network,
        overrides: Overrides,
        frames: Sequence[Arrays],
        udl: UDLBundle | None,
    ) -> None:
        self._reference, self._float_overrides = reference, float_overrides
        self._network, self._overrides, self._frames = network, overrides, frames
        self._results = _results(reference, network)
        self._parts = {name: joined_parts(reference, name) for name in self._results}
        self._observations = observe(reference, frames, udl)
        self._exact: list[dict[str, Array]] = []

    def run(self, udl: UDLBundle | None, progress: Callable[[int], None]) -> Comparison:
        reference, network = self._reference, self._network
        score, costs = self._measure(progress)
        tensors = sorted(map(self._report, costs.tensors), key=lambda x: x.snr_alone or 0)
        weights = [WeightReport(name, cost.snr) for name, cost in costs.weights.items()]
        weights.sort(key=lambda x: x.snr_alone)
        own = network.calibration if recorded_gains(reference, network) is not None else None
        diagnosis = Diagnosis(reference, self._observations.tensors, own.tensors if own else ())
        findings = diagnosis.findings(tensors, weights, score.snr)
        remedies: list[Remedy] = []
        before = own.settings if own else QuantizerSettings()
        for title, settings in candidates(reference, before, findings, tensors, weights):
            snr = self._try(settings, udl)
            title = title if own else f"Quantize with tidl; {title[0].lower()}{title[1:]}"
            flags = import_flags(settings, before)
            remedies.append(Remedy(title, settings, flags, snr, snr - score.snr))
        return Comparison(
            frames=len(self._frames),
            tensors=tuple(tensors),
            findings=tuple(findings),
            snr=score.snr,
            outputs=tuple(
                OutputReport(k, decibels(x.noise_share)) for k, x in score.meters.items()
            ),
            weights=tuple(weights),
            remedies=tuple(sorted(remedies, key=lambda remedy: -remedy.gain)),
            # Calibrating on the frames that are measured flatters even a healthy network.
            advice=advise(remedies) if findings else None,
            float_layers=own.float_layers if own else (),
        )

    def _measure(self, progress: Callable[[int], None]) -> tuple[Score, Sensitivity]:
        reference, network = self._reference, self._network
        score, costs = Score(self._parts), None
        for frame in self._frames:
            real = dict(walk(reference, frame, self._float_overrides))
            feed = [x.quantize(array) for x, array in zip(network.inputs, frame, strict=True)]
            stored = dict(walk(network, feed, self._overrides))
            if costs is None:
                matches = match_tensors(reference, network, real, stored)
                weights = rounded_weights(reference, network, matches)
                rounded = [match for match in matches if is_rounded(network, match.stored)]
                costs = Sensitivity(reference, self._float_overrides, self._parts, rounded, weights)
            real.update(reference.constants)
            stored.update(network.constants)
            self._exact.append({name: real[name] for name in self._results})
            score.add(
                real,
                {k: network.tensors[x].dequantize(stored[x]) for k, x in self._results.items()},
            )
            costs.add(real, stored)
            progress(1)
        assert costs is not None
        return score, costs

    def _report(self, tally: TensorTally) -> TensorReport:
        match, names = tally.match, list(self._observations.tensors)
        seen, gains = self._observations.tensors[match.name], match.gains.ravel()
        owner = self._reference.producers.get(scale_owner(self._reference, match.name))
        report = describe_tensor(
            replace(match.stored, name=match.name),
            owner,
            names.index(match.name),
            (seen.minima * gains, seen.maxima * gains),
            tally.clipped / (match.stored.size * len(self._frames)),
        )
        return replace(report, snr=decibels(tally.carried.noise_share), snr_alone=tally.alone.snr)

    def _try(self, settings: QuantizerSettings, udl: UDLBundle | None) -> float:
        network = quantize_observed(self._reference, self._observations, settings, udl)
        results = list(self._results)
        network = replace(network, output_names=tuple(results))
        score = Score(self._parts)
        with warnings.catch_warnings():
            # That a trial's float layers are slow is no news.
            warnings.simplefilter("ignore", TidlWarning)
            with Session(network, devices=1, udl=udl) as session:
                for frame, exact in zip(self._frames, self._exact, strict=True):
                    outputs = zip(network.outputs, session.run(tuple(frame)), strict=True)
                    real = (tensor.dequantize(value) for tensor, value in outputs)
                    score.add(exact, dict(zip(results, real, strict=True)))
        return score.snr
