"""User-defined layers from shared libraries. The structures mirror include/tidl_udl.h."""

from __future__ import annotations

import ctypes
import math
import os
from collections.abc import Sequence
from ctypes import CFUNCTYPE, POINTER, c_bool, c_char_p, c_size_t, c_void_p
from pathlib import Path
from typing import Any

from tidl.backends.udl.interface import IUDL, UDLContext
from tidl.graph.errors import TidlError, require
from tidl.graph.tensor import FLOAT32, Array, Shape

_VERSION = 1


def get_include() -> str:
    """The folder that holds tidl_udl.h, for a compiler's -I."""
    return str(Path(__file__).resolve().parents[2] / "include")


class _Shape(ctypes.Structure):
    _fields_ = (("rank", c_size_t), ("dims", POINTER(c_size_t)), ("size", c_size_t))


class _Layer(ctypes.Structure):
    _fields_ = (
        ("name", c_char_p),
        ("type", c_char_p),
        ("id", ctypes.c_int64),
        ("blob", c_char_p),
        ("blob_size", c_size_t),
        ("input_count", c_size_t),
        ("inputs", POINTER(_Shape)),
        ("output_count", c_size_t),
        ("outputs", POINTER(_Shape)),
        ("state", c_void_p),
    )


class _Calls(ctypes.Structure):
    _fields_ = (
        ("version", ctypes.c_uint32),
        ("setup", CFUNCTYPE(c_bool, c_void_p, POINTER(_Layer))),
        ("execute", CFUNCTYPE(c_bool, c_void_p, POINTER(_Layer), c_void_p, c_void_p)),
        ("close", CFUNCTYPE(None, c_void_p, POINTER(_Layer))),
    )


class CompiledLayer(IUDL):
    """The `tidl_udl` that a library exports as `symbol`. Frames run it without the GIL.

    Its cookie is the bundle's if that is an int or a `ctypes.c_void_p`, and otherwise NULL.
    """

    def __init__(self, library: str | os.PathLike[str], symbol: str, context: UDLContext) -> None:
        self._calls = load_calls(library, symbol)
        name, type_name = context.name.encode(), context.type.encode()
        self._layer = _Layer(name, type_name, context.id, context.blob, context.getSize())
        self._shapes: list[Shape] | None = None

    def setup(self, cookie: Any, in_dims: Sequence[Shape], out_dims: Sequence[Shape]) -> bool:
        layer = self._layer
        layer.input_count, layer.inputs = len(in_dims), _native_shapes(in_dims)
        layer.output_count, layer.outputs = len(out_dims), _native_shapes(out_dims)
        if self._calls.setup and not self._calls.setup(_address(cookie), layer):
            return False
        self._shapes = [tuple(shape) for shape in (*in_dims, *out_dims)]
        return True

    def execute(self, cookie: Any, inputs: Sequence[Array], outputs: Sequence[Array]) -> bool:
        arrays = [*inputs, *outputs]
        require(
            [array.shape for array in arrays] == self._shapes
            and len(inputs) == self._layer.input_count
            and all(array.dtype == FLOAT32 and array.flags.c_contiguous for array in arrays),
            "a compiled layer takes contiguous float32 arrays of the shapes that it is set up for",
        )
        sources, targets = (
            (c_void_p * len(side))(*(array.ctypes.data for array in side))
            for side in (inputs, outputs)
        )
        return bool(self._calls.execute(_address(cookie), self._layer, sources, targets))

    def close(self, cookie: Any) -> None:
        was_set_up, self._shapes = self._shapes is not None, None
        if was_set_up and self._calls.close:
            self._calls.close(_address(cookie), self._layer)


def native_addresses(layer: CompiledLayer, cookie: Any) -> tuple[int, int, int]:
    """What a CompiledKernel needs: the calls, the layer and the cookie."""
    return ctypes.addressof(layer._calls), ctypes.addressof(layer._layer), _address(cookie)


def load_calls(library: str | os.PathLike[str], symbol: str) -> _Calls:
    # Without a folder in its name, the loader would search the system's libraries instead.
    path = os.path.abspath(library)
    try:
        calls = _Calls.in_dll(ctypes.CDLL(path), symbol)
    except OSError as error:
        # Linux's reason starts with the path, and Windows' may lack it.
        reason = str(error).removeprefix(f"{path}: ")
        raise TidlError(f"cannot load the layer library {path}: {reason}") from error
    except ValueError as error:
        raise TidlError(
            f"{path} does not export {symbol!r}; define `TIDL_UDL_EXPORT const tidl_udl {symbol}`"
        ) from error
    require(
        calls.version == _VERSION and bool(calls.execute),
        f"{symbol!r} in {path} is not a tidl_udl of version {_VERSION} with an execute function; "
        "build it against the tidl_udl.h in tidl.get_include()",
    )
    return calls


def _native_shapes(shapes: Sequence[Shape]) -> ctypes.Array[_Shape]:
    return (_Shape * len(shapes))(
        *(_Shape(len(dims), (c_size_t * len(dims))(*dims), math.prod(dims)) for dims in shapes)
    )


def _address(cookie: Any) -> int:
    pointer = c_void_p(cookie) if isinstance(cookie, int) else cookie
    return (pointer.value or 0) if isinstance(pointer, c_void_p) else 0
