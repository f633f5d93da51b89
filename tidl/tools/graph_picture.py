"""Draws a graph of layers with Graphviz."""

from __future__ import annotations

import shutil
import subprocess
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tidl.formats.files import atomic_write
from tidl.graph.board import BoardLayer
from tidl.graph.errors import require
from tidl.graph.text import one_line, shortened, sides
from tidl.tools.inspection import Inspection

# Fills by kind of layer, which may be spelled as the graph or as TI's tools spell it.
_FILLS = {
    "#cfe2f7": "convolution",
    "#b5d8d2": "deconvolution resize",
    "#d5ecc9": "pooling maxpool averagepool reduce",
    "#ddd3f2": "dense innerproduct matrixproduct",
    "#fde3c0": "elementwise eltwise",
    "#f9f1bd": "batchnorm pointwise relu prelu bias scale",
    "#e5d5c5": "concat",
    "#f7d2e1": "softmax argmax topk detectionoutput",
}
_FILL_OF_KIND = {kind: fill for fill, kinds in _FILLS.items() for kind in kinds.split()}
_OTHER_FILL = "#e9e9e9"
_PREAMBLE = (
    "digraph network {",
    "graph [fontname=Helvetica, fontsize=12, ranksep=0.25, labeljust=l, newrank=true]",
    'node [fontname=Helvetica, fontsize=10, height=0.3, color="#555555"]',
    'edge [fontname=Helvetica, fontsize=9, arrowsize=0.6, color="#555555"]',
)


@dataclass(frozen=True)
class Node:
    lines: Sequence[str]
    reads: Sequence[object]
    writes: Mapping[Any, Sequence[int]]
    """Each tensor's name or number, and its shape."""
    group: int | None = None
    """None for the network's inputs and outputs."""
    kind: str = ""
    is_flagged: bool = False


def inspection_dot(result: Inspection) -> str:
    nodes = [Node((x.name, str(x.dtype)), (), {x.name: x.shape}) for x in result.inputs]
    for layer in result.layers:
        lines = (
            f"{layer.index}: {shortened(layer.name, 32)}",
            f"{layer.kind} {layer.details}".strip(),
            f"{layer.backend} {layer.kernel}",
        )
        reads, writes = [x.name for x in layer.inputs], {x.name: x.shape for x in layer.outputs}
        nodes.append(Node(lines, reads, writes, layer.group, layer.kind, bool(layer.reason)))
    return _dot(nodes + [Node((x.name, str(x.dtype)), (x.name,), {}) for x in result.outputs])


def records_dot(layers: Sequence[BoardLayer]) -> str:
    def node(index: int, layer: BoardLayer) -> Node:
        writes = {tensor.data_id: tensor.dims[1:] for tensor in layer.outputs}
        if layer.type == "Data":
            return Node(["Data"], layer.input_ids, writes)
        lines = [f"{index}: {layer.type}", layer.details]
        return Node(lines, layer.input_ids, writes, layer.group, layer.type)

    return _dot([node(index, layer) for index, layer in enumerate(layers)])


def _dot(nodes: Sequence[Node]) -> str:
    members: dict[int | None, list[str]] = {None: []}
    for number, node in enumerate(nodes):
        members.setdefault(node.group, []).append(f"n{number} [{_attributes(node)}]")
    lines = [*_PREAMBLE, *members.pop(None)]
    for number, (group, statements) in enumerate(members.items()):
        frame = f'label="Group {group}"; style=rounded; color="#999999"'
        lines += [f"subgraph cluster_{number} {{", frame, *statements, "}"]
    writers = {name: number for number, node in enumerate(nodes) for name in node.writes}
    for reader, node in enumerate(nodes):
        for name in filter(writers.__contains__, node.reads):
            label = _quoted([f" {sides(nodes[writers[name]].writes[name])}"])
            lines.append(f"n{writers[name]} -> n{reader} [label={label}]")
    return "\n".join([*lines, "}", ""])


def _attributes(node: Node) -> str:
    label = f"label={_quoted(node.lines)}"
    if node.group is None:
        return f"{label}, shape=ellipse"
    fill = _FILL_OF_KIND.get(node.kind.lower().replace("_", ""), _OTHER_FILL)
    outline = ', color="#c62828", penwidth=2' if node.is_flagged else ""
    return f'{label}, shape=box, style="rounded,filled", fillcolor="{fill}"{outline}'


def _quoted(lines: Sequence[str]) -> str:
    # Graphviz reads backslash escapes and HTML entities even inside quotes.
    escapes = str.maketrans({"\\": r"\\", '"': r"\"", "&": "&amp;"})
    escaped = (one_line(shortened(line, 48)).translate(escapes) for line in lines if line)
    return '"' + r"\n".join(escaped) + '"'


def can_render() -> bool:
    return shutil.which("dot") is not None


def write_svg(dot: str, path: Path) -> None:
    require(can_render(), "drawing needs Graphviz's `dot` program, as in `apt install graphviz`")
    result = subprocess.run(["dot", "-Tsvg"], input=dot.encode(), capture_output=True, check=False)
    require(result.returncode == 0, f"dot failed: {result.stderr.decode(errors='replace').strip()}")
    with atomic_write(path) as temporary:
        temporary.write_bytes(result.stdout)
