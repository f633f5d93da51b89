"""The table of operators. A converter's keyword parameters are the attributes that it handles."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from functools import cached_property
from types import UnionType
from typing import Any, Literal, TypeVar, Union, get_args, get_origin

import numpy as np

from tidl.formats.onnx.model import Node, Unreadable
from tidl.formats.onnx.site import Result, Site
from tidl.graph.errors import TidlError, require

Flag = Literal[0, 1]
Integers = tuple[int, ...]
Floats = tuple[float, ...]
MICROSOFT = "com.microsoft"
ANY_NUMBER = 1 << 16

_Function = TypeVar("_Function", bound=Callable[..., Result | Sequence[Result]])


class Converter:
    def __init__(
        self, function: Callable[..., Result | Sequence[Result]], most_inputs: int
    ) -> None:
        self.function, self.most_inputs = function, most_inputs

    @cached_property
    def _attributes(self) -> dict[str, inspect.Parameter]:
        parameters = inspect.signature(self.function, eval_str=True).parameters
        return {name: p for name, p in parameters.items() if p.kind is p.KEYWORD_ONLY}

    def convert(self, site: Site) -> Sequence[Result]:
        self._check(site.node)
        results = self.function(site, **site.node.attributes)
        return results if isinstance(results, Sequence) else [results]

    def _check(self, node: Node) -> None:
        problems = []
        for name, value in node.attributes.items():
            if name not in self._attributes:
                known = ", ".join(self._attributes) or "none"
                problems.append(f"tidl does not know attribute {name!r} (it knows {known})")
            elif isinstance(value, Unreadable):
                problems.append(f"attribute {name} {value.problem}")
            elif not _fits(value, wanted := self._attributes[name].annotation):
                problems.append(f"attribute {name} is {value!r:.60}; tidl runs {_describe(wanted)}")
        for name, parameter in self._attributes.items():
            if parameter.default is parameter.empty and name not in node.attributes:
                problems.append(f"attribute {name} is missing")
        if problems:
            raise TidlError(", and ".join(problems))
        require(
            not any(node.inputs[self.most_inputs :]), f"takes {self.most_inputs} inputs at most"
        )


CONVERTERS: dict[tuple[str, str], Converter] = {}
"""By domain and operator."""


def operator(*names: str, inputs: int = 1, domain: str = "") -> Callable[[_Function], _Function]:
    """Register a converter for operators that take up to this many inputs."""

    def register(function: _Function) -> _Function:
        CONVERTERS.update({(domain, name): Converter(function, inputs) for name in names})
        return function

    return register


def _fits(value: object, wanted: Any) -> bool:
    if wanted in (int, float, str, type(None)):
        return isinstance(value, wanted)
    origin, members = get_origin(wanted), get_args(wanted)
    if origin in (Union, UnionType):
        return any(_fits(value, member) for member in members)
    if origin is Literal:
        return isinstance(value, int | str) and value in members
    if origin is tuple:
        return isinstance(value, tuple) and all(_fits(item, members[0]) for item in value)
    return isinstance(value, np.ndarray)


def _describe(wanted: Any) -> str:
    origin, members = get_origin(wanted), get_args(wanted)
    if origin in (Union, UnionType):
        return _describe(members[0])
    if origin is Literal:
        return " or ".join(map(repr, members))
    if origin is tuple:
        return f"a list of {members[0].__name__}s"
    return {int: "an int", float: "a float", str: "a string"}.get(wanted, "a tensor")
