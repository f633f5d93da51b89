"""`tidl.compare`: where a quantized network loses accuracy, why, and what would help."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from itertools import islice

import numpy as np

from tidl.backends.udl.binding import reference_overrides
from tidl.backends.udl.interface import UDLBundle
from tidl.graph.calibration import QuantizerSettings
from tidl.graph.errors import allocating, require
from tidl.graph.network import Network, require_network
from tidl.graph.ops import ArgMax
from tidl.graph.ops.base import Arrays
from tidl.graph.tensor import Array, Tensor
from tidl.quantization.building import build
from tidl.quantization.diagnosis import Diagnosis
from tidl.quantization.frames import checked_frames
from tidl.quantization.matching import Match, match_tensors, recorded_rescalings
from tidl.quantization.progress import tracked
from tidl.quantization.range_use import describe_tensor, limits_of, range_use
from tidl.quantization.remedies import advise, candidates, import_flags
from tidl.quantization.results import Comparison, OutputReport, Remedy, TensorReport, WeightReport
from tidl.quantization.running import outputs_of, quietly, tensors_of
from tidl.quantization.scoring import Meter, Score, decibels, joined_parts
from tidl.quantization.sensitivity import Rounding, affordable_frames, roundings, try_each
from tidl.quantization.statistics import Observations
from tidl.quantization.structure import (
    can_be_quantized,
    has_integer_weights,
    is_quantized,
    scale_owners,
)
from tidl.quantization.tasks import Verdict, choose_task
from tidl.runtime.outputs import Outputs, outputs_named

DEFAULT_LIMIT = 16
_USUAL_GOAL = QuantizerSettings.min_agreement


@allocating("this comparison")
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
        is_quantized(network),
        "the model to diagnose is not quantized; give the float one first, then the quantized one",
    )
    require(isinstance(limit, int) and limit > 0, f"the limit is {limit!r}; give 1 frame or more")
    if reference is not None:
        _require_pair(reference, network)
    chosen = islice(checked_frames(reference or network, frames), limit)
    kept = [[array.copy() for array in frame] for frame in chosen]
    require(bool(kept), "there are no frames to compare on")
    progress = progress or (lambda _: None)
    if reference is None:
        with reference_overrides(network, udl) as overrides:
            return range_use(network, kept, overrides, progress)
    with quietly():
        return _Study(reference, network, kept, udl).run(progress)


def _require_pair(reference: Network, network: Network) -> None:
    require_network(reference)
    require(
        can_be_quantized(reference),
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


def _giving(network: Network, outputs: Sequence[str], results: Iterable[str]) -> Network:
    """Its outputs, then each result."""
    return replace(network, output_names=(*outputs, *results))


class _Study:
    def __init__(
        self, reference: Network, network: Network, frames: Sequence[Arrays], udl: UDLBundle | None
    ) -> None:
        self._reference, self._network, self._frames, self._udl = reference, network, frames, udl
        self._results = _results(reference, network)
        self._parts = {name: joined_parts(reference, name) for name in self._results}
        self._observations = Observations(reference, udl)
        self._observations.add(tracked("Running in float", frames))
        self._with_results = _giving(reference, reference.output_names, self._results)
        self._exact = list(outputs_of(self._with_results, frames, udl))
        self._task = choose_task(reference, list(map(self._own_outputs, self._exact)), None)

    def run(self, progress: Callable[[int], None]) -> Comparison:
        reference, network = self._reference, self._network
        feeds = [list(map(Tensor.quantize, network.inputs, frame)) for frame in self._frames]
        given = _giving(network, _outputs(reference, network), self._results.values())
        score, verdict = self._judge(enumerate(outputs_of(given, feeds, self._udl)))
        found, reports = self._describe_tensors(feeds, progress)
        costs = sorted(self._costs(found), key=lambda cost: -cost[2])
        tensors = [replace(reports[x.name], snr_alone=snr) for x, snr, _ in costs if x.match]
        weights = [WeightReport(x.name, snr) for x, snr, _ in costs if not x.match]
        noises = [(x, noise) for x, _, noise in costs]

        is_own = recorded_rescalings(reference, network) is not None
        own = network.calibration if is_own else None
        before = own.settings if own else QuantizerSettings()
        snr, goal = decibels(score.noise_share), before.min_agreement or _USUAL_GOAL
        diagnosis = Diagnosis(reference, self._observations.tensors, own.tensors if own else ())
        facts = verdict.agreement < goal, has_integer_weights(network)
        findings = diagnosis.findings(tensors, weights, snr, noises, *facts)
        remedies: list[Remedy] = []
        for title, settings in tracked(
            "Trying remedies", candidates(reference, own, findings, noises)
        ):
            tried_score, tried = self._try(settings)
            if tried.agreement >= verdict.agreement and tried.noise < verdict.noise:
                tried_snr, flags = decibels(tried_score.noise_share), import_flags(settings, before)
                remedies.append(
                    Remedy(title, settings, flags, tried_snr, tried_snr - snr, tried.agreement)
                )
        return Comparison(
            frames=len(self._frames),
            tensors=tuple(tensors),
            findings=tuple(findings),
            snr=snr,
            outputs=tuple(
                OutputReport(k, decibels(x.noise_share)) for k, x in score.meters.items()
            ),
            weights=tuple(weights),
            remedies=tuple(sorted(remedies, key=lambda remedy: (-remedy.agreement, -remedy.gain))),
            # Calibrating on the frames that are measured flatters even a healthy network.
            advice=advise(remedies, verdict.agreement) if findings else None,
            float_layers=own.float_layers if own else (),
            agreement=verdict.agreement,
            measure=self._task.name,
        )

    def _own_outputs(self, outputs: Outputs) -> Outputs:
        names = self._reference.output_names
        return outputs_named(names)(outputs[: len(names)])

    def _judge(self, given: Iterable[tuple[int, Outputs]]) -> tuple[Score, Verdict]:
        score, frames = Score(self._parts), list(given)
        for index, outputs in frames:
            sides = (x[-len(self._parts) :] for x in (self._exact[index], outputs))
            score.add(*(dict(zip(self._parts, side, strict=True)) for side in sides))
        return score, self._task.judge((index, self._own_outputs(x)) for index, x in frames)

    def _describe_tensors(
        self, feeds: Sequence[Arrays], progress: Callable[[int], None]
    ) -> tuple[list[Rounding], dict[str, TensorReport]]:
        reference, network, udl = self._reference, self._network, self._udl
        frames = zip(
            tensors_of(reference, tracked("Measuring tensors", self._frames), udl),
            tensors_of(network, feeds, udl),
            strict=True,
        )
        tallies: list[_Tally] = []
        for index, (real, stored) in enumerate(frames):
            if index == 0:
                matches = match_tensors(reference, network, (real, stored))
                found = roundings(reference, network, matches)
                tallies = [_Tally(x.match) for x in found if x.match]
            for tally in tallies:
                tally.add(real(tally.match.name), stored(tally.match.stored.name))
            progress(1)
        seen, owners = self._observations.tensors, scale_owners(reference)
        positions = {name: position for position, name in enumerate(seen)}
        reports = {}
        for tally in tallies:
            name, by = tally.match.name, tally.match.rescaling
            ends = seen[name].minima, seen[name].maxima
            report = describe_tensor(
                replace(tally.match.stored, name=name),
                reference.producers.get(owners[name]),
                positions[name],
                (by.applied(ends[0], 0), by.applied(ends[1], 0)) if by else ends,
                tally.clipped / (tally.match.stored.size * len(feeds)),
            )
            reports[name] = replace(report, snr=decibels(tally.carried.noise_share))
        return found, reports

    def _costs(self, found: Sequence[Rounding]) -> list[tuple[Rounding, float, float]]:
        """Each with the output's signal-to-noise, and the noise as the task sees it."""
        chosen = self._task.telling_frames()[: affordable_frames(self._reference, len(found))]
        frames, trials = {index: self._frames[index] for index in chosen}, [[x] for x in found]
        judged = try_each(self._with_results, trials, frames, self._udl, self._judge)
        return [
            (rounding, decibels(score.noise_share), verdict.noise)
            for (score, verdict), rounding in zip(judged, found, strict=True)
        ]

    def _try(self, settings: QuantizerSettings) -> tuple[Score, Verdict]:
        reference = self._reference
        network = build(reference, self._observations, settings, self._udl)
        network = _giving(network, reference.output_names, _results(reference, network).values())
        return self._judge(enumerate(outputs_of(network, self._frames, self._udl)))


class _Tally:
    def __init__(self, match: Match) -> None:
        self.match, self.carried, self.clipped = match, Meter(), 0

    def add(self, real: Array, stored: Array) -> None:
        match = self.match
        self.carried.add(real, match.real(stored))
        (low, high), step = limits_of(match.stored), match.stored.scale or 0
        scaled = match.rescaled(real)
        self.clipped += int(np.count_nonzero((scaled < low - step) | (scaled > high + step)))
