"""Gives a model's inputs their first sizes. Each axis that the file leaves open is its own."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from tidl.formats.arguments import InputShapes
from tidl.formats.onnx.model import Declaration, Graph
from tidl.graph.errors import TidlError, require
from tidl.graph.sizes.tracing import Trace
from tidl.graph.tensor import ELEMENT_TYPES, Tensor


def bind_symbols(graph: Graph, given: InputShapes) -> dict[str, int]:
    """The first size of each symbol: what `input_shapes=` makes it, or 1 for a batch."""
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


def unsized_axes(graph: Graph, given: InputShapes, symbols: Mapping[str, int]) -> list[str]:
    """The open axes, batches aside, that have no first size yet."""
    return [
        f"axis {_axis_name(stated, axis)!r} of {name!r}"
        for name in graph.inputs
        if name not in given and (stated := graph.declarations[name].shape)
        for axis, side in enumerate(stated)
        if axis and not isinstance(side, int) and side not in symbols
    ]


def input_tensor(
    name: str,
    declaration: Declaration,
    given: InputShapes,
    symbols: Mapping[str, int],
    usual: int,
    trace: Trace,
) -> Tensor:
    if declaration.dtype is None or declaration.dtype not in ELEMENT_TYPES:
        raise TidlError(
            f"it is {declaration.type_name}; export the model with an input of "
            f"{', '.join(map(str, ELEMENT_TYPES))}"
        )
    stated = declaration.shape
    if stated is None and name not in given:
        raise TidlError(f"it has no shape; pass input_shapes={{{name!r}: (1, 3, 224, 224)}} or so")
    stated = (None,) * len(given[name]) if stated is None else stated
    sides = []
    for axis, side in enumerate(stated):
        size = symbols.get(side) if isinstance(side, str) else side
        size = given[name][axis] if name in given else size
        size = (usual if axis else 1) if size is None else size
        sides.append(size if size == side else trace.axis(_axis_name(stated, axis), size))
    return Tensor(name, tuple(sides), declaration.dtype)


def _axis_name(stated: Sequence[int | str | None], axis: int) -> str:
    side = stated[axis]
    is_named = isinstance(side, str) and side != "?" and stated.count(side) == 1
    return str(side) if is_named else f"axis_{axis}"


def _show(sides: Sequence[int | str | None]) -> str:
    return f"({', '.join(str(side or '?') for side in sides)})"
