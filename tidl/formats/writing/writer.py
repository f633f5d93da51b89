"""The base of both writers. What a format lacks, it spells out in layers that the format has."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike

from tidl.formats.writing.rules import is_on_real_values, term_operation
from tidl.graph import ops
from tidl.graph.errors import TidlError
from tidl.graph.fixed_point import Requantization
from tidl.graph.network import Layer, Network, unused_name
from tidl.graph.ops.base import Tensors
from tidl.graph.ops.sampling import Samples
from tidl.graph.ops.window import from_planar, image_axes, image_shape
from tidl.graph.shapes import along
from tidl.graph.tensor import BOOLEANS, FLOAT32, FLOATS, INT8, INT32, Array, Encoding, Shape, Tensor

COMPARISONS = ("equal", "not_equal", "greater", "greater_equal", "less", "less_equal")
LOGIC = ("and", "or", "xor")
_NAMES_PER_PROBLEM = 8
# Two rules for a resize are the same if they place its samples within this share of a pixel.
_SAME_PLACE = 2e-3


def listed(names: Sequence[str]) -> str:
    more = len(names) - _NAMES_PER_PROBLEM
    return ", ".join(map(repr, names[:_NAMES_PER_PROBLEM])) + f" and {more} more" * (more > 0)


class Writer(ABC):
    """A subclass has `write_KIND(op, inputs, outputs)` for each kind of layer that it can say.

    It is given a network that is restated, in its own layout and with its own type of bytes.
    """

    format: ClassVar[str]

    def __init__(self, network: Network, original: Network | None = None) -> None:
        """Messages give the `original` network's names, which are those that the user knows."""
        self.network, self._original = network, original or network
        self.constants = dict(network.fixed)
        self.layer: Layer | None = None
        self._taken = {*network.tensors, *(layer.name for layer in network.layers)}
        self._notes: dict[str, dict[str, None]] = {}

    @abstractmethod
    def serialize(self, metadata: Mapping[str, str]) -> bytes:
        """The file's content. It is called once."""

    def write_layers(self) -> None:
        """Goes on past a refused layer, so that one error can name everything in the way."""
        problems: dict[tuple[str, str], list[str]] = {}
        for layer in self.network.layers:
            self.layer = layer
            try:
                self.write(layer.op, self.network.inputs_of(layer), self.network.outputs_of(layer))
            except TidlError as error:
                problems.setdefault((layer.kind, str(error)), []).append(layer.name)
        if problems:
            lines = (
                f"\n  {kind} {', '.join(map(repr, names))}: {problem}"
                for (kind, problem), names in problems.items()
            )
            raise TidlError(f"{self.format} cannot say these layers:{''.join(lines)}")

    def note(self, doubt: str) -> None:
        """The user is to be warned of this for the present layer."""
        self._notes.setdefault(doubt, {})[self.layer.name if self.layer else ""] = None

    def doubts(self) -> list[str]:
        return [f"{doubt}: {listed(list(names))}" for doubt, names in self._notes.items()]

    def write(self, op: ops.Operation, inputs: Tensors, outputs: Tensors) -> None:
        method = getattr(self, f"write_{op.kind}", None)
        if method is None:
            raise self.lacking("such operator")
        if not is_on_real_values(op, inputs, outputs):
            raise self.lacking("form for this layer's integer arithmetic")
        method(op, inputs, outputs)

    def lacking(self, what: str) -> TidlError:
        own = (x for x in self._original.layers if self.layer and x.name == self.layer.name)
        cut = [name for x in own for name in x.inputs if name not in self._original.constants]
        return TidlError(f"it has no {what}; load the model cut before it, with outputs={cut}")

    def fresh(self, part: str) -> str:
        return unused_name(f"{self.layer.name}/{part}" if self.layer else part, self._taken)

    def emit(self, op: ops.Operation, inputs: Tensors, encoding: Encoding | None = None) -> Tensor:
        """Writes a further layer, by default in its first input's encoding."""
        result = Tensor(self.fresh(op.kind), op.infer(inputs)[0], *(encoding or inputs[0].encoding))
        self.write(op, inputs, [result])
        return result

    def literal(self, value: ArrayLike, scale: float | None = None, zero_point: int = 0) -> Tensor:
        array = np.asarray(value)
        array = array.astype(np.float32) if array.dtype == np.float64 else array
        tensor = Tensor(self.fresh("constant"), array.shape, array.dtype, scale, zero_point)
        self.constants[tensor.name] = array
        return tensor

    def converted(self, tensor: Tensor, encoding: Encoding) -> Tensor:
        if tensor.encoding == encoding:
            return tensor
        if tensor.name not in self.constants:
            return self.emit(ops.Pointwise("identity"), [tensor], encoding)
        real = tensor.dequantize(self.constants[tensor.name])
        return self.literal(Tensor("", (), *encoding).quantize(real), *encoding[1:])

    def apply(self, function: str, source: Tensor, *parameters: float) -> Tensor:
        return self.emit(ops.Pointwise(function, parameters), [source])

    def combine(self, function: str, *operands: Tensor | float | Array) -> Tensor:
        inputs = [x if isinstance(x, Tensor) else self.literal(x) for x in operands]
        return self.emit(ops.Elementwise(function), inputs)

    def where_negative(self, x: Tensor, chosen: Tensor, otherwise: Tensor) -> Tensor:
        is_negative = self.emit(ops.Elementwise("less"), [x, self.literal(0.0)], BOOLEANS)
        return self.emit(ops.Select(), [is_negative, chosen, otherwise], FLOATS)

    def finish(self, value: Tensor, output: Tensor) -> None:
        """Makes the last tensor of a spelling the layer's output."""
        self.write(ops.Pointwise("identity"), [value], [output])

    def spell_function(self, op: ops.Pointwise, source: Tensor, output: Tensor) -> None:
        if op.function not in _SPELLINGS:
            raise self.lacking(f"function {op.function}")
        real = self.converted(source, FLOATS)
        self.finish(_SPELLINGS[op.function](self, real, *op.parameters), output)

    def spell_formula(self, op: ops.Pointwise, source: Tensor, output: Tensor) -> None:
        known = [source]
        for term in op.formula:
            if term.function == "constant":
                value = Tensor("", (), *term.encoding).quantize(term.parameters[0])
                known.append(self.literal(value, *term.encoding[1:]))
            else:
                operands = [known[at] for at in term.operands]
                known.append(self.emit(term_operation(term), operands, term.encoding))
        self.finish(known[-1], output)

    def look_up(self, table: Array, source: Tensor, output: Tensor) -> None:
        stored = self.emit(ops.Cast(), [source], Encoding(INT32))
        index = self.combine("subtract", stored, np.array(source.limits[0], INT32))
        self.gather(self.literal(table, output.scale, output.zero_point), index, 0, output)

    def gather(self, source: Tensor, indices: Tensor, axis: int, output: Tensor) -> None:
        """No index is negative."""
        self.write(ops.Gather(axis), [source, indices], [output])

    def take(self, source: Tensor, positions: Array, axis: int) -> Tensor:
        self.relies_on(source.shape[axis])
        return self.emit(ops.Gather(axis), [source, self.literal(positions.astype(INT32))])

    def relies_on(self, *sides: object) -> None:  # noqa: B027
        """What is being written is right only while these keep their values."""

    def pad_by_taking(self, op: ops.Pad, source: Tensor, output: Tensor) -> None:
        self.relies_on(op)
        mode: Any = op.mode
        for axis, pads in enumerate(op.pads):
            if any(pads):
                source = self.take(source, np.pad(np.arange(source.shape[axis]), pads, mode), axis)
        self.finish(source, output)

    def blend(self, source: Tensor, positions: Array, weights: Array, axis: int) -> Tensor:
        """The weighted sum of each row's positions along an axis."""
        real, rank = self.converted(source, FLOATS), len(source.shape)
        terms = [
            self.combine("multiply", self.take(real, taps, axis), along(shares, axis, rank))
            for taps, shares in zip(positions.T, weights.T, strict=True)
        ]
        return self.combine("add", *terms)

    def write_interpolate(self, op: ops.Interpolate, inputs: Tensors, outputs: Tensors) -> None:
        self.relies_on(op)
        taps = op.taps(inputs[0].shape[op.axis])
        self.finish(self.blend(inputs[0], *taps, op.axis), outputs[0])

    def resize_by_taking(self, op: ops.Resize, source: Tensor, output: Tensor) -> None:
        self.relies_on(op)
        for axis, at in zip(image_axes(op.channels_last)[2:], op.samples(source), strict=True):
            if at.fractions.any():
                shares = np.c_[1 - at.fractions, at.fractions]
                source = self.blend(source, np.c_[at.first, at.second], shares, axis)
            else:
                source = self.take(source, at.first, axis)
        self.finish(source, output)

    def plain_pool(self, op: ops.Pool, source: Tensor, output: Tensor) -> tuple[ops.Window, Tensor]:
        """A window and its input that give the output's size with no `ceil_mode` or `extra`."""
        size, wanted = (image_shape(x, op.channels_last)[2:] for x in (source, output))
        window = op.window
        cuts: list[tuple[int | None, int | None, int]] = [(None, None, 1)] * 4
        pads: Any = list(window.pads)
        for axis, place in enumerate(image_axes(op.channels_last)[2:]):
            if window.output_size(*size)[axis] != wanted[axis]:
                reach = window.reach(axis, wanted[axis]) - pads[axis]
                pads[axis + 2] = max(reach - size[axis], 0)
                if reach < size[axis]:
                    cuts[place] = (None, reach, 1)
        if any(stop for _, stop, _ in cuts):
            source = self.emit(ops.Slice(tuple(cuts)), [source])
        return replace(window, pads=tuple(pads)), source

    def average_by_weights(
        self, op: ops.Pool, window: ops.Window, source: Tensor, divisors: Array, output: Tensor
    ) -> None:
        """As a depthwise layer, and a product that raises the means of the smaller windows."""
        last, most = op.channels_last, divisors.max()
        sums = depthwise(window, last, source, output, 1 / most, 0, output.limits)
        if not np.ptp(divisors):
            self.write(sums, [source], [output])
            return
        factors = self.literal(from_planar((most / divisors)[None, None], last))
        if output.scale:
            step = 1 / max(255 // math.ceil(most / divisors.min()), 1)
            factors = self.converted(factors, Encoding(output.dtype, step, output.limits[0]))
        means = self.emit(sums, [source], output.encoding)
        self.write(ops.Elementwise("multiply"), [means, factors], [output])

    def write_channel_scaling(
        self, op: ops.ChannelScaling, inputs: Tensors, outputs: Tensors
    ) -> None:
        gains, offsets = (along(x, op.axis, len(inputs[0].shape)) for x in (op.gains, op.offsets))
        scaled = self.combine("multiply", self.converted(inputs[0], FLOATS), gains)
        self.finish(self.combine("add", scaled, offsets), outputs[0])

    def write_user_defined(self, op: ops.UserDefined, inputs: Tensors, outputs: Tensors) -> None:
        lack = self.lacking(f"user-defined type {op.type!r}")
        raise TidlError(f"{lack}, or make a pointwise one a table with tidl.tabulate_layers")


def depthwise(
    window: ops.Window,
    channels_last: bool,
    source: Tensor,
    output: Tensor,
    gain: float,
    offset: float,
    bounds: tuple[int, int],
) -> ops.Convolution:
    """`sum(window) * gain + offset` of real values, for each channel."""
    channels = image_shape(source, channels_last)[1]
    weights, bias = np.full((channels, 1, *window.kernel), gain), np.full(channels, offset)
    op = ops.Convolution(
        weights=weights.astype(FLOAT32),
        bias=bias.astype(FLOAT32),
        window=window,
        groups=channels,
        channels_last=channels_last,
    )
    if source.scale is None or output.scale is None:
        return op
    unit = abs(gain) / 127 * source.scale
    return replace(
        op,
        weights=(127 * np.sign(weights)).astype(INT8),
        bias=np.rint(bias / unit).astype(INT32),
        scales=np.full(channels, abs(gain) / 127, FLOAT32),
        requantization=Requantization.float32(unit / output.scale, bounds),
    )


def resize_to(size: Shape, rule: ops.Sampling, channels_last: bool) -> ops.Resize:
    rows, columns = (replace(rule, size=int(side)) for side in size)
    return ops.Resize(rows, columns, channels_last)


def alike_resize(op: ops.Resize, source: Tensor, others: Iterable[ops.Resize]) -> ops.Resize | None:
    """The first that takes the same samples."""

    def places(samples: Samples) -> Array:
        return np.asarray(samples.first + samples.fractions * (samples.second - samples.first))

    wanted = list(map(places, op.samples(source)))
    for other in others:
        pairs = zip(wanted, map(places, other.samples(source)), strict=True)
        if all(a.shape == b.shape and np.abs(a - b).max() <= _SAME_PLACE for a, b in pairs):
            return other
    return None


def _gated(w: Writer, x: Tensor, gate: Tensor) -> Tensor:
    """Half of x, times 1 more than the gate: the order in which onnxruntime knows a GELU."""
    return w.combine("multiply", w.combine("multiply", x, w.combine("add", gate, 1.0)), 0.5)


def _gelu_tanh(w: Writer, x: Tensor) -> Tensor:
    inner = w.combine("add", x, w.combine("multiply", x, x, x, 0.044715))
    return _gated(w, x, w.apply("tanh", w.combine("multiply", inner, math.sqrt(2 / math.pi))))


def _elu(w: Writer, x: Tensor, alpha: float) -> Tensor:
    return w.where_negative(x, w.combine("multiply", w.apply("elu", x, 1.0), alpha), x)


def _softplus(w: Writer, x: Tensor) -> Tensor:
    """In the form that cannot overflow."""
    rest = w.combine("add", w.apply("exp", w.apply("negate", w.apply("abs", x))), 1.0)
    return w.combine("add", w.apply("relu", x), w.apply("log", rest))


def _round_away(w: Writer, x: Tensor, step: float) -> Tensor:
    steps = w.combine("add", w.combine("divide", w.apply("abs", x), float(step)), 0.5)
    return w.combine("multiply", w.apply("floor", steps), w.apply("sign", x), float(step))


def _hard_sigmoid(w: Writer, x: Tensor, alpha: float, beta: float) -> Tensor:
    return w.apply(
        "clip", w.combine("add", w.combine("multiply", x, 1.0 * alpha), 1.0 * beta), 0, 1
    )


_SPELLINGS: dict[str, Callable[..., Tensor]] = {
    "elu": _elu,
    "gelu": lambda w, x: _gated(w, x, w.apply("erf", w.combine("divide", x, math.sqrt(2)))),
    "gelu_tanh": _gelu_tanh,
    "hard_sigmoid": _hard_sigmoid,
    "mish": lambda w, x: w.combine("multiply", x, w.apply("tanh", w.apply("softplus", x))),
    "reciprocal": lambda w, x: w.combine("divide", 1.0, x),
    "round_away": _round_away,
    "rsqrt": lambda w, x: w.apply("reciprocal", w.apply("sqrt", x)),
    "selu": lambda w, x, alpha, gamma: w.combine("multiply", _elu(w, x, 1.0 * alpha), 1.0 * gamma),
    "silu": lambda w, x: w.combine("multiply", x, w.apply("sigmoid", x)),
    "softplus": _softplus,
    "softsign": lambda w, x: w.combine("divide", x, w.combine("add", w.apply("abs", x), 1.0)),
    "square": lambda w, x: w.combine("multiply", x, x),
}
