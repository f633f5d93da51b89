"""Spells out calls of a model's own functions, and the chosen branch of an If."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from tidl.formats.onnx.model import Function, Graph, Node, Reference, nodes_needed
from tidl.graph.errors import require
from tidl.graph.network import unused_name


def call_nodes(call: Node, function: Function, taken: set[str]) -> list[Node]:
    body = function.body
    unknown = sorted(set(call.attributes) - set(function.defaults))
    require(not unknown, f"the model's function {call.operator} has no attributes {unknown}")
    require(len(call.inputs) <= len(body.inputs), f"takes {len(body.inputs)} inputs at most")
    names = dict.fromkeys(body.inputs, "") | dict(zip(body.inputs, call.inputs, strict=False))
    return _inline(call, body, names, {**function.defaults, **call.attributes}, taken)


def branch_nodes(node: Node, condition: bool, taken: set[str]) -> list[Node]:
    branches = {k: v for k, v in node.attributes.items() if isinstance(v, Graph)}
    require(
        set(branches) == set(node.attributes) == {"then_branch", "else_branch"},
        "needs the attributes then_branch and else_branch, and no others",
    )
    return _inline(node, branches["then_branch" if condition else "else_branch"], {}, {}, taken)


def _inline(
    outer: Node, body: Graph, names: dict[str, str], arguments: Mapping[str, Any], taken: set[str]
) -> list[Node]:
    """The body's nodes with names of their own, then one Identity for each output."""
    require(len(outer.outputs) <= len(body.outputs), f"has only {len(body.outputs)} outputs")
    body = _renamed(body, outer.name, names, arguments, taken)
    nodes = [
        *(Node(n, "Constant", "", (), (n,), {"value": v}) for n, v in body.initializers.items()),
        *body.nodes,
    ]
    inlined = [
        node._replace(name=f"{outer.name}/{node.name}")
        for node in nodes_needed(nodes, body.outputs)
    ]
    return inlined + [
        Node(outer.name, "Identity", "", (inner,), (name,), {})
        for inner, name in zip(body.outputs, outer.outputs, strict=False)
    ]


def _renamed(
    graph: Graph,
    prefix: str,
    outer: Mapping[str, str],
    arguments: Mapping[str, Any],
    taken: set[str],
) -> Graph:
    """Its own names become new ones, at every depth, so that none can hide a caller's."""
    own = (*graph.initializers, *(name for node in graph.nodes for name in node.outputs))
    fresh = {name: unused_name(f"{prefix}/{name}", taken) for name in filter(None, own)}
    names = {**outer, **fresh}

    def substitute(node: Node) -> Node:
        attributes = {}
        for key, value in node.attributes.items():
            if isinstance(value, Reference):
                value = arguments.get(value.attribute)
            elif isinstance(value, Graph):
                value = _renamed(value, prefix, names, arguments, taken)
            if value is not None:
                attributes[key] = value
        inputs, outputs = (tuple(names.get(n, n) for n in x) for x in (node.inputs, node.outputs))
        return node._replace(inputs=inputs, outputs=outputs, attributes=attributes)

    return replace(
        graph,
        nodes=list(map(substitute, graph.nodes)),
        outputs=[names.get(name, name) for name in graph.outputs],
        initializers={names.get(name, name): x for name, x in graph.initializers.items()},
    )
