"""Reads large initializers from the file straight into their own memory.

Protobuf would copy each twice more, and fresh pages cost more than the copying does.
"""

from __future__ import annotations

import io
from collections.abc import Iterator
from contextlib import suppress
from itertools import count

import numpy as np

from tidl.formats.arguments import Source
from tidl.graph.errors import require

# The keys of ModelProto.graph, GraphProto.initializer and TensorProto.raw_data.
_PATH = (7 << 3 | 2, 5 << 3 | 2, 9 << 3 | 2)
_VARINT, _DELIMITED, _FIXED_BYTES = 0, 2, {1: 8, 5: 4}
_LARGE_BYTES = 1 << 15
# One tensor that no pass replaces keeps its whole slab alive.
_SLAB_BYTES = 16 << 20
# Far more than any real model has. Python would take minutes over a file of nothing but fields.
_MOST_FIELDS = 1 << 18


class _Unusual(Exception):
    """Protobuf must read the file whole, or say what is wrong with it."""


class Blocks:
    """Memory for a model's tensors, in slabs so large that NumPy asks for huge pages."""

    def __init__(self) -> None:
        self._slab = memoryview(b"")

    def read(self, file: io.BufferedIOBase, start: int, size: int) -> memoryview:
        if size > len(self._slab):
            rest = file.seek(0, io.SEEK_END) - start
            self._slab = np.empty(max(size, min(rest, _SLAB_BYTES)), np.uint8).data
        block, self._slab = self._slab[:size], self._slab[size + -size % 64 :]
        file.seek(start)
        require(file.readinto(block) == size, "the file was cut short while it was being read")
        return block.toreadonly()


def split_model(source: Source) -> tuple[bytes, dict[int, memoryview]]:
    """The model without its large initializers' raw data, and that data by their positions."""
    with io.BytesIO(source) if isinstance(source, bytes) else open(source, "rb") as file:
        if file.seekable():
            splitter = _Splitter(file)
            with suppress(_Unusual):
                return splitter.message(0, file.seek(0, io.SEEK_END), 0), splitter.found
            file.seek(0)
        return file.read(), {}


class _Splitter:
    def __init__(self, file: io.BufferedIOBase) -> None:
        self.found: dict[int, memoryview] = {}
        self._file, self._blocks = file, Blocks()
        self._initializer, self._field_numbers = -1, count()

    def message(self, start: int, end: int, depth: int) -> bytes:
        """The bytes between two positions, which hold a message at this depth of the path."""
        parts: list[bytes] = []
        for length_at, first, last in self._fields(start, end, _PATH[depth]):
            if depth == 1:
                self._initializer += 1
                if last - first < _LARGE_BYTES:
                    continue
            if depth == 2:
                self.found[self._initializer] = self._blocks.read(self._file, first, last - first)
            kept = b"" if depth == 2 else self.message(first, last, depth + 1)
            parts += self._read(start, length_at), _encoded(len(kept)), kept
            start = last
        return b"".join((*parts, self._read(start, end)))

    def _fields(self, start: int, end: int, wanted: int) -> Iterator[tuple[int, int, int]]:
        """For each field with this key: the positions of its length, its content and its end."""
        while start < end:
            self._file.seek(start)
            head = self._file.read(20)
            key, after_key = _decoded(head, 0)
            if key & 7 in _FIXED_BYTES:
                first, length = start + after_key, _FIXED_BYTES[key & 7]
            elif key & 7 in (_VARINT, _DELIMITED):
                number, after_number = _decoded(head, after_key)
                first, length = start + after_number, number if key & 7 == _DELIMITED else 0
            else:
                raise _Unusual
            if first + length > end or next(self._field_numbers) > _MOST_FIELDS:
                raise _Unusual
            if key == wanted:
                yield start + after_key, first, first + length
            start = first + length

    def _read(self, start: int, end: int) -> bytes:
        self._file.seek(start)
        return self._file.read(end - start)


def _decoded(data: bytes, start: int) -> tuple[int, int]:
    """A varint, and where it ends."""
    number = 0
    for at, byte in enumerate(data[start : start + 10]):
        number |= (byte & 127) << 7 * at
        if byte < 128:
            return number, start + at + 1
    raise _Unusual


def _encoded(number: int) -> bytes:
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + _encoded(number >> 7)
