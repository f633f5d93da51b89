"""The graph: layers in running order, joined by named tensors."""

from __future__ import annotations

from bisect import bisect
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from types import MappingProxyType
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from tidl.graph.board import Board
from tidl.graph.calibration import Calibration
from tidl.graph.cost import layer_work
from tidl.graph.errors import TidlError, require
from tidl.graph.limits import MAX_FRAME_WORK, MAX_NETWORK_BYTES, MAX_OPERANDS
from tidl.graph.ops import Cast, Elementwise, Operation, Pointwise, Weighted
from tidl.graph.ops.base import Shapes, Tensors, output_shapes, require_shape
from tidl.graph.recipe import Postprocessing, Preprocessing
from tidl.graph.sizes.formula import Formula, Guard, OpenSide
from tidl.graph.sizes.tape import per_size, recording
from tidl.graph.tensor import Array, Tensor

# Every pass makes a new network, mostly of the same operations on the same tensors.
_Checked = tuple[Tensors, Tensors, int]
_CHECKED: WeakKeyDictionary[Operation, _Checked] = WeakKeyDictionary()
_BLIND_TO_SHAPES = (Weighted, Elementwise, Pointwise)


@dataclass(frozen=True, eq=False)
class Layer:
    """One operation on named tensors, after loading has fused and folded the file's operators.

    A later release may find other layers in the same ONNX or TFLite file.
    """

    name: str
    """Unique in the network."""
    op: Operation
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    index: int | None = None
    """TI's layer index, if it comes from a TI record. One record can give several layers."""

    @property
    def kind(self) -> str:
        """The operation, such as "convolution", "dense" or "max_pool"."""
        return self.op.kind


@dataclass(frozen=True, eq=False, repr=False)
class Network:
    """An immutable model, from `load`, `quantize` or a function that edits one.

    It can be shared between threads, and pickled for a process that runs the same tidl.
    `dataclasses.replace` gives a copy with other `labels`, `preprocessing` or `postprocessing`.
    """

    tensors: Mapping[str, Tensor]
    """Every tensor, by name."""
    layers: tuple[Layer, ...]
    """In running order."""
    input_names: tuple[str, ...]
    output_names: tuple[str, ...]
    constants: Mapping[str, Array] = field(default_factory=dict)
    """Stored values of the tensors that are neither inputs nor computed."""
    labels: tuple[str, ...] = ()
    """Class names, if the model has any."""
    preprocessing: Preprocessing | None = None
    calibration: Calibration | None = None
    """What the quantizer saw and reached."""
    board: Board | None = None
    recipes: Mapping[str, Formula] = field(default_factory=dict)
    """For the constants that depend on an open axis. `graph/sizes` explains these two fields."""
    guards: tuple[Guard, ...] = ()
    postprocessing: Postprocessing | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "tensors", MappingProxyType(dict(self.tensors)))
        object.__setattr__(self, "constants", MappingProxyType(dict(self.constants)))
        recipes = {name: x for name, x in self.recipes.items() if name in self.constants}
        object.__setattr__(self, "recipes", MappingProxyType(recipes))
        require(bool(self.input_names), "the network has no inputs")
        require(bool(self.output_names), "the network has no outputs")
        self._check_wiring()
        for name, value in self.constants.items():
            _check_constant(value, self.tensors[name])
        for record in self.calibration.tensors if self.calibration else ():
            if record.minima.flags.writeable:
                _freeze(record)
        vars(self)["_work"] = _total(list(map(self._check_layer, self.layers)))

    def __reduce__(self) -> tuple[Any, ...]:
        """Unpickling goes through the constructor, so the copy is checked and read-only too."""
        values = (getattr(self, entry.name) for entry in fields(self))
        return Network, tuple(dict(x) if isinstance(x, Mapping) else x for x in values)

    def _check_layer(self, layer: Layer) -> int:
        try:
            return check_operation(layer.op, self.inputs_of(layer), self.outputs_of(layer))
        except TidlError as error:
            raise TidlError(f"layer {layer.name!r} ({layer.kind}): {error}") from None

    def within_limits(self) -> Network:
        """Itself. Only finished networks are asked: passes fuse most of a literal one away."""
        size, work = _total([x.nbytes for x in self.tensors.values()]), vars(self)["_work"]
        size = size if size <= MAX_NETWORK_BYTES else self._most_live_bytes()
        require(
            size <= MAX_NETWORK_BYTES,
            f"its tensors take {size:,} bytes at once; the limit is {MAX_NETWORK_BYTES:,}",
        )
        require(
            work <= MAX_FRAME_WORK,
            f"a frame takes {work:,} operations; the limit is {MAX_FRAME_WORK:,}",
        )
        return self

    def _most_live_bytes(self) -> int:
        """A computed tensor that is no output lives until its last reader has run."""
        most = live = sum(self.tensors[x].nbytes for x in (*self.input_names, *self.constants))
        for layer in self.layers:
            live += sum(tensor.nbytes for tensor in self.outputs_of(layer))
            most = max(most, live)
            for name in set(layer.inputs) - self.output_set:
                if name in self.producers and self.consumers[name][-1] is layer:
                    live -= self.tensors[name].nbytes
        return most

    def _check_wiring(self) -> None:
        known: set[str] = set()
        layer_names: set[str] = set()

        def define(names: Iterable[str]) -> None:
            for name in names:
                if name not in self.tensors or self.tensors[name].name != name:
                    raise TidlError(f"no tensor is named {name!r}")
                if name in known:
                    raise TidlError(f"tensor {name!r} has two sources")
                known.add(name)

        define((*self.input_names, *self.constants))
        for layer in self.layers:
            if layer.name in layer_names:
                raise TidlError(f"two layers are named {layer.name!r}")
            layer_names.add(layer.name)
            if self.board is not None and layer.index is not None:
                require(
                    0 <= layer.index < len(self.board.layers),
                    f"layer {layer.name!r} points at record {layer.index}, which the board lacks",
                )
            for name in layer.inputs:
                if name not in known:
                    raise TidlError(f"layer {layer.name!r} reads {name!r} before it is computed")
            define(layer.outputs)
        for name in self.output_names:
            require(name in known, f"no layer computes the output {name!r}")

    def __repr__(self) -> str:
        sides = (
            ", ".join(f"{tensor.name}: {tensor.dtype}{list(tensor.shape)}" for tensor in tensors)
            for tensors in (self.inputs, self.outputs)
        )
        return f"<Network of {len(self.layers)} layers: {' -> '.join(sides)}>"

    @property
    def inputs(self) -> tuple[Tensor, ...]:
        """In the order of a frame's arrays."""
        return tuple(self.tensors[name] for name in self.input_names)

    @property
    def outputs(self) -> tuple[Tensor, ...]:
        """In the order of a result's arrays."""
        return tuple(self.tensors[name] for name in self.output_names)

    @property
    def open_axes(self) -> dict[str, dict[int, str]]:
        """For each input that has any, the names of the axes that take other sizes, by position."""
        found: dict[str, dict[int, str]] = {}
        for tensor in self.inputs:
            for axis, side in enumerate(tensor.shape):
                if isinstance(side, OpenSide) and side.formula.function == "axis":
                    found.setdefault(tensor.name, {})[axis] = side.formula.name
        return found

    def resized(self, input_shapes: Mapping[str, Sequence[int]]) -> Network:
        """The same network, with the same weights, at other sizes on its open axes."""
        from tidl.graph.sizes.resizing import Resizer

        return Resizer(self).at(input_shapes)

    @cached_property
    def fixed(self) -> Mapping[str, Array]:
        """The constants that are the same at every size, on whose values a pass may build."""
        return {name: x for name, x in self.constants.items() if name not in self.recipes}

    def inputs_of(self, layer: Layer) -> list[Tensor]:
        return [self.tensors[name] for name in layer.inputs]

    def outputs_of(self, layer: Layer) -> list[Tensor]:
        return [self.tensors[name] for name in layer.outputs]

    @cached_property
    def output_set(self) -> frozenset[str]:
        return frozenset(self.output_names)

    @cached_property
    def producers(self) -> Mapping[str, Layer]:
        return {name: layer for layer in self.layers for name in layer.outputs}

    @cached_property
    def consumers(self) -> Mapping[str, Sequence[Layer]]:
        """For every tensor, the layers that read it, each once."""
        readers: dict[str, list[Layer]] = {name: [] for name in self.tensors}
        for layer in self.layers:
            for name in dict.fromkeys(layer.inputs):
                readers[name].append(layer)
        return readers

    def only_consumer(self, name: str) -> Layer | None:
        """The one layer that reads a tensor which is not also an output."""
        readers = self.consumers[name]
        return readers[0] if len(readers) == 1 and name not in self.output_set else None

    def rebuilt(
        self,
        layers: Iterable[Layer],
        tensors: Iterable[Tensor] = (),
        constants: Mapping[str, Array] | None = None,
        *,
        input_names: Sequence[str] | None = None,
        output_names: Sequence[str] | None = None,
        recipes: Mapping[str, Formula] | None = None,
    ) -> Network:
        """A copy with these layers, and these tensors added or replaced. Unused tensors go."""
        layers = tuple(layers)
        inputs = self.input_names if input_names is None else tuple(input_names)
        outputs = self.output_names if output_names is None else tuple(output_names)
        used = {*inputs, *outputs}.union(*(layer.inputs + layer.outputs for layer in layers))
        all_tensors = {**self.tensors, **{tensor.name: tensor for tensor in tensors}}
        all_constants = {**self.constants, **(constants or {})}
        same_graph = (layers, inputs, outputs) == (self.layers, self.input_names, self.output_names)
        if (
            same_graph
            and not constants
            and all_tensors == self.tensors
            and used == set(all_tensors)
        ):
            return self
        return replace(
            self,
            layers=layers,
            input_names=inputs,
            output_names=outputs,
            tensors={name: tensor for name, tensor in all_tensors.items() if name in used},
            constants={name: value for name, value in all_constants.items() if name in used},
            recipes={**self.recipes, **(recipes or {})},
        )


@per_size
def _total(numbers: Sequence[int]) -> int:
    return sum(numbers)


@per_size
def _check_constant(value: Array, tensor: Tensor) -> None:
    if (value.shape, value.dtype) != (tensor.shape, tensor.dtype):
        raise TidlError(
            f"constant {tensor.name!r} is {value.dtype} {value.shape}, "
            f"but its tensor is {tensor.dtype} {tensor.shape}"
        )
    value.flags.writeable = False


def require_network(given: object) -> None:
    """For public functions, which are often handed the model's path by mistake."""
    if not isinstance(given, Network):
        raise TypeError(f"expected a Network, as tidl.load gives, not {type(given).__name__}")


def check_operation(op: Operation, inputs: Tensors, outputs: Tensors, shapes: Shapes = ()) -> int:
    """Check that the tensors fit, make the operation's arrays read-only, and count its work.

    `shapes` spares a caller that has just inferred them a second inference.
    """
    checked = tape.notes if (tape := recording.get()) else _CHECKED
    known = checked.get(op)
    if known is not None and known[:2] == (inputs, outputs):
        return known[2]
    known = known or _CHECKED.get(op)
    if known is not None and _is_resized(op, known, inputs, outputs):
        work = layer_work(op, inputs, outputs)
        checked[op] = (list(inputs), list(outputs), work)
        return work
    count = max(len(inputs), len(outputs))
    require(count <= MAX_OPERANDS, f"it has {count:,} operands; the limit is {MAX_OPERANDS:,}")
    shapes = shapes or output_shapes(op, inputs, len(outputs))
    for output, shape in zip(outputs, shapes, strict=True):
        require_shape(output, shape)
    for tensor in () if isinstance(op, Cast) else (*inputs, *outputs):
        if tensor.dtype.itemsize == 2:
            raise TidlError(f"tensor {tensor.name!r} is {tensor.dtype}, which only a cast takes")
    op.check(inputs, outputs)
    _freeze(op)
    work = layer_work(op, inputs, outputs)
    checked[op] = (list(inputs), list(outputs), work)
    return work


def _is_resized(op: Operation, known: _Checked, inputs: Tensors, outputs: Tensors) -> bool:
    """Whether only shapes have changed, and still fit, for a kind whose `check` reads none."""
    if not isinstance(op, _BLIND_TO_SHAPES) or len(known[0]) != len(inputs) or len(outputs) != 1:
        return False
    for old, new in zip((*known[0], *known[1]), (*inputs, *outputs), strict=True):
        if (old.dtype, old.scale, old.zero_point) != (new.dtype, new.scale, new.zero_point):
            return False
    return op.infer(inputs)[0] == outputs[0].shape


def _freeze(value: Any) -> None:
    if isinstance(value, np.ndarray):
        value.flags.writeable = False
    elif isinstance(value, tuple) or hasattr(value, "__dataclass_fields__"):
        for part in value if isinstance(value, tuple) else vars(value).values():
            if part is not None and not isinstance(part, (int, float, str)):
                _freeze(part)


def unused_name(wanted: str, taken: set[str]) -> str:
    """`wanted`, or else it with a number. The name is added to `taken`."""

    def is_free(number: int) -> bool:
        return f"{wanted}_{number}" not in taken

    name, free = wanted, 2
    if wanted in taken:
        # Thousands may want one name, so numbers are not tried one by one.
        while not is_free(free):
            free *= 2
        name = f"{wanted}_{bisect(range(free), False, free // 2 + 1, key=is_free)}"
    taken.add(name)
    return name
