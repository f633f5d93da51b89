"""What every operation provides."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike

from tidl.graph.errors import TidlError, require
from tidl.graph.tensor import Array, Shape, Tensor

Arrays = Sequence[Array]
Shapes = Sequence[Shape]
Tensors = Sequence[Tensor]


@dataclass(frozen=True, eq=False)
class Operation:
    """A computation and its parameters. `compute` is the definition that CpuAcc must match.

    Its fields and its inputs' shapes fix its outputs' shapes. Output tensors add only encodings.
    Between them, `infer` and `check` refuse whatever would take a kernel out of bounds.
    """

    # It is no ABC, whose isinstance is slow enough to show in the time of loading.
    kind: ClassVar[str]
    arity: ClassVar[int] = 1
    is_variadic: ClassVar[bool] = False
    """Whether it takes more inputs than its arity."""

    def infer(self, inputs: Tensors) -> Shapes:
        """The outputs' shapes, or TidlError if the inputs' do not fit. By default, the input's."""
        return [inputs[0].shape]

    def check(self, inputs: Tensors, outputs: Tensors) -> None:
        """Raise TidlError unless the encodings and the parameters' values fit."""

    @abstractmethod
    def compute(self, values: Arrays, inputs: Tensors, outputs: Tensors) -> Arrays:
        """Map stored input values to stored output values, leaving the inputs untouched."""

    def accumulate(self, values: Arrays, inputs: Tensors, outputs: Tensors) -> Array | None:
        """The int64 accumulators after the activation, if there is a requantization."""
        return None

    def macs(self, inputs: Tensors, outputs: Tensors) -> int:
        return 0


def real_values(values: Arrays, inputs: Tensors) -> list[Array]:
    """Dequantize. Floats widen to float64, so that results do not depend on the CPU's libraries."""
    real = (tensor.dequantize(value) for value, tensor in zip(values, inputs, strict=True))
    return [value.astype(np.float64) if value.dtype.kind == "f" else value for value in real]


def converted(values: Array, dtype: np.dtype[Any]) -> Array:
    """As x86 converts, on every CPU: a float that int32 or int64 cannot hold becomes its least."""
    if values.dtype.kind == "f" and dtype.kind in "iu":
        whole = np.iinfo(np.int64 if dtype.itemsize == 8 else np.int32)
        values = np.where(np.abs(values) < -float(whole.min), values, whole.min).astype(whole.dtype)
    return values.astype(dtype, copy=False)


def stored_values(real: ArrayLike, tensor: Tensor) -> Array:
    return tensor.quantize(real) if tensor.scale else converted(np.asarray(real), tensor.dtype)


def steps_from_zero(value: Array, tensor: Tensor) -> Array:
    return np.asarray(value.astype(np.int64) - tensor.zero_point)


def output_shapes(op: Operation, inputs: Tensors, count: int) -> Shapes:
    """What `op` infers for a layer with these inputs and `count` outputs."""
    require(
        len(inputs) >= op.arity if op.is_variadic else len(inputs) == op.arity,
        f"has {len(inputs)} inputs, but needs {op.arity}",
    )
    shapes = op.infer(inputs)
    require(len(shapes) == count, f"has {count} outputs, but gives {len(shapes)}")
    return shapes


def require_shape(tensor: Tensor, shape: Sequence[int]) -> None:
    if tensor.shape != (wanted := tuple(shape)):
        raise TidlError(f"tensor {tensor.name!r} has shape {tensor.shape}, but must have {wanted}")


def require_axis(axis: int, tensor: Tensor) -> None:
    require(0 <= axis < len(tensor.shape), f"axis {axis} is outside shape {tensor.shape}")


def require_same_type(source: Tensor, target: Tensor) -> None:
    # NumPy takes microseconds to name a type, so common checks do that only when they fail.
    if source.dtype != target.dtype:
        raise TidlError(
            f"tensor {target.name!r} is {target.dtype}, but must be {source.dtype} as its input is"
        )


def require_choice(value: str, choices: Collection[str]) -> None:
    if value not in choices:
        raise TidlError(f"{value!r} is not one of {', '.join(choices)}")


def require_table(table: Array, inputs: Tensors, output: Tensor) -> None:
    on_bytes = all(tensor.is_byte for tensor in (*inputs, output))
    if not on_bytes or (table.shape, table.dtype) != ((256,) * len(inputs), output.dtype):
        raise TidlError(
            f"a table maps bytes to bytes, with 256 {output.dtype} entries along each input's axis"
        )


def look_up(table: Array, values: Arrays, inputs: Tensors) -> Array:
    """Index a table whose entries follow `Tensor.every_value`."""
    pairs = zip(values, inputs, strict=True)
    return np.asarray(table[tuple(v.astype(np.intp) - tensor.limits[0] for v, tensor in pairs)])
