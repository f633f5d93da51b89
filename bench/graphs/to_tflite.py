"""A network as an int8 TFLite model, or a float one."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema
from numpy.typing import ArrayLike

from bench.graphs.writer import Writer, int8_weights, needs_relu
from tidl.graph import ops
from tidl.graph.network import Network
from tidl.graph.ops.base import Tensors
from tidl.graph.tensor import Array, Tensor

# XNNPACK leaves a longer concatenation to LiteRT's slower kernel.
MOST_PIECES = 5


def _table(name: str, /, **fields: Any) -> Any:
    table = getattr(schema, f"{name}T")()
    vars(table).update(fields)
    return table


class TfliteWriter(Writer):
    channels_last = True
    byte = np.int8

    def __init__(self, network: Network) -> None:
        super().__init__(network)
        self.tensors: list[Any] = []
        self.buffers = [_table("Buffer")]
        self.operators: list[Any] = []
        self.codes: list[int] = []
        self.indices: dict[str, int] = {}

    def written(self, tensor: Tensor) -> Tensor:
        written = super().written(tensor)
        producer = self.network.producers.get(tensor.name)
        if producer and isinstance(producer.op, ops.Softmax):
            return replace(written, scale=1 / 256)
        return written

    def serialize(self) -> bytes:
        self.write_layers()
        graph = _table(
            "SubGraph",
            inputs=[self.index(tensor) for tensor in self.network.inputs],
            outputs=[self.index(tensor) for tensor in self.network.outputs],
            tensors=self.tensors,
            operators=self.operators,
        )
        codes = [
            _table("OperatorCode", builtinCode=code, deprecatedBuiltinCode=min(code, 127))
            for code in self.codes
        ]
        model = _table(
            "Model", version=3, operatorCodes=codes, subgraphs=[graph], buffers=self.buffers
        )
        builder = flatbuffers.Builder(1 << 20)
        builder.Finish(model.Pack(builder), file_identifier=b"TFL3")
        return bytes(builder.Output())

    def declare(self, tensor: Tensor, **changes: Any) -> int:
        """Add a tensor that is already in written form."""
        tensor = replace(tensor, **changes)
        table = _table(
            "Tensor",
            name=f"tensor{len(self.tensors)}",
            shape=list(tensor.shape),
            type=getattr(schema.TensorType, tensor.dtype.name.upper()),
        )
        if tensor.scale is not None:
            table.quantization = _table(
                "QuantizationParameters", scale=[tensor.scale], zeroPoint=[tensor.zero_point]
            )
        self.tensors.append(table)
        return len(self.tensors) - 1

    def _fill(self, index: int, value: Array) -> int:
        self.tensors[index].buffer = len(self.buffers)
        self.buffers.append(_table("Buffer", data=np.frombuffer(value.tobytes(), np.uint8)))
        return index

    def index(self, tensor: Tensor) -> int:
        if tensor.name not in self.indices:
            written = self.written(tensor)
            self.indices[tensor.name] = self.declare(written)
            if (value := self.network.constants.get(tensor.name)) is not None:
                real = tensor.dequantize(value).transpose(self.order(tensor))
                self._fill(self.indices[tensor.name], written.quantize(real))
        return self.indices[tensor.name]

    def constant(self, value: Array, scales: Array | None = None, axis: int = 0) -> int:
        index = self._fill(self.declare(Tensor("", value.shape, value.dtype)), value)
        if scales is not None:
            self.tensors[index].quantization = _table(
                "QuantizationParameters",
                scale=scales.tolist(),
                zeroPoint=[0] * len(scales),
                quantizedDimension=axis,
            )
        return index

    def integers(self, values: ArrayLike) -> int:
        return self.constant(np.asarray(values, np.int32))

    def operator(
        self,
        name: str,
        inputs: Sequence[int | Tensor],
        outputs: Sequence[int | Tensor],
        options: str = "",
        **fields: Any,
    ) -> None:
        code = getattr(schema.BuiltinOperator, name)
        if code not in self.codes:
            self.codes.append(code)
        sides = [[x if isinstance(x, int) else self.index(x) for x in s] for s in (inputs, outputs)]
        table = _table(
            "Operator", opcodeIndex=self.codes.index(code), inputs=sides[0], outputs=sides[1]
        )
        if options:
            table.builtinOptionsType = getattr(schema.BuiltinOptions, f"{options}Options")
            table.builtinOptions = _table(f"{options}Options", **fields)
        self.operators.append(table)

    def _padded(
        self, window: ops.Window, source: Tensor, output: Tensor
    ) -> tuple[int, dict[str, int]]:
        """The tensor to read and the window's options. XNNPACK folds a PAD into a convolution."""
        top, left, bottom, right = self.pads(window, source, output)
        written = self.written(source)
        batch, height, width, channels = written.shape
        sizes = self.written(output).shape[1:3]
        same = sizes == (-(-height // window.strides[0]), -(-width // window.strides[1]))
        same &= (top, left) == ((top + bottom) // 2, (left + right) // 2)
        index = self.index(source)
        if not same and top + left + bottom + right:
            shape = (batch, top + height + bottom, left + width + right, channels)
            index = self.declare(written, shape=shape)
            pads = self.integers([[0, 0], [top, bottom], [left, right], [0, 0]])
            self.operator("PAD", [source, pads], [index], "Pad")
        padding = schema.Padding.SAME if same else schema.Padding.VALID
        stride_h, stride_w = window.strides
        return index, {"padding": padding, "strideH": stride_h, "strideW": stride_w}

    def _reshape(self, source: int | Tensor, target: int | Tensor, shape: Sequence[int]) -> None:
        self.operator("RESHAPE", [source, self.integers(shape)], [target])

    def _on_row(
        self, name: str, inputs: Sequence[Any], output: Tensor, options: str, **fields: Any
    ) -> None:
        """An operator that reads its first input, and writes its output, as one row."""
        source, *parameters = inputs
        if source.shape == (1, source.size) and output.shape == (1, output.size):
            self.operator(name, inputs, [output], options, **fields)
            return
        row = self.declare(self.written(source), shape=(1, source.size))
        result = self.declare(self.written(output), shape=(1, output.size))
        self._reshape(source, row, (1, source.size))
        self.operator(name, [row, *parameters], [result], options, **fields)
        self._reshape(result, output, self.written(output).shape)

    def _numbers(
        self, op: ops.Weighted, source: Tensor, output: Tensor
    ) -> tuple[Array, Array | None, int]:
        """The weights, their scales, and the tensor of biases."""
        if not op.is_integer:
            return op.weights, None, self.constant(op.bias)
        weights, scales, bias = int8_weights(op, source, output)
        return weights, scales, self.constant(bias, scales * source.scale)

    def write_convolution(self, op: ops.Convolution, inputs: Tensors, outputs: Tensors) -> None:
        assert not op.transposed
        (source,), (output,) = inputs, outputs
        weights, scales, biases = self._numbers(op, source, output)
        index, fields = self._padded(op.window, source, output)
        fields["dilationHFactor"], fields["dilationWFactor"] = op.window.dilations
        fields["fusedActivationFunction"] = needs_relu(op, output)
        if op.groups > 1 and weights.shape[1] == 1:
            name, options = "DEPTHWISE_CONV_2D", "DepthwiseConv2D"
            filters = self.constant(weights.transpose(1, 2, 3, 0), scales, axis=3)
            fields["depthMultiplier"] = len(weights) // op.groups
        else:
            name, options = "CONV_2D", "Conv2D"
            filters = self.constant(weights.transpose(0, 2, 3, 1), scales)
        self.operator(name, [index, filters, biases], outputs, options, **fields)

    def write_dense(self, op: ops.Dense, inputs: Tensors, outputs: Tensors) -> None:
        (source,), (output,) = inputs, outputs
        weights, scales, biases = self._numbers(op, source, output)
        self._on_row(
            "FULLY_CONNECTED",
            [source, self.constant(weights, scales), biases],
            output,
            "FullyConnected",
            fusedActivationFunction=needs_relu(op, output),
        )

    def write_max_pool(self, op: ops.MaxPool, inputs: Tensors, outputs: Tensors) -> None:
        self._pool("MAX_POOL_2D", op, inputs[0], outputs[0])

    def write_average_pool(self, op: ops.AveragePool, inputs: Tensors, outputs: Tensors) -> None:
        if self.written(outputs[0]).shape[1:3] == (1, 1):
            self._global_average(inputs[0], outputs[0])
        else:
            self._pool("AVERAGE_POOL_2D", op, inputs[0], outputs[0])

    def _pool(self, name: str, op: ops.Pool, source: Tensor, output: Tensor) -> None:
        index, fields = self._padded(op.window, source, output)
        fields["filterHeight"], fields["filterWidth"] = op.window.kernel
        self.operator(name, [index], [output], "Pool2D", **fields)

    def write_reduce(self, op: ops.Reduce, inputs: Tensors, outputs: Tensors) -> None:
        assert sorted(self.axis(inputs[0], axis) for axis in op.axes) == [1, 2]
        self._global_average(inputs[0], outputs[0])

    def _global_average(self, source: Tensor, output: Tensor) -> None:
        mean = self.declare(self.written(output), shape=(1, 1, 1, output.size))
        self.operator("MEAN", [source, self.integers([1, 2])], [mean], "Reducer", keepDims=True)
        self._reshape(mean, output, self.written(output).shape)

    def write_elementwise(self, op: ops.Elementwise, inputs: Tensors, outputs: Tensors) -> None:
        assert op.function == "add"
        relu = needs_relu(op, outputs[0])
        self.operator("ADD", inputs, outputs, "Add", fusedActivationFunction=relu)

    def write_pointwise(self, op: ops.Pointwise, inputs: Tensors, outputs: Tensors) -> None:
        assert op.function in ("identity", "relu")
        conversion = "DEQUANTIZE" if outputs[0].scale is None else "QUANTIZE"
        self.operator("RELU" if op.function == "relu" else conversion, inputs, outputs)

    def write_concat(self, op: ops.Concat, inputs: Tensors, outputs: Tensors) -> None:
        whole = self.written(outputs[0])
        pieces = []
        for source in inputs:
            piece = self.written(source)
            pieces.append(self.index(source))
            if (piece.scale, piece.zero_point) != (whole.scale, whole.zero_point):
                pieces[-1] = self.declare(whole, shape=piece.shape)
                self.operator("QUANTIZE", [source], pieces[-1:])
        axis = self.axis(outputs[0], op.axis)
        while len(pieces) > MOST_PIECES:
            group, shape = pieces[:MOST_PIECES], list(whole.shape)
            shape[axis] = sum(self.tensors[index].shape[axis] for index in group)
            pieces[:MOST_PIECES] = [self.declare(whole, shape=tuple(shape))]
            self.operator("CONCATENATION", group, pieces[:1], "Concatenation", axis=axis)
        self.operator("CONCATENATION", pieces, outputs, "Concatenation", axis=axis)

    def write_slice(self, op: ops.Slice, inputs: Tensors, outputs: Tensors) -> None:
        bounds = map(self.integers, (self.starts(op, inputs[0]), self.written(outputs[0]).shape))
        self.operator("SLICE", [*inputs, *bounds], outputs)

    def write_gather(self, op: ops.Gather, inputs: Tensors, outputs: Tensors) -> None:
        self.operator("GATHER", inputs, outputs, "Gather", axis=self.axis(inputs[0], op.axis))

    def write_reshape(self, op: ops.Reshape, inputs: Tensors, outputs: Tensors) -> None:
        self._reshape(inputs[0], outputs[0], self.written(outputs[0]).shape)

    def write_resize(self, op: ops.Resize, inputs: Tensors, outputs: Tensors) -> None:
        aligned = op.rows.convention == "align_corners"
        self.operator(
            "RESIZE_BILINEAR",
            [*inputs, self.integers(self.written(outputs[0]).shape[1:3])],
            outputs,
            "ResizeBilinear",
            alignCorners=aligned,
            halfPixelCenters=not aligned,
        )

    def write_softmax(self, op: ops.Softmax, inputs: Tensors, outputs: Tensors) -> None:
        self._on_row("SOFTMAX", inputs, outputs[0], "Softmax", beta=op.beta)

    def write_argmax(self, op: ops.ArgMax, inputs: Tensors, outputs: Tensors) -> None:
        axis = self.integers([self.axis(inputs[0], op.axis)])
        index_type = schema.TensorType.INT64
        self.operator("ARG_MAX", [*inputs, axis], outputs, "ArgMax", outputType=index_type)
