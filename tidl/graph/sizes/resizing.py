"""Derives a network at other input sizes, with the very same weights."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial, reduce
from typing import Any, cast

import numpy as np

from tidl.graph.errors import TidlError, require
from tidl.graph.fixed_point import Requantization
from tidl.graph.network import Layer, Network, check_operation
from tidl.graph.ops import Operation, Reduce, UserDefined
from tidl.graph.ops.base import output_shapes
from tidl.graph.passes.constants import ConstantFolder
from tidl.graph.passes.integer_rules import recounted_mean
from tidl.graph.shapes import with_side
from tidl.graph.sizes.formula import (
    Formula,
    Guard,
    OpenSide,
    is_open,
    mapped,
    missing_parts,
    open_side,
)
from tidl.graph.sizes.tape import Side, is_fixed, per_size
from tidl.graph.sizes.tracing import RELATIONS, larger, smaller
from tidl.graph.tensor import Array, Shape, Tensor

_ON_INTEGERS: dict[str, Callable[[list[int]], int]] = {
    "sum": sum,
    "product": math.prod,
    "unexpanded": math.prod,
    "floor_divide": lambda pair: pair[0] // pair[1],
    "minimum": partial(reduce, smaller),
    "maximum": partial(reduce, larger),
}


class Resizer:
    def __init__(self, network: Network) -> None:
        self._network = network
        self._open_ops = {layer.op for layer in network.layers if is_open(layer.op)}
        by_form: dict[tuple[object, ...], list[Tensor]] = {}
        for tensor in network.tensors.values():
            key = tuple([x.formula.digest if type(x) is OpenSide else x for x in tensor.shape])
            by_form.setdefault(key, []).append(tensor)
        self._alike = list(by_form.values())
        self._axes = [(x.name, y) for x in network.inputs for y in x.shape if type(y) is OpenSide]

    def sizes(self, input_shapes: Mapping[str, Sequence[int]]) -> list[int]:
        """The open axes' sizes, in order. Inputs that are not named keep their shapes."""
        names, sizes = self._network.input_names, []
        for name in input_shapes:
            require(name in names, f"{name!r} is not among {names}")
        for tensor in self._network.inputs:
            shape = tuple(map(int, input_shapes.get(tensor.name, tensor.shape)))
            require_open_axes(tensor, shape, shape)
            sizes += [new for old, new in zip(tensor.shape, shape, strict=True) if is_open(old)]
        return sizes

    def at(self, input_shapes: Mapping[str, Sequence[int]]) -> Network:
        """A refusal names the axes at fault."""
        first, wanted = self.sizes({}), self.sizes(input_shapes)
        changed = [at for at, size in enumerate(wanted) if size != first[at]]
        if not changed:
            return self._network
        try:
            return self.derive(wanted)
        except TidlError as error:
            # An axis is at fault if putting it back helps, or else if changing it alone fails.
            guilty = (
                [at for at in changed if self._takes(with_side(tuple(wanted), at, first[at]))]
                or [
                    at for at in changed if not self._takes(with_side(tuple(first), at, wanted[at]))
                ]
                or changed
            )
            blamed = " and ".join(
                f"{wanted[at]} on axis {side.formula.name!r} of {name!r}"
                for at, (name, side) in enumerate(self._axes)
                if at in guilty
            )
            raise TidlError(f"the model cannot take {blamed}: {error}") from None

    def _takes(self, sizes: Sequence[int]) -> bool:
        try:
            self.derive(sizes)
        except TidlError:
            return False
        return True

    def derive(self, sizes: Sequence[int]) -> Network:
        """If the sizes are a tape's, so are the result's, and all its checks go on that tape."""
        axes = {side.formula: size for (_, side), size in zip(self._axes, sizes, strict=True)}
        require(len(axes) == len(sizes), "two of the inputs' axes have one formula")
        require(all(size >= 1 for size in sizes), "every side must be at least 1")
        network, values = self._network, Values(axes)
        # The order gives the best reason: past a value that was not followed, shapes mean nothing.
        for guard in network.guards:
            if guard.relation == "is":
                values.check(guard)
        tensors = dict(network.tensors)
        for alike in self._alike:
            old = alike[0]
            shape = tuple([values.side(x) if type(x) is OpenSide else x for x in old.shape])
            if any(map(operator.is_not, shape, old.shape)):
                new = replace(old, shape=shape)
                tensors.update({tensor.name: tensor.shaped_like(new) for tensor in alike})
        for guard in network.guards:
            if guard.relation != "is":
                values.check(guard)
        layers = tuple([self._layer(layer, values, tensors) for layer in network.layers])
        computed = {name: values.array(recipe) for name, recipe in network.recipes.items()}
        return replace(
            network, tensors=tensors, layers=layers, constants={**network.constants, **computed}
        ).within_limits()

    def _layer(self, layer: Layer, values: Values, tensors: Mapping[str, Tensor]) -> Layer:
        op, before = layer.op, self._network.tensors
        if op in self._open_ops:
            op = mapped(op, values.side)
        elif isinstance(op, UserDefined):
            require(
                not op.shapes or all(tensors[x].shape == before[x].shape for x in layer.inputs),
                f"the user-defined layer {layer.name!r} was given its output shapes for one size; "
                "load the model with a function in udl_shapes= that works them out",
            )
        elif isinstance(op, Reduce) and op.requantization is not None:
            source, output = tensors[layer.inputs[0]], tensors[layer.outputs[0]]
            count = op.count(before[source.name])
            if not is_fixed(op.count(source)) or op.count(source) != count:
                op = replace(op, requantization=_recounted(op, count, source, output))
        return layer if op is layer.op else replace(layer, op=op)


@per_size
def _recounted(op: Reduce, count: int, source: Tensor, output: Tensor) -> Requantization | None:
    return (op if op.count(source) == count else recounted_mean(op, source, output)).requantization


def require_open_axes(tensor: Tensor, shape: Shape, given: Shape) -> None:
    """Refuse a shape that differs from an input's on a fixed axis. The user wrote it as `given`."""
    fits = len(shape) == len(tensor.shape) and all(
        side == size or (isinstance(side, OpenSide) and side.formula.function == "axis")
        for side, size in zip(tensor.shape, shape, strict=True)
    )
    if not fits:
        sides = (x.formula if isinstance(x, OpenSide) else x for x in tensor.shape)
        raise TidlError(f"input {tensor.name!r} must have shape {tuple(sides)}, not {given}")


class Values:
    """Formulas at one size. They may come from a file, so nothing about them is trusted."""

    def __init__(self, sizes: Mapping[Formula, int]) -> None:
        self._known: dict[Formula, Any] = dict(sizes)
        self._sides: dict[bytes, int] = {}
        # It counts what it has folded, so each size has its own.
        self._folder = per_size(lambda *_: ConstantFolder({}, {}))(*sizes.values())

    def side(self, old: OpenSide) -> int:
        formula = old.formula
        if (side := self._sides.get(formula.digest)) is None:
            side = self.integer(formula)
            side = self._sides[formula.digest] = (
                open_side(side, formula) if is_fixed(side) else side
            )
        return old if type(side) is OpenSide and side == old else side

    def integer(self, formula: Formula) -> int:
        value = self._value(formula)
        require(isinstance(value, int | Side), "the formula of a side gives no number")
        return cast(int, value)

    def array(self, formula: Formula) -> Array:
        return per_size(np.asarray)(self._value(formula))

    def check(self, guard: Guard) -> None:
        require(guard.relation in RELATIONS, f"a guard has the relation {guard.relation!r}")
        value = self.array if guard.relation == "is" else self.integer
        left, right = value(guard.left), value(guard.right)
        relation = RELATIONS[guard.relation]
        if (per_size(relation) if guard.relation == "is" else relation)(left, right):
            return
        if guard.relation == "is":
            raise TidlError(
                f"tidl cannot follow how {guard.place} depends on {guard.left}; "
                "to run this size, load the original model with it in input_shapes="
            )
        raise TidlError(
            f"{guard.place} needs {guard.left} {guard.relation} {guard.right}, "
            f"but they are {left} and {right}"
        )

    def _value(self, formula: Formula) -> Any:
        if formula not in self._known:
            for part in missing_parts(formula, self._known):
                try:
                    self._known[part] = self._apply(part, [self._known[x] for x in part.operands])
                except (
                    TypeError,
                    ValueError,
                    LookupError,
                    ArithmeticError,
                    AttributeError,
                ) as error:
                    raise TidlError(f"{part} has no value ({error})") from None
        return self._known[formula]

    def _apply(self, formula: Formula, operands: list[Any]) -> Any:
        if formula.function in _ON_INTEGERS:
            numbers: list[Any] = [x if type(x) is Side else int.__index__(x) for x in operands]
            value = _ON_INTEGERS[formula.function](numbers)
            require(-(2**63) < value < 2**63, "a size that the model computes passes 64 bits")
            return value
        if formula.is_number and not operands:
            return formula.number
        op = formula.op and mapped(formula.op, self.side)
        folder = self._folder if formula.function in ("range", "layer") else None
        return per_size(partial(_computed, formula))(op, operands, folder)


def _computed(formula: Formula, op: Operation | None, operands: list[Any], folder: Any) -> Any:
    match formula.function, operands:
        case "array", [] if formula.array is not None:
            return formula.array
        case "scaled", [side]:
            return int(np.float32(side) * np.asarray(formula.array, np.float32))
        case "element", [array]:
            return int(array.flat[formula.number])
        case "length", [array]:
            return len(array)
        case "list", _ if formula.array is not None:
            values = np.array(list(map(int.__index__, operands)), np.int64)
            return values.astype(formula.array.dtype).reshape(formula.array.shape)
        case "range", [start, limit, step]:
            return folder.range(start, limit, step)
        case "layer", _ if op is not None:
            return _folded(formula, op, operands, folder)
    raise ValueError(f"{formula.function!r} of {len(operands)} operands is unknown")


def _folded(
    formula: Formula, op: Operation, operands: list[Array], folder: ConstantFolder
) -> Array:
    read, written = formula.encodings[: len(operands)], formula.encodings[len(operands) :]
    pairs = list(zip(operands, read, strict=True))
    require(all(x.dtype == y.dtype for x, y in pairs), "a formula's operands have other types")
    inputs = [Tensor(f"operand {at}", x.shape, *y) for at, (x, y) in enumerate(pairs)]
    shapes = output_shapes(op, inputs, len(written))
    outputs = [Tensor("constant", x, *y) for x, y in zip(shapes, written, strict=True)]
    check_operation(op, inputs, outputs, shapes)
    return folder.compute(op, operands, inputs, outputs)[formula.number]
