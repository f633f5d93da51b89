"""The safetensors file around a network's description and arrays, with its version and checksum."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Mapping
from typing import Any

import numpy as np
import safetensors.numpy
from safetensors import SafetensorError

from tidl.formats.native.migrations import VERSION
from tidl.graph.errors import TidlError, require, require_memory
from tidl.graph.limits import MAX_DESCRIPTION_BYTES, MAX_FILE_BYTES
from tidl.graph.tensor import Array

_STAMP = "tidl"
_DESCRIPTION = "network"
# What safetensors holds at once, in its older releases.
_SAVING_COPIES = 3
_FLOAT_TYPES = {"float32", "float64"}


def pack(description: object, arrays: Mapping[str, Array]) -> bytes:
    text = json.dumps(description, allow_nan=False, separators=(",", ":")).encode()
    _require_size("description", len(text), MAX_DESCRIPTION_BYTES)
    entries = {name: np.asarray(array, order="C") for name, array in arrays.items()}
    entries[_DESCRIPTION] = np.frombuffer(text, np.uint8)
    # One key only: safetensors writes several in a random order.
    stamp = json.dumps({"version": VERSION, "sha256": _checksum(entries)})
    require_memory(_SAVING_COPIES * sum(array.nbytes for array in entries.values()))
    content = safetensors.numpy.save(entries, {_STAMP: stamp})
    _require_size("header", int.from_bytes(content[:8], "little"), MAX_DESCRIPTION_BYTES)
    _require_size("content", len(content), MAX_FILE_BYTES)
    return content


def unpack(content: bytes) -> tuple[int, Any, dict[str, Array]]:
    """The version, the description and the arrays."""
    require(content[8:9] == b"{", "it is not a .tidl file: the safetensors header is missing")
    size = int.from_bytes(content[:8], "little")
    _require_size("header", size, MAX_DESCRIPTION_BYTES)
    require_memory(len(content))
    try:
        entries = safetensors.numpy.load(content)
    except (SafetensorError, LookupError, ValueError, OverflowError) as error:
        raise TidlError(f"it is truncated or damaged: {error}") from None
    version, checksum = _stamp(_parsed(content[8 : 8 + size]).get("__metadata__") or {})
    types = {x.dtype.name for x in entries.values() if x.dtype.kind not in "biu"} - _FLOAT_TYPES
    require(not types, f"it is damaged: it holds arrays of {sorted(types)}")
    require(
        _DESCRIPTION in entries and _checksum(entries) == checksum,
        "it is damaged: its checksum does not match its contents",
    )
    text = entries.pop(_DESCRIPTION)
    _require_size("description", text.nbytes, MAX_DESCRIPTION_BYTES)
    return version, _parsed(text.tobytes()), entries


def _stamp(metadata: Mapping[str, str]) -> tuple[int, object]:
    require(_STAMP in metadata, "it is a safetensors file, but tidl.save did not write it")
    stamp = _parsed(metadata[_STAMP])
    version: Any = stamp.get("version") if isinstance(stamp, dict) else None
    require(type(version) is int and version > 0, "it is damaged: it states no version")
    require(
        version <= VERSION,
        f"it has format version {version}, but this tidl reads up to {VERSION}; upgrade tidl",
    )
    return version, stamp.get("sha256")


def _parsed(text: str | bytes) -> Any:
    try:
        return json.loads(text)
    except ValueError as error:
        raise TidlError(f"it is damaged: {error}") from None
    except RecursionError:
        raise TidlError("it is damaged: its description is nested too deeply") from None


def _checksum(entries: Mapping[str, Array]) -> str:
    digest = hashlib.sha256()
    # NumPy takes microseconds to name a type.
    types = {dtype: str(dtype) for dtype in {array.dtype for array in entries.values()}}
    for name, array in sorted(entries.items()):
        digest.update(f"{name} {types[array.dtype]} {list(array.shape)}\n".encode())
        digest.update(array.reshape(-1).view(np.uint8).data)
    return digest.hexdigest()


def _require_size(part: str, size: int, limit: int) -> None:
    require(size <= limit, f"its {part} takes {size:,} bytes; the limit is {limit:,}")
