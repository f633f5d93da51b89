"""Finds attention, so that its scores never leave the cache.

Attention is any chain from one product to another with one softmax on the way, if each link keeps
a query's scores together: scales, masks, conversions, and movements of whole matrices.
TFLite's converter multiplies head by head, so a chain may take only some of a tensor's matrices.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

from tidl.graph.network import Layer, Network
from tidl.graph.ops import (
    Concat,
    Elementwise,
    MatrixProduct,
    Movement,
    Operation,
    Pointwise,
    Reshape,
    Select,
    Softmax,
    Split,
    Transpose,
)
from tidl.graph.ops.base import Arrays, Shapes, Tensors
from tidl.graph.passes.pruning import pruned
from tidl.graph.sizes.tape import per_size, pinned, same_shape, surely_equal
from tidl.graph.tensor import FLOAT32, Array, Tensor

_ARITHMETIC = ("add", "divide", "maximum", "minimum", "multiply", "subtract")
# With a mask to each link, this stays within MOST_OPERANDS of _core/kernels/products.pyx.
_MOST_LINKS = 14
_LONGEST_SPELLING = 32
_LONGEST_BYTE_SUM = 2**31 // 255**2
# Gains within this of 1 are gathered into one, with no fear of overflow.
_MODEST_GAIN = 1e4


@dataclass(frozen=True, eq=False)
class Link:
    op: Operation
    inputs: tuple[Tensor, ...]
    output: Tensor
    place: int
    """Which input holds the scores. The first product has none."""
    is_transposed: bool
    """Whether a query's scores lie down a column of that input, or of the first product."""
    first: int = 0
    """Of the matrices there, the first that the chain takes."""
    constant: float | None = None
    """The one value of the last other input, if it has only one."""
    zeroes_nan: bool = False
    """Whether a softmax gives 0 for NaN, as PyTorch's does for rows that are all masked."""

    @property
    def others(self) -> Tensors:
        return [tensor for at, tensor in enumerate(self.inputs) if at != self.place]

    @property
    def is_in_bytes(self) -> bool:
        numbers = [self.inputs[self.place]] if isinstance(self.op, Select) else self.inputs
        return all(tensor.is_byte for tensor in (*numbers, self.output))

    @property
    def gain(self) -> float | None:
        """What it multiplies floats by, if that is modest and all that it does."""
        if not isinstance(self.op, Elementwise) or self.constant is None:
            return None
        if not self.inputs[self.place].dtype == self.output.dtype == FLOAT32:
            return None
        function, value = self.op.function, self.constant
        if function == "add" and value == 0:
            return 1
        if not 1 / _MODEST_GAIN < value < _MODEST_GAIN:
            return None
        if function == "multiply":
            return value
        return 1 / value if (function, self.place) == ("divide", 0) else None


@dataclass(frozen=True, eq=False)
class Attention(Operation):
    """The links in running order. It exists only in plans."""

    kind = "attention"
    arity, is_variadic = 1, True
    links: tuple[Link, ...]
    gain: float
    """What the first product is multiplied by, in place of its factors."""

    def infer(self, inputs: Tensors) -> Shapes:
        return [self.links[-1].output.shape]

    def macs(self, inputs: Tensors, outputs: Tensors) -> int:
        products = self.links[0], self.links[-1]
        return sum(link.op.macs(link.inputs, [link.output]) for link in products)

    def compute(self, values: Arrays, inputs: Tensors, outputs: Tensors) -> Arrays:
        raise NotImplementedError("only attention that CpuAcc runs is fused")


def fuse_attention(network: Network) -> Network:
    layers = [_as_attention(network, layer) or layer for layer in network.layers]
    if layers == list(network.layers):
        return network
    return pruned(network, layers)


def _as_attention(network: Network, last: Layer) -> Layer | None:
    if not isinstance(last.op, MatrixProduct):
        return None
    inputs, (output,) = tuple(network.inputs_of(last)), network.outputs_of(last)
    for place, weights in enumerate(inputs):
        link = Link(last.op, inputs, output, place, is_transposed=place == 1)
        if _multiplies(link) and surely_equal(_matrices(weights), _matrices(output)):
            for chain in _chains(network, (link,)):
                first, *links = (x for x in chain if not isinstance(x.op, Movement | Concat))
                if len(links) < _MOST_LINKS:
                    factors = [_unscaled(network, tensor) for tensor in first.inputs]
                    first = replace(first, inputs=tuple(tensor for tensor, _ in factors))
                    op = Attention((first, *links), math.prod(gain for _, gain in factors))
                    names = dict.fromkeys(x.name for link in op.links for x in link.others)
                    return Layer(last.name, op, tuple(names), last.outputs)
    return None


def _chains(network: Network, links: tuple[Link, ...]) -> Iterator[tuple[Link, ...]]:
    """The ways back from these last links to a first product."""
    softmaxes = sum(isinstance(link.op, Softmax) for link in links)
    scores, count = links[0].inputs[links[0].place], _matrices(links[-1].output)
    if len(links) < _LONGEST_SPELLING and softmaxes < 2 and network.only_consumer(scores.name):
        for link in _links_to(network, scores, links[0], count):
            if not isinstance(link.op, MatrixProduct):
                yield from _chains(network, (link, *links))
            elif softmaxes and surely_equal(_matrices(link.output), count):
                yield link, *links


def _links_to(network: Network, output: Tensor, reader: Link, count: int) -> Iterator[Link]:
    """The layer that makes a tensor, once for each input that could hold `count` matrices."""
    if not (layer := network.producers.get(output.name)):
        return
    op, inputs, rank = layer.op, tuple(network.inputs_of(layer)), len(output.shape)
    numbers = inputs[isinstance(op, Select) :]
    if not all(map(_is_real, (*numbers, output))):
        return
    link = Link(op, inputs, output, 0, reader.is_transposed, reader.first)
    keeps_matrices = same_shape(inputs[0].shape[-2:], output.shape[-2:])
    match op:
        case MatrixProduct() if _multiplies(link):
            yield replace(link, place=-1)
        case Softmax(logarithm=False) if keeps_matrices:
            if op.axes == (len(inputs[0].shape) - 1 - link.is_transposed,):
                yield link
        case Pointwise() if link.is_in_bytes or op.function == "identity":
            yield link
        case Select() if _is_guard(network, layer):
            for softmax in _links_to(network, inputs[2], reader, count):
                if isinstance(softmax.op, Softmax):
                    yield replace(softmax, output=output, zeroes_nan=True)
        case Select() if inputs[0].dtype == bool:
            yield from (x for x in _masking(network, link, (1, 2)) if x.constant is not None)
        case Elementwise() if len(inputs) == 2 and op.function in _ARITHMETIC:
            yield from _masking(network, link, (0, 1))
        case _ if any(_encoding(tensor) != _encoding(output) for tensor in inputs):
            return
        case Transpose() if op.order == (*range(rank - 2), rank - 1, rank - 2):
            yield replace(link, is_transposed=not link.is_transposed)
        case Reshape() if keeps_matrices:
            yield link
        case Split(axis=axis) if _is_outermost(inputs[0], axis):
            before = network.outputs_of(layer)[: layer.outputs.index(output.name)]
            yield replace(link, first=link.first + sum(map(_matrices, before)))
        case Concat(axis=axis, tables=()) if _is_outermost(output, axis):
            for place, piece in enumerate(inputs):
                first = link.first - sum(map(_matrices, inputs[:place]))
                if 0 <= first <= _matrices(piece) - count:
                    yield replace(link, place=place, first=first)


def _masking(network: Network, link: Link, places: tuple[int, int]) -> Iterator[Link]:
    for place, other in (places, places[::-1]):
        scores, mask = link.inputs[place], link.inputs[other]
        is_computed = scores.name in network.producers and scores.name != mask.name
        if is_computed and same_shape(scores.shape, link.output.shape):
            yield replace(link, place=place, constant=_uniform(network, mask))


def _matrices(tensor: Tensor) -> int:
    return math.prod(tensor.shape[:-2])


def _is_outermost(tensor: Tensor, axis: int) -> bool:
    """Whether a cut across this axis leaves runs of whole matrices."""
    return axis < len(tensor.shape) - 2 and surely_equal(math.prod(tensor.shape[:axis]), 1)


def _encoding(tensor: Tensor) -> object:
    return tensor.dtype, tensor.scale, tensor.zero_point


def _is_real(tensor: Tensor) -> bool:
    return tensor.dtype == FLOAT32 or (tensor.is_byte and tensor.scale is not None)


def _multiplies(product: Link) -> bool:
    """Whether CpuAcc has a kernel for it."""
    is_in_floats = getattr(product.op, "requantization", None) is None
    fits = is_in_floats or product.inputs[0].shape[-1] <= _LONGEST_BYTE_SUM
    return fits and all(map(_is_real, (*product.inputs, product.output)))


def _is_guard(network: Network, select: Layer) -> bool:
    """Whether it is `where(w != w, 0, w)`, of floats."""
    (_, zero, weights), test = network.inputs_of(select), network.producers.get(select.inputs[0])
    if not (test and isinstance(test.op, Elementwise) and test.op.function == "not_equal"):
        return False
    if weights.is_byte or not same_shape(weights.shape, network.outputs_of(select)[0].shape):
        return False
    return test.inputs == (weights.name,) * 2 and _uniform(network, zero) == 0


def _uniform(network: Network, tensor: Tensor) -> float | None:
    """The one value that fills a constant."""
    if tensor.name not in network.constants:
        return None
    return pinned(_only_value(tensor, network.constants[tensor.name]))


@per_size
def _only_value(tensor: Tensor, stored: Array) -> float | None:
    values = tensor.dequantize(stored)
    return float(values.flat[0]) if (values == values.flat[0]).all() else None


def _unscaled(network: Network, tensor: Tensor) -> tuple[Tensor, float]:
    """What a tensor is a modest gain times, and that gain."""
    if network.only_consumer(tensor.name) and (layer := network.producers.get(tensor.name)):
        inputs = tuple(network.inputs_of(layer))
        if isinstance(layer.op, Elementwise) and len(inputs) == 2:
            place = inputs[0].name in network.constants
            constant = _uniform(network, inputs[not place])
            link = Link(layer.op, inputs, tensor, place, False, constant=constant)
            if link.gain and same_shape(inputs[place].shape, tensor.shape):
                return inputs[place], link.gain
    return tensor, 1
