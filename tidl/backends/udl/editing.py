"""Puts user-defined layers into a network. Networks are immutable, so each edit gives a new one."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace

from tidl.backends.udl.rescaling import rescale_tensor
from tidl.graph.board import BoardTensor
from tidl.graph.errors import allocating, require, require_name
from tidl.graph.network import Layer, Network, require_network, unused_name
from tidl.graph.ops import ArgMax, Dense, Reduce, Reshape, Softmax, UserDefined
from tidl.graph.tensor import INT8, UINT8, Shape, Tensor

_RESHAPING = ArgMax | Dense | Reduce | Reshape | Softmax


@allocating("editing this network")
def replace_layer(network: Network, layer: str | int, type: str, *, blob: bytes = b"") -> Network:
    """Put a user-defined layer in another's place, with its name, tensors, types and scales.

    An int is a position in `network.layers`. In a TI network it is TI's layer index, and stands
    for the whole record, fused pooling included.
    """
    require_network(network)
    replaced = _find_layers(network, layer)
    written = [name for old in replaced for name in old.outputs]
    read = [name for old in replaced for name in old.inputs]
    needed = {*network.output_names}.union(*(x.inputs for x in network.layers if x not in replaced))
    outputs = tuple(name for name in written if name in needed or name not in read)
    new = replace(
        replaced[0],
        op=_user_defined(type, blob, *(network.tensors[name].shape for name in outputs)),
        inputs=tuple(name for name in read if name not in written),
        outputs=outputs,
    )
    return network.rebuilt(
        new if old is replaced[-1] else old for old in network.layers if old not in replaced[:-1]
    )


@allocating("editing this network")
def insert_layer(
    network: Network,
    after: str | int,
    type: str,
    *,
    name: str | None = None,
    blob: bytes = b"",
    shape: Sequence[int] | None = None,
    value_range: tuple[float, float] | None = None,
) -> Network:
    """Pass a tensor through a new user-defined layer, on its way to everything that reads it.

    `after` names a tensor, or else a layer as for `replace_layer`. The result has the tensor's
    shape and scale, unless `shape` or `value_range`, its lowest and highest real value, is given.
    """
    require_network(network)
    source = _find_tensor(network, after)
    result = source if shape is None else replace(source, shape=tuple(shape))
    op = _user_defined(type, blob, *([] if shape is None else [result.shape]))
    layer_names = {layer.name for layer in network.layers}
    require(name not in layer_names, f"a layer is already named {name!r}; choose another name")
    name = name or unused_name(type, layer_names)
    producer = network.producers.get(source.name)
    spare = unused_name(f"{name}/input" if producer else name, set(network.tensors))

    def renamed(names: tuple[str, ...]) -> tuple[str, ...]:
        return tuple(spare if each == source.name else each for each in names)

    if producer:
        # The result takes over the name, so outputs, dumps and group boundaries all carry it.
        layers = list(network.layers)
        position = layers.index(producer)
        new = Layer(name, op, (spare,), (source.name,), producer.index)
        layers[position : position + 1] = replace(producer, outputs=renamed(producer.outputs)), new
    else:
        readers = network.consumers[source.name]
        require(bool(readers), f"no layer reads {source.name!r}, so a new one would have no effect")
        layers = [replace(x, inputs=renamed(x.inputs)) for x in network.layers]
        new = Layer(name, op, (source.name,), (spare,), readers[0].index)
        layers.insert(network.layers.index(readers[0]), new)
    result = replace(result, name=new.outputs[0])
    for at, reader in enumerate(layers if result.shape != source.shape else ()):
        # These take the same values in any shape, and give what they gave.
        if result.name in reader.inputs and isinstance(reader.op, _RESHAPING):
            given = network.tensors[reader.outputs[0]].shape
            layers[at] = replace(reader, op=replace(reader.op, shape=given))
    edited = network.rebuilt(layers, [replace(source, name=new.inputs[0]), result])
    if value_range is not None:
        edited = rescale_tensor(edited, _covering(result, value_range, network.board is not None))
    return _with_current_board(edited, network)


def _user_defined(type: str, blob: bytes, *shapes: Shape) -> UserDefined:
    if not isinstance(type, str):
        raise TypeError(f"a layer's type is the name that it is registered under, not {type!r}")
    return UserDefined(type, bytes(memoryview(blob)), shapes)


def _find_layers(network: Network, wanted: str | int) -> list[Layer]:
    if isinstance(wanted, str):
        layers = {layer.name: layer for layer in network.layers}
        require_name(wanted, layers, f"no layer is named {wanted!r}")
        return [layers[wanted]]
    if not isinstance(wanted, int):
        raise TypeError(f"a layer is given by its name or index, not by {wanted!r}")
    indices = [x.index if network.board else position for position, x in enumerate(network.layers)]
    known = [index for index in indices if index is not None]
    require(
        wanted in known,
        f"no computing layer has index {wanted}; "
        f"they run from {min(known, default=0)} to {max(known, default=0)}",
    )
    return [layer for layer, index in zip(network.layers, indices, strict=True) if index == wanted]


def _find_tensor(network: Network, wanted: str | int) -> Tensor:
    if isinstance(wanted, str):
        if wanted in network.tensors:
            return network.tensors[wanted]
        names = [*network.tensors, *(layer.name for layer in network.layers)]
        require_name(wanted, names, f"no tensor or layer is named {wanted!r}")
    outputs = _find_layers(network, wanted)[-1].outputs
    require(len(outputs) == 1, f"layer {wanted!r} has several outputs; name one of {outputs}")
    return network.tensors[outputs[0]]


def _covering(tensor: Tensor, value_range: tuple[float, float], on_board: bool) -> Tensor:
    """The tensor with a scale that reaches the range, and zero, which padding needs."""
    low, high = value_range
    require(
        -math.inf < low < high < math.inf,
        f"value_range is {value_range}, but must be finite and rise, as (0, 6) does",
    )
    require(
        tensor.scale is not None,
        f"tensor {tensor.name!r} is not quantized, so it takes no value_range; "
        "leave that out, and tidl.quantize will measure it",
    )
    if on_board:  # TI's tensors have no zero point.
        scale = high / 255 if low >= 0 else max(-low, high) / 127
        return replace(tensor, dtype=UINT8 if low >= 0 else INT8, scale=scale)
    low, high = min(low, 0), max(high, 0)
    scale = (high - low) / 255
    return replace(tensor, scale=scale, zero_point=tensor.limits[0] + round(-low / scale))


def _with_current_board(edited: Network, original: Network) -> Network:
    """Bring TI's records of the tensors that changed up to date."""
    if original.board is None:
        return edited

    def current(record: BoardTensor) -> BoardTensor:
        old, new = original.tensors.get(record.name), edited.tensors.get(record.name)
        if old is None or new is None:
            return record
        if new.scale and new.scale != old.scale:
            record = replace(record, q=max(round(255 / new.scale), 1))
        if new.shape != old.shape:
            *outer, channels, height, width = (1, 1, 1, *new.shape)
            dims = (math.prod(outer), channels, height, width * new.dtype.itemsize)
            record = replace(record, dims=dims)
        return record

    records = (replace(x, outputs=tuple(map(current, x.outputs))) for x in original.board.layers)
    return replace(edited, board=replace(original.board, layers=tuple(records)))
