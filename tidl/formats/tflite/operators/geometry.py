"""TFLite's two kinds of padding, as windows."""

from __future__ import annotations

from tidl.formats.tflite.node import Node
from tidl.graph.errors import require
from tidl.graph.ops import Window
from tidl.graph.ops.window import Pair
from tidl.graph.sizes.tracing import value_of

SAME, VALID = 0, 1


def window_of(node: Node, kernel: Pair, size: Pair, dilations: Pair = (1, 1)) -> Window:
    """SAME gives one output per stride of `size`, with the odd pad at the end."""
    strides = (node.option("StrideH"), node.option("StrideW"))
    window, padding = Window(kernel, strides, dilations), node.option("Padding")
    window.check((1, 1, *map(value_of, size)))
    require(padding in (SAME, VALID), f"padding {padding} is neither SAME nor VALID")
    return window if padding == VALID else window.with_same_pads(size)
