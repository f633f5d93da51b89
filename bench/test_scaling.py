"""tidl against itself: more cores, more pixels, and AVX2 against its peak."""

from collections import deque
from functools import partial

import numpy as np
import onnx
import pytest

import tidl
from bench import machine
from bench.models import cpu_options
from bench.report import duration, size
from bench.results import Figure
from bench.timing import race


def speed_up(name, timings):
    one, two = timings["one"], timings["two"]
    detail = (
        f"{duration(one.median)} to {duration(two.median)};"
        f" of minima {one.minimum / two.minimum:.2f}"
    )
    return Figure(name, detail, one.median / two.median)


@pytest.mark.parametrize("key", ["jacintonet11", "jsegnet21"])
def test_second_thread(benchmark, results, seconds, case_of, key):
    case = case_of(key)
    with (
        tidl.Session(case.network, devices=1, threads=2) as two,
        tidl.Session(case.network, devices=1, threads=1) as one,
    ):
        calls = {"two": partial(two.run, case.frame), "one": partial(one.run, case.frame)}
        for call in calls.values():
            case.check(call())
        timings = race(benchmark, calls, seconds)
    results.figures.append(speed_up(f"Two threads against one, {case.model.title}", timings))


@pytest.mark.parametrize(("key", "count"), [("jacintonet11", 40), ("jsegnet21", 6)])
def test_second_device(benchmark, results, seconds, case_of, key, count):
    case = case_of(key)
    frames = [case.frame] * count
    with (
        tidl.Session(case.network, devices=2, threads=1) as two,
        tidl.Session(case.network, devices=1, threads=1) as one,
    ):
        for outputs in (*two.stream(frames[:4]), *one.stream(frames[:2])):
            case.check(outputs)
        calls = {
            "two": lambda: deque(two.stream(frames), 0),
            "one": lambda: deque(one.stream(frames), 0),
        }
        timings = race(benchmark, calls, seconds, count)
    results.figures.append(speed_up(f"Two devices against one, {case.model.title}", timings))


def test_ten_times_the_pixels(benchmark, results, seconds, case_of, tmp_path):
    case = case_of("resnet18")
    frame = np.tile(case.frame, (1, 1, 2, 5))
    model = onnx.load(case.model.path)
    del model.graph.value_info[:]
    for axis, side in zip(
        model.graph.input[0].type.tensor_type.shape.dim, frame.shape, strict=True
    ):
        axis.dim_value = side
    onnx.save(model, tmp_path / "large.onnx")
    network = tidl.load(tmp_path / "large.onnx")
    with (
        tidl.Session(network, devices=1, threads=1) as large,
        tidl.Session(case.network, devices=1, threads=1) as small,
        tidl.Session(network, backends=["CpuRef"]) as reference,
    ):
        np.testing.assert_array_equal(large.run(frame)[0], reference.run(frame)[0])
        calls = {"large": partial(large.run, frame), "small": partial(small.run, case.frame)}
        timings = race(benchmark, calls, seconds)
    times = [timings[name].median for name in ("small", "large")]
    arenas = [tidl.inspect(each).arena_bytes for each in (case.network, network)]
    for name, (before, after), text in (("time", times, duration), ("arena", arenas, size)):
        results.figures.append(
            Figure(
                f"Ten times the pixels, ResNet-18: {name}",
                f"{text(before)} to {text(after)}",
                after / before,
            )
        )


@pytest.mark.skipif("avx2" not in tidl.instruction_sets(), reason="this CPU has no AVX2")
def test_avx2_peak(benchmark, results, seconds, case_of):
    case = case_of("resnet18")
    options = cpu_options(InstructionSet="avx2")
    with tidl.Session(case.network, devices=1, threads=1, options=options) as session:
        case.check(session.run(case.frame))
        timing = race(benchmark, {"avx2": partial(session.run, case.frame)}, seconds)["avx2"]
    rate, peak = case.macs / timing.median, machine.peak("avx2")
    detail = f"{duration(timing.median)}, {rate / 1e9:.0f} of {peak / 1e9:.0f} GMAC/s"
    results.figures.append(
        Figure("AVX2 on ResNet-18, share of its exact peak", detail, rate / peak)
    )
