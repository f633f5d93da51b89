"""Restates layers in the plain forms that other formats have, so that writers meet fewer."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from tidl.formats.writing.draft import Draft
from tidl.formats.writing.rules import on_real_values
from tidl.graph import ops
from tidl.graph.network import Layer, Network
from tidl.graph.ops.base import Tensors
from tidl.graph.ops.window import image_axes, image_shape
from tidl.graph.shapes import with_side
from tidl.graph.sizes.formula import count_of, form, is_open, mapped, open_side
from tidl.graph.tensor import Shape, Tensor


def at_one_size(network: Network) -> Network:
    """With no axis left open."""
    if not network.open_axes:
        return network
    tensors = {name: mapped(tensor, int) for name, tensor in network.tensors.items()}
    layers = tuple(replace(layer, op=mapped(layer.op, int)) for layer in network.layers)
    return replace(network, tensors=tensors, layers=layers, recipes={}, guards=())


def restated(network: Network) -> Network:
    """The same network, but for the last bits of roundings and for weights that pass int8.

    Only a Reshape reshapes, or gives stored values another scale. A dense layer reads a matrix,
    and a softmax one axis. Integer rules and tables are as `on_real_values` leaves them.
    """
    draft = Draft(replace(network, board=None, calibration=None))
    for layer in network.layers:
        op, inputs, outputs = layer.op, network.inputs_of(layer), network.outputs_of(layer)
        op, inputs = on_real_values(draft, op, inputs, outputs[0])
        if isinstance(op, ops.Pool):
            op = _as_reduction(op, inputs[0], outputs[0])
        _put(draft, replace(layer, op=op), inputs, outputs)
    return draft.finished()


def _put(draft: Draft, layer: Layer, inputs: Tensors, outputs: Tensors) -> None:
    op, source, results = layer.op, inputs[0], list(outputs)
    read = source.shape
    shape: Shape | None = None
    if isinstance(op, ops.Dense):
        channels, depth = op.weights.shape
        rows = _side(source.shape, depth)
        op, read, shape = replace(op, shape=None), (rows, depth), (rows, channels)
    elif isinstance(op, ops.Softmax):
        axes = [x for x in op.axes if not _is_one(source.shape[x])] or [op.axes[-1]]
        if len(axes) > 1:
            across = _side(source.shape[axes[0] : axes[-1] + 1])
            read = (*source.shape[: axes[0]], across, *source.shape[axes[-1] + 1 :])
        op, shape = replace(op, axes=(axes[0],), shape=None), read
    elif isinstance(op, ops.Reduce | ops.ArgMax) and op.shape is not None:
        op, shape = replace(op, keep_axes=True, shape=None), source.shape
        for axis in op.axes if isinstance(op, ops.Reduce) else (op.axis,):
            shape = with_side(shape, axis, 1)
    if shape is not None:
        source = draft.link(reshaping(read), source, draft.twin(source, "read", read))
        results = [draft.twin(outputs[0], "plain", shape)]
    elif _ignores_scales(op) and any(x.encoding != source.encoding for x in outputs):
        results = [
            replace(source, name=draft.twin(x, "plain").name, shape=x.shape) for x in outputs
        ]
    draft.put(layer.name, op, [source, *inputs[1:]], results)
    for result, output in zip(results, outputs, strict=True):
        if result is not output:
            draft.link(reshaping(output.shape), result, output)


def reshaping(shape: Shape) -> ops.Reshape:
    """A lone open side is left for the runtime to work out."""
    is_lone = sum(map(is_open, shape)) == 1
    return ops.Reshape(tuple(-1 if is_lone and is_open(side) else side for side in shape))


def _is_one(side: int) -> bool:
    return side == 1 and not is_open(side)


def _side(sides: Shape, divisor: int = 1) -> int:
    """Their product, with its formula."""
    value, formula = int(np.prod(sides)) // divisor, count_of(sides) // divisor
    return value if formula.is_number else open_side(value, formula)


def _ignores_scales(op: ops.Operation) -> bool:
    if isinstance(op, ops.AveragePool):
        return op.averaging is not ops.Averaging.RESCALED
    return isinstance(op, ops.Movement | ops.MaxPool | ops.Resize) and not isinstance(
        op, ops.Reshape
    )


def _as_reduction(op: ops.Pool, source: Tensor, output: Tensor) -> ops.Operation:
    """Of a pool over the whole image. Means have better kernels, and no window can be open."""
    size, results = (image_shape(tensor, op.channels_last)[2:] for tensor in (source, output))
    window, is_mean = op.window, isinstance(op, ops.AveragePool)
    is_whole = replace(window, strides=(1, 1)) == ops.Window(size) and results == (1, 1)
    is_whole &= form(window.kernel) == form(size) and (is_mean or is_open(size))
    if not is_whole or (_ignores_scales(op) and source.encoding != output.encoding):
        return op
    axes = image_axes(op.channels_last)[2:]
    return ops.Reduce("mean" if is_mean else "maximum", axes, keep_axes=True)


def without_extra(op: ops.Convolution) -> ops.Convolution:
    """A transposed layer's extra rows come out of its pads, and then from taps that are zero."""
    window = op.window
    ends = np.subtract(window.pads[2:], op.extra)
    taps = -(np.minimum(ends, 0) // window.dilations)
    bottom, right = (ends + taps * window.dilations).tolist()
    weights = np.pad(op.weights, [(0, 0), (0, 0), *((0, count) for count in taps)])
    kernel = (weights.shape[2], weights.shape[3])
    window = replace(window, kernel=kernel, pads=(*window.pads[:2], bottom, right))
    return replace(op, weights=weights, window=window, extra=(0, 0))


def ungrouped(op: ops.Convolution) -> ops.Convolution:
    """With zeros for the weights between groups."""
    filters, depth, *kernel = op.weights.shape
    weights = np.zeros((filters, op.groups, depth, *kernel), op.weights.dtype)
    weights[np.arange(filters), np.arange(filters) * op.groups // filters] = op.weights
    return replace(op, weights=weights.reshape(filters, -1, *kernel), groups=1)
