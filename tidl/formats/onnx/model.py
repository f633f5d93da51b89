"""An ONNX model as plain Python values."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from tidl.graph.tensor import Array

# By their numbers in the file. NumPy has no type for the others.
ELEMENT_TYPES: dict[int, np.dtype[Any]] = {
    number: np.dtype(name)
    for number, name in {
        1: "float32",
        2: "uint8",
        3: "int8",
        4: "uint16",
        5: "int16",
        6: "int32",
        7: "int64",
        9: "bool",
        10: "float16",
        11: "float64",
        12: "uint32",
        13: "uint64",
    }.items()
}


@dataclass(frozen=True)
class Unreadable:
    """Stands for a value that tidl cannot hold, so that only a use of it is refused."""

    problem: str


class Node(NamedTuple):
    name: str
    operator: str
    domain: str
    """Empty for the standard operators."""
    inputs: tuple[str, ...]
    """An optional input or output that is left out has an empty name."""
    outputs: tuple[str, ...]
    attributes: Mapping[str, Any]
    """Numbers, strings, arrays, Graphs and tuples of those."""
    overload: str = ""

    @property
    def reads(self) -> list[str]:
        """Its inputs, and every name that its subgraphs mention."""
        names = [name for name in self.inputs if name]
        for graph in self.attributes.values():
            if isinstance(graph, Graph):
                names += [name for node in graph.nodes for name in node.reads] + [*graph.outputs]
        return names


class Declaration(NamedTuple):
    """What the file states about a tensor. A side is a size, a symbol, or None."""

    type_name: str
    dtype: np.dtype[Any] | None
    shape: tuple[int | str | None, ...] | None


@dataclass(frozen=True)
class Graph:
    nodes: Sequence[Node]
    inputs: Sequence[str]
    """Without those that have an initializer."""
    outputs: Sequence[str]
    initializers: Mapping[str, Array | Unreadable]
    declarations: Mapping[str, Declaration]


class Function(NamedTuple):
    """An operator that the model defines by other operators."""

    body: Graph
    defaults: Mapping[str, Any]


@dataclass(frozen=True)
class Reference:
    """In a function's body, the value of one of the call's attributes."""

    attribute: str


class Model(NamedTuple):
    graph: Graph
    opset: int
    functions: Mapping[tuple[str, str, str], Function]
    """By domain, operator and overload."""
    metadata: Mapping[str, str]


def nodes_needed(nodes: Sequence[Node], outputs: Iterable[str]) -> list[Node]:
    """The nodes that the outputs depend on, each after those that it reads from."""
    producers = {name: at for at, node in enumerate(nodes) for name in node.outputs if name}
    needed: set[int] = set()
    pending = list(outputs)
    while pending:
        at = producers.get(pending.pop())
        if at is not None and at not in needed:
            needed.add(at)
            pending += nodes[at].reads
    # Files should be in running order, but graph editors append, and onnxruntime accepts that.
    ordered: dict[int, Node] = {}
    entered: set[int] = set()
    stack = sorted(needed, reverse=True)
    while stack:
        at = stack[-1]
        if at in entered:
            ordered.setdefault(stack.pop(), nodes[at])
        else:
            entered.add(at)
            sources = (producers[name] for name in nodes[at].reads if name in producers)
            stack += [source for source in sources if source not in entered]
    return list(ordered.values())
