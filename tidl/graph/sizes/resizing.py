"""Derives a network at other input sizes, with the very same weights."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from tidl.graph.errors import TidlError, require
from tidl.graph.network import Layer, Network, check_operation
from tidl.graph.ops import Operation, Reduce, UserDefined, Weighted
from tidl.graph.ops.base import output_shapes
from tidl.graph.passes.constants import ConstantFolder
from tidl.graph.passes.integer_rules import recounted_mean
from tidl.graph.sizes.formula import (
    Formula,
    Guard,
    OpenSide,
    formulas_in,
    mapped,
    missing_parts,
    open_side,
)
from tidl.graph.sizes.tracing import RELATIONS
from tidl.graph.tensor import Array, Shape, Tensor

_ON_INTEGERS: dict[str, Callable[[list[int]], int]] = {
    "sum": sum,
    "product": math.prod,
    "unexpanded": math.prod,
    "floor_divide": lambda pair: pair[0] // pair[1],
    "minimum": min,
    "maximum": max,
}


class Resizer:
    def __init__(self, network: Network) -> None:
        self._network = network
        self._open_ops = {x.op: found for x in network.layers if (found := formulas_in(x.op))}
        by_form: dict[tuple[object, ...], list[Tensor]] = {}
        for tensor in network.tensors.values():
            key = tuple([x.formula.digest if type(x) is OpenSide else x for x in tensor.shape])
            by_form.setdefault(key, []).append(tensor)
        self._alike = list(by_form.values())
        # Packed weights are kept by operation, and SAME padding has only a few forms.
        self._variants: dict[tuple[Operation, Shape], Operation] = {}

    def at(self, input_shapes: Mapping[str, Sequence[int]]) -> Network:
        """Inputs that are not named keep their shapes. A refusal names the axes at fault."""
        network = self._network
        first: dict[Formula, int] = {}
        wanted: dict[Formula, int] = {}
        titles: dict[Formula, str] = {}
        for name in input_shapes:
            require(name in network.input_names, f"{name!r} is not among {network.input_names}")
        for tensor in network.inputs:
            shape = tuple(map(int, input_shapes.get(tensor.name, tensor.shape)))
            require_open_axes(tensor, shape, shape)
            for side, size in zip(tensor.shape, shape, strict=True):
                if isinstance(side, OpenSide):
                    require(side.formula not in first, "two of the inputs' axes have one formula")
                    first[side.formula], wanted[side.formula] = int(side), size
                    titles[side.formula] = (
                        f"{size} on axis {side.formula.name!r} of {tensor.name!r}"
                    )
        changed = [axis for axis in wanted if wanted[axis] != first[axis]]
        if not changed:
            return network
        try:
            return self._derive(wanted)
        except TidlError as error:
            # An axis is at fault if putting it back helps, or else if changing it alone fails.
            guilty = (
                [x for x in changed if self._takes(wanted | {x: first[x]})]
                or [x for x in changed if not self._takes(first | {x: wanted[x]})]
                or changed
            )
            blamed = " and ".join(titles[axis] for axis in guilty)
            raise TidlError(f"the model cannot take {blamed}: {error}") from None

    def _takes(self, sizes: Mapping[Formula, int]) -> bool:
        try:
            self._derive(sizes)
        except TidlError:
            return False
        return True

    def _derive(self, sizes: Mapping[Formula, int]) -> Network:
        network, values = self._network, Values(sizes)
        require(min(sizes.values()) >= 1, "every side must be at least 1")
        # The order gives the best reason: past a value that was not followed, shapes mean nothing.
        for guard in network.guards:
            if guard.relation == "is":
                values.check(guard)
        tensors = dict(network.tensors)
        for alike in self._alike:
            old = alike[0]
            shape = tuple([values.side(x) if type(x) is OpenSide else x for x in old.shape])
            if shape != old.shape:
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
            op = mapped(op, lambda x: x if values.side(x) == x else values.side(x))
            if isinstance(op, Weighted) and op is not layer.op:
                numbers = tuple(map(values.integer, self._open_ops[layer.op]))
                op = self._variants.setdefault((layer.op, numbers), op)
        elif isinstance(op, UserDefined):
            require(
                not op.shapes or all(tensors[name] is before[name] for name in layer.inputs),
                f"the user-defined layer {layer.name!r} was given its output shapes for one size; "
                "load the model with a function in udl_shapes= that works them out",
            )
        elif isinstance(op, Reduce):
            source = tensors[layer.inputs[0]]
            if op.count(source) != op.count(before[source.name]):
                op = recounted_mean(op, source, tensors[layer.outputs[0]])
        return layer if op is layer.op else replace(layer, op=op)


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
        self._folder = ConstantFolder({}, {})

    def side(self, old: OpenSide) -> int:
        formula = old.formula
        if (side := self._sides.get(formula.digest)) is None:
            side = self._sides[formula.digest] = open_side(self.integer(formula), formula)
        return side

    def integer(self, formula: Formula) -> int:
        value = self._value(formula)
        require(isinstance(value, int), "the formula of a side gives no number")
        return int(value)

    def array(self, formula: Formula) -> Array:
        return np.asarray(self._value(formula))

    def check(self, guard: Guard) -> None:
        require(guard.relation in RELATIONS, f"a guard has the relation {guard.relation!r}")
        value = self.array if guard.relation == "is" else self.integer
        left, right = value(guard.left), value(guard.right)
        if RELATIONS[guard.relation](left, right):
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
            value = _ON_INTEGERS[formula.function](list(map(int.__index__, operands)))
            require(abs(value) < 2**63, "a size that the model computes passes 64 bits")
            return value
        match formula.function, operands:
            case "number", []:
                return formula.number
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
                return self._folder.range(start, limit, step)
            case "layer", _ if formula.op is not None:
                return self._compute(formula, mapped(formula.op, self.side), operands)
        raise ValueError(f"{formula.function!r} of {len(operands)} operands is unknown")

    def _compute(self, formula: Formula, op: Operation, operands: list[Array]) -> Array:
        read, written = formula.encodings[: len(operands)], formula.encodings[len(operands) :]
        pairs = list(zip(operands, read, strict=True))
        require(all(x.dtype == y.dtype for x, y in pairs), "a formula's operands have other types")
        inputs = [Tensor(f"operand {at}", x.shape, *y) for at, (x, y) in enumerate(pairs)]
        shapes = output_shapes(op, inputs, len(written))
        outputs = [Tensor("constant", x, *y) for x, y in zip(shapes, written, strict=True)]
        check_operation(op, inputs, outputs, shapes)
        return self._folder.compute(op, operands, inputs, outputs)[formula.number]
