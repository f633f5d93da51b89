"""The arguments of `tidl.load` that several readers take."""

from __future__ import annotations

import operator
import os
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from pathlib import Path

from tidl.graph.errors import TidlError, require, require_name
from tidl.graph.tensor import Shape, Tensor

FilePath = str | os.PathLike[str]
Source = FilePath | bytes
"""A model's file, or its content."""
InputShapes = Mapping[str, Sequence[int]]
ShapeFunction = Callable[[Sequence[Shape], bytes], Sequence[Sequence[int]]]
ShapeFunctions = Mapping[str, ShapeFunction]


def name_of(source: Source) -> str:
    return "the buffer" if isinstance(source, bytes) else str(source)


def size_of(source: Source) -> int:
    return len(source) if isinstance(source, bytes) else os.path.getsize(source)


def content_of(source: Source) -> bytes:
    return source if isinstance(source, bytes) else Path(source).read_bytes()


def require_outputs(names: Iterable[str], known: Collection[str]) -> None:
    for name in names:
        require_name(name, known, f"outputs= names {name!r}, but the model has no such tensor")


def ask_for_shapes(
    function: ShapeFunction, inputs: Sequence[Tensor], blob: bytes, count: int
) -> tuple[Shape, ...]:
    """The `count` output shapes of a user-defined layer."""
    try:
        answer = function([tensor.shape for tensor in inputs], blob)
    except Exception as error:
        raise TidlError(f"its function in udl_shapes= raised {error!r}") from error
    problem = f"its function in udl_shapes= must return a list of {count} shapes, not {answer!r}"
    try:
        shapes = tuple(tuple(map(operator.index, shape)) for shape in answer)
    except TypeError:
        raise TidlError(problem) from None
    require(len(shapes) == count, problem)
    return shapes
