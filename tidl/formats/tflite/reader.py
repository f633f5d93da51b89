"""Reads a .tflite file into a network."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from functools import partial

from tidl.formats.arguments import (
    InputShapes,
    ShapeFunctions,
    Source,
    content_of,
    name_of,
    read_at_some_size,
    require_outputs,
)
from tidl.formats.builder import NO_RECURRENCE
from tidl.formats.metadata import described
from tidl.formats.tflite.metadata import with_metadata
from tidl.formats.tflite.node import Node, Reading, carried_encoding, stated_encoding
from tidl.formats.tflite.operators import CONVERTERS
from tidl.formats.tflite.schema import ModelRecord, OperatorRecord, TensorRecord, parse_model
from tidl.formats.tflite.steps import StepsNode, has_steps
from tidl.graph.errors import TidlError, require
from tidl.graph.network import Network
from tidl.graph.tensor import EDGE_TYPES, Tensor

_NAMES_PER_PROBLEM = 5
# The last words of their names. Keras writes some recurrent layers as loops.
_STATEFUL = ("LSTM", "RNN", "SVDF", "VAR_HANDLE", "VARIABLE", "WHILE")


def read_tflite(
    source: Source, input_shapes: InputShapes, cut: Sequence[str] | None, udl_shapes: ShapeFunctions
) -> Network:
    content = content_of(source)
    network = translate(parse_model(content), input_shapes, cut, udl_shapes)
    describe = partial(with_metadata, network, content, bool(input_shapes))
    return described(network, describe, name_of(source), cut is not None)


def translate(
    model: ModelRecord,
    input_shapes: InputShapes,
    cut: Sequence[str] | None,
    udl_shapes: ShapeFunctions,
) -> Network:
    unsized = [
        f"axis 'axis_{axis}' of {record.name!r}"
        for record in (model.tensors[number] for number in model.inputs)
        for axis in record.open_axes
        if axis and record.name not in input_shapes
    ]
    return read_at_some_size(partial(_read, model, input_shapes, cut, udl_shapes), unsized)


def _read(
    model: ModelRecord,
    input_shapes: InputShapes,
    cut: Sequence[str] | None,
    udl_shapes: ShapeFunctions,
    usual: int,
) -> Network:
    reading = Reading(model, udl_shapes)
    numbers = {record.name: number for number, record in enumerate(model.tensors)}
    require_outputs(cut or (), numbers)
    wanted = [numbers[name] for name in cut] if cut else model.outputs
    inputs = [model.tensors[number] for number in model.inputs]
    unknown = set(input_shapes) - {record.name for record in inputs}
    require(
        not unknown,
        f"input_shapes= names {sorted(unknown)}, but the inputs are {[x.name for x in inputs]}",
    )
    problems = _Problems(reading)
    for record in inputs:
        try:
            _define_input(reading, record, input_shapes.get(record.name), usual)
        except TidlError as error:
            problems.add("input", [record], error)
    for operator in _needed_operators(model, wanted):
        reading.builder.require_few_layers()
        _convert(reading, operator, problems)
    problems.raise_any()
    names = [reading.tensor(model.tensors[number]).name for number in wanted]
    for record in (*inputs, *(model.tensors[number] for number in wanted)):
        if record.dtype in EDGE_TYPES:
            reading.builder.edges[record.name] = stated_encoding(record)
    return reading.builder.network([record.name for record in inputs], names, exact=True)


def _needed_operators(model: ModelRecord, wanted: Sequence[int]) -> list[OperatorRecord]:
    needed, kept = set(wanted), []
    for operator in reversed(model.operators):
        if needed.intersection(operator.outputs):
            needed.update(operator.inputs)
            kept.append(operator)
    return kept[::-1]


def _define_input(
    reading: Reading, record: TensorRecord, given: Sequence[int] | None, usual: int
) -> None:
    """Like LiteRT, this lets the caller resize any axis. Those that the file left open stay so."""
    shape = list(record.shape)
    for axis in record.open_axes:
        shape[axis] = usual if axis else 1
    if given is not None:
        require(len(given) == len(shape), f"it has {len(shape)} axes, but was given {tuple(given)}")
        shape = list(given)
    reading.resized |= tuple(shape) != record.shape
    for axis in record.open_axes:
        shape[axis] = reading.builder.trace.axis(f"axis_{axis}", shape[axis])
    reading.builder.define(Tensor(record.name, tuple(shape), *carried_encoding(record)))


def _convert(reading: Reading, operator: OperatorRecord, problems: _Problems) -> None:
    node = (StepsNode if has_steps(reading, operator) else Node)(reading, operator)
    results = [reading.records[number] for number in operator.outputs]
    reading.builder.trace.place = f"{operator.custom_type or operator.kind} {node.name!r}"
    try:
        require(not operator.kind.endswith(_STATEFUL), NO_RECURRENCE)
        require(operator.kind in CONVERTERS, "tidl does not have this operator")
        if any(reading.records[at].name in problems.lost for at in operator.inputs if at >= 0):
            problems.lost.update(record.name for record in results)
            return
        CONVERTERS[operator.kind](node)
        require(not node.unread, f"tidl does not support the options {node.unread}")
        missing = [record.name for record in results if not reading.knows(record.name)]
        require(not missing, f"it does not give the outputs {missing}")
    except TidlError as error:
        problems.add(operator.custom_type or operator.kind, results, error)


class _Problems:
    """Collects everything that cannot run, so that the user learns of it all at once."""

    def __init__(self, reading: Reading) -> None:
        self._reading = reading
        self._names: dict[tuple[str, str], list[str]] = {}
        self._cause: BaseException | None = None
        self.lost: set[str] = set()
        """Tensors that cannot be described. What reads them is checked only by its kind."""

    def add(self, kind: str, results: Sequence[TensorRecord], error: TidlError) -> None:
        self._names.setdefault((kind, str(error)), []).append(results[0].name)
        self._cause = self._cause or error.__cause__
        reading = self._reading
        for record in results:
            # With its recorded shape, the operators further on can be checked too.
            if not reading.resized and not any(record.open_axes):
                with suppress(TidlError):
                    reading.builder.define(
                        Tensor(record.name, record.shape, *carried_encoding(record))
                    )
            if record.name not in reading.builder.tensors:
                self.lost.add(record.name)

    def raise_any(self) -> None:
        if not self._names:
            return
        lines = ["it cannot run:"]
        for (kind, problem), names in self._names.items():
            shown = ", ".join(map(repr, names[:_NAMES_PER_PROBLEM]))
            more = len(names) - _NAMES_PER_PROBLEM
            lines.append(f"  {kind} {shown}{f' and {more} more' if more > 0 else ''}: {problem}")
        if any(kind != "input" for kind, _ in self._names):
            lines.append("Export the model without these, or cut it before them with outputs=.")
        raise TidlError("\n".join(lines)) from self._cause
