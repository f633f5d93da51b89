"""One case: a random graph in float, in QDQ form and through `tidl.quantize`."""

import pickle
import warnings

import numpy as np
import onnx

import tidl
from tests.fuzz.cases import has_float_sums
from tests.fuzz.graphs.qdq import with_qdq
from tests.fuzz.graphs.steps import random_graph
from tests.onnx_models import assert_layers_agree, oracle
from tidl.graph.evaluate import evaluate

FLOAT_DB = 80
# Between CpuAcc and CpuRef, where a float layer's last bit may move a byte after it.
MIXED_DB = 30
# The quantizer may be this much worse than plain ranges, and is good enough at the second figure.
MARGIN_DB, QUANTIZED_DB = 12, 15
# Errors are set against this where an output is fainter, since its terms may have cancelled.
_FAINT = 0.1


def check_graph(seed, folder):
    """Any exception is a fault. The files stay in `folder`."""
    g, model = random_graph(seed)
    plain, qdq = folder / "float.onnx", folder / "qdq.onnx"
    onnx.save(model, plain)
    onnx.save(with_qdq(g, model), qdq)
    frame = tuple(g.values[x.name] for x in model.graph.input)
    # The second passes the ranges that were calibrated.
    frames = [frame, tuple(4 * x - 1 for x in frame)]
    expected = list(oracle(plain, *frame, optimize=False).values())
    naive = decibels(oracle(qdq, *frame, optimize=False).values(), expected)
    with warnings.catch_warnings(action="error"):
        warnings.simplefilter("ignore", tidl.TidlWarning)
        network = tidl.load(plain)
        found = decibels(_run_every_way(g, network, [frame], folder, FLOAT_DB), expected)
        assert found >= FLOAT_DB, f"in float it lies {found:.0f} dB from onnxruntime"

        assert_layers_agree(qdq, *frame, is_fused=False)
        _run_every_way(g, tidl.load(qdq), frames, folder, MIXED_DB)

        share = g.pick(0, 0, 0.2)
        kept = [layer.name for layer in network.layers if g.chance(share)]
        # With a floor on agreement, a fault would only send layers back to float.
        settings = {"keep_float": kept, "min_agreement": 0, "portable": g.chance(0.3)}
        quantized = tidl.quantize(network, [frame], **settings)
        assert (quantized.inputs, quantized.outputs) == (network.inputs, network.outputs)
        found = decibels(_run_every_way(g, quantized, frames, folder, MIXED_DB), expected)
        least = min(naive - MARGIN_DB, QUANTIZED_DB)
        assert found >= least, f"it is quantized to {found:.0f} dB; plain ranges give {naive:.0f}"


def decibels(outputs, expected):
    """The worst output's signal to noise ratio."""
    ratios = []
    for ours, theirs in zip(outputs, expected, strict=True):
        assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype)
        theirs = theirs.astype(np.float64)
        ratios.append(np.mean((ours - theirs) ** 2) / max(np.mean(theirs**2), _FAINT**2))
    return -10 * np.log10(np.max(ratios) + 1e-30)


def _run_every_way(g, network, frames, folder, least_db):
    """Each way must give the same bits. Returns the first frame's outputs."""
    expected = _like_reference(network, frames, least_db)
    threads = g.between(2, 3)
    for name in tidl.instruction_sets():
        with _session(network, threads=threads, instruction_set=name) as session:
            _assert_same(map(session.run, frames), expected, f"on {name} with {threads} threads")

    tidl.save(network, path := folder / "saved.tidl")
    content, copy = path.read_bytes(), pickle.loads(pickle.dumps(tidl.load(path)))
    with _session(copy, devices=2) as session:
        _assert_same(session.stream(frames * 2), expected * 2, "saved, pickled and streamed")
    tidl.save(copy, path)
    assert path.read_bytes() == content, "saving it again gives another file"

    # Tensors that the caller reads can no longer be fused away or overwritten.
    names = [name for name in network.producers if g.chance(0.3) and network.tensors[name].is_byte]
    if names:
        _like_reference(tidl.load(path, outputs=names), frames[:1], least_db)
    return expected[0]


def _like_reference(network, frames, least_db):
    before = [[x.copy() for x in frame] for frame in frames]
    with _session(network) as session:
        results = [session.run(frame) for frame in frames]
        kernels = [place.kernel for place in session.placement]
    _assert_same(frames, before, "in the caller's inputs")
    expected = [evaluate(network, frame) for frame in frames]
    if has_float_sums(kernels):
        found = min(map(decibels, results, expected))
        assert found >= least_db, f"CpuAcc lies {found:.0f} dB from CpuRef"
    else:
        _assert_same(results, expected, "on CpuRef")
    return results


def _session(network, threads=1, devices=1, instruction_set=None):
    options = {"CpuAcc": {"InstructionSet": instruction_set}} if instruction_set else {}
    return tidl.Session(
        network, threads=threads, devices=devices, backends=["CpuAcc"], options=options
    )


def _assert_same(results, expected, where):
    for arrays, wanted in zip(results, expected, strict=True):
        for ours, theirs in zip(arrays, wanted, strict=True):
            np.testing.assert_array_equal(ours, theirs, f"other values {where}", strict=True)
