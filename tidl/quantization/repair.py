"""Finds the layers whose move to float buys the most accuracy for its time."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence, Set

import numpy as np

from tidl.graph.calibration import QuantizerSettings
from tidl.graph.network import Network
from tidl.graph.ops import Concat, Weighted
from tidl.quantization.sensitivity import Rounding
from tidl.quantization.structure import keeps_scale, tail_layers
from tidl.quantization.times import cycles

# Each step leaves at most this share of the noise, unless one move takes away more.
_NOISE_LEFT_BY_A_STEP = 0.8
_NEGLIGIBLE_NOISE = 1e-3


def layers_behind(network: Network, rounding: Rounding, portable: bool) -> list[str]:
    """Those that must be float for a rounding not to happen."""
    if rounding.match is None:
        return [rounding.name]
    around: dict[str, None] = {}
    name, onward = rounding.name, [rounding.name]
    while layer := network.producers.get(name):
        # Integer weights can give floats.
        if portable or not isinstance(layer.op, Weighted):
            around[layer.name] = None
        if not keeps_scale(layer):
            break
        name = layer.inputs[0]
    around = dict.fromkeys(reversed(around))
    reached = set(onward)
    for carried in onward:
        for layer in network.consumers[carried]:
            around[layer.name] = None
            if keeps_scale(layer) or isinstance(layer.op, Concat):
                onward += [output for output in layer.outputs if output not in reached]
                reached.update(layer.outputs)
    return list(around)


def steps_to_float(
    reference: Network,
    settings: QuantizerSettings,
    in_float: Set[str],
    noises: Sequence[tuple[Sequence[Rounding], float]],
) -> Iterator[tuple[str, ...]]:
    """Ever larger sets of layers to keep in float, given the noise of each group of roundings."""
    layers = {layer.name: layer for layer in reference.layers}
    barred = set() if settings.float_tail else tail_layers(reference)
    moves = []
    for group, noise in noises:
        needed = {x for each in group for x in layers_behind(reference, each, settings.portable)}
        if needed - in_float and barred.isdisjoint(needed - in_float):
            moves.append((needed - in_float, noise))
    extra = {
        name: cycles(reference, layers[name], True) - cycles(reference, layers[name], False)
        for needed, _ in moves
        for name in needed
    }
    chosen: set[str] = set()
    total = last = sum(noise for _, noise in moves)
    while moves:
        gains = [sum(noise for other, noise in moves if other <= needed) for needed, _ in moves]
        costs = [1 + sum(extra[name] for name in sorted(needed)) for needed, _ in moves]
        best = moves[int(np.argmax(np.divide(gains, costs)))][0]
        chosen |= best
        moves = [(needed - best, noise) for needed, noise in moves if needed - best]
        left = sum(noise for _, noise in moves)
        if not moves or (left <= _NOISE_LEFT_BY_A_STEP * last and last > _NEGLIGIBLE_NOISE * total):
            last = left
            yield tuple(name for name in layers if name in chosen)


def any_step_holds(count: int, holds: Callable[[int], bool]) -> bool:
    """Tries steps until it has tried the first that holds: by doubling, then by halving."""
    low, high = -1, 0
    while high < count and not holds(high):
        low, high = high, count if high == count - 1 else min(2 * high + 1, count - 1)
    if high == count:
        return False
    while high - low > 1:
        middle = (low + high) // 2
        low, high = (low, middle) if holds(middle) else (middle, high)
    return True
