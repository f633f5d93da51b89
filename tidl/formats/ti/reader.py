"""Reads TI's pair of files, in either version, as a Network."""

from __future__ import annotations

import os
import warnings
from collections.abc import Callable

from tidl.formats.arguments import FilePath, Source, content_of, name_of, size_of
from tidl.formats.builder import Builder
from tidl.formats.ti import records, scaling
from tidl.formats.ti.description import describe, tensor_name
from tidl.formats.ti.layers import translate
from tidl.formats.ti.parsing import VERSIONS, blaming, layer_place, parse_net, parse_parameters
from tidl.formats.ti.records import LayerType, NetFile, TiModel
from tidl.formats.ti.translation import Scaled, Translation
from tidl.graph.board import Board
from tidl.graph.errors import TidlError, TidlWarning, require
from tidl.graph.limits import MAX_FILE_BYTES
from tidl.graph.network import Network

# No 8-bit network of TI's comes near this; 12-bit ones reach 0.29.
_TOLERATED_GAIN_ERROR = 0.05


def read_ti(net_file: Source, param_file: Source) -> Network:
    model = read_model(net_file, param_file)
    with blaming(name_of(net_file)):
        return to_network(model)


def read_board(net_path: FilePath) -> Board:
    """The layers of a network file, without its parameters."""
    net = read_net(net_path)
    with blaming(str(net_path)):
        return describe(net)


def read_net(source: Source, hint: str = "") -> NetFile:
    def check(size: int) -> None:
        require(
            size in VERSIONS,
            f"has {size:,} bytes, but a TI network file has {records.CURRENT.file_bytes:,} "
            f"({records.OLD.file_bytes:,} before version 1.3){hint}",
        )

    with blaming(name_of(source)):
        return parse_net(_read(source, check))


def read_model(net_file: Source, param_file: Source) -> TiModel:
    net_path, param_path = name_of(net_file), name_of(param_file)
    looks_swapped = _is_readable(param_file) and size_of(param_file) in VERSIONS
    hint = f", as {param_path} does; the two seem swapped, so give the network file first"
    net = read_net(net_file, hint if looks_swapped else "")
    with blaming(net_path):
        wanted = sum(layer.parameter_bytes for layer in describe(net).layers)

    def check(size: int) -> None:
        require(
            size == wanted,
            f"has {size:,} bytes, but the layers of {net_path} need {wanted:,}; "
            "give the complete parameter file that was imported with that network",
        )
        require(size <= MAX_FILE_BYTES, f"has {size:,} bytes; the limit is {MAX_FILE_BYTES:,}")

    with blaming(param_path):
        return TiModel(net, parse_parameters(net, _read(param_file, check)))


def _is_readable(source: Source) -> bool:
    return isinstance(source, bytes) or os.path.isfile(source)


def _read(source: Source, check_size: Callable[[int], None]) -> bytes:
    try:
        size = size_of(source)
        require(_is_readable(source), "is not a file; name the binary itself")
        check_size(size)
        data = content_of(source)
    except OSError as error:
        raise TidlError(f"cannot be read: {error.strerror}") from None
    check_size(len(data))
    return data


def to_network(model: TiModel) -> Network:
    known: dict[int, Scaled] = {}
    builder, parts = Builder(), []
    for index, record in enumerate(model.net.layers):
        with blaming(layer_place(index, record)):
            parts.append(
                translate(Translation(builder, index, record, model.parameters[index], known))
            )
        known.update(parts[-1].results)
    data = [record for record in model.net.layers if record.type is LayerType.DATA]
    inputs = (tensor_name(x.data_id) for record in data for x in record.outputs)
    outputs = dict.fromkeys(tensor_name(data_id) for record in data for data_id in record.input_ids)
    network = builder.network(inputs, outputs, exact=True, board=describe(model.net))
    _warn_of_coarse_multipliers(parts)
    return network


def _warn_of_coarse_multipliers(parts: list[Translation]) -> None:
    errors = {
        part.index: scaling.rescaling(part.record, part.input_qs).gain_error
        for part in parts
        if scaling.uses_stored_range(part.record)
    }
    coarse = [str(index) for index, error in errors.items() if error > _TOLERATED_GAIN_ERROR]
    if coarse:
        warnings.warn(
            f"rounding the output multiplier shifts the gain by up to {max(errors.values()):.0%} "
            f"in layer{'s' * (len(coarse) > 1)} {', '.join(coarse)}. A board may keep more bits "
            "there and give other results; fewer weight bits would avoid this",
            TidlWarning,
            stacklevel=2,
        )
