"""Gives each channel of a byte tensor a scale, and perhaps a zero point, of its own.

They fold into the layers on either side, so the model stays the same. A finer step for a channel
means a coarser one for the weights that read it, and the gains balance the two errors.
"""

from __future__ import annotations

from collections.abc import Mapping, Set
from typing import NamedTuple

import numpy as np

from tidl.graph.calibration import QuantizerSettings
from tidl.graph.network import Network
from tidl.graph.ops import Weighted
from tidl.graph.tensor import Array
from tidl.quantization.channels import Group, Tracer
from tidl.quantization.precision import Precision
from tidl.quantization.ranges import Grid
from tidl.quantization.statistics import Rescaling, Seen, Statistics
from tidl.quantization.structure import activation_bounds
from tidl.quantization.weights import grouped

Rescalings = Mapping[str, Rescaling]


class Widening(NamedTuple):
    factors: Array
    """What a product's gate is to add to the product's gains."""
    tensors: Mapping[str, tuple[Rescaling, Grid]]
    """Those that change for the gate to do so."""


class Gates(NamedTuple):
    products: Mapping[str, str]
    """Each `x * gate(x)`, by its x."""
    widenings: Mapping[str, Widening]
    """By product."""

    @property
    def grids(self) -> dict[str, Grid]:
        widened = (x.tensors.items() for x in self.widenings.values())
        return {name: grid for tensors in widened for name, (_, grid) in tensors}


SHIFTED_GRID = Grid(1.0, 128)
"""That of every tensor whose channels have zero points of their own."""
_SHIFTED_SPAN = 254
_LARGEST_GAIN = 4096.0
# A channel that a ReLU silenced on these frames may wake on others. It is taken to reach this
# share of its spread before the ReLU.
_WAKING_SHARE = 0.5
# Small differences between channels are partly chance, so a gain is eased by up to this factor.
_EASING = 2.5
# Early peaks vary little, and a portable network needs every step there: it eases between these.
_EASED_DEPTHS = (0.1, 0.5)
# A gated product stays far nearer to zero than a negative x does, and many channels rest there.
# They get the steps that they need if only this share of x's negative side counts.
_GATED_NEGATIVES = 0.25
# No channel's weights are worth more of its range than this.
_LARGEST_SACRIFICE = 8.0
# Shares of the bytes that are tried for the values below zero.
_NEGATIVE_SHARES = np.arange(1, 32) / 32


def equalize(
    network: Network,
    seen: Seen,
    precision: Precision,
    settings: QuantizerSettings,
    gates: Gates,
) -> Rescalings:
    found = {}
    factors = {name: x.factors for name, x in gates.widenings.items()}
    for group in Tracer(network, seen, precision, gates.grids.keys()).groups():
        # Zero points by channel settle the range too, which the other methods do in their own way.
        shifts = group.may_shift and settings.ranges == "mse"
        gains, reaches = _balance(
            network, group, seen, precision, shifts, factors, gates.products.keys()
        )
        if shifts := shifts and bool(reaches.any()):
            gains *= _SHIFTED_SPAN / (gains * reaches.sum(1)).max()
        gains = coarse(gains)
        # Whole steps keep zero exact. Much of a tensor may be zero, and its errors would add up.
        offsets = np.rint(gains * (reaches[:, 1] - reaches[:, 0]) / 2 * shifts).astype(np.float32)
        found.update({name: Rescaling(gains[x], offsets[x]) for name, x in group.ids.items()})
    for product in found.keys() & factors:
        factor, tensors = gates.widenings[product]
        found[product] = found[product]._replace(gains=found[product].gains * factor)
        found.update({name: by for name, (by, _) in tensors.items()})
    return found


def coarse(gains: Array) -> Array:
    """In float16 steps, the order in which frames were added up makes no difference."""
    fractions, exponents = np.frexp(gains)
    return np.asarray(np.ldexp(fractions.astype(np.float16), exponents, dtype=np.float32))


def _balance(
    network: Network,
    group: Group,
    seen: Seen,
    precision: Precision,
    shifts: bool,
    factors: Mapping[str, Array],
    gated: Set[str],
) -> tuple[Array, Array]:
    """Each channel's gain, and how far it may go above zero and below it."""
    count = 1 + max(int(ids.max()) for ids in group.ids.values())
    reaches, influences, mixes = np.zeros((count, 2)), np.zeros(count), False
    own = {x: _reach(network, x, seen) * np.reshape(factors.get(x, 1), (-1, 1)) for x in group.ids}
    for name, ids in group.ids.items():
        if name in gated:
            own[name] *= (1, _GATED_NEGATIVES)
        np.maximum.at(reaches, ids, own[name])
    spans = reaches.sum(1)
    for name, ids in group.ids.items():
        # Where a channel is all but dead, its readers' errors are no reason for a gain.
        shares = own[name].sum(1) / np.where(spans > 0, spans, 1)[ids]
        for layer in network.consumers[name]:
            if isinstance(layer.op, Weighted) and not precision.reads_floats(layer):
                influence = _influence(layer.op, seen[layer.outputs[0]])
                np.add.at(influences, ids, influence * np.square(shares / factors.get(name, 1)))
                mixes |= layer.op.weights.shape[1] > 1
    sizes = spans if shifts else _sizes_about_one_zero(reaches, influences)
    if not sizes.any():
        return np.ones(count), reaches
    filling = np.median(sizes[sizes > 0]) / np.where(sizes > 0, sizes, np.inf)
    # A depthwise layer's weights have a scale for each channel, and lose nothing to a gain.
    costs = np.sqrt(influences) * sizes * mixes
    shares = np.sqrt(costs / costs.max()).clip(1 / _LARGEST_SACRIFICE) if costs.any() else 1
    gains = filling * shares
    gains = np.where(sizes > 0, gains / np.median(gains[sizes > 0]), 1)
    easing = _EASING
    if precision.rescaling is not None:
        # Gated channels do not fall silent, so their differences are seldom chance.
        depth = max(seen[name].depth for name in group.ids) * gated.isdisjoint(group.ids)
        easing = float(np.interp(depth, _EASED_DEPTHS, (1, _EASING)))
    gains /= np.sqrt(gains).clip(1 / easing, easing)
    return gains.clip(1 / _LARGEST_GAIN, _LARGEST_GAIN), reaches


def _reach(network: Network, name: str, seen: Seen) -> Array:
    reader, tensor = network.only_consumer(name), seen[name]
    if reader and activation_bounds(reader):
        waking = np.outer(_WAKING_SHARE * (tensor.maxima * 1.0 - tensor.minima), (1, 0))
        return np.asarray(np.minimum(waking, seen[reader.outputs[0]].furthest))
    return tensor.reach


def _sizes_about_one_zero(reaches: Array, influences: Array) -> Array:
    """The span that each channel needs, where all put zero at the best place for them together."""
    if not reaches[:, 1].any():
        return reaches[:, 0]
    shares = _NEGATIVE_SHARES[:, None]
    sizes = np.maximum(reaches[:, 0] / (1 - shares), reaches[:, 1] / shares)
    return np.asarray(sizes[(np.square(sizes) * influences).sum(1).argmin()])


def _influence(op: Weighted, output: Statistics) -> Array:
    """For each input channel, the mean square of its weights, each in units of its output."""
    weights = grouped(op, op.weights)
    sizes = output.magnitudes.astype(np.float64)
    if len(sizes) != len(op.weights):
        sizes = np.full(len(op.weights), sizes.max())
    relative = weights / np.where(sizes > 0, sizes, np.inf).reshape(*weights.shape[:2], 1, 1)
    return np.asarray(np.square(relative).sum(3).mean(1).ravel())
