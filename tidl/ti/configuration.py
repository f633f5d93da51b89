"""TI's `Configuration`: which network an executor runs, and how."""

from __future__ import annotations

import operator
import os
import sys
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any

import numpy as np

from tidl.formats.loading import load
from tidl.formats.ti.configuration import read_assignments
from tidl.formats.ti.key_values import BadLine
from tidl.graph.errors import TidlError, TidlWarning, require
from tidl.graph.network import Network

_MIB = 1 << 20
_RANGE_TRACKING = {"quant_history_param1": 20, "quant_history_param2": 5, "quant_margin": 0}


@dataclass(slots=True, eq=False)
class Configuration:
    """Names a network, its input and its layer groups.

    An executor reads it once, when it is made. Dimensions always come from the network.
    """

    num_frames: int = 0
    width: int = 0
    height: int = 0
    channels: int = 0
    pre_proc_type: int = 0
    in_data: str = ""
    out_data: str = ""
    network_binary: str = ""
    """TI's network file, or an .onnx, .tflite or .tidl file."""
    parameter_binary: str = ""
    network: Network | None = None
    """Takes the place of both binaries."""
    layer_index_to_layer_group_id: dict[int, int] = field(default_factory=dict)
    enable_layer_dump: bool = False
    run_full_net: bool = False
    enable_api_trace: bool = False
    show_heap_stats: bool = False
    param_heap_size: int = 9 * _MIB
    network_heap_size: int = 64 * _MIB
    quant_history_param1: int = _RANGE_TRACKING["quant_history_param1"]
    quant_history_param2: int = _RANGE_TRACKING["quant_history_param2"]
    quant_margin: int = _RANGE_TRACKING["quant_margin"]
    in_conv_type: list[int] = field(default_factory=list)
    in_is_signed: list[int] = field(default_factory=list)
    in_scale_f2q: list[float] = field(default_factory=list)
    in_is_nchw: list[int] = field(default_factory=list)
    out_conv_type: list[int] = field(default_factory=list)
    out_is_signed: list[int] = field(default_factory=list)
    out_scale_f2q: list[float] = field(default_factory=list)
    out_is_nchw: list[int] = field(default_factory=list)
    is_subgraph_cfg: bool = False

    def __setattr__(self, name: str, value: Any) -> None:
        if name not in _TYPES:
            raise AttributeError(f"a Configuration has no attribute {name!r}", name=name, obj=self)
        try:
            value = _CONVERSIONS[_TYPES[name]](value)
        except TypeError:
            raise TypeError(f"{name} must be {_TYPES[name]}, not {value!r}") from None
        if name in _RANGE_TRACKING and value not in (0, _RANGE_TRACKING[name]):
            warnings.warn(
                f"{name} = {value} has no effect: every frame uses the network's stored ranges",
                TidlWarning,
                stacklevel=2,
            )
        object.__setattr__(self, name, value)

    def read_from_file(self, file_name: str | os.PathLike[str]) -> bool:
        """Apply a file's lines up to any bad one, then `validate`. Problems print, never raise."""
        try:
            for name, value in read_assignments(file_name):
                setattr(self, name, value)
        except BadLine as bad:
            # Unlike stderr, stdout raises on a character that its encoding lacks.
            line = bad.line.encode("ascii", "backslashreplace").decode()
            print(f"cfg: parsing failed on line {bad.number}: {line}")
            print(f"cfg: {bad}", file=sys.stderr)
            return False
        except TidlError as error:
            print(f"cfg: {error}", file=sys.stderr)
            return False
        return self.validate()

    def validate(self) -> bool:
        """Print each problem, and tell whether there was none."""
        problems = list(self._problems())
        for problem in problems:
            print(f"cfg: {problem}", file=sys.stderr)
        return not problems

    def print(self) -> None:
        rows = {
            "Frame": f"#{self.num_frames} {self.width}x{self.height}x{self.channels}",
            "PreProcType": self.pre_proc_type,
            "RunFullNet": int(self.run_full_net),
            "Input File": self.in_data,
            "Output File": self.out_data,
            "Network": self.network_binary,
            "Parameters": self.parameter_binary,
            "EO Heap Size (MiB)": f"{self.network_heap_size / _MIB:g}",
            "Parameter Heap Size (MiB)": f"{self.param_heap_size / _MIB:g}",
        }
        lines = ["Configuration", *(f"{label:<26}{value}" for label, value in rows.items())]
        print("\n".join(lines))

    def _problems(self) -> Iterator[str]:
        if self.is_subgraph_cfg:
            yield from self._subgraph_problems()
        else:
            if self.height <= 0 or self.width <= 0:
                yield "inHeight, inWidth must be > 0"
            if self.channels < 1:
                yield "inNumChannels must be > 1"
            if self.in_data and not os.path.exists(self.in_data):
                yield f"inData not found: {self.in_data}"
        for key, path in _binaries(self).items():
            if not os.path.isfile(path):
                yield f"{key} not found: {path}"

    def _subgraph_problems(self) -> Iterator[str]:
        sides = (
            (self.in_conv_type, self.in_is_nchw, self.in_is_signed, self.in_scale_f2q),
            (self.out_conv_type, self.out_is_nchw, self.out_is_signed, self.out_scale_f2q),
        )
        if not all(values for side in sides for values in side):
            yield "subgraph data info not found"
        if any(len(side[0]) != len(side[1]) for side in sides):
            yield "Mismatching subgraph data info"


def _binaries(configuration: Configuration) -> dict[str, str]:
    if configuration.network is not None:
        return {}
    binaries = {"netBinFile": configuration.network_binary}
    is_half_a_pair = Path(configuration.network_binary).suffix.lower() in (".bin", "")
    if is_half_a_pair or configuration.parameter_binary:
        binaries["paramsBinFile"] = configuration.parameter_binary
    return binaries


def configured_network(configuration: Configuration) -> Network:
    if configuration.network is not None:
        return configuration.network
    binaries = _binaries(configuration)
    for key, path in binaries.items():
        require(
            bool(path),
            f"the configuration has no {key}; check what read_from_file printed, "
            "or set network_binary and parameter_binary, or network",
        )
    return load(*binaries.values())


def _instance(value: Any, kind: Any) -> Any:
    if not isinstance(value, kind):
        raise TypeError
    return value


def _group_map(value: Mapping[int, int]) -> dict[int, int]:
    pairs = _instance(value, Mapping).items()
    return {operator.index(index): operator.index(group) for index, group in pairs}


def _reals(values: Iterable[float]) -> list[float]:
    return [float(_instance(value, int | float | np.number)) for value in values]


_TYPES = {attribute.name: str(attribute.type) for attribute in fields(Configuration)}
_CONVERSIONS: dict[str, Callable[[Any], object]] = {
    "int": operator.index,
    "bool": lambda value: bool(_instance(value, int | np.bool_)),
    "str": os.fsdecode,
    "Network | None": lambda value: _instance(value, Network | None),
    "dict[int, int]": _group_map,
    "list[int]": lambda values: [operator.index(value) for value in values],
    "list[float]": _reals,
}
