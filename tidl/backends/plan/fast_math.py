"""FastMathEnabled: the cheapest rounding, which is within one step of a layer's own."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from tidl.graph.fixed_point import Rounding
from tidl.graph.network import Network
from tidl.graph.ops import Elementwise, MatrixProduct, Operation, Reduce, Weighted


def use_cheapest_rounding(network: Network) -> Network:
    return network.rebuilt(replace(layer, op=_cheapest(layer.op)) for layer in network.layers)


def _cheapest(op: Operation) -> Operation:
    if not isinstance(op, Weighted | Elementwise | MatrixProduct | Reduce):
        return op
    if op.requantization is None:
        return op
    rule = op.requantization
    if rule.rounding in (Rounding.TWICE, Rounding.FLOAT64):
        gains = rule.gains.astype(np.float32)
        rule = replace(rule, rounding=Rounding.FLOAT32, multipliers=gains, shifts=None)
    if isinstance(op, Elementwise):
        return replace(op, requantization=rule, table=None)
    return replace(op, requantization=rule)
