import threading
import time
from concurrent.futures import ThreadPoolExecutor, wait

import numpy as np
import pytest

import tidl
from tests import ti_networks
from tests.runtime.rigs import (
    DSP,
    EVE,
    Gate,
    configured,
    cycle,
    filled,
    ids,
    process,
    python_stages,
    random_frames,
    reference_bytes,
    rotations,
    value_of,
    with_buffers,
)
from tests.user_layers import executor_of, finish, start
from tidl.graph.network import Layer
from tidl.graph.ops import Concat
from tidl.graph.tensor import Tensor

Pipeline = tidl.ExecutionObjectPipeline


def double_buffered(configuration):
    """Two EVEs feed one DSP, and each route has two pipelines."""
    eves = tidl.Executor(EVE, ids(0, 1), configuration, 1)
    dsp = tidl.Executor(DSP, ids(0), configuration, 2).at(0)
    return with_buffers(*(Pipeline([eve, dsp]) for _ in range(2) for eve in eves))


def stages_of(network, group_map):
    attributes = {"layer_index_to_layer_group_id": group_map}
    groups = sorted({1, *group_map.values()})
    return [executor_of(network, group=group, attributes=attributes).at(0) for group in groups]


@pytest.mark.parametrize(
    ("build", "group_map"),
    [
        *((ti_networks.classifier, dict.fromkeys(range(cut, 7), 2)) for cut in range(2, 7)),
        (ti_networks.segmenter, dict.fromkeys(range(4, 8), 2)),
        (ti_networks.detector, {}),
    ],
)
def test_every_cut_gives_the_unsplit_bytes(tmp_path, build, group_map):
    pair = build(tmp_path)
    network = pair.load()
    frames = random_frames(network, 10)
    pipelines = double_buffered(configured(pair.config, layer_index_to_layer_group_id=group_map))
    expected = [reference_bytes(network, frame) for frame in frames]
    assert list(cycle(pipelines, frames)) == list(enumerate(expected))
    assert len(set(expected)) > 1


@pytest.mark.parametrize(("name", "count"), [("j11_v2_lg2", 1000), ("jdetnet", 100)])
@pytest.mark.slow
def test_tis_networks_over_distinct_frames(data, name, count):
    path = data / f"ti/test/testvecs/config/infer/tidl_config_{name}.txt"
    configuration, network = configured(path), tidl.load(path)
    shape = network.inputs[0].shape
    photo = np.fromfile(configuration.in_data, np.uint8, np.prod(shape)).reshape(shape)

    def frames():
        return (np.roll(photo, (n % 40 * 3, n // 40 * 7), (3, 2)) for n in range(count))

    with tidl.Session(network) as session:
        assert {place.backend for place in session.placement} == {"CpuAcc"}
        expected = [output.tobytes() for (output,) in session.stream(frames())]
    assert list(cycle(double_buffered(configuration), frames())) == list(enumerate(expected))
    assert len(set(expected)) > 0.9 * count


def test_three_stages_of_another_format():
    stages = stages_of(rotations(4), {1: 2, 2: 2, 3: 3})
    (frame,) = random_frames(rotations(), 1)
    whole, tail = with_buffers(Pipeline(stages), Pipeline(stages[1:]))
    assert (whole.get_num_execution_objects(), whole.get_frame_index()) == (3, 0)
    assert whole.get_device_name() == "EVE0+EVE0+EVE0"
    assert process(whole, frame).tobytes() == frame.transpose(1, 2, 0).tobytes()
    assert process(tail, frame).tobytes() == frame.tobytes()


def test_stages_must_follow_each_other():
    first, second, third = stages_of(rotations(3), {1: 2, 2: 3})
    for eos in ([second, first], [first, third], [first, first]):
        with pytest.raises(tidl.TidlError, match="Non-consecutive layersGroupIds in Execution"):
            Pipeline(eos)
    with pytest.raises(tidl.TidlError, match="at least one"):
        Pipeline([])
    with pytest.raises(TypeError):
        Pipeline([Pipeline([first])])
    _, cut_elsewhere = stages_of(rotations(3), {2: 2})
    with pytest.raises(tidl.TidlError, match=r"group 1 gives 't1' .* group 2 takes 't2'"):
        Pipeline([first, cut_elsewhere])


def test_a_tensor_may_not_skip_a_group():
    network = rotations(2, shape=(2, 2))
    joined = Tensor("joined", (4, 2), np.uint8)
    join = Layer("join", Concat(0), ("t2", "t1"), ("joined",))
    network = network.rebuilt([*network.layers, join], [joined], output_names=["joined"])
    with pytest.raises(tidl.TidlError, match="skip a group"):
        Pipeline(stages_of(network, {1: 2, 2: 3}))


def test_a_layer_keeps_its_id_in_a_later_group():
    stages = python_stages(lambda x: x, lambda x, context: x + context.getId())
    assert value_of(process(with_buffers(Pipeline(stages)), filled(10))) == 11


def test_stages_advance_without_the_caller():
    gate = Gate()
    pipeline = with_buffers(Pipeline(python_stages(lambda x: x * 2, gate.layer)))
    start(pipeline, filled(5))
    gate.await_arrival()
    with pytest.raises(tidl.TidlError, match="already has a frame outstanding"):
        pipeline.process_frame_start_async()
    gate.let_through()
    assert value_of(finish(pipeline)) == 11


def test_a_device_holds_two_frames_and_computes_one():
    gate = Gate()
    (eo,) = python_stages(gate.layer)
    runners = with_buffers(Pipeline([eo]), eo, Pipeline([eo]))
    start(runners[0], filled(10))
    start(runners[1], filled(20))
    gate.await_arrival()
    with ThreadPoolExecutor(1) as caller:
        third = caller.submit(start, runners[2], filled(30))
        assert not wait([third], timeout=0.05).done
        assert gate.seen == [10]
        gate.let_through()
        third.result()
    gate.let_through(2)
    assert [value_of(finish(runner)) for runner in runners] == [11, 21, 31]


@pytest.mark.parametrize("failing", [0, 1])
def test_a_failing_layer_fails_its_frame_alone(failing):
    def fussy(x):
        if x.flat[0] == 2:
            raise KeyError("two")
        return x

    stages = python_stages(*(fussy if n == failing else lambda x: x for n in range(2)))
    bad, good = with_buffers(Pipeline(stages), Pipeline(stages))
    process(bad, filled(1))
    start(bad, filled(2))
    assert value_of(process(good, filled(3))) == 3
    with pytest.raises(tidl.TidlError, match=f"layer{failing}") as caught:
        bad.process_frame_wait()
    assert isinstance(caught.value.__cause__, KeyError)
    assert value_of(bad.get_output_buffer()) == 1
    assert bad.process_frame_wait() is False
    assert value_of(process(bad, filled(4))) == 4


def test_a_stage_that_closes_under_a_frame_fails_it():
    gate = Gate()
    stages = python_stages(gate.layer, lambda x: x)
    pipeline = with_buffers(Pipeline(stages))
    start(pipeline, filled(1))
    stages[1]._stage.pool.close()
    gate.let_through()
    with pytest.raises(tidl.TidlError, match="closed before the frame reached it"):
        pipeline.process_frame_wait()


def test_times_by_stage():
    stages = python_stages(lambda x: time.sleep(0.002) or x, lambda x: time.sleep(0.01) or x)
    pipeline = with_buffers(Pipeline(stages))
    began = time.monotonic()
    process(pipeline, filled(0))
    elapsed = (time.monotonic() - began) * 1000
    device = [pipeline.get_process_time_in_ms(stage) for stage in (0, 1)]
    assert device[0] >= 2
    assert device[1] >= 10
    assert device == [eo.get_process_time_in_ms() for eo in stages]
    assert pipeline.get_process_time_in_ms() == pytest.approx(sum(device))
    host = [pipeline.get_host_process_time_in_ms(stage) for stage in (0, 1)]
    assert sum(device) < sum(host) <= pipeline.get_host_process_time_in_ms() < elapsed
    for method in (pipeline.get_process_time_in_ms, pipeline.get_host_process_time_in_ms):
        with pytest.raises(tidl.TidlError, match="no stage 2"):
            method(2)


def test_of_two_waiters_one_gets_the_frame():
    gate = Gate()
    eo = with_buffers(*python_stages(gate.layer))
    start(eo, filled(1))
    with ThreadPoolExecutor(2) as callers:
        waits = [callers.submit(eo.process_frame_wait) for _ in range(2)]
        threading.Timer(0.01, gate.let_through).start()
        assert sorted(each.result() for each in waits) == [False, True]
