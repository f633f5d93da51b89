"""A float network as the board's layers, or a refusal that names all that stand in the way."""

from __future__ import annotations

import warnings
from collections.abc import Mapping
from dataclasses import dataclass, replace

from tidl.formats.ti.records import RECORD_COUNT, TENSOR_SLOTS, LayerType
from tidl.graph.errors import TidlError, TidlWarning, require
from tidl.graph.network import Network
from tidl.graph.ops import Softmax
from tidl.graph.tensor import Array
from tidl.graph.text import counted, one_line
from tidl.quantization.board.drafts import Draft, Value
from tidl.quantization.board.layers import lower
from tidl.quantization.board.tracing import Rearranged, Tracing


@dataclass(frozen=True)
class Lowered:
    drafts: list[Draft]
    inputs: list[Value]
    scores: Mapping[str, Value]
    """The model's outputs, or what a last softmax or argmax reads, to judge the result by."""


def lowered(network: Network, signed: bool, gains: Array, offsets: Array) -> Lowered:
    """The model's inputs are the board's, times `gains`, plus `offsets`."""
    board, inputs = Tracing(network), []
    problems: dict[str, str] = {}
    for name in network.input_names:
        board.name = name
        inputs.append(replace(board.source(name, signed), gains=gains, offsets=offsets))
        board.keep(name, inputs[-1])
    for layer in network.layers:
        board.name = layer.name
        try:
            values = lower(board, layer)
        except TidlError as error:
            problems.setdefault(getattr(error, "mover", "") or layer.name, str(error))
            # Stand-ins let the layers after it be judged too.
            values = [board.source(name, signed=True) for name in layer.outputs]
        for name, value in zip(layer.outputs, values, strict=True):
            board.keep(name, value)
    outputs = {}
    for name in network.output_names:
        board.name = name
        require(name in board.values, f"output {name!r} is a constant; the board gives none")
        try:
            outputs[name] = _output(board, name, quiet=bool(problems))
        except Rearranged as error:
            problems.setdefault(error.mover or network.producers[name].name, str(error))
    lines = [
        one_line(f"  layer {layer.name!r} ({layer.kind}): {problems[layer.name]}")
        for layer in network.layers
        if layer.name in problems
    ]
    require(
        not lines,
        f"a board cannot run {counted(len(lines), 'layer')}. Replace them in the model, or end "
        "it before them with outDataNamesList:\n" + "\n".join(lines),
    )
    blobs = [value.blob for value in outputs.values()]
    require(
        len(blobs) <= TENSOR_SLOTS,
        f"the model has {len(blobs)} outputs, and a board at most {TENSOR_SLOTS}",
    )
    board.add(LayerType.DATA, blobs, [])
    require(
        len(board.drafts) <= RECORD_COUNT,
        f"the model takes {len(board.drafts):,} layers, and a board's file holds {RECORD_COUNT}; "
        "use a smaller model, or end it earlier with outDataNamesList",
    )
    return Lowered(board.drafts, inputs, dict(_scores(board, *item) for item in outputs.items()))


def _output(board: Tracing, name: str, quiet: bool) -> Value:
    value = board.plain(name)
    if value.blob.producer.type is LayerType.DATA:
        value = board.batch_norm(value)
    if not board.channel_side(value, 3) or board.channel_side(value, 1) is not None:
        return board.in_order(value, value.places)
    if not quiet:
        warnings.warn(
            f"output {name!r} has its channels last, but a board gives it as planes: "
            f"{value.blob.dims}",
            TidlWarning,
            stacklevel=4,
        )
    return board.image(value, channels_last=True)


def _scores(board: Tracing, name: str, value: Value) -> tuple[str, Value]:
    """Probabilities and classes hide how far the scores before them have moved."""
    kinds = (LayerType.SOFTMAX, LayerType.ARGMAX)
    last = value.blob.producer
    if last.type not in kinds:
        return name, value
    layer = next(x for x in board.network.layers if x.name == last.name)
    before = board.network.producers.get(layer.inputs[0])
    name = (before if before and isinstance(before.op, Softmax) else layer).inputs[0]
    return name, board.values[name]
