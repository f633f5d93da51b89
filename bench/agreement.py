"""Runs every model of the zoo and of the test data on CpuAcc alone, against its format's runtime.

Usage: python -m bench.agreement [PART_OF_A_NAME ...]

Each must also give the same bits on every instruction set, and on one thread and three.
"""

from __future__ import annotations

import math
import sys
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import product
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from ai_edge_litert.interpreter import Interpreter, OpResolverType
from PIL import Image

import tidl
from bench.models import DATA, PHOTO, cpu_options
from bench.zoo import ZOO, about, read_photo
from tests.tflite_models import for_litert
from tidl.graph.network import Network
from tidl.graph.tensor import Array

FLOAT_DB = 80.0
# A rounding that falls the other way spreads through a quantized network, so no two ways to run it
# agree closely. tidl may lie this much further from the peer's plain run than its fast one does.
MARGIN_DB, QUANTIZED_DB_RANGE = 6.0, (3.0, 24.0)
# So each byte tensor is also computed from onnxruntime's own. This share may be over a step away.
STRAY_BYTES = 1e-3
# Of rows chosen by near-equal scores, so many may be other ones.
STRAY_ROWS = 0.02
# onnxruntime's sigmoid errs by this much however small it is. That shows in faint outputs.
SIGMOID_ERROR, FAINT = 2e-7, 1e-2


def decibels(outputs: Sequence[Array], wanted: Sequence[Array], is_ranked: bool = False) -> float:
    """The worst output's signal to noise ratio. Ranked rows may come in another order."""
    assert [(x.shape, x.dtype) for x in outputs] == [(x.shape, x.dtype) for x in wanted]
    ours, theirs = ([x.astype(np.float64) for x in side] for side in (outputs, wanted))
    if is_ranked:
        rows, wanted_rows = (np.concatenate(side, -1)[0] for side in (ours, theirs))
        distances = np.square(rows - wanted_rows[:, None]).sum(-1)
        kept = np.argsort(distances.min(1))[: math.ceil(len(rows) * (1 - STRAY_ROWS))]
        ours, theirs = [x[0, distances.argmin(1)[kept]] for x in ours], [x[0, kept] for x in theirs]
    for mine, peers in zip(ours, theirs, strict=True):
        if np.abs(peers).max() < FAINT:
            np.copyto(mine, peers, where=np.abs(mine - peers) < SIGMOID_ERROR)
    with np.errstate(divide="ignore"):
        noise = [
            np.square(a - b).sum() / np.square(b).sum() for a, b in zip(ours, theirs, strict=True)
        ]
        return float(-10 * np.log10(np.max(noise)))


def run_onnxruntime(model: Path | bytes, frame: Array, is_plain: bool) -> dict[str, Array]:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    if is_plain:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
        options.add_session_config_entry("session.disable_quant_qdq", "1")
        # Without this, its integer kernels saturate on CPUs that lack VNNI.
        options.add_session_config_entry("session.x64quantprecision", "1")
    session = onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])
    values = session.run(None, {session.get_inputs()[0].name: frame})
    return {output.name: x for output, x in zip(session.get_outputs(), values, strict=True)}


def run_peer(path: Path, frame: Array, is_plain: bool) -> list[Array]:
    """On onnxruntime or LiteRT. Plain is on reference kernels, or for QDQ files in float."""
    if path.suffix == ".onnx":
        return list(run_onnxruntime(path, frame, is_plain).values())
    kernels = OpResolverType.BUILTIN_REF if is_plain else OpResolverType.AUTO
    interpreter = Interpreter(model_content=for_litert(path), experimental_op_resolver_type=kernels)
    interpreter.allocate_tensors()
    interpreter.set_tensor(interpreter.get_input_details()[0]["index"], frame)
    interpreter.invoke()
    return [interpreter.get_tensor(output["index"]) for output in interpreter.get_output_details()]


def ranks_rows(network: Network) -> bool:
    return any(layer.kind == "top_k" for layer in network.layers)


@dataclass(frozen=True)
class Standard:
    """A peer's outputs, and how near to them tidl's must lie."""

    outputs: Sequence[Array]
    least_db: float
    is_ranked: bool

    @classmethod
    def of(cls, path: Path, network: Network, frame: Array) -> Standard:
        usual = run_peer(path, frame, is_plain=False)
        if any(tensor.scale for tensor in network.tensors.values()):
            return cls.near(run_peer(path, frame, is_plain=True), usual, network)
        return cls(usual, FLOAT_DB, ranks_rows(network))

    @classmethod
    def near(cls, outputs: Sequence[Array], others: Sequence[Array], network: Network) -> Standard:
        """tidl must lie about as near to `outputs` as `others` do."""
        least = decibels(others, outputs, ranks_rows(network)) - MARGIN_DB
        return cls(outputs, float(np.clip(least, *QUANTIZED_DB_RANGE)), ranks_rows(network))

    def check(self, outputs: Sequence[Array]) -> float:
        found = decibels(outputs, self.outputs, self.is_ranked)
        assert found >= self.least_db, f"{found:.1f} dB from the peer, not {self.least_db:.1f}"
        return found


def check_each_byte_tensor(path: Path, network: Network, frame: Array) -> int:
    """Cuts an ONNX model at them, and feeds each piece onnxruntime's. Gives how many there are."""
    model = onnx.load(path)
    computed = {name for node in model.graph.node for name in node.output}
    cuts = [
        name for name in network.producers if network.tensors[name].is_byte and name in computed
    ]
    if not cuts:
        return 0
    model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in cuts)
    wanted = run_onnxruntime(model.SerializeToString(), frame, is_plain=True)
    given = {name: replace(network.tensors[name], name=f"{name}/given") for name in cuts}
    layers = tuple(
        replace(layer, inputs=tuple(given[x].name if x in given else x for x in layer.inputs))
        for layer in network.layers
    )
    read = [name for name in cuts if network.consumers[name]]
    tensors = [*network.tensors.values(), *(given[name] for name in read)]
    pieces = Network(
        # At this size alone: the new inputs' sides would repeat the formulas of open axes.
        {x.name: replace(x, shape=tuple(map(int, x.shape))) for x in tensors},
        layers,
        (*network.input_names, *(given[name].name for name in read)),
        tuple(dict.fromkeys((*cuts, *network.output_names))),
        network.constants,
    )
    with tidl.Session(pieces, threads=1) as session:
        results = session.run([frame, *(wanted[name] for name in read)])
    for name, result in zip(cuts, results, strict=False):
        strays = np.mean(np.abs(result.astype(np.int16) - wanted[name]) > 1)
        assert strays <= STRAY_BYTES, f"{strays:.2%} of {name!r} is over a step from onnxruntime's"
    return len(cuts)


def frame_for(path: Path, network: Network) -> Array:
    """The photo, as the zoo's recipe reads it or else stretched over any input."""
    if path.parent == ZOO:
        return read_photo(PHOTO, **about(path)["recipe"])
    (tensor,), is_planar = network.inputs, path.suffix == ".onnx"
    shape = (1, 1, *tensor.shape, 1) if len(tensor.shape) == 2 else tensor.shape
    height, width, channels = (*shape[2:], shape[1]) if is_planar else shape[-3:]
    with Image.open(PHOTO) as photo:
        pixels = np.atleast_3d(photo.convert("RGB").resize((width, height)))[..., :channels]
    pixels = (pixels.transpose(2, 0, 1) if is_planar else pixels).reshape(tensor.shape)
    values = pixels.astype(np.int16) + tensor.limits[0] if tensor.is_byte else pixels / 255
    return np.ascontiguousarray(values, tensor.dtype)


def check_model(path: Path) -> str:
    network = tidl.load(path)
    frame, results = frame_for(path, network), {}
    for name, threads in product(tidl.instruction_sets(), (1, 3)):
        options = cpu_options(InstructionSet=name)
        with tidl.Session(
            network, threads=threads, backends=["CpuAcc"], options=options
        ) as session:
            outputs = results[name, threads] = session.run(frame)
    bits = {key: [output.tobytes() for output in found] for key, found in results.items()}
    differing = [key for key in bits if bits[key] != next(iter(bits.values()))]
    assert not differing, f"other bits on {differing}"
    standard = Standard.of(path, network, frame)
    verdict = f"the same bits; {standard.check(outputs):.1f} dB, of {standard.least_db:.1f} needed"
    if path.suffix == ".onnx" and (count := check_each_byte_tensor(path, network, frame)):
        verdict += f"; {count} byte tensors within a step"
    return verdict


def main(*wanted: str) -> str | None:
    if not any(ZOO.glob("*.onnx")):
        return f"there are no models in {ZOO}; run `make zoo`, or set TIDL_ZOO"
    paths = sorted([*ZOO.glob("*.onnx"), *(DATA / "models").glob("*")])
    paths = [path for path in paths if not wanted or any(part in path.name for part in wanted)]
    failures = 0
    for path in paths:
        try:
            verdict = check_model(path)
        except (AssertionError, tidl.TidlError) as error:
            failures, verdict = failures + 1, f"FAILED: {error!s:.300}"
        print(f"{path.name:36} {verdict}", flush=True)
    return f"{failures} of {len(paths)} models failed" if failures or not paths else None


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
