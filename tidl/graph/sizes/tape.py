"""Records how a computation depends on the open axes, so that another size repeats only that part.

Code runs once, with a `Side` for each open number. A side is no int: its arithmetic goes on the
tape, and so does a guard wherever it is compared or made a plain number. So careless code is still
right, and only leaves guards that few sizes pass. Careful code has three tools:

- `per_size` puts a whole call on the tape, to be made again with plain numbers;
- `surely_equal` tests for a shortcut, and never takes an axis that happens to be 1 for a fixed 1;
- `at_first` and `typical` give plain numbers with no guard, for choices that are right at any size.

Without a tape they all do the obvious thing.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import fields, is_dataclass
from functools import cache, lru_cache, partial
from typing import Any, ParamSpec, TypeVar, cast

import numpy as np

_Value = TypeVar("_Value")
_Arguments = ParamSpec("_Arguments")
_Function = Callable[..., Any]

recording: ContextVar[Tape | None] = ContextVar("recording", default=None)
# A side is also followed at a second, typical size, where each axis that starts as 1 is this.
_TYPICAL_SIDE = 5
_KEYED_BY_VALUE = frozenset((bool, str, type(None), range))


class Taped:
    """What a recorded call gave. Only another recorded call can look inside."""

    __slots__ = ("first", "slot", "tape", "typical")

    def __init__(self, tape: Tape, slot: int, first: Any, typical: Any) -> None:
        """Unless it is a `Side`, `typical` is a function: few such values are ever asked for."""
        self.tape, self.slot, self.first, self.typical = tape, slot, first, typical

    def __bool__(self) -> bool:
        return bool(self.tape.pin(self))


def _arithmetic(function: _Function, neutral: int | None = None) -> tuple[Any, Any]:
    def forward(own: Side, other: Any) -> Any:
        if type(other) is not int:
            return own.tape.combine(function, own, other)
        # Most of a recording is this, with numbers that it has met before.
        results, key = own.tape.results, (function, own.slot, other)
        if key not in results:
            results[key] = own if other == neutral else own.tape.combine(function, own, other)
        return results[key]

    if function in (operator.add, operator.mul):
        return forward, forward
    return forward, lambda own, other: own.tape.combine(function, other, own)


def _comparison(relation: _Function) -> Any:
    def compare(own: Side, other: Any) -> Any:
        if other is own:
            return relation(0, 0)
        if type(other) in (Side, int, float):
            return own.tape.compare(relation, own, other)
        return relation(own.tape.pin(own), other) if hasattr(other, "__float__") else NotImplemented

    return compare


class Side(Taped):
    """A number that depends on the size. Annotations call it an int or a float."""

    __slots__ = ()
    # NumPy's scalars must leave arithmetic to it.
    __array_priority__ = 1

    __add__, __radd__ = _arithmetic(operator.add, 0)
    __sub__, __rsub__ = _arithmetic(operator.sub, 0)
    __mul__, __rmul__ = _arithmetic(operator.mul, 1)
    __floordiv__, __rfloordiv__ = _arithmetic(operator.floordiv, 1)
    __truediv__, __rtruediv__ = _arithmetic(operator.truediv)
    __mod__, __rmod__ = _arithmetic(operator.mod)
    __eq__, __ne__, __lt__, __le__, __gt__, __ge__ = map(
        _comparison, (operator.eq, operator.ne, operator.lt, operator.le, operator.gt, operator.ge)
    )

    def __neg__(self) -> Any:
        return self * -1

    def __abs__(self) -> Any:
        return self.tape.combine(max, self, -self)

    def __bool__(self) -> bool:
        return bool(self != 0)

    def __index__(self) -> int:
        return int(self.tape.pin(self))

    def __float__(self) -> float:
        return float(self.tape.pin(self))

    def __hash__(self) -> int:
        return hash(self.tape.pin(self))

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        return np.array(self.tape.pin(self), dtype)

    def __repr__(self) -> str:
        return repr(self.first)

    def __format__(self, style: str) -> str:
        return format(self.first, style)


class Tape:
    """Values lie in numbered slots. A step fills one from others, and no step is recorded twice."""

    def __init__(self, sizes: Sequence[int]) -> None:
        self.axes = [
            cast(int, Side(self, slot, size, _TYPICAL_SIDE if size == 1 else size))
            for slot, size in enumerate(sizes)
        ]
        self.has_typical = 1 in sizes
        """Whether the typical size differs from the first, and has passed every guard."""
        self.notes: dict[Any, Any] = {}
        """For caches, which must not let a side outlive the recording."""
        self.results: dict[tuple[_Function, int, int], Side] = {}
        """Those of arithmetic on a side's slot and an int."""
        self._values: list[Any] = list(sizes)
        self._steps: list[tuple[int, _Function, _Function]] = []
        self._is_paused = True
        self._open = set(range(len(sizes)))
        self._known: dict[Hashable, Any] = {}
        self._lifted: dict[int, tuple[int, object]] = {}

    def record(self, compute: Callable[[], _Value]) -> _Value:
        """What it gives, at the first size."""
        with self._running(paused=False):
            self._result = self._slot(compute())
        for memo in (self.axes, self.notes, self.results, self._open, self._known, self._lifted):
            memo.clear()
        return cast(_Value, self._values[self._result])

    def replay(self, sizes: Sequence[int]) -> Any:
        """The same at other sizes, or None if computing it afresh would take another course."""
        values = self._values.copy()
        values[: len(sizes)] = sizes
        try:
            for slot, function, operands in self._steps:
                values[slot] = function(*operands(values))
        except Exception:
            # A guard failed, or a call refused. Whoever computes afresh meets any real error again.
            return None
        return values[self._result]

    def combine(self, function: _Function, left: Any, right: Any) -> Any:
        key = function, self._slot(left), self._slot(right)
        if (side := self._known.get(key)) is None:
            first = function(self._values[key[1]], self._values[key[2]])
            typical = self._typically(function, (left, right), first)
            side = self._known[key] = Side(self, self._step(*key, value=first), first, typical)
        return side

    def compare(self, relation: _Function, left: Any, right: Any) -> bool:
        key = relation, self._slot(left), self._slot(right)
        if (holds := self._known.get(key)) is None:
            holds = self._known[key] = bool(relation(self._values[key[1]], self._values[key[2]]))
            self._guard(holds, *key)
            if self._typically(relation, (left, right), holds) != holds:
                self.has_typical = False
        return cast(bool, holds)

    def pin(self, value: Taped) -> Any:
        self.compare(operator.eq if type(value) is Side else operator.is_, value, value.first)
        return value.first

    def call(self, function: _Function, arguments: tuple[Any, ...]) -> Any:
        slots = tuple(map(self._slot, arguments))
        if self._open.isdisjoint(slots):
            return function(*arguments)
        key = function, *slots
        if key not in self._known:
            try:
                with self._running(paused=True):
                    first = function(*[self._values[slot] for slot in slots])
            except Exception:
                # The caller may go on, in a way that suits only these numbers.
                pinned(arguments)
                raise

            @cache
            def typical() -> Any:
                with self._running(paused=True):
                    return self._typically(function, arguments, first)

            self._known[key] = self._taped(
                self._step(function, *slots, value=first), first, typical
            )
        return self._known[key]

    @contextmanager
    def _running(self, paused: bool) -> Iterator[None]:
        token, was_paused = recording.set(None if paused else self), self._is_paused
        self._is_paused = paused
        try:
            yield
        finally:
            recording.reset(token)
            self._is_paused = was_paused

    def _typically(self, function: _Function, arguments: tuple[Any, ...], first: Any) -> Any:
        if self.has_typical:
            try:
                return function(*[_mapped(x, _typical) for x in arguments])
            except Exception:
                self.has_typical = False
        return first

    def _taped(self, slot: int, first: Any, typical: Callable[[], Any]) -> Any:
        """A call's result as its caller sees it: numbers are sides, and answers are guarded."""
        if type(first) in (int, float):
            other = typical() if self.has_typical else first
            return Side(self, slot, first, other if type(other) is type(first) else first)
        if first is None or type(first) is bool:
            self._guard(True, operator.is_, slot, self._slot(first))
            return first
        if type(first) is not tuple:
            self._guard(False, operator.is_, slot, self._slot(None))
            return Taped(self, slot, first, typical)
        self._guard(True, _has_length, slot, self._slot(len(first)))
        return tuple(
            self._taped(
                self._step(operator.getitem, slot, self._slot(at), value=part),
                part,
                partial(lambda at: typical()[at], at),
            )
            for at, part in enumerate(first)
        )

    def _guard(self, holds: bool, relation: _Function, left: int, right: int) -> None:
        self._step(_guard, self._slot(holds), self._slot(relation), left, right)

    def _step(self, function: _Function, *operands: int, value: Any = None) -> int:
        slot = len(self._values)
        chosen = operands if len(operands) > 1 else (slice(operands[0], operands[0] + 1),)
        self._steps.append((slot, function, operator.itemgetter(*chosen)))
        self._values.append(value)
        self._open.add(slot)
        return slot

    def _slot(self, value: Any) -> int:
        """Where a value lies. A record that holds sides is made again from its parts."""
        kind: Any = type(value)
        if kind is Side or kind is Taped:
            if value.tape is not self or self._is_paused:
                raise RuntimeError("a side was used outside its recording, or hidden from a call")
            return value.slot  # type: ignore[no-any-return]
        if kind is int:
            return self._known.get(value) or self._fixed(value, value)
        if kind in _KEYED_BY_VALUE or kind is float:
            return self._fixed((kind, value.hex() if kind is float else value), value)
        if id(value) in self._lifted:
            return self._lifted[id(value)][0]
        if (record := _record_type(kind)) is None:
            return self._fixed((id, id(value)), value)
        make, parts = record[0], tuple(map(self._slot, record[1](value)))
        if self._open.isdisjoint(parts):
            slot = self._fixed((make, *parts), value)
        elif (slot := self._known.get((make, *parts), -1)) < 0:
            made = make(*[self._values[part] for part in parts])
            slot = self._known[make, *parts] = self._step(make, *parts, value=made)
        self._lifted[id(value)] = slot, value
        return slot

    def _fixed(self, key: Hashable, value: object) -> int:
        if (slot := self._known.get(key)) is None:
            slot = self._known[key] = len(self._values)
            self._values.append(value)
        return cast(int, slot)


def per_size(function: Callable[_Arguments, _Value]) -> Callable[_Arguments, _Value]:
    """Makes a function's calls again at each size, if their arguments hold sides.

    Sides may lie in tuples, lists, dicts, partials and dataclasses, which must not change later.
    Calls with equal arguments share one result.
    """

    def call(*arguments: _Arguments.args, **keywords: _Arguments.kwargs) -> _Value:
        if (tape := recording.get()) is None:
            return function(*arguments, **keywords)
        if keywords:
            return cast(_Value, tape.call(_with_keywords, (function, keywords, *arguments)))
        return cast(_Value, tape.call(function, arguments))

    return call


def surely_equal(first: int, second: int) -> bool:
    """True is guarded. False is not, so it must lead to code that suits equal numbers too."""
    if isinstance(first, Side) or isinstance(second, Side):
        return first is second or (_samples(first) == _samples(second) and first == second)
    return first == second


def is_one(side: int) -> bool:
    return side == 1 if type(side) is int else surely_equal(side, 1)


def same_shape(first: Sequence[int], second: Sequence[int]) -> bool:
    """`surely_equal`, side by side."""
    if not recording.get():
        return first == second
    return list(map(_samples, first)) == list(map(_samples, second)) and first == second


def is_fixed(value: object) -> bool:
    """Whether it holds nothing that a tape follows."""
    return at_first(value) is value


def at_first(value: _Value) -> _Value:
    """With the plain numbers of the size that is being recorded."""
    return cast(_Value, _mapped(value, _FIRST) if recording.get() else value)


def typical(value: _Value) -> _Value:
    """The same, but open axes that are 1 are larger, if the model takes that."""
    return cast(_Value, _mapped(value, _typical) if recording.get() else value)


def pinned(value: _Value) -> _Value:
    """As `at_first`, with guards that hold it to those numbers."""
    return cast(_Value, _mapped(value, tape.pin) if (tape := recording.get()) else value)


_FIRST = operator.attrgetter("first")


def _samples(side: Any) -> tuple[int, int]:
    return (side.first, _typical(side)) if type(side) is Side else (side, side)


def _typical(value: Taped) -> Any:
    if not value.tape.has_typical:
        return value.first
    return value.typical if type(value) is Side else value.typical()


def _mapped(value: Any, convert: Callable[[Taped], Any]) -> Any:
    kind: Any = type(value)
    if kind is Side or kind is Taped:
        return convert(value)
    if kind is int or (record := _record_type(kind)) is None:
        return value
    old = record[1](value)
    new = [x if type(x) is int else _mapped(x, convert) for x in old]
    return value if all(map(operator.is_, old, new)) else record[0](*new)


@lru_cache(maxsize=256)
def _record_type(kind: Any) -> tuple[_Function, _Function] | None:
    """How to make such a value from its parts, and how to get those."""
    if kind is tuple:
        return (lambda *parts: parts), tuple
    if kind is list:
        return (lambda *parts: list(parts)), tuple
    if issubclass(kind, tuple):
        return kind, tuple
    if kind is dict:
        return (lambda *items: dict(items)), dict.items
    if kind is partial:
        return (lambda f, a, k: partial(f, *a, **k)), lambda x: (x.func, x.args, x.keywords)
    if not is_dataclass(kind):
        return None
    names = [entry.name for entry in fields(kind)]

    def make(*parts: object) -> object:
        # The original's checks are on the tape already.
        made: object = object.__new__(cast(type, kind))
        vars(made).update(zip(names, parts, strict=True))
        return made

    return make, lambda value: [getattr(value, name) for name in names]


def _guard(holds: bool, relation: _Function, left: object, right: object) -> None:
    if relation(left, right) != holds:
        raise ValueError("the recording took another course")


def _has_length(values: tuple[object, ...], length: int) -> bool:
    return len(values) == length


def _with_keywords(function: _Function, keywords: dict[str, Any], *arguments: object) -> Any:
    return function(*arguments, **keywords)
