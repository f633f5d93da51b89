"""Clipping and unused range, from a quantized network alone."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence

import numpy as np

from tidl.graph.evaluate import LayerFunction, walk
from tidl.graph.network import Layer, Network
from tidl.graph.ops import ArgMax, Dense, Elementwise, Reduce, Softmax, Weighted
from tidl.graph.ops.base import Arrays
from tidl.graph.tensor import Array, Tensor
from tidl.quantization.matching import is_rounded
from tidl.quantization.progress import tracked
from tidl.quantization.results import Comparison, Finding, TensorReport
from tidl.quantization.statistics import Statistics
from tidl.quantization.structure import channel_axes

_MUCH_CLIPPED = 0.01
_LITTLE_USED = 1 / 8
_MOST_FINDINGS = 3


def limits_of(tensor: Tensor) -> tuple[float, float]:
    """The real values of a tensor's smallest and largest byte."""
    low, high = tensor.dequantize(tensor.limits)
    return float(low), float(high)


def describe_tensor(
    tensor: Tensor,
    layer: Layer | None,
    position: int,
    extremes: tuple[Array, Array],
    clipped: float | None,
) -> TensorReport:
    (low, high), (minima, maxima) = limits_of(tensor), extremes
    # Zero is in every range, so the way to it is not waste.
    span = np.clip(maxima.max(), 0, high) - np.clip(minima.min(), low, 0)
    return TensorReport(
        name=tensor.name,
        layer=layer.name if layer else None,
        position=position,
        scale=tensor.scale or 1.0,
        limits=(low, high),
        minima=tuple(minima.tolist()),
        maxima=tuple(maxima.tolist()),
        clipped=clipped,
        used=min(float(span) / (high - low), 1.0),
    )


def range_use(
    network: Network,
    frames: Sequence[Arrays],
    overrides: Mapping[str, LayerFunction],
    progress: Callable[[int], None],
) -> Comparison:
    seen = {}
    for name, axis in channel_axes(network).items():
        tensor, layer = network.tensors[name], network.producers.get(name)
        # Class numbers and probabilities have their ranges by definition.
        fixed = layer is not None and isinstance(layer.op, ArgMax | Softmax)
        if tensor.scale is not None and is_rounded(network, tensor) and not fixed:
            seen[name] = Statistics(
                1 if axis is None else tensor.shape[axis], axis, histogram=False
            )
    saturated: dict[str, float] = defaultdict(float)
    for frame in tracked("Measuring tensors", frames):
        values = {**network.constants, **dict(walk(network, frame, overrides))}
        for name, statistics in seen.items():
            statistics.add(network.tensors[name].dequantize(values[name]))
            layer = network.producers.get(name)
            if layer and (share := _saturated_share(network, layer, values)) is not None:
                saturated[name] += share / len(frames)
        progress(1)
    tensors = []
    for position, (name, x) in enumerate(seen.items()):
        tensor, layer = network.tensors[name], network.producers.get(name)
        extremes = (x.minima, x.maxima)
        tensors.append(describe_tensor(tensor, layer, position, extremes, saturated.get(name)))
    tensors.sort(key=lambda tensor: (-(tensor.clipped or 0), tensor.used))
    return Comparison(len(frames), tuple(tensors), tuple(_findings(tensors)))


def _saturated_share(network: Network, layer: Layer, values: Mapping[str, Array]) -> float | None:
    op, outputs = layer.op, network.outputs_of(layer)
    if not isinstance(op, Weighted | Elementwise | Reduce) or op.requantization is None:
        return None
    sums = op.accumulate([values[x] for x in layer.inputs], network.inputs_of(layer), outputs)
    assert sums is not None
    axis = -1
    if isinstance(op, Dense):
        sums = sums.reshape(-1, len(op.weights))
    elif isinstance(op, Weighted):
        axis = op.channel_axis
    stored = op.requantization.rescale(sums, axis) + outputs[0].zero_point
    low, high = outputs[0].limits
    floor, ceiling = op.requantization.clamp or (low, high)
    # A range that starts at zero, or a clamp inside the range, is an activation doing its job.
    below = (stored < low) & (floor == low != outputs[0].zero_point)
    return float((below | ((stored > high) & (ceiling == high))).mean())


def _findings(tensors: Sequence[TensorReport]) -> Iterator[Finding]:
    for x in tensors[:_MOST_FINDINGS]:
        if (x.clipped or 0) > _MUCH_CLIPPED:
            text = (
                f"{x.clipped:.1%} of the values of {x.name!r} fall outside its range, "
                f"{x.limits[0]:.3g} to {x.limits[1]:.3g}. Unless an activation is meant to stop "
                "them there, the frames that set the range were unlike these."
            )
            yield Finding("clipping", x.name, text)
    for x in sorted(tensors, key=lambda tensor: tensor.used)[:_MOST_FINDINGS]:
        if x.used < _LITTLE_USED:
            text = (
                f"{x.name!r} uses {x.used * 255:.0f} of its 255 steps on these frames. "
                "Check the pixel range, and the frames that set the ranges."
            )
            yield Finding("unused range", x.name, text)
