"""`tidl.save`."""

from __future__ import annotations

import math
import os
from collections.abc import Iterable, Mapping
from dataclasses import replace
from enum import Enum
from numbers import Integral
from pathlib import Path
from typing import Any

import numpy as np

from tidl.formats.files import atomic_write
from tidl.formats.native.schema import KINDS, RECORDS, analyse, item_types
from tidl.graph.errors import TidlError, allocating, require
from tidl.graph.network import Network, require_network
from tidl.graph.ops import Operation
from tidl.graph.recipe import Postprocessing, Preprocessing
from tidl.graph.sizes.formula import Formula, OpenSide, is_open, missing_parts
from tidl.graph.tensor import Array


@allocating("saving this network")
def save(
    network: Network,
    path: str | os.PathLike[str],
    *,
    labels: Iterable[str] | None = None,
    preprocessing: Preprocessing | None = None,
    postprocessing: Postprocessing | None = None,
) -> None:
    """Write a .tidl file, whole or not at all.

    The keywords replace the network's own class names and recipes.
    """
    from tidl.formats.native.container import pack

    require_network(network)
    require(Path(path).suffix.lower() == ".tidl", f"cannot write {path}: its suffix must be .tidl")
    if labels is not None:
        names = (None,) if isinstance(labels, str | os.PathLike | Mapping) else tuple(labels)
        require(all(isinstance(name, str) for name in names), "labels= takes a list of class names")
        network = replace(network, labels=tuple(map(str, names)))
    if preprocessing is not None:
        require(isinstance(preprocessing, Preprocessing), "preprocessing= takes a Preprocessing")
        network = replace(network, preprocessing=preprocessing)
    if postprocessing is not None:
        require(
            isinstance(postprocessing, Postprocessing), "postprocessing= takes a Postprocessing"
        )
        network = replace(network, postprocessing=postprocessing)
    encoder = _Encoder()
    try:
        description = encoder.encode(network, Network)
        description |= {"formulas": encoder.formulas} if encoder.formulas else {}
        content = pack(description, encoder.arrays)
    except TidlError as error:
        raise TidlError(f"cannot write {path}: {error}") from None
    with atomic_write(path) as temporary:
        temporary.write_bytes(content)


class _Encoder:
    def __init__(self) -> None:
        self.arrays: dict[str, Array] = {}
        self.formulas: list[Any] = []
        self._rows: dict[Formula, int] = {}

    def encode(self, value: Any, hint: Any) -> Any:
        """The value as JSON. An array stands as its name, and a formula as its row's number."""
        kind, arguments, _ = analyse(hint)
        if value is None:
            return None
        if kind in (np.ndarray, bytes):
            name = str(len(self.arrays))
            self.arrays[name] = np.frombuffer(value, np.uint8) if kind is bytes else value
            return name
        if kind is tuple:
            items = zip(value, item_types(arguments, len(value)), strict=True)
            return [self.encode(item, item_hint) for item, item_hint in items]
        if kind is Mapping:
            return {key: self.encode(item, arguments[1]) for key, item in value.items()}
        if kind is Operation:
            require(KINDS.get(value.kind) is type(value), f"{value.kind!r} layers cannot be saved")
            return {"kind": value.kind, **self.encode(value, type(value))}
        if kind is Formula:
            for part in missing_parts(value, self._rows):
                self.formulas.append(self._record(part, Formula))
                self._rows[part] = len(self._rows)
            return self._rows[value]
        if kind in RECORDS:
            return self._record(value, kind)
        if isinstance(value, OpenSide):
            return {"side": int(value), "formula": self.encode(value.formula, Formula)}
        if isinstance(value, Enum):
            return value.value
        if kind is np.dtype:
            return value.name
        if kind is float:
            if isinstance(value, Integral):
                return int(value)
            return float(value) if math.isfinite(value) else str(float(value))
        return kind(value)

    def _record(self, value: Any, kind: type) -> dict[str, Any]:
        fields = ((name, getattr(value, name), *field) for name, field in RECORDS[kind].items())
        return {
            name: self.encode(item, hint)
            for name, item, hint, default in fields
            if isinstance(item, np.ndarray) or _differs(item, default) or is_open(item)
        }


def _differs(value: object, default: object) -> bool:
    """Equal is not enough for floats: a pad of -0.0 must stay one."""
    return value != default or (isinstance(value, float) and repr(value) != repr(default))
