"""Chooses every byte tensor's grid, sharing grids wherever that saves a conversion."""

from __future__ import annotations

import math

import numpy as np

from tidl.graph.calibration import QuantizerSettings
from tidl.graph.errors import require
from tidl.graph.network import Layer, Network
from tidl.graph.ops import ArgMax, Concat, Elementwise, Pointwise, Resize, Softmax
from tidl.graph.passes.conversions import never_blends
from tidl.graph.passes.integer_rules import FULL_GAIN
from tidl.quantization.equalization import SHIFTED_GRID, Gates, Rescalings
from tidl.quantization.precision import Precision
from tidl.quantization.ranges import Grid, Range, least_error_range
from tidl.quantization.statistics import Seen
from tidl.quantization.structure import (
    activation_bounds,
    is_sigmoid,
    keeps_scale,
    score_logits,
    tail_layers,
)

# A tensor with other readers takes a concatenation's grid if that is at most this much coarser, and
# cuts at most this share off its range.
_SHARING_COST, _SHARING_CLIP = 2.0, 0.1
# Outside these inputs a function is flat, to far less than a step, so bytes there are wasted.
_USEFUL_INPUTS = {
    "sigmoid": (-12.0, 12.0),
    "tanh": (-5.0, 5.0),
    "hard_swish": (-3.0, math.inf),
    "silu": (-12.0, math.inf),
    "mish": (-12.0, math.inf),
    "gelu": (-5.0, math.inf),
    "gelu_tanh": (-5.0, math.inf),
}
_CONFIDENT_LOGIT = 6.0
# A smaller gain is too coarse for a scale to follow it.
_LEAST_ALIGNED_GAIN = 256
_RESULTS = {"sigmoid": (0.0, 1.0), "hard_sigmoid": (0.0, 1.0), "tanh": (-1.0, 1.0)}


class Grids:
    """Gives the grid of any float tensor that a layer writes or reads as bytes."""

    def __init__(
        self,
        network: Network,
        seen: Seen,
        rescalings: Rescalings,
        precision: Precision,
        settings: QuantizerSettings,
        gates: Gates,
    ) -> None:
        self._network, self._seen, self._rescalings = network, seen, rescalings
        self._precision, self._settings = precision, settings
        self._tail, self._logits = tail_layers(network), score_logits(network)
        self._chosen, self._gated = gates.grids, {*gates.products, *gates.products.values()}
        self._owners = {name: name for name in network.tensors}
        self._survivors = dict(self._owners)
        """The last tensor in a line of layers that only select values: the rest need no range."""
        self._possible: dict[str, Range] = {}
        """Bounds that hold on any frame."""
        for layer in network.layers:
            self._pass_on(layer)
        for layer in reversed(network.layers):
            if self._selects(layer):
                self._survivors[layer.inputs[0]] = self._survivors[layer.outputs[0]]
        for layer in reversed(network.layers):
            if isinstance(layer.op, Concat) and layer.name not in precision.float_layers:
                self._share_with_pieces(layer)
        sums = list(filter(self._is_sum_of_bytes, network.layers if settings.portable else ()))
        self._share_along_sums(sums)
        for layer in sums:
            self._align_terms(layer)

    def __getitem__(self, name: str) -> Grid:
        owner = self._owners[name]
        if owner not in self._chosen:
            self._chosen[owner] = self._choose(owner)
        return self._chosen[owner]

    def _inherits(self, layer: Layer) -> bool:
        return (
            keeps_scale(layer)
            and layer.name not in self._precision.float_layers
            and self._precision.inner_tensors.isdisjoint((*layer.inputs, *layer.outputs))
        )

    def _pass_on(self, layer: Layer) -> None:
        source = layer.inputs[0]
        function = layer.op.function if isinstance(layer.op, Pointwise) else ""
        carried = self._possible.get(source) if keeps_scale(layer) else None
        if bounds := activation_bounds(layer) or _RESULTS.get(function) or carried:
            self._possible.update(dict.fromkeys(layer.outputs, bounds))
        if self._inherits(layer):
            self._owners.update(dict.fromkeys(layer.outputs, self._owners[source]))

    def _selects(self, layer: Layer) -> bool:
        source = self._network.tensors[layer.inputs[0]]
        return (
            self._inherits(layer)
            and self._network.only_consumer(source.name) is layer
            and len(layer.outputs) == 1
            and not (isinstance(layer.op, Resize) and not never_blends(layer.op, source))
        )

    def _share_with_pieces(self, concat: Layer) -> None:
        whole = self._owners[concat.outputs[0]]
        owners = [self._owners[piece] for piece in concat.inputs]
        # A piece may have its grid from a later concatenation.
        given = (self._chosen[owner] for owner in owners if owner in self._chosen)
        if whole not in self._chosen:
            own = self._choose(whole)
            self._chosen[whole] = next((x for x in given if _serves(x, own)), own)
        joined = self._chosen[whole]
        for owner in owners:
            if owner not in self._chosen:
                own = self._choose(owner)
                alone = self._network.only_consumer(self._survivors[owner]) is concat
                self._chosen[owner] = joined if alone or _serves(joined, own) else own

    def _is_sum_of_bytes(self, layer: Layer) -> bool:
        owners = {self._owners[name] for name in layer.inputs}
        return (
            isinstance(layer.op, Elementwise)
            and layer.op.function in ("add", "subtract")
            and layer.name not in self._precision.float_layers
            and self._precision.inner_tensors.isdisjoint((*layer.inputs, *layer.outputs))
            and len(owners) == len(layer.inputs) == 2
            and owners <= self._seen.keys()
        )

    def _share_along_sums(self, sums: list[Layer]) -> None:
        """With one scale for a line of sums and their terms, the sums round nothing.

        Nor does it then matter that OpenVINO leaves out the rounding of a term. A line takes it
        only if its fewer roundings, though coarser, add up to no more noise.
        """
        lines: dict[str, tuple[str, ...]] = {}
        for layer in sums:
            owners = [self._owners[name] for name in (*layer.inputs, *layer.outputs)]
            line = tuple(sorted({x for owner in owners for x in lines.get(owner, [owner])}))
            lines.update(dict.fromkeys(line, line))
        results = {layer.outputs[0] for layer in sums}
        for line in dict.fromkeys(lines.values()):
            if any(x in self._chosen or x in self._network.input_names for x in line):
                continue
            grids = {name: self._choose(name) for name in line}
            scale = max(grid.scale for grid in grids.values())
            noise = sum(grid.scale**2 for grid in grids.values())
            if len(grids.keys() - results) * scale**2 <= noise:
                self._chosen.update({x: Grid(scale, grid.zero_point) for x, grid in grids.items()})

    def _align_terms(self, layer: Layer) -> None:
        """Moves one term's scale a hair, so that a sum's whole gains are in the scales' ratio.

        Other runtimes multiply by the scales themselves, and now round as tidl does.
        """
        owners = [self._owners[name] for name in layer.inputs]
        free = [name for name in owners if name not in self._chosen]
        if free:
            moved = free[-1]
            grid, other = self[moved], self[owners[owners[0] == moved]].scale
            gain = round(FULL_GAIN * min(grid.scale / other, other / grid.scale))
            ratio = FULL_GAIN / max(gain, 1)
            scale = float(np.float32(other * ratio if grid.scale > other else other / ratio))
            if gain >= _LEAST_ALIGNED_GAIN and moved not in self._network.input_names:
                self._chosen[moved] = Grid(scale, grid.zero_point)

    def _choose(self, owner: str) -> Grid:
        network = self._network
        if owner in network.constants:
            value = network.constants[owner]
            low, high = float(value.min()), float(value.max())
            self._require_finite(owner, math.isfinite(high - low))
            return Grid.covering(low, high)
        if (by := self._rescalings.get(owner)) and by.offsets.any():
            return SHIFTED_GRID
        producer = network.producers.get(owner)
        levels = self._seen[owner].levels
        if producer is None or self._precision.gives_floats(producer):
            exact = None if levels is None or owner in self._rescalings else Grid.through(levels)
            if exact:
                return exact
        elif isinstance(producer.op, Softmax):
            return Grid.covering(0.0, 1.0)
        return Grid.covering(*self._range(self._survivors[owner]))

    def _range(self, name: str) -> Range:
        seen, by = self._seen[name], self._rescalings.get(name)
        self._require_finite(name, seen.finite)
        method, exact = self._settings.ranges, self._extremes_matter(name)
        ends = seen.reach * (1, -1) if method == "mse" else np.c_[seen.maxima, seen.minima]
        ends = by.applied(ends, 0) if by else ends
        low, high = float(ends.min()), float(ends.max())
        if method == "mse" and not exact:
            # Where few channels have gains, one's headroom would cost all the others their steps.
            unseen = not self._settings.portable or name in self._gated
            low, high = least_error_range(seen.distribution(by, unseen=unseen))
        elif method == "percentile" and not exact and self._settings.percentile < 100:
            kept = seen.distribution(by).without_tails(1 - self._settings.percentile / 100)
            # Where nearly all of a tensor is zero, the rest is no outlier.
            low, high = kept if any(kept) else (low, high)
        return (low, high) if by else self._within_reason(name, low, high)

    def _within_reason(self, name: str, low: float, high: float) -> Range:
        producer, reader = self._network.producers.get(name), self._network.only_consumer(name)
        # A detector is seldom sure, perhaps on no frame that was seen, and that is its answer.
        if producer and is_sigmoid(producer.op) and producer.name in self._tail:
            return 0.0, 1.0
        if name in self._logits:
            high = max(high, _CONFIDENT_LOGIT)
        lowest, highest = self._possible.get(name, (low, high))
        low, high = max(low, lowest), min(high, highest)
        if reader and isinstance(reader.op, Pointwise) and not self._precision.reads_floats(reader):
            lowest, highest = _USEFUL_INPUTS.get(reader.op.function, (low, high))
            low, high = max(low, lowest), min(high, highest)
        return low, high

    def _extremes_matter(self, name: str) -> bool:
        """In results and class scores the rare large values are the answer."""
        readers = self._network.consumers[name]
        return (
            name in self._network.output_names
            or all(layer.name in self._tail for layer in readers)
            or any(isinstance(layer.op, Softmax | ArgMax) for layer in readers)
        )

    def _require_finite(self, name: str, finite: bool) -> None:
        producer = self._network.producers.get(name)
        layers = [*([producer] if producer else []), *self._network.consumers[name]]
        require(
            finite,
            f"tensor {name!r} holds infinity or NaN, so it has no range; check the frames, "
            f"or pass keep_float={[layer.name for layer in layers]}",
        )


def _serves(shared: Grid, own: Grid) -> bool:
    (low, high), slack = own.range, _SHARING_CLIP * (own.range[1] - own.range[0])
    covers = shared.range[0] - slack <= low and high <= shared.range[1] + slack
    return covers and shared.scale <= _SHARING_COST * own.scale
