"""Writes TI's pair of files."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import replace
from itertools import chain, repeat
from pathlib import Path

import numpy as np

from tidl.formats.files import atomic_write
from tidl.formats.ti import records
from tidl.formats.ti.parsing import parameter_blocks
from tidl.formats.ti.records import NetFile, TensorRecord, TiModel, Version
from tidl.graph.errors import require

_OUTPUT_CORE = 255


def write_ti(
    model: TiModel,
    net_path: str | os.PathLike[str],
    param_path: str | os.PathLike[str],
    version: Version = records.CURRENT,
) -> None:
    """Both files or neither: old parameters of the same size would pass for the new network's."""
    net, parameters = encode_net(model.net, version), encode_parameters(model)
    old_net = Path(net_path).read_bytes() if os.path.isfile(net_path) else None
    is_half_done = False
    try:
        with atomic_write(param_path) as param_file:
            param_file.write_bytes(parameters)
            _write(net_path, net)
            is_half_done = True
    except BaseException:
        if is_half_done and old_net is None:
            os.unlink(os.path.realpath(net_path))
        elif is_half_done and old_net is not None:
            _write(net_path, old_net)
        raise


def _write(path: str | os.PathLike[str], content: bytes) -> None:
    with atomic_write(path) as temporary:
        temporary.write_bytes(content)


def encode_net(net: NetFile, version: Version = records.CURRENT) -> bytes:
    require(
        len(net.layers) <= records.RECORD_COUNT,
        f"a TI network holds up to {records.RECORD_COUNT} layers, not {len(net.layers)}",
    )
    tensors = {output.data_id: output for layer in net.layers for output in layer.outputs}
    rows = np.zeros((records.RECORD_COUNT, records.CURRENT.record_words), "<i4")
    for row, layer in zip(rows, net.layers, strict=False):
        for name, value in layer.fields.items():
            row[records.FIELDS[layer.type][name]] = value
        row[records.TYPE_WORD] = layer.type
        ranges = chain(layer.input_ranges, repeat((0, 0)))
        inputs = [
            replace(tensors[data_id], minimum=low, maximum=high)
            for data_id, (low, high) in zip(layer.input_ids, ranges, strict=False)
        ]
        for count_word, start, side in (
            (records.INPUT_COUNT_WORD, records.INPUTS_WORD, inputs),
            (records.OUTPUT_COUNT_WORD, records.OUTPUTS_WORD, layer.outputs),
        ):
            words = _tensor_words(side)
            row[count_word] = len(side) or -1
            row[start : start + len(words)] = words
        usual_core = layer.group if layer.outputs else _OUTPUT_CORE
        row[records.CORE_WORD] = usual_core if layer.core is None else layer.core
        row[records.GROUP_WORD] = layer.group
        row[records.WEIGHT_BITS_WORD] = layer.weight_bits
        row[records.STRIDE_OFFSET_WORD] = layer.stride_offset_method
    header = np.zeros(version.header_words, "<i4")
    sizes = (net.weight_bytes, net.slope_bytes, 2, 1, net.intermediate_bytes)
    header[:7] = (len(net.layers), *sizes, records.DYNAMIC_QUANTIZATION)
    if version is records.OLD:
        methods = {layer.stride_offset_method for layer in net.layers}
        require(len(methods) == 1, "the old version has one stride offset method for all layers")
        header[records.OLD_STRIDE_OFFSET_HEADER_WORD] = methods.pop()
    return header.tobytes() + rows[:, : version.record_words].tobytes()


def _tensor_words(tensors: Sequence[TensorRecord]) -> list[int]:
    require(
        len(tensors) <= records.TENSOR_SLOTS,
        f"a layer has up to {records.TENSOR_SLOTS} tensors a side, not {len(tensors)}",
    )
    return [
        word
        for x in tensors
        for word in (x.data_id, x.signed, x.rank, x.q, x.minimum, x.maximum, 0, 0, 0, *x.dims)
    ]


def encode_parameters(model: TiModel) -> bytes:
    return b"".join(
        arrays[block.name].astype(block.dtype).reshape(block.shape).tobytes()
        for record, arrays in zip(model.net.layers, model.parameters, strict=True)
        for block in parameter_blocks(model.net, record)
    )
