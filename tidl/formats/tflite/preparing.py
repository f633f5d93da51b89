"""The passes that make a network what TFLite's writer takes."""

from __future__ import annotations

from collections.abc import Collection

from tidl.formats.writing.draft import Draft
from tidl.formats.writing.encodings import with_bytes
from tidl.formats.writing.layouts import image_edges, tidied, with_layout
from tidl.graph import ops
from tidl.graph.network import Network
from tidl.graph.tensor import INT8, Encoding, Tensor

_SHARES, _SIGNED_SHARES = Encoding(INT8, 1 / 256, -128), Encoding(INT8, 1 / 128, 0)
# A result on a grid this much finer than the fixed one would lose too much by passing through it.
_FINER = 4
_ON_REAL_VALUES = ops.Elementwise | ops.MatrixProduct | ops.Reduce | ops.Softmax | ops.ArgMax


def prepared(network: Network, kept: Collection[str] = ()) -> Network:
    """A restated network in int8, with channels last. Edges that are `kept` hold their type."""
    network = with_bytes(network, INT8, kept)
    return _with_fixed_grids(with_layout(network, True, image_edges(network, True)))


def fixed_grid(op: ops.Operation, output: Tensor) -> Encoding | None:
    """The encoding in which the int8 kernel for this layer must answer, if that will do."""
    grid = _SHARES if isinstance(op, ops.Softmax) and not op.logarithm else None
    if isinstance(op, ops.Pointwise) and op.table is None:
        grid = {"sigmoid": _SHARES, "tanh": _SIGNED_SHARES}.get(op.function)
    return grid if grid and _FINER * (output.scale or 0) >= (grid.scale or 0) else None


def _with_fixed_grids(network: Network) -> Network:
    """Where its readers take any scale, such a result stays as it is, and is rounded only once."""
    tensors = []
    for layer in network.layers:
        output = network.outputs_of(layer)[0]
        grid = fixed_grid(layer.op, output)
        grid = grid if grid and _covers(output, Tensor("", (), *grid)) else None
        names = list(layer.outputs) if grid and network.inputs_of(layer)[0].scale else []
        for name in names:
            for reader in network.consumers[name]:
                op, (result, *_) = reader.op, network.outputs_of(reader)
                if isinstance(op, ops.Reshape | ops.Transpose):
                    is_free = result.encoding == network.tensors[name].encoding
                    names.append(result.name)
                else:
                    is_function = isinstance(op, ops.Pointwise) and op.table is None
                    is_free = is_function or isinstance(op, _ON_REAL_VALUES)
                grid = grid if is_free else None
        tensors += [Tensor(x, network.tensors[x].shape, *grid) for x in names] if grid else []
    return network.rebuilt(network.layers, tensors)


def _covers(own: Tensor, fixed: Tensor) -> bool:
    """A narrower range clips the result, which later layers may count on."""
    (low, high), (least, most) = (x.dequantize(x.limits) for x in (own, fixed))
    return bool(max(low - least, most - high) <= (fixed.scale or 0))


def with_dense_as_convolutions(network: Network) -> Network:
    """LiteRT and tflite-micro round FULLY_CONNECTED differently, and CONV_2D alike."""
    draft = Draft(network)
    for layer in network.layers:
        op, inputs, outputs = layer.op, network.inputs_of(layer), network.outputs_of(layer)
        if not isinstance(op, ops.Dense) or op.requantization is None:
            draft.put(layer.name, op, inputs, outputs)
            continue
        pixels, result = (draft.twin(x, "pixels", (1, 1, *x.shape)) for x in (*inputs, *outputs))
        convolution = ops.Convolution(
            weights=op.weights[..., None, None],
            bias=op.bias,
            requantization=op.requantization,
            scales=op.scales,
            window=ops.Window((1, 1)),
            channels_last=True,
        )
        draft.link(ops.Reshape(pixels.shape), inputs[0], pixels)
        draft.put(layer.name, convolution, [pixels], [result])
        draft.link(ops.Reshape(outputs[0].shape), result, outputs[0])
    return tidied(draft.finished())
