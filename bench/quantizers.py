"""onnxruntime's and NNCF's quantizers, each used as its own guide advises."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from ai_edge_litert.interpreter import Interpreter
from onnxruntime import quantization
from onnxruntime.quantization.shape_inference import quant_pre_process

import tidl
from tidl.graph.tensor import Array

NNCF_PRESETS = ("performance", "mixed")


def box_decoding(model: onnx.ModelProto) -> list[str]:
    """The nodes after a detector's last convolutions. In bytes they would lose its scores."""
    feeding: set[str] = set()
    names = []
    for node in reversed(model.graph.node):
        if node.op_type == "Conv" or feeding.intersection(node.output):
            feeding.update(node.input)
        else:
            names.append(node.name)
    return names


def run_onnxruntime(
    path: Path, frames: Iterable[Array], may_saturate: bool = False
) -> Iterator[Sequence[Array]]:
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 3
    # Without VNNI its integer kernels would otherwise saturate, which would flatter tidl.
    options.add_session_config_entry("session.x64quantprecision", "0" if may_saturate else "1")
    session = onnxruntime.InferenceSession(path, options)
    return (session.run(None, {session.get_inputs()[0].name: frame}) for frame in frames)


def run_litert(path: Path, frames: Iterable[Array]) -> Iterator[Sequence[Array]]:
    """From float NCHW frames to real outputs."""
    interpreter = Interpreter(str(path))
    interpreter.allocate_tensors()
    (source,), (result,) = interpreter.get_input_details(), interpreter.get_output_details()
    for frame in frames:
        (scale, zero_point), pixels = source["quantization"], frame.transpose(0, 2, 3, 1)
        pixels = (np.rint(pixels / scale) + zero_point).clip(-128, 127) if scale else pixels
        interpreter.set_tensor(source["index"], pixels.astype(source["dtype"], order="C"))
        interpreter.invoke()
        (scale, zero_point), stored = (
            result["quantization"],
            interpreter.get_tensor(result["index"]),
        )
        yield [(stored.astype(np.float32) - zero_point) * (scale or 1)]


class _Reader(quantization.CalibrationDataReader):  # type: ignore[misc]
    def __init__(self, name: str, frames: Iterable[Array]) -> None:
        self._feeds = ({name: frame} for frame in frames)

    def get_next(self) -> dict[str, Array] | None:
        return next(self._feeds, None)


def with_onnxruntime(
    path: Path, frames: Iterable[Array], target: Path, is_detector: bool = False
) -> Path:
    """By its own advice: batch norms folded first. Per-channel scales need opset 13."""
    model, prepared = onnx.load(path), target.with_suffix(".prepared")
    constants = {tensor.name for tensor in model.graph.initializer}
    inputs = [each for each in model.graph.input if each.name not in constants]
    del model.graph.input[:]
    model.graph.input.extend(inputs)
    model.ir_version = max(model.ir_version, 7)
    if model.opset_import[0].version < 13:
        model = onnx.version_converter.convert_version(model, 13)
    onnx.save(model, prepared, "protobuf")
    quant_pre_process(prepared, prepared, skip_symbolic_shape=True)
    quantization.quantize_static(
        prepared,
        target,
        _Reader(inputs[0].name, frames),
        per_channel=True,
        activation_type=quantization.QuantType.QUInt8,
        weight_type=quantization.QuantType.QInt8,
        nodes_to_exclude=box_decoding(onnx.load(prepared)) if is_detector else None,
    )
    prepared.unlink()
    return target


def with_nncf(
    path: Path, frames: Sequence[Array], target: Path, preset: str, is_detector: bool = False
) -> Path:
    import nncf
    import openvino

    model = openvino.Core().read_model(path)
    is_transformer = any(op.get_type_name() == "MVN" for op in model.get_ops())
    ignored = box_decoding(onnx.load(path)) if is_detector else []
    # Weights of 7 bits cost it no time, and keep its sums from saturating without VNNI.
    may_saturate = tidl.instruction_sets()[0] in ("avx512", "avx2")
    quantized = nncf.quantize(
        model,
        nncf.Dataset(frames),
        subset_size=len(frames),
        preset=nncf.QuantizationPreset(preset),
        model_type=nncf.ModelType.TRANSFORMER if is_transformer else None,
        ignored_scope=nncf.IgnoredScope(names=ignored, validate=False),
        advanced_parameters=nncf.AdvancedQuantizationParameters(
            overflow_fix=nncf.OverflowFix.ENABLE if may_saturate else None
        ),
    )
    openvino.save_model(quantized, target, compress_to_fp16=False)
    return target
