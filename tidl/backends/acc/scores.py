"""Lowers the links between attention's two products, to stages that work on a band of scores."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from tidl._core.kernels import scores
from tidl._core.kernels.isa import InstructionSet
from tidl.backends.acc.elementwise import elementwise_kernel
from tidl.backends.acc.floats.functions import PAIRS
from tidl.backends.acc.pointwise import as_floats, is_identity
from tidl.backends.acc.reduction import softmax_kernel
from tidl.backends.plan.attention import Attention, Link
from tidl.backends.plan.builder import PlanBuilder
from tidl.backends.plan.views import View, unsigned_flip, unsigned_zero
from tidl.graph.ops import Elementwise, MatrixProduct, Pointwise, Select, Softmax
from tidl.graph.shapes import with_side
from tidl.graph.sizes.tape import per_size, surely_equal
from tidl.graph.tensor import Shape, Tensor

_Stage = tuple[Callable[..., scores.Stage], int]
"""A constructor, and the stride of its mask's rows."""
# A gain further than this from 1 is applied at once, so that gathering more cannot overflow.
_MODEST_GAIN = 1e8


class Operand(NamedTuple):
    """Matrices, which are repeated to fill a batch."""

    tensor: Tensor
    view: View
    batch: Shape
    first: int = 0
    """Where in the batch the kernel starts."""

    def transposed(self, is_transposed: bool) -> Operand:
        *outer, rows, columns = range(len(self.view.shape))
        turned = self.view.transposed((*outer, columns, rows))
        return self._replace(view=turned) if is_transposed else self


class Stages:
    def __init__(self, builder: PlanBuilder, op: Attention, columns: int) -> None:
        self._builder, self._columns = builder, columns
        self._stages: list[_Stage] = []
        self.masks: list[Operand] = []
        first, *between, last = op.links
        self._gain = op.gain
        """What float scores are still to be multiplied by. A softmax does that for nothing."""
        self._is_in_bytes = _is_integer(first)
        self._round(first)
        for link in between:
            self._hold(link.inputs[link.place], link.is_in_bytes)
            (self._add_in_bytes if link.is_in_bytes else self._add_in_floats)(link)
            self._round(link)
        self._hold(last.inputs[last.place], _is_integer(last))
        self._scale()

    def chain(self) -> scores.Stage:
        return _chained(self._builder.machine.isa, self._stages)

    def _add(
        self, kind: Callable[..., scores.Stage], mask_stride: int = 0, **fields: object
    ) -> None:
        self._stages.append((partial(kind, **fields), mask_stride))

    def _hold(self, tensor: Tensor, as_bytes: bool) -> None:
        if as_bytes != self._is_in_bytes:
            self._scale()
            zero = unsigned_zero(tensor)
            self._add(scores.Convert, scale=tensor.scale, zero_point=zero, quantizes=as_bytes)
            self._is_in_bytes = as_bytes

    def _round(self, link: Link) -> None:
        self._hold(link.output, link.output.is_byte)

    def _scale(self) -> None:
        if self._gain != 1:
            self._add(scores.Scale, gain=self._gain)
        self._gain = 1

    def _add_in_floats(self, link: Link) -> None:
        if not 1 / _MODEST_GAIN < self._gain < _MODEST_GAIN:
            self._scale()
        match link.op:
            case Softmax(beta=beta):
                self._add(
                    scores.SoftmaxOfFloats, beta=beta * self._gain, zeroes_nan=link.zeroes_nan
                )
                self._gain = 1
            case Elementwise() if link.gain:
                self._gain *= link.gain
            case Elementwise(function=function):
                self._scale()
                stride = self._mask(link, as_floats(self._builder, link.others[0]))
                pair = PAIRS.index(function)
                self._add(scores.CombineFloats, stride, function=pair, place=link.place)
            case Select():
                self._scale()
                self._fill(link, link.constant)

    def _add_in_bytes(self, link: Link) -> None:
        machine, op = self._builder.machine, link.op
        source, output = (replace(x, shape=()) for x in (link.inputs[link.place], link.output))
        if isinstance(op, Softmax):
            sizes = link.output.size // self._columns, self._columns, 1
            kernel = softmax_kernel(machine, op, source, output, sizes)
            self._add(scores.SoftmaxOfBytes, kernel=kernel)
        elif isinstance(op, Elementwise):
            inputs = [replace(tensor, shape=()) for tensor in link.inputs]
            _, pair = elementwise_kernel(
                machine, op, inputs, replace(output, shape=(self._columns,))
            )
            stride = self._mask(link, link.others[0])
            self._add(scores.CombineBytes, stride, kernel=pair, place=link.place)
        else:
            function = op if isinstance(op, Pointwise) else Pointwise("identity")
            table = function.tabulate(source, output).view(np.uint8) ^ unsigned_flip(output)
            if not is_identity(table):
                self._add(scores.LookUp, table=table)
            if link.constant is not None:
                self._fill(link, int(output.quantize(link.constant)) + unsigned_flip(output))

    def _fill(self, link: Link, value: float | None) -> None:
        stride, where = self._mask(link, link.inputs[0]), link.place == 2
        self._add(scores.Fill, stride, value=value, where=where, of_bytes=link.is_in_bytes)

    def _mask(self, link: Link, tensor: Tensor) -> int:
        """Makes it an operand, with a query's values adjacent. Gives the step between queries."""
        builder, shape = self._builder, link.output.shape
        added, along = len(shape) - len(tensor.shape), len(shape) - 1 - link.is_transposed
        order = [*(axis for axis in range(len(shape)) if axis != along), along]
        if along >= added and surely_equal(tensor.shape[along - added], self._columns):
            view = builder.read(tensor, [axis - added for axis in order if axis >= added])
        else:
            wide = with_side((1,) * added + tensor.shape, along, self._columns)
            view = builder.temporary(replace(tensor, shape=wide), order)
            builder.copy(builder.views(tensor)[0].broadcast(wide), view)
        mask = Operand(tensor, view.broadcast(shape), shape[:-2], link.first)
        self.masks.append(mask.transposed(link.is_transposed))
        return self.masks[-1].view.strides[-2]


def _is_integer(product: Link) -> bool:
    return isinstance(product.op, MatrixProduct) and product.op.requantization is not None


@per_size
def _chained(isa: InstructionSet, stages: list[_Stage]) -> scores.Stage:
    following = None
    for make, mask_stride in reversed(stages):
        following = make(isa, following, mask_stride)
    assert following is not None
    return following
