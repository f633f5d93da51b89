"""Fixes the sizes of a model's inputs."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from tidl.formats.arguments import InputShapes
from tidl.formats.onnx.model import Declaration, Graph
from tidl.graph.errors import TidlError, require
from tidl.graph.tensor import ELEMENT_TYPES, Tensor


def bind_symbols(graph: Graph, given: InputShapes) -> dict[str, int]:
    """The size of each symbol: what `input_shapes=` makes it, or 1 for a batch."""
    symbols: dict[str, int] = {}
    for name, shape in given.items():
        require(
            name in graph.inputs,
            f"input_shapes= names {name!r}, but the inputs are {list(graph.inputs)}",
        )
        stated = graph.declarations[name].shape
        if stated is None:
            continue
        problem = f"input_shapes= gives {name!r} shape {shape}, but the model needs {_show(stated)}"
        require(len(shape) == len(stated), problem)
        for side, size in zip(stated, shape, strict=True):
            bound = symbols.setdefault(side, size) if isinstance(side, str) else side
            # Exporters reuse a symbol such as "?" for unrelated sizes, so only numbers bind;
            # some write 0 for a size that they do not know.
            require(isinstance(side, str) or bound in (None, 0, size), problem)
    for name in graph.inputs:
        stated = graph.declarations[name].shape
        if stated and isinstance(stated[0], str) and stated.count(stated[0]) == 1:
            symbols.setdefault(stated[0], 1)
    return symbols


def input_tensor(
    name: str, declaration: Declaration, given: InputShapes, symbols: Mapping[str, int]
) -> Tensor:
    if declaration.dtype is None or declaration.dtype not in ELEMENT_TYPES:
        raise TidlError(
            f"it is {declaration.type_name}; export the model with an input of "
            f"{', '.join(map(str, ELEMENT_TYPES))}"
        )
    if name in given:
        return Tensor(name, tuple(given[name]), declaration.dtype)
    stated = declaration.shape
    if stated is None:
        raise TidlError(f"it has no shape; pass input_shapes={{{name!r}: (1, 3, 224, 224)}} or so")
    sizes = [symbols.get(side) if isinstance(side, str) else side for side in stated]
    if sizes and sizes[0] is None:
        sizes[0] = 1
    free = [
        repr(side) if side else f"axis {axis}"
        for axis, side in enumerate(stated)
        if sizes[axis] is None
    ]
    example = _show([size or side for size, side in zip(sizes, stated, strict=True)])
    require(
        not free,
        f"the size of {' and '.join(free)} is not fixed; "
        f"pass input_shapes={{{name!r}: {example}}} with numbers filled in",
    )
    return Tensor(name, tuple(size or 0 for size in sizes), declaration.dtype)


def _show(sides: Sequence[int | str | None]) -> str:
    return f"({', '.join(str(side or '?') for side in sides)})"
