"""Checks that ten times the layers take about ten times as long, whatever the graph's shape.

python -m bench.growth [--layers N] [GRAPH...]
"""

import argparse
import gc
import sys
import tempfile
import time
import warnings
from pathlib import Path

import numpy as np

import tidl
from tests import onnx_models, tflite_models

GROWTH = 10
# Caches favour the small graph, and a busy machine either.
ALLOWED = 16
# Below this the ratio is the clock's noise.
NEGLIGIBLE_SECONDS = 0.02
IMAGE = (1, 4, 2, 2)
GRAPHS = {}


def onnx_graph(build):
    """`build` takes a model, its input and a count of layers, and gives the outputs."""

    def content(count):
        m = onnx_models.Model()
        return m.proto(*build(m, m.input(IMAGE), count)).SerializeToString()

    GRAPHS[build.__name__] = content


def tflite_graph(build):
    def content(count):
        m = tflite_models.Model(np.float32)
        return m.finish(*build(m, m.input(*IMAGE), count)).content()

    GRAPHS[build.__name__] = content


def conv(m, x, outputs=4):
    return m.conv(x, 4, outputs, (1, 1))


def shuffle(m, x):
    return m.Reshape(
        m.Transpose(m.Reshape(x, [1, 2, -1, 2, 2]), perm=[0, 2, 1, 3, 4]), [1, -1, 2, 2]
    )


def chain(step, x, count):
    for _ in range(count):
        x = step(x)
    return x


@onnx_graph
def convolutions(m, x, count):
    return [chain(lambda x: m.Tanh(conv(m, x)), x, count // 2)]


@onnx_graph
def residuals(m, x, count):
    return [chain(lambda x: m.Tanh(m.Add(x, conv(m, x))), x, count // 3)]


@onnx_graph
def qdq(m, x, count):
    def step(x):
        weights = m.dequantize(np.ones((4, 4, 1, 1), np.int8), 0.25, 0, np.int8)
        return m.qdq(m.Relu(m.Conv(x, weights)), 0.02)

    return [chain(step, m.qdq(x, 0.02), count // 2)]


@onnx_graph
def relus(m, x, count):
    return [conv(m, chain(m.Relu, conv(m, x), count))]


@onnx_graph
def reshapes(m, x, count):
    def step(x):
        return m.Transpose(m.Reshape(x, IMAGE), perm=[0, 2, 1, 3])

    return [conv(m, m.Reshape(chain(step, conv(m, x), count // 2), IMAGE))]


@onnx_graph
def slices(m, x, count):
    return [chain(lambda x: m.Slice(x, [-1], [-9], [1], [-1]), conv(m, x), count)]


@onnx_graph
def pads(m, x, count):
    return [conv(m, chain(lambda x: m.Pad(x, [0, 0, 0, -1, 0, 0, 0, 1]), x, count // 2))]


@onnx_graph
def tables(m, x, count):
    return [m.qdq(chain(lambda x: m.Mul(x, m.Sigmoid(x)), m.qdq(x, 0.02), count // 2), 0.02)]


@onnx_graph
def transformer(m, x, count):
    def step(x):
        x = m.LayerNormalization(x, m.normal(2), m.normal(2))
        return m.MatMul(m.Softmax(m.MatMul(x, x)), x)

    return [chain(step, x, count // 12)]


@onnx_graph
def open_batch(m, x, count):
    images = m.input(["batch", *IMAGE[1:]], name="images")
    return [chain(lambda x: m.Reshape(m.Tanh(conv(m, x)), m.Shape(x)), images, count // 3)]


@onnx_graph
def gains(m, x, count):
    return [chain(lambda x: m.Mul(m.Reshape(x, IMAGE), -1.0), conv(m, x), count // 2)]


@onnx_graph
def outputs(m, x, count):
    return [conv(m, x) for _ in range(count)]


@onnx_graph
def live_tensors(m, x, count):
    first, *branches = [conv(m, x, 1) for _ in range(count // 2)]
    return [chain(lambda x: m.Add(x, branches.pop()), first, len(branches))]


@onnx_graph
def gaps(m, x, count):
    """Every other tensor dies, and none of the later ones fits where it lay."""
    kept, dropped = zip(*[(conv(m, x), conv(m, x)) for _ in range(count // 3)], strict=True)
    total = m.Sum(*dropped)
    return [*kept, *(conv(m, total, 32) for _ in range(count // 3))]


@onnx_graph
def wide_sum(m, x, count):
    return [m.Sum(*(conv(m, x) for _ in range(count)))]


@onnx_graph
def wide_concat(m, x, count):
    return [m.Concat(*(conv(m, x) for _ in range(count)), axis=1)]


@onnx_graph
def wide_split(m, x, count):
    pieces = m.Split(conv(m, x, count), axis=1, outputs=count)
    return [m.Concat(*map(m.Tanh, pieces), axis=1)]


@onnx_graph
def wide_qdq_split(m, x, count):
    pieces = m.Split(m.qdq(conv(m, x, count), 0.02), axis=1, outputs=count)
    return [m.qdq(piece, 0.02) for piece in pieces]


@onnx_graph
def dense_net(m, x, count):
    def step(x):
        return m.Concat(x, conv(m, m.Slice(x, [0], [4], [1]), 1), axis=1)

    grown = chain(step, shuffle(m, conv(m, x)), count // 6 * 2)
    return [m.conv(shuffle(m, grown), 4 + count // 6 * 2, 4, (1, 1))]


@onnx_graph
def shuffles(m, x, count):
    return [chain(lambda x: m.Tanh(conv(m, shuffle(m, x))), conv(m, x), count // 5)]


@onnx_graph
def inputs(m, x, count):
    return [m.Sum(x, *(conv(m, m.input(IMAGE, name=f"x{at}")) for at in range(count)))]


@tflite_graph
def tflite_chain(m, x, count):
    return [chain(lambda x: m.add("TANH", [m.conv(x, 2, 2, (1, 1))]), x, count // 2)]


@tflite_graph
def tflite_packs(m, x, count):
    packed = m.add("PACK", [x] * (count // 3), table=tflite_models.options("Pack"))
    pieces = [m.tensor() for _ in range(count // 3)]
    return m.add("UNPACK", [packed], pieces, tflite_models.options("Unpack"))


def seconds_by_stage(content, folder):
    seconds = {}

    def timed(stage, call, *arguments, **keywords):
        gc.collect()
        began = time.process_time()
        result = call(*arguments, **keywords)
        seconds[stage] = time.process_time() - began
        return result

    network = timed("load", tidl.load, content)
    timed("plan", tidl.Session, network, threads=1).close()
    random = np.random.default_rng(0)
    frame = tuple(random.random(x.shape, np.float32) for x in network.inputs)
    if not any(tensor.is_byte for tensor in network.tensors.values()):
        # How many layers a floor on agreement sends back to float is a matter of the weights.
        network = timed("quantize", tidl.quantize, network, [frame], min_agreement=0)
        timed("plan bytes", tidl.Session, network, threads=1).close()
    timed("save", tidl.save, network, folder / "model.tidl")
    timed("reopen", tidl.load, folder / "model.tidl")
    return seconds


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("graphs", nargs="*", metavar="GRAPH", help=", ".join(GRAPHS))
    parser.add_argument("--layers", type=int, default=2000, help="in the larger graph")
    arguments, slow = parser.parse_args(), []
    warnings.simplefilter("ignore", tidl.TidlWarning)
    # A full collection walks all that is alive, which would bill a stage for its predecessors.
    gc.disable()
    with tempfile.TemporaryDirectory() as name:
        for graph in arguments.graphs or GRAPHS:
            content = GRAPHS[graph](arguments.layers // GROWTH)
            small = [seconds_by_stage(content, Path(name)) for _ in range(2)]
            print(f"{graph:15}", end="")
            for stage, took in seconds_by_stage(
                GRAPHS[graph](arguments.layers), Path(name)
            ).items():
                ratio = took / min(each[stage] for each in small)
                print(f"  {stage} {took:.2f} s ({ratio:.0f}x)", end="")
                if ratio > ALLOWED and took > NEGLIGIBLE_SECONDS:
                    slow.append(f"{graph} ({stage})")
            print(flush=True)
    if slow:
        sys.exit(f"over {ALLOWED} times as long for {GROWTH} times the layers: {', '.join(slow)}")


if __name__ == "__main__":
    main()
