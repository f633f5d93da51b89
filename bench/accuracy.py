"""Output signal-to-noise of `tidl.quantize` beside onnxruntime's per-channel min-max quantizer.

Usage: python -m bench.accuracy [MODEL ...]

Both calibrate on every other photo and are measured on the rest; then the halves change places.
A model's figure is the mean over its outputs.
"""

from __future__ import annotations

import argparse
import logging
import sys
import tempfile
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from onnxruntime import quantization
from onnxruntime.quantization.shape_inference import quant_pre_process

import tidl
from bench.make_models import find_photos
from bench.models import DATA, MODELS
from tidl.graph.tensor import Array

Results = list[Sequence[Array]]
"""For each frame, every output."""

_IMAGENET = tidl.Preprocessing(
    fit="crop", mean=(123.675, 116.28, 103.53), scale=(1 / 58.395, 1 / 57.12, 1 / 57.375)
)


@dataclass(frozen=True)
class Case:
    find: Callable[[Path], Path]
    """Gives the float model, from the data folder."""
    recipe: tidl.Preprocessing


def _resnet(name: str) -> Case:
    return Case(lambda _: MODELS[name].find().with_name(f"{name}.onnx"), _IMAGENET)


def _sample(file: str, recipe: tidl.Preprocessing) -> Case:
    return Case(lambda data: data / "models" / file, recipe)


CASES = {
    "resnet18": _resnet("resnet18"),
    "resnet50": _resnet("resnet50"),
    "ultraface": _sample(
        "ultraface_rfb320_float.onnx", tidl.Preprocessing(mean=(127,), scale=(1 / 128,))
    ),
    "yunet": _sample("yunet_n_320_float.onnx", tidl.Preprocessing(channel_order="BGR")),
    "super_resolution": _sample(
        "super_resolution_float.onnx", tidl.Preprocessing(channel_order="GRAY", scale=(1 / 255,))
    ),
}


def run_onnxruntime(path: Path, frames: Iterable[Array]) -> Results:
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 3
    options.intra_op_num_threads = 1
    # Without VNNI its integer kernels would otherwise saturate, which would flatter tidl.
    options.add_session_config_entry("session.x64quantprecision", "1")
    session = onnxruntime.InferenceSession(path, options)
    return [session.run(None, {session.get_inputs()[0].name: frame}) for frame in frames]


class _Reader(quantization.CalibrationDataReader):  # type: ignore[misc]
    def __init__(self, name: str, frames: Iterable[Array]) -> None:
        self._feeds = ({name: frame} for frame in frames)

    def get_next(self) -> dict[str, Array] | None:
        return next(self._feeds, None)


def quantize_with_onnxruntime(path: Path, frames: Iterable[Array], target: Path) -> Path:
    """By its own advice: batch norms folded first. Per-channel scales need opset 13."""
    model = onnx.load(path)
    constants = {tensor.name for tensor in model.graph.initializer}
    inputs = [each for each in model.graph.input if each.name not in constants]
    del model.graph.input[:]
    model.graph.input.extend(inputs)
    model.ir_version = max(model.ir_version, 7)
    if model.opset_import[0].version < 13:
        model = onnx.version_converter.convert_version(model, 13)
    onnx.save(model, target)
    quant_pre_process(target, target, skip_symbolic_shape=True)
    quantization.quantize_static(
        target,
        target,
        _Reader(inputs[0].name, frames),
        per_channel=True,
        activation_type=quantization.QuantType.QUInt8,
        weight_type=quantization.QuantType.QInt8,
        calibrate_method=quantization.CalibrationMethod.MinMax,
    )
    return target


def signal_to_noise(exact: Results, approximate: Results) -> Array:
    """For each output, in decibels, over all frames."""
    ratios = []
    for wanted, given in zip(zip(*exact, strict=True), zip(*approximate, strict=True), strict=True):
        signal = np.array(wanted, np.float64)
        ratios.append(np.square(signal).sum() / np.square(signal - np.array(given)).sum())
    return np.asarray(10 * np.log10(ratios))


def measure(case: Case, data: Path, halves: Sequence[int] = (0, 1)) -> tuple[Array, Array]:
    """Each output's signal-to-noise by tidl, and by onnxruntime."""
    path = case.find(data)
    network = replace(tidl.load(path), preprocessing=case.recipe)
    frames = [tidl.preprocess(photo, network) for photo in find_photos(data / "photos")]
    exact: Results = []
    ours: Results = []
    theirs: Results = []
    for half in halves:
        calibration, unseen = frames[half::2], frames[1 - half :: 2]
        exact += run_onnxruntime(path, unseen)
        with tidl.Session(tidl.quantize(network, calibration)) as session:
            ours += map(session.run, unseen)
        with tempfile.TemporaryDirectory() as folder:
            peer = quantize_with_onnxruntime(path, calibration, Path(folder, "peer.onnx"))
            theirs += run_onnxruntime(peer, unseen)
    return signal_to_noise(exact, ours), signal_to_noise(exact, theirs)


def cifar_top1(data: Path) -> tuple[float, float]:
    """ResNet-8's top-1 percentage in float, by LiteRT, and after `tidl.quantize`."""
    from ai_edge_litert.interpreter import Interpreter

    path = data / "models" / "resnet8_cifar10_float.tflite"
    training = np.load(data / "samples" / "cifar10_train_200.npz")["x"].astype(np.float32)
    test = np.load(data / "samples" / "cifar10_test_1000.npz")
    images = test["x"].astype(np.float32)
    peer = Interpreter(str(path))
    peer.allocate_tensors()

    def run_peer(image: Array) -> Array:
        peer.set_tensor(peer.get_input_details()[0]["index"], image[None])
        peer.invoke()
        return np.asarray(peer.get_tensor(peer.get_output_details()[0]["index"]))

    with tidl.Session(tidl.quantize(tidl.load(path), training)) as session:
        classes = np.array([(run_peer(x).argmax(), session.run(x)[0].argmax()) for x in images])
    before, after = 100 * (classes == test["y"][:, None]).mean(0)
    return float(before), float(after)


def main() -> int:
    names = [*CASES, "resnet8"]
    parser = argparse.ArgumentParser(description="Compare the quantizer with onnxruntime's.")
    parser.add_argument("models", nargs="*", metavar="MODEL", help=f"of {', '.join(names)}")
    chosen = parser.parse_args().models or names
    if unknown := set(chosen) - set(names):
        parser.error(f"no model is named {unknown.pop()}")
    logging.disable(logging.WARNING)
    onnxruntime.set_default_logger_severity(3)
    print(f"| Model | tidl | onnxruntime {onnxruntime.__version__} | Smallest lead on an output |")
    print("|---|---|---|---|")
    met = True
    for name in filter(CASES.__contains__, chosen):
        ours, theirs = measure(CASES[name], DATA)
        lead = (ours - theirs).min()
        print(f"| {name} | {ours.mean():.1f} dB | {theirs.mean():.1f} dB | {lead:+.1f} dB |")
        met &= bool(ours.mean() >= theirs.mean())
    if "resnet8" in chosen:
        before, after = cifar_top1(DATA)
        print(f"\nResNet-8 top-1: {before:.1f}% in float, {after:.1f}% quantized")
        met &= before - after <= 1
    return 0 if met else 1


if __name__ == "__main__":
    sys.exit(main())
