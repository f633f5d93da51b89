"""TI's configuration text: one `key = value` per line."""

from __future__ import annotations

import difflib
import math
import os
import re
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path

from tidl.graph.errors import TidlError, TidlWarning, require
from tidl.graph.limits import MAX_CONFIGURATION_BYTES

_LONGEST_QUOTATION = 200

_INTEGER = r"[+-]?[0-9]{1,18}"
_REAL = r"[+-]?(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+)(?:[eE][+-]?[0-9]+)?"
_PAIR = rf"\{{\s*({_INTEGER})\s*,\s*({_INTEGER})\s*\}}"
# Words after a complete value are ignored. More digits could be part of it, as in "1 024".
_REST = r"(?:[;#].*|\s+[^\s0-9+\-.,{}].*)?"
_QUOTES = {'"': '"', "'": "'", "\u201c": "\u201d", "\u2018": "\u2019"}


class BadLine(TidlError):
    def __init__(self, path: Path, number: int, line: str, cause: str) -> None:
        shown = line[:_LONGEST_QUOTATION]
        self.line = "".join(c if c.isprintable() or c == "\t" else "?" for c in shown)
        self.number, self.cause = number, cause
        super().__init__(f"{path}, line {number}: {cause}")


def _complete(pattern: str, text: str, wanted: str) -> str:
    match = re.fullmatch(f"({pattern}){_REST}", text, re.IGNORECASE)
    if match is None:
        raise TidlError(f"needs {wanted}, not {text[:_LONGEST_QUOTATION]!r}")
    return match[1]


def _integer(text: str) -> int:
    return int(_complete(_INTEGER, text, "a whole number"))


def _switch(text: str) -> bool:
    return _complete("true|false", text, "true or false").lower() == "true"


def _integers(text: str) -> list[int]:
    found = _complete(rf"{_INTEGER}(?:\s+{_INTEGER})*", text, "whole numbers between spaces")
    return [int(word) for word in found.split()]


def _reals(text: str) -> list[float]:
    found = _complete(rf"{_REAL}(?:\s+{_REAL})*", text, "numbers such as 127.5 between spaces")
    values = [float(word) for word in found.split()]
    require(all(map(math.isfinite, values)), "needs finite numbers")
    return values


def _group_map(text: str) -> dict[int, int]:
    pattern = rf"\{{\s*{_PAIR}(?:\s*,\s*{_PAIR})*\s*(?:,\s*)?\}}"
    found = _complete(pattern, text, "a map such as { {12, 2}, {13, 2} }")
    groups = {int(index): int(group) for index, group in re.findall(_PAIR, found)}
    require(min(groups) >= 0, f"needs layer indices of 0 or more, not {min(groups)}")
    return groups


def _path(text: str) -> str:
    if closing := _QUOTES.get(text[:1]):
        path, closed, _ = text[1:].partition(closing)
        require(bool(closed), f"needs a closing {closing}")
    else:
        path = re.split(r"(?:^|\s)#", text, maxsplit=1)[0].rstrip()
    require(bool(path), "needs a path")
    return path.replace("\\", "/")


_KEYS: dict[str, tuple[str, Callable[[str], object]]] = {
    "numFrames": ("num_frames", _integer),
    "inWidth": ("width", _integer),
    "inHeight": ("height", _integer),
    "inNumChannels": ("channels", _integer),
    "preProcType": ("pre_proc_type", _integer),
    "inData": ("in_data", _path),
    "outData": ("out_data", _path),
    "netBinFile": ("network_binary", _path),
    "paramsBinFile": ("parameter_binary", _path),
    "layerIndex2LayerGroupId": ("layer_index_to_layer_group_id", _group_map),
    "enableTrace": ("enable_layer_dump", _switch),
    "quantHistoryParam1": ("quant_history_param1", _integer),
    "quantHistoryParam2": ("quant_history_param2", _integer),
    "quantMargin": ("quant_margin", _integer),
    "inConvType": ("in_conv_type", _integers),
    "inIsSigned": ("in_is_signed", _integers),
    "inScaleF2Q": ("in_scale_f2q", _reals),
    "inIsNCHW": ("in_is_nchw", _integers),
    "outConvType": ("out_conv_type", _integers),
    "outIsSigned": ("out_is_signed", _integers),
    "outScaleF2Q": ("out_scale_f2q", _reals),
    "outIsNCHW": ("out_is_nchw", _integers),
}
_SIMULATOR_KEYS = ("rawImage", "inElementType", "traceDumpBaseName", "updateNetWithStats")
_SPELLINGS = {key.lower(): key for key in (*_KEYS, *_SIMULATOR_KEYS)}
_FILES_TO_READ = ("in_data", "network_binary", "parameter_binary")


def _key(typed: str) -> str:
    if key := _SPELLINGS.get(typed.lower()):
        return key
    typed = typed[:_LONGEST_QUOTATION]
    nearest = difflib.get_close_matches(typed.lower(), _SPELLINGS, n=1)
    hint = f"did you mean {_SPELLINGS[nearest[0]]}?" if nearest else f"use {', '.join(_KEYS)}"
    raise TidlError(f"unknown key {typed!r}; {hint}")


def _assignment(line: str) -> tuple[str, object] | None:
    require("\0" not in line, "this is not UTF-8 text; save the configuration as UTF-8")
    if not line or line.startswith("#"):
        return None
    typed, equals, text = line.partition("=")
    require(bool(equals), "expected key = value, or a comment that starts with #")
    key = _key(typed.strip())
    if key in _SIMULATOR_KEYS:
        warnings.warn(f"{key} is for TI's simulator and has no effect", TidlWarning, stacklevel=4)
        return None
    attribute, parse = _KEYS[key]
    try:
        return attribute, parse(text.strip())
    except TidlError as error:
        raise TidlError(f"{key} {error}") from None


def _located(name: str, configuration: Path) -> str:
    """`name` from the working directory, else from the configuration's folder or a parent."""
    elsewhere = (str(folder / name) for folder in Path(os.path.abspath(configuration)).parents)
    return next((path for path in (name, *elsewhere) if os.path.exists(path)), name)


def _lines(path: Path) -> list[str]:
    try:
        with path.open(encoding="utf-8-sig", errors="replace") as file:
            text = file.read(MAX_CONFIGURATION_BYTES + 1)
    except (OSError, ValueError):
        raise TidlError(f"cannot read file: {path}") from None
    require(
        len(text) <= MAX_CONFIGURATION_BYTES,
        f"cannot read file: {path} is over {MAX_CONFIGURATION_BYTES:,} bytes, "
        "so it is not a configuration",
    )
    return text.split("\n")


def read_assignments(file_name: str | os.PathLike[str]) -> Iterator[tuple[str, object]]:
    """Yield each `Configuration` attribute and its value, until a line raises `BadLine`."""
    path = Path(file_name)
    for number, line in enumerate(_lines(path), 1):
        try:
            assignment = _assignment(line.strip())
        except TidlError as error:
            raise BadLine(path, number, line, str(error)) from None
        if assignment is not None:
            attribute, value = assignment
            yield attribute, _located(str(value), path) if attribute in _FILES_TO_READ else value


def binaries_of(path: str | os.PathLike[str]) -> tuple[Path, Path, int]:
    """The network file, the parameter file and the `preProcType` that a configuration names."""
    values = dict(read_assignments(path))

    def binary(key: str) -> Path:
        name = values.get(_KEYS[key][0])
        require(name is not None, f"{path} has no {key} line")
        require(
            os.path.isfile(str(name)),
            f"{path}: {key} not found: {name} (sought from the working directory, "
            "then from the configuration's folder and its parents)",
        )
        return Path(str(name))

    pre_proc_type = values.get("pre_proc_type", 0)
    assert isinstance(pre_proc_type, int)
    return binary("netBinFile"), binary("paramsBinFile"), pre_proc_type
