"""Checks a quantized network against its float one, and mends it until it holds."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from tidl.backends.udl.interface import UDLBundle
from tidl.graph.calibration import QuantizerSettings
from tidl.graph.network import Network
from tidl.graph.text import counted
from tidl.quantization.building import build
from tidl.quantization.frames import HeldOut
from tidl.quantization.matching import match_tensors
from tidl.quantization.progress import tracked
from tidl.quantization.repair import any_step_holds, steps_to_float
from tidl.quantization.running import outputs_of
from tidl.quantization.sensitivity import affordable_frames, roundings, try_each
from tidl.quantization.statistics import Observations
from tidl.quantization.tasks import Metric, choose_task

# Past this many roundings, neighbours are tried together.
_MOST_TRIALS = 128
# With too few frames, a loss up to so many times the allowed one may be chance.
_DOUBT = 4


class _Mend(NamedTuple):
    moved: tuple[str, ...] = ()
    clips_spikes: bool = False


class _Attempt(NamedTuple):
    network: Network
    agreement: float
    mend: _Mend


class Check:
    """The result is calibrated on every frame. It is judged by a twin that never saw the held ones,
    and by itself, and the worse counts."""

    def __init__(
        self,
        network: Network,
        observations: Observations,
        held: HeldOut,
        metric: Metric | None,
        udl: UDLBundle | None,
    ) -> None:
        self._network, self._udl = network, udl
        self._frames = held.frames or [held.first]
        exact = outputs_of(network, tracked("Running in float", self._frames), udl)
        self.task = choose_task(network, list(exact), metric)
        self.has_enough_frames = len(held.frames) >= self.task.fewest_frames
        self._calibrations = [observations]
        if self.has_enough_frames:
            self._calibrations.insert(0, observations.copy())
        observations.add(tracked("Calibrating on the held frames", held.frames))

    def best(self, settings: QuantizerSettings) -> Network:
        goal = settings.min_agreement
        goal = goal if self.has_enough_frames else 1 - _DOUBT * (1 - goal)
        tried = [self._attempt(settings, _Mend(), goal)]
        if tried[0].agreement < goal:
            steps = self._steps(settings, tried[0].network)

            def holds(index: int) -> bool:
                tried.append(self._attempt(settings, steps[index], goal))
                return tried[-1].agreement >= goal

            if not any_step_holds(len(steps), holds):
                nearest = max(tried, key=lambda attempt: attempt.agreement)
                tried, goal = [self._attempt(settings, nearest.mend, -np.inf)], -np.inf
        holding = (attempt for attempt in tried if attempt.agreement >= goal)
        network, agreement, mend = min(holding, key=lambda attempt: len(attempt.mend.moved))
        assert network.calibration is not None
        record = replace(
            network.calibration,
            settings=settings,
            agreement=round(agreement, 4),
            measure=self.task.name,
            checked_frames=len(self._frames) * self.has_enough_frames,
            moved_layers=mend.moved,
        )
        return replace(network, calibration=record)

    def _attempt(self, settings: QuantizerSettings, mend: _Mend, goal: float) -> _Attempt:
        """One that misses the goal may be the twin."""
        moved = mend.moved
        settings, agreement = replace(settings, keep_float=settings.keep_float + moved), np.inf
        title = f"Checking with {counted(len(moved), 'layer')} moved" if moved else "Checking"
        for observations in self._calibrations:
            network = build(self._network, observations, settings, self._udl, mend.clips_spikes)
            outputs = outputs_of(network, tracked(title, self._frames), self._udl)
            agreement = min(agreement, self.task.judge(enumerate(outputs)).agreement)
            if agreement < goal:
                break
        return _Attempt(network, agreement, mend)

    def _steps(self, settings: QuantizerSettings, network: Network) -> Sequence[_Mend]:
        if settings.portable:
            # Full-integer formats have no place for a float layer in the middle.
            return [_Mend(clips_spikes=True)] if settings.ranges == "mse" else []
        reference = self._network
        found = roundings(reference, network, match_tensors(reference, network))
        size = max(-(-len(found) // _MOST_TRIALS), 1)
        trials = [found[start : start + size] for start in range(0, len(found), size)]
        chosen = self.task.telling_frames()[: affordable_frames(reference, len(trials))]
        frames = {index: self._frames[index] for index in chosen}
        verdicts = try_each(reference, trials, frames, self._udl, self.task.judge)
        noises = [(trial, x.noise) for x, trial in zip(verdicts, trials, strict=True)]
        assert network.calibration is not None
        in_float = set(network.calibration.float_layers)
        return list(map(_Mend, steps_to_float(reference, settings, in_float, noises)))
