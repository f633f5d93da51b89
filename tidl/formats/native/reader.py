"""Reads a .tidl file, holding every value to its field's type. Nothing in it is executed."""

from __future__ import annotations

import reprlib
from collections.abc import Mapping
from dataclasses import MISSING
from enum import Enum
from typing import Any

import numpy as np

from tidl.formats.arguments import Source, content_of
from tidl.formats.native.container import unpack
from tidl.formats.native.migrations import migrate
from tidl.formats.native.schema import KINDS, RECORDS, analyse, item_types
from tidl.graph.errors import TidlError, require
from tidl.graph.limits import MAX_RANK
from tidl.graph.network import Network
from tidl.graph.ops import Operation
from tidl.graph.sizes.formula import Formula, open_side
from tidl.graph.tensor import ELEMENT_TYPES, Array

_ELEMENT_TYPES = {dtype.name: dtype for dtype in ELEMENT_TYPES}
_NOT_FINITE = ("inf", "-inf", "nan")
_NEWER = "a newer tidl must have written it; upgrade tidl"


def read_native(source: Source) -> Network:
    version, description, arrays = unpack(content_of(source))
    migrate(description, version)
    decoder = _Decoder(arrays)
    if isinstance(description, dict):
        decoder.read_formulas(description.pop("formulas", []))
    network: Network = decoder.decode(description, Network, "network")
    return network.within_limits()


class _Decoder:
    def __init__(self, arrays: dict[str, Array]) -> None:
        self._arrays = arrays
        self._formulas: list[Formula] = []

    def read_formulas(self, rows: Any) -> None:
        """Everywhere else a formula stands as its row's number. Each names only earlier ones."""
        require(isinstance(rows, list), "its formulas are no list")
        for at, row in enumerate(rows):
            require(isinstance(row, dict), f"formulas[{at}] is no record")
            self._formulas.append(self._record(row, Formula, f"formulas[{at}]"))

    def decode(self, value: Any, hint: Any, place: str) -> Any:
        kind, arguments, optional = analyse(hint)
        if value is None and optional:
            return None
        result = None
        if kind is Formula:
            is_row = type(value) is int and 0 <= value < len(self._formulas)
            result = self._formulas[value] if is_row else None
        elif isinstance(value, list | dict):
            result = self._composite(value, kind, arguments, place)
        elif isinstance(value, str):
            result = self._from_text(value, kind)
        elif type(value) is int:
            result = value if kind in (int, float) and -(2**63) <= value < 2**63 else None
        elif type(value) is kind:
            result = value
        if result is None:
            raise TidlError(f"{place} is {reprlib.repr(value)}, which is no valid {kind.__name__}")
        return result

    def _composite(self, value: Any, kind: Any, arguments: tuple[Any, ...], place: str) -> Any:
        if isinstance(value, list):
            if kind is not tuple or len(hints := item_types(arguments, len(value))) != len(value):
                return None
            return tuple(self.decode(x, hints[at], f"{place}[{at}]") for at, x in enumerate(value))
        if kind is int and value.keys() == {"side", "formula"} and type(value["side"]) is int:
            side = self.decode(value["side"], int, f"{place}.side")
            return open_side(side, self.decode(value["formula"], Formula, f"{place}.formula"))
        if kind is Mapping:
            return {
                key: self.decode(x, arguments[1], f"{place}[{key!r}]") for key, x in value.items()
            }
        if kind is Operation:
            name = str(self.decode(value.pop("kind", None), str, f"{place}.kind"))
            require(name in KINDS, f"{place} has the unknown kind {name!r}: {_NEWER}")
            kind = KINDS[name]
        return self._record(value, kind, place) if kind in RECORDS else None

    def _record(self, value: dict[str, Any], kind: Any, place: str) -> Any:
        fields = RECORDS[kind]
        if unknown := value.keys() - fields.keys():
            raise TidlError(f"{place} has the unknown field {min(unknown)!r}: {_NEWER}")
        found = {}
        for name, (hint, default) in fields.items():
            require(name in value or default is not MISSING, f"{place} lacks its {name}")
            found[name] = (
                self.decode(value[name], hint, f"{place}.{name}") if name in value else default
            )
        return kind(**found)

    def _from_text(self, text: str, kind: Any) -> Any:
        if kind is str:
            # JSON can spell half of a surrogate pair, which no terminal or file would take.
            return text.encode(errors="replace").decode()
        if kind is float:
            return float(text) if text in _NOT_FINITE else None
        if kind is np.dtype:
            return _ELEMENT_TYPES.get(text)
        if issubclass(kind, Enum):
            return next((member for member in kind if member.value == text), None)
        # Each array serves once, or a small file could describe any amount of weights.
        array = self._arrays.pop(text, None) if kind in (bytes, np.ndarray) else None
        if array is not None and kind is bytes:
            return array.tobytes()
        return array if array is not None and array.size and array.ndim <= MAX_RANK else None
