"""onnxruntime's wrapped arrays and bindings, in the CPU's memory."""

from __future__ import annotations

import ctypes
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from tidl.compat.errors import BadState
from tidl.compat.onnxruntime.capi.onnxruntime_pybind11_state import InvalidArgument
from tidl.compat.onnxruntime.options import refuse
from tidl.formats.onnx.model import ELEMENT_TYPES
from tidl.graph.tensor import Array

_TYPE_NAMES = {"float32": "float", "float64": "double"}


def type_text(dtype: np.dtype[Any]) -> str:
    return f"tensor({_TYPE_NAMES.get(dtype.name, dtype.name)})"


def _require_cpu(device_type: str) -> None:
    if device_type.lower() != "cpu":
        refuse(f"device_type={device_type!r}", "give 'cpu'")


def _dtype(element_type: DTypeLike | int) -> np.dtype[Any]:
    return ELEMENT_TYPES[element_type] if isinstance(element_type, int) else np.dtype(element_type)


def _at_address(address: int, element_type: DTypeLike | int, shape: Sequence[int]) -> Array:
    if not address:
        raise InvalidArgument("buffer_ptr is null; give the address of the array's data")
    dtype = _dtype(element_type)
    memory = (ctypes.c_byte * (math.prod(shape) * dtype.itemsize)).from_address(address)
    return np.frombuffer(memoryview(memory), dtype).reshape(shape)


class OrtValue:
    """It shares its array's memory."""

    def __init__(self, array: Array) -> None:
        self._array = array

    @staticmethod
    def ortvalue_from_numpy(
        numpy_obj: Array, device_type: str = "cpu", device_id: int = 0
    ) -> OrtValue:
        _require_cpu(device_type)
        return OrtValue(numpy_obj)

    @staticmethod
    def ortvalue_from_shape_and_type(
        shape: Sequence[int],
        element_type: DTypeLike | int,
        device_type: str = "cpu",
        device_id: int = 0,
    ) -> OrtValue:
        _require_cpu(device_type)
        return OrtValue(np.zeros(shape, _dtype(element_type)))

    def numpy(self) -> Array:
        return self._array

    def shape(self) -> list[int]:
        return list(self._array.shape)

    def data_type(self) -> str:
        return type_text(self._array.dtype)

    def data_ptr(self) -> int:
        return self._array.ctypes.data

    def device_name(self) -> str:
        return "cpu"

    def is_tensor(self) -> bool:
        return True

    def update_inplace(self, np_arr: Array) -> None:
        own = self._array
        if (np_arr.dtype, np_arr.shape) != (own.dtype, own.shape):
            raise BadState(f"{np_arr.dtype} {np_arr.shape} does not fit in {own.dtype} {own.shape}")
        own[...] = np_arr


class IOBinding:
    def __init__(self, session: object) -> None:
        self._inputs: dict[str, Array] = {}
        self._targets: dict[str, OrtValue | None] = {}
        self._results: list[OrtValue] = []

    def bind_cpu_input(self, name: str, arr_on_cpu: Array) -> None:
        self._inputs[name] = arr_on_cpu

    def bind_ortvalue_input(self, name: str, ortvalue: OrtValue) -> None:
        self._inputs[name] = ortvalue.numpy()

    def bind_input(
        self,
        name: str,
        device_type: str,
        device_id: int,
        element_type: DTypeLike | int,
        shape: Sequence[int],
        buffer_ptr: int,
    ) -> None:
        _require_cpu(device_type)
        self._inputs[name] = _at_address(buffer_ptr, element_type, shape)

    def bind_ortvalue_output(self, name: str, ortvalue: OrtValue) -> None:
        self._targets[name] = ortvalue

    def bind_output(
        self,
        name: str,
        device_type: str = "cpu",
        device_id: int = 0,
        element_type: DTypeLike | int | None = None,
        shape: Sequence[int] | None = None,
        buffer_ptr: int | None = None,
    ) -> None:
        _require_cpu(device_type)
        if buffer_ptr is None:
            self._targets[name] = None
        elif element_type is None or shape is None:
            raise InvalidArgument(f"the buffer_ptr of {name!r} needs element_type and shape too")
        else:
            self._targets[name] = OrtValue(_at_address(buffer_ptr, element_type, shape))

    def get_outputs(self) -> list[OrtValue]:
        return list(self._results)

    def copy_outputs_to_cpu(self) -> list[Array]:
        return [value.numpy().copy() for value in self._results]

    def clear_binding_inputs(self) -> None:
        self._inputs.clear()

    def clear_binding_outputs(self) -> None:
        self._targets, self._results = {}, []

    def synchronize_inputs(self) -> None:
        """The CPU's memory is always up to date."""

    synchronize_outputs = synchronize_inputs

    def _deliver(self, arrays: Sequence[Array]) -> None:
        self._results = []
        for target, array in zip(self._targets.values(), arrays, strict=True):
            if target:
                target.update_inplace(array)
            self._results.append(target or OrtValue(array))
