"""Convolutions and matrix products."""

from __future__ import annotations

import math
from functools import partial

import numpy as np

from tidl.formats.onnx.operators.geometry import (
    AutoPad,
    as_image,
    from_image,
    pair,
    spatial_rank,
    window_of,
    with_auto_pads,
)
from tidl.formats.onnx.operators.weights import weighted
from tidl.formats.onnx.registry import Flag, Integers, operator
from tidl.formats.onnx.site import Result, Site
from tidl.formats.onnx.values import Constant, QuantizedConstant
from tidl.graph.errors import require
from tidl.graph.ops import Convolution, Dense, MatrixProduct, Window
from tidl.graph.ops.window import surplus
from tidl.graph.sizes.tracing import larger, smaller
from tidl.graph.tensor import FLOAT32, Array, Tensor


@operator("Conv", inputs=3)
def _conv(
    site: Site,
    *,
    auto_pad: AutoPad = "NOTSET",
    dilations: Integers = (),
    group: int = 1,
    kernel_shape: Integers = (),
    pads: Integers = (),
    strides: Integers = (),
) -> Tensor:
    weights, is_computed = site.frozen(1), site.has(2) and not site.is_constant(2)
    bias = site.frozen(2) if site.has(2) and not is_computed else None
    rank = kernel_rank(weights, kernel_shape)
    window = window_of(rank, weights.shape[2:], strides, dilations, pads)
    result = convolve(site, site.floats(0), weights, bias, window, auto_pad, group)
    if not is_computed:
        return result
    return site.combine("add", result, site.reshape(site.floats(2), (result.shape[1], *[1] * rank)))


def convolve(
    site: Site,
    source: Tensor,
    weights: Constant,
    bias: Constant | None,
    window: Window,
    auto_pad: AutoPad,
    groups: int,
) -> Tensor:
    require(len(source.shape) == len(weights.shape), f"{source.shape} does not fit its weights")
    image = as_image(site, source)
    window = with_auto_pads(window, auto_pad, image)
    build = partial(Convolution, window=window, groups=groups)
    op = weighted(build, weights, bias, lambda w: w if w.ndim == 4 else w[:, :, None])
    return from_image(site, site.emit(op, [image]), len(source.shape) - 2)


def kernel_rank(weights: Constant, kernel_shape: Integers) -> int:
    require(
        kernel_shape in ((), weights.shape[2:]),
        f"kernel_shape {list(kernel_shape)} does not match weights of shape {weights.shape}",
    )
    return spatial_rank(weights.shape)


@operator("ConvTranspose", inputs=3)
def _conv_transpose(
    site: Site,
    *,
    auto_pad: AutoPad = "NOTSET",
    dilations: Integers = (),
    group: int = 1,
    kernel_shape: Integers = (),
    output_padding: Integers = (),
    output_shape: Integers = (),
    pads: Integers = (),
    strides: Integers = (),
) -> Tensor:
    weights, bias = site.frozen(1), site.frozen(2) if site.has(2) else None
    rank, source = kernel_rank(weights, kernel_shape), site.floats(0)
    require(len(source.shape) == rank + 2, f"{source.shape} does not fit its weights")
    require(group > 0 and weights.shape[0] % group == 0, f"{group} groups do not fit its weights")
    require(auto_pad in ("NOTSET", "") or not any(pads), f"has both pads and auto_pad={auto_pad}")
    image = as_image(site, source)
    window = window_of(rank, weights.shape[2:], strides, dilations, pads)
    extra = pair(output_padding, rank, "output_padding", 0)
    if output_shape or auto_pad.startswith("SAME"):
        full = [window.reach(axis, image.shape[2 + axis]) + extra[axis] for axis in (0, 1)]
        stated = output_shape[2:] if len(output_shape) == rank + 2 else output_shape
        spread = [image.shape[2 + axis] * window.strides[axis] for axis in (0, 1)]
        size = list(pair(stated, rank, "output_shape")) if stated else spread
        totals = [larger(whole - side, 0) for whole, side in zip(full, size, strict=True)]
        window = window.with_total_pads(totals, auto_pad == "SAME_UPPER")
        size = size if stated else list(map(smaller, size, full))
        extra = surplus(size, window.spread_size(*image.shape[2:]))

    def arrange(stored: Array) -> Array:
        grouped = stored.reshape(group, -1, stored.shape[1], *window.kernel).swapaxes(1, 2)
        return grouped.reshape(-1, *grouped.shape[2:])

    build = partial(Convolution, window=window, groups=group, transposed=True, extra=extra)
    return from_image(site, site.emit(weighted(build, weights, bias, arrange), [image]), rank)


@operator("Gemm", inputs=3)
def _gemm(
    site: Site, *, alpha: float = 1.0, beta: float = 1.0, transA: Flag = 0, transB: Flag = 0
) -> Tensor:
    left, right = site.floats(0), site.value(1)
    require(len(left.shape) == len(right.shape) == 2, "needs two matrices")
    left = site.transpose(left, (1, 0)) if transA else left
    term = site.value(2) if site.has(2) else None
    if isinstance(right, Tensor):
        result = multiply(site, left, site.transpose(right, (1, 0)) if transB else right)
        result = result if alpha == 1 else site.combine("multiply", result, alpha)
    else:
        weights = right.transpose((1, 0)) if transB else right
        if not isinstance(term, Tensor) and (term is None or math.prod(term.shape[:-1]) == 1):
            bias = term if term is None or beta == 1 else site.constant(2) * np.float32(beta)
            return dense(site, left, weights, bias, alpha)
        result = dense(site, left, weights, None, alpha)
    if term is None:
        return result
    return site.combine("add", result, site.combine("multiply", site.floats(2), beta))


@operator("MatMul", inputs=2)
def _mat_mul(site: Site) -> Tensor:
    return multiply(site, site.floats(0), site.value(1))


def dense(
    site: Site, left: Tensor, weights: Constant, bias: Constant | None, gain: float = 1.0
) -> Tensor:
    """`left @ weights * gain + bias`."""
    return site.emit(weighted(Dense, weights, bias, np.transpose, gain), [left])


def multiply(site: Site, left: Tensor, right: Result) -> Tensor:
    """NumPy's matmul."""
    if not isinstance(right, Tensor):
        if len(right.shape) == 2 and all(right.shape):
            return dense(site, left, right, None)
        right = site.literal(right.real() if isinstance(right, QuantizedConstant) else right)
    require(bool(left.shape and right.shape) and right.dtype == FLOAT32, "needs float matrices")
    rows, columns = left.shape[-2:-1], right.shape[-1:] if len(right.shape) > 1 else ()
    left = left if rows else site.reshape(left, (1, *left.shape))
    right = right if columns else site.reshape(right, (*right.shape, 1))
    product = site.emit(MatrixProduct(), [left, right])
    return site.reshape(product, (*product.shape[:-2], *rows, *columns))
