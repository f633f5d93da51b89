"""Records what NumPy code does to its arguments, as instructions for the Formula kernel.

So a function of `graph/ops` is written once, and CpuAcc gives CpuRef's bits. It may use the ufuncs
that are named here, `np.where` and `astype`, and may not branch on a value.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple, cast

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin
from numpy.typing import DTypeLike

from tidl._core.kernels.formula import CODES, RUN_LENGTH
from tidl.graph.tensor import Array


class Recording(NamedTuple):
    """The first arguments of a Formula."""

    instructions: Array
    constants: Array
    registers: int


class Value(NDArrayOperatorsMixin):
    """Stands for an array. Its register holds float64 or int64, kept within its `dtype`."""

    def __init__(self, code: str, dtype: DTypeLike, *sources: Value | Array, operand: int = 0):
        self.code, self.dtype, self.sources, self.operand = code, np.dtype(dtype), sources, operand

    def astype(self, dtype: DTypeLike) -> Value:
        old, new = self.dtype, np.dtype(dtype)
        if new == old:
            return self
        if new.kind == "b":
            return cast(Value, self != 0)
        if old.kind != "f" and new.kind == "f":
            return Value("float32_from_whole" if new.itemsize == 4 else "from_whole", new, self)
        if old.kind == "f" and new.kind != "f":
            whole = "int64" if new.itemsize == 8 else "int32"
            return Value(f"to_{whole}", whole, self).astype(new)
        if np.can_cast(old, new):
            return Value(self.code, new, *self.sources, operand=self.operand)
        if new.kind == "f":
            return Value("to_float32", new, self)
        low, high = np.iinfo(new.name).min, np.iinfo(new.name).max
        return Value("wrap_whole", new, self, np.array(low), np.array(high - low))

    def __array_function__(self, function: Any, types: Any, arguments: Any, keywords: Any) -> Any:
        if function is not np.where:
            return NotImplemented
        condition, *choices = arguments
        dtype = _common_type(*choices)
        return Value("where", dtype, _as(condition, np.bool_), *(_as(x, dtype) for x in choices))

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *operands: Any) -> Any:
        name, dtype = ufunc.__name__, _common_type(*operands)
        derived = _DERIVED | (_DERIVED_REAL if dtype.kind == "f" else _DERIVED_WHOLE)
        if name in derived:
            return derived[name](*operands)
        if name == "ldexp":
            return Value(name, np.float64, _as(operands[0], np.float64), operands[1])
        if name in ("divide", "rint", "sqrt") and dtype.kind != "f":
            dtype = np.dtype(np.float64)
        return _apply(name, dtype, *operands)


def _common_type(*operands: Any) -> np.dtype[Any]:
    return np.result_type(*(getattr(x, "dtype", x) for x in operands))


def _as(operand: Any, dtype: DTypeLike) -> Any:
    return (operand if isinstance(operand, Value) else np.asarray(operand)).astype(dtype)


def widest(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """What a register holds such values as."""
    return np.dtype(np.float64 if dtype.kind == "f" else np.int64)


def code_name(name: str, dtype: np.dtype[Any]) -> str:
    return name if dtype.kind == "f" else f"{name}_whole"


def _apply(name: str, dtype: np.dtype[Any], *operands: Any) -> Value:
    code, sources = code_name(name, dtype), (_as(x, dtype) for x in operands)
    if name in ("less", "less_equal", "equal", "not_equal"):
        return Value(code, np.bool_, *sources)
    if name in ("maximum", "minimum"):
        return Value(code, dtype, *sources)
    # float64 has bits enough that rounding twice gives float32's own result.
    return Value(code, widest(dtype), *sources).astype(dtype)


def _quotient(a: Any, b: Any) -> Value:
    return _apply("divide", _common_type(a, b), a, b)


def _overshoots(rest: Any, divisor: Any) -> Any:
    """Whether a quotient that was rounded towards zero lies above its floor."""
    return (rest != 0) & ((rest < 0) != (divisor < 0))


def _remainder(a: Any, b: Any) -> Any:
    rest = np.fmod(a, b)
    rest = np.where(_overshoots(rest, b), rest + b, rest)
    return np.copysign(rest, b) if rest.dtype.kind == "f" else rest


def _floor_divide(a: Any, b: Any) -> Any:
    rest = np.fmod(a, b)
    if rest.dtype.kind != "f":
        return _quotient(a, b) - _overshoots(rest, b)
    nearly = (a - rest) / b - _overshoots(rest, b)
    whole = np.floor(nearly) + (nearly - np.floor(nearly) > 0.5)
    return np.where(b == 0, a / b, np.copysign(whole, a / b))


def _frexp(x: Any) -> tuple[Any, Value]:
    exponent = Value("exponent", np.int64, x)
    return Value("ldexp", np.float64, x, -exponent), exponent


_Table = dict[str, Callable[..., Any]]
# NumPy's functions in terms of the kernel's. The bitwise ones are for booleans.
_DERIVED: _Table = {
    "bitwise_and": np.minimum,
    "bitwise_or": np.maximum,
    "floor_divide": _floor_divide,
    "greater": lambda a, b: np.less(b, a),
    "greater_equal": lambda a, b: np.less_equal(b, a),
    "logical_and": lambda a, b: _as(a, np.bool_) & _as(b, np.bool_),
    "logical_not": lambda x: x == 0,
    "logical_or": lambda a, b: _as(a, np.bool_) | _as(b, np.bool_),
    "logical_xor": lambda a, b: _as(a, np.bool_) != _as(b, np.bool_),
    "remainder": _remainder,
    "sign": lambda x: np.where(x > 0, 1, np.where(x < 0, -1, abs(x))),
    "square": lambda x: x * x,
}
_DERIVED_REAL: _Table = {
    "absolute": lambda x: np.copysign(x, 1),
    "ceil": lambda x: -np.floor(-x),
    "frexp": _frexp,
    "negative": lambda x: x * -1,
    "trunc": lambda x: np.copysign(np.floor(abs(x)), x),
}
_DERIVED_WHOLE: _Table = {
    "absolute": lambda x: np.where(x < 0, -x, x),
    "ceil": lambda x: x,
    "floor": lambda x: x,
    "fmod": lambda a, b: np.where(b == 0, 0, a - _quotient(a, b) * b),
    "less_equal": lambda a, b: np.less(b, a) == np.False_,
    "negative": lambda x: 0 - x,
    "not_equal": lambda a, b: np.equal(a, b) == np.False_,
}


def record(result: Value) -> Recording:
    """The instructions that a store needs, each after its sources, on as few registers as do."""
    last_reader = {}
    order = _in_order(result)
    for value in order:
        last_reader.update(dict.fromkeys(map(_identity, value.sources), value))
    rows: list[Array] = []
    places: dict[object, int] = {}
    instructions, free, registers = [], list[int](), 1
    for value in order:
        for source in value.sources:
            if _identity(source) not in places:
                assert not isinstance(source, Value)
                held = source.astype(widest(source.dtype)).view(np.int64)
                rows[:0] = np.resize(held, max(held.size, RUN_LENGTH)).reshape(-1, RUN_LENGTH)
                places[_identity(source)] = -len(rows)
        if not free:
            free, registers = [registers], registers + 1
        target = places[_identity(value)] = free.pop()
        sources = [places[_identity(source)] for source in value.sources]
        instructions.append(
            [CODES.index(value.code), target, *[*sources, 0, 0, 0][:3], value.operand]
        )
        dying = dict.fromkeys(map(_identity, value.sources))
        free += [places[key] for key in dying if last_reader[key] is value and places[key] > 0]
    return Recording(np.array(instructions, np.int32), np.array(rows, np.int64), registers)


def _identity(source: Value | Array) -> object:
    """Equal for equal constants, and for a value and its widened forms."""
    if isinstance(source, Value):
        return source.code, source.operand, *map(id, source.sources)
    return source.dtype, source.tobytes()


def _in_order(result: Value) -> list[Value]:
    # Without recursion: a sum of thousands of inputs is as deep.
    order: dict[object, Value] = {}
    waiting = [result]
    while waiting:
        computed = (x for x in waiting[-1].sources if isinstance(x, Value))
        missing = next((x for x in computed if _identity(x) not in order), None)
        if missing is None:
            ready = waiting.pop()
            order[_identity(ready)] = ready
        else:
            waiting.append(missing)
    return list(order.values())
