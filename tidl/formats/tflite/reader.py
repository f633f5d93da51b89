"""Reads a .tflite file into a network."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np

from tidl.formats.arguments import InputShapes, ShapeFunctions
from tidl.formats.tflite.builder import Builder, Node, describe
from tidl.formats.tflite.operators import CONVERTERS
from tidl.formats.tflite.schema import ModelRecord, OperatorRecord, TensorRecord, parse_model
from tidl.graph.errors import TidlError, require
from tidl.graph.network import Network
from tidl.graph.passes.folding import fold_pads
from tidl.graph.passes.tables import fold_pointwise_into_tables

_NAMES_PER_PROBLEM = 5


def read_tflite(
    path: Path,
    *,
    input_shapes: InputShapes | None = None,
    outputs: Sequence[str] | None = None,
    udl_shapes: ShapeFunctions | None = None,
) -> Network:
    model = parse_model(path.read_bytes())
    builder = Builder(model, udl_shapes or {})
    wanted = _wanted_outputs(model, outputs)
    inputs = [model.tensors[number] for number in model.inputs]
    unknown = set(input_shapes or ()) - {record.name for record in inputs}
    require(
        not unknown,
        f"input_shapes= names {sorted(unknown)}, but the inputs are {[x.name for x in inputs]}",
    )
    problems = _Problems(builder)
    # Scales from a damaged file overflow; the checks that follow refuse what comes of that.
    with np.errstate(all="ignore"):
        for record in inputs:
            try:
                _define_input(builder, record, (input_shapes or {}).get(record.name))
            except TidlError as error:
                problems.add("input", [record], error)
        for operator in _needed_operators(model, wanted):
            _convert(builder, operator, problems)
    problems.raise_any()
    names = [builder.tensor(model.tensors[number]).name for number in wanted]
    network = builder.network([record.name for record in inputs], names)
    with np.errstate(all="ignore"):
        return fold_pointwise_into_tables(fold_pads(network))


def _wanted_outputs(model: ModelRecord, names: Sequence[str] | None) -> Sequence[int]:
    if names is None:
        return model.outputs
    numbers = {record.name: number for number, record in enumerate(model.tensors)}
    unknown = [name for name in names if name not in numbers]
    require(not unknown, f"outputs= names no tensor with {unknown}")
    return [numbers[name] for name in names]


def _needed_operators(model: ModelRecord, wanted: Sequence[int]) -> list[OperatorRecord]:
    needed, kept = set(wanted), []
    for operator in reversed(model.operators):
        if needed.intersection(operator.outputs):
            needed.update(operator.inputs)
            kept.append(operator)
    return kept[::-1]


def _define_input(builder: Builder, record: TensorRecord, given: Sequence[int] | None) -> None:
    """Like LiteRT, this lets the caller resize any axis."""
    shape = list(record.shape)
    if given is not None:
        require(len(given) == len(shape), f"it has {len(shape)} axes, but was given {tuple(given)}")
        shape = list(given)
    elif record.open_axes == (0,):
        shape[0] = 1
    elif record.open_axes:
        sides = ["?" if at in record.open_axes and at else str(n) for at, n in enumerate(shape)]
        raise TidlError(
            f"axes {[axis for axis in record.open_axes if axis]} have no fixed size; "
            f"pass input_shapes={{{record.name!r}: ({', '.join(sides)})}}"
        )
    builder.resized |= tuple(shape) != record.shape
    builder.define(describe(record, shape))


def _convert(builder: Builder, operator: OperatorRecord, problems: _Problems) -> None:
    node = Node(builder, operator)
    results = [builder.records[number] for number in operator.outputs]
    try:
        require(operator.kind in CONVERTERS, "tidl does not have this operator")
        if any(builder.records[at].name in problems.lost for at in operator.inputs if at >= 0):
            problems.lost.update(record.name for record in results)
            return
        CONVERTERS[operator.kind](node)
        require(not node.unread, f"tidl does not support the options {node.unread}")
        missing = [record.name for record in results if not builder.knows(record.name)]
        require(not missing, f"it does not give the outputs {missing}")
    except TidlError as error:
        problems.add(operator.custom_type or operator.kind, results, error)


class _Problems:
    """Collects everything that cannot run, so that the user learns of it all at once."""

    def __init__(self, builder: Builder) -> None:
        self._builder = builder
        self._names: dict[tuple[str, str], list[str]] = {}
        self._cause: BaseException | None = None
        self.lost: set[str] = set()
        """Tensors that cannot be described. What reads them is checked only by its kind."""

    def add(self, kind: str, results: Sequence[TensorRecord], error: TidlError) -> None:
        self._names.setdefault((kind, str(error)), []).append(results[0].name)
        self._cause = self._cause or error.__cause__
        builder = self._builder
        for record in results:
            # With its recorded shape, the operators further on can be checked too.
            if not builder.resized and not any(record.open_axes):
                with suppress(TidlError):
                    builder.define(describe(record, record.shape))
            if record.name not in builder.tensors:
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
