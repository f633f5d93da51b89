"""Checks a caller's arrays against a network's inputs and outputs, and explains any refusal."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import ArrayLike

from tidl.graph.errors import TidlError, require
from tidl.graph.sizes.resizing import require_open_axes
from tidl.graph.tensor import Array, Tensor

Frame = ArrayLike | Sequence[ArrayLike] | Mapping[str, ArrayLike]


def _one_each(given: object, tensors: Sequence[Tensor], side: str) -> Sequence[object]:
    known = [tensor.name for tensor in tensors]
    names = ", ".join(map(repr, known))
    if isinstance(given, Mapping):
        for name in (*given, *known):
            require(name in known, f"{name!r} is not one of the network's {side} ({names})")
            require(name in given, f"the network's {side} ({names}) need an array for {name!r}")
        return [given[name] for name in known]
    items = given if isinstance(given, tuple | list) else (given,)
    wanted = "one array" if len(tensors) == 1 else f"a tuple of {len(tensors)} arrays"
    require(
        len(items) == len(tensors),
        f"the network's {side} ({names}) need {wanted}, but {len(items)} came",
    )
    return items


def _check(array: Array, tensor: Tensor, what: str) -> None:
    require(
        tensor.shape in (array.shape, (1, *array.shape)),
        f"{what} {tensor.name!r} must have shape {tensor.shape}, not {array.shape}",
    )
    _check_type(array, tensor, what)


def _check_type(array: Array, tensor: Tensor, what: str) -> None:
    if array.dtype != tensor.dtype:
        quantizable = what == "input" and tensor.scale is not None and array.dtype.kind == "f"
        remedy = "; the input's quantize() converts real values" if quantizable else ""
        raise TidlError(f"{what} {tensor.name!r} must be {tensor.dtype}, not {array.dtype}{remedy}")


def contiguous_inputs(tensors: Sequence[Tensor], frame: object) -> tuple[Array, ...]:
    """One C-contiguous array for each input. Nothing is cast."""
    arrays = []
    for item, tensor in zip(_one_each(frame, tensors, "inputs"), tensors, strict=True):
        array = _as_array(item, tensor)
        _check(array, tensor, "input")
        arrays.append(np.asarray(array, order="C"))
    return tuple(arrays)


def open_inputs(tensors: Sequence[Tensor], frame: object) -> tuple[Array, ...]:
    """The same, at any size on the open axes. Each array has all its input's axes."""
    arrays = []
    for item, tensor in zip(_one_each(frame, tensors, "inputs"), tensors, strict=True):
        array = _as_array(item, tensor)
        whole = array[None] if array.ndim == len(tensor.shape) - 1 else array
        require_open_axes(tensor, whole.shape, array.shape)
        _check_type(array, tensor, "input")
        arrays.append(np.asarray(whole, order="C"))
    return tuple(arrays)


def _as_array(item: object, tensor: Tensor) -> Array:
    if not (
        hasattr(item, "__array__")
        or hasattr(item, "__array_interface__")
        or isinstance(item, memoryview)
    ):
        raise TidlError(
            f"input {tensor.name!r} must be a {tensor.dtype} array of shape {tensor.shape}, "
            f"not {type(item).__name__}"
        )
    return np.asarray(item)


def fillable_outputs(tensors: Sequence[Tensor], out: object) -> tuple[Array, ...]:
    """The arrays of `out=`, one for each output."""
    arrays = []
    for item, tensor in zip(_one_each(out, tensors, "outputs"), tensors, strict=True):
        if not isinstance(item, np.ndarray):
            raise TidlError(f"out= for {tensor.name!r} must be an array, not {type(item).__name__}")
        _check(item, tensor, "out= for")
        require(
            item.flags.c_contiguous and item.flags.writeable,
            f"out= for {tensor.name!r} must be C-contiguous and writable",
        )
        arrays.append(item)
    return tuple(arrays)
