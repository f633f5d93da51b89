"""Arm NN's backend options, and the settings that they resolve to."""

from __future__ import annotations

import operator
import warnings
from collections.abc import Iterable, Iterator, Mapping

import numpy as np

from tidl.backends.settings import (
    CPU_ACC,
    CPU_REF,
    MAX_THREADS,
    Settings,
    default_instruction_set,
    instruction_sets,
)
from tidl.graph.errors import TidlError, TidlWarning, require

Value = bool | int | float | str

BACKENDS = (CPU_ACC, CPU_REF)
_DEVICE_TYPES = ("EVE", "DSP")
_CPU_ACC_OPTIONS: dict[str, type] = {
    "NumberOfThreads": int,
    "FastMathEnabled": bool,
    "InstructionSet": str,
    "SveEnabled": bool,
    "SmeEnabled": bool,
}
_FORMS = "a sequence of BackendOptions, or a dict such as {'CpuAcc': {'NumberOfThreads': 2}}"
_SWITCHES = {"true": True, "1": True, "false": False, "0": False}


class BackendId:
    """A backend's name. It equals and hashes as its string, which serves wherever it does."""

    def __init__(self, id: str | BackendId) -> None:
        if not isinstance(id, str | BackendId):
            raise TypeError(f"a backend id is a string, such as 'CpuAcc', not {id!r}")
        self._id = str(id)

    def Get(self) -> str:
        return self._id

    def IsCpuRef(self) -> bool:
        return self._id == CPU_REF

    def __str__(self) -> str:
        return self._id

    def __repr__(self) -> str:
        return f"BackendId({self._id!r})"

    def __eq__(self, other: object) -> bool:
        return self._id == str(other) if isinstance(other, str | BackendId) else NotImplemented

    def __hash__(self) -> int:
        return hash(self._id)


class BackendOption:
    """An immutable name and value, compared by value.

    Floats, and integers past 32 bits, are kept as float32. Other types raise TypeError.
    """

    def __init__(self, name: str, value: Value) -> None:
        if not isinstance(name, str):
            raise TypeError(f"an option's name is a string, not {name!r}")
        self._name, self._value = name, _stored(value)

    def GetName(self) -> str:
        return self._name

    def GetValue(self) -> Value:
        return self._value

    def _key(self) -> tuple[str, type, Value]:
        # True equals 1 in Python, but only one of them suits any option.
        return self._name, type(self._value), self._value

    def __repr__(self) -> str:
        return f"BackendOption({self._name!r}, {self._value!r})"

    def __eq__(self, other: object) -> bool:
        return self._key() == other._key() if isinstance(other, BackendOption) else NotImplemented

    def __hash__(self) -> int:
        return hash(self._key())


def _stored(given: object) -> Value:
    value = given.item() if isinstance(given, np.generic) else given
    if isinstance(value, bool | str):
        return value
    if isinstance(value, int) and -(1 << 31) <= value < 1 << 32:
        return int(value)
    if isinstance(value, int | float):
        with np.errstate(over="ignore"):
            return float(np.float32(value))
    raise TypeError(f"an option's value is a bool, int, float or str, not {type(given).__name__}")


class BackendOptions:
    """One backend's options, in the order they were added. Given another group, copies it.

    It has a length, takes indices, iterates, and compares by value.
    """

    def __init__(self, backend_id: str | BackendId | BackendOptions) -> None:
        self._id: BackendId
        self._options: tuple[BackendOption, ...]
        if isinstance(backend_id, BackendOptions):
            self._id, self._options = backend_id._id, backend_id._options
        else:
            self._id, self._options = BackendId(backend_id), ()

    def AddOption(self, option: BackendOption) -> None:
        if not isinstance(option, BackendOption):
            raise TypeError(f"AddOption takes a BackendOption, not {type(option).__name__}")
        self._options += (option,)

    def GetBackendId(self) -> BackendId:
        return self._id

    def GetOptionCount(self) -> int:
        return len(self._options)

    def GetOption(self, index: int) -> BackendOption:
        """A negative index raises OverflowError, and one past the end IndexError."""
        if operator.index(index) < 0:
            raise OverflowError(f"an option's index cannot be negative, but is {index}")
        if index >= len(self._options):
            raise IndexError(f"there is no option {index}; the group has {len(self._options)}")
        return self._options[index]

    __len__ = GetOptionCount
    __getitem__ = GetOption

    def __iter__(self) -> Iterator[BackendOption]:
        return iter(self._options)

    def __repr__(self) -> str:
        options = "".join(f" {option.GetName()}={option.GetValue()!r}" for option in self)
        return f"<BackendOptions for {self._id}:{options}>"

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, BackendOptions):
            return NotImplemented
        return (self._id, self._options) == (other._id, other._options)


Options = Iterable[BackendOptions] | BackendOptions | Mapping[str, Mapping[str, object]]
Backends = Iterable[str | BackendId]


def option_groups(options: Options) -> list[BackendOptions]:
    """Any form of `options=` as a list, which can be read again and pickled."""
    if isinstance(options, Mapping):
        return [_group(backend, values) for backend, values in options.items()]
    groups = [options] if isinstance(options, BackendOptions) else list(options)
    for group in groups:
        if not isinstance(group, BackendOptions):
            raise TypeError(f"options is {_FORMS}, but holds {group!r}")
    return groups


def _group(backend: str, values: object) -> BackendOptions:
    if not isinstance(values, Mapping):
        raise TypeError(f"options is {_FORMS}, but maps {backend!r} to {values!r}")
    group = BackendOptions(backend)
    for name, value in values.items():
        group.AddOption(BackendOption(name, value))
    return group


def options_from_text(assignments: Iterable[str]) -> list[BackendOptions]:
    """CpuAcc's options from a command line's `NAME=VALUE`, in any letter case."""
    names = {name.lower(): name for name in _CPU_ACC_OPTIONS}
    group = BackendOptions(CPU_ACC)
    for assignment in assignments:
        name, equals, text = (part.strip() for part in assignment.partition("="))
        require(bool(equals), f"option {assignment!r} is not NAME=VALUE, as in NumberOfThreads=2")
        name = names.get(name.lower(), name)
        value: Value = text.lower()
        if _CPU_ACC_OPTIONS.get(name) is bool:
            value = _SWITCHES.get(text.lower(), text)
        elif _CPU_ACC_OPTIONS.get(name) is int and text.isdecimal() and len(text) < 10:
            value = int(text)
        option = BackendOption(name, value)
        _check(CPU_ACC, option)
        group.AddOption(option)
    return [group] if group else []


def resolve_settings(
    options: Options,
    backends: Backends,
    *,
    device_type: str | None = None,
    threads: int = 1,
    keep_tensors: bool = False,
) -> Settings:
    """`device_type` is "EVE" or "DSP" on an Executor. `threads` is what NumberOfThreads=0 means."""
    groups, known = option_groups(options), BACKENDS + _DEVICE_TYPES
    for group in groups:
        backend = group.GetBackendId().Get()
        if backend not in known:
            _ignore(backend, f"there is no such backend here, only {', '.join(known)}")
            continue
        for option in group:
            _check(backend, option)
        if backend in _DEVICE_TYPES and device_type is None:
            _ignore(backend, "only an Executor has a device type; address them to CpuAcc")
    values = {
        option.GetName(): option.GetValue()
        for reader in (CPU_ACC, device_type)
        for group in groups
        if group.GetBackendId() == reader
        for option in group
    }
    return Settings(
        backends=available(backends),
        threads=int(values.get("NumberOfThreads") or threads),
        instruction_set=str(values.get("InstructionSet") or default_instruction_set()),
        fast_math=bool(values.get("FastMathEnabled")),
        keep_tensors=keep_tensors,
    )


def available(backends: Backends) -> tuple[str, ...]:
    listed = [backends] if isinstance(backends, str | BackendId) else backends
    requested = dict.fromkeys(BackendId(backend).Get() for backend in listed)
    found = tuple(name for name in requested if name in BACKENDS)
    require(
        bool(found),
        f"none of the requested backends {list(requested)} exists here; "
        f"the available ones are {', '.join(BACKENDS)}",
    )
    return found


def _ignore(backend: str, reason: str) -> None:
    warnings.warn(f"the options for {backend!r} are ignored: {reason}", TidlWarning, stacklevel=4)


def _check(backend: str, option: BackendOption) -> None:
    name, value = option.GetName(), option.GetValue()
    accepted = {} if backend == CPU_REF else _CPU_ACC_OPTIONS
    if name not in accepted:
        listing = ", ".join(f"{known} ({kind.__name__})" for known, kind in accepted.items())
        raise TidlError(f"{backend} has no option {name!r}; it accepts {listing or 'none'}")
    if name == "NumberOfThreads":
        fits = value in range(MAX_THREADS + 1)
        wanted = f"an int from 0 to {MAX_THREADS}"
    elif name == "InstructionSet":
        fits = value in instruction_sets()
        wanted = f"one that this CPU runs: {', '.join(instruction_sets())}"
    else:
        fits, wanted = True, "a bool, true or false"
    require(
        fits and type(value) is accepted[name],
        f"{backend}'s option {name} is {value!r}, but must be {wanted}",
    )
