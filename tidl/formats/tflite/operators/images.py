"""Pooling and resizing."""

from __future__ import annotations

from tidl.formats.tflite.node import Node
from tidl.formats.tflite.operators.geometry import window_of
from tidl.graph.errors import require
from tidl.graph.ops import AveragePool, Averaging, Blending, MaxPool, Resize, Sampling, Stepping
from tidl.graph.tensor import INT8, UINT8

_AVERAGING = {UINT8: Averaging.HALF_UP, INT8: Averaging.HALF_AWAY}
# By whether it blends, aligns corners, and takes pixels' centres.
CONVENTIONS = {
    (True, False, False): "asymmetric",
    (True, False, True): "half_pixel",
    (True, True, False): "align_corners",
    (False, False, False): "asymmetric",
    (False, False, True): "tf_half_pixel_for_nn",
    (False, True, False): "align_corners",
    (False, True, True): "align_corners_half_pixel",
}


def _pool(node: Node) -> None:
    source = node.input(0, rank=4)
    kernel = (node.option("FilterHeight"), node.option("FilterWidth"))
    window = window_of(node, kernel, (source.shape[1], source.shape[2]))
    averaging = _AVERAGING.get(source.dtype, Averaging.RESCALED)
    average = AveragePool(window, channels_last=True, averaging=averaging)
    op = MaxPool(window, channels_last=True) if node.kind == "MAX_POOL_2D" else average
    node.finish_activated(op, [source])


def _resize(node: Node) -> None:
    source, blends = node.input(0, rank=4), node.kind == "RESIZE_BILINEAR"
    corners = bool(node.option("AlignCorners"))
    style = (blends, corners, bool(node.option("HalfPixelCenters")))
    require(style in CONVENTIONS, "align_corners and half_pixel_centers exclude each other")
    mode = "linear" if blends else "round" if corners else "floor"
    # LiteRT places the samples of a signed blend in fixed point, and all others in float32.
    stepping = (
        Stepping.FIXED if blends and node.record(0).dtype.kind == "i" else Stepping.MULTIPLIED
    )
    rows, columns = (
        Sampling(mode, CONVENTIONS[style], size, stepping=stepping) for size in node.integers(1, 2)
    )
    blending = Blending.FLOAT32 if source.dtype == UINT8 else Blending.FIXED
    node.finish(Resize(rows, columns, channels_last=True, blending=blending), [source])


CONVERTERS = {
    "AVERAGE_POOL_2D": _pool,
    "MAX_POOL_2D": _pool,
    "RESIZE_BILINEAR": _resize,
    "RESIZE_NEAREST_NEIGHBOR": _resize,
}
