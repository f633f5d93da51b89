"""From the bytes of TI's two files to their records and arrays."""

from __future__ import annotations

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np

from tidl.formats.ti import records
from tidl.formats.ti.records import LayerRecord, LayerType, NetFile, Parameters, TensorRecord
from tidl.graph.errors import TidlError, require
from tidl.graph.limits import MAX_TENSOR_ELEMENTS
from tidl.graph.tensor import Shape

VERSIONS = {version.file_bytes: version for version in (records.CURRENT, records.OLD)}


@contextmanager
def blaming(place: str) -> Iterator[None]:
    """Say where a refusal comes from."""
    try:
        yield
    except TidlError as error:
        raise TidlError(f"{place}: {error}") from None


def layer_place(index: int, record: LayerRecord) -> str:
    return f"layer {index} ({record.type.label})"


def parse_net(data: bytes) -> NetFile:
    """`data` has the size of one of VERSIONS. The layers come back with their wiring checked."""
    version = VERSIONS[len(data)]
    words = np.frombuffer(data, "<i4")
    header = words[: version.header_words].tolist()
    count, weight_bytes, slope_bytes, bias_bytes, activation_bytes, sum_bytes, style = header[:7]
    require(
        1 <= count <= records.RECORD_COUNT,
        f"the header counts {count} layers; a TI network has 1 to {records.RECORD_COUNT}",
    )
    for what, size, allowed in (
        ("weight", weight_bytes, (1, 2)),
        ("slope", slope_bytes, (1, 2)),
        ("bias", bias_bytes, (2,)),
        ("activation", activation_bytes, (1,)),
    ):
        require(
            size in allowed,
            f"the header gives {size} bytes per {what}, not {' or '.join(map(str, allowed))}",
        )
    require(
        style == records.DYNAMIC_QUANTIZATION,
        f"the quantization style is {style}; import the model with style 1 (dynamic)",
    )
    rows = words[version.header_words :].reshape(-1, version.record_words)[:count].tolist()
    layers = []
    for index, row in enumerate(rows):
        if version is records.OLD:
            row.append(header[records.OLD_STRIDE_OFFSET_HEADER_WORD])
        with blaming(f"layer {index}"):
            layers.append(_layer(row))
    _check_wiring(layers)
    return NetFile(tuple(layers), weight_bytes, slope_bytes, sum_bytes)


def _layer(row: list[int]) -> LayerRecord:
    code = row[records.TYPE_WORD]
    require(0 <= code < len(LayerType), f"type {code} is none of TI's, 0 to {len(LayerType) - 1}")
    layer_type = LayerType(code)
    inputs, outputs = row[records.INPUT_COUNT_WORD], row[records.OUTPUT_COUNT_WORD]
    counts = [inputs, outputs]
    if layer_type is LayerType.DATA:
        require(-1 in counts, "a data layer needs a count of -1 on its open side")
        counts.remove(-1)
    require(
        all(1 <= count <= records.TENSOR_SLOTS for count in counts),
        f"has {inputs} inputs and {outputs} outputs; each must be 1 to {records.TENSOR_SLOTS}",
    )

    def slots(start: int, count: int) -> list[list[int]]:
        starts = range(start, start + count * records.TENSOR_WORDS, records.TENSOR_WORDS)
        return [row[at : at + records.TENSOR_WORDS] for at in starts]

    return LayerRecord(
        layer_type,
        tuple(slot[0] for slot in slots(records.INPUTS_WORD, inputs)),
        tuple(_tensor(slot) for slot in slots(records.OUTPUTS_WORD, outputs)),
        {name: row[at] for name, at in records.FIELDS.get(layer_type, {}).items()},
        row[records.GROUP_WORD],
        row[records.WEIGHT_BITS_WORD],
        row[records.STRIDE_OFFSET_WORD],
        row[records.CORE_WORD],
        tuple((slot[4], slot[5]) for slot in slots(records.INPUTS_WORD, inputs)),
    )


def _tensor(words: list[int]) -> TensorRecord:
    data_id, element_type, rank, q, minimum, maximum = words[:6]
    dims = (words[9], words[10], words[11], words[12])
    require(
        element_type in (0, 1),
        f"tensor {data_id} has element type {element_type}; it must be 0 (uint8) or 1 (int8)",
    )
    require(
        min(dims) >= 1 and math.prod(dims) <= MAX_TENSOR_ELEMENTS,
        f"tensor {data_id} is {'x'.join(map(str, dims))}; every side must be at least 1, "
        f"with at most {MAX_TENSOR_ELEMENTS:,} elements in all",
    )
    return TensorRecord(data_id, dims, element_type == 1, q, minimum, maximum, rank)


def _check_wiring(layers: list[LayerRecord]) -> None:
    written: set[int] = set()
    for index, layer in enumerate(layers):
        with blaming(layer_place(index, layer)):
            for data_id in layer.input_ids:
                require(
                    data_id in written, f"reads tensor {data_id}, which no earlier layer writes"
                )
            for output in layer.outputs:
                require(
                    output.data_id not in written,
                    f"writes tensor {output.data_id}, which is already written",
                )
                written.add(output.data_id)


@dataclass(frozen=True)
class Block:
    """One array of the parameter file."""

    name: str
    dtype: str
    shape: Shape

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * np.dtype(self.dtype).itemsize


def parameter_blocks(net: NetFile, record: LayerRecord) -> list[Block]:
    """What a layer keeps in the parameter file, in order."""
    shape: Shape
    match record.type:
        case LayerType.CONVOLUTION | LayerType.DECONVOLUTION:
            inputs, groups = record["inputs"], record["groups"]
            require(
                groups >= 1 and inputs % groups == 0,
                f"{groups} groups do not divide {inputs} input channels",
            )
            shape = (record["outputs"], inputs // groups, *record.pair("kernel"))
        case LayerType.INNER_PRODUCT:
            shape = (record["outputs"], record["inputs"])
        case LayerType.BATCH_NORM:
            shape = (record["channels"], 1, 1, 1)
        case LayerType.DETECTION_OUTPUT:
            require(record["prior_count"] >= 1, f"the prior count is {record['prior_count']}")
            return [Block("priors", "<f4", (record["prior_count"],))]
        case _:
            return []
    require(min(shape) >= 1, f"its weights would have shape {shape}; every side must be at least 1")
    blocks = [Block("weights", f"<u{net.weight_bytes}", shape)]
    if record.has_bias:
        blocks.append(Block("bias", "<i2", shape[:1]))
    if record.has_slopes:
        blocks.append(Block("slopes", f"<u{net.slope_bytes}", shape[:1]))
    return blocks


def parse_parameters(net: NetFile, data: bytes) -> list[Parameters]:
    """`data` has the size that the layers' blocks add up to."""
    parameters: list[Parameters] = []
    offset = 0
    for record in net.layers:
        arrays = {}
        for block in parameter_blocks(net, record):
            arrays[block.name] = np.ndarray(block.shape, block.dtype, data, offset)
            offset += block.nbytes
        parameters.append(arrays)
    return parameters
