import time

import numpy as np
import pytest

import tidl
from tests import ti_networks

BRIEF = 0.003


@pytest.fixture
def network(tmp_path):
    return ti_networks.classifier(tmp_path).load()


def test_every_layer_has_its_placement_and_work(network):
    result = tidl.benchmark(network, seconds=BRIEF, devices=2, threads=3)
    with tidl.Session(network, threads=3) as session:
        placed = [(place.layer, place.backend, place.kernel) for place in session.placement]
    assert [(layer.name, layer.backend, layer.kernel) for layer in result.layers] == placed
    assert (result.devices, result.threads) == (2, 3)
    assert result.instruction_set == tidl.instruction_sets()[0]
    assert 0 < result.minimum_ms <= result.median_ms <= result.p99_ms
    (dense,) = (layer for layer in network.layers if layer.kind == "dense")
    (timed,) = (layer for layer in result.layers if layer.name == dense.name)
    assert timed.macs == dense.op.weights.size
    assert timed.gmacs_per_second == pytest.approx(timed.macs / (timed.milliseconds / 1e3) / 1e9)


def test_a_pointwise_layer_is_timed_as_its_table(network):
    registry = tidl.UDLRegistry()
    registry.register("Root", pointwise=True)(np.sqrt)
    edited = tidl.insert_layer(network, network.input_names[0], "Root", name="root")
    result = tidl.benchmark(edited, seconds=BRIEF, udl=registry)
    assert {layer.name: layer.kind for layer in result.layers}["root"] == "pointwise"


def test_time_goes_to_the_layer_that_spends_it(network):
    registry, seen = tidl.UDLRegistry(), []

    @registry.register("Nap")
    def nap(x):
        seen.append(x.copy())
        time.sleep(0.002)
        return x

    (source,) = network.inputs
    napping = tidl.insert_layer(network, source.name, "Nap", name="nap")
    frame = np.full(source.shape, 7, source.dtype)
    result = tidl.benchmark(napping, frame, seconds=BRIEF, devices=1, udl=registry)
    # A sleep sets only lower bounds on time, which hold on a busy machine too.
    assert {layer.name: layer.milliseconds for layer in result.layers}["nap"] >= 2
    assert result.minimum_ms >= 2
    assert 0 < result.frames_per_second <= 500
    assert all(np.array_equal(x, source.dequantize(frame)) for x in seen)


@pytest.mark.parametrize("seconds", [0, -1, float("inf"), float("nan")])
def test_an_impossible_duration_is_refused(network, seconds):
    with pytest.raises(tidl.TidlError, match="positive number"):
        tidl.benchmark(network, seconds=seconds)


def test_a_wrong_frame_is_refused(network):
    with pytest.raises(tidl.TidlError, match="must have shape"):
        tidl.benchmark(network, np.zeros(3, np.uint8))
