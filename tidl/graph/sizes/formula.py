"""Numbers and arrays as functions of the open axes.

Integer formulas are kept in a normal form, a sum of products, so that most equal ones compare so.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Container, Iterable, Iterator
from dataclasses import dataclass, fields, is_dataclass, replace
from functools import cached_property, lru_cache
from typing import TYPE_CHECKING, Any

import numpy as np

from tidl.graph.errors import require
from tidl.graph.tensor import Array, Encoding

if TYPE_CHECKING:
    from tidl.graph.ops import Operation

_PLAIN = frozenset((int, bool, float, str, type(None), np.ndarray))
# Each product's coefficient. The empty product is the constant.
_Terms = dict[tuple["Formula", ...], int]
# Past these a product is not multiplied out, which could take exponential time.
_MOST_TERMS, _HIGHEST_DEGREE = 64, 8
_SIGNS = {"sum": " + ", "product": " * ", "unexpanded": " * ", "floor_divide": " // "}


@dataclass(frozen=True, eq=False, repr=False)
class Formula:
    """Equal formulas have equal values at every size. docs/file-format.md lists the functions."""

    function: str
    operands: tuple[Formula, ...] = ()
    number: int = 0
    name: str = ""
    op: Operation | None = None
    encodings: tuple[Encoding, ...] = ()
    array: Array | None = None

    def __post_init__(self) -> None:
        # Now, while the operands' are known, so that no depth of formula recurses. A fixed network
        # has only numbers, which need none, and so it never waits for hashlib.
        if self.operands or self.op:
            self.digest  # noqa: B018

    @cached_property
    def digest(self) -> bytes:
        from hashlib import blake2b

        head = f"{self.function} {self.number} {self.name!r} {len(self.operands)} ".encode()
        rest = (self.op, self.encodings, self.array)
        tail = _content(rest) if self.op or self.encodings or self.array is not None else ()
        parts = (head, *(x.digest for x in self.operands), *tail)
        return blake2b(b"".join(parts), digest_size=16).digest()

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Formula) and self._key == other._key

    def __hash__(self) -> int:
        return hash(self._key)

    @cached_property
    def _key(self) -> int | bytes:
        return self.number if self.is_number else self.digest

    def __repr__(self) -> str:
        return self._text(4)

    def _text(self, depth: int) -> str:
        if self.function in ("number", "axis"):
            return self.name or str(self.number)
        if self.function not in (*_SIGNS, "minimum", "maximum") or not depth:
            return "a value computed from the size"
        parts = [x._text(depth - 1) for x in self.operands[:_HIGHEST_DEGREE]]
        if self.function not in _SIGNS:
            return f"{self.function[:3]}({', '.join(parts)})"
        if self.function != "sum":
            parts = [f"({part})" if " " in part else part for part in parts]
        return _SIGNS[self.function].join(parts).replace("+ -", "- ")

    @property
    def is_number(self) -> bool:
        return self.function == "number"

    def __add__(self, other: Formula | int) -> Formula:
        return _from_terms(_added(_terms(self), _terms(formula_of(other))))

    def __sub__(self, other: Formula | int) -> Formula:
        return _from_terms(_added(_terms(self), _terms(formula_of(other)), -1))

    def __mul__(self, other: Formula | int) -> Formula:
        left, right = _terms(self), _terms(formula_of(other))
        degree = max(map(len, left), default=0) + max(map(len, right), default=0)
        if len(left) * len(right) > _MOST_TERMS or degree > _HIGHEST_DEGREE:
            return Formula("unexpanded", (self, formula_of(other)))
        return _from_terms(_multiplied(left, right))

    def __floordiv__(self, other: Formula | int) -> Formula:
        divisor = formula_of(other)
        if divisor.is_number:
            return _divided(_terms(self), divisor.number)
        exact = _exact_quotient(_terms(self), _terms(divisor))
        return Formula("floor_divide", (self, divisor)) if exact is None else _from_terms(exact)

    def __mod__(self, other: Formula | int) -> Formula:
        return self - self // other * other


class OpenSide(int):
    """A number at the network's present size, with its formula. Arithmetic loses the formula."""

    formula: Formula


def open_side(value: int, formula: Formula) -> int:
    side = OpenSide(value)
    side.formula = formula
    return side


@dataclass(frozen=True)
class Guard:
    """What must stay true for the reading of a model to stay right."""

    left: Formula
    relation: str
    """A comparison, or "is" where the reader could not follow `left`, and took its value."""
    right: Formula
    place: str


def formula_of(side: Formula | int) -> Formula:
    if isinstance(side, Formula):
        return side
    return getattr(side, "formula", None) or _number(int(side))


def form(shape: Iterable[int]) -> tuple[Formula, ...]:
    """Shapes whose forms are equal are equal at every size."""
    return tuple(map(formula_of, shape))


def count_of(sides: Iterable[int]) -> Formula:
    """How many elements these sides make."""
    fixed, result = 1, _number(1)
    for side in sides:
        if hasattr(side, "formula"):
            result *= side.formula
        else:
            fixed *= int(side)
    return _number(fixed) if result == _number(1) else result * fixed


def extreme(function: str, first: Formula, second: Formula) -> Formula:
    """The "minimum" or the "maximum"."""
    if (gap := first - second).is_number:
        return first if (gap.number >= 0) == (function == "maximum") else second
    parts = {x for y in (first, second) for x in (y.operands if y.function == function else (y,))}
    return Formula(function, _sorted(parts) if len(parts) <= _MOST_TERMS else (first, second))


def mapped(value: Any, convert: Callable[[Any], Any]) -> Any:
    """With each open side converted, through tuples and records. The rest stay the same objects."""
    if hasattr(value, "formula") and isinstance(value.formula, Formula):
        return convert(value)
    if type(value) is tuple:
        parts = tuple([x if type(x) in _PLAIN else mapped(x, convert) for x in value])
        return value if all(map(operator.is_, parts, value)) else parts
    if names := _field_names(type(value)):  # type: ignore[arg-type]
        old = tuple([getattr(value, name) for name in names])
        if (new := mapped(old, convert)) is not old:
            return replace(value, **dict(zip(names, new, strict=True)))
    return value


def formulas_in(value: object) -> list[Formula]:
    """Those of the open sides in a shape, a tensor or an operation."""
    found: list[Formula] = []

    def note(side: OpenSide) -> OpenSide:
        found.append(side.formula)
        return side

    mapped(value, note)
    return found


def is_open(value: object) -> bool:
    return bool(formulas_in(value))


def missing_parts(formula: Formula, known: Container[Formula]) -> Iterator[Formula]:
    """It and all that it needs, each after its own needs. The caller adds each to `known`."""
    pending = [formula]
    while pending:
        last = pending[-1]
        needs = (*last.operands, *formulas_in(last.op)) if last.op else last.operands
        if last in known:
            pending.pop()
        elif unknown := [x for x in needs if x not in known]:
            pending += unknown
        else:
            yield pending.pop()


@lru_cache(maxsize=256)
def _field_names(kind: type) -> tuple[str, ...]:
    return tuple(entry.name for entry in fields(kind)) if is_dataclass(kind) else ()


@lru_cache(maxsize=1024)
def _number(value: int) -> Formula:
    require(abs(value) < 2**64, "a size that the model computes passes 64 bits")
    return Formula("number", number=value)


def _content(value: object) -> Iterator[bytes]:
    if isinstance(value, OpenSide):
        yield value.formula.digest
    elif isinstance(value, np.ndarray):
        yield f"{value.dtype}{value.shape}".encode() + value.tobytes()
    elif isinstance(value, tuple) or is_dataclass(value):
        names = _field_names(type(value))  # type: ignore[arg-type]
        yield f"{type(value).__name__}(".encode()
        for part in value if isinstance(value, tuple) else (getattr(value, x) for x in names):
            yield from _content(part)
        yield b")"
    else:
        yield f"{value!r},".encode()


def _sorted(formulas: Iterable[Formula]) -> tuple[Formula, ...]:
    return tuple(sorted(formulas, key=lambda formula: formula.digest))


def _rank(factors: tuple[Formula, ...]) -> tuple[int, list[bytes]]:
    return len(factors), [factor.digest for factor in factors]


def _terms(formula: Formula) -> _Terms:
    terms = {}
    for term in formula.operands if formula.function == "sum" else (formula,):
        factors = term.operands if term.function == "product" else (term,)
        coefficient = math.prod(x.number for x in factors if x.is_number)
        terms[tuple(x for x in factors if not x.is_number)] = coefficient
    return {factors: coefficient for factors, coefficient in terms.items() if coefficient}


def _from_terms(terms: _Terms) -> Formula:
    parts = []
    for factors in sorted(terms, key=_rank, reverse=True):
        full = factors if factors and terms[factors] == 1 else (_number(terms[factors]), *factors)
        parts.append(full[0] if len(full) == 1 else Formula("product", full))
    return Formula("sum", tuple(parts)) if len(parts) > 1 else parts[0] if parts else _number(0)


def _added(left: _Terms, right: _Terms, sign: int = 1) -> _Terms:
    sums = left | {factors: left.get(factors, 0) + sign * x for factors, x in right.items()}
    return {factors: coefficient for factors, coefficient in sums.items() if coefficient}


def _multiplied(left: _Terms, right: _Terms) -> _Terms:
    result: _Terms = {}
    for first, a in left.items():
        result = _added(result, {_sorted(first + second): a * b for second, b in right.items()})
    return result


def _divided(terms: _Terms, divisor: int) -> Formula:
    """The floor, with whole multiples taken out and a floor inside merged."""
    if divisor < 0:
        terms, divisor = _added({}, terms, -1), -divisor
    whole = {factors: x // divisor for factors, x in terms.items() if x // divisor}
    rest = {factors: x % divisor for factors, x in terms.items() if x % divisor}
    constant = rest.pop((), 0)
    if not rest:
        return _from_terms(whole)
    common = math.gcd(divisor, *rest.values())
    divisor, constant = divisor // common, constant // common
    inner = _from_terms({factors: x // common for factors, x in rest.items()})
    if inner.function == "floor_divide" and (below := inner.operands[1]).is_number:
        inner, constant = inner.operands[0], constant * below.number
        divisor *= below.number
    return _from_terms(whole) + Formula("floor_divide", (inner + constant, _number(divisor)))


def _exact_quotient(rest: _Terms, divisor: _Terms) -> _Terms | None:
    """By long division. None if something is left."""
    quotient: _Terms = {}
    leading = max(divisor, key=_rank)
    while rest and len(quotient) < _MOST_TERMS:
        top = max(rest, key=_rank)
        others = list(top)
        for factor in leading:
            if factor not in others:
                return None
            others.remove(factor)
        if rest[top] % divisor[leading]:
            return None
        step = {tuple(others): rest[top] // divisor[leading]}
        quotient, rest = quotient | step, _added(rest, _multiplied(step, divisor), -1)
    return None if rest else quotient
