"""The forms in which a model is offered to the peers, each with its frame and expected outputs."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import openvino

from bench.agreement import run_peer
from bench.graphs import rewrites
from bench.graphs.files import Rebuilt, as_onnx, as_tflite
from bench.machine import is_x86_without_vnni
from bench.models import FLOAT, QDQ, Model
from bench.peers import Peer
from bench.quantized import peer_files
from tidl.backends.plan.dead_channels import settle_dead_channels
from tidl.backends.plan.shuffles import untangle_shuffles
from tidl.graph.evaluate import evaluate, walk
from tidl.graph.network import Network
from tidl.graph.tensor import Array

# The peers round differently, so their bytes are not ours. A wrong graph scores near 0.
LEAST_CORRELATION = 0.9
# onnxruntime's quantization of the zoo is coarse: its own two ways to run a file score about 0.9.
_LEAST_QDQ_CORRELATION = 0.6
# Made before any graph is rebuilt. Each keeps the network's inputs and outputs.
REWRITES = (untangle_shuffles, settle_dead_channels, rewrites.upsampling_as_resize)


@dataclass(frozen=True)
class Form:
    name: str
    path: Path
    frame: Array
    expected: tuple[Array, ...]
    """CpuRef's outputs in this form's axis order, or for the zoo onnxruntime's."""
    least_correlation: float = LEAST_CORRELATION

    def check(self, outputs: Sequence[Array], peer: Peer) -> bool:
        """Whether the outputs are right. Wrong ones are an error if the file may be at fault."""
        correlation = self._correlation(outputs)
        is_right = correlation >= self.least_correlation
        assert is_right or (peer.may_saturate and is_x86_without_vnni()) or self._is_sound(), (
            f"{peer.name}'s output on {self.path} correlates only {correlation:.2f}"
        )
        return is_right

    def _correlation(self, outputs: Sequence[Array]) -> float:
        pairs = zip(self.expected, outputs, strict=True)
        return float(np.min([np.corrcoef(a.ravel(), np.ravel(b))[0, 1] for a, b in pairs]))

    def _is_sound(self) -> bool:
        """Whether reference kernels get the expected outputs from the file."""
        if self.path.suffix == ".xml":
            return False
        plain = run_peer(self.path, self.frame, is_plain=True)
        return self._correlation(plain) >= self.least_correlation


def rebuilt_forms(model: Model, network: Network, frame: Array, folder: Path) -> dict[str, Form]:
    """The network written anew as ONNX and TFLite, in each way that may suit a peer."""
    part = rewrites.trunk(network) if model.peers_run_trunk else network
    for rewrite in REWRITES:
        part = rewrite(part)
    short = rewrites.without_input_normalization(part)
    wanted = {*short.input_names, *part.input_names, *part.output_names}
    values = {name: value for name, value in walk(network, [frame]) if name in wanted}

    files = {"int8.onnx": as_onnx(short, interleaved=True, signed=True)}
    for prefix, graph in {"": short, **({} if short is part else {"normalizing.": part})}.items():
        files[f"{prefix}nchw.onnx"] = as_onnx(graph, interleaved=False)
        files[f"{prefix}nhwc.onnx"] = as_onnx(graph, interleaved=True)
        files[f"{prefix}int8.tflite"] = as_tflite(graph)
    if (ungrouped := rewrites.without_groups(short)) is not short:
        files["ungrouped.onnx"] = as_onnx(ungrouped, interleaved=True)
    if model.group == FLOAT:
        files = {"tflite": as_tflite(part)}
    return {
        name: _rebuild(name, file, values, folder / f"{model.key}.{name}")
        for name, file in files.items()
    }


def make_forms(model: Model, network: Network, frame: Array, folder: Path) -> list[Form]:
    """Every form that some peer reads."""
    forms = rebuilt_forms(model, network, frame, folder)
    forms["xml"] = _in_openvinos_format(forms["nchw.onnx"], folder / f"{model.key}.nchw.xml")
    if network.board is None:
        expected = tuple(evaluate(network, [frame]))
        forms["own"] = Form("its own file", model.path, frame, expected)
    if model.float_path:
        real = network.inputs[0].dequantize(frame)
        path = _quantize_with_nncf(model.float_path, real, folder / f"{model.key}.nncf.xml")
        forms["nncf"] = replace(forms["own"], name="quantized by NNCF", path=path, frame=real)
    return list(forms.values())


def zoo_forms(model: Model, frame: Array, expected: Sequence[Array], folder: Path) -> list[Form]:
    """The model's own file, also in OpenVINO's format, and NNCF's quantization of a QDQ one."""
    least = _LEAST_QDQ_CORRELATION if model.group == QDQ else LEAST_CORRELATION
    own = Form("its own file", model.path, frame, tuple(expected), least)
    forms = [own, _in_openvinos_format(own, folder / f"{model.key}.xml")]
    if model.group == QDQ:
        path = model.path.with_name(model.path.name.replace(".int8.onnx", ".nncf.xml"))
        assert path.exists(), f"{path} is missing; run `make zoo`"
        forms.append(replace(own, name="quantized by NNCF", path=path))
    return forms


def quantized_forms(model: Model, frame: Array, folder: Path) -> list[Form]:
    """What the peers' own quantizers make of the float model. OpenVINO also gets onnxruntime's."""
    forms = []
    for name, path in peer_files(model).items():
        # onnxruntime's file may lie far from the float model, so it is held to its own plain run.
        is_qdq = path.suffix == ".onnx"
        expected = tuple(run_peer(path if is_qdq else model.path, frame, is_plain=is_qdq))
        forms.append(Form(name, path, frame, expected, _LEAST_QDQ_CORRELATION))
    return [*forms, _in_openvinos_format(forms[0], folder / f"{model.key}.xml")]


def _in_openvinos_format(form: Form, path: Path) -> Form:
    openvino.save_model(openvino.convert_model(form.path), path, compress_to_fp16=False)
    return replace(form, name=f"{form.name} as OpenVINO IR", path=path)


def _quantize_with_nncf(float_path: Path, frame: Array, path: Path) -> Path:
    """One frame calibrates it, since the ranges do not change its speed."""
    import nncf

    real = openvino.convert_model(float_path)
    quantized = nncf.quantize(real, nncf.Dataset([frame]), subset_size=1)
    openvino.save_model(quantized, path, compress_to_fp16=False)
    return path


def _rebuild(name: str, file: Rebuilt, values: Mapping[str, Array], path: Path) -> Form:
    def turned(edge: str) -> Array:
        return values[edge].transpose(file.turned[edge]) if edge in file.turned else values[edge]

    path.write_bytes(file.content())
    (source,), (written,) = file.original.inputs, file.writer.network.inputs
    frame = np.ascontiguousarray(written.quantize(source.dequantize(turned(source.name))))
    return Form(f"rebuilt {name}", path, frame, tuple(map(turned, file.original.output_names)))
