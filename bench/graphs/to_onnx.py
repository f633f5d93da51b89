"""A network as a QDQ ONNX graph, with int8 weights."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import onnx
from numpy.typing import ArrayLike
from onnx import helper, numpy_helper

from bench.graphs.writer import Writer, int8_weights, needs_relu
from tidl.graph import ops
from tidl.graph.network import Network
from tidl.graph.ops.base import Tensors
from tidl.graph.tensor import Tensor

TO_INTERLEAVED, TO_PLANAR = (0, 2, 3, 1), (0, 3, 1, 2)


class OnnxWriter(Writer):
    """With `interleaved`, the graph takes and gives NHWC images, which the peers use inside."""

    channels_last = False

    def __init__(self, network: Network, interleaved: bool, signed: bool = False) -> None:
        super().__init__(network)
        self.byte = np.int8 if signed else np.uint8
        self.interleaved = interleaved
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[onnx.TensorProto] = []
        self.stored: dict[str, str] = {}

    def edge_order(self, tensor: Tensor) -> list[int]:
        order = self.order(tensor)
        return [order[axis] for axis in TO_INTERLEAVED] if self._transposes(tensor) else order

    def _transposes(self, edge: Tensor) -> bool:
        return self.interleaved and len(edge.shape) == 4

    def serialize(self) -> bytes:
        network = self.network
        for tensor in network.inputs:
            self.stored[tensor.name] = self._across_edge(tensor, "input", TO_PLANAR)
        for name, value in network.constants.items():
            tensor = network.tensors[name]
            planar = tensor.dequantize(value).transpose(self.order(tensor))
            self.stored[name] = self.constant(self.written(tensor).quantize(planar))
        self.write_layers()
        ends = [self._across_edge(t, self.stored[t.name], TO_INTERLEAVED) for t in network.outputs]
        graph = helper.make_graph(
            self.nodes,
            "network",
            [self._edge("input", tensor) for tensor in network.inputs],
            [self._edge(*pair) for pair in zip(ends, network.outputs, strict=True)],
            self.constants,
        )
        model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 13)], ir_version=8)
        return bytes(onnx.shape_inference.infer_shapes(model, strict_mode=True).SerializeToString())

    def _across_edge(self, edge: Tensor, value: str, order: Sequence[int]) -> str:
        if not self._transposes(edge):
            return value
        # After a transpose of bare bytes, OpenVINO runs the first convolution in float.
        real = self.node("Transpose", self._convert("DequantizeLinear", value, edge), perm=order)
        return self._convert("QuantizeLinear", real, edge)

    def _edge(self, name: str, tensor: Tensor) -> onnx.ValueInfoProto:
        element = helper.np_dtype_to_tensor_dtype(self.written(tensor).dtype)
        shape = [tensor.shape[axis] for axis in self.edge_order(tensor)]
        return helper.make_tensor_value_info(name, element, shape)

    def constant(self, value: ArrayLike) -> str:
        name = f"constant{len(self.constants)}"
        self.constants.append(numpy_helper.from_array(np.asarray(value), name))
        return name

    def node(self, op: str, *inputs: str, **attributes: Any) -> str:
        name = f"{op}{len(self.nodes)}"
        self.nodes.append(helper.make_node(op, inputs, [name], name, **attributes))
        return name

    def _convert(self, op: str, value: str, tensor: Tensor) -> str:
        tensor = self.written(tensor)
        if tensor.scale is None:
            return value
        scale, zero_point = np.float32(tensor.scale), self.byte(tensor.zero_point)
        return self.node(op, value, self.constant(scale), self.constant(zero_point))

    def real(self, tensor: Tensor) -> str:
        return self._convert("DequantizeLinear", self.stored[tensor.name], tensor)

    def store(self, value: str, tensor: Tensor, op: object = None) -> None:
        value = self.node("Relu", value) if needs_relu(op, tensor) else value
        self.stored[tensor.name] = self._convert("QuantizeLinear", value, tensor)

    def _parameters(self, op: ops.Weighted, source: Tensor, output: Tensor) -> list[str]:
        weights, scales, bias = int8_weights(op, source, output)
        return [
            self.node(
                "DequantizeLinear",
                self.constant(values),
                self.constant(steps),
                self.constant(np.zeros(len(steps), values.dtype)),
                axis=0,
            )
            for values, steps in ((weights, scales), (bias, scales * np.float32(source.scale)))
        ]

    def _reshaped(self, value: str, tensor: Tensor, shape: Sequence[int]) -> str:
        """`value` is stored as `tensor`."""
        same = self.written(tensor).shape == tuple(shape)
        return value if same else self.node("Reshape", value, self.constant(shape))

    def _window(self, window: ops.Window, source: Tensor, output: Tensor) -> dict[str, Any]:
        pads = self.pads(window, source, output)
        # The same size as with the model's own pads, which peers have more kernels for.
        pads = (*pads[:2], *(max(pair) for pair in zip(pads[2:], window.pads[2:], strict=True)))
        return {"kernel_shape": window.kernel, "strides": window.strides, "pads": pads}

    def write_convolution(self, op: ops.Convolution, inputs: Tensors, outputs: Tensors) -> None:
        assert not op.transposed
        (source,), (output,) = inputs, outputs
        value = self.node(
            "Conv",
            self.real(source),
            *self._parameters(op, source, output),
            group=op.groups,
            dilations=op.window.dilations,
            **self._window(op.window, source, output),
        )
        self.store(value, output, op)

    def write_dense(self, op: ops.Dense, inputs: Tensors, outputs: Tensors) -> None:
        (source,), (output,) = inputs, outputs
        channels, depth = op.weights.shape
        rows = self._reshaped(self.stored[source.name], source, (1, depth))
        real = self._convert("DequantizeLinear", rows, source)
        value = self.node("Gemm", real, *self._parameters(op, source, output), transB=1)
        self.store(value, output, op)
        self.stored[output.name] = self._reshaped(
            self.stored[output.name],
            replace(output, shape=(1, channels)),
            self.written(output).shape,
        )

    def write_max_pool(self, op: ops.MaxPool, inputs: Tensors, outputs: Tensors) -> None:
        window = self._window(op.window, inputs[0], outputs[0])
        self.store(self.node("MaxPool", self.real(inputs[0]), **window), outputs[0])

    def write_average_pool(self, op: ops.AveragePool, inputs: Tensors, outputs: Tensors) -> None:
        if self.written(outputs[0]).shape[2:] == (1, 1):
            self._global_average(inputs[0], outputs[0])
        else:
            window = self._window(op.window, inputs[0], outputs[0])
            self.store(self.node("AveragePool", self.real(inputs[0]), **window), outputs[0])

    def write_reduce(self, op: ops.Reduce, inputs: Tensors, outputs: Tensors) -> None:
        assert sorted(self.axis(inputs[0], axis) for axis in op.axes) == [2, 3]
        self._global_average(inputs[0], outputs[0])

    def _global_average(self, source: Tensor, output: Tensor) -> None:
        self.store(self.node("GlobalAveragePool", self.real(source)), output)
        shape = self.written(output).shape
        if shape != (1, output.size, 1, 1):
            value = self.stored[output.name]
            self.stored[output.name] = self.node("Reshape", value, self.constant(shape))

    def write_elementwise(self, op: ops.Elementwise, inputs: Tensors, outputs: Tensors) -> None:
        assert op.function == "add"
        self.store(self.node("Add", *map(self.real, inputs)), outputs[0], op)

    def write_pointwise(self, op: ops.Pointwise, inputs: Tensors, outputs: Tensors) -> None:
        (source,), (output,) = map(self.written, inputs), map(self.written, outputs)
        assert op.function in ("identity", "relu")
        if op.function == "relu":
            self.store(self.node("Relu", self.real(inputs[0])), outputs[0])
        elif replace(source, name=output.name) == output:
            self.stored[output.name] = self.stored[source.name]
        else:
            self.store(self.real(inputs[0]), outputs[0])

    def write_concat(self, op: ops.Concat, inputs: Tensors, outputs: Tensors) -> None:
        axis = self.axis(outputs[0], op.axis)
        self.store(self.node("Concat", *map(self.real, inputs), axis=axis), outputs[0])

    def write_slice(self, op: ops.Slice, inputs: Tensors, outputs: Tensors) -> None:
        starts = self.starts(op, inputs[0])
        bounds = map(self.constant, (starts, np.add(starts, self.written(outputs[0]).shape)))
        self.store(self.node("Slice", self.real(inputs[0]), *bounds), outputs[0])

    def write_gather(self, op: ops.Gather, inputs: Tensors, outputs: Tensors) -> None:
        operands = (self.stored[tensor.name] for tensor in inputs)
        axis = self.axis(inputs[0], op.axis)
        self.stored[outputs[0].name] = self.node("Gather", *operands, axis=axis)

    def write_reshape(self, op: ops.Reshape, inputs: Tensors, outputs: Tensors) -> None:
        shape = self.constant(self.written(outputs[0]).shape)
        self.store(self.node("Reshape", self.real(inputs[0]), shape), outputs[0])

    def write_resize(self, op: ops.Resize, inputs: Tensors, outputs: Tensors) -> None:
        aligned = op.rows.convention == "align_corners"
        value = self.node(
            "Resize",
            *(self.real(inputs[0]), "", "", self.constant(self.written(outputs[0]).shape)),
            mode="linear",
            coordinate_transformation_mode="align_corners" if aligned else "half_pixel",
        )
        self.store(value, outputs[0])

    def write_softmax(self, op: ops.Softmax, inputs: Tensors, outputs: Tensors) -> None:
        (source,), (output,) = inputs, outputs
        rows = self._reshaped(self.stored[source.name], source, (1, source.size))
        self.store(self.node("Softmax", self._convert("DequantizeLinear", rows, source)), output)
        self.stored[output.name] = self._reshaped(
            self.stored[output.name],
            replace(output, shape=(1, output.size)),
            self.written(output).shape,
        )

    def write_argmax(self, op: ops.ArgMax, inputs: Tensors, outputs: Tensors) -> None:
        assert self.axis(inputs[0], op.axis) == 1
        # OpenVINO's argmax is several times faster along the last axis.
        pixels = self.node("Transpose", self.stored[inputs[0].name], perm=TO_INTERLEAVED)
        self.stored[outputs[0].name] = self.node("ArgMax", pixels, axis=3, keepdims=0)
