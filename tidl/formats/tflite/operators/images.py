"""Pooling and resizing."""

from __future__ import annotations

import numpy as np

from tidl.formats.tflite import arithmetic
from tidl.formats.tflite.builder import Node
from tidl.formats.tflite.operators.geometry import window_of
from tidl.graph.errors import require
from tidl.graph.fixed_point import round_half_away
from tidl.graph.ops import AveragePool, Averaging, Blending, MaxPool, Pool, Resize, Samples
from tidl.graph.ops.resize import FRACTION_BITS
from tidl.graph.tensor import INT8, UINT8, Array, Shape, Tensor

_AVERAGING = {UINT8: Averaging.HALF_UP, INT8: Averaging.HALF_AWAY}
_ONE = 1 << FRACTION_BITS
# A byte, both fractions and the half that rounds them must fit float32's 24 bits.
_EXACT_FRACTION_BITS = 16
_BYTES_PER_SAMPLE = 64


def _pool(node: Node) -> None:
    source = node.input(0, rank=4)
    batch, height, width, channels = source.shape
    kernel = (node.option("FilterHeight"), node.option("FilterWidth"))
    window = window_of(node, kernel, (height, width))
    averaging = _AVERAGING.get(source.dtype, Averaging.RESCALED)
    op: Pool = MaxPool(window, channels_last=True)
    if node.kind == "AVERAGE_POOL_2D":
        op = AveragePool(window, channels_last=True, averaging=averaging)
    output = node.output((batch, *window.output_size(height, width), channels))
    bounds = arithmetic.fused_bounds(node.option("FusedActivationFunction"))
    node.emit_activated(op, [source], output, arithmetic.clamping(bounds, output))


def _resizing(node: Node) -> tuple[Tensor, Shape, bool, bool]:
    source = node.input(0, rank=4)
    shape = node.output((source.shape[0], *node.integers(1, 2), source.shape[3])).shape
    node.builder.spend(_BYTES_PER_SAMPLE * (shape[1] + shape[2]))
    return source, shape, bool(node.option("AlignCorners")), bool(node.option("HalfPixelCenters"))


def _spans(size: int, count: int, corners: bool) -> tuple[int, int]:
    """The input and output distances that correspond."""
    return (size - 1, count - 1) if corners and count > 1 else (size, count)


def _coordinates(size: int, count: int, corners: bool, centres: bool) -> Array:
    source, target = _spans(size, count, corners)
    positions = np.arange(count, dtype=np.float32) + np.float32(0.5 * centres)
    return np.asarray(positions * (np.float32(source) / np.float32(target)))


def _nearest(node: Node) -> None:
    source, shape, corners, centres = _resizing(node)

    def samples(size: int, count: int) -> Samples:
        coordinates = _coordinates(size, count, corners, centres)
        whole = round_half_away(coordinates) if corners else np.floor(coordinates)
        return Samples.nearest(np.minimum(whole.astype(np.int64), size - 1))

    rows, columns = map(samples, source.shape[1:3], shape[1:3])
    node.emit(Resize(rows, columns, channels_last=True), [source], shape)


def _float_samples(size: int, count: int, corners: bool, centres: bool) -> Samples:
    coordinates = _coordinates(size, count, corners, centres) - np.float32(0.5 * centres)
    first = np.clip(np.floor(coordinates), 0, size - 1).astype(np.int64)
    second = np.clip(np.ceil(coordinates), 0, size - 1).astype(np.int64)
    # Past the last pixel LiteRT still blends it with itself, which can move a tie.
    fractions = np.clip(coordinates - first.astype(np.float32), 0, 1) * (size > 1)
    return Samples(first, second, fractions)


def _fixed_samples(size: int, count: int, corners: bool, centres: bool) -> Samples:
    source, target = _spans(size, count, corners)
    step = (_ONE * source + target // 2) // target
    coordinates = np.arange(count) * step + (step // 2 - _ONE // 2 if centres else 0)
    return Samples.linear(coordinates / _ONE, size)


def _fraction_bits(samples: Samples) -> int:
    """The bits that hold every fraction exactly, or more than float32 can spare."""
    for bits in range(FRACTION_BITS + 1):
        if not np.any(samples.fractions * (1 << bits) % 1):
            return bits
    return _EXACT_FRACTION_BITS + 1


def _bilinear(node: Node) -> None:
    source, shape, corners, centres = _resizing(node)
    require(not (corners and centres), "align_corners and half_pixel_centers exclude each other")
    # LiteRT places int8 samples in fixed point, and all others in float32.
    place = _fixed_samples if source.dtype == INT8 else _float_samples
    rows, columns = (place(source.shape[at], shape[at], corners, centres) for at in (1, 2))
    exact = _fraction_bits(rows) + _fraction_bits(columns) < _EXACT_FRACTION_BITS
    blending = Blending.FLOAT32 if source.dtype == UINT8 and not exact else Blending.FIXED
    node.emit(Resize(rows, columns, channels_last=True, blending=blending), [source], shape)


CONVERTERS = {
    "AVERAGE_POOL_2D": _pool,
    "MAX_POOL_2D": _pool,
    "RESIZE_BILINEAR": _bilinear,
    "RESIZE_NEAREST_NEIGHBOR": _nearest,
}
