"""The configuration that TI's API runs a network by."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator
from pathlib import Path

from tidl.formats.ti.key_values import (
    WHERE_SOUGHT,
    Keys,
    file_name,
    group_map,
    integer,
    integers,
    located,
    reals,
    switch,
)
from tidl.graph.errors import require

_KEYS: dict[str, tuple[str, Callable[[str], object]]] = {
    "numFrames": ("num_frames", integer),
    "inWidth": ("width", integer),
    "inHeight": ("height", integer),
    "inNumChannels": ("channels", integer),
    "preProcType": ("pre_proc_type", integer),
    "inData": ("in_data", file_name),
    "outData": ("out_data", file_name),
    "netBinFile": ("network_binary", file_name),
    "paramsBinFile": ("parameter_binary", file_name),
    "layerIndex2LayerGroupId": ("layer_index_to_layer_group_id", group_map),
    "enableTrace": ("enable_layer_dump", switch),
    "quantHistoryParam1": ("quant_history_param1", integer),
    "quantHistoryParam2": ("quant_history_param2", integer),
    "quantMargin": ("quant_margin", integer),
    "inConvType": ("in_conv_type", integers),
    "inIsSigned": ("in_is_signed", integers),
    "inScaleF2Q": ("in_scale_f2q", reals),
    "inIsNCHW": ("in_is_nchw", integers),
    "outConvType": ("out_conv_type", integers),
    "outIsSigned": ("out_is_signed", integers),
    "outScaleF2Q": ("out_scale_f2q", reals),
    "outIsNCHW": ("out_is_nchw", integers),
}
_SYNTAX = Keys(
    {key: parse for key, (_, parse) in _KEYS.items()},
    ("rawImage", "inElementType", "traceDumpBaseName", "updateNetWithStats"),
    "is for TI's simulator and has no effect",
)
_FILES_TO_READ = ("inData", "netBinFile", "paramsBinFile")


def read_assignments(path: str | os.PathLike[str]) -> Iterator[tuple[str, object]]:
    """Yield each `Configuration` attribute and its value, until a line raises `BadLine`."""
    for key, value in _SYNTAX.read(Path(path)):
        yield _KEYS[key][0], located(str(value), Path(path)) if key in _FILES_TO_READ else value


def binaries_of(path: str | os.PathLike[str]) -> tuple[Path, Path, int]:
    """The network file, the parameter file and the `preProcType` that a configuration names."""
    values = dict(read_assignments(path))

    def binary(key: str) -> Path:
        name = values.get(_KEYS[key][0])
        require(name is not None, f"{path} has no {key} line")
        require(os.path.isfile(str(name)), f"{path}: {key} not found: {name} ({WHERE_SOUGHT})")
        return Path(str(name))

    pre_proc_type = values.get("pre_proc_type", 0)
    assert isinstance(pre_proc_type, int)
    return binary("netBinFile"), binary("paramsBinFile"), pre_proc_type
