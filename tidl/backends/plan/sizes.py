"""Programs for a network with open axes. One size is planned on a tape, and others replay it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from tidl.backends.plan.dead_channels import settle_dead_channels
from tidl.backends.plan.fast_math import use_cheapest_rounding
from tidl.backends.plan.machine import WeightStore
from tidl.backends.plan.program import Program, Schedule
from tidl.backends.settings import CPU_ACC, Settings
from tidl.graph.network import Network
from tidl.graph.sizes.resizing import Resizer
from tidl.graph.sizes.tape import Tape
from tidl.graph.tensor import Shape

# Beside the first. Each holds whatever weights its rewrites and choices packed anew.
_MOST_RECORDINGS = 3


class Programs:
    """It takes no lock. Two threads that meet an unusual size together may both record it."""

    def __init__(self, network: Network, settings: Settings) -> None:
        # These make new operations, which each recording would otherwise pack again.
        if settings.fast_math:
            network, settings = use_cheapest_rounding(network), replace(settings, fast_math=False)
        if settings.backends[0] == CPU_ACC:
            network = settle_dead_channels(network)
        self._network, self._settings, self._resizer = network, settings, Resizer(network)
        self._store: WeightStore = {}
        self._recordings = [self._record(self._resizer.sizes({}), self._store)]
        self.first = self._recordings[0][1]

    def at(self, shapes: Sequence[Shape]) -> Program:
        """Raises TidlError, naming the axis, for a size that the network cannot take."""
        named = dict(zip(self._network.input_names, shapes, strict=True))
        sizes = self._resizer.sizes(named)
        for tape, program in self._recordings:
            if schedule := tape.replay(sizes):
                return program.following(schedule, self._network)
        self._resizer.at(named)
        recorded = self._record(sizes, self._store.copy())
        first, *others = self._recordings
        self._recordings = [first, recorded, *others[: _MOST_RECORDINGS - 1]]
        return recorded[1]

    def _record(self, sizes: Sequence[int], store: WeightStore) -> tuple[Tape, Program]:
        tape, planned = Tape(sizes), []

        def plan() -> Schedule:
            planned.append(Program(self._resizer.derive(tape.axes), self._settings, store))
            return planned[0].schedule

        schedule = tape.record(plan)
        return tape, planned[0].following(schedule, self._network)
