"""Nodes whose operator tidl does not know become user-defined layers."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from tidl.formats.arguments import ShapeFunction, ask_for_shapes
from tidl.formats.builder import NO_RECURRENCE, carrier
from tidl.formats.onnx.model import Declaration, Graph, Node
from tidl.formats.onnx.site import Site
from tidl.graph.errors import TidlError, require
from tidl.graph.ops import UserDefined
from tidl.graph.tensor import FLOATS, Encoding, Shape, Tensor

_RECURRENT = ("AttnLSTM", "DynamicQuantizeLSTM", "GRU", "LSTM", "RNN")


def user_layer(
    site: Site,
    shape_function: ShapeFunction | None,
    declarations: Mapping[str, Declaration],
    axes: Mapping[str, Sequence[int]],
) -> list[Tensor]:
    node = site.node
    require(
        not any(isinstance(value, Graph) for value in node.attributes.values()),
        "tidl runs no control flow; export the model with it unrolled",
    )
    require(shape_function is not None or node.operator not in _RECURRENT, NO_RECURRENCE)
    blob = _blob(node)
    names = node.outputs
    declared = [declarations.get(name) for name in names]
    shapes: tuple[Any, ...] = (
        () if shape_function else tuple(stated_shape(x, axes) for x in declared)
    )
    require(
        None not in shapes,
        "tidl has no such operator, and the file does not state its output shapes; to supply it "
        f"as a user-defined layer, pass udl_shapes={{{node.operator!r}: function}}",
    )
    inputs = [site.tensor(at) for at in range(len(node.inputs)) if site.has(at)]
    if shape_function is not None:
        shapes = ask_for_shapes(shape_function, inputs, blob, len(names))
    encodings = [
        FLOATS if x is None or x.dtype is None else Encoding(carrier(x.dtype)) for x in declared
    ]
    return site.emit_several(UserDefined(node.operator, blob, shapes), inputs, encodings)


def stated_shape(
    declaration: Declaration | None, axes: Mapping[str, Sequence[int]]
) -> Shape | None:
    """`axes` has the inputs' sides that bear each symbol. They must agree, at every size."""
    if declaration is None or declaration.shape is None:
        return None
    meanings = [axes.get(x, [0]) if isinstance(x, str) else [x or 0] for x in declaration.shape]
    sides = [first if all(x == first for x in others) else 0 for first, *others in meanings]
    return tuple(filter(None, sides)) if all(sides) else None


def _blob(node: Node) -> bytes:
    """The attributes as one JSON object. A tensor becomes nested lists."""
    import json

    def listed(value: object) -> Any:
        if not isinstance(value, np.ndarray):
            raise TidlError("an attribute holds something other than numbers, text or a tensor")
        return value.tolist()

    return json.dumps(dict(node.attributes), sort_keys=True, default=listed).encode()
