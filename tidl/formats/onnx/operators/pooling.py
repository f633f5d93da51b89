"""Pooling over windows and over whole images."""

from __future__ import annotations

from tidl.formats.onnx.operators.geometry import (
    AutoPad,
    as_image,
    from_image,
    spatial_rank,
    window_of,
    with_auto_pads,
)
from tidl.formats.onnx.operators.reduction import reduce
from tidl.formats.onnx.registry import Flag, Integers, operator
from tidl.formats.onnx.site import Site
from tidl.graph.ops import AveragePool, MaxPool, Window
from tidl.graph.tensor import Tensor


@operator("MaxPool")
def _max_pool(
    site: Site,
    *,
    auto_pad: AutoPad = "NOTSET",
    ceil_mode: Flag = 0,
    dilations: Integers = (),
    kernel_shape: Integers,
    pads: Integers = (),
    storage_order: Flag = 0,
    strides: Integers = (),
) -> Tensor:
    """`storage_order` concerns only the indices, and a use of those is refused."""
    source = site.stored(0)
    rank, image = spatial_rank(source.shape), as_image(site, source)
    window = with_auto_pads(
        window_of(rank, kernel_shape, strides, dilations, pads), auto_pad, image
    )
    pooled = site.emit(MaxPool(window, ceil_mode=bool(ceil_mode)), [image])
    return from_image(site, pooled, rank)


@operator("AveragePool")
def _average_pool(
    site: Site,
    *,
    auto_pad: AutoPad = "NOTSET",
    ceil_mode: Flag = 0,
    count_include_pad: Flag = 0,
    dilations: Integers = (),
    kernel_shape: Integers,
    pads: Integers = (),
    strides: Integers = (),
) -> Tensor:
    source = site.floats(0)
    window = window_of(spatial_rank(source.shape), kernel_shape, strides, dilations, pads)
    return average(site, source, window, auto_pad, ceil_mode, count_include_pad)


def average(
    site: Site, source: Tensor, window: Window, auto_pad: AutoPad, ceil_mode: int, count_pads: int
) -> Tensor:
    image = as_image(site, source)
    window = with_auto_pads(window, auto_pad, image)
    op = AveragePool(window, count_pads=bool(count_pads), ceil_mode=bool(ceil_mode))
    return from_image(site, site.emit(op, [image]), len(source.shape) - 2)


@operator("GlobalAveragePool")
def _global_average_pool(site: Site) -> Tensor:
    source = site.floats(0)
    return reduce(site, "mean", source, range(2, len(source.shape)))


@operator("GlobalMaxPool")
def _global_max_pool(site: Site) -> Tensor:
    source = site.stored(0)
    return reduce(site, "maximum", source, range(2, len(source.shape)))
