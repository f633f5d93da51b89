"""Attention is found in exporters' spellings, in floats and in bytes, and keeps its results."""

import numpy as np
import pytest

import tidl
from tests.backends.floats import Graph, assert_close, run_everywhere
from tests.backends.layers import assert_exact, byte_tensor, pick, random_requantization, seeds
from tidl.graph import ops
from tidl.graph.evaluate import evaluate
from tidl.graph.fixed_point import Requantization, Rounding
from tidl.graph.passes.integer_rules import integer_rule
from tidl.graph.tensor import Tensor

SWAP = ops.Transpose((0, 1, 3, 2))
# Around a band's rows and each instruction set's blocks.
TOKENS = (1, 2, 7, 16, 17, 23, 24, 25, 49, 65, 130)


def attention(g, tokens, depth, scale="scores", axis=3):
    packed = g.add(ops.Transpose((2, 0, 3, 1, 4)), g.input(2, tokens, 3, 2, depth))
    thirds = g.add(ops.Split(0, (1, 1, 1)), packed)
    queries, keys, values = (g.add(ops.Reshape(x.shape[1:]), x) for x in thirds)
    keys = g.add(ops.Transpose((0, 1, 3, 2)), keys)
    if scale == "both":
        queries, keys = g.combine("multiply", queries, 0.1), g.combine("multiply", 0.1, keys)
    scores = g.add(ops.MatrixProduct(), queries, keys)
    scores = g.combine("divide", scores, 100) if scale == "scores" else scores
    weights = g.add(ops.Softmax((axis,)), scores)
    return weights, g.add(ops.Transpose((0, 2, 1, 3)), g.add(ops.MatrixProduct(), weights, values))


@pytest.mark.parametrize("scale", ["scores", "both"])
@pytest.mark.parametrize(("tokens", "depth"), [(1, 8), (23, 5), (49, 32), (81, 65)])
def test_attention(scale, tokens, depth):
    g = Graph(np.random.default_rng(0))
    kernels = assert_close(g.network(attention(g, tokens, depth, scale)[1]), g.rng)
    assert set(kernels) == {"view", "fused", "attention"}


@pytest.mark.parametrize("is_guarded", [False, True])
def test_pytorchs_empty_mask_and_guard_against_nan(is_guarded):
    g = Graph(np.random.default_rng(0))
    scores = g.add(ops.MatrixProduct(), g.input(2, 9, 4), g.input(2, 4, 9))
    scores = g.combine("add", g.combine("divide", scores, 50), np.zeros((9, 9)))
    weights = g.add(ops.Softmax((2,)), scores)
    if is_guarded:
        is_nan = g.add(ops.Elementwise("not_equal"), weights, weights, encoding=(bool,))
        weights = g.add(ops.Select(), is_nan, 0, weights)
    network = g.network(g.add(ops.MatrixProduct(), weights, g.input(2, 9, 5)))
    frames = [g.noise(*tensor.shape) for tensor in network.inputs]
    frames[0][1, 3, 2] = np.nan
    assert set(assert_close(network, g.rng, frames)) == {"fused", "attention"}


@pytest.mark.parametrize("change", [{"axis": 2}, {}])
def test_other_attention_runs_layer_by_layer(change):
    g = Graph(np.random.default_rng(0))
    outputs = attention(g, 9, 9, **change)
    kernels = assert_close(g.network(*outputs[bool(change) :]), g.rng)
    assert kernels.count("float matrix product") == 2


class Speller(Graph):
    """Random attention over 2 windows of 3 heads. `bytes_share` of its tensors are bytes."""

    def __init__(self, seed, bytes_share):
        super().__init__(np.random.default_rng(seed))
        self.bytes_share = bytes_share

    def encoding(self):
        if self.rng.random() >= self.bytes_share:
            return ()
        drawn = byte_tensor(self.rng, "", ())
        return drawn.dtype, drawn.scale, int(np.mean([drawn.zero_point, *drawn.limits]))

    def move(self, op, *sources):
        x = sources[0]
        return self.add(op, *sources, encoding=(x.dtype, x.scale, x.zero_point))

    def operand(self, shape, encoding=None):
        """An input in either layout, or a constant."""
        encoding = self.encoding() if encoding is None else encoding
        style = self.rng.integers(3)
        if style == 0 and len(shape) == 4:
            return self.move(SWAP, self.input(*shape[:2], *shape[:1:-1], encoding=encoding))
        tensor = self.input(*shape, encoding=encoding)
        if style == 1 and len(self.inputs) > 1:
            self.inputs.pop()
            self.constants[tensor.name] = self.values(tensor)
        return tensor

    def values(self, tensor):
        if tensor.dtype == bool:
            return np.asarray(self.rng.random(tensor.shape) < 0.5)
        return np.asarray(tensor.quantize(self.rng.standard_normal(tensor.shape)))

    def product(self, left, right, encoding=None):
        encoding, rule = self.encoding() if encoding is None else encoding, None
        if left.is_byte and right.is_byte and encoding:
            rule = Requantization.float32(left.scale * right.scale / encoding[1])
            if self.bytes_share == 1:
                output = Tensor("", (), *encoding)
                rule = random_requantization(self.rng, 1, 60 / rule.gains[0], output)
        return self.add(ops.MatrixProduct(rule), left, right, encoding=encoding)

    def mask_shape(self, scores):
        shape = [pick(self.rng, (1, side, side)) for side in scores.shape]
        return shape[self.rng.integers(len(shape) + 1) * self.rng.integers(2) :]

    def arithmetic(self, scores):
        function = pick(self.rng, ("add", "add", "subtract", "multiply", "maximum"))
        inputs = [scores, self.operand(self.mask_shape(scores))][:: pick(self.rng, (1, -1))]
        op, encoding = ops.Elementwise(function), self.encoding()
        if encoding and all(x.is_byte for x in inputs) and self.rng.random() < 0.7:
            op = integer_rule(op, inputs, [Tensor("", (), *encoding)])
        return self.add(op, *inputs, encoding=encoding)

    def where(self, scores):
        condition = self.operand(self.mask_shape(scores), (bool,))
        choices = [scores, pick(self.rng, (-3, -1e9))][:: pick(self.rng, (1, -1))]
        return self.add(ops.Select(), condition, *choices, encoding=self.encoding())

    def scale(self, scores):
        if scores.is_byte:
            function = "tanh" if self.bytes_share == 1 else "identity"
            return self.add(ops.Pointwise(function), scores, encoding=self.encoding())
        return self.combine(pick(self.rng, ("multiply", "divide")), scores, 1.5)

    def by_windows(self, scores):
        """As Swin adds its mask."""
        apart = self.move(ops.Reshape((1, 3, 2, *scores.shape[2:])), scores)
        return self.move(ops.Reshape(scores.shape), self.arithmetic(apart))

    def spell(self, by_heads=False):
        rng = self.rng
        rows, columns, depth, width = (pick(rng, TOKENS) for _ in range(4))
        is_turned = rng.random() < 0.3
        outer = (columns, rows) if is_turned else (rows, columns)
        heads = [(1, 3)] * 2 if by_heads else [(2, 3)]
        pieces, encoding = [], self.encoding()
        for batch in heads:
            left = self.operand((*batch, outer[0], min(depth, 33)))
            right = self.operand((batch[0], pick(rng, (1, 3)), min(depth, 33), outer[1]))
            pieces.append(self.product(left, right, encoding))
        scores = self.move(ops.Concat(0), *pieces) if by_heads else pieces[0]
        links = (self.arithmetic, self.where, self.scale, self.by_windows)
        for _ in range(rng.integers(4)):
            scores = pick(rng, links)(scores)
        encoding = self.encoding() and pick(rng, ((np.uint8, 1 / 255, 0), (np.int8, 1 / 256, -128)))
        weights = self.add(ops.Softmax((3 - is_turned,)), scores, encoding=encoding)
        if rng.random() < 0.2:
            weights = self.arithmetic(weights)
        if rng.random() < 0.4:
            weights, is_turned = self.move(SWAP, weights), not is_turned
        outputs = []
        for piece in self.move(ops.Split(0, (1, 1)), weights) if by_heads else [weights]:
            shape = (width, columns) if is_turned else (columns, width)
            factors = piece, self.operand((*piece.shape[:2], *shape))
            outputs.append(self.product(*factors[:: -1 if is_turned else 1]))
        network = self.network(*outputs)
        return network, [self.values(tensor) for tensor in network.inputs]


def assert_fused(kernels, count):
    assert sum(kernel.startswith("attention") for kernel in kernels) == count, kernels
    assert not any("product" in kernel or "softmax" in kernel for kernel in kernels), kernels


@pytest.mark.parametrize("seed", seeds(60))
def test_masks_of_floats(seed):
    g, by_heads = Speller(seed, 0), seed % 4 == 0
    network, frames = g.spell(by_heads)
    assert_fused(assert_close(network, g.rng, frames), 1 + by_heads)


@pytest.mark.parametrize("seed", seeds(60))
def test_bytes_are_exact(seed):
    g, by_heads = Speller(seed, 1), seed % 4 == 0
    network, frames = g.spell(by_heads)
    for name in tidl.instruction_sets():
        assert_fused(assert_exact(network, g.rng, name, frames), 1 + by_heads)


@pytest.mark.parametrize("seed", seeds(40))
def test_floats_and_bytes_in_one_chain(seed):
    """A score that rounds the other way changes a whole row, so a few rows may differ."""
    g = Speller(seed, 0.5)
    network, frames = g.spell()
    (got,), kernels = run_everywhere(network, g.rng, frames)
    (wanted,) = evaluate(network, frames)
    assert_fused(kernels, 1)
    assert np.isclose(got, wanted, 0, 2e-5 * np.abs(wanted.astype(float)).max()).mean() > 0.97


@pytest.mark.parametrize("is_guarded", [False, True])
def test_a_row_that_is_all_masked(is_guarded):
    g = Graph(np.random.default_rng(0))
    scores = g.add(ops.MatrixProduct(), g.input(9, 4), g.input(4, 9))
    scores = g.add(ops.Select(), g.input(9, 9, encoding=(bool,)), scores, -np.inf)
    weights = g.add(ops.Softmax((1,)), scores)
    if is_guarded:
        is_nan = g.add(ops.Elementwise("not_equal"), weights, weights, encoding=(bool,))
        weights = g.add(ops.Select(), is_nan, 0, weights)
    network = g.network(g.add(ops.MatrixProduct(), weights, g.input(9, 5)))
    frames = [g.noise(9, 4), g.noise(4, 9), np.tri(9, k=-1, dtype=bool), g.noise(9, 5)]
    (got,), kernels = run_everywhere(network, g.rng, frames)
    assert_fused(kernels, 1)
    np.testing.assert_array_equal(got[:2], [[0 if is_guarded else np.nan] * 5, frames[3][0]])


def test_a_mask_that_multiplies_the_matrices_is_left_alone():
    g = Graph(np.random.default_rng(0))
    scores = g.add(ops.MatrixProduct(), g.input(1, 9, 4), g.input(1, 4, 9))
    scores = g.combine("add", g.combine("divide", scores, 50), g.input(3, 9, 9))
    weights = g.add(ops.Softmax((2,)), scores)
    kernels = assert_close(g.network(g.add(ops.MatrixProduct(), weights, g.input(9, 5))), g.rng)
    assert kernels.count("float matrix product") == 2


def test_scores_that_are_their_own_mask_are_left_alone():
    g = Graph(np.random.default_rng(0))
    scores = g.add(ops.MatrixProduct(), g.input(9, 4), g.input(4, 9))
    for _ in range(40):
        scores = g.combine("maximum", scores, scores)
    weights = g.add(ops.Softmax((1,), beta=0.02), scores)
    kernels = assert_close(g.network(g.add(ops.MatrixProduct(), weights, g.input(9, 5))), g.rng)
    assert kernels.count("float matrix product") == 2


@pytest.mark.parametrize("gain", [0.25, 0.1, *np.geomspace(0.003, 0.9, 20)])
def test_the_float64_rule_holds_for_every_sum(gain):
    g, steps = Graph(np.random.default_rng(0)), np.arange(-128, 128, dtype=np.int8)
    encoding = np.int8, 1.0, 0
    left, right = g.input(256, 2, encoding=encoding), g.input(2, 512, encoding=encoding)
    rule = Requantization(Rounding.FLOAT64, np.array([gain]))
    network = g.network(g.add(ops.MatrixProduct(rule), left, right, encoding=(np.int8, 1.0, -9)))
    frames = [
        np.stack([steps, np.ones_like(steps)], 1),
        np.stack([np.int8([127, 31]).repeat(256), np.tile(steps, 2)]),
    ]
    assert_exact(network, g.rng, tidl.instruction_sets()[0], frames)
