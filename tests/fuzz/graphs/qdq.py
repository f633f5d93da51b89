"""A float graph in QDQ form, in a random one of the styles that quantizers write."""

import numpy as np
from onnx import NodeProto, helper

from tests.onnx_models import Model

# The axis of the weights' output channels.
_WEIGHTED = {"Conv": 0, "Gemm": 0, "MatMul": 1, "ConvTranspose": None}
_MOVING = {
    *("Reshape", "Transpose", "Flatten", "Identity", "Slice", "Split", "Gather", "Tile", "Expand"),
    *("Pad", "Resize", "MaxPool", "GlobalMaxPool", "DepthToSpace", "SpaceToDepth"),
}


def with_qdq(g, model):
    return _Writer(g).rewritten(model)


class _Writer(Model):
    def __init__(self, g):
        super().__init__(g.opset)
        self.g, self.grids, self.renamed = g, {}, {}
        self.types = g.pick([np.uint8], [np.int8], [np.uint8, np.int8])
        self.weight_style = g.pick("per channel", "per channel", "per tensor", "unsigned")
        self.is_symmetric, self.shares_grids = g.chance(0.2), g.chance(0.7)
        self.float_share = g.pick(0, 0, 0, 0.15)

    def rewritten(self, model):
        graph, g = model.graph, self.g
        self.inputs, self.initializers = graph.input, list(g.initializers)
        constants = {x.name for x in graph.initializer}
        clamped = {x.input[0] for x in graph.node if x.op_type in ("Relu", "Clip")}
        for x in graph.input:
            self.round(x.name, self.grid(g.values[x.name]))
        for original in graph.node:
            node = NodeProto()
            node.CopyFrom(original)
            kind, first = node.op_type, self.grids.get(node.input[0])
            if kind in _WEIGHTED and first and node.input[1] in constants:
                node.input[1:] = self.parameters(node, first[0])
            for at, name in enumerate(node.input):
                if kind in ("Add", "Sub", "Mul") and name in constants and g.chance(0.7):
                    node.input[at] = self.stored(g.values[name], *self.grid(g.values[name]))
            node.input[:] = [self.renamed.get(name, name) for name in node.input]
            node.name = f"float {node.name}"
            node.output[:] = [f"float {name}" for name in node.output]
            self.nodes.append(node)
            for name in original.output:
                self.renamed[name], values = f"float {name}", g.values[name]
                if values.dtype.kind == "f" and not g.chance(
                    0.7 if name in clamped else self.float_share
                ):
                    is_shared = first and kind in _MOVING and self.shares_grids
                    self.round(name, first if is_shared else self.grid(values))
        outputs = [self.renamed[x.name] for x in graph.output]
        return helper.make_model(
            self.proto(*outputs).graph, opset_imports=model.opset_import, ir_version=10
        )

    def grid(self, values, dtype=None):
        dtype = dtype or self.g.pick(*self.types)
        low, high = min(float(values.min()), 0), max(float(values.max()), 0.01)
        low, high = (min(low, -high), max(-low, high)) if self.is_symmetric else (low, high)
        scale = np.float32((high - low) / 255 * self.g.random.uniform(0.9, 1.1))
        return scale, dtype(min(round(-low / scale), 255) + np.iinfo(dtype).min)

    def round(self, name, grid):
        self.grids[name] = grid
        stored = self.QuantizeLinear(self.renamed.get(name, name), *grid)
        self.renamed[name] = self.DequantizeLinear(stored, *grid)

    def stored(self, values, scales, zero_point, axis=0):
        sides = [-1 if at == axis else 1 for at in range(values.ndim)]
        steps = np.rint(values / np.reshape(scales, sides).astype(np.float64)) + zero_point
        limits = np.iinfo(zero_point.dtype)
        integers = np.clip(steps, limits.min, limits.max).astype(zero_point.dtype)
        return self.DequantizeLinear(integers, scales, np.full(scales.shape, zero_point), axis=axis)

    def parameters(self, node, input_scale):
        weights, *bias = (self.g.values[name] for name in node.input[1:])
        axis = _WEIGHTED[node.op_type] if self.weight_style == "per channel" else None
        peaks = np.abs(weights).max(tuple(at for at in range(weights.ndim) if at != axis))
        grid = np.float32(np.maximum(peaks, 0.01) / 127), np.int8(0)
        grid = self.grid(weights, np.uint8) if self.weight_style == "unsigned" else grid
        names = [self.stored(weights, *grid, axis or 0)]
        return names + [self.stored(x, grid[0] * input_scale, np.int32(0)) for x in bias]
