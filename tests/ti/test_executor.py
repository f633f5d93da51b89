import gc
from dataclasses import replace

import numpy as np
import pytest

import tidl
from tests import ti_networks
from tests.runtime.rigs import (
    DSP,
    EVE,
    configured,
    ids,
    process,
    random_frames,
    reference_bytes,
    rotations,
    with_buffers,
)
from tests.user_layers import configuration_of, executor_of, finish, start
from tidl.graph.evaluate import walk


@pytest.fixture(scope="module")
def pair(tmp_path_factory):
    return ti_networks.classifier(tmp_path_factory.mktemp("classifier"))


@pytest.fixture
def eo():
    with executor_of(rotations()) as executor:
        yield executor.at(0)


def test_enumerations():
    assert [int(DSP), int(EVE), *map(int, tidl.DeviceId)] == [0, 1, 0, 1, 2, 3]
    assert tidl.DeviceType(1) is EVE
    assert list(tidl.DeviceId.__members__) == ["ID0", "ID1", "ID2", "ID3"]
    assert f"{EVE} {tidl.DeviceId(2)!s}" == "DeviceType.EVE DeviceId.ID2"
    assert len({EVE, tidl.DeviceId.ID1, EVE}) == 2


def test_the_version_does_not_grow():
    versions = {tidl.Executor.get_api_version() for _ in range(3)}
    assert [version[:8] for version in versions] == ["01.05.01"]


@pytest.mark.parametrize(
    ("soc", "eves", "dsps"),
    [("", 4, 2), ("AM5749", 2, 2), ("am5728", 0, 2), (" AM5748", 0, 2), ("AM571x", 0, 1)],
)
def test_each_chips_devices(monkeypatch, soc, eves, dsps):
    monkeypatch.setenv("TIDL_SOC", soc)
    assert [tidl.Executor.get_num_devices(kind) for kind in (EVE, DSP)] == [eves, dsps]
    with pytest.raises(tidl.TidlError, match=f"no DSP{dsps}: the emulated AM57.* has {dsps} DSP"):
        tidl.Executor(DSP, ids(0, dsps), configuration_of(rotations()))


def test_an_unknown_chip(monkeypatch):
    monkeypatch.setenv("TIDL_SOC", "TDA4")
    with pytest.raises(tidl.TidlError, match="'TDA4'; use one of AM5729"):
        tidl.Executor.get_num_devices(EVE)


def test_one_object_for_each_id_ascending(pair):
    with tidl.Executor(EVE, ids(3, 0, 2), configured(pair.config)) as executor:
        assert executor.get_num_execution_objects() == 3
        assert [eo.get_device_name() for eo in executor] == ["EVE0", "EVE2", "EVE3"]
        assert executor.at(1) is executor[1] is executor.get_execution_objects()[1]
        assert executor.at(0).get_layers_group_id() == 1
        assert [x.layer for x in executor.placement] == [x.name for x in pair.load().layers]
        for index in (3, -1):
            with pytest.raises(tidl.TidlError, match="use an index from 0 to 2"):
                executor.at(index)


def test_bad_arguments(pair, tmp_path):
    good = configured(pair.config)
    for arguments in [(1, ids(0), good), (EVE, {0}, good), (EVE, ids(0), "x"), (EVE, None, good)]:
        with pytest.raises(TypeError):
            tidl.Executor(*arguments)
    with pytest.raises(TypeError, match="comes from an Executor"):
        tidl.ExecutionObject(None)
    for arguments, message in [
        ((set(), good), "ids is empty"),
        ((ids(0), good, 2), r"no layer in group 2, only in \[1\]"),
        ((ids(0), tidl.Configuration()), "has no netBinFile"),
        ((ids(0), replace(good, parameter_binary="")), "has no paramsBinFile"),
        ((ids(0), replace(good, parameter_binary=tmp_path / "absent.bin")), "absent.bin"),
        ((ids(0), replace(good, network_binary=good.parameter_binary)), "484,?384"),
        ((ids(0), replace(good, layer_index_to_layer_group_id={-1: 2})), "indices start at 0"),
    ]:
        with pytest.raises(tidl.TidlError, match=message):
            tidl.Executor(EVE, *arguments)


def test_a_frame_by_the_networks_own_dimensions(pair):
    configuration = configured(pair.config, width=1024, height=512, channels=1)
    eo = tidl.Executor(DSP, ids(1), configuration).at(0)
    configuration.network_binary = "changed afterwards"
    gc.collect()
    assert (eo.get_input_buffer_size_in_bytes(), eo.get_output_buffer_size_in_bytes()) == (768, 10)
    assert (eo.get_frame_index(), eo.get_process_time_in_ms()) == (0, 0)
    with_buffers(eo).set_frame_index(7)
    assert eo.process_frame_wait() is False
    np.asarray(eo.get_input_buffer())[:] = pair.frame.ravel()
    assert eo.process_frame_start_async() is True
    np.asarray(eo.get_input_buffer())[:] = 0
    assert eo.process_frame_wait() is True
    assert eo.process_frame_wait() is False
    assert bytes(eo.get_output_buffer()) == reference_bytes(pair.load(), pair.frame)
    assert eo.get_frame_index() == 7
    assert 0 < eo.get_process_time_in_ms() < eo.get_host_process_time_in_ms()
    assert eo.get_process_cycles() == pytest.approx(eo.get_process_time_in_ms() * 1e6)


def test_boundary_tensors_lie_end_to_end(tmp_path):
    pair = ti_networks.every_layer(tmp_path)
    eo = with_buffers(tidl.Executor(EVE, ids(0), configured(pair.config)).at(0))
    frame = np.fromfile(configured(pair.config).in_data, np.uint8)
    assert process(eo, frame).tobytes() == reference_bytes(pair.load(), *pair.inputs)


def test_outputs_follow_their_producers_not_their_sinks(tmp_path):
    builder = ti_networks.RandomNetwork()
    early = builder.conv(builder.input((1, 2, 4, 4)), 3)
    late = builder.conv(early, 5)
    builder.output(late)
    builder.output(early)
    pair = builder.write(tmp_path)
    values = sorted((value for _, value in walk(pair.load(), pair.inputs)), key=np.size)
    eo = with_buffers(tidl.Executor(EVE, ids(0), configured(pair.config)).at(0))
    assert process(eo, pair.frame).tobytes() == values[1].tobytes() + values[2].tobytes()


def test_only_the_first_region_comes_out(tmp_path):
    builder = ti_networks.RandomNetwork()
    builder.output(builder.conv(builder.input((2, 2, 4, 4)), 3))
    pair = builder.write(tmp_path)
    eo = with_buffers(tidl.Executor(EVE, ids(0), configured(pair.config)).at(0))
    assert eo.get_input_buffer().size() == 64
    assert process(eo, pair.frame).tobytes() == reference_bytes(pair.load(), pair.frame)[:48]


def test_detections_are_float_records(tmp_path):
    pair = ti_networks.detector(tmp_path)
    configuration = configured(pair.config, run_full_net=True)
    eo = with_buffers(tidl.Executor(DSP, ids(0), configuration).at(0))
    process(eo, pair.frame)
    records = np.asarray(eo.get_output_buffer()).view(np.float32).reshape(10, 7)
    assert records.tobytes() == reference_bytes(pair.load(), pair.frame)
    assert 0.4 < records[0, 2] <= 1


def test_groups_by_record_map_and_run_full_net(tmp_path):
    pair = ti_networks.classifier(tmp_path, split=True)

    def sizes(group, **attributes):
        eo = tidl.Executor(EVE, ids(0), configured(pair.config, **attributes), group).at(0)
        return eo.get_input_buffer_size_in_bytes(), eo.get_output_buffer_size_in_bytes()

    moved = {"layer_index_to_layer_group_id": {4: 1, 0: 2, 7: 1, 99: 2}}
    assert [sizes(1), sizes(2)] == [(768, 16 * 4 * 4), (16 * 4 * 4, 10)]
    assert [sizes(1, **moved), sizes(2, **moved)] == [(768, 16), (16, 10)]
    assert sizes(2, run_full_net=True, **moved) == sizes(5, run_full_net=True) == (768, 10)


def test_at_most_sixteen_tensors_cross(tmp_path):
    builder = ti_networks.RandomNetwork()
    source = builder.input((1, 2, 2, 2))
    for _ in range(17):
        builder.output(builder.conv(source, 1))
    configuration = configured(builder.write(tmp_path).config)
    with pytest.raises(tidl.TidlError, match="17 outputs; the limit is 16"):
        tidl.Executor(EVE, ids(0), configuration)
    configuration.layer_index_to_layer_group_id[1] = 2
    assert tidl.Executor(EVE, ids(0), configuration).at(0).get_output_buffer_size_in_bytes() == 64


def test_a_model_file_of_another_format(tmp_path):
    network = rotations(2)
    tidl.save(network, tmp_path / "model.tidl")
    configuration = tidl.Configuration(network_binary=tmp_path / "model.tidl", param_heap_size=0)
    eo = with_buffers(tidl.Executor(EVE, ids(0), configuration).at(0))
    (frame,) = random_frames(network, 1)
    assert process(eo, frame).tobytes() == frame.transpose(2, 0, 1).tobytes()


def test_arg_info_is_a_view_of_bytes():
    memory = np.zeros((2, 3), np.float32)
    arg = tidl.ArgInfo(memory)
    view = memoryview(arg)
    assert (view.format, view.shape, view.readonly, arg.size()) == ("B", (24,), False, 24)
    np.asarray(arg).view(np.float32)[4] = 5
    assert memory[1, 1] == 5
    assert repr(arg) == f"<ArgInfo: ptr= {memory.ctypes.data:#x} size= 24>"


def test_arg_info_refuses_unusable_memory():
    for memory in (b"fixed", np.zeros((4, 4))[:, ::2], np.array([None])):
        with pytest.raises(tidl.TidlError, match="an ArgInfo needs"):
            tidl.ArgInfo(memory)
    with pytest.raises(TypeError):
        tidl.ArgInfo(24)
    held = bytearray(4)
    arg = tidl.ArgInfo(held)
    with pytest.raises(BufferError):
        held.clear()
    assert arg.size() == 4


def test_the_callers_own_buffers(eo):
    source, target = bytearray(range(30)), bytearray(b"\xaa" * 30)
    for small in ([bytearray(23), target], [source, bytearray(23)]):
        with pytest.raises(tidl.TidlError, match="has 23 bytes, but EVE0 needs 24"):
            eo.set_input_output_buffer(*map(tidl.ArgInfo, small))
    with pytest.raises(TypeError, match="must be an ArgInfo"):
        eo.set_input_output_buffer(source, target)
    eo.set_input_output_buffer(tidl.ArgInfo(source), tidl.ArgInfo(target))
    eo.process_frame_start_async()
    eo.process_frame_wait()
    turned = np.arange(24, dtype=np.uint8).reshape(2, 3, 4).transpose(1, 2, 0)
    assert target == turned.tobytes() + b"\xaa" * 6


def test_views_outlive_freed_buffers(eo):
    assert tidl.allocate_memory([eo]) is None
    view = np.asarray(eo.get_output_buffer())
    assert np.shares_memory(view, np.asarray(eo.get_output_buffer()))
    start(eo, np.full(24, 9, np.uint8))
    assert tidl.free_memory([eo]) is None
    tidl.free_memory([eo])
    gc.collect()
    assert eo.process_frame_wait()
    tidl.allocate_memory([eo])
    process(eo, np.full(24, 1, np.uint8))
    assert view.tolist() == [9] * 24


def test_calls_out_of_order(eo):
    for call in (eo.get_input_buffer, eo.get_output_buffer, eo.process_frame_start_async):
        with pytest.raises(tidl.TidlError, match="EVE0 has no buffers; call allocate_memory"):
            call()
    start(with_buffers(eo), np.full(24, 1, np.uint8))
    with pytest.raises(tidl.TidlError, match="call process_frame_wait before"):
        start(eo, np.full(24, 2, np.uint8))
    assert finish(eo).tolist() == [1] * 24
    for wrong in ([eo, None], eo):
        with pytest.raises(TypeError):
            tidl.allocate_memory(wrong)
    with pytest.raises(TypeError):
        eo.set_frame_index(1.5)


def test_closing_finishes_the_queued_frame_and_refuses_more():
    with executor_of(rotations()) as executor:
        eo = with_buffers(executor.at(0))
        start(eo, np.full(24, 3, np.uint8))
    executor.close()
    assert finish(eo).tolist() == [3] * 24
    for call in (eo.process_frame_start_async, lambda: tidl.ExecutionObjectPipeline([eo])):
        with pytest.raises(tidl.TidlError, match="EVE0 is closed"):
            call()
    assert eo.process_frame_wait() is False
