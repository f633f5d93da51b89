"""A tensor's description: shape, element type and what its integers stand for."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from tidl.graph.errors import TidlError
from tidl.graph.limits import MAX_RANK, MAX_TENSOR_ELEMENTS
from tidl.graph.sizes.tape import Side

Array = NDArray[Any]
Shape = tuple[int, ...]

FLOAT32 = np.dtype(np.float32)
INT8 = np.dtype(np.int8)
UINT8 = np.dtype(np.uint8)
INT16 = np.dtype(np.int16)
INT32 = np.dtype(np.int32)
EDGE_TYPES = (np.dtype(np.float16), INT16, np.dtype(np.uint16))
"""Only casts read and write these."""
ELEMENT_TYPES = (FLOAT32, INT8, UINT8, INT32, np.dtype(np.int64), np.dtype(np.bool_), *EDGE_TYPES)
_LIMITS = {INT8: (-128, 127), INT16: (-32768, 32767)}
_FLOAT32_RANGE = np.finfo(np.float32)


class Encoding(NamedTuple):
    """A Tensor's last fields. Where they are equal, equal stored values mean equal real ones."""

    dtype: np.dtype[Any]
    scale: float | None = None
    zero_point: int = 0


FLOATS, BOOLEANS, INDICES = (Encoding(np.dtype(name)) for name in ("float32", "bool", "int64"))


@dataclass(frozen=True)
class Tensor:
    """Describes an array, and holds no values.

    With a scale, a stored value q stands for `(q - zero_point) * scale`.
    """

    name: str
    shape: Shape
    """In the model's own axis order."""
    dtype: np.dtype[Any]
    scale: float | None = None
    zero_point: int = 0

    def __post_init__(self) -> None:
        # A side that depends on an open axis keeps its formula, or its place on a tape.
        shape = [x if hasattr(x, "formula") or isinstance(x, Side) else int(x) for x in self.shape]
        object.__setattr__(self, "shape", tuple(shape))
        object.__setattr__(self, "dtype", np.dtype(self.dtype))
        object.__setattr__(self, "zero_point", int(self.zero_point))
        if self.scale is not None:
            object.__setattr__(self, "scale", float(self.scale))
        if problem := self._problem():
            raise TidlError(f"tensor {self.name!r} {problem}")

    def shaped_like(self, other: Tensor) -> Tensor:
        """Both have been checked, which takes longer than all the rest of making a tensor."""
        result = object.__new__(Tensor)
        vars(result).update(vars(self), shape=other.shape)
        return result

    def __hash__(self) -> int:
        return hash(self.name)

    def _problem(self) -> str | None:
        # Every size is checked anew, so a reader's traced side need leave no guard here.
        sides = [getattr(side, "value", side) for side in self.shape]
        if len(self.shape) > MAX_RANK:
            return f"has {len(self.shape)} axes; the limit is {MAX_RANK}"
        if any(side < 1 for side in sides):
            return f"has shape {self.shape}; every side must be at least 1"
        if math.prod(sides) > MAX_TENSOR_ELEMENTS:
            return f"has shape {self.shape}; the limit is {MAX_TENSOR_ELEMENTS:,} elements"
        if self.dtype not in ELEMENT_TYPES:
            return f"has type {self.dtype}; use one of {', '.join(map(str, ELEMENT_TYPES))}"
        if self.scale is None:
            return "has a zero point but no scale" if self.zero_point else None
        if not self.is_byte and self.dtype != INT16:
            return f"is quantized to {self.dtype}; use int8, uint8 or int16"
        if not float(_FLOAT32_RANGE.tiny) <= self.scale <= float(_FLOAT32_RANGE.max):
            return f"has scale {self.scale}; it must be a positive, finite float32"
        if not self.limits[0] <= self.zero_point <= self.limits[1]:
            return f"has zero point {self.zero_point}, which does not fit {self.dtype}"
        return None

    @property
    def size(self) -> int:
        """Its number of elements."""
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize

    @property
    def encoding(self) -> Encoding:
        return Encoding(self.dtype, self.scale, self.zero_point)

    @property
    def is_byte(self) -> bool:
        return self.dtype in (INT8, UINT8)

    @property
    def limits(self) -> tuple[int, int]:
        """The smallest and the largest stored value of a byte tensor, or of an int16 one."""
        return _LIMITS.get(self.dtype, (0, 255))

    def every_value(self) -> Array:
        """A byte tensor's 256 stored values, rising: the order of a table's entries."""
        return np.arange(self.limits[0], self.limits[1] + 1).astype(self.dtype)

    def quantize(self, array: ArrayLike) -> Array:
        """Turn real values into stored ones, rounding ties to even. NaN becomes real zero.

        Without a scale, it is a cast to `dtype`.
        """
        if self.scale is None:
            return np.asarray(array).astype(self.dtype, copy=False)
        with np.errstate(over="ignore"):
            steps = np.rint(np.asarray(array, np.float32) / np.float32(self.scale))
        stored = np.where(np.isnan(steps), np.float32(0), steps) + np.float32(self.zero_point)
        return np.asarray(stored.clip(*self.limits)).astype(self.dtype)

    def dequantize(self, array: ArrayLike) -> Array:
        """Turn stored values into float32 real ones. Without a scale they stay as they are."""
        if self.scale is None:
            return np.asarray(array)
        steps = np.asarray(array, np.float32) - np.float32(self.zero_point)
        return np.asarray(steps * np.float32(self.scale))
