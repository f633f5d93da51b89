"""Writes a network as ONNX: float operators, between QuantizeLinear and DequantizeLinear."""

from __future__ import annotations

from dataclasses import replace
from itertools import product
from typing import Any

import numpy as np

from tidl.formats.onnx.nodes import NodeWriter
from tidl.formats.writing.encodings import with_bytes
from tidl.formats.writing.layouts import with_layout
from tidl.formats.writing.plain import restated, without_extra
from tidl.formats.writing.rules import stored_bounds
from tidl.formats.writing.writer import COMPARISONS, LOGIC, alike_resize, resize_to
from tidl.graph import ops
from tidl.graph.errors import require
from tidl.graph.network import Network
from tidl.graph.ops.base import Tensors
from tidl.graph.shapes import along
from tidl.graph.sizes.formula import is_open
from tidl.graph.tensor import FLOAT32, INT32, UINT8, Tensor

_BOOL, _INT64 = np.dtype(np.bool_), np.dtype(np.int64)
# Each function's operator, and the names of its parameters.
_UNARY = {
    **{
        name: (name.title(),)
        for name in ["abs", "ceil", "cos", "erf", "exp", "floor", "log", "not", "relu", "round"]
    },
    **{name: (name.title(),) for name in ["reciprocal", "sigmoid", "sign", "sin", "sqrt", "tanh"]},
    **{name: (name.title(),) for name in ("softplus", "softsign")},
    "elu": ("Elu", "alpha"),
    "hard_sigmoid": ("HardSigmoid", "alpha", "beta"),
    "hard_swish": ("HardSwish",),
    "leaky_relu": ("LeakyRelu", "alpha"),
    "negate": ("Neg",),
    "selu": ("Selu", "alpha", "gamma"),
}
_BINARY = {
    **{name: name.title() for name in ["add", "and", "equal", "greater", "less", "or", "xor"]},
    "divide": "Div",
    "greater_equal": "GreaterOrEqual",
    "less_equal": "LessOrEqual",
    "maximum": "Max",
    "minimum": "Min",
    "multiply": "Mul",
    "power": "Pow",
    "subtract": "Sub",
}
_REDUCTIONS = {"maximum": "Max", "mean": "Mean", "minimum": "Min", "product": "Prod", "sum": "Sum"}
_CONVENTIONS = (
    *("half_pixel", "asymmetric", "align_corners", "pytorch_half_pixel", "half_pixel_symmetric"),
)
_MODES = ("linear", "floor", "round_prefer_floor", "round_prefer_ceil", "ceil")
# TFLite's rules, in ONNX's words.
_SYNONYMS = {
    ("floor", "tf_half_pixel_for_nn"): ("round_prefer_ceil", "half_pixel"),
    ("round", "align_corners"): ("round_prefer_ceil", "align_corners"),
}
_GRID_MODES = {"nearest": "nearest", "linear": "bilinear", "cubic": "bicubic"}
_AUTO_PADS = {"SAME_UPPER": True, "SAME_LOWER": False}
_FAR = 2**63 - 1


def prepared(network: Network) -> Network:
    """Inputs and outputs stay as they are. Inside, uint8 is what onnxruntime's kernels take."""
    edges = (*network.input_names, *network.output_names)
    return with_layout(with_bytes(restated(network), UINT8, edges), False, {})


def _working_type(*tensors: Tensor) -> np.dtype[Any]:
    """Runtimes lack most kernels for bare bytes."""
    if any(tensor.scale or tensor.dtype.kind == "f" for tensor in tensors):
        return FLOAT32
    dtype = np.result_type(*(tensor.dtype for tensor in tensors))
    return dtype if dtype in (_BOOL, _INT64) else INT32


class OnnxWriter(NodeWriter):
    def _store_activated(self, op: ops.Operation, value: str, output: Tensor) -> None:
        """A clamp comes after the rounding, where it leaves the layer on its integer kernel."""
        bounds = stored_bounds(op, output)
        if output.scale is None or bounds == output.limits:
            self.store(value, output)
            return
        rounded = replace(output, name=self.fresh("unclamped"))
        self.store(value, rounded)
        self.write(ops.Pointwise("clip", tuple(output.dequantize(bounds))), [rounded], [output])

    def _rows_as_bytes(self, op: ops.Weighted, source: Tensor) -> str:
        """Each row rounded to its own range, as `token_bytes` does."""
        rows, axes = self.real(source), self.integers([op.channel_axis])
        least, most = (self.node(name, rows, axes) for name in ("ReduceMin", "ReduceMax"))
        step = self.node("Div", self.node("Sub", most, least), self.floats(255))
        step = self.node("Max", step, self.floats(np.finfo(np.float32).tiny))
        steps = self.node("Round", self.node("Div", self.node("Sub", rows, least), step))
        return self.node("Add", self.node("Mul", steps, step), least)

    def _weighted(
        self, name: str, op: ops.Weighted, source: Tensor, output: Tensor, **attributes: Any
    ) -> None:
        rule, weights, scales, axis = op.requantization, op.weights, op.scales, 0
        is_by_rows = op.is_integer and source.scale is None
        operands = [self._rows_as_bytes(op, source) if is_by_rows else self.real(source, FLOAT32)]
        if op.is_integer and rule is None:
            self.note(
                "other runtimes have no integer kernel that gives floats, and will be slow unless "
                "the model is quantized with portable=True. These layers will run in float there"
            )
        if op.is_integer and scales is not None:
            scales = np.broadcast_to(scales, len(weights))
        if name == "ConvTranspose":
            groups = attributes["group"]
            if op.is_integer and scales is not None and groups not in (1, len(weights)):
                # No one axis of its weights holds the output channels.
                weights, scales = weights * along(scales, 0, 4), None
            by_group = weights.reshape(groups, -1, *weights.shape[1:]).swapaxes(1, 2)
            weights, axis = by_group.reshape(-1, *by_group.shape[2:]), int(groups == 1)
        is_scaled = weights.dtype.kind == "i" and scales is not None
        operands.append(self.scaled(weights, scales, axis) if is_scaled else self.floats(weights))
        if rule is None:
            operands.append(self.floats(op.bias))
        else:
            operands.append(
                self.scaled(op.bias, np.float32(source.scale) * np.asarray(op.scales), 0)
            )
        value = self.node(name, *operands, **attributes)
        if rule is not None and rule.slopes is not None:
            slopes = along(rule.slopes / 256, 0, len(output.shape) - 1)
            value = self.node("PRelu", value, self.floats(slopes))
        self._store_activated(op, value, output)

    def _padded(self, window: ops.Window, source: Tensor, fill: float) -> tuple[ops.Window, Tensor]:
        """For pads that an attribute cannot hold."""
        top, left, bottom, right = window.pads
        pad = ops.Pad(((0, 0), (0, 0), (top, bottom), (left, right)), value=fill)
        return replace(window, pads=(0, 0, 0, 0)), self.emit(pad, [source])

    def _window(self, window: ops.Window) -> dict[str, Any]:
        self.relies_on(window)
        named = {"kernel_shape": window.kernel, "strides": window.strides, "pads": window.pads}
        named |= {"dilations": window.dilations} if window.dilations != (1, 1) else {}
        return {name: list(map(int, values)) for name, values in named.items()}

    def _same_window(self, window: ops.Window, source: Tensor) -> dict[str, Any]:
        """Open pads are mostly those that `auto_pad` gives."""
        sides = (*source.shape[2:], *window.pads)
        for name, more_after in _AUTO_PADS.items() if is_open(window.pads) else ():
            trials = self.at_other_sizes(sides)
            if all(list(window.with_same_pads(x[:2], more_after).pads) == x[2:] for x in trials):
                return {"kernel_shape": window.kernel, "strides": window.strides, "auto_pad": name}
        return self._window(window)

    def write_convolution(self, op: ops.Convolution, inputs: Tensors, outputs: Tensors) -> None:
        (source,), name = inputs, "ConvTranspose" if op.transposed else "Conv"
        if op.transposed:
            self.relies_on(op.window, op.extra)
            op = without_extra(op)
        window = op.window
        if is_open(window.pads) and not op.transposed:
            window, source = self._padded(window, source, source.zero_point)
        self._weighted(name, op, source, outputs[0], group=op.groups, **self._window(window))

    def write_dense(self, op: ops.Dense, inputs: Tensors, outputs: Tensors) -> None:
        (source,), (output,) = inputs, outputs
        if len(source.shape) == 2 and op.shape is None:
            self._weighted("Gemm", op, source, output, transB=1)
            return
        # Only a constant's recipe has not been restated.
        require(op.shape is None and not op.is_integer, "it is computed from an open axis")
        sums = self.node("MatMul", self.real(source, FLOAT32), self.floats(op.weights.T))
        self.store(self.node("Add", sums, self.floats(op.bias)), output)

    def write_matrix_product(self, op: ops.Operation, inputs: Tensors, outputs: Tensors) -> None:
        dtype = _working_type(*inputs)
        value = self.node("MatMul", *(self.real(tensor, dtype) for tensor in inputs))
        if outputs[0].scale:
            self._store_activated(op, value, outputs[0])
        else:
            self.store(value, outputs[0], dtype)

    def _pooling(
        self, op: ops.Pool, source: Tensor, output: Tensor
    ) -> tuple[ops.Window, Tensor, dict[str, Any]]:
        if is_open(source.shape[2:]) and op.extra == (0, 0) and not is_open(op.extra):
            return op.window, source, {"ceil_mode": 1} if op.ceil_mode else {}
        self.relies_on(op.extra, source.shape[2:])
        return *self.plain_pool(op, source, output), {}

    def write_max_pool(self, op: ops.MaxPool, inputs: Tensors, outputs: Tensors) -> None:
        window, source, rounding = self._pooling(op, inputs[0], outputs[0])
        lowest = -np.inf if source.dtype == FLOAT32 else np.iinfo(source.dtype).min
        if not rounding and (is_open(window.pads) or _has_wide_pads(window)):
            window, source = self._padded(window, source, lowest)
        value = self.node("MaxPool", self.real(source, FLOAT32), **self._window(window), **rounding)
        self.store(value, outputs[0])

    def write_average_pool(self, op: ops.AveragePool, inputs: Tensors, outputs: Tensors) -> None:
        (source,), (output,) = inputs, outputs
        window, source, rounding = self._pooling(op, source, output)
        divisors = op.divisors(inputs[0])
        plain = ops.AveragePool(window, count_pads=op.count_pads, ceil_mode=bool(rounding))
        # onnxruntime's integer kernel takes no dilations.
        is_usual = window.dilations == (1, 1) and not _has_wide_pads(window)
        if is_usual and (plain.divisors(source) == divisors).all():
            named = self._same_window(window, source) | rounding
            named["count_include_pad"] = int(op.count_pads)
            self.store(self.node("AveragePool", self.real(source, FLOAT32), **named), output)
        else:
            self.relies_on(inputs[0].shape[2:])
            window, source = self.plain_pool(op, inputs[0], output)
            self.average_by_weights(op, window, source, divisors, output)

    def write_reduce(self, op: ops.Reduce, inputs: Tensors, outputs: Tensors) -> None:
        (source,), (output,) = inputs, outputs
        dtype = FLOAT32 if op.function == "mean" else _working_type(source)
        dtype = INT32 if dtype == _BOOL else dtype
        if op.shape is not None:
            result = self.emit(replace(op, shape=None), inputs, output.encoding)
            self.write(ops.Reshape(op.shape), [result], outputs)
        elif op.function == "mean" and op.axes == (2, 3) and len(source.shape) == 4:
            means = output if op.keep_axes else replace(output, name=self.fresh("means"))
            self._store_activated(
                op, self.node("GlobalAveragePool", self.real(source, dtype)), means
            )
            if not op.keep_axes:
                self.move("Squeeze", means, outputs, self.integers([2, 3]))
        else:
            value = self.node(
                f"Reduce{_REDUCTIONS[op.function]}",
                *(self.real(source, dtype), self.integers(op.axes)),
                keepdims=int(op.keep_axes),
                **({} if op.axes else {"noop_with_empty_axes": 1}),
            )
            if output.scale and dtype == FLOAT32:
                self._store_activated(op, value, output)
            else:
                self.store(value, output, dtype)

    def write_argmax(self, op: ops.ArgMax, inputs: Tensors, outputs: Tensors) -> None:
        (source,) = inputs
        stored = self.name(source) if source.is_byte else self.real(source, _working_type(source))
        value = self.node(
            "ArgMin" if op.smallest else "ArgMax",
            stored,
            axis=op.axis,
            keepdims=int(op.keep_axes),
            select_last_index=int(op.last_on_ties),
        )
        self.store(value, outputs[0], _INT64)

    def write_top_k(self, op: ops.TopK, inputs: Tensors, outputs: Tensors) -> None:
        source, dtype = replace(outputs[0], name=inputs[0].name), _working_type(inputs[0])
        operands = self.real(source, dtype), self.sides([op.count])
        best, places = self.nodes_of("TopK", operands, 2, axis=op.axis, largest=1 - op.smallest)
        self.store(best, outputs[0], dtype)
        self.store(places, outputs[1], _INT64)

    def write_softmax(self, op: ops.Softmax, inputs: Tensors, outputs: Tensors) -> None:
        require(len(op.axes) == 1 and op.shape is None, "it is computed from an open axis")
        value = self.real(inputs[0], FLOAT32)
        value = value if op.beta == 1 else self.node("Mul", value, self.floats(op.beta))
        name = "LogSoftmax" if op.logarithm else "Softmax"
        self.store(self.node(name, value, axis=op.axes[0]), outputs[0])

    def write_pointwise(self, op: ops.Pointwise, inputs: Tensors, outputs: Tensors) -> None:
        (source,), (output,) = inputs, outputs
        dtype = _working_type(source)
        if op.table is not None and op.formula and not _has_casts(op):
            self.spell_formula(op, source, output)
        elif op.table is not None:
            self.look_up(op.table, source, output)
        elif op.function == "identity":
            self.store(self.real(source), output, FLOAT32 if source.scale else source.dtype)
        elif op.function == "clip":
            low, high = op.parameters
            real = self.real(source, FLOAT32)
            self.store(self.node("Clip", real, self.floats(low), self.floats(high)), output)
        elif op.function in _UNARY:
            name, *keys = _UNARY[op.function]
            keeps_type = op.function in ("abs", "negate", "sign")
            dtype = _BOOL if op.function == "not" else dtype if keeps_type else FLOAT32
            attributes = dict(zip(keys, map(float, op.parameters), strict=True))
            self.store(self.node(name, self.real(source, dtype), **attributes), output, dtype)
        else:
            self.spell_function(op, source, output)

    def write_cast(self, op: ops.Cast, inputs: Tensors, outputs: Tensors) -> None:
        self.keep(self.cast(self.name(inputs[0]), outputs[0].dtype), outputs[0])

    def write_elementwise(self, op: ops.Elementwise, inputs: Tensors, outputs: Tensors) -> None:
        dtype = _BOOL if op.function in LOGIC else _working_type(*inputs)
        value, *others = (self.real(tensor, dtype) for tensor in inputs)
        for other in others:
            is_whole = inputs[0].shape == outputs[0].shape
            value = self._binary(op.function, value, other, dtype, is_whole)
        if op.function in COMPARISONS or not (outputs[0].scale and dtype == FLOAT32):
            self.store(value, outputs[0], _BOOL if op.function in COMPARISONS else dtype)
        else:
            self._store_activated(op, value, outputs[0])

    def _binary(self, function: str, a: str, b: str, dtype: np.dtype[Any], is_whole: bool) -> str:
        node = self.node
        match function, dtype.kind:
            case "not_equal", _:
                return node("Not", node("Equal", a, b))
            case "squared_difference", _:
                return node("Mul", *[node("Sub", a, b)] * 2)
            case "prelu", "f" if is_whole:
                return node("PRelu", a, b)
            case "prelu", _:
                is_negative = node("Less", a, self.constant(np.zeros((), dtype)))
                return node("Where", is_negative, node("Mul", a, b), a)
            case "remainder", _:
                return node("Mod", a, b, fmod=1)
            case "floor_divide", "f":
                return node("Floor", node("Div", a, b))
            case "floor_divide", _:
                return self.floor_quotient(a, b)
            case "floor_modulo", "f":
                return node("Sub", a, node("Mul", node("Floor", node("Div", a, b)), b))
            case "floor_modulo", _:
                return node("Mod", a, b)
        return node(_BINARY[function], a, b)

    def write_select(self, op: ops.Select, inputs: Tensors, outputs: Tensors) -> None:
        dtype = _working_type(*inputs[1:])
        dtype = INT32 if dtype == _BOOL else dtype
        branches = (self.real(tensor, dtype) for tensor in inputs[1:])
        self.store(self.node("Where", self.real(inputs[0], _BOOL), *branches), outputs[0], dtype)

    def write_concat(self, op: ops.Concat, inputs: Tensors, outputs: Tensors) -> None:
        (output,) = outputs
        dtype = FLOAT32 if output.scale else output.dtype
        pieces = (self.real(tensor, dtype) for tensor in inputs)
        self.store(self.node("Concat", *pieces, axis=op.axis), output, dtype)

    def write_reshape(self, op: ops.Reshape, inputs: Tensors, outputs: Tensors) -> None:
        (source,), (output,) = inputs, outputs
        source = replace(output, name=source.name)
        if op.shape is None:
            self.move("Identity", source, outputs)
        else:
            self.move("Reshape", source, outputs, self.sides(op.shape))

    def write_transpose(self, op: ops.Transpose, inputs: Tensors, outputs: Tensors) -> None:
        if [x.kind for x in self.network.consumers.get(outputs[0].name, ())] == ["argmax"]:
            # It reads bare bytes, and OpenVINO would convert the largest tensor to float for this.
            self.keep(self.node("Transpose", self.name(inputs[0]), perm=op.order), outputs[0])
        else:
            self.move("Transpose", inputs[0], outputs, perm=op.order)

    def write_slice(self, op: ops.Slice, inputs: Tensors, outputs: Tensors) -> None:
        cuts = [(0, _FAR, 0, 1)]
        for axis, (start, stop, step) in enumerate(op.cuts):
            first, last = (0, _FAR) if step > 0 else (-1, -_FAR)
            if (start, stop, step) != (None, None, 1):
                cuts += [
                    (first if start is None else start, last if stop is None else stop, axis, step)
                ]
        self.move(
            "Slice", inputs[0], outputs, *map(self.sides, zip(*cuts[1:] or cuts, strict=True))
        )

    def write_split(self, op: ops.Split, inputs: Tensors, outputs: Tensors) -> None:
        self.move("Split", inputs[0], outputs, self.sides(op.sizes), axis=op.axis)

    def write_broadcast(self, op: ops.Broadcast, inputs: Tensors, outputs: Tensors) -> None:
        self.move("Expand", inputs[0], outputs, self.sides(op.shape))

    def write_pad(self, op: ops.Pad, inputs: Tensors, outputs: Tensors) -> None:
        (source,) = inputs
        reaches_far = any(
            max(ends) >= side for ends, side in zip(op.pads, source.shape, strict=True)
        )
        if op.mode in ("symmetric", "wrap") or (op.mode == "reflect" and reaches_far):
            self.pad_by_taking(op, source, outputs[0])
            return
        pads = self.sides([ends[side] for side in (0, 1) for ends in op.pads])
        fill = [source.dequantize(np.array(op.value, source.dtype))] * (op.mode == "constant")
        self.move("Pad", source, outputs, pads, *map(self.constant, fill), mode=op.mode)

    def write_gather(self, op: ops.Gather, inputs: Tensors, outputs: Tensors) -> None:
        indices = self.real(inputs[1], _working_type(inputs[1]))
        self.move("Gather", inputs[0], outputs, indices, axis=op.axis)

    def write_gather_nd(self, op: ops.GatherND, inputs: Tensors, outputs: Tensors) -> None:
        self.move("GatherND", inputs[0], outputs, self.real(inputs[1], _INT64))

    def _resize(
        self, source: Tensor, output: Tensor, rules: dict[int, ops.Sampling], **attributes: Any
    ) -> None:
        """The rules have one convention, and all have factors or all have sizes."""
        first = next(iter(rules.values()))
        if first.size is None:
            factors = [rules[axis].factor or 1 if axis in rules else 1 for axis in range(4)]
            operands = ["", self.floats(factors)]
        else:
            sides = [rules[x].size if x in rules else self.side_of(source, x) for x in range(4)]
            operands = ["", "", self.sides(sides)]
        attributes["coordinate_transformation_mode"] = first.convention
        self.store(self.node("Resize", self.real(source, FLOAT32), *operands, **attributes), output)

    def write_resize(self, op: ops.Resize, inputs: Tensors, outputs: Tensors) -> None:
        (source,), (output,) = inputs, outputs
        own = op.columns if op.rows == ops.Sampling() else op.rows
        style = _SYNONYMS.get((own.mode, own.convention), (own.mode, own.convention))
        stepping = own.stepping if own.mode == "linear" else ops.Stepping.DIVIDED
        found = None
        if own.points is None and style[0] in _MODES and style[1] in _CONVENTIONS:
            rules = [
                replace(x, mode=style[0], convention=style[1], stepping=stepping)
                for x in (op.rows, op.columns)
            ]
            if len({x.size is None for x in rules}) == 1 and not any(
                x.size and x.factor for x in rules
            ):
                found = alike_resize(op, source, [ops.Resize(rules[0], rules[1])])
        if found is None:
            self.relies_on(op, source.shape[2:])
            usual = (ops.Sampling(*pair) for pair in product(_MODES, _CONVENTIONS[:3]))
            found = alike_resize(op, source, (resize_to(output.shape[2:], x, False) for x in usual))
        if found is None:
            self.resize_by_taking(op, source, output)
            return
        mode = found.rows.mode
        modes = {"mode": mode} if mode == "linear" else {"mode": "nearest", "nearest_mode": mode}
        self._resize(source, output, {2: found.rows, 3: found.columns}, **modes)

    def write_interpolate(self, op: ops.Interpolate, inputs: Tensors, outputs: Tensors) -> None:
        rule = op.sampling
        is_image = len(inputs[0].shape) == 4 and op.axis >= 2
        if (
            op.antialias
            or not is_image
            or rule.convention not in _CONVENTIONS
            or (rule.size and rule.factor)
        ):
            super().write_interpolate(op, inputs, outputs)
        elif op.cubic is None:
            self._resize(inputs[0], outputs[0], {op.axis: rule}, mode="linear")
        else:
            cubic = {"cubic_coeff_a": float(op.cubic), "exclude_outside": int(op.exclude_outside)}
            self._resize(inputs[0], outputs[0], {op.axis: rule}, mode="cubic", **cubic)

    def write_grid_sample(self, op: ops.GridSample, inputs: Tensors, outputs: Tensors) -> None:
        value = self.node(
            "GridSample",
            *map(self.real, inputs),
            mode=_GRID_MODES[op.mode],
            padding_mode=op.padding,
            align_corners=int(op.align_corners),
        )
        self.store(value, outputs[0])

    def write_non_max_suppression(
        self, op: ops.NonMaxSuppression, inputs: Tensors, outputs: Tensors
    ) -> None:
        """As in tidl, its rows are filled up with -1 to the most that there can be."""
        (output,) = outputs
        limits = (op.overlap_threshold, op.score_threshold)
        rows = self.node(
            "NonMaxSuppression",
            *(*map(self.real, inputs), self.sides([op.per_class])),
            *(self.floats([limit]) for limit in limits if limit is not None),
            center_point_box=int(op.centred),
        )
        missing = self.node("Sub", self.sides(output.shape), self.node("Shape", rows))
        pads = self.node("Concat", self.integers([0, 0]), missing, axis=0)
        self.store(self.node("Pad", rows, pads, self.constant(np.int64(-1))), output, _INT64)


def _has_wide_pads(window: ops.Window) -> bool:
    """onnxruntime's pools refuse pads as long as the kernel, even a dilated one."""
    return any(pad >= side for pad, side in zip(window.pads, window.kernel * 2, strict=True))


def _has_casts(op: ops.Pointwise) -> bool:
    """A cast reads stored values, which may have changed their type since."""
    return any(term.function == "cast" for term in op.formula)
