"""Operations that rearrange stored values. Only Concat looks at scales."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, cast

import numpy as np

from tidl.graph.errors import require
from tidl.graph.ops.base import (
    Arrays,
    Operation,
    Shapes,
    Tensors,
    require_axis,
    require_choice,
    require_same_type,
    require_shape,
    require_table,
)
from tidl.graph.ops.pointwise import Pointwise
from tidl.graph.shapes import reshaped, with_side
from tidl.graph.sizes.tape import is_one, per_size
from tidl.graph.tensor import Array, Shape, Tensor


@dataclass(frozen=True, eq=False)
class Movement(Operation):
    """Every output element is a copy of one of the first input's, or a fill value."""

    def check(self, inputs: Tensors, outputs: Tensors) -> None:
        for output in outputs:
            require_same_type(inputs[0], output)


@dataclass(frozen=True, eq=False)
class Reshape(Movement):
    kind = "reshape"
    shape: Shape | None = None
    """One side may be -1. Without a shape, the same bytes only get another scale or name."""

    def infer(self, inputs: Tensors) -> Shapes:
        return [reshaped(inputs[0].shape, self.shape)]

    def compute(self, values: Arrays, inputs: Tensors, outputs: Tensors) -> Arrays:
        return values if self.shape is None else [values[0].reshape(self.shape)]


@dataclass(frozen=True, eq=False)
class Transpose(Movement):
    kind = "transpose"
    order: tuple[int, ...]

    def infer(self, inputs: Tensors) -> Shapes:
        shape = inputs[0].shape
        require(
            sorted(self.order) == list(range(len(shape))),
            f"{self.order} is not an order of the axes of {shape}",
        )
        return [tuple(shape[axis] for axis in self.order)]

    def compute(self, values: Arrays, inputs: Tensors, outputs: Tensors) -> Arrays:
        return [values[0].transpose(self.order)]


@dataclass(frozen=True, eq=False)
class Slice(Movement):
    kind = "slice"
    cuts: tuple[tuple[int | None, int | None, int], ...]
    """A start, a stop and a step for each leading axis, as in Python."""

    @classmethod
    def along(cls, axis: int, start: int, count: int) -> Slice:
        return cls((*[(None, None, 1)] * axis, (start, start + count, 1)))

    def ranges(self, shape: Shape) -> Sequence[range]:
        """The positions that it takes along every axis."""
        return [range(start, start + count * step, step) for start, count, step in self.runs(shape)]

    def runs(self, shape: Shape) -> Sequence[tuple[int, int, int]]:
        """The same, each as a start, a count and a step."""
        require(
            len(self.cuts) <= len(shape) and all(step for _, _, step in self.cuts),
            f"the slice {self.cuts} has a step of 0, or more axes than {shape}",
        )
        taken = [(*_run(side, cut), cut[2]) for side, cut in zip(shape, self.cuts, strict=False)]
        return [*taken, *((0, side, 1) for side in shape[len(taken) :])]

    def infer(self, inputs: Tensors) -> Shapes:
        return [tuple(count for _, count, _ in self.runs(inputs[0].shape))]

    def compute(self, values: Arrays, inputs: Tensors, outputs: Tensors) -> Arrays:
        return [np.asarray(values[0][tuple(slice(*cut) for cut in self.cuts)])]


@dataclass(frozen=True, eq=False)
class Split(Movement):
    kind = "split"
    axis: int
    sizes: tuple[int, ...]

    def infer(self, inputs: Tensors) -> Shapes:
        require_axis(self.axis, inputs[0])
        shape = inputs[0].shape
        require(
            sum(self.sizes) == shape[self.axis],
            f"pieces {list(self.sizes)} do not add to {shape[self.axis]}",
        )
        return [with_side(shape, self.axis, size) for size in self.sizes]

    def compute(self, values: Arrays, inputs: Tensors, outputs: Tensors) -> Arrays:
        return np.split(values[0], np.cumsum(self.sizes)[:-1], self.axis)


@dataclass(frozen=True, eq=False)
class Broadcast(Movement):
    kind = "broadcast"
    shape: Shape

    def infer(self, inputs: Tensors) -> Shapes:
        source = inputs[0].shape
        require(
            len(source) <= len(self.shape)
            and all(
                is_one(a) or a in (b, 1)
                for a, b in zip(source[::-1], self.shape[::-1], strict=False)
            ),
            f"cannot broadcast {source} to {self.shape}",
        )
        return [self.shape]

    def compute(self, values: Arrays, inputs: Tensors, outputs: Tensors) -> Arrays:
        return [np.broadcast_to(values[0], self.shape)]


@dataclass(frozen=True, eq=False)
class Pad(Movement):
    """`pads` is (before, after) for every axis; `value` is a stored value."""

    kind = "pad"
    pads: tuple[tuple[int, int], ...]
    mode: str = "constant"
    value: float = 0

    def infer(self, inputs: Tensors) -> Shapes:
        (source,) = inputs
        require_choice(self.mode, ("constant", "edge", "reflect", "symmetric", "wrap"))
        require(
            0 < len(self.pads) == len(source.shape)
            and all(x >= 0 for ends in self.pads for x in ends),
            f"pads {self.pads} must be two counts, from 0, for each axis of {source.shape}",
        )
        if source.dtype.kind in "iu":
            limits = np.iinfo(source.dtype)
            require(limits.min <= self.value <= limits.max, f"{self.value} is no {source.dtype}")
        return [tuple(size + sum(pads) for size, pads in zip(source.shape, self.pads, strict=True))]

    def compute(self, values: Arrays, inputs: Tensors, outputs: Tensors) -> Arrays:
        if self.mode == "constant":
            return [np.pad(values[0], self.pads, constant_values=self.value)]
        return [np.pad(values[0], self.pads, cast(Any, self.mode))]


@dataclass(frozen=True, eq=False)
class Gather(Movement):
    """NumPy's take. The second input holds the indices; negative ones count from the end."""

    kind = "gather"
    arity = 2
    axis: int

    def infer(self, inputs: Tensors) -> Shapes:
        require_axis(self.axis, inputs[0])
        require_index_type(inputs[1])
        return [with_side(inputs[0].shape, self.axis, *inputs[1].shape)]

    def compute(self, values: Arrays, inputs: Tensors, outputs: Tensors) -> Arrays:
        value, indices = values
        require_indices(indices, value.shape[self.axis])
        return [np.asarray(value.take(indices, self.axis))]


@dataclass(frozen=True, eq=False)
class GatherND(Movement):
    """Each row of the second input is a position along the first input's leading axes."""

    kind = "gather_nd"
    arity = 2

    def infer(self, inputs: Tensors) -> Shapes:
        require_index_type(inputs[1])
        shape, index_shape = inputs[0].shape, inputs[1].shape
        require(
            len(index_shape) > 0 and index_shape[-1] <= len(shape),
            f"indices of shape {index_shape} do not fit {shape}",
        )
        return [(*index_shape[:-1], *shape[index_shape[-1] :])]

    def compute(self, values: Arrays, inputs: Tensors, outputs: Tensors) -> Arrays:
        value, indices = values
        per_axis = tuple(np.moveaxis(indices, -1, 0))
        for along, size in zip(per_axis, value.shape, strict=False):
            require_indices(along, size)
        return [np.asarray(value[per_axis])]


@dataclass(frozen=True, eq=False)
class Concat(Operation):
    """Converts each input to the output's scale, by its table if there are any, and joins them."""

    kind = "concat"
    is_variadic = True
    axis: int
    tables: tuple[Array, ...] = ()

    def infer(self, inputs: Tensors) -> Shapes:
        first = inputs[0].shape
        for piece in inputs:
            require_axis(self.axis, piece)
            require_shape(piece, with_side(first, self.axis, piece.shape[self.axis]))
        return [with_side(first, self.axis, sum(piece.shape[self.axis] for piece in inputs))]

    def check(self, inputs: Tensors, outputs: Tensors) -> None:
        require(len(self.tables) in (0, len(inputs)), "needs no tables, or one per input")
        for table, source in zip(self.tables, inputs, strict=False):
            require_table(table, [source], outputs[0])

    def conversion(self, position: int) -> Pointwise:
        return Pointwise("identity", table=self.tables[position] if self.tables else None)

    def compute(self, values: Arrays, inputs: Tensors, outputs: Tensors) -> Arrays:
        pieces = [
            self.conversion(position).compute([value], [inputs[position]], outputs)[0]
            for position, value in enumerate(values)
        ]
        return [np.concatenate(pieces, self.axis)]


def require_indices(indices: Array, size: int) -> None:
    low, high = int(indices.min()), int(indices.max())
    require(-size <= low and high < size, f"indices {low}..{high} leave an axis of {size}")


def require_index_type(tensor: Tensor) -> None:
    require(tensor.dtype.kind in "iu", f"indices {tensor.name!r} are {tensor.dtype}, not integers")


@per_size
def _run(side: int, cut: tuple[int | None, int | None, int]) -> tuple[int, int]:
    taken = range(side)[slice(*cut)]
    return taken.start, len(taken)
