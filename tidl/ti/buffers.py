"""The input and output buffers of TI's API."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any, Protocol, runtime_checkable

import numpy as np

from tidl._core.exec.buffer import Buffer
from tidl._core.exec.device_bytes import Span
from tidl.graph.errors import require
from tidl.runtime.devices import allocating


class ArgInfo(Span):
    """Writable bytes, shared with `buffer`. Any view of them keeps them alive."""

    __slots__ = ("_size",)

    def __init__(self, buffer: Any) -> None:
        with memoryview(buffer) as view:
            require(not view.readonly, "an ArgInfo needs writable memory, such as a bytearray")
            require(view.c_contiguous, "an ArgInfo needs C-contiguous memory; copy the array")
            require("O" not in view.format, "an ArgInfo needs numbers, not Python objects")
            size = view.nbytes
        super().__init__(buffer)
        self._size = size

    def size(self) -> int:
        return self._size

    def __repr__(self) -> str:
        return f"<ArgInfo: ptr= {np.asarray(self).ctypes.data:#x} size= {self._size}>"


@runtime_checkable
class _Buffered(Protocol):
    _buffers: tuple[ArgInfo, ArgInfo] | None

    def get_input_buffer_size_in_bytes(self) -> int: ...
    def get_output_buffer_size_in_bytes(self) -> int: ...


def _members(objs: Iterable[_Buffered]) -> list[_Buffered]:
    members = list(objs)
    for member in members:
        if not isinstance(member, _Buffered):
            raise TypeError(f"expected ExecutionObjects or pipelines of them, not {member!r}")
    return members


def allocate_memory(objs: Iterable[_Buffered]) -> None:
    """Give each ExecutionObject or pipeline its own zeroed input and output buffer."""
    for member in _members(objs):
        with allocating("the input and output buffers"):
            member._buffers = (
                ArgInfo(Buffer(member.get_input_buffer_size_in_bytes())),
                ArgInfo(Buffer(member.get_output_buffer_size_in_bytes())),
            )


def free_memory(objs: Iterable[_Buffered]) -> None:
    """Detach the buffers. Their memory goes when the last view of it does."""
    for member in _members(objs):
        member._buffers = None
