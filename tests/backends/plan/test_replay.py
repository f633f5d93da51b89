"""Another size replays the first one's plan, and gives the bytes that planning it afresh gives."""

import re
from unittest import mock

import numpy as np
import pytest

import tidl
from tests.backends.acc.convolutions import force
from tests.backends.layers import pick, run_guarded, seeds
from tests.backends.plan.open_layers import LAYERS, layer_norm
from tests.formats.onnx import open_graphs
from tests.formats.onnx.open_graphs import STEPS, open_graph
from tests.onnx_models import Model
from tidl.backends.acc.conv.floats import _suits_winograd
from tidl.backends.plan import sizes
from tidl.backends.plan.machine import Machine
from tidl.backends.plan.program import Program
from tidl.backends.settings import Settings
from tidl.graph.evaluate import evaluate

pytestmark = pytest.mark.filterwarnings("ignore:too few frames")

FIRST = (1, 3, 24, 20)
METHODS = [
    "dense",
    "dense 16-bit",
    "depthwise",
    "depthwise 16-bit",
    "depthwise 3x3",
    "winograd",
    "sparse",
]


def noise(shape):
    return np.random.default_rng(0).normal(size=shape).astype(np.float32)


def loaded(path, quantized, first=FIRST, portable=True):
    network = tidl.load(path, input_shapes={"x": first})
    if not quantized:
        return network
    frames = [noise(first)]
    return tidl.quantize(network, frames, ranges="minmax", min_agreement=0, portable=portable)


@pytest.fixture
def planner(monkeypatch):
    monkeypatch.setattr(sizes, "Program", spy := mock.Mock(wraps=Program))
    return spy


def assert_same_bits(programs, network, settings, *shapes):
    """The fresh plan is told only where floats use Winograd, which the first size decides."""
    # Such choices are stored by filter, and filters by the id of their weights.
    stored = programs._store.items()
    chosen = {key: x for key, x in stored if key[0] is _suits_winograd or isinstance(key[0], int)}
    resized = network.resized(dict(zip(network.input_names, shapes, strict=True)))
    frames = list(map(noise, shapes))
    replayed, fresh = programs.at(shapes), Program(resized, settings, chosen)
    for got, wanted in zip(run_guarded(replayed, frames), run_guarded(fresh, frames), strict=True):
        assert (got.shape, got.tobytes()) == (wanted.shape, wanted.tobytes()), shapes


@pytest.mark.parametrize("quantized", [False, True])
@pytest.mark.parametrize("step", STEPS + LAYERS)
def test_every_kind_of_step_replays(tmp_path, planner, step, quantized):
    network, settings = loaded(open_graph(tmp_path, 1, [step]), quantized), Settings(threads=2)
    programs = sizes.Programs(network, settings)
    for shape in ((2, *FIRST[1:]), (3, 3, 17, 38)):
        assert_same_bits(programs, network, settings, shape)
    assert planner.call_count == 1


@pytest.mark.parametrize("seed", seeds(20))
def test_random_graphs_give_a_fresh_plans_bits_at_any_size(tmp_path, seed):
    rng = np.random.default_rng(seed)

    def some_shape():
        height, width = (pick(rng, (1, 2, *rng.integers(3, 40, 4).tolist())) for _ in range(2))
        return pick(rng, (1, 1, 2, 3)), 3, height, width

    path = open_graph(tmp_path, seed, [pick(rng, STEPS + LAYERS) for _ in range(3)])
    tidl.save(loaded(path, seed % 2, some_shape(), seed % 4 == 1), tmp_path / "saved.tidl")
    network = tidl.load(tmp_path / "saved.tidl")
    settings = Settings(
        ("CpuAcc", "CpuRef")[seed % 7 == 0 :],
        threads=pick(rng, (1, 2, 3)),
        instruction_set=pick(rng, tidl.instruction_sets()),
    )
    programs = sizes.Programs(network, settings)
    for shape in [some_shape() for _ in range(4)]:
        try:
            network.resized({"x": shape})
        except tidl.TidlError as error:
            with pytest.raises(tidl.TidlError, match=re.escape(str(error))):
                programs.at([shape])
        else:
            assert_same_bits(programs, network, settings, shape)


@pytest.mark.parametrize("first", [(1, 1), (1, 5), (5, 5)])
def test_an_open_axis_may_start_or_stop_broadcasting(tmp_path, first):
    m = Model()
    x, y = m.input([3, "left"]), m.input([3, "right"], name="y")
    path = m.save(tmp_path, m.Mul(m.Relu(x), y))
    network = tidl.load(path, input_shapes={"x": (3, first[0]), "y": (3, first[1])})
    programs = sizes.Programs(network, Settings())
    for left, right in ((4, 4), (1, 7), (7, 1), (1, 1), (1, 2), (9, 9)):
        x, y = noise((3, left)), -noise((3, right))
        (got,) = run_guarded(programs.at([x.shape, y.shape]), [x, y])
        np.testing.assert_array_equal(got, np.maximum(x, 0) * y, strict=True)
    with pytest.raises(tidl.TidlError, match="do not broadcast"):
        programs.at([(3, 2), (3, 3)])


@pytest.mark.parametrize("method", METHODS)
def test_every_method_of_convolution_replays(tmp_path, monkeypatch, planner, method):
    m, groups = Model(), 40 if "depthwise" in method else 1
    path = m.save(tmp_path, m.conv(m.input(["n", 40, "h", "w"]), 40, 40, group=groups))
    network = loaded(path, True, (1, 40, 9, 13))
    force(monkeypatch, method)
    programs = sizes.Programs(network, Settings(threads=2))
    assert any(place.kernel.startswith(f"{method} (") for place in programs.first.placement)
    for shape in ((3, 40, 9, 13), (2, 40, 31, 7), (1, 40, 2, 70)):
        frames = [noise(shape)]
        wanted = evaluate(network.resized({"x": shape}), frames)
        np.testing.assert_equal(run_guarded(programs.at([shape]), frames), wanted)
    assert planner.call_count == 1


@pytest.mark.parametrize("fast_math", [False, True])
def test_another_size_packs_nothing(tmp_path, monkeypatch, planner, fast_math):
    path = open_graph(tmp_path, 0, [open_graphs.shuffle, open_graphs.excitation, layer_norm])
    force(monkeypatch, "dense")
    for quantized in (False, True):
        programs = sizes.Programs(loaded(path, quantized), Settings(fast_math=fast_math))
        planner.reset_mock()
        with mock.patch.object(Machine, "allocate", side_effect=MemoryError):
            # Narrow convolutions take 1, 2, 4, 8 or 16 pixels as one, where the width allows.
            for width in (27, 26, 28, 24, 32):
                (output,) = programs.at([(2, 3, 17, width)]).schedule.outputs
                assert output.shape == (2, 2, 17, width)
        planner.assert_not_called()


def test_a_size_that_takes_another_course_is_recorded_too(tmp_path, planner):
    """At the first size the image is one pixel, which moves nothing."""
    m = Model()
    x = m.MaxPool(m.input([1, 2, "h", "w"]), kernel_shape=[4, 4], strides=[4, 4])
    network = loaded(m.save(tmp_path, m.Flatten(m.conv(x, 2, 3))), False, (1, 2, 4, 4))
    programs = sizes.Programs(network, Settings())
    for shape, count in (((1, 2, 5, 7), 1), ((1, 2, 8, 12), 2), ((1, 2, 16, 9), 2)):
        frames = [noise(shape)]
        (wanted,) = evaluate(network.resized({"x": shape}), frames)
        np.testing.assert_allclose(run_guarded(programs.at([shape]), frames)[0], wanted, atol=1e-5)
        assert planner.call_count == count


@pytest.mark.parametrize(
    ("shape", "problem"),
    [
        ((1, 3, 0, 20), "0 on axis 'height'.* at least 1"),
        ((1, 3, 24, 3_000_000), "on axis 'width'.* the limit is 268,435,456 elements"),
        ((5000, 3, 24, 20), "5000 on axis 'batch'.* operations; the limit is"),
    ],
)
def test_a_replay_holds_every_limit(tmp_path, monkeypatch, shape, problem):
    monkeypatch.setattr("tidl.graph.network.MAX_FRAME_WORK", 10**8)
    programs = sizes.Programs(
        loaded(open_graph(tmp_path, 0, [open_graphs.tiling]), False), Settings()
    )
    with pytest.raises(tidl.TidlError, match=problem):
        programs.at([shape])
