"""Signal-to-noise ratios of tensors and of a network's results."""

from __future__ import annotations

import math
from collections.abc import Mapping

import numpy as np

from tidl.graph.network import Network
from tidl.graph.ops import Concat, Pointwise, Reshape, Transpose
from tidl.graph.tensor import Array
from tidl.quantization.structure import activation_bounds

# Float32 itself is no better, and JSON has no infinity.
_LIMIT_DB = 150.0


def decibels(share: float) -> float:
    """The signal-to-noise ratio where noise has this share of the signal's energy."""
    return -10 * math.log10(min(max(share, noise_share(_LIMIT_DB)), noise_share(-_LIMIT_DB)))


def noise_share(snr: float | None) -> float:
    return 0.0 if snr is None else math.pow(10, -snr / 10)


class Meter:
    """Signal and noise, summed over frames, for each labelled part of a tensor."""

    def __init__(self, parts: Array | None = None) -> None:
        self._parts = parts
        self._signal = self._noise = np.zeros(1)

    def add(self, exact: Array, approximation: Array) -> None:
        with np.errstate(invalid="ignore", over="ignore"):
            error = np.subtract(approximation, exact, dtype=np.float64)
            if not np.isfinite(error).all():
                # Where the float network itself gives no number there is nothing to miss.
                error = np.where(np.isfinite(exact), np.nan_to_num(error, nan=1e30), 0)
                exact, error = np.where(np.isfinite(exact), exact, 0), error.clip(-1e30, 1e30)
        self._signal = self._signal + self._energy(exact)
        self._noise = self._noise + self._energy(error)

    def _energy(self, values: Array) -> Array:
        squares = np.square(values, dtype=np.float64)
        # The parts are those of the network's first size.
        if self._parts is None or len(self._parts) != squares.size:
            return np.atleast_1d(squares.sum())
        return np.bincount(self._parts, squares.ravel())

    @property
    def noise_share(self) -> float:
        """Noise over signal, averaged over the parts that have any signal."""
        lit = self._signal > 0
        if not lit.any():
            return float(self._noise.any())
        return float((self._noise[lit] / self._signal[lit]).mean())


class Score:
    """Each result, and each piece of a joined result, counts alike: else boxes drown scores."""

    def __init__(self, parts: Mapping[str, Array | None]) -> None:
        self.meters = {name: Meter(labels) for name, labels in parts.items()}

    def add(self, exact: Mapping[str, Array], approximation: Mapping[str, Array]) -> None:
        for name, meter in self.meters.items():
            meter.add(exact[name], approximation[name])

    @property
    def noise_share(self) -> float:
        return float(np.mean([meter.noise_share for meter in self.meters.values()]))


def joined_parts(network: Network, name: str) -> Array | None:
    """For each element of a tensor, flattened, which piece of a concatenation it is."""
    moves = []
    while (layer := network.producers.get(name)) and (
        isinstance(layer.op, Reshape | Transpose) or activation_bounds(layer)
    ):
        moves.append(layer)
        name = layer.inputs[0]
    if layer is None or not isinstance(layer.op, Concat):
        return None
    pieces = [np.full(x.shape, at) for at, x in enumerate(network.inputs_of(layer))]
    labels = np.concatenate(pieces, layer.op.axis)
    for move in reversed(moves):
        if not isinstance(move.op, Pointwise):
            (labels,) = move.op.compute([labels], network.inputs_of(move), network.outputs_of(move))
    return labels.ravel()
