"""Collects a plan's steps, and keeps track of the forms in which each tensor exists."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import accumulate
from typing import Any

import numpy as np

from tidl._core.exec.kernel import Kernel
from tidl._core.kernels.batch import Batch
from tidl.backends.plan.copies import copy_kernel, is_transposing
from tidl.backends.plan.machine import Machine
from tidl.backends.plan.steps import KernelMaker, Step
from tidl.backends.plan.views import ARENA, MARGIN, Order, View, model_order, unsigned_flip
from tidl.graph.network import Layer, Network, unused_name
from tidl.graph.ops import Concat, Reshape, Split
from tidl.graph.ops.base import Tensors
from tidl.graph.sizes.tape import per_size, same_shape, surely_equal
from tidl.graph.tensor import Array, Tensor


class Declined(Exception):
    """A backend cannot run a layer. The message says why."""


class OtherTypes(Declined):
    """The least telling of reasons: another lowering is meant for the layer."""


class PlanBuilder:
    def __init__(self, network: Network, machine: Machine, fuses: bool) -> None:
        """Unless it `fuses`, every tensor is computed by its own layer, in its own memory."""
        self.network, self.machine = network, machine
        self.steps: list[Step] = []
        self.layer = ""
        """The name that new steps are booked to."""
        self.fused: set[str] = set()
        """The layers that an earlier one's kernel computes."""
        self._fuses = fuses
        self._views = {
            tensor.name: [edge_view(tensor, edge)] for edge, tensor in enumerate(network.inputs)
        }
        self._joined: dict[str, View] = {}
        self._starts: dict[Layer, dict[str, int]] = {}
        self._names = set(network.tensors)

    def unused_name(self, wanted: str) -> str:
        """A name for a tensor that exists in the plan alone."""
        return unused_name(wanted, self._names)

    def emit(
        self,
        kernel: Kernel | KernelMaker,
        inputs: Sequence[View],
        outputs: Sequence[View],
        in_place: bool | View = False,
    ) -> None:
        """`in_place` lets the output overwrite any input, or that one."""
        replaceable = [in_place] if isinstance(in_place, View) else inputs if in_place else ()
        self.steps.append(Step(self.layer, kernel, inputs, outputs, replaceable))

    def emit_batch(
        self,
        kernel: Kernel,
        images: int,
        inputs: Sequence[View],
        output: View,
        in_place: bool | View = False,
    ) -> None:
        """For a kernel that takes one image. Several lie along the views' first axis."""
        strides = [view.strides[0] for view in (*inputs, output)]
        self.emit(_batched(kernel, images, strides), inputs, [output], in_place)

    def only_reader(self, tensor: Tensor) -> Layer | None:
        """The one layer that wants a tensor, which therefore need not exist."""
        may_fuse = self._fuses and tensor.name in self.network.tensors
        return self.network.only_consumer(tensor.name) if may_fuse else None

    def fuse(self, layer: Layer) -> Tensor:
        """Take on a later layer's work. Gives its output."""
        self.fused.add(layer.name)
        return self.network.outputs_of(layer)[0]

    def is_ready(self, tensor: Tensor) -> bool:
        return tensor.name in self._views or tensor.name in self.network.constants

    def define(self, tensor: Tensor, view: View) -> View:
        self._views.setdefault(tensor.name, []).append(view)
        return view

    def views(self, tensor: Tensor) -> Sequence[View]:
        """Every form that the tensor has so far. The first is the one that it was made in."""
        if tensor.name not in self._views:
            value = self.network.constants[tensor.name]
            self.define(tensor, self.literal(value, tensor, model_order(tensor)))
        return self._views[tensor.name]

    def literal(self, value: Array, tensor: Tensor, order: Order = (), flip: int = 0) -> View:
        """A view of known values, which costs a frame nothing."""
        view = self.temporary(tensor, order, flip)
        view.block.constant = _laid_out(self.machine, value, view.layout, flip)
        view.block.offset = MARGIN
        return view

    def temporary(self, tensor: Tensor, order: Order, flip: int | None = None) -> View:
        flip = unsigned_flip(tensor) if flip is None else flip
        return View.dense(tensor.shape, tensor.dtype.itemsize, order, flip)

    def read(
        self, tensor: Tensor, order: Order, *, spaced: bool = False, flip: int | None = None
    ) -> View:
        """The tensor in our own memory in this order, copied if need be.

        Bytes are unsigned by default. With `spaced`, runs of the innermost axis may lie apart.
        """
        flip = unsigned_flip(tensor) if flip is None else flip
        fits = _fitting(order, spaced)
        views = self.views(tensor)
        for view in views:
            if view.block.edge == ARENA and view.flip == flip and fits(view):
                return view
        if tensor.name in self.network.constants:
            value = self.network.constants[tensor.name]
            return self.define(tensor, self.literal(value, tensor, order, flip))
        target = self.temporary(tensor, order, flip)
        self.copy(next(filter(fits, views), views[0]), target)
        return self.define(tensor, target)

    def has(self, tensor: Tensor, order: Order) -> bool:
        """Whether reading in this order needs no transposition."""
        target = self.temporary(tensor, order)
        return any(not is_transposing(view, target) for view in self.views(tensor))

    def write(self, tensor: Tensor, order: Order, *, spaced: bool = False) -> View:
        """Room for a tensor: inside a concatenation that reads it, where that fits."""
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
        pieces, reader = [tensor], self.only_reader(tensor)
        if reader and isinstance(reader.op, Reshape):
            (flat,) = self.network.outputs_of(reader)
            view = self.temporary(tensor, order).reshaped(flat.shape)
            room = view and self._piece_of_concat(flat, view.order)
            return room and room.reshaped(tensor.shape)
        if self._fuses and tensor.name in self.network.tensors:
            if reader and isinstance(reader.op, Split):
                pieces = self.network.outputs_of(reader)
            # A concatenation rescales bytes where they lie, so then no other may read them.
            joins = (x for x in self.network.consumers[pieces[0].name] if isinstance(x.op, Concat))
            reader = next((x for x in joins if x is reader or self._leaves_alone(x, pieces)), None)
        if not (reader and isinstance(reader.op, Concat)):
            return None
        starts, axis = self._piece_starts(reader, reader.op.axis), reader.op.axis
        start = end = starts.get(pieces[0].name, 0)
        for piece in pieces:
            if piece.name not in starts or not surely_equal(starts[piece.name], end):
                return None
            end += piece.shape[axis]
        if not surely_equal(end - start, tensor.shape[axis]):
            return None
        (whole,) = self.network.outputs_of(reader)
        return self.joined(whole, order).sliced(axis, start, tensor.shape[axis])

    def _leaves_alone(self, concat: Layer, pieces: Tensors) -> bool:
        (whole,) = self.network.outputs_of(concat)
        has_tables = isinstance(concat.op, Concat) and concat.op.tables
        return not has_tables and all(x.encoding == whole.encoding for x in pieces)

    def _piece_starts(self, concat: Layer, axis: int) -> dict[str, int]:
        """Where each input lies in the output, for those that can be written there."""
        if concat not in self._starts:
            (whole,), inputs = self.network.outputs_of(concat), self.network.inputs_of(concat)
            fits = all(x.dtype == whole.dtype or (x.is_byte and whole.is_byte) for x in inputs)
            starts = accumulate((x.shape[axis] for x in inputs), initial=0)
            counts, places = Counter(concat.inputs), zip(concat.inputs, starts, strict=False)
            self._starts[concat] = {name: at for name, at in places if fits and counts[name] == 1}
        return self._starts[concat]

    def copy(self, source: View, target: View) -> None:
        self.emit(copy_kernel(self.machine, source, target), [source], [target])

    def look_up(self, source: View, target: View, tables: Array, axis: int | None = None) -> None:
        """Copy through tables from the source's bytes to the target's: one, or one along `axis`."""
        if is_transposing(source, target) and axis is None:
            moved = replace(target, flip=source.flip)
            self.copy(source, moved)
            source = moved
        kernel = copy_kernel(self.machine, source, target, np.ascontiguousarray(tables), axis)
        self.emit(kernel, [source], [target], in_place=same_shape(source.strides, target.strides))


Lowering = Callable[[PlanBuilder, Any, Tensors, Tensors], str]
"""Emits an operation's steps and gives its kernel's name, or raises Declined before any."""


def edge_view(tensor: Tensor, edge: int) -> View:
    return View.dense(tensor.shape, tensor.dtype.itemsize, model_order(tensor), edge=edge)


@per_size
def _batched(kernel: Kernel, images: int, strides: Sequence[int]) -> Kernel:
    return kernel if images == 1 else Batch(kernel, images, strides)


@per_size
def _laid_out(machine: Machine, value: Array, view: View, flip: int) -> Array:
    memory = machine.allocate(value.nbytes + 2 * MARGIN, np.uint8)
    np.ndarray(view.shape, value.dtype, memory, MARGIN, view.strides)[...] = value
    memory ^= np.uint8(flip)
    return memory


def _fitting(order: Order, spaced: bool) -> Callable[[View], bool]:
    if spaced:
        return lambda view: view.pixel_stride(order) is not None
    return lambda view: view.is_dense(order)
