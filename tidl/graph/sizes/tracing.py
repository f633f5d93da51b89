"""Sides that a reader computes with as with ints, and that note whatever it concludes from them."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable
from numbers import Integral
from typing import Any, TypeVar, cast

import numpy as np

from tidl.graph.sizes.formula import Formula, Guard, extreme, form, formula_of, mapped, open_side
from tidl.graph.sizes.tape import Side
from tidl.graph.tensor import Array

_Value = TypeVar("_Value")
RELATIONS: dict[str, Callable[[Any, Any], Any]] = {
    "==": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
    "is": np.array_equal,
}
_OPPOSITES = {"==": "!=", "!=": "==", "<": ">=", ">=": "<", ">": "<=", "<=": ">"}


class Trace:
    """One reading of a model."""

    def __init__(self) -> None:
        self.place = ""
        """What is being read, for a refusal to name."""
        self.axis_count = 0
        self.results: dict[tuple[object, Formula, Formula], Formula] = {}
        """Every block of a model does the same arithmetic."""
        self._guards: dict[tuple[Formula, str, Formula], str] = {}

    @property
    def guards(self) -> tuple[Guard, ...]:
        return tuple(Guard(*condition, place) for condition, place in self._guards.items())

    def axis(self, name: str, value: int) -> int:
        """A new open axis, at its first size."""
        self.axis_count += 1
        return self.side(int(value), Formula("axis", number=self.axis_count - 1, name=name))

    def side(self, value: int, formula: Formula) -> int:
        return value if formula.is_number else cast(int, Traced(value, formula, self))

    def guard(self, left: Formula, relation: str, right: Formula) -> None:
        self._guards.setdefault((left, relation, right), self.place)


def _arithmetic(function: Callable[[Any, Any], Any], is_followed: bool = True) -> tuple[Any, Any]:
    def apply(own: Traced, left: Any, right: Any) -> Any:
        if not (is_followed and all(isinstance(x, Traced | Integral) for x in (left, right))):
            return function(*(int(x) if isinstance(x, Traced) else x for x in (left, right)))
        value = function(value_of(left), value_of(right))
        # Whatever a model squares again and again is no size.
        if abs(value) >= 2**62:
            return function(int(left), int(right))
        key, known = (function, formula_of(left), formula_of(right)), own.trace.results
        if key not in known:
            known[key] = function(*key[1:])
        return own.trace.side(value, known[key])

    return (lambda own, other: apply(own, own, other)), (lambda own, other: apply(own, other, own))


def _comparison(relation: str) -> Any:
    def compare(own: Traced, other: Any) -> Any:
        if not isinstance(other, Traced | Integral):
            is_numeric = isinstance(other, float | np.ndarray | np.generic)
            return RELATIONS[relation](int(own), other) if is_numeric else NotImplemented
        holds = RELATIONS[relation](own.value, value_of(cast(int, other)))
        right = formula_of(cast(int, other))
        if own.formula != right:
            own.trace.guard(own.formula, relation if holds else _OPPOSITES[relation], right)
        return holds

    return compare


class Traced:
    """It is no int, so nothing can take its value unnoticed. Annotations call it one."""

    __slots__ = ("formula", "trace", "value")
    # NumPy's scalars must leave arithmetic to it.
    __array_priority__ = 1

    def __init__(self, value: int, formula: Formula, trace: Trace) -> None:
        self.value, self.formula, self.trace = value, formula, trace

    __add__, __radd__ = _arithmetic(operator.add)
    __sub__, __rsub__ = _arithmetic(operator.sub)
    __mul__, __rmul__ = _arithmetic(operator.mul)
    __floordiv__, __rfloordiv__ = _arithmetic(operator.floordiv)
    __mod__, __rmod__ = _arithmetic(operator.mod)
    __truediv__, __rtruediv__ = _arithmetic(operator.truediv, is_followed=False)
    __pow__, __rpow__ = _arithmetic(operator.pow, is_followed=False)
    __eq__, __ne__, __lt__, __le__, __gt__, __ge__ = map(
        _comparison, ("==", "!=", "<", "<=", ">", ">=")
    )

    def __neg__(self) -> Any:
        return self * -1

    def __abs__(self) -> Any:
        return -self if self < 0 else self

    def __bool__(self) -> bool:
        return bool(self != 0)

    def __index__(self) -> int:
        self.trace.guard(self.formula, "is", formula_of(self.value))
        return self.value

    def __hash__(self) -> int:
        return hash(int(self))

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.array(int(self), dtype)

    def __repr__(self) -> str:
        return repr(self.value)

    def __format__(self, style: str) -> str:
        return format(self.value, style)


def value_of(side: int) -> int:
    """At the first size, with no guard: for limits and messages, never for a decision."""
    return side.value if isinstance(side, Traced) else int(side)


def settled(value: _Value) -> _Value:
    """With open sides for its traced ones, as a network holds them."""
    return cast(_Value, mapped(value, lambda side: open_side(value_of(side), side.formula)))


def same(first: Iterable[int], second: Iterable[int]) -> bool:
    """Whether two shapes are equal at every size. A shortcut that asks this leaves no guard."""
    return form(first) == form(second)


def smaller(first: int, second: int) -> int:
    """`min`, without a guard on which it is."""
    return _extreme("minimum", min, first, second)


def larger(first: int, second: int) -> int:
    return _extreme("maximum", max, first, second)


def _extreme(function: str, choose: Callable[[int, int], int], first: int, second: int) -> int:
    for side in (first, second):
        if isinstance(side, Side):
            return first if first is second else side.tape.combine(choose, first, second)
    value = choose(value_of(first), value_of(second))
    for side in (first, second):
        if isinstance(side, Traced):
            return side.trace.side(value, extreme(function, *form((first, second))))
    return value
