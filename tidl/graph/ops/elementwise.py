"""Functions of several tensors, element by element, with NumPy's broadcasting."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np

from tidl.graph.errors import require
from tidl.graph.fixed_point import Requantization
from tidl.graph.ops.base import (
    Arrays,
    Operation,
    Shapes,
    Tensors,
    look_up,
    real_values,
    require_choice,
    require_table,
    steps_from_zero,
    stored_values,
)
from tidl.graph.ops.elementary import power
from tidl.graph.shapes import common_shape
from tidl.graph.tensor import Array


def _divide(a: Array, b: Array) -> Any:
    if a.dtype.kind == "f" or b.dtype.kind == "f":
        return a / b
    return (a - np.fmod(a, b)) // b


def _power(a: Array, b: Array) -> Any:
    if a.dtype.kind == "f" or b.dtype.kind == "f":
        return power(a.astype(np.float64), b.astype(np.float64))
    # An integer's reciprocal is cut to 0, unless it is 1 or -1.
    return np.where((b < 0) & (np.abs(a) != 1), 0, np.power(a, np.where(b < 0, b % 2, b)))


# backends/acc/general/recording.py says what a function may do, so that CpuAcc can run it.
FUNCTIONS: dict[str, Callable[[Array, Array], Any]] = {
    "add": np.add,
    "and": np.logical_and,
    "divide": _divide,
    "equal": np.equal,
    "floor_divide": np.floor_divide,
    "floor_modulo": np.mod,
    "greater": np.greater,
    "greater_equal": np.greater_equal,
    "less": np.less,
    "less_equal": np.less_equal,
    "maximum": np.maximum,
    "minimum": np.minimum,
    "multiply": np.multiply,
    "not_equal": np.not_equal,
    "or": np.logical_or,
    "power": _power,
    "prelu": lambda x, slope: np.where(x < 0, x * slope, x),
    "remainder": np.fmod,
    "squared_difference": lambda a, b: np.square(a - b),
    "subtract": np.subtract,
    "xor": np.logical_xor,
}
_ON_BOOLEANS = ("and", "or", "xor", "equal", "not_equal")
_ON_ACCUMULATORS = ("add", "subtract", "multiply", "maximum", "minimum")


@dataclass(frozen=True, eq=False)
class Elementwise(Operation):
    """Folds a function over its inputs, by the first of these rules that it has:

    1. `table`: the result for each pair of bytes.
    2. `requantization`: the function of `(x - zero_point) * gain` per input is the accumulator.
    3. Dequantize, compute, quantize.
    """

    kind = "elementwise"
    arity, is_variadic = 2, True
    function: str
    gains: tuple[int, ...] = ()
    requantization: Requantization | None = None
    table: Array | None = None

    def infer(self, inputs: Tensors) -> Shapes:
        return [common_shape([tensor.shape for tensor in inputs])]

    def check(self, inputs: Tensors, outputs: Tensors) -> None:
        require_choice(self.function, list(FUNCTIONS))
        require(
            self.function in _ON_BOOLEANS or all(tensor.dtype != np.bool_ for tensor in inputs),
            f"{self.function} takes numbers, not booleans",
        )
        if self.table is not None:
            require(len(inputs) == 2, "a table takes two inputs")
            require_table(self.table, inputs, outputs[0])
        if self.requantization is not None:
            require_choice(self.function, _ON_ACCUMULATORS)
            require(all(tensor.is_byte for tensor in inputs), "a requantization needs byte inputs")
            require(len(self.gains) == len(inputs), "needs one gain per input")
            terms = [255 * max(abs(gain), 1) for gain in self.gains]
            bound = reduce(int.__mul__, terms) if self.function == "multiply" else sum(terms)
            require(bound < 2**60, f"gains {self.gains} overflow a 60-bit accumulator")
            self.requantization.check(1, outputs[0])

    def _accumulators(self, values: Arrays, inputs: Tensors) -> Array:
        operands = zip(values, inputs, self.gains, strict=True)
        terms = [steps_from_zero(value, tensor) * gain for value, tensor, gain in operands]
        return np.atleast_1d(reduce(FUNCTIONS[self.function], terms))

    def accumulate(self, values: Arrays, inputs: Tensors, outputs: Tensors) -> Array | None:
        if self.requantization is None:
            return None
        return self.requantization.activate(self._accumulators(values, inputs), -1)

    def compute(self, values: Arrays, inputs: Tensors, outputs: Tensors) -> Arrays:
        if self.table is not None:
            return [look_up(self.table, values, inputs)]
        if self.requantization is not None:
            result = self.requantization.apply(self._accumulators(values, inputs), outputs[0])
            return [result if outputs[0].shape else result.squeeze()]
        return [stored_values(self.apply(*real_values(values, inputs)), outputs[0])]

    def apply(self, *real: Array) -> Any:
        return reduce(FUNCTIONS[self.function], real)


@dataclass(frozen=True, eq=False)
class Select(Operation):
    """The second input where the first is true, else the third."""

    kind = "select"
    arity = 3

    def infer(self, inputs: Tensors) -> Shapes:
        return [common_shape([tensor.shape for tensor in inputs])]

    def compute(self, values: Arrays, inputs: Tensors, outputs: Tensors) -> Arrays:
        condition, chosen, otherwise = real_values(values, inputs)
        return [stored_values(np.where(condition, chosen, otherwise), outputs[0])]
