"""QuantizeLinear, DequantizeLinear and the operators that take scales as inputs.

Each of the latter is read as dequantize, compute, quantize, which the passes fuse again.
"""

from __future__ import annotations

import math
from typing import Any, Literal

import numpy as np

from tidl.formats.onnx.model import ELEMENT_TYPES
from tidl.formats.onnx.operators.geometry import AutoPad, spatial_rank, window_of
from tidl.formats.onnx.operators.integers import dequantize_in_floats, quantize_in_floats
from tidl.formats.onnx.operators.linear import convolve, dense, kernel_rank, multiply
from tidl.formats.onnx.operators.pooling import average
from tidl.formats.onnx.operators.reduction import reduce, softmax
from tidl.formats.onnx.operators.shaping import concatenate
from tidl.formats.onnx.registry import ANY_NUMBER, MICROSOFT, Flag, Integers, operator
from tidl.formats.onnx.site import Result, Site
from tidl.formats.onnx.values import QuantizedConstant
from tidl.graph.errors import TidlError, require
from tidl.graph.ops import Pointwise, Select
from tidl.graph.shapes import axis_of
from tidl.graph.tensor import FLOAT32, FLOATS, UINT8, Array, Encoding, Shape, Tensor

# Unset, float32 or float16.
FloatType = Literal[0, 1, 10]


@operator("QuantizeLinear", inputs=3)
@operator("QuantizeLinear", inputs=3, domain=MICROSOFT)
def _quantize_linear(
    site: Site,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: Literal[0, 2, 3, 4, 5] = 0,
    precision: FloatType = 0,
    saturate: Flag = 1,
) -> Result:
    """`saturate` concerns only 8-bit floats, which are refused."""
    dtype = _type_at(site, 2) if site.has(2) else ELEMENT_TYPES.get(output_dtype, UINT8)
    if block_size or not _has_plain_scales(site, dtype):
        return quantize_in_floats(site, dtype, axis, block_size)
    if not site.is_constant(0):
        return _quantized(site, site.tensor(0), 1, dtype)
    real = site.constant(0).astype(np.float32, copy=False)
    scales, zero_points = _per_axis(site, 1, real.shape, axis, dtype)
    limits = np.iinfo(zero_points.dtype)
    steps = np.clip(np.rint(real / scales) + zero_points, limits.min, limits.max)
    return np.asarray(steps).astype(zero_points.dtype)


@operator("DequantizeLinear", inputs=3)
@operator("DequantizeLinear", inputs=3, domain=MICROSOFT)
def _dequantize_linear(
    site: Site, *, axis: int = 1, block_size: int = 0, output_dtype: FloatType = 0
) -> Result:
    if block_size or not _has_plain_scales(site, _type_at(site, 0)):
        return dequantize_in_floats(site, axis, block_size)
    if site.follows_size(0):
        return site.dequantize_constant(_scaled(site, 0))
    return _constant(site, 0, axis) if site.is_constant(0) else _dequantized(site, 0)


def _has_plain_scales(site: Site, dtype: np.dtype[Any]) -> bool:
    """Whether a constant or a byte tensor can hold them."""
    given = list(filter(site.has, (1, 2)))
    if not all(map(site.is_constant, given)):
        return False
    is_uniform = all(math.prod(site.value(at).shape) == 1 for at in given)
    return site.is_constant(0) or (is_uniform and dtype.itemsize == 1)


def _per_axis(
    site: Site, position: int, shape: Shape, axis: int, dtype: np.dtype[Any]
) -> tuple[Array, Array]:
    """The scales and zero points at two adjacent inputs, shaped to broadcast over `shape`."""
    scales = site.constant(position).astype(np.float32, copy=False)
    zero_points = site.constant(position + 1) if site.has(position + 1) else np.zeros(1, dtype)
    if zero_points.dtype.kind not in "iu":
        raise TidlError(f"its zero point is {zero_points.dtype}")
    require(bool(np.isfinite(scales).all()), "has a scale that is not finite")
    sides = [1] * len(shape)
    if scales.size > 1 or zero_points.size > 1:
        axis = axis_of(axis, len(shape))
        sides[axis] = shape[axis]
        require(
            {scales.size, zero_points.size} <= {1, shape[axis]},
            f"has {scales.size} scales and {zero_points.size} zero points, not {shape[axis]}",
        )
    first, second = (
        p.reshape(sides if p.size > 1 else [1] * len(sides)) for p in (scales, zero_points)
    )
    return first, second


def _constant(site: Site, position: int, axis: int) -> QuantizedConstant:
    integers = site.constant(position)
    if integers.dtype.kind not in "iu":
        raise TidlError(f"dequantizes {integers.dtype}, not integers")
    parameters = _per_axis(site, position + 1, integers.shape, axis, integers.dtype)
    return QuantizedConstant(integers, *parameters)


def _encoding(site: Site, position: int, dtype: np.dtype[Any]) -> Encoding:
    """The type, scale and zero point that two adjacent inputs state for a computed tensor."""
    scale = site.constant(position)
    zero_point = site.constant(position + 1) if site.has(position + 1) else np.zeros(1, dtype)
    require(
        scale.size == zero_point.size == 1,
        "has a scale per channel for a computed tensor; quantize activations per tensor",
    )
    if zero_point.dtype.kind not in "iu" or zero_point.itemsize != 1:
        raise TidlError(f"quantizes to {zero_point.dtype}; quantize activations to int8 or uint8")
    require(
        math.isfinite(scale.item()),
        f"its scale is {scale.item()}, as an attention mask's infinities leave it; quantize the "
        "float model with tidl.quantize, or with op_types_to_quantize=['Conv', 'Gemm', 'MatMul']",
    )
    return Encoding(zero_point.dtype, float(np.float32(scale.item())), zero_point.item())


def _quantized(site: Site, real: Tensor, position: int, default: np.dtype[Any]) -> Tensor:
    return site.emit(Pointwise("identity"), [real], _encoding(site, position, default))


def _dequantized(site: Site, position: int) -> Tensor:
    return site.dequantize(_scaled(site, position))


def _scaled(site: Site, position: int) -> Tensor:
    """The input at `position`, with the scale and the zero point after it."""
    source = site.stored(position)
    dtype, scale, zero_point = _encoding(site, position + 1, source.dtype)
    if dtype != source.dtype:
        raise TidlError(f"{source.name!r} is {source.dtype}, its zero point {dtype}")
    return site.relabel(source, scale, zero_point)


def _type_at(site: Site, position: int) -> np.dtype[Any]:
    value = site.value(position)
    return FLOAT32 if isinstance(value, QuantizedConstant) else value.dtype


def _bias(
    site: Site, position: int, weights: QuantizedConstant, gain: float
) -> QuantizedConstant | None:
    if not site.has(position):
        return None
    integers = site.constant(position).ravel()
    require(integers.dtype == np.int32, f"its bias is {integers.dtype}, not int32")
    scales = np.float32(site.scalar(1)) * (weights.scales.ravel() * np.float32(gain))
    return QuantizedConstant(integers, scales, np.zeros(1, np.int32))


@operator("QLinearConv", inputs=9)
def _q_linear_conv(
    site: Site,
    *,
    auto_pad: AutoPad = "NOTSET",
    dilations: Integers = (),
    group: int = 1,
    kernel_shape: Integers = (),
    pads: Integers = (),
    strides: Integers = (),
) -> Tensor:
    weights, source = _constant(site, 3, 0), _dequantized(site, 0)
    rank = kernel_rank(weights, kernel_shape)
    window = window_of(rank, weights.shape[2:], strides, dilations, pads)
    real = convolve(site, source, weights, _bias(site, 8, weights, 1), window, auto_pad, group)
    return _quantized(site, real, 6, _type_at(site, 0))


@operator("QLinearMatMul", inputs=8)
def _q_linear_mat_mul(site: Site) -> Tensor:
    right = _constant(site, 3, -1) if site.is_constant(3) else _dequantized(site, 3)
    return _quantized(site, multiply(site, _dequantized(site, 0), right), 6, _type_at(site, 0))


@operator("QGemm", inputs=9, domain=MICROSOFT)
def _q_gemm(site: Site, *, alpha: float = 1.0, transA: Flag = 0, transB: Flag = 0) -> Tensor:
    left = _dequantized(site, 0)
    right = _constant(site, 3, 1 - transB) if site.is_constant(3) else _dequantized(site, 3)
    require(len(left.shape) == len(right.shape) == 2, "needs two matrices")
    left = site.transpose(left, (1, 0)) if transA else left
    if transB:
        right = (
            site.transpose(right, (1, 0)) if isinstance(right, Tensor) else right.transpose((1, 0))
        )
    has_row = not site.has(6) or (site.is_constant(6) and math.prod(site.value(6).shape[:-1]) == 1)
    if isinstance(right, QuantizedConstant) and has_row:
        real = dense(site, left, right, _bias(site, 6, right, alpha), alpha)
    else:
        real = multiply(site, left, right)
        if site.has(6):
            steps = site.scalar(1) * site.constant(4).ravel()
            real = site.combine("add", real, site.combine("multiply", site.as_floats(6), steps))
        real = real if alpha == 1 else site.combine("multiply", real, alpha)
    return _quantized(site, real, 7, _type_at(site, 0)) if site.has(7) else real


@operator("QLinearAdd", "QLinearMul", inputs=8, domain=MICROSOFT)
def _q_linear_binary(site: Site) -> Tensor:
    function = "add" if site.node.operator == "QLinearAdd" else "multiply"
    real = site.combine(function, _dequantized(site, 0), _dequantized(site, 3))
    return _quantized(site, real, 6, _type_at(site, 0))


@operator("QLinearWhere", inputs=9, domain=MICROSOFT)
def _q_linear_where(site: Site) -> Tensor:
    inputs = [site.tensor(0), _dequantized(site, 1), _dequantized(site, 4)]
    real = site.emit(Select(), inputs, FLOATS)
    return _quantized(site, real, 7, _type_at(site, 1))


@operator("QLinearConcat", inputs=ANY_NUMBER, domain=MICROSOFT)
def _q_linear_concat(site: Site, *, axis: int) -> Tensor:
    dtype = _type_at(site, 2)
    pieces = [_dequantized(site, at) for at in range(2, len(site.node.inputs), 3)]
    return _quantized(site, concatenate(site, pieces, axis), 0, dtype)


def _unary_result(site: Site, real: Tensor) -> Tensor:
    return _quantized(site, real, 3, _type_at(site, 0))


@operator("QLinearSigmoid", inputs=5, domain=MICROSOFT)
def _q_linear_sigmoid(site: Site) -> Tensor:
    return _unary_result(site, site.apply("sigmoid", _dequantized(site, 0)))


@operator("QLinearLeakyRelu", inputs=5, domain=MICROSOFT)
def _q_linear_leaky_relu(site: Site, *, alpha: float = 0.01) -> Tensor:
    return _unary_result(site, site.apply("leaky_relu", _dequantized(site, 0), alpha))


@operator("QLinearSoftmax", inputs=5, domain=MICROSOFT)
def _q_linear_softmax(site: Site, *, axis: int = -1, opset: int) -> Tensor:
    return _unary_result(site, softmax(site, _dequantized(site, 0), axis, opset, False))


@operator("QLinearGlobalAveragePool", inputs=5, domain=MICROSOFT)
def _q_linear_global_average_pool(site: Site, *, channels_last: Flag = 0) -> Tensor:
    source = _dequantized(site, 0)
    axes = range(2 - channels_last, len(source.shape) - channels_last)
    return _unary_result(site, reduce(site, "mean", source, axes))


@operator("QLinearReduceMean", inputs=5, domain=MICROSOFT)
def _q_linear_reduce_mean(site: Site, *, axes: Integers, keepdims: Flag) -> Tensor:
    source = _dequantized(site, 0)
    axes = axes or tuple(range(len(source.shape)))
    return _unary_result(site, reduce(site, "mean", source, axes, keepdims))


@operator("QLinearAveragePool", inputs=5, domain=MICROSOFT)
def _q_linear_average_pool(
    site: Site,
    *,
    auto_pad: AutoPad = "NOTSET",
    ceil_mode: Flag = 0,
    channels_last: Flag = 0,
    count_include_pad: Flag = 0,
    kernel_shape: Integers,
    pads: Integers = (),
    strides: Integers = (),
) -> Tensor:
    source = _dequantized(site, 0)
    rank = spatial_rank(source.shape)
    window = window_of(rank, kernel_shape, strides, (), pads)
    if channels_last:
        source = site.transpose(source, (0, rank + 1, *range(1, rank + 1)))
    real = average(site, source, window, auto_pad, ceil_mode, count_include_pad)
    if channels_last:
        real = site.transpose(real, (0, *range(2, rank + 2), 1))
    return _unary_result(site, real)
