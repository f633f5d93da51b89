"""Quantization that no byte tensor can describe, with its integers carried in float32.

That is dynamic quantization, whose scales change with the frame, and activations of 16 bits or with
several scales.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from tidl.formats.onnx.operators.geometry import AutoPad, window_of
from tidl.formats.onnx.operators.linear import convolve, kernel_rank, multiply
from tidl.formats.onnx.operators.reduction import reduce
from tidl.formats.onnx.registry import MICROSOFT, Integers, operator
from tidl.formats.onnx.site import Site
from tidl.graph.errors import require
from tidl.graph.ops import Gather, Select
from tidl.graph.shapes import along, axis_of, with_side
from tidl.graph.tensor import BOOLEANS, FLOAT32, FLOATS, INT32, UINT8, Array, Shape, Tensor


def quantize_in_floats(site: Site, dtype: np.dtype[Any], axis: int, block: int) -> Tensor:
    require(dtype.kind in "iu" and dtype.itemsize <= 2, f"quantizes to {dtype}; use 8 or 16 bits")
    real = site.as_floats(0)
    scale, zero_point = _parameters(site, real.shape, axis, block)
    site.state_type(dtype)
    return site.as_integers(_steps(site, real, scale, zero_point, dtype), dtype)


def dequantize_in_floats(site: Site, axis: int, block: int) -> Tensor:
    steps = site.as_floats(0)
    scale, zero_point = _parameters(site, steps.shape, axis, block)
    steps = site.combine("subtract", steps, zero_point) if zero_point else steps
    return site.combine("multiply", steps, scale)


def _parameters(site: Site, shape: Shape, axis: int, block: int) -> tuple[Tensor, Tensor | None]:
    """The scale and any zero point but 0, shaped to broadcast over `shape`."""

    def spread(values: Tensor) -> Tensor:
        if values.size == 1:
            return site.reshape(values, ())
        at = axis_of(axis, len(shape))
        wanted = with_side(shape, at, -(-shape[at] // block)) if block > 0 else (shape[at],)
        require(
            values.shape == wanted, f"needs {wanted} scales and zero points, not {values.shape}"
        )
        if block:
            return site.emit(Gather(at), [values, site.literal(np.arange(shape[at]) // block)])
        return site.reshape(values, with_side((1,) * len(shape), at, shape[at]))

    return spread(site.floats(1)), spread(site.as_floats(2)) if _is_set(site, 2) else None


def _is_set(site: Site, position: int) -> bool:
    is_zero = (
        site.has(position) and site.is_constant(position) and not site.constant(position).any()
    )
    return site.has(position) and not is_zero


def _steps(
    site: Site, real: Tensor, scale: Tensor, zero_point: Tensor | None, dtype: np.dtype[Any]
) -> Tensor:
    steps = site.apply("round", site.combine("divide", real, scale))
    steps = site.combine("add", steps, zero_point) if zero_point else steps
    return site.apply("clip", steps, float(np.iinfo(dtype).min), float(np.iinfo(dtype).max))


def _quantize_dynamically(site: Site) -> tuple[Tensor, Tensor, Tensor]:
    """The first input's steps, scale and zero point. A tensor of zeros has the scale 1."""
    real = site.floats(0)
    low, high = (
        site.combine(extreme, reduce(site, extreme, real, range(len(real.shape)), 0), 0.0)
        for extreme in ("minimum", "maximum")
    )
    width = site.combine("subtract", high, low)
    is_flat = site.combine("equal", width, 0.0, encoding=BOOLEANS)
    step = site.combine("divide", width, 255.0)
    scale = site.emit(Select(), [is_flat, site.literal(1.0), step], FLOATS)
    zero_point = _steps(site, site.apply("negate", low), scale, None, UINT8)
    return _steps(site, real, scale, zero_point, UINT8), scale, zero_point


@operator("DynamicQuantizeLinear")
def _dynamic_quantize_linear(site: Site) -> list[Tensor]:
    require(len(site.node.outputs) == 3, "needs three outputs")
    steps, scale, zero_point = _quantize_dynamically(site)
    return [site.as_integers(steps, UINT8), scale, site.as_integers(zero_point, UINT8, 2)]


def _centred(site: Site, position: int, zero_at: int, axis: int) -> Tensor:
    """An input less its zero point. A vector of those runs along `axis`."""
    steps = site.as_floats(position)
    if not _is_set(site, zero_at):
        return steps
    zero_point = site.as_floats(zero_at)
    if len(zero_point.shape) == 1 and zero_point.size > 1:
        later = len(steps.shape) - 1 - axis_of(axis, len(steps.shape))
        zero_point = site.reshape(zero_point, (*zero_point.shape, *[1] * later))
    return site.combine("subtract", steps, zero_point)


def _centred_weights(site: Site, position: int, zero_at: int, axis: int) -> Array:
    integers = site.constant(position)
    require(integers.dtype.kind in "iu", f"its weights are {integers.dtype}, not integers")
    zero_point = site.constant(zero_at) if site.has(zero_at) else np.zeros(1)
    zero_point = along(zero_point, axis, integers.ndim) if zero_point.ndim < 2 else zero_point
    site.builder.reserve(4 * integers.size)
    return np.asarray(
        np.subtract(integers, np.broadcast_to(zero_point, integers.shape), dtype=FLOAT32)
    )


def _product(site: Site, left: Tensor, zero_at: int) -> Tensor:
    """With the second input, less its zero point."""
    is_fixed = site.is_constant(1) and (not site.has(zero_at) or site.is_constant(zero_at))
    return multiply(site, left, (_centred_weights if is_fixed else _centred)(site, 1, zero_at, -1))


@operator("ConvInteger", inputs=4)
def _conv_integer(
    site: Site,
    *,
    auto_pad: AutoPad = "NOTSET",
    dilations: Integers = (),
    group: int = 1,
    kernel_shape: Integers = (),
    pads: Integers = (),
    strides: Integers = (),
) -> Tensor:
    require(not site.has(2) or site.tensor(2).size == 1, "needs one zero point for its input")
    source, weights = _centred(site, 0, 2, 0), _centred_weights(site, 1, 3, 0)
    rank = kernel_rank(weights, kernel_shape)
    window = window_of(rank, weights.shape[2:], strides, dilations, pads)
    return site.as_integers(convolve(site, source, weights, None, window, auto_pad, group), INT32)


@operator("MatMulInteger", inputs=4)
def _mat_mul_integer(site: Site) -> Tensor:
    return site.as_integers(_product(site, _centred(site, 0, 2, -2), 3), INT32)


@operator("MatMulIntegerToFloat", inputs=7, domain=MICROSOFT)
def _mat_mul_integer_to_float(site: Site) -> Tensor:
    sums = _product(site, _centred(site, 0, 4, -2), 5)
    return _rescaled(site, sums, site.floats(2), site.floats(3), 6)


@operator("DynamicQuantizeMatMul", inputs=5, domain=MICROSOFT)
def _dynamic_quantize_mat_mul(site: Site) -> Tensor:
    steps, scale, zero_point = _quantize_dynamically(site)
    sums = _product(site, site.combine("subtract", steps, zero_point), 3)
    return _rescaled(site, sums, scale, site.floats(2), 4)


def _rescaled(site: Site, sums: Tensor, first: Tensor, second: Tensor, bias_at: int) -> Tensor:
    real = site.combine("multiply", sums, site.combine("multiply", first, second))
    return site.combine("add", real, site.floats(bias_at)) if site.has(bias_at) else real
