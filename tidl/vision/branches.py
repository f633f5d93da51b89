"""Cuts a YOLO into a trunk that gives scores and features, and each grid's branch to its boxes.

From a grid's features on, a branch is convolutions, and then layers that treat each anchor's column
alone. So it can be built for a window of any size.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from itertools import accumulate, pairwise
from typing import NamedTuple

from tidl.graph import ops
from tidl.graph.errors import require
from tidl.graph.network import Layer, Network, unused_name
from tidl.graph.passes.joins import undo_joins
from tidl.graph.passes.pruning import drop_unused_layers, needed_layers
from tidl.graph.tensor import FLOAT32, Array, Shape, Tensor


class Cut(NamedTuple):
    trunk: Network
    """Gives the outputs other than the table, and then the `handed` tensors with channels last."""
    handed: list[str]
    """The scores, and whatever else the branches read."""
    constants: Mapping[str, Array]
    branches: list[Branch]
    are_logits: bool
    """Whether the scores' sigmoid is left to the branches."""


def cut_at_branches(network: Network, table: str, classes: int) -> Cut:
    """Raises TidlError unless `table` comes from such a head, with `classes` scores to a box."""
    join = network.producers.get(table)
    pieces = network.inputs_of(join) if join and isinstance(join.op, ops.Concat) else []
    # A table of bytes would round the scores, and other anchors would pass.
    require(
        [(x.dtype, x.shape[:-1]) for x in pieces[:2]]
        == [(FLOAT32, (1, 4)), (FLOAT32, (1, classes))]
        and network.tensors[table].dtype == FLOAT32,
        "the table is not boxes joined to scores as floats",
    )
    require(not (network.open_axes or network.consumers[table]), "the table may not be cut")
    network, scores = undo_joins(network), pieces[1].name
    logits = _logits_of(network, scores)
    scores, are_logits = (scores, False) if logits is None else (logits, True)
    others = [name for name in network.output_names if name != table]
    eager = set(needed_layers(network.layers, [scores, *others]))
    lazy = [layer for layer in network.layers if layer not in eager]
    counts = {
        tuple(x.shape[-1] for x in network.inputs_of(layer))
        for layer in lazy
        if _joins_grids(network, layer)
    }
    require(len(counts) == 1, "the anchors are not those of one list of grids")
    branches = [
        Branch(network, _of_one_grid(network, lazy, position, table), range(*ends))
        for position, ends in enumerate(pairwise(accumulate(counts.pop(), initial=0)))
    ]
    read = (x for branch in branches for x in branch.inputs if x not in network.constants)
    handed = list(dict.fromkeys([scores, *read]))
    return Cut(
        _handing_over(network, others, handed), handed, network.constants, branches, are_logits
    )


class Branch:
    """One grid's columns of the table. Its first input is a map, and any others are columns."""

    def __init__(self, network: Network, layers: list[Layer], anchors: range) -> None:
        self._network, self._layers, self.anchors = network, layers, anchors
        (self.table,) = network.outputs_of(layers[-1])
        made = {name for layer in layers for name in layer.outputs}
        read = {x.name: x for layer in layers for x in network.inputs_of(layer)}
        given = [
            x for x in read.values() if x.name not in made and not _is_same_for_all(network, x)
        ]
        maps = [x for x in given if not self._is_columns(x)]
        require(
            len(maps) == 1
            and len(maps[0].shape) == 4
            and maps[0].shape[2] * maps[0].shape[3] == len(anchors)
            and maps[0].name not in network.constants
            and all(len(x.shape) > 1 or x.name in network.constants for x in given),
            "a grid's boxes do not come from one map of features",
        )
        self.size = maps[0].shape[2:]
        self.inputs = [maps[0].name, *(x.name for x in given if x is not maps[0])]
        reaches: dict[str, int] = {}
        for layer in layers:
            reach = self._reach_of(layer) + max(reaches.get(name, 0) for name in layer.inputs)
            reaches.update(dict.fromkeys(layer.outputs, reach))
        self.reach = reaches[self.table.name]

    def at_size(self, size: Shape) -> Network:
        def resized(tensor: Tensor) -> Tensor:
            sides = size if self._is_map(tensor) else (size[0] * size[1],)
            return replace(tensor, shape=(*tensor.shape[: -len(sides)], *sides))

        network, layers = self._network, []
        names = {*self.inputs, *(name for layer in self._layers for name in layer.outputs)}
        tensors = {name: resized(network.tensors[name]) for name in names}
        for layer in self._layers:
            op, shape = layer.op, tensors[layer.outputs[0]].shape
            if isinstance(op, ops.Reshape):
                op = ops.Reshape(shape)
            elif isinstance(op, ops.Slice):
                op = ops.Slice(op.cuts[: len(shape) - 1])
            layers.append(replace(layer, op=op))
        fixed = {name for layer in layers for name in layer.inputs} - names
        return Network(
            {**tensors, **{name: network.tensors[name] for name in fixed}},
            tuple(layers),
            tuple(self.inputs),
            (self.table.name,),
            {name: network.constants[name] for name in fixed},
        )

    def _is_columns(self, tensor: Tensor) -> bool:
        return tensor.shape[-1:] == self.table.shape[-1:]

    def _is_map(self, tensor: Tensor) -> bool:
        return len(tensor.shape) == 4 and tensor.shape[2:] == self.size

    def _reach_of(self, layer: Layer) -> int:
        """How far a layer looks from each anchor. Raises TidlError if that has no bound."""
        source, output = self._network.inputs_of(layer)[0], self._network.outputs_of(layer)[0]
        op, is_map, last, reach = layer.op, self._is_map(output), len(output.shape) - 1, 0
        if isinstance(op, ops.Convolution):
            pads, is_plain = op.window.pads, not (op.transposed or op.channels_last)
            is_plain &= op.window.strides == (1, 1) and source.shape[2:] == output.shape[2:]
            is_local, reach = is_plain and (is_map or not any(pads)), max(pads)
        elif isinstance(op, ops.Concat | ops.Split | ops.ChannelScaling):
            is_local = op.axis < last - is_map
        elif isinstance(op, ops.Softmax):
            is_local = op.shape is None and op.axes[-1] < last - is_map
        elif isinstance(op, ops.Transpose):
            is_local = not self._is_map(source) and op.order[-1] == last
        elif isinstance(op, ops.Slice):
            every_column = (0, source.shape[-1], 1)
            is_local = not self._is_map(source) and op.runs(source.shape)[-1] == every_column
        elif isinstance(op, ops.Reshape):
            anchors = (len(self.anchors),) if self._is_map(source) else source.shape[-1:]
            is_local = source.shape == output.shape or output.shape[-1:] == anchors
        else:
            is_local = isinstance(op, ops.Pointwise | ops.Elementwise)
        require(is_local, f"layer {layer.name!r} mixes the anchors")
        return reach


def _logits_of(network: Network, scores: str) -> str | None:
    """The floats whose sigmoid the scores are, if there are any."""
    layer = network.producers.get(scores)
    if not (layer and isinstance(layer.op, ops.Pointwise) and layer.op.function == "sigmoid"):
        return None
    (source,) = network.inputs_of(layer)
    return source.name if source.dtype == FLOAT32 else None


def _joins_grids(network: Network, layer: Layer) -> bool:
    rank = len(network.outputs_of(layer)[0].shape)
    return isinstance(layer.op, ops.Concat) and layer.op.axis == 2 == rank - 1


def _of_one_grid(network: Network, lazy: list[Layer], position: int, table: str) -> list[Layer]:
    """Their tensors keep the sizes that they have with all the grids."""
    layers = (
        replace(x, op=x.op.conversion(position), inputs=x.inputs[position : position + 1])
        if isinstance(x.op, ops.Concat) and _joins_grids(network, x)
        else x
        for x in lazy
    )
    return needed_layers(layers, [table])


def _is_same_for_all(network: Network, tensor: Tensor) -> bool:
    sides = tensor.shape[-2:] if len(tensor.shape) == 4 else tensor.shape[-1:]
    return tensor.name in network.constants and all(side == 1 for side in sides)


def _handing_over(network: Network, outputs: list[str], handed: list[str]) -> Network:
    """With channels last, as the kernels leave them, each takes a plain copy."""
    taken, layers, tensors = {*network.tensors, *(x.name for x in network.layers)}, [], []
    for tensor in map(network.tensors.__getitem__, handed):
        order = ops.Transpose((0, *range(2, len(tensor.shape)), 1))
        name = unused_name(f"{tensor.name}/handed", taken)
        layers.append(Layer(name, order, (tensor.name,), (name,)))
        tensors.append(replace(tensor, name=name, shape=order.infer([tensor])[0]))
    names = [*outputs, *(x.name for x in tensors)]
    return drop_unused_layers(
        network.rebuilt([*network.layers, *layers], tensors, output_names=names)
    )
