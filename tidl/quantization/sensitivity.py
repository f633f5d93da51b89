"""Measures what each rounding, alone, costs the final output."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from tidl.graph.evaluate import LayerFunction, compute_layer
from tidl.graph.network import Network
from tidl.graph.ops import Operation
from tidl.graph.tensor import Array, Tensor
from tidl.quantization.matching import Match
from tidl.quantization.scoring import Meter, Score

Values = Mapping[str, Array]


def limits_of(tensor: Tensor) -> tuple[float, float]:
    """The real values of a tensor's smallest and largest byte."""
    low, high = tensor.dequantize(tensor.limits)
    return float(low), float(high)


@dataclass
class TensorTally:
    match: Match
    alone: Score
    carried: Meter
    clipped: int = 0


class Sensitivity:
    """Runs the float network on from one rounded tensor, or one layer's rounded weights."""

    def __init__(
        self,
        reference: Network,
        overrides: Mapping[str, LayerFunction],
        parts: Mapping[str, Array | None],
        matches: list[Match],
        weights: Mapping[str, Operation],
    ) -> None:
        self._reference, self._overrides = reference, overrides
        self._layers = [
            replace(x, op=weights[x.name]) for x in reference.layers if x.name in weights
        ]
        self.tensors = [TensorTally(match, Score(parts), Meter()) for match in matches]
        self.weights = {name: Score(parts) for name in weights}

    def add(self, real: Values, stored: Values) -> None:
        """One frame: every tensor of the float network, and of the quantized one."""
        for tally in self.tensors:
            match = tally.match
            value = real[match.name]
            tally.alone.add(real, self._onward(real, {match.name: match.rounded(value)}))
            tally.carried.add(value, match.real(stored[match.stored.name]))
            (low, high), step = limits_of(match.stored), match.stored.scale or 0
            scaled = value * match.gains
            tally.clipped += int(np.count_nonzero((scaled < low - step) | (scaled > high + step)))
        for layer in self._layers:
            (result,) = compute_layer(self._reference, layer, [real[layer.inputs[0]]])
            self.weights[layer.name].add(real, self._onward(real, {layer.outputs[0]: result}))

    def _onward(self, real: Values, changed: dict[str, Array]) -> Values:
        for layer in self._reference.layers:
            if changed.keys() & layer.inputs:
                values = [changed.get(name, real[name]) for name in layer.inputs]
                override = self._overrides.get(layer.name)
                results = (
                    override(values) if override else compute_layer(self._reference, layer, values)
                )
                changed.update(zip(layer.outputs, results, strict=True))
        return {**real, **changed}
