"""The arguments of `tidl.load` that several readers take."""

from __future__ import annotations

import operator
import os
from collections.abc import Callable, Mapping, Sequence

from tidl.graph.errors import TidlError, require
from tidl.graph.tensor import Shape, Tensor

FilePath = str | os.PathLike[str]
InputShapes = Mapping[str, Sequence[int]]
ShapeFunction = Callable[[Sequence[Shape], bytes], Sequence[Sequence[int]]]
ShapeFunctions = Mapping[str, ShapeFunction]


def ask_for_shapes(
    function: ShapeFunction, inputs: Sequence[Tensor], blob: bytes, count: int
) -> list[Shape]:
    """The `count` output shapes of a user-defined layer."""
    try:
        answer = function([tensor.shape for tensor in inputs], blob)
    except Exception as error:
        raise TidlError(f"its function in udl_shapes= raised {error!r}") from error
    problem = f"its function in udl_shapes= must return a list of {count} shapes, not {answer!r}"
    try:
        shapes = [tuple(map(operator.index, shape)) for shape in answer]
    except TypeError:
        raise TidlError(problem) from None
    require(len(shapes) == count, problem)
    return shapes
