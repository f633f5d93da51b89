"""ONNX's window attributes, for tensors with one or two spatial axes."""

from __future__ import annotations

from dataclasses import replace
from typing import Literal

from tidl.formats.onnx.registry import Integers
from tidl.formats.onnx.site import Site
from tidl.graph.errors import require
from tidl.graph.ops import Window
from tidl.graph.ops.window import Pair
from tidl.graph.tensor import Shape, Tensor

AutoPad = Literal["NOTSET", "", "VALID", "SAME_UPPER", "SAME_LOWER"]


def spatial_rank(shape: Shape) -> int:
    require(
        len(shape) in (3, 4),
        f"slides over {len(shape) - 2} axes of {shape}; tidl runs 1-D and 2-D windows",
    )
    return len(shape) - 2


def as_image(site: Site, tensor: Tensor) -> Tensor:
    """A signal becomes an image of one row."""
    rank = spatial_rank(tensor.shape)
    return site.reshape(tensor, (*tensor.shape[:2], *pair(tensor.shape[2:], rank, "sides")))


def from_image(site: Site, image: Tensor, rank: int) -> Tensor:
    return site.reshape(image, (*image.shape[:2], *image.shape[-rank:]))


def pair(values: Integers, rank: int, what: str, default: int = 1) -> Pair:
    require(len(values) in (0, rank), f"{what} {list(values)} must have {rank} entries")
    height, width = (default, default, *values)[-2:]
    return height, width


def window_of(
    rank: int, kernel: Integers, strides: Integers, dilations: Integers, pads: Integers
) -> Window:
    require(len(pads) in (0, 2 * rank), f"pads {list(pads)} must have {2 * rank} entries")
    require(len(kernel) == rank, f"the kernel {list(kernel)} must have {rank} sides")
    require(min((*kernel, *strides, *dilations)) > 0, "kernel, strides and dilations start at 1")
    before, after = (pair(side, rank, "pads", 0) for side in (pads[:rank], pads[rank:]))
    return Window(
        pair(kernel, rank, "kernel_shape"),
        pair(strides, rank, "strides"),
        pair(dilations, rank, "dilations"),
        (*before, *after),
    )


def with_auto_pads(window: Window, auto_pad: AutoPad, image: Tensor) -> Window:
    if auto_pad in ("NOTSET", ""):
        return window
    padded = replace(window, pads=(0, 0, 0, 0))
    if auto_pad != "VALID":
        padded = padded.with_same_pads(image.shape[2:], auto_pad == "SAME_UPPER")
    require(
        not any(window.pads) or window.pads == padded.pads,
        f"has both pads and auto_pad={auto_pad}, which differ; keep one",
    )
    return padded
