"""Normalizations, spelled out. The passes fold a batch norm into the weights before it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Literal

import numpy as np

from tidl.formats.onnx.operators.reduction import reduce
from tidl.formats.onnx.registry import operator
from tidl.formats.onnx.site import Site
from tidl.graph.errors import require
from tidl.graph.ops import AveragePool, Window
from tidl.graph.shapes import axis_of
from tidl.graph.tensor import Tensor


@operator("BatchNormalization", inputs=5)
def _batch_normalization(
    site: Site,
    *,
    epsilon: float = 1e-5,
    momentum: float = 0.9,
    spatial: Literal[1] = 1,
    training_mode: Literal[0] = 0,
) -> Tensor:
    """`momentum` matters only in training."""
    require(not any(site.node.outputs[1:]), "is in training mode; export the model for inference")
    for position, what in enumerate(("scale", "bias", "mean", "variance"), 1):
        require(site.has(position), f"has no {what}; export the model again")
    scale, bias, mean, variance = (site.constant(at).astype(np.float64) for at in range(1, 5))
    source = site.floats(0)
    channels = source.shape[1:2] or (1,)
    require(
        scale.shape == bias.shape == mean.shape == variance.shape == channels,
        f"needs a scale, bias, mean and variance for each of {channels[0]} channels",
    )
    gains = scale / np.sqrt(variance + epsilon)
    shape = (-1, *[1] * (len(source.shape) - 2))
    scaled = site.combine("multiply", source, gains.reshape(shape))
    return site.combine("add", scaled, (bias - mean * gains).reshape(shape))


@operator("InstanceNormalization", inputs=3)
def _instance_normalization(site: Site, *, epsilon: float = 1e-5) -> Tensor:
    source = site.floats(0)
    return _scale_channels(
        site, _standardize(site, source, range(2, len(source.shape)), epsilon)[0]
    )


@operator("GroupNormalization", inputs=3)
def _group_normalization(
    site: Site, *, epsilon: float = 1e-5, num_groups: int, stash_type: Literal[1] = 1
) -> Tensor:
    source = site.floats(0)
    batch, channels = source.shape[:2]
    require(num_groups > 0 and channels % num_groups == 0, f"cannot form {num_groups} groups")
    groups = site.reshape(source, (batch, num_groups, source.size // (batch * num_groups)))
    result = _standardize(site, groups, [2], epsilon)[0]
    if site.opset < 21:
        return site.reshape(_scale_channels(site, result), source.shape)
    return _scale_channels(site, site.reshape(result, source.shape))


@operator("LayerNormalization", inputs=3)
def _layer_normalization(
    site: Site, *, axis: int = -1, epsilon: float = 1e-5, stash_type: Literal[1] = 1
) -> list[Tensor]:
    source = site.floats(0)
    axes = range(axis_of(axis, len(source.shape)), len(source.shape))
    standard, *statistics = _standardize(site, source, axes, epsilon)
    result = site.combine("multiply", standard, site.floats(1))
    return [site.combine("add", result, site.floats(2)) if site.has(2) else result, *statistics]


def _standardize(site: Site, source: Tensor, axes: Sequence[int], epsilon: float) -> list[Tensor]:
    """The standardized values, their mean, and the inverse of their deviation."""
    mean = reduce(site, "mean", source, axes)
    centred = site.combine("subtract", source, mean)
    variance = reduce(site, "mean", site.apply("square", centred), axes)
    inverse = site.apply("rsqrt", site.combine("add", variance, epsilon))
    return [site.combine("multiply", centred, inverse), mean, inverse]


def _scale_channels(site: Site, source: Tensor) -> Tensor:
    shape = (source.shape[1], *[1] * (len(source.shape) - 2))
    scaled = site.combine("multiply", source, site.reshape(site.floats(1), shape))
    return site.combine("add", scaled, site.reshape(site.floats(2), shape))


@operator("LpNormalization")
def _lp_normalization(site: Site, *, axis: int = -1, p: Literal[1, 2] = 2) -> Tensor:
    source = site.floats(0)
    norm = reduce(site, "sum", site.apply("abs" if p == 1 else "square", source), [axis])
    norm = norm if p == 1 else site.apply("sqrt", norm)
    # A vector of zeros stays one.
    smallest = float(np.finfo(np.float32).smallest_subnormal)
    return site.combine("divide", source, site.combine("maximum", norm, smallest))


@operator("LRN")
def _local_response_normalization(
    site: Site, *, alpha: float = 1e-4, beta: float = 0.75, bias: float = 1.0, size: int
) -> Tensor:
    source = site.floats(0)
    batch, channels = source.shape[:2]
    rows = (batch, 1, channels, source.size // (batch * channels))
    squares = site.reshape(site.apply("square", source), rows)
    window = Window((size, 1), pads=((size - 1) // 2, 0, size // 2, 0))
    means = site.emit(AveragePool(window, count_pads=True), [squares])
    base = site.combine("add", site.combine("multiply", means, alpha), bias)
    factors = site.reshape(site.combine("power", base, -beta), source.shape)
    return site.combine("multiply", source, factors)
