"""The arguments of `tidl.load` that several readers take."""

from __future__ import annotations

import operator
import os
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from tidl.graph.errors import TidlError, require, require_name
from tidl.graph.network import Network
from tidl.graph.sizes.formula import is_open
from tidl.graph.sizes.tracing import value_of
from tidl.graph.tensor import Shape, Tensor

FilePath = str | os.PathLike[str]
Source = FilePath | bytes
"""A model's file, or its content."""
InputShapes = Mapping[str, Sequence[int]]
ShapeFunction = Callable[[Sequence[Shape], bytes], Sequence[Sequence[int]]]
ShapeFunctions = Mapping[str, ShapeFunction]
# For open axes that nobody has sized: ImageNet's side, then those of patches of 16 and 14 that it
# lacks, a detector's, and the heights of lines of text.
_FIRST_SIDES = (224, 256, 640, 48, 32)


def name_of(source: Source) -> str:
    return "the buffer" if isinstance(source, bytes) else str(source)


def size_of(source: Source) -> int:
    return len(source) if isinstance(source, bytes) else os.path.getsize(source)


def content_of(source: Source) -> bytes:
    return source if isinstance(source, bytes) else Path(source).read_bytes()


def require_outputs(names: Iterable[str], known: Collection[str]) -> None:
    for name in names:
        require_name(name, known, f"outputs= names {name!r}, but the model has no such tensor")


def read_at_some_size(read: Callable[[int], Network], unsized: Sequence[str]) -> Network:
    """Try `read` with each usual side for the `unsized` axes, until the model takes one."""
    errors = []
    for side in _FIRST_SIDES:
        try:
            return read(side)
        except TidlError as error:
            if not unsized:
                raise
            errors.append(error)
    raise TidlError(
        f"{errors[0]}\nThat is with {_FIRST_SIDES[0]} for {' and '.join(unsized)}; "
        "pass input_shapes= if the model needs another size."
    ) from errors[0].__cause__


def ask_for_shapes(
    function: ShapeFunction, inputs: Sequence[Tensor], blob: bytes, count: int
) -> tuple[Shape, ...]:
    """The `count` output shapes of a user-defined layer."""
    try:
        answer = function([tuple(map(value_of, tensor.shape)) for tensor in inputs], blob)
    except Exception as error:
        raise TidlError(f"its function in udl_shapes= raised {error!r}") from error
    problem = f"its function in udl_shapes= must return a list of {count} shapes, not {answer!r}"
    try:
        shapes = tuple(tuple(map(operator.index, shape)) for shape in answer)
    except TypeError:
        raise TidlError(problem) from None
    require(len(shapes) == count, problem)
    if is_open(tuple(inputs)):
        # A function that cannot take traced sides leaves the layer at its first size.
        with suppress(Exception):
            traced = tuple(
                tuple(x if is_open(x) else operator.index(x) for x in shape)
                for shape in function([tensor.shape for tensor in inputs], blob)
            )
            if tuple(tuple(map(value_of, shape)) for shape in traced) == shapes:
                return traced
    return shapes
