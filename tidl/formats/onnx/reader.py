"""Reads an ONNX file: each node literally, and then the graph's passes."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial

from tidl.formats.arguments import (
    InputShapes,
    ShapeFunctions,
    Source,
    name_of,
    read_at_some_size,
    require_outputs,
)
from tidl.formats.builder import Builder, carrier
from tidl.formats.empty import tensor_or_empty
from tidl.formats.metadata import OWN_ENTRY, described, with_own_entry, with_ultralytics
from tidl.formats.onnx.inlining import branch_nodes, call_nodes
from tidl.formats.onnx.inputs import bind_symbols, input_tensor, unsized_axes
from tidl.formats.onnx.model import Graph, Model, Node, Unreadable, nodes_needed
from tidl.formats.onnx.operators import CONVERTERS
from tidl.formats.onnx.padding import PaddingSite
from tidl.formats.onnx.parsing import parse_model
from tidl.formats.onnx.site import Reading, Site
from tidl.formats.onnx.user_layers import stated_shape, user_layer
from tidl.formats.onnx.values import Lost, QuantizedConstant, Skipped, Value
from tidl.graph.errors import TidlError, require
from tidl.graph.limits import MAX_NESTING, MAX_NODES
from tidl.graph.network import Network
from tidl.graph.tensor import EDGE_TYPES, INT32, Encoding, Tensor

_MOST_PROBLEMS = 200


def read_onnx(
    source: Source, input_shapes: InputShapes, cut: Sequence[str] | None, udl_shapes: ShapeFunctions
) -> Network:
    model = parse_model(source)
    network = translate(model, name_of(source), input_shapes, cut, udl_shapes)
    describe = partial(with_ultralytics, network, model.metadata, bool(input_shapes))
    if OWN_ENTRY in model.metadata:
        describe = partial(with_own_entry, network, model.metadata[OWN_ENTRY])
    return described(network, describe, name_of(source), cut is not None)


def translate(
    model: Model,
    path: str,
    input_shapes: InputShapes,
    cut: Sequence[str] | None,
    udl_shapes: ShapeFunctions,
    masks: dict[str, str] | None = None,
) -> Network:
    """Given `masks`, each padded output gets a further one, named there, of its real elements."""

    def read(usual: int) -> Network:
        return _Translation(model, input_shapes, cut, udl_shapes).run(path, usual, masks)

    symbols = bind_symbols(model.graph, input_shapes)
    return read_at_some_size(read, unsized_axes(model.graph, input_shapes, symbols))


class _Translation:
    """Goes on past a refused node, so that one error can name everything in the way."""

    def __init__(
        self, model: Model, shapes: InputShapes, cut: Sequence[str] | None, udl: ShapeFunctions
    ) -> None:
        graph = model.graph
        computed = (name for node in graph.nodes for name in node.outputs)
        self._model, self._input_shapes, self._cut, self._udl_shapes = model, shapes, cut, udl
        self._builder = Builder((*graph.inputs, *graph.initializers, *computed))
        self._values: dict[str, Value] = dict(graph.initializers)
        outputs = tuple(cut or graph.outputs)
        self._reading = Reading(self._builder, model.opset, outputs, self._values)
        self._symbols = bind_symbols(graph, shapes)
        self._axes: dict[str, list[int]] = {}
        """The inputs' sides that bear each symbol."""
        self._problems: list[str] = []
        self._cause: BaseException | None = None
        self._node_count = 0

    def run(self, path: str, usual: int, masks: dict[str, str] | None) -> Network:
        graph, cut, outputs = self._model.graph, self._cut, self._reading.outputs
        require_outputs(cut or (), self._builder.names)
        nodes = nodes_needed(graph.nodes, outputs)
        read = {*outputs, *(name for node in nodes for name in node.reads)}
        inputs = tuple(name for name in graph.inputs if cut is None or name in read)
        for name in inputs:
            self._add_input(graph, name, usual)
        for node in nodes:
            self._add(node, 0)
        for name in outputs:
            self._add_output(name, is_declared=cut is None)
        if self._problems:
            raise TidlError(self._report(path)) from self._cause
        if masks is not None:
            masks.clear()
            masks.update({x: mask.name for x in outputs if (mask := self._reading.masks.get(x))})
            outputs = tuple(dict.fromkeys((*outputs, *masks.values())))
        return self._builder.network(inputs, outputs, exact=False)

    def _add_input(self, graph: Graph, name: str, usual: int) -> None:
        stated, trace = graph.declarations[name], self._builder.trace
        try:
            tensor = input_tensor(name, stated, self._input_shapes, self._symbols, usual, trace)
            if carrier(tensor.dtype) == INT32:
                self._reading.types[name] = tensor.dtype
            if tensor.dtype in EDGE_TYPES:
                self._builder.edges[name] = tensor.encoding
                tensor = replace(tensor, dtype=carrier(tensor.dtype))
            self._values[name] = self._builder.tensors[name] = tensor
            for symbol, side in zip(stated.shape or (), tensor.shape, strict=False):
                self._axes.setdefault(symbol if isinstance(symbol, str) else "", []).append(side)
        except TidlError as error:
            self._problems.append(f"input {name!r}: {error}")
            self._values[name] = Lost()

    def _add(self, node: Node, depth: int) -> None:
        self._node_count += 1
        self._builder.require_few_layers()
        if len(self._problems) >= _MOST_PROBLEMS or self._node_count > MAX_NODES:
            require(bool(self._problems), f"the model has over {MAX_NODES:,} nodes, the limit")
            self._give_up_on(node)
            return
        self._builder.trace.place = f"node {node.name!r} ({node.operator})"
        try:
            inlined = self._convert(PaddingSite(self._reading, node))
            require(depth < MAX_NESTING, f"is nested over {MAX_NESTING} deep, the limit")
        except Skipped:
            self._give_up_on(node)
        except TidlError as error:
            self._cause = self._cause or error.__cause__
            self._refuse(node, str(error))
        except (ValueError, IndexError, ArithmeticError) as error:
            self._refuse(node, f"its inputs and attributes do not fit together ({error})")
        else:
            # The Identity that gives a call's result is counted in its place.
            self._node_count -= bool(inlined)
            for inner in inlined:
                self._add(inner, depth + 1)

    def _convert(self, site: Site) -> list[Node]:
        """Add a node's layers, or return the nodes that stand for it."""
        node, taken = site.node, self._builder.names
        key, shape_function = (node.domain, node.operator), self._udl_shapes.get(node.operator)
        function = self._model.functions.get((*key, node.overload))
        if shape_function is None and key in CONVERTERS:
            site.finish(CONVERTERS[key].convert(site))
        elif shape_function is None and function:
            return call_nodes(node, function, taken)
        elif key == ("", "If"):
            return branch_nodes(node, bool(site.scalar(0)), taken)
        else:
            declarations = self._model.graph.declarations
            site.finish(user_layer(site, shape_function, declarations, self._axes))
        return []

    def _refuse(self, node: Node, problem: str) -> None:
        kind = ".".join(filter(None, (node.domain, node.operator)))
        self._problems.append(f"node {node.name!r} ({kind}): {problem}")
        self._give_up_on(node)

    def _give_up_on(self, node: Node) -> None:
        """Where the file states an output's shape, the nodes after it can still be checked."""
        for name in node.outputs:
            self._values[name] = Lost()
            stated = self._model.graph.declarations.get(name)
            shape = stated_shape(stated, self._axes)
            if stated and stated.dtype is not None and shape is not None:
                with suppress(TidlError):
                    self._values[name] = Tensor(name, shape, carrier(stated.dtype))

    def _add_output(self, name: str, is_declared: bool) -> None:
        value = self._values.get(name, Unreadable("is not computed by any node"))
        try:
            if isinstance(value, Unreadable):
                raise TidlError(f"it {value.problem}")
            if isinstance(value, Lost):
                return
            if not isinstance(value, Tensor):
                array = value.real() if isinstance(value, QuantizedConstant) else value
                array = array.astype(carrier(array.dtype), copy=False)
                self._builder.constants[name] = array
                value = tensor_or_empty(name, array.shape, Encoding(array.dtype))
                self._builder.tensors[name] = value
            stated = self._model.graph.declarations[name].dtype if is_declared else None
            if stated is None or stated == value.dtype:
                return
            require(
                stated in EDGE_TYPES and carrier(stated) == value.dtype,
                f"it is declared as {stated}, but tidl computes it as {value.dtype}",
            )
            self._builder.edges[name] = Encoding(stated)
        except TidlError as error:
            self._problems.append(f"output {name!r}: {error}")

    def _report(self, path: str) -> str:
        lines = [f"{path} cannot run:", *(f"- {problem}" for problem in self._problems)]
        if any(problem.startswith("node") for problem in self._problems):
            lines.append(
                "outputs= cuts the graph before a node, "
                "and udl_shapes= turns its operator into a user-defined layer."
            )
        return "\n".join(lines)
