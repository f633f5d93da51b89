"""Collects a plan's steps, and keeps track of the forms in which each tensor exists."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from tidl._core.exec.kernel import Kernel
from tidl._core.kernels.movement import Constant
from tidl.backends.plan.copies import copy_kernel, is_transposing
from tidl.backends.plan.machine import Machine
from tidl.backends.plan.steps import KernelMaker, Step
from tidl.backends.plan.views import ARENA, Order, View, model_order, unsigned_flip
from tidl.graph.network import Network, unused_name
from tidl.graph.ops import Concat
from tidl.graph.tensor import Array, Tensor


class Declined(Exception):
    """A backend cannot run a layer. The message says why."""


class PlanBuilder:
    def __init__(self, network: Network, machine: Machine, joins_in_place: bool) -> None:
        self.network, self.machine = network, machine
        self.steps: list[Step] = []
        self.layer = ""
        """The name that new steps are booked to."""
        self._joins_in_place = joins_in_place
        self._views = {
            tensor.name: [edge_view(tensor, edge)] for edge, tensor in enumerate(network.inputs)
        }
        self._joined: dict[str, View] = {}
        self._names = set(network.tensors)

    def unused_name(self, wanted: str) -> str:
        """A name for a tensor that exists in the plan alone."""
        return unused_name(wanted, self._names)

    def emit(
        self,
        kernel: Kernel | KernelMaker,
        inputs: Sequence[View],
        outputs: Sequence[View],
        in_place: bool = False,
    ) -> None:
        self.steps.append(Step(self.layer, kernel, inputs, outputs, in_place))

    def define(self, tensor: Tensor, view: View) -> View:
        self._views.setdefault(tensor.name, []).append(view)
        return view

    def views(self, tensor: Tensor) -> Sequence[View]:
        """Every form that the tensor has so far. The first is the one that it was made in."""
        if tensor.name not in self._views:
            value = np.ascontiguousarray(self.network.constants[tensor.name])
            view = self.define(tensor, self.temporary(tensor, model_order(tensor), flip=0))
            self.emit(Constant(value), [], [view])
        return self._views[tensor.name]

    def temporary(self, tensor: Tensor, order: Order, flip: int | None = None) -> View:
        flip = unsigned_flip(tensor) if flip is None else flip
        return View.dense(tensor.shape, tensor.dtype.itemsize, order, flip)

    def read(
        self, tensor: Tensor, order: Order, *, spaced: bool = False, flip: int | None = None
    ) -> View:
        """The tensor in the arena in this order, copied if need be. Bytes are unsigned by default.

        With `spaced`, runs of the innermost axis may lie apart.
        """
        flip = unsigned_flip(tensor) if flip is None else flip
        fits = _fitting(order, spaced)
        views = self.views(tensor)
        for view in views:
            if view.block.edge == ARENA and view.flip == flip and fits(view):
                return view
        target = self.temporary(tensor, order, flip)
        self.copy(next(filter(fits, views), views[0]), target)
        return self.define(tensor, target)

    def has(self, tensor: Tensor, order: Order) -> bool:
        """Whether reading in this order needs no transposition."""
        target = self.temporary(tensor, order)
        return any(not is_transposing(view, target) for view in self.views(tensor))

    def write(self, tensor: Tensor, order: Order, *, spaced: bool = False) -> View:
        """Room for a tensor: inside the concatenation that alone reads it, where that fits."""
        piece = self._piece_of_concat(tensor, order)
        if piece is not None and _fitting(order, spaced)(piece):
            return self.define(tensor, replace(piece, flip=unsigned_flip(tensor)))
        return self.define(tensor, self.temporary(tensor, order))

    def joined(self, tensor: Tensor, order: Order) -> View:
        """A concatenation's output. The first to ask sets the order."""
        if tensor.name not in self._joined:
            self._joined[tensor.name] = self.temporary(tensor, order)
        return self._joined[tensor.name]

    def _piece_of_concat(self, tensor: Tensor, order: Order) -> View | None:
        is_in_graph = tensor.name in self.network.tensors
        reader = self.network.only_consumer(tensor.name) if is_in_graph else None
        if not (self._joins_in_place and reader and isinstance(reader.op, Concat)):
            return None
        (whole,), pieces = self.network.outputs_of(reader), self.network.inputs_of(reader)
        if pieces.count(tensor) > 1 or not all(piece.is_byte for piece in (whole, *pieces)):
            return None
        axis = reader.op.axis
        start = sum(piece.shape[axis] for piece in pieces[: pieces.index(tensor)])
        return self.joined(whole, order).sliced(axis, start, tensor.shape[axis])

    def copy(self, source: View, target: View) -> None:
        self.emit(copy_kernel(self.machine, source, target), [source], [target])

    def look_up(self, source: View, target: View, tables: Array, axis: int | None = None) -> None:
        """Copy through tables from the source's bytes to the target's: one, or one along `axis`."""
        if is_transposing(source, target) and axis is None:
            moved = replace(target, flip=source.flip)
            self.copy(source, moved)
            source = moved
        kernel = copy_kernel(self.machine, source, target, np.ascontiguousarray(tables), axis)
        self.emit(kernel, [source], [target], in_place=source.strides == target.strides)


def edge_view(tensor: Tensor, edge: int) -> View:
    return View.dense(tensor.shape, tensor.dtype.itemsize, model_order(tensor), edge=edge)


def _fitting(order: Order, spaced: bool) -> Callable[[View], bool]:
    if spaced:
        return lambda view: view.pixel_stride(order) is not None
    return lambda view: view.is_dense(order)
