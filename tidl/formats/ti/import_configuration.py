"""The configuration of TI's import tool."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tidl.formats.ti.key_values import Keys, file_name, integer, integers, located, reals
from tidl.graph.errors import require
from tidl.graph.limits import MAX_TENSOR_ELEMENTS

IMAGENET_TYPE, OWN_TYPE = 6, 256
"""The `preProcType`s that only the import tool has."""
_LARGEST_WORD = 2**31 - 1


@dataclass(frozen=True)
class ImportConfiguration:
    """None stands for a key that was left out, where the default depends on the rest."""

    model: str | None = None
    model_type: int | None = None
    model_parameters: str | None = None
    output_net: str | None = None
    output_parameters: str | None = None
    output_names: list[str] | None = None
    width: int | None = None
    height: int | None = None
    channels: int | None = None
    signed: int | None = None
    input_q: int | None = None
    weight_bits: int = 8
    round_add: int = 50
    style: int = 1
    samples: str | None = None
    sample_count: int | None = None
    is_raw: int = 0
    pre_proc_type: int = 0
    mean: list[float] | None = None
    scale: list[float] | None = None
    folds_batch_norms: int = 1
    groups: list[int] | None = None
    kernel_types: list[int] | None = None
    is_random: int = 0


def _within(allowed: Collection[int], wanted: str) -> Callable[[str], int]:
    def parse(text: str) -> int:
        value = integer(text)
        require(value in allowed, f"is {value}; use {wanted}")
        return value

    return parse


def _each_within(allowed: range, wanted: str) -> Callable[[str], list[int]]:
    def parse(text: str) -> list[int]:
        values = integers(text)
        for value in values:
            require(value in allowed, f"holds {value}; use {wanted}")
        return values

    return parse


def _input_q(text: str) -> int | None:
    q = integer(text)
    require(q == -1 or 0 < q <= _LARGEST_WORD, f"is {q}; use a positive Q such as 255, or -1")
    return None if q == -1 else q


def _names(text: str) -> list[str]:
    names = re.findall(r"[^\s,]+", file_name(text))
    require(bool(names), "needs the names of tensors")
    return names


_SIDE = _within(range(1, MAX_TENSOR_ELEMENTS + 1), f"1 to {MAX_TENSOR_ELEMENTS:,}")
_SWITCH = _within((0, 1), "0 or 1")
_KEYS: dict[str, tuple[str, Callable[[str], object]]] = {
    "modelType": ("model_type", _within(range(4), "1 or 3 for TFLite, or 2 for ONNX")),
    "inputNetFile": ("model", file_name),
    "inputParamsFile": ("model_parameters", lambda text: text.strip('"') and file_name(text)),
    "outputNetFile": ("output_net", file_name),
    "outputParamsFile": ("output_parameters", file_name),
    "outDataNamesList": ("output_names", _names),
    "inWidth": ("width", _SIDE),
    "inHeight": ("height", _SIDE),
    "inNumChannels": ("channels", _SIDE),
    "inElementType": ("signed", _within((0, 1), "0 for unsigned bytes, or 1 for signed")),
    "inQuantFactor": ("input_q", _input_q),
    "numParamBits": ("weight_bits", _within(range(4, 13), "4 to 12")),
    "quantRoundAdd": ("round_add", _within(range(100), "0 to 99 hundredths; 50 is the nearest")),
    "quantizationStyle": ("style", _within((1,), "1 (dynamic), the only one that a board runs")),
    "sampleInData": ("samples", file_name),
    "numSampleInData": ("sample_count", _within(range(1, _LARGEST_WORD), "a count from 1")),
    "rawSampleInData": ("is_raw", _within((0, 1), "1 for raw frames, or 0 for photos")),
    "preProcType": ("pre_proc_type", _within((*range(7), OWN_TYPE), "0 to 6, or 256")),
    "inMean": ("mean", reals),
    "inScale": ("scale", reals),
    "foldBnInConv2D": ("folds_batch_norms", _SWITCH),
    "layersGroupId": ("groups", _each_within(range(3), "0 for data layers, and else 1 or 2")),
    "conv2dKernelType": ("kernel_types", _each_within(range(2), "0 for sparse, or 1 for dense")),
    "randParams": ("is_random", _SWITCH),
}
_SYNTAX = Keys(
    {key: parse for key, (_, parse) in _KEYS.items()},
    ("tidlStatsTool",),
    "has no effect, as tidl measures the ranges itself",
)
_FILES_TO_READ = ("inputNetFile", "sampleInData")


def read_import_configuration(
    path: Path | None, keywords: Mapping[str, object]
) -> ImportConfiguration:
    """`keywords` are TI's keys too, and take the place of the file's."""
    values: dict[str, Any] = {}
    for key, value in _SYNTAX.read(path) if path else ():
        values[key] = located(str(value), path) if path and key in _FILES_TO_READ else value
    for typed, given in keywords.items():
        key = _SYNTAX.spelled(typed)
        if key in _KEYS and _KEYS[key][1] is file_name and isinstance(given, str | os.PathLike):
            values[key] = os.fspath(given)
        else:
            values.update(_SYNTAX.assignment(key, _as_text(given)))
    return ImportConfiguration(**{_KEYS[key][0]: value for key, value in values.items()})


def _as_text(given: object) -> str:
    if isinstance(given, Iterable) and not isinstance(given, str):
        return " ".join(map(_as_text, given))
    return str(int(given) if isinstance(given, bool) else given)
