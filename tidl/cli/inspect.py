"""`tidl inspect`: a model's layers as a table, JSON or a picture."""

import json
from collections import Counter
from dataclasses import asdict
from pathlib import Path

from tidl.cli.arguments import BackendFlags, Json, Model, ModelFlags
from tidl.cli.flags import flag
from tidl.cli.terminal import format_table
from tidl.graph.errors import require
from tidl.graph.tensor import Tensor
from tidl.graph.text import counted, one_line, shortened, sides
from tidl.tools.graph_picture import inspection_dot, write_svg
from tidl.tools.inspection import Inspection, LayerSummary, inspect


def command(
    model: Model,
    loading: ModelFlags,
    backend: BackendFlags,
    svg: Path | None = flag("--svg FILE", "Also draw the graph. Needs Graphviz."),
    tensors: bool = flag("--tensors", "Add the name of each layer's outputs, in full.", False),
    as_json: Json = False,
) -> None:
    """List a model's inputs, outputs and layers, with the backend and kernel of each."""
    require(svg is None or svg.suffix.lower() == ".svg", f"--svg is {svg}; name an .svg file")
    network = loading.load(model)
    groups = loading.groups(model, network)
    result = inspect(network, groups=groups, options=backend.options())
    if svg is not None:
        write_svg(inspection_dot(result), svg)
    if as_json:
        print(json.dumps(asdict(result), indent=1, default=str))
    else:
        print(_edge_table(result), _layer_table(result, tensors), _summary(result), sep="\n\n")


def _numbers(tensor: Tensor) -> tuple[str, str, str, str]:
    scale, zero = (f"{tensor.scale:.4g}", str(tensor.zero_point)) if tensor.scale else ("", "")
    return sides(tensor.shape), str(tensor.dtype), scale, zero


def _edge_table(result: Inspection) -> str:
    rows = [("", "Name", "Shape", "Type", "Scale", "Zero point")]
    for side, tensors in (("Input", result.inputs), ("Output", result.outputs)):
        rows += [(side, tensor.name, *_numbers(tensor)) for tensor in tensors]
    return format_table(rows, "<<<<>>")


def _layer_table(result: Inspection, with_tensors: bool) -> str:
    header = "# Layer Operation Shape Type Scale MACs Zeros Group Backend Kernel Tensor"
    rows: list[list[object]] = [[*header.split()]]
    for layer in result.layers:
        work = (f"{layer.macs:,}" if layer.macs else "", _share_of_zeros(layer))
        before = (layer.index, shortened(layer.name, 32), f"{layer.kind} {layer.details}".strip())
        after = (*work, layer.group, layer.backend, layer.kernel)
        first, *further = layer.outputs
        rows.append([*before, *_numbers(first)[:3], *after, first.name])
        rows += [
            [*[""] * len(before), *_numbers(x)[:3], *[""] * len(after), x.name] for x in further
        ]
    count = len(rows[0]) - (not with_tensors)
    return format_table([row[:count] for row in rows], "><<<<>>>><<<"[:count])


def _share_of_zeros(part: LayerSummary | Inspection) -> str:
    return f"{part.zero_weights / part.weights:.0%}" if part.weights else ""


def _summary(result: Inspection) -> str:
    zeros = f" ({_share_of_zeros(result)} zeros)" if result.weights else ""
    lines = [
        f"{len(result.layers):,} layers, {result.macs:,} MACs, {result.weights:,} weights{zeros}",
        f"{result.arena_bytes:,} bytes of working memory per device, on {result.instruction_set}",
    ]
    fallbacks = Counter((layer.backend, layer.reason) for layer in result.layers if layer.reason)
    lines += [
        f"{counted(count, 'layer')} on {backend} ({one_line(reason)})"
        for (backend, reason), count in fallbacks.items()
    ]
    return "\n".join(lines)
