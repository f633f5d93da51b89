"""The forms in which a model is offered to the peers, each with its frame and expected outputs."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from bench.graphs import rewrites
from bench.graphs.to_onnx import OnnxWriter
from bench.graphs.to_tflite import TfliteWriter
from bench.graphs.writer import Writer
from bench.machine import is_x86_without_vnni
from bench.models import Model
from bench.peers import Peer
from tidl.graph.evaluate import walk
from tidl.graph.network import Network
from tidl.graph.tensor import Array

# The peers round differently, so their bytes are not ours. A wrong graph scores near 0.
LEAST_CORRELATION = 0.9


@dataclass(frozen=True)
class Form:
    name: str
    path: Path
    frame: Array
    expected: tuple[Array, ...]
    """CpuRef's outputs, in this form's axis order."""

    def check(self, outputs: Sequence[Array], peer: Peer) -> bool:
        """Whether the outputs are right. Wrong ones are an error unless the CPU explains them."""
        pairs = zip(self.expected, outputs, strict=True)
        correlation = np.min([np.corrcoef(a.ravel(), np.ravel(b))[0, 1] for a, b in pairs])
        is_right = bool(correlation >= LEAST_CORRELATION)
        assert is_right or (peer.may_saturate and is_x86_without_vnni()), (
            f"{peer.name}'s output on {self.path} correlates only {correlation:.2f} with CpuRef's"
        )
        return is_right


def make_forms(model: Model, network: Network, frame: Array, folder: Path) -> list[Form]:
    """The model's own file if a peer reads it, and graphs that are rebuilt from the network."""
    part = rewrites.trunk(network) if model.peers_run_trunk else network
    part = rewrites.upsampling_as_resize(part)
    short = rewrites.without_input_normalization(part)
    wanted = {*network.output_names, *short.input_names, *part.input_names, *part.output_names}
    values = {name: value for name, value in walk(network, [frame]) if name in wanted}

    forms = []
    if network.board is None:
        expected = tuple(values[name] for name in network.output_names)
        forms.append(Form("its own file", model.path, frame, expected))
    writers: dict[str, Writer] = {
        "nchw.onnx": OnnxWriter(short, interleaved=False),
        "nhwc.onnx": OnnxWriter(short, interleaved=True),
    }
    if model.path.suffix != ".tflite":
        writers["nhwc.tflite"] = TfliteWriter(short)
    if short is not part:
        writers["normalizing.nchw.onnx"] = OnnxWriter(part, interleaved=False)
        writers["normalizing.nhwc.onnx"] = OnnxWriter(part, interleaved=True)
    for name, writer in writers.items():
        forms.append(_rebuild(name, writer, values, folder / f"{model.key}.{name}"))
    return forms


def _rebuild(name: str, writer: Writer, values: Mapping[str, Array], path: Path) -> Form:
    path.write_bytes(writer.serialize())
    (source,), outputs = writer.network.inputs, writer.network.outputs
    real = source.dequantize(values[source.name]).transpose(writer.edge_order(source))
    frame = np.ascontiguousarray(writer.written(source).quantize(real))
    expected = tuple(values[t.name].transpose(writer.edge_order(t)) for t in outputs)
    return Form(f"rebuilt {name}", path, frame, expected)
