"""An ONNX graph that is run as it grows, so that onnxruntime supplies every shape and range."""

import numpy as np
from onnx import helper, numpy_helper

from tests.onnx_models import Model, declare, peer_session

OPSET = 21
# Around the lanes of each instruction set, and the sides of its tiles.
CHANNELS = (1, 2, 3, 4, 5, 8, 12, 15, 16, 17, 24, 31, 32, 33, 48, 64, 65)
SIDES = (1, 2, 3, 4, 5, 6, 7, 8, 9, 12, 14, 16, 17, 28, 33)
MOST_ELEMENTS = 40_000
_LARGEST_VALUE = 100


class Unfit(Exception):
    """The node is invalid, or its result is empty or too large."""


class Graph(Model):
    def __init__(self, seed):
        super().__init__(OPSET, seed)
        self.values, self.images = {}, []
        shape = (MOST_ELEMENTS,)
        while np.prod(shape) > MOST_ELEMENTS / 4:
            shape = (
                self.pick(1, 1, 1, 2, 3),
                self.channels(),
                self.pick(*SIDES),
                self.pick(*SIDES),
            )
        for name in ("x", "y")[: self.pick(1, 1, 2)]:
            self.images.append(self.input(shape, name=name))
            self.values[name] = self.uniform(self.pick(0, -1), 1, *shape)

    def pick(self, *choices):
        return choices[self.random.integers(len(choices))]

    def chance(self, share):
        return self.random.random() < share

    def between(self, low, high, count=None):
        return np.asarray(self.random.integers(low, high, count, endpoint=True)).tolist()

    def uniform(self, low, high, *shape):
        return self.random.uniform(low, high, shape).astype(np.float32)

    def channels(self):
        return self.pick(*CHANNELS)

    def divisor(self, count):
        return self.pick(*(n for n in range(1, count + 1) if count % n == 0))

    def shape(self, name):
        return self.values[name].shape

    def weights(self, depth, *shape):
        """Some are pruned, and some have filters of zeros."""
        weights = self.normal(*shape, deviation=depth**-0.5)
        if self.chance(0.15):
            weights *= 2 * (self.random.random(shape) < 0.2)
        if self.chance(0.1):
            weights[1::3] = 0
        return weights

    def constant(self, value):
        name = super().constant(value)
        self.values[name] = numpy_helper.to_array(self.initializers[-1])
        return name

    def __getattr__(self, operator):
        add = super().__getattr__(operator)

        def add_and_run(*inputs, **attributes):
            results = add(*inputs, **attributes)
            try:
                self._run(self.nodes[-1])
            except Unfit:
                self.nodes.pop()
                raise
            return results

        return add_and_run

    def _run(self, node):
        alone = Model(OPSET)
        alone.nodes = [node]
        alone.initializers = [x for x in self.initializers if x.name in node.input]
        computed = set(node.input) - {"", *(x.name for x in alone.initializers)}
        feeds = {name: self.values[name] for name in computed}
        alone.inputs = [declare(name, x.shape, x.dtype) for name, x in feeds.items()]
        try:
            session = peer_session(alone.proto(*node.output), optimize=False)
            results = session.run(None, feeds)
        except Exception as error:
            raise Unfit from error
        for result, inferred in zip(results, session.get_outputs(), strict=True):
            is_tame = result.dtype.kind != "f" or np.all(np.abs(result) < _LARGEST_VALUE)
            # onnx's inference and onnxruntime's kernels round some sides differently.
            is_agreed = list(result.shape) == inferred.shape
            if not (0 < result.size <= MOST_ELEMENTS and is_tame and is_agreed):
                raise Unfit
        self.values.update(zip(node.output, results, strict=True))

    def finish(self, outputs):
        """The model, without what its outputs do not need."""
        needed, nodes = set(outputs), []
        for node in reversed(self.nodes):
            if needed.intersection(node.output):
                needed.update(node.input)
                nodes.insert(0, node)
        inputs, constants = (
            [x for x in each if x.name in needed] for each in (self.inputs, self.initializers)
        )
        results = [declare(name, self.shape(name)) for name in outputs]
        graph = helper.make_graph(nodes, "random", inputs, results, constants)
        return helper.make_model(
            graph, opset_imports=[helper.make_opsetid("", OPSET)], ir_version=10
        )
