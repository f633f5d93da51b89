"""The functions that float microkernels have, by their numbers in micro/microkernels.h."""

from __future__ import annotations

import math

from tidl.graph.ops import Operation, Pointwise

Activation = tuple[int, float, float]
"""A function and its two parameters."""

_FUNCTIONS = (
    *("identity", "abs", "clip", "elu", "exp", "gelu", "gelu_tanh", "hard_sigmoid", "hard_swish"),
    *("leaky_relu", "mish", "negate", "reciprocal", "rsqrt", "sigmoid", "silu", "sqrt", "square"),
    "tanh",
)
PAIRS = (
    *("add", "divide", "maximum", "minimum", "multiply", "prelu", "squared_difference"),
    "subtract",
)
IDENTITY: Activation = (0, 0, 0)
CLIP = _FUNCTIONS.index("clip")


def activation_of(op: Operation) -> Activation | None:
    if not isinstance(op, Pointwise) or op.table is not None:
        return None
    if op.function == "relu":
        return CLIP, 0, math.inf
    if op.function not in _FUNCTIONS or any(map(math.isnan, op.parameters)):
        return None
    first, second, *_ = (*op.parameters, 0, 0)
    return _FUNCTIONS.index(op.function), first, second
