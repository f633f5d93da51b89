"""Runs the part of a YOLO's head that gives boxes only around the anchors whose scores pass.

That part takes a seventh of YOLOv8n's time. From each grid's features on, it is convolutions, and
then layers that treat each anchor's column alone. So a small window of the features gives the same
columns as the whole grid, but for those that the window's edges reach.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import accumulate, pairwise

import numpy as np

from tidl.graph import ops
from tidl.graph.errors import require
from tidl.graph.network import Layer, Network, unused_name
from tidl.graph.passes.joins import undo_joins
from tidl.graph.passes.pruning import drop_unused_layers, needed_layers
from tidl.graph.tensor import FLOAT32, Array, Shape, Tensor
from tidl.runtime.outputs import Outputs, outputs_named
from tidl.runtime.session import Session

Planner = Callable[[Network], Session]

# Below this, so many anchors pass that whole grids would run, and on one thread.
_LOWEST_THRESHOLD = 0.05
# The side of what a window is sure to give: one of Winograd's tiles.
_CORE = 4
# An estimate of a window's time, over that of as many anchors of the whole grid.
_WINDOW_COST = 2


class SparseHead:
    """Raises TidlError unless `table` comes from such a head, with `classes` scores to a box."""

    def __init__(self, network: Network, table: str, classes: int, threshold: float) -> None:
        join = network.producers.get(table)
        pieces = network.inputs_of(join) if join and isinstance(join.op, ops.Concat) else []
        require(
            [(x.dtype, x.shape[:-1]) for x in pieces[:2]]
            == [(FLOAT32, (1, 4)), (FLOAT32, (1, classes))],
            "the table is not boxes joined to scores",
        )
        require(threshold >= _LOWEST_THRESHOLD, "too many anchors would pass")
        require(not (network.open_axes or network.consumers[table]), "the table may not be cut")
        network = undo_joins(network)
        self._table, self._names, self._threshold = table, network.output_names, threshold
        self._others = [name for name in network.output_names if name != table]
        eager = set(needed_layers(network.layers, [pieces[1].name, *self._others]))
        lazy = [layer for layer in network.layers if layer not in eager]
        counts = {
            tuple(x.shape[-1] for x in network.inputs_of(layer))
            for layer in lazy
            if _joins_grids(network, layer)
        }
        require(len(counts) == 1, "the anchors are not those of one list of grids")
        self._grids = [
            _Grid(network, _of_one_grid(network, lazy, position, table), range(*ends))
            for position, ends in enumerate(pairwise(accumulate(counts.pop(), initial=0)))
        ]
        self._constants = network.constants
        read = dict.fromkeys([pieces[1].name, *(x for grid in self._grids for x in grid.inputs)])
        self._handed = [name for name in read if name not in network.constants]
        self.trunk = _handing_over(network, self._others, self._handed)
        """What runs on every frame. The methods take its outputs, and give the network's."""

    def passing(self, outputs: Outputs, plan: Planner) -> Outputs:
        """The table keeps only the anchors that pass and their neighbours, in order."""
        scores, values = outputs[len(self._others)], self._values(outputs)
        anchors = np.flatnonzero(scores >= self._threshold) // scores.shape[-1]
        return self._named(outputs, [x.around(values, anchors, plan) for x in self._grids])

    def whole(self, outputs: Outputs, plan: Planner) -> Outputs:
        values = self._values(outputs)
        return self._named(outputs, [x.whole(values, plan) for x in self._grids])

    def _values(self, outputs: Outputs) -> dict[str, Array]:
        handed = (np.moveaxis(x, -1, 1) for x in outputs[len(self._others) :])
        return {**self._constants, **dict(zip(self._handed, handed, strict=True))}

    def _named(self, outputs: Outputs, pieces: list[Array]) -> Outputs:
        values = dict(zip(self._others, outputs, strict=False))
        values[self._table] = np.concatenate(pieces, -1)
        return outputs_named(self._names)(map(values.__getitem__, self._names))


class _Grid:
    """One grid's columns of the table."""

    def __init__(self, network: Network, layers: list[Layer], anchors: range) -> None:
        self._network, self._layers, self._anchors = network, layers, anchors
        (self._table,) = network.outputs_of(layers[-1])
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
        self._size = maps[0].shape[2:]
        self.inputs = [maps[0].name, *(x.name for x in given if x is not maps[0])]
        reaches: dict[str, int] = {}
        for layer in layers:
            reach = self._reach_of(layer) + max(reaches.get(name, 0) for name in layer.inputs)
            reaches.update(dict.fromkeys(layer.outputs, reach))
        self._reach = reaches[self._table.name]
        self._window = tuple(min(side, _CORE + 2 * self._reach) for side in self._size)
        self._networks = {size: self._at_size(size) for size in (self._window, self._size)}
        self._sessions: dict[Shape, Session] = {}

    def around(self, values: Mapping[str, Array], anchors: Array, plan: Planner) -> Array:
        anchors = anchors[(self._anchors.start <= anchors) & (anchors < self._anchors.stop)]
        wanted = np.zeros(self._size, bool)
        wanted.flat[anchors - self._anchors.start] = True
        places, pieces = [np.zeros(0, int)], [np.zeros((*self._table.shape[:-1], 0), FLOAT32)]
        windows = list(self._windows(wanted))
        if len(windows) * self._window[0] * self._window[1] * _WINDOW_COST > wanted.size:
            return self.whole(values, plan)
        for corner, is_right in windows:
            own, columns = self._run(values, corner, self._window, plan)
            places.append(own[is_right])
            pieces.append(columns[..., is_right])
        firsts = np.unique(np.concatenate(places), return_index=True)[1]
        return np.concatenate(pieces, -1)[..., firsts]

    def whole(self, values: Mapping[str, Array], plan: Planner) -> Array:
        return self._run(values, (0, 0), self._size, plan)[1]

    def _windows(self, wanted: Array) -> Iterator[tuple[Sequence[int], Array]]:
        """Covers `wanted`. Gives each window's corner, and which of its anchors come out right."""
        while wanted.any():
            y, x = divmod(int(wanted.argmax()), wanted.shape[1])
            left = max(x + 1 - _CORE, 0)
            left += int(wanted[y : y + _CORE, left : x + 1].any(0).argmax())
            (top, rows), (left, columns) = self._placed(0, y), self._placed(1, left)
            is_right = np.outer(rows, columns)
            wanted[top : top + len(rows), left : left + len(columns)] &= ~is_right
            yield (top, left), is_right.ravel()

    def _placed(self, axis: int, first: int) -> tuple[int, Array]:
        """Where a window's edge is the grid's, its padding is the true one."""
        side, last_start = self._window[axis], self._size[axis] - self._window[axis]
        start = min(max(first - self._reach, 0), last_start)
        is_right = np.zeros(side, bool)
        is_right[self._reach * (start > 0) : side - self._reach * (start < last_start)] = True
        return start, is_right

    def _run(
        self, values: Mapping[str, Array], corner: Sequence[int], size: Shape, plan: Planner
    ) -> tuple[Array, Array]:
        """A window's anchors, and their columns."""
        rows, columns = (slice(at, at + side) for at, side in zip(corner, size, strict=True))
        starts = np.array(self._anchors[:: self._size[1]][rows]) + corner[1]
        anchors = (starts[:, None] + np.arange(size[1])).ravel()
        features, *others = (values[name] for name in self.inputs)
        frame = features[..., rows, columns], *(x[..., anchors] for x in others)
        if size not in self._sessions:
            self._sessions[size] = plan(self._networks[size])
        return anchors, self._sessions[size].run(frame)[0]

    def _is_columns(self, tensor: Tensor) -> bool:
        return tensor.shape[-1:] == self._table.shape[-1:]

    def _is_map(self, tensor: Tensor) -> bool:
        return len(tensor.shape) == 4 and tensor.shape[2:] == self._size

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
            is_local = not self._is_map(source) and op.runs(source.shape)[-1] == (
                0,
                source.shape[-1],
                1,
            )
        elif isinstance(op, ops.Reshape):
            anchors = (len(self._anchors),) if self._is_map(source) else source.shape[-1:]
            is_local = source.shape == output.shape or output.shape[-1:] == anchors
        else:
            is_local = isinstance(op, ops.Pointwise | ops.Elementwise)
        require(is_local, f"layer {layer.name!r} mixes the anchors")
        return reach

    def _at_size(self, size: Shape) -> Network:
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
            (self._table.name,),
            {name: network.constants[name] for name in fixed},
        )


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
