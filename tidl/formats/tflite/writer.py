"""Writes a prepared network as TFLite: on int8 where it has bytes, and else in float32."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from flatbuffers import flexbuffers
from numpy.typing import ArrayLike

from tidl.formats.tflite.arithmetic import FUSED_BOUNDS, stored_bounds
from tidl.formats.tflite.operators.custom import DETECTION, detection_options
from tidl.formats.tflite.operators.elementwise import BINARY, UNARY
from tidl.formats.tflite.operators.geometry import SAME, VALID
from tidl.formats.tflite.operators.images import CONVENTIONS
from tidl.formats.tflite.packing import Packer, type_number
from tidl.formats.tflite.preparing import fixed_grid
from tidl.formats.writing import plain, rules
from tidl.formats.writing.writer import (
    COMPARISONS,
    LOGIC,
    Writer,
    alike_resize,
    depthwise,
    resize_to,
)
from tidl.graph import ops
from tidl.graph.errors import require
from tidl.graph.network import Network
from tidl.graph.ops.base import Tensors
from tidl.graph.ops.elementwise import FUNCTIONS
from tidl.graph.tensor import (
    BOOLEANS,
    FLOAT32,
    FLOATS,
    INDICES,
    INT8,
    INT32,
    Array,
    Encoding,
    Shape,
    Tensor,
)

_UNARY = {(op.function, op.parameters): name for name, op in UNARY.items()}
_BINARY = {function: name for name, function in BINARY.items()}
_UNARY_ON_BYTES = ("RELU", "RELU6", "HARD_SWISH", "LEAKY_RELU", "GELU", "ABS")
_ARITHMETIC = {"add": "Add", "subtract": "Sub", "multiply": "Mul"}
_WITHOUT_INT64 = ("divide", "floor_divide", "squared_difference")
_REDUCTIONS = {
    "mean": "MEAN",
    "sum": "SUM",
    "maximum": "REDUCE_MAX",
    "minimum": "REDUCE_MIN",
    "product": "REDUCE_PROD",
}
_MIRRORS = ("reflect", "symmetric")
# XNNPACK leaves a longer concatenation to LiteRT's slower kernel.
_MOST_PIECES = 5
_MOST_AXES, _MOST_AXES_TO_TRANSPOSE = 5, 6
# LiteRT's hard swish needs its output's scale within this factor of its input's.
_HARD_SWISH_RATIO = 128
# A table is a line if every entry is within this many steps of one.
_STRAIGHT = 0.75


def _is_int8(*tensors: Tensor) -> bool:
    return all(tensor.dtype == INT8 and tensor.scale is not None for tensor in tensors)


def _working_encoding(*tensors: Tensor) -> Encoding:
    if any(tensor.scale or tensor.dtype.kind == "f" for tensor in tensors):
        return FLOATS
    return INDICES if any(tensor.dtype == INDICES.dtype for tensor in tensors) else Encoding(INT32)


class TfliteWriter(Writer):
    format = "TFLite"

    def __init__(self, network: Network, original: Network | None = None) -> None:
        super().__init__(network, original)
        self._packer = Packer(self.constants)
        self._is_quantized = any(tensor.scale for tensor in network.tensors.values())

    def serialize(self, metadata: Mapping[str, str]) -> bytes:
        self.write_layers()
        return self._packer.content(self.network.inputs, self.network.outputs, metadata)

    def _operator(
        self, name: str, inputs: Tensors, outputs: Tensors, options: str | bytes = "", **fields: Any
    ) -> None:
        most = _MOST_AXES_TO_TRANSPOSE if name == "TRANSPOSE" else _MOST_AXES
        if name not in ("RESHAPE", "QUANTIZE", "DEQUANTIZE") and len(inputs[0].shape) > most:
            raise self.lacking(f"{name} for more than {most} axes")
        if self._is_quantized and outputs[0].dtype == FLOAT32 and name != "DEQUANTIZE":
            self.note("an NPU takes only integers, and will leave these float layers to the CPU")
        self._packer.operator(name, inputs, outputs, options, **fields)

    def _integers(self, values: ArrayLike) -> Tensor:
        return self.literal(np.asarray(values, INT32))

    def _giving(
        self,
        encoding: Encoding,
        name: str,
        inputs: Tensors,
        output: Tensor,
        *rest: Any,
        **fields: Any,
    ) -> None:
        """For an operator that must answer in this encoding."""
        if encoding == output.encoding:
            self._operator(name, inputs, [output], *rest, **fields)
            return
        result = Tensor(self.fresh(name.lower()), output.shape, *encoding)
        self._operator(name, inputs, [result], *rest, **fields)
        self.finish(result, output)

    def _clamped(
        self,
        op: ops.Operation,
        name: str,
        inputs: Tensors,
        output: Tensor,
        options: str,
        **fields: Any,
    ) -> None:
        """An operator, and the layer's activation: fused into it if it has the field for that."""
        bounds = rules.stored_bounds(op, output) if output.scale else output.limits
        fusable = FUSED_BOUNDS if options not in ("Reducer", "BatchMatMul", "") else {}
        fused = [x for x in fusable if output.scale and stored_bounds(fusable[x], output) == bounds]
        if bounds == output.limits:
            self._operator(name, inputs, [output], options, **fields)
        elif fused:
            self._operator(
                name, inputs, [output], options, FusedActivationFunction=fused[0], **fields
            )
        else:
            sides = zip(("MAXIMUM", "MINIMUM"), bounds, output.limits, strict=True)
            for clamp, bound in ((clamp, x) for clamp, x, limit in sides if x != limit):
                wider = replace(output, name=self.fresh("unclamped"))
                self._operator(name, inputs, [wider], options, **fields)
                end = self.literal(np.int8(bound), output.scale, output.zero_point)
                name, inputs, options, fields = clamp, [wider, end], "", {}
            self._operator(name, inputs, [output])

    def _in(self, encoding: Encoding, op: ops.Operation, inputs: Tensors, output: Tensor) -> bool:
        """Writes the layer between conversions, unless its tensors all have this encoding."""
        if all(tensor.encoding == encoding for tensor in (*inputs, output)):
            return False
        operands = [self.converted(tensor, encoding) for tensor in inputs]
        if output.encoding == encoding:
            self.write(op, operands, [output])
        else:
            self.finish(self.emit(op, operands, encoding), output)
        return True

    def _parameters(
        self, op: ops.Weighted, source: Tensor, order: tuple[int, ...]
    ) -> tuple[Tensor, Tensor]:
        weights, bias = self.literal(op.weights.transpose(order)), self.literal(op.bias)
        if op.is_integer and op.scales is not None:
            self._packer.channel_scales[weights.name] = op.scales, order.index(0)
            self._packer.channel_scales[bias.name] = op.scales * np.float32(source.scale), 0
        return weights, bias

    def _is_converted(self, op: ops.Weighted, source: Tensor, output: Tensor) -> bool:
        if not op.is_integer:
            return self._in(FLOATS, op, [source], output)
        require(
            op.requantization is not None,
            "its integer weights give floats; quantize the model with portable=True",
        )
        require(
            op.requantization is None or op.requantization.slopes is None,
            "it applies a PReLU before it rounds; export to .onnx",
        )
        return False

    def _padding(
        self, window: ops.Window, source: Tensor, fill: float
    ) -> tuple[Tensor, dict[str, Any]]:
        """The tensor to read, and the window's options. XNNPACK folds a PAD into a convolution."""
        size, (top, left, *_) = source.shape[1:3], window.pads
        is_same = _is_same(window, size)
        wanted = window.output_size(*size)
        bottom, right = (
            max(window.reach(axis, wanted[axis]) - window.pads[axis] - size[axis], 0)
            for axis in (0, 1)
        )
        if not is_same and any((top, left, bottom, right)):
            pads = ((0, 0), (top, bottom), (left, right), (0, 0))
            source = self.emit(ops.Pad(pads, value=fill), [source])
        return source, _stepping(window, SAME if is_same else VALID)

    def write_convolution(self, op: ops.Convolution, inputs: Tensors, outputs: Tensors) -> None:
        (source,), (output,) = inputs, outputs
        if self._is_converted(op, source, output):
            return
        if op.transposed:
            self._transposed(op, source, output)
            return
        source, fields = self._padding(op.window, source, source.zero_point)
        fields["DilationHFactor"], fields["DilationWFactor"] = op.window.dilations
        name, options, order = "CONV_2D", "Conv2D", (0, 2, 3, 1)
        if op.groups > 1 and op.weights.shape[1] == 1:
            name, options, order = "DEPTHWISE_CONV_2D", "DepthwiseConv2D", (1, 2, 3, 0)
            fields["DepthMultiplier"] = len(op.weights) // op.groups
        operands = [source, *self._parameters(op, source, order)]
        self._clamped(op, name, operands, output, options, **fields)

    def _transposed(self, op: ops.Convolution, source: Tensor, output: Tensor) -> None:
        """It has no groups, dilation or pads, so zeros fill out the weights and a slice crops."""
        op = plain.without_extra(plain.ungrouped(op))
        window, (down, across) = op.window, op.window.dilations
        weights = np.zeros(
            (*op.weights.shape[:2], window.span(0), window.span(1)), op.weights.dtype
        )
        weights[..., ::down, ::across] = op.weights
        size = output.shape[1:3]
        is_same = window == window.with_same_pads(size) and _is_same(window, size)
        is_same = is_same and window.output_size(*size) == source.shape[1:3]
        result = output
        if any(window.pads) and not is_same:
            canvas = (window.reach(axis, source.shape[1 + axis]) for axis in (0, 1))
            shape = (output.shape[0], *canvas, output.shape[3])
            result = replace(output, name=self.fresh("uncropped"), shape=shape)
        filters, bias = self._parameters(replace(op, weights=weights), source, (0, 2, 3, 1))
        operands = [self._integers(result.shape), filters, source, bias]
        fields = _stepping(window, SAME if is_same else VALID)
        self._clamped(op, "TRANSPOSE_CONV", operands, result, "TransposeConv", **fields)
        if result is not output:
            cuts = ((pad, pad + side, 1) for pad, side in zip(window.pads, size, strict=False))
            self.write(ops.Slice(((None, None, 1), *cuts)), [result], [output])

    def write_dense(self, op: ops.Dense, inputs: Tensors, outputs: Tensors) -> None:
        (source,), (output,) = inputs, outputs
        if not self._is_converted(op, source, output):
            operands = [source, *self._parameters(op, source, (0, 1))]
            self._clamped(op, "FULLY_CONNECTED", operands, output, "FullyConnected")

    def write_matrix_product(self, op: ops.Operation, inputs: Tensors, outputs: Tensors) -> None:
        if _is_int8(*inputs, *outputs) or not self._in(
            FLOATS, ops.MatrixProduct(), inputs, *outputs
        ):
            self._clamped(op, "BATCH_MATMUL", inputs, outputs[0], "BatchMatMul")

    def _pool(self, name: str, window: ops.Window, source: Tensor, output: Tensor) -> None:
        lowest = source.limits[0] if source.scale else -np.inf
        source, fields = self._padding(window, source, lowest)
        fields["FilterHeight"], fields["FilterWidth"] = window.kernel
        self._giving(source.encoding, name, [source], output, "Pool2D", **fields)

    def write_max_pool(self, op: ops.MaxPool, inputs: Tensors, outputs: Tensors) -> None:
        if not _is_int8(*inputs) and self._in(FLOATS, op, inputs, *outputs):
            return
        window, source = self.plain_pool(op, inputs[0], outputs[0])
        if window.dilations == (1, 1):
            self._pool("MAX_POOL_2D", window, source, outputs[0])
            return
        top, left, bottom, right = window.pads
        lowest = source.limits[0] if source.scale else -np.inf
        pad = ops.Pad(((0, 0), (top, bottom), (left, right), (0, 0)), value=lowest)
        padded, size = self.emit(pad, [source]), (outputs[0].shape[1], outputs[0].shape[2])
        taps = [
            self.emit(
                ops.Slice(((None, None, 1), *((x.start, x.stop, x.step) for x in cuts))), [padded]
            )
            for _, *cuts in window.slices(size)
        ]
        self.write(ops.Elementwise("maximum"), [*taps, taps[0]][: max(len(taps), 2)], outputs)

    def write_average_pool(self, op: ops.AveragePool, inputs: Tensors, outputs: Tensors) -> None:
        """AVERAGE_POOL_2D counts no pads, and ignores its output's scale. Else weights serve."""
        (output,) = outputs
        rescaled = replace(op, averaging=ops.Averaging.RESCALED)
        if not _is_int8(*inputs, output) and self._in(FLOATS, rescaled, inputs, output):
            return
        divisors = op.divisors(inputs[0])
        window, source = self.plain_pool(op, inputs[0], output)
        fits = _is_same(window, source.shape[1:3]) or not any(window.pads)
        fits = fits and window.dilations == (1, 1)
        fits = fits and bool((ops.AveragePool(window, True).divisors(source) == divisors).all())
        if fits and (source.encoding == output.encoding or np.ptp(divisors)):
            self._pool("AVERAGE_POOL_2D", window, source, output)
        else:
            self.average_by_weights(op, window, source, divisors, output)

    def write_reduce(self, op: ops.Reduce, inputs: Tensors, outputs: Tensors) -> None:
        (source,), (output,) = inputs, outputs
        name, operands = _REDUCTIONS[op.function], [source, self._integers(op.axes or [0])]
        if not op.axes:
            self.finish(source, output)
        elif _is_int8(source) and op.function in ("maximum", "minimum"):
            self._giving(source.encoding, name, operands, output, "Reducer", KeepDims=op.keep_axes)
        elif (_is_int8(source, output) and op.function != "product") or not self._in(
            FLOATS if op.function == "mean" else _working_encoding(source),
            replace(op, requantization=None),
            inputs,
            output,
        ):
            self._clamped(op, name, operands, output, "Reducer", KeepDims=op.keep_axes)

    def write_argmax(self, op: ops.ArgMax, inputs: Tensors, outputs: Tensors) -> None:
        (source,), (output,) = inputs, outputs
        if not source.is_byte and source.dtype != INT32:
            source = self.converted(source, FLOATS)
        if op.last_on_ties:
            backwards = ops.Slice((*[(None, None, 1)] * op.axis, (None, None, -1)))
            first = replace(op, last_on_ties=False)
            index = self.emit(first, [self.emit(backwards, [source])], Encoding(INT32))
            self.finish(
                self.combine("subtract", self._integers(source.shape[op.axis] - 1), index), output
            )
        elif op.keep_axes:
            index = self.emit(replace(op, keep_axes=False), [source], output.encoding)
            self.write(ops.Reshape(output.shape), [index], outputs)
        else:
            index = Tensor("", (), output.dtype if output.dtype.itemsize > 1 else INT32)
            name, options = ("ARG_MIN", "ArgMin") if op.smallest else ("ARG_MAX", "ArgMax")
            operands = [source, self._integers([op.axis])]
            self._giving(
                index.encoding, name, operands, output, options, OutputType=type_number(index)
            )

    def write_top_k(self, op: ops.TopK, inputs: Tensors, outputs: Tensors) -> None:
        source = inputs[0]
        if op.smallest:
            source = self.apply("negate", self.converted(source, _working_encoding(source)))
        best = replace(source, name=self.fresh("best"), shape=outputs[0].shape)
        places = Tensor(self.fresh("places"), best.shape, INT32)
        self._operator("TOPK_V2", [source, self._integers(op.count)], [best, places])
        self.finish(self.apply("negate", best) if op.smallest else best, outputs[0])
        self.finish(places, outputs[1])

    def write_softmax(self, op: ops.Softmax, inputs: Tensors, outputs: Tensors) -> None:
        (source,), (output,) = inputs, outputs
        grid = fixed_grid(op, output) if _is_int8(source) else None
        if grid is None and self._in(FLOATS, op, inputs, output):
            return
        if op.logarithm:
            scaled = source if op.beta == 1 else self.combine("multiply", source, op.beta)
            self._operator("LOG_SOFTMAX", [scaled], outputs)
        else:
            self._giving(grid or FLOATS, "SOFTMAX", inputs, output, "Softmax", Beta=op.beta)

    def _convert(self, source: Tensor, output: Tensor) -> None:
        if source.encoding == output.encoding:
            self.write(ops.Reshape(), [source], [output])
        elif source.scale is None and output.scale is None:
            self._operator("CAST", [source], [output])
        elif output.scale is None:
            self._giving(FLOATS, "DEQUANTIZE", [source], output)
        else:
            real = source if source.scale else self.converted(source, FLOATS)
            self._operator("QUANTIZE", [real], [output])

    def write_cast(self, op: ops.Cast, inputs: Tensors, outputs: Tensors) -> None:
        self._operator("CAST", inputs, outputs)

    def write_pointwise(self, op: ops.Pointwise, inputs: Tensors, outputs: Tensors) -> None:
        (source,), (output,) = inputs, outputs
        name, options, fields = _UNARY.get((op.function, op.parameters)), "", {}
        if op.function == "leaky_relu" and op.table is None:
            name, options, fields = "LEAKY_RELU", "LeakyRelu", {"Alpha": op.parameters[0]}
        elif op.function in ("gelu", "gelu_tanh"):
            name, options, fields = "GELU", "Gelu", {"Approximate": op.function != "gelu"}
        if op.table is not None:
            self._table(op.table, source, output)
        elif op.function == "identity":
            self._convert(source, output)
        elif not _is_int8(source, output):
            if self._in(BOOLEANS if op.function == "not" else FLOATS, op, inputs, output):
                return
            if name:
                self._operator(name, inputs, outputs, options, **fields)
            elif op.function == "clip":
                floored = self.combine("maximum", source, float(op.parameters[0]))
                self.write(
                    ops.Elementwise("minimum"),
                    [floored, self.literal(float(op.parameters[1]))],
                    outputs,
                )
            else:
                self.spell_function(op, source, output)
        elif name and (grid := fixed_grid(op, output)):
            self._giving(grid, name, inputs, output)
        elif op.function == "silu":
            gate = self.emit(ops.Pointwise("sigmoid"), inputs, Encoding(INT8, 1 / 256, -128))
            self.write(ops.Elementwise("multiply"), [source, gate], outputs)
        elif name in _UNARY_ON_BYTES and (source.scale or 1) < _HARD_SWISH_RATIO * (
            output.scale or 1
        ):
            self._operator(name, inputs, outputs, options, **fields)
        else:
            self._table(op.tabulate(source, output), source, output)

    def _table(self, table: Array, source: Tensor, output: Tensor) -> None:
        """A clamped line, as hard sigmoid is, stays on an NPU as a depthwise layer."""
        line = _line_through(table) if _is_int8(source, output) else None
        if line is None:
            self.look_up(table, source, output)
            return
        slope, first = line
        step, ends = output.scale or 1, sorted((first, first + 255 * slope))
        # Only an end that the line passes needs a clamp.
        bounds = (
            int(table.min()) if ends[0] < table.min() - _STRAIGHT else output.limits[0],
            int(table.max()) if ends[1] > table.max() + _STRAIGHT else output.limits[1],
        )
        offset = (first + slope * (source.zero_point - source.limits[0]) - output.zero_point) * step
        if len(source.shape) != 4:
            source = self.emit(ops.Reshape((1, 1, -1, *(source.shape or (1,))[-1:])), [source])
        gain = slope * step / (source.scale or 1)
        op = depthwise(ops.Window((1, 1)), True, source, output, gain, offset, bounds)
        if source.shape == output.shape:
            self.write(op, [source], [output])
        else:
            self.write(
                ops.Reshape(output.shape), [self.emit(op, [source], output.encoding)], [output]
            )

    def write_elementwise(self, op: ops.Elementwise, inputs: Tensors, outputs: Tensors) -> None:
        (output,), function = outputs, op.function
        real = ops.Elementwise(function)
        if len(inputs) > 2:
            first = self.emit(real, inputs[:2], _holding(function, inputs[:2], output))
            rest = replace(op, gains=op.gains[1:])
            self.write(rest, [first, *inputs[2:]], outputs)
        elif not _is_int8(*inputs, output):
            self._unquantized(real, inputs, output)
        elif function in _ARITHMETIC:
            self._clamped(op, _BINARY[function], inputs, output, _ARITHMETIC[function])
        elif function in ("maximum", "minimum"):
            operands = [self.converted(tensor, output.encoding) for tensor in inputs]
            self._clamped(op, _BINARY[function], operands, output, "")
        elif function in ("prelu", "squared_difference") and len(output.shape) <= 4:
            self._operator(_BINARY[function], inputs, outputs)
        else:
            self._unquantized(real, inputs, output)

    def _unquantized(self, op: ops.Elementwise, inputs: Tensors, output: Tensor) -> None:
        function = op.function
        encoding = BOOLEANS if function in LOGIC else _working_encoding(*inputs)
        encoding = FLOATS if function in ("prelu", "remainder", "power") else encoding
        if encoding == INDICES and function in _WITHOUT_INT64:
            encoding = Encoding(INT32)
        a, b = (self.converted(tensor, encoding) for tensor in inputs)
        if function == "remainder":
            rest = self.combine("floor_modulo", self.apply("abs", a), self.apply("abs", b))
            self.finish(self.combine("multiply", rest, self.apply("sign", a)), output)
        elif function == "prelu" and (a.shape != output.shape or len(a.shape) > 4):
            self.finish(self.where_negative(a, self.combine("multiply", a, b), a), output)
        else:
            name = "NOT_EQUAL" if function == "xor" else _BINARY[function]
            result = BOOLEANS if function in COMPARISONS else encoding
            self._giving(
                result, name, [a, b], output, {**_ARITHMETIC, "divide": "Div"}.get(function, "")
            )

    def write_select(self, op: ops.Select, inputs: Tensors, outputs: Tensors) -> None:
        encoding = outputs[0].encoding
        branches = [self.converted(tensor, encoding) for tensor in inputs[1:]]
        self._operator("SELECT_V2", [self.converted(inputs[0], BOOLEANS), *branches], outputs)

    def write_concat(self, op: ops.Concat, inputs: Tensors, outputs: Tensors) -> None:
        pieces = [self.converted(tensor, outputs[0].encoding) for tensor in inputs]
        while len(pieces) > _MOST_PIECES:
            pieces[:_MOST_PIECES] = [self.emit(ops.Concat(op.axis), pieces[:_MOST_PIECES])]
        self._operator("CONCATENATION", pieces, outputs, "Concatenation", Axis=op.axis)

    def write_reshape(self, op: ops.Reshape, inputs: Tensors, outputs: Tensors) -> None:
        (source,), (output,) = inputs, outputs
        if source.encoding == output.encoding or not _is_int8(source, output):
            self._operator("RESHAPE", [source, self._shape(output)], outputs)
            return
        # Delegates and NPUs refuse a RESHAPE that changes the scale.
        source = source if source.shape == output.shape else self.emit(op, inputs)
        self._table(source.every_value(), source, output)

    def _shape(self, tensor: Tensor) -> Tensor:
        # No Tensor is empty, so a scalar's shape is spelled as old converters do.
        return self._integers(tensor.shape or 0)

    def write_transpose(self, op: ops.Transpose, inputs: Tensors, outputs: Tensors) -> None:
        self._operator("TRANSPOSE", [*inputs, self._integers(op.order)], outputs)

    def write_slice(self, op: ops.Slice, inputs: Tensors, outputs: Tensors) -> None:
        ranges = op.ranges(inputs[0].shape)
        starts = self._integers([taken.start for taken in ranges])
        if all(taken.step == 1 for taken in ranges):
            self._operator("SLICE", [*inputs, starts, self._shape(outputs[0])], outputs)
            return
        stops = [taken[-1] + np.sign(taken.step) for taken in ranges]
        steps = [taken.step if len(taken) > 1 else np.sign(taken.step) for taken in ranges]
        to_the_start = sum((stop < 0) << axis for axis, stop in enumerate(stops))
        operands = [*inputs, starts, self._integers(stops), self._integers(steps)]
        self._operator(
            "STRIDED_SLICE", operands, outputs, "StridedSlice", EndMask=int(to_the_start)
        )

    def write_split(self, op: ops.Split, inputs: Tensors, outputs: Tensors) -> None:
        for at, output in enumerate(outputs):
            piece = ops.Slice.along(op.axis, sum(op.sizes[:at]), op.sizes[at])
            self.write(piece, inputs, [output])

    def write_broadcast(self, op: ops.Broadcast, inputs: Tensors, outputs: Tensors) -> None:
        self._operator("BROADCAST_TO", [*inputs, self._shape(outputs[0])], outputs)

    def write_pad(self, op: ops.Pad, inputs: Tensors, outputs: Tensors) -> None:
        (source,) = inputs
        operands = [source, self._integers(op.pads)]
        is_near = all(max(ends) < side for ends, side in zip(op.pads, source.shape, strict=True))
        if op.mode in _MIRRORS and is_near:
            self._operator(
                "MIRROR_PAD", operands, outputs, "MirrorPad", Mode=_MIRRORS.index(op.mode)
            )
        elif op.mode != "constant":
            self.pad_by_taking(op, source, outputs[0])
        elif op.value == source.zero_point:
            self._operator("PAD", operands, outputs, "Pad")
        else:
            fill = self.literal(np.array(op.value, source.dtype), source.scale, source.zero_point)
            self._operator("PADV2", [*operands, fill], outputs, "PadV2")

    def _from_zero(self, indices: Tensor, sides: int | Shape) -> Tensor:
        """TFLite has no negative indices."""
        if indices.name in self.constants:
            return self._integers(self.constants[indices.name].astype(np.int64) % sides)
        whole = self.converted(indices, Encoding(INT32))
        return self.combine("floor_modulo", whole, np.asarray(sides, INT32))

    def gather(self, source: Tensor, indices: Tensor, axis: int, output: Tensor) -> None:
        self._operator("GATHER", [source, indices], [output], "Gather", Axis=axis)

    def write_gather(self, op: ops.Gather, inputs: Tensors, outputs: Tensors) -> None:
        source, indices = inputs
        if indices.name in self.constants and indices.size == 1:
            # NPUs have slices, but no gather.
            at = self.constants[indices.name].item() % source.shape[op.axis]
            piece = self.emit(ops.Slice.along(op.axis, at, 1), [source])
            self.write(ops.Reshape(outputs[0].shape), [piece], outputs)
        else:
            self.gather(
                source, self._from_zero(indices, source.shape[op.axis]), op.axis, outputs[0]
            )

    def write_gather_nd(self, op: ops.GatherND, inputs: Tensors, outputs: Tensors) -> None:
        source, indices = inputs
        places = self._from_zero(indices, source.shape[: indices.shape[-1]])
        self._operator("GATHER_ND", [source, places], outputs)

    def write_resize(self, op: ops.Resize, inputs: Tensors, outputs: Tensors) -> None:
        (source,), size = inputs, outputs[0].shape[1:3]
        if not _is_int8(source) and self._in(FLOATS, op, inputs, *outputs):
            return
        # Its own kind comes first, and a blend may have been placed in fixed point.
        styles = sorted(
            CONVENTIONS.items(), reverse=op.rows.mode == "linear" and not op.rows.points
        )
        for (blends, corners, centres), convention in styles:
            mode = "linear" if blends else "round" if corners else "floor"
            others = (
                resize_to(size, ops.Sampling(mode, convention, stepping=stepping), True)
                for stepping in (ops.Stepping.MULTIPLIED, ops.Stepping.FIXED)[: 1 + blends]
            )
            if alike_resize(op, source, others):
                name = "Bilinear" if blends else "NearestNeighbor"
                self._operator(
                    "RESIZE_BILINEAR" if blends else "RESIZE_NEAREST_NEIGHBOR",
                    [source, self._integers(size)],
                    outputs,
                    f"Resize{name}",
                    AlignCorners=corners,
                    HalfPixelCenters=centres,
                )
                return
        self.resize_by_taking(op, source, outputs[0])

    def write_detection_postprocess(
        self, op: ops.DetectionPostProcess, inputs: Tensors, outputs: Tensors
    ) -> None:
        operands = [self.converted(tensor, FLOATS) for tensor in inputs]
        self._operator(
            DETECTION, operands, outputs, bytes(flexbuffers.Dumps(detection_options(op)))
        )


def _stepping(window: ops.Window, padding: int) -> dict[str, Any]:
    return {"Padding": padding, "StrideH": window.strides[0], "StrideW": window.strides[1]}


def _is_same(window: ops.Window, size: Shape) -> bool:
    """Whether SAME padding places the window so."""
    same = window.with_same_pads(size)
    return (window.pads[:2], window.output_size(*size)) == (same.pads[:2], same.output_size(*size))


def _line_through(table: Array) -> tuple[float, float] | None:
    """The slope and the first value of the line that a table clamps, if it is one."""
    at = np.flatnonzero((table > table.min()) & (table < table.max()))
    if len(at) < 2:
        return None
    values, places = table[at].astype(np.float64), at - at.mean()
    slope = float((places * values).sum() / np.square(places).sum())
    first = float(values.mean() - slope * at.mean())
    line = (first + slope * np.arange(256)).clip(table.min(), table.max())
    return (slope, first) if slope and np.abs(line - table).max() <= _STRAIGHT else None


def _holding(function: str, inputs: Tensors, output: Tensor) -> Encoding:
    """For a partial result: an encoding that holds whatever the function can give."""
    if not _is_int8(*inputs, output):
        return BOOLEANS if function in LOGIC else _working_encoding(*inputs)
    if function not in _ARITHMETIC:
        return output.encoding if function in ("maximum", "minimum") else FLOATS
    first, second = (tensor.dequantize(tensor.limits) for tensor in inputs)
    ends = FUNCTIONS[function](first[:, None], second)
    scale = float(np.float32(np.ptp(ends) / 255))
    return Encoding(INT8, scale, round(-128 - float(ends.min()) / scale))
