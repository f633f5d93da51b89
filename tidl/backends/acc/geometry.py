"""A window's sizes in the form that kernels take."""

from __future__ import annotations

from typing import TYPE_CHECKING

from tidl.graph.ops import Window

if TYPE_CHECKING:
    from tidl._core.kernels.isa import Geometry


def geometry(
    window: Window,
    channels: int,
    size: tuple[int, int],
    output_size: tuple[int, int],
    pixel_strides: tuple[int, int],
    fill: int = 0,
) -> Geometry:
    return {
        "channels": channels,
        "height": size[0],
        "width": size[1],
        "pixel_stride": pixel_strides[0],
        "output_height": output_size[0],
        "output_width": output_size[1],
        "output_pixel_stride": pixel_strides[1],
        "kernel_height": window.kernel[0],
        "kernel_width": window.kernel[1],
        "stride_height": window.strides[0],
        "stride_width": window.strides[1],
        "dilation_height": window.dilations[0],
        "dilation_width": window.dilations[1],
        "top": window.pads[0],
        "left": window.pads[1],
        "fill": fill,
    }


def ceil_div(count: int, size: int) -> int:
    return -(-count // size)
