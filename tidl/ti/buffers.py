"""The input and output buffers of TI's API."""

from __future__ import annotations

from typing import Any

import numpy as np

from tidl._core.exec.device_bytes import Span
from tidl.graph.errors import require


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
