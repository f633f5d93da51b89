"""Operations that rearrange stored values. Only Concat looks at scales."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, cast

import numpy as np

from tidl.graph.errors import require
from tidl.graph.ops.base import (
    Arrays,
    Operation,
    Tensors,
    require_axis,
    require_choice,
    require_counts,
    require_same_type,
    require_shape,
    require_table,
)
from tidl.graph.ops.pointwise import Pointwise
from tidl.graph.tensor import Array, Tensor


@dataclass(frozen=True, eq=False)
class Movement(Operation):
    """Every output element is a copy of one of the first input's, or a fill value."""

    def _check_types(self, inputs: Tensors, outputs: Tensors, input_count: int = 1) -> None:
        require_counts(inputs, outputs, input_count)
        require_same_type(inputs[0], outputs[0])


@dataclass(frozen=True, eq=False)
class Reshape(Movement):
    """To the output's shape. It also gives the same bytes another scale or name."""

    kind = "reshape"

    def check(self, inputs: Tensors, outputs: Tensors) -> None:
        self._check_types(inputs, outputs)
        require(
            inputs[0].size == outputs[0].size,
            f"cannot reshape {inputs[0].shape} to {outputs[0].shape}",
        )

    def compute(self, values: Arrays, inputs: Tensors, outputs: Tensors) -> Arrays:
        return [values[0].reshape(outputs[0].shape)]


@dataclass(frozen=True, eq=False)
class Transpose(Movement):
    kind = "transpose"
    order: tuple[int, ...]

    def check(self, inputs: Tensors, outputs: Tensors) -> None:
        self._check_types(inputs, outputs)
        shape = inputs[0].shape
        require(
            sorted(self.order) == list(range(len(shape))),
            f"{self.order} is not an order of the axes of {shape}",
        )
        require_shape(outputs[0], [shape[axis] for axis in self.order])

    def compute(self, values: Arrays, inputs: Tensors, outputs: Tensors) -> Arrays:
        return [values[0].transpose(self.order)]


@dataclass(frozen=True, eq=False)
class Slice(Movement):
    """A start and a step, perhaps negative, for every axis. The output's shape gives the counts."""

    kind = "slice"
    starts: tuple[int, ...]
    steps: tuple[int, ...]

    def check(self, inputs: Tensors, outputs: Tensors) -> None:
        self._check_types(inputs, outputs)
        source, target = inputs[0].shape, outputs[0].shape
        require(
            len(source) == len(target) == len(self.starts) == len(self.steps)
            and all(
                0 < abs(step) < 2**31 and 0 <= start < size and 0 <= start + (n - 1) * step < size
                for start, step, size, n in zip(
                    self.starts, self.steps, source, target, strict=True
                )
            ),
            f"a slice of {target} from {self.starts} in steps of {self.steps} leaves {source}",
        )

    def compute(self, values: Arrays, inputs: Tensors, outputs: Tensors) -> Arrays:
        pairs = zip(self.starts, self.steps, strict=True)
        onward = values[0][tuple(slice(start, None, step) for start, step in pairs)]
        return [np.asarray(onward[tuple(slice(count) for count in outputs[0].shape)])]


@dataclass(frozen=True, eq=False)
class Split(Movement):
    """Cuts an axis by the outputs' sizes."""

    kind = "split"
    axis: int

    def check(self, inputs: Tensors, outputs: Tensors) -> None:
        require_counts(inputs, outputs, 1, max(len(outputs), 1))
        _require_pieces(outputs, inputs[0], self.axis)
        for output in outputs:
            require_same_type(inputs[0], output)

    def compute(self, values: Arrays, inputs: Tensors, outputs: Tensors) -> Arrays:
        ends = np.cumsum([output.shape[self.axis] for output in outputs])
        return np.split(values[0], ends[:-1], self.axis)


@dataclass(frozen=True, eq=False)
class Broadcast(Movement):
    kind = "broadcast"

    def check(self, inputs: Tensors, outputs: Tensors) -> None:
        self._check_types(inputs, outputs)
        source, target = inputs[0].shape, outputs[0].shape
        require(
            len(source) <= len(target)
            and all(a in (1, b) for a, b in zip(source[::-1], target[::-1], strict=False)),
            f"cannot broadcast {source} to {target}",
        )

    def compute(self, values: Arrays, inputs: Tensors, outputs: Tensors) -> Arrays:
        return [np.broadcast_to(values[0], outputs[0].shape)]


@dataclass(frozen=True, eq=False)
class Pad(Movement):
    """`pads` is (before, after) for every axis; `value` is a stored value."""

    kind = "pad"
    pads: tuple[tuple[int, int], ...]
    mode: str = "constant"
    value: float = 0

    def check(self, inputs: Tensors, outputs: Tensors) -> None:
        self._check_types(inputs, outputs)
        require_choice(self.mode, ("constant", "edge", "reflect", "symmetric", "wrap"))
        source = inputs[0]
        require(
            0 < len(self.pads) == len(source.shape) and min(map(min, self.pads)) >= 0,
            f"pads {self.pads} must be two counts, from 0, for each axis of {source.shape}",
        )
        if source.dtype.kind in "iu":
            limits = np.iinfo(source.dtype)
            require(limits.min <= self.value <= limits.max, f"{self.value} is no {source.dtype}")
        sides = zip(source.shape, self.pads, strict=True)
        require_shape(outputs[0], [size + sum(pads) for size, pads in sides])

    def compute(self, values: Arrays, inputs: Tensors, outputs: Tensors) -> Arrays:
        if self.mode == "constant":
            return [np.pad(values[0], self.pads, constant_values=self.value)]
        return [np.pad(values[0], self.pads, cast(Any, self.mode))]


@dataclass(frozen=True, eq=False)
class Gather(Movement):
    """NumPy's take. The second input holds the indices; negative ones count from the end."""

    kind = "gather"
    axis: int

    def check(self, inputs: Tensors, outputs: Tensors) -> None:
        self._check_types(inputs, outputs, 2)
        require_axis(self.axis, inputs[0])
        _require_index_type(inputs[1])
        shape = inputs[0].shape
        require_shape(outputs[0], (*shape[: self.axis], *inputs[1].shape, *shape[self.axis + 1 :]))

    def compute(self, values: Arrays, inputs: Tensors, outputs: Tensors) -> Arrays:
        value, indices = values
        require_indices(indices, value.shape[self.axis])
        return [np.asarray(value.take(indices, self.axis))]


@dataclass(frozen=True, eq=False)
class GatherND(Movement):
    """Each row of the second input is a position along the first input's leading axes."""

    kind = "gather_nd"

    def check(self, inputs: Tensors, outputs: Tensors) -> None:
        self._check_types(inputs, outputs, 2)
        _require_index_type(inputs[1])
        shape, index_shape = inputs[0].shape, inputs[1].shape
        require(
            len(index_shape) > 0 and index_shape[-1] <= len(shape),
            f"indices of shape {index_shape} do not fit {shape}",
        )
        require_shape(outputs[0], (*index_shape[:-1], *shape[index_shape[-1] :]))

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
    axis: int
    tables: tuple[Array, ...] = ()

    def check(self, inputs: Tensors, outputs: Tensors) -> None:
        require_counts(inputs, outputs, max(len(inputs), 1))
        _require_pieces(inputs, outputs[0], self.axis)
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


def _require_index_type(tensor: Tensor) -> None:
    require(tensor.dtype.kind in "iu", f"indices {tensor.name!r} are {tensor.dtype}, not integers")


def _require_pieces(pieces: Tensors, whole: Tensor, axis: int) -> None:
    require_axis(axis, whole)
    for piece in pieces:
        require_axis(axis, piece)
        require_shape(piece, (*whole.shape[:axis], piece.shape[axis], *whole.shape[axis + 1 :]))
    sizes = [piece.shape[axis] for piece in pieces]
    require(sum(sizes) == whole.shape[axis], f"pieces {sizes} do not add to {whole.shape[axis]}")
