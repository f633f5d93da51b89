"""The board's view of a network file, which needs no parameters."""

from __future__ import annotations

from contextlib import suppress

from tidl.formats.ti.parsing import blaming, layer_place, parameter_blocks
from tidl.formats.ti.records import (
    ElementwiseKind,
    LayerRecord,
    LayerType,
    NetFile,
    PoolKind,
    ReluKind,
)
from tidl.formats.ti.scaling import output_qs
from tidl.graph.board import Board, BoardLayer, BoardTensor
from tidl.graph.errors import TidlError


def tensor_name(data_id: int) -> str:
    return f"data_{data_id}"


def describe(net: NetFile) -> Board:
    """A network that cannot run can still be viewed: a Q that cannot be derived is then 0."""
    qs: dict[int, int] = {}
    layers = []
    for index, record in enumerate(net.layers):
        with suppress(KeyError, TidlError):
            derived = output_qs(record, [qs[data_id] for data_id in record.input_ids])
            qs.update(zip((output.data_id for output in record.outputs), derived, strict=True))
        outputs = tuple(
            BoardTensor(
                tensor_name(x.data_id),
                x.data_id,
                x.dims,
                qs.get(x.data_id, 0),
                x.minimum,
                x.maximum,
            )
            for x in record.outputs
        )
        with blaming(layer_place(index, record)):
            size = sum(block.nbytes for block in parameter_blocks(net, record))
        group = 0 if record.type is LayerType.DATA else record.group
        layers.append(
            BoardLayer(record.type.label, group, record.input_ids, outputs, _details(record), size)
        )
    return Board(tuple(layers))


def _details(record: LayerRecord) -> str:
    words = []
    if record.type in (LayerType.CONVOLUTION, LayerType.DECONVOLUTION):
        words.append("{}x{}".format(*record.pair("kernel")))
        if record.has_bias:
            words.append("bias")
    if record.type is LayerType.ELEMENTWISE:
        words += [kind.name.lower() for kind in ElementwiseKind if kind == record["kind"]]
    if record.has_slopes:
        words.append("PReLU")
    elif record["has_relu"]:
        words.append("ReLU6" if record["relu_kind"] == ReluKind.RELU6 else "ReLU")
    if record.type is LayerType.POOLING or record["has_pooling"]:
        size = "global" if record.is_global_pooling else "{}x{}".format(*record.pair("pool_kernel"))
        kind = "max" if record["pool_kind"] == PoolKind.MAX else "average"
        words.append(f"{size} {kind} pooling" if record["has_pooling"] else f"{size} {kind}")
    return ", ".join(words)
