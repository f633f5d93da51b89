"""Chooses every byte tensor's grid, sharing grids wherever that saves a conversion."""

from __future__ import annotations

import math
from collections.abc import Mapping

import numpy as np

from tidl.graph.calibration import QuantizerSettings
from tidl.graph.errors import require
from tidl.graph.network import Layer, Network
from tidl.graph.ops import ArgMax, Concat, Pointwise, Resize, Softmax
from tidl.graph.passes.conversions import never_blends
from tidl.quantization.equalization import Gains
from tidl.quantization.precision import Precision
from tidl.quantization.ranges import Grid, Range, least_error_range
from tidl.quantization.statistics import Statistics
from tidl.quantization.structure import activation_bounds, keeps_scale

# A tensor with other readers takes a concatenation's grid if that is at most this much coarser.
_SHARING_COST = 1.5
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
_RESULTS = {"sigmoid": (0.0, 1.0), "hard_sigmoid": (0.0, 1.0), "tanh": (-1.0, 1.0)}


class Grids:
    """Gives the grid of any float tensor that a layer writes or reads as bytes."""

    def __init__(
        self,
        network: Network,
        seen: Mapping[str, Statistics],
        gains: Gains,
        precision: Precision,
        settings: QuantizerSettings,
    ) -> None:
        self._network, self._seen, self._gains = network, seen, gains
        self._float_layers, self._inner = precision.float_layers, precision.inner_tensors
        self._settings = settings
        self._chosen: dict[str, Grid] = {}
        for layer in reversed(network.layers):
            if isinstance(layer.op, Concat) and layer.name not in self._float_layers:
                self._share_with_pieces(layer)

    def __getitem__(self, name: str) -> Grid:
        owner = self._owner(name)
        if owner not in self._chosen:
            self._chosen[owner] = self._choose(owner)
        return self._chosen[owner]

    def _inherits(self, layer: Layer) -> bool:
        return (
            keeps_scale(layer)
            and layer.name not in self._float_layers
            and self._inner.isdisjoint((*layer.inputs, *layer.outputs))
        )

    def _owner(self, name: str) -> str:
        while (layer := self._network.producers.get(name)) and self._inherits(layer):
            name = layer.inputs[0]
        return name

    def _survivor(self, name: str) -> str:
        """The last tensor in a line of layers that only select values: the rest need no range."""
        while (layer := self._network.only_consumer(name)) and self._inherits(layer):
            source = self._network.tensors[name]
            blends = isinstance(layer.op, Resize) and not never_blends(layer.op, source)
            if len(layer.outputs) > 1 or blends:
                break
            name = layer.outputs[0]
        return name

    def _share_with_pieces(self, concat: Layer) -> None:
        joined = self[concat.outputs[0]]
        for piece in concat.inputs:
            owner = self._owner(piece)
            if owner in self._chosen:
                continue
            own = self._choose(owner)
            low, high = own.range
            cheap = (
                joined.scale <= _SHARING_COST * own.scale
                and joined.range[0] - joined.scale <= low
                and high <= joined.range[1] + joined.scale
            )
            alone = self._network.only_consumer(self._survivor(owner)) is concat
            self._chosen[owner] = joined if alone or cheap else own

    def _choose(self, owner: str) -> Grid:
        network = self._network
        if owner in network.constants:
            value = network.constants[owner]
            low, high = float(value.min()), float(value.max())
            self._require_finite(owner, math.isfinite(high - low))
            return Grid.covering(low, high)
        producer = network.producers.get(owner)
        levels = self._seen[owner].levels
        if producer is None or producer.name in self._float_layers:
            exact = None if levels is None or owner in self._gains else Grid.through(levels)
            if exact:
                return exact
        elif isinstance(producer.op, Softmax):
            return Grid.covering(0.0, 1.0)
        return Grid.covering(*self._range(self._survivor(owner)))

    def _range(self, name: str) -> Range:
        seen, gains = self._seen[name], self._gains.get(name)
        self._require_finite(name, seen.finite)
        factors = np.ones(1) if gains is None else gains
        method, exact = self._settings.ranges, self._extremes_matter(name)
        low, high = float((seen.minima * factors).min()), float((seen.maxima * factors).max())
        if method == "mse" and exact:
            above, below = (seen.reach * factors[:, None]).max(0).tolist()
            low, high = -below, above
        elif method == "mse":
            low, high = least_error_range(seen.distribution(gains, unseen=True))
        elif method == "percentile" and not exact and self._settings.percentile < 100:
            kept = seen.distribution(gains).without_tails(1 - self._settings.percentile / 100)
            # Where nearly all of a tensor is zero, the rest is no outlier.
            low, high = kept if any(kept) else (low, high)
        lowest, highest = self._possible(name)
        low, high = max(low, lowest), min(high, highest)
        reader = self._network.only_consumer(name)
        if reader and isinstance(reader.op, Pointwise) and reader.name not in self._float_layers:
            lowest, highest = _USEFUL_INPUTS.get(reader.op.function, (low, high))
            low, high = max(low, lowest), min(high, highest)
        return low, high

    def _possible(self, name: str) -> Range:
        """Bounds that hold on any frame."""
        while layer := self._network.producers.get(name):
            function = layer.op.function if isinstance(layer.op, Pointwise) else ""
            if bounds := activation_bounds(layer) or _RESULTS.get(function):
                return bounds
            if not keeps_scale(layer):
                break
            name = layer.inputs[0]
        return -math.inf, math.inf

    def _extremes_matter(self, name: str) -> bool:
        """In results and class scores the rare large values are the answer."""
        return name in self._network.output_names or any(
            isinstance(layer.op, Softmax | ArgMax) for layer in self._network.consumers[name]
        )

    def _require_finite(self, name: str, finite: bool) -> None:
        producer = self._network.producers.get(name)
        layers = [*([producer] if producer else []), *self._network.consumers[name]]
        require(
            finite,
            f"tensor {name!r} holds infinity or NaN, so it has no range; check the frames, "
            f"or pass keep_float={[layer.name for layer in layers]}",
        )
