"""Int8 weights with a scale for each output channel."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from tidl.graph.errors import require
from tidl.graph.fixed_point import Requantization
from tidl.graph.network import Network
from tidl.graph.ops import Convolution, Weighted
from tidl.graph.shapes import along
from tidl.graph.tensor import Array, Tensor
from tidl.quantization.statistics import Rescaling, Statistics
from tidl.quantization.structure import by_channel, groups_of

_LARGEST_WEIGHT = 127
# 255 times 128 is the most that 16 bits hold, and rounding may add to each of four weights.
_LARGEST_SUM, _LARGEST_PAIR = 125, 127
# Leaves half of a 32-bit accumulator for the products.
_LARGEST_BIAS = 2.0**30
# Output steps per accumulator step. Finer weights would change nothing.
_SMALLEST_GAIN = 2.0**-32


def require_finite_weights(network: Network) -> None:
    for layer in network.layers:
        require(
            not isinstance(op := layer.op, Weighted)
            or bool(np.isfinite(op.weights).all() and np.isfinite(op.bias).all()),
            f"layer {layer.name!r} has infinity or NaN in its weights or bias; export it again",
        )


def grouped(op: Weighted, weights: Array) -> Array:
    """As (group, output channel, input channel, tap)."""
    shape = (groups_of(op), len(weights) // groups_of(op), weights.shape[1], -1)
    return weights.astype(np.float64).reshape(shape)


def mean_inputs(op: Weighted, source: Tensor, seen: Statistics) -> Array:
    """The mean of each channel that a layer reads, which need not be those of the statistics."""
    means, count = (
        along(seen.mean, seen.axis, len(source.shape)),
        op.weights.shape[1] * groups_of(op),
    )
    if means.size == means.shape[op.channel_axis] == count:
        return seen.mean
    spread = np.moveaxis(np.broadcast_to(means, source.shape), op.channel_axis, -1)
    return np.asarray(spread.reshape(-1, count).mean(0))


def response(op: Weighted, weights: Array, inputs: Array) -> Array:
    """Each output's mean sum, with these weights, where each input channel has one value."""
    # Not a matrix product, whose bits would depend on the CPU's BLAS.
    sums = (grouped(op, weights).sum(3) * inputs.reshape(groups_of(op), 1, -1)).sum(2).ravel()
    if isinstance(op, Convolution) and op.transposed:
        sums /= math.prod(op.window.strides)
    return np.asarray(sums)


def rescale_weights(
    op: Weighted, incoming: Rescaling | None, outgoing: Rescaling | None
) -> Weighted:
    """The same layer, between tensors whose channels are rescaled."""
    if incoming is None and outgoing is None:
        return op
    weights, bias = grouped(op, op.weights), op.bias.astype(np.float64)
    if incoming is not None:
        weights /= incoming.gains.reshape(len(weights), 1, -1, 1)
        bias -= response(op, weights.reshape(op.weights.shape), incoming.offsets)
    if outgoing is not None:
        weights *= outgoing.gains.reshape(len(weights), -1, 1, 1)
        bias = outgoing.applied(bias, 0)
    weights = weights.reshape(op.weights.shape)
    return replace(op, weights=weights.astype(np.float32), bias=bias.astype(np.float32))


def quantize_weights(
    op: Weighted, source: Tensor, output: Tensor, mean: Array | None, narrow: bool, portable: bool
) -> Weighted:
    """Given the `mean` of each input, the bias takes up the mean error of the rounded weights.

    `narrow` keeps sums of four products within 16 bits, where that speeds up x86 without VNNI.
    Other runtimes saturate there unless sums of two fit, which is all that `portable` keeps to.
    """
    weights, bias = op.weights.astype(np.float64), op.bias.astype(np.float64)
    steps = np.abs(by_channel(weights, 0)).max(1) / _LARGEST_WEIGHT
    if narrow and portable and weights.shape[1] > 1:
        steps = _largest_pairs(weights) / _LARGEST_PAIR
    elif narrow and _is_multiplied_in_bytes(op):
        steps = _largest_sums(weights) / _LARGEST_SUM
    finest = np.full(len(bias), float(np.finfo(np.float32).tiny))
    if source.scale and output.scale:
        finest = (
            np.maximum(np.abs(bias) / _LARGEST_BIAS, output.scale * _SMALLEST_GAIN) / source.scale
        )
    scales = np.maximum(steps, finest)
    steps = along(scales, 0, weights.ndim)
    rounded = _round_kernels(weights / steps)
    if mean is not None:
        bias -= response(op, rounded * steps - weights, mean)
    op = replace(op, weights=rounded.astype(np.int8), scales=scales.astype(np.float32))
    if not (source.scale and output.scale):
        return replace(op, bias=bias.astype(np.float32))
    units = scales * source.scale
    gains = units / output.scale
    if portable:
        # As other runtimes work them out from a file's scales.
        gains = np.float32(source.scale) * scales.astype(np.float32) / np.float32(output.scale)
    return replace(
        op,
        bias=np.rint(bias / units).clip(-1.5 * _LARGEST_BIAS, 1.5 * _LARGEST_BIAS).astype(np.int32),
        requantization=Requantization.float32(gains),
    )


def _is_multiplied_in_bytes(op: Weighted) -> bool:
    """Winograd, which suits 3x3 at stride 1, works in 16 bits on any weights."""
    window = op.window if isinstance(op, Convolution) else None
    takes_winograd = window is not None and (window.kernel, window.strides) == ((3, 3), (1, 1))
    return op.weights.shape[1] > 1 and not takes_winograd


def _largest_sums(weights: Array) -> Array:
    """For each output, the most that weights of one sign add up to where their products meet.

    Kernels go along a window's row and through each pixel's channels, in steps of four. The first
    two weights of a step meet the first two of the next, and likewise the last two.
    """
    rows = np.moveaxis(weights, 1, -1).reshape(len(weights), *weights.shape[2:3], -1)
    steps = by_channel(_filled(rows, 4), 0)
    couples = _filled(steps, 8).reshape(len(weights), -1, 2, 2, 2)
    return np.asarray((np.abs(couples).sum((2, 4)) + np.abs(couples.sum((2, 4)))).max((1, 2)) / 2)


def _largest_pairs(weights: Array) -> Array:
    """The same for neighbouring input channels, which some kernels also pair across taps."""
    taps = np.moveaxis(weights, 1, -1)
    rows = np.hstack([by_channel(_filled(taps, 2), 0), _filled(by_channel(taps, 0), 2)])
    pairs = rows.reshape(len(weights), -1, 2)
    return np.asarray((np.abs(pairs).sum(2) + np.abs(pairs.sum(2))).max(1) / 2)


def _filled(rows: Array, multiple: int) -> Array:
    return np.pad(rows, [(0, 0)] * (rows.ndim - 1) + [(0, -rows.shape[-1] % multiple)])


def _round_kernels(steps: Array) -> Array:
    """Round so that each kernel's errors cancel, as neighbouring pixels are mostly alike."""
    kernels = steps.reshape(*steps.shape[:2], -1)
    rounded = np.rint(kernels)
    if kernels.shape[2] > 1:
        errors = rounded - kernels
        excess = np.rint(errors.sum(2, keepdims=True))
        # The weights that were nearest to going the other way do so.
        ranks = np.argsort(-errors * np.sign(excess), 2, kind="stable").argsort(2)
        rounded -= np.sign(excess) * (ranks < np.abs(excess))
    return np.asarray(rounded.clip(-_LARGEST_WEIGHT, _LARGEST_WEIGHT).reshape(steps.shape))


def real_weights(op: Weighted, source: Tensor, output: Tensor) -> Weighted:
    """The float layer that an integer one stands for, without its activation."""
    if op.requantization is None:
        assert op.scales is not None
        scales, bias = op.scales, op.bias
    else:
        units = op.requantization.gains * (output.scale or 1)
        scales, bias = units / (source.scale or 1), (op.bias * units).astype(np.float32)
    weights = (op.weights * along(scales, 0, op.weights.ndim)).astype(np.float32)
    return replace(op, weights=weights, bias=bias, requantization=None, scales=None)
