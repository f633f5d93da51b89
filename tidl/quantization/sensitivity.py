"""Measures what each rounding, alone, costs: the float network is run with only that one."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TypeVar

from tidl.backends.plan.machine import WeightStore
from tidl.backends.udl.interface import UDLBundle
from tidl.graph.network import Layer, Network, unused_name
from tidl.graph.ops import Operation
from tidl.graph.ops.base import Arrays
from tidl.quantization.conversion import conversion
from tidl.quantization.matching import Match, is_rounded, rounded_weights
from tidl.quantization.progress import tracked
from tidl.quantization.running import outputs_of
from tidl.quantization.times import cycles
from tidl.runtime.cores import usable_cores
from tidl.runtime.futures import Workers
from tidl.runtime.outputs import Outputs

_Result = TypeVar("_Result")

# For all trials together: about half a minute of one core. Big models get fewer frames.
_CYCLE_BUDGET = 6e10
# Planning holds the GIL, so more would only take memory.
_MOST_WORKERS = 4


@dataclass(frozen=True, eq=False)
class Rounding:
    """Of one tensor, or of one layer's weights."""

    name: str
    match: Match | None = None
    op: Operation | None = None
    spared: frozenset[str] = frozenset()
    """The layers that read the tensor before it is rounded."""


def roundings(reference: Network, network: Network, matches: list[Match]) -> list[Rounding]:
    """Every one that the quantized network makes."""
    found = []
    for match in matches:
        if is_rounded(network, match.stored):
            is_wide = match.name in network.tensors and not network.tensors[match.name].is_byte
            readers = network.consumers[match.name] if is_wide else ()
            spared = frozenset(layer.name for layer in readers)
            found.append(Rounding(match.name, match, spared=spared))
    weights = rounded_weights(reference, network, matches)
    return found + [Rounding(name, op=op) for name, op in weights.items()]


def with_roundings(reference: Network, chosen: Iterable[Rounding]) -> Network:
    taken = {*reference.tensors, *(layer.name for layer in reference.layers)}
    ops = {x.name: x.op for x in chosen if x.op}
    rounded = {x.name: x for x in chosen if x.match}
    layers, tensors, renamed = [], [], {}

    def round_off(names: Iterable[str]) -> None:
        for name in names:
            if match := name in rounded and rounded[name].match:
                stored, real = (unused_name(f"{name}/rounded", taken) for _ in range(2))
                source = reference.tensors[name]
                tensors.append(replace(match.stored, name=stored, shape=source.shape))
                tensors.append(replace(source, name=real))
                for before, after in ((name, stored), (stored, real)):
                    op = conversion(match.rescaling, match.axis, quantizes=after == stored)
                    layers.append(Layer(after, op, (before,), (after,)))
                renamed[name] = real

    round_off(reference.input_names)
    for layer in reference.layers:
        inputs = tuple(
            renamed[name] if name in renamed and layer.name not in rounded[name].spared else name
            for name in layer.inputs
        )
        is_same = inputs == layer.inputs and layer.name not in ops
        layers.append(
            layer if is_same else replace(layer, op=ops.get(layer.name, layer.op), inputs=inputs)
        )
        round_off(layer.outputs)
    outputs = [renamed.get(name, name) for name in reference.output_names]
    return reference.rebuilt(layers, tensors, output_names=outputs)


def affordable_frames(reference: Network, trials: int) -> int:
    frame = sum(cycles(reference, layer, in_float=True) for layer in reference.layers)
    return max(int(_CYCLE_BUDGET / (frame * trials + 1)), 1)


def try_each(
    reference: Network,
    trials: Sequence[Sequence[Rounding]],
    frames: Mapping[int, Arrays],
    udl: UDLBundle | None,
    judge: Callable[[Iterable[tuple[int, Outputs]]], _Result],
) -> Iterator[_Result]:
    """Judges the float network with each trial's roundings, on the numbered frames."""
    store: WeightStore = {}
    (first, *_) = outputs_of(reference, list(frames.values())[:1], udl, threads=1, store=store)

    def attempt(trial: Sequence[Rounding]) -> _Result:
        network = with_roundings(reference, trial)
        outputs = outputs_of(network, frames.values(), udl, threads=1, store=dict(store))
        return judge(zip(frames, map(type(first), outputs), strict=True))

    pool = Workers(min(usable_cores(), _MOST_WORKERS), "the quantizer")
    try:
        yield from tracked("Trying each rounding", pool.map(attempt, trials), len(trials))
    finally:
        pool.shutdown(cancel_futures=True)
