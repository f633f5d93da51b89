"""Tensors without elements. They are constants that exist only while a file is read."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from itertools import compress
from typing import TYPE_CHECKING

import numpy as np

from tidl.graph.errors import TidlError, require
from tidl.graph.limits import MAX_RANK, MAX_TENSOR_ELEMENTS
from tidl.graph.ops import Broadcast, Concat, MatrixProduct, Operation, Pad, Reduce, Split
from tidl.graph.ops.base import Shapes, Tensors
from tidl.graph.sizes.tracing import value_of
from tidl.graph.tensor import Array, Encoding, Shape, Tensor

if TYPE_CHECKING:
    from tidl.formats.builder import Builder

NEUTRAL = {"maximum": -math.inf, "minimum": math.inf, "product": 1.0, "sum": 0.0}
"""What leaves a reduction unchanged, and so its result for no elements."""


class Empty(Tensor):
    def _problem(self) -> str | None:
        is_modest = math.prod(side or 1 for side in self.shape) <= MAX_TENSOR_ELEMENTS
        is_sound = len(self.shape) <= MAX_RANK and min(self.shape) == 0 and is_modest
        return None if is_sound else f"has the impossible shape {self.shape}"


def tensor_or_empty(name: str, shape: Shape, encoding: Encoding) -> Tensor:
    """An empty one holds the network to sizes at which it keeps its shape."""
    if 0 in map(value_of, shape):
        return Empty(name, tuple(map(int, shape)), *encoding)
    return Tensor(name, shape, *encoding)


def nearest(value: float, encoding: Encoding) -> Array:
    """The stored value that comes closest."""
    if encoding.scale is not None:
        return Tensor("", (), *encoding).quantize(value)
    if encoding.dtype.kind in "iu":
        value = min(max(value, np.iinfo(encoding.dtype).min), np.iinfo(encoding.dtype).max)
    return np.array(value > 0 if encoding.dtype.kind == "b" else value, encoding.dtype)


def around_empties(
    builder: Builder,
    name: str,
    op: Operation,
    inputs: Tensors,
    outputs: Sequence[tuple[str, Encoding]],
    shapes: Shapes,
) -> list[Tensor]:
    """Add what is left of a layer that reads or writes an empty tensor."""
    results = [
        tensor_or_empty(x, shape, kind) for (x, kind), shape in zip(outputs, shapes, strict=True)
    ]
    for result in results:
        if isinstance(result, Empty):
            builder.define(result, np.empty(result.shape, result.dtype))
    is_written = [not isinstance(result, Empty) for result in results]
    is_read = [not isinstance(source, Empty) for source in inputs]
    if not any(is_written):
        return results
    if isinstance(op, Split):
        op = replace(op, sizes=tuple(compress(op.sizes, is_written)))
    elif isinstance(op, Concat):
        op = replace(op, tables=tuple(compress(op.tables, is_read)))
        inputs = list(compress(inputs, is_read))
    else:
        require(not all(is_read), "gives an empty tensor beside others")
        fill = _only_value(op, results[0].encoding)
        scalar = Tensor(builder.fresh_name(f"{name}/constant"), (), *results[0].encoding)
        op, inputs = Broadcast(shapes[0]), [builder.define(scalar, fill)]
    builder.add(name, op, inputs, list(compress(outputs, is_written)))
    return [builder.tensors[result.name] for result in results]


def _only_value(op: Operation, encoding: Encoding) -> Array:
    if isinstance(op, Reduce) and op.function in NEUTRAL:
        return nearest(NEUTRAL[op.function], encoding)
    if isinstance(op, MatrixProduct):
        return nearest(0, encoding)
    if isinstance(op, Pad) and op.mode == "constant":
        return nearest(op.value, Encoding(encoding.dtype))
    raise TidlError("has no result for an empty input")
