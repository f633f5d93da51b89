"""A TFLite file's TFLITE_METADATA, and the files in the zip archive at its end."""

from __future__ import annotations

import io
import struct
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice
from typing import Any

import numpy as np
from flatbuffers.table import Table

from tidl.formats.metadata import (
    MAX_METADATA_BYTES,
    OWN_ENTRY,
    literal,
    with_own_entry,
    with_ultralytics,
)
from tidl.formats.tflite.generated import generated
from tidl.graph.errors import TidlError, require
from tidl.graph.network import Network
from tidl.graph.recipe import Preprocessing
from tidl.graph.tensor import UINT8

# The `tflite` package has no classes for the metadata's schema. These are its fields' places.
_SUBGRAPHS = 3
_INPUTS, _OUTPUTS = 2, 3
_PROCESS_UNITS, _FILES = 4, 6
_UNIT_TYPE, _UNIT_OPTIONS, _NORMALIZATION = 0, 1, 1
_MEAN, _STD = 0, 1
_FILE_NAME, _FILE_TYPE, _AXIS_LABELS, _VALUE_LABELS = 0, 2, 2, 3

_MOST_ENTRIES = 64
_END_OF_ZIP, _LONGEST_ZIP_END = b"PK\5\6", 22 + 65535
_ULTRALYTICS_FILES = ("metadata.json", "temp_meta.txt", "meta.txt")


def with_metadata(network: Network, content: bytes, is_sized: bool) -> Network:
    for name in _ULTRALYTICS_FILES:
        if (text := _packed(content, name)) and isinstance(entries := literal(text), dict):
            found = with_ultralytics(network, entries, is_sized)
            if found is not network:
                return found
    try:
        if own := _entry(content, OWN_ENTRY):
            return with_own_entry(network, own.decode())
        graph = next(_tables(_root(content), _SUBGRAPHS), None)
        recipe = _recipe(network, next(_tables(graph, _INPUTS), None))
        labels = _labels(network, content, graph)
    except (struct.error, TypeError, ValueError, IndexError, OverflowError):
        raise TidlError("TFLITE_METADATA is damaged: an offset points outside it") from None
    return replace(network, preprocessing=recipe, labels=labels) if recipe or labels else network


def _entry(content: bytes, name: str) -> bytes:
    model = generated("Model").GetRootAs(content, 0)
    for entry in map(model.Metadata, range(min(model.MetadataLength(), _MOST_ENTRIES))):
        if entry.Name() == name.encode() and entry.Buffer() < model.BuffersLength():
            return bytes(model.Buffers(entry.Buffer()).DataAsNumpy())
    return b""


def _root(content: bytes) -> Any:
    data = _entry(content, "TFLITE_METADATA")
    return Table(data, int.from_bytes(data[:4], "little")) if data[4:8] == b"M001" else None


def _recipe(network: Network, described: Any) -> Preprocessing | None:
    tensor = network.inputs[0]
    for unit in _tables(described, _PROCESS_UNITS):
        if _byte(unit, _UNIT_TYPE) == _NORMALIZATION and len(tensor.shape) == 4:
            if tensor.dtype == UINT8:
                # TFLite's own libraries give such an input the pixels as they are.
                return Preprocessing(mean=tensor.zero_point, scale=tensor.scale or 1)
            options = Table(unit.Bytes, unit.Indirect(unit.Pos + _place(unit, _UNIT_OPTIONS)))
            return Preprocessing(mean=_floats(options, _MEAN), std=_floats(options, _STD))
    return None


def _labels(network: Network, content: bytes, graph: Any) -> tuple[str, ...]:
    """The first file of class names, which is in the model's main language."""
    for output in _tables(graph, _OUTPUTS):
        for file in _tables(output, _FILES):
            kind, place = _byte(file, _FILE_TYPE), _place(file, _FILE_NAME)
            if kind not in (_AXIS_LABELS, _VALUE_LABELS) or not place:
                continue
            name = file.String(file.Pos + place)[:256].decode(errors="replace")
            text = _packed(content, name)
            if text is None:
                return ()
            labels = tuple(line.strip() for line in text.rstrip().splitlines())
            shapes = [tensor.shape for tensor in network.outputs]
            if len(labels) == 1 and len(shapes[0]) == 4 and shapes[0][3] == 1:
                # One plane tells an object from all the rest.
                return "background", *labels
            is_vector = len(shapes) == 1 and len(shapes[0]) == 2
            require(
                not is_vector or len(labels) == shapes[0][1] or kind == _VALUE_LABELS,
                f"{name!r} has {len(labels)} labels for an output of shape {shapes[0]}",
            )
            return labels
    return ()


def _packed(content: bytes, name: str) -> str | None:
    if _END_OF_ZIP not in content[-_LONGEST_ZIP_END:]:
        return None
    # Imported late, since most models have no archive and it slows their first load.
    import zipfile

    if not zipfile.is_zipfile(io.BytesIO(content)):
        return None
    try:
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            if name not in archive.namelist():
                return None
            # The other methods unpack without a bound.
            method = archive.getinfo(name).compress_type
            require(method in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED), "it is not deflated")
            with archive.open(name) as file:
                data = file.read(MAX_METADATA_BYTES + 1)
        require(len(data) <= MAX_METADATA_BYTES, f"the limit is {MAX_METADATA_BYTES:,} bytes")
        return data.decode("utf-8-sig")
    # A damaged archive raises whatever zipfile or zlib does.
    except Exception as error:
        raise TidlError(f"cannot unpack {name!r}: {error}") from None


def _place(table: Any, field: int) -> int:
    return 0 if table is None else int(table.Offset(4 + 2 * field))


def _byte(table: Any, field: int) -> int:
    return int(table.Bytes[table.Pos + place]) if (place := _place(table, field)) else 0


def _tables(table: Any, field: int) -> Iterator[Any]:
    if place := _place(table, field):
        for at in islice(range(table.VectorLen(place)), _MOST_ENTRIES):
            yield Table(table.Bytes, table.Indirect(table.Vector(place) + 4 * at))


def _floats(table: Any, field: int) -> list[float]:
    place = _place(table, field)
    require(place > 0 and table.VectorLen(place) in (1, 3), "it needs 1 or 3 means and deviations")
    return list(
        np.frombuffer(table.Bytes, "<f4", table.VectorLen(place), table.Vector(place)).tolist()
    )
