import re
import time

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
    run_script,
    with_buffers,
)
from tests.user_layers import executor_of, finish, start
from tidl.backends.options import options_from_text
from tidl.graph.evaluate import walk

TAIL = {"layer_index_to_layer_group_id": {4: 2, 5: 2, 6: 2}}


@pytest.fixture(scope="module")
def pair(tmp_path_factory):
    return ti_networks.classifier(tmp_path_factory.mktemp("classifier"))


def eo_of(path, group=1, options=(), **attributes):
    executor = tidl.Executor(EVE, ids(0), configured(path, **attributes), group, options=options)
    return with_buffers(executor.at(0))


def recorded_outputs(network, *inputs):
    """Each computing record's outputs, by the reference arithmetic."""
    values = dict(walk(network, inputs))
    return [
        (index, tensor.dims[1:], values[tensor.name].tobytes())
        for index, record in enumerate(network.board.layers)
        if record.type != "Data"
        for tensor in record.outputs
    ]


def described(outputs):
    assert all(output.size() == len(output.data()) for output in outputs)
    return [
        (x.layer_index(), (x.number_of_channels(), x.height(), x.width()), x.data())
        for x in outputs
    ]


@pytest.mark.parametrize("threads", [1, 2, 5])
@pytest.mark.parametrize("instruction_set", tidl.instruction_sets())
@pytest.mark.parametrize("build", [ti_networks.every_layer, ti_networks.detector])
def test_dumps_and_threads_change_no_byte(tmp_path, build, instruction_set, threads):
    pair = build(tmp_path)
    network, frame = pair.load(), np.concatenate([x.ravel().view(np.uint8) for x in pair.inputs])
    options = options_from_text([f"NumberOfThreads={threads}", f"InstructionSet={instruction_set}"])
    for dumps in (False, True):
        eo = eo_of(pair.config, options=options, enable_layer_dump=dumps, run_full_net=True)
        assert process(eo, frame).tobytes() == reference_bytes(network, *pair.inputs)
    assert described(eo.get_outputs_from_all_layers()) == recorded_outputs(network, *pair.inputs)


@pytest.mark.parametrize("threads", [1, 2, 5])
@pytest.mark.parametrize("dumps", [False, True])
def test_dumps_and_threads_keep_the_boards_bytes(data, dumps, threads):
    path = data / "ti/test/testvecs/config/infer/tidl_config_j11_v2.txt"
    options = options_from_text([f"NumberOfThreads={threads}"])
    eo = eo_of(path, options=options, enable_layer_dump=dumps)
    output = process(eo, np.fromfile(configured(path).in_data, np.uint8))
    assert output.tobytes() == (data / "ti/test/testvecs/reference/j11_v2_ref.bin").read_bytes()


def test_nothing_is_dumped_unless_asked(pair, tmp_path):
    eo = eo_of(pair.config)
    process(eo, pair.frame)
    eo.write_layer_outputs_to_file(tmp_path / "dump_")
    assert (eo.get_output_from_layer(1), eo.get_outputs_from_all_layers()) == (None, [])
    assert list(tmp_path.iterdir()) == []


def test_one_layers_output(pair):
    eo = eo_of(pair.config, enable_layer_dump=True, **TAIL)
    with pytest.raises(tidl.TidlError, match="no layer outputs yet"):
        eo.get_output_from_layer(2)
    process(eo, pair.frame)
    output = eo.get_output_from_layer(2)
    process(eo, pair.frame // 2)
    assert described([output]) == [recorded_outputs(pair.load(), pair.frame)[1]]
    assert [eo.get_output_from_layer(index) for index in (0, 5, 7)] == [None] * 3
    for indices in [(8,), (-1,), (2, 1)]:
        with pytest.raises(tidl.TidlError, match="use an index from 0 to"):
            eo.get_output_from_layer(*indices)


def test_pipelines_that_share_devices_dump_their_own_frames(pair):
    stages = [eo_of(pair.config, group, enable_layer_dump=True, **TAIL) for group in (1, 2)]
    pipelines = with_buffers(*(tidl.ExecutionObjectPipeline(stages) for _ in range(2)))
    frames = random_frames(pair.load(), 2)
    for pipeline, frame in zip(pipelines, frames, strict=True):
        start(pipeline, frame)
    for pipeline in reversed(pipelines):
        finish(pipeline)
    for pipeline, frame in zip(pipelines, frames, strict=True):
        expected = recorded_outputs(pair.load(), frame)
        assert described(pipeline.get_outputs_from_all_layers()) == expected
        assert described([pipeline.get_output_from_layer(5)]) == [expected[4]]


def info_of(path):
    return [int(x) for x in re.findall(r"(?:dataQ|minValue|maxValue): (-?\d+)\n", path.read_text())]


def test_dump_files_hold_this_frames_extremes(tmp_path):
    pair = ti_networks.detector(tmp_path)
    network = pair.load()
    eo = eo_of(pair.config, enable_layer_dump=True)
    process(eo, pair.frame)
    eo.write_layer_outputs_to_file(tmp_path / "measured_")
    process(eo, np.full_like(pair.frame, 128))
    eo.write_layer_outputs_to_file(tmp_path / "grey_")
    values = dict(walk(network, pair.inputs))
    own = [x.outputs[0] for x in network.board.layers if x.group == 1 and x.type != "Data"]
    assert len(list(tmp_path.glob("measured_*"))) == 2 * len(own) == 14
    for tensor in own:
        stem = f"{tensor.data_id}_{tensor.dims[3]}x{tensor.dims[2]}"
        assert (tmp_path / f"measured_{stem}.bin").read_bytes() == values[tensor.name].tobytes()
        recorded = [tensor.q, tensor.minimum, tensor.maximum]
        assert info_of(tmp_path / f"measured_{stem}.info") == recorded
        assert info_of(tmp_path / f"grey_{stem}.info") != recorded
    with pytest.raises(tidl.TidlError, match="cannot write"):
        eo.write_layer_outputs_to_file(tmp_path / "absent" / "dump_")


def test_dump_files_hold_the_extremes_that_ti_recorded(data, tmp_path):
    path = data / "ti/test/testvecs/config/infer/tidl_config_j11_cifar.txt"
    eo = eo_of(path, enable_layer_dump=True)
    process(eo, np.fromfile(configured(path).in_data, np.uint8))
    eo.write_layer_outputs_to_file(tmp_path / "dump_")
    records = [x for x in tidl.load(path).board.layers if x.type in ("Convolution", "InnerProduct")]
    assert len(records) == 11
    for tensor in (record.outputs[0] for record in records):
        (info,) = tmp_path.glob(f"dump_{tensor.data_id}_*.info")
        assert info_of(info)[1:] == [tensor.minimum, tensor.maximum]


def test_dumps_of_another_format(tmp_path):
    eo = with_buffers(executor_of(rotations(2), attributes={"enable_layer_dump": True}).at(0))
    frame = np.arange(24, dtype=np.uint8).reshape(2, 3, 4)
    process(eo, frame)
    assert described(eo.get_outputs_from_all_layers()) == [
        (0, (3, 4, 2), frame.transpose(1, 2, 0).tobytes()),
        (1, (4, 2, 3), frame.transpose(2, 0, 1).tobytes()),
    ]
    eo.write_layer_outputs_to_file(tmp_path / "x")
    assert info_of(tmp_path / "x1_3x2.info") == [255, 0, 23]


def test_heap_statistics_and_their_totals(pair, capsys):
    tidl.Executor(EVE, ids(1, 2), configured(pair.config, show_heap_stats=True))
    # The batch norm's input and output are the most that is alive at once.
    parameters, activations = pair.param.stat().st_size, 2 * 3 * 16 * 16
    assert capsys.readouterr().out.splitlines() == [
        f"[eve {id}]         TIDL Device Trace: {heap} heap: "
        f"Size {size}, Free {size - total}, Total requested {total}"
        for id, heap, size, total in [
            (1, "PARAM", 9 << 20, parameters),
            (1, "NETWORK", 64 << 20, activations),
            (2, "NETWORK", 64 << 20, activations),
        ]
    ]
    exact = {"param_heap_size": parameters, "network_heap_size": activations}
    eo_of(pair.config, **exact)
    assert capsys.readouterr().out == ""
    for name, total in exact.items():
        with pytest.raises(tidl.TidlError, match=f"allocation failed .* {name} to {total} or more"):
            eo_of(pair.config, **{name: total - 1})
        assert f"Total requested {total}\n" in capsys.readouterr().out
    every_tensor = activations + 8 * 8 * 8 + 16 * 4 * 4 + 16 + 10 + 10
    with pytest.raises(tidl.TidlError, match=f"network_heap_size to {every_tensor} or more"):
        eo_of(pair.config, enable_layer_dump=True, **exact)


@pytest.mark.parametrize("heap", ["PARAM", "NETWORK"])
def test_the_environment_overrides_a_device_types_heap(pair, monkeypatch, heap):
    variable = f"TIDL_{heap}_HEAP_SIZE_DSP"
    monkeypatch.setenv("TIDL_EXTMEM_ALLOC_OPT_DSP", "2")
    monkeypatch.setenv(variable, "100000")
    tidl.Executor(DSP, ids(0), configured(pair.config, **{f"{heap.lower()}_heap_size": 1}))
    for text, message in [("10", f"set {variable} to"), ("3 MiB", "must be a number of bytes")]:
        monkeypatch.setenv(variable, text)
        eo_of(pair.config)
        with pytest.raises(tidl.TidlError, match=message):
            tidl.Executor(DSP, ids(0), configured(pair.config))


def test_the_newest_executor_sets_the_trace(pair, capsys):
    eo = eo_of(pair.config, enable_api_trace=True)
    eo.set_frame_index(4)
    assert process(eo, pair.frame).tobytes() == reference_bytes(pair.load(), pair.frame)
    lines = capsys.readouterr().out.splitlines()
    assert [line for line in lines if not line.startswith("\t")] == [
        f"{arrow} {call}()"
        for call in (
            "Executor::Executor",
            "ExecutionObject::ProcessFrameStartAsync",
            "ExecutionObject::ProcessFrameWait",
        )
        for arrow in ("->", "<-")
    ]
    assert {"\tdispatch frame 4 to EVE0", "\twait for frame 4 on EVE0"} < set(lines)
    eo_of(pair.config)
    process(eo, pair.frame)
    assert capsys.readouterr().out == ""


def test_the_timestamp_log(pair, tmp_path):
    script = """
        assert tidl.enable_time_stamps("first.log", 4) is True
        assert tidl.enable_time_stamps("second.log") is True
        os.chdir("/")
        c = configured(sys.argv[1], layer_index_to_layer_group_id={4: 2, 5: 2, 6: 2})
        stages = [tidl.Executor(EVE, ids(2), c, 1)[0], tidl.Executor(DSP, ids(1), c, 2)[0]]
        pipeline = tidl.ExecutionObjectPipeline(stages)
        with_buffers(pipeline, *stages)
        for index, runner in [(0, pipeline), (1, pipeline), (5, stages[1]), (3, stages[0])]:
            runner.set_frame_index(index)
            runner.process_frame_wait()
            runner.process_frame_start_async()
            if index != 3:
                runner.process_frame_wait()
        pipeline.set_frame_index(-1)
        try:
            pipeline.process_frame_start_async()
        except tidl.TidlError as error:
            print(error)
    """
    began = time.time_ns() // 1000
    assert "must be 0 or more" in run_script(script, pair.config, cwd=tmp_path)
    assert [path.name for path in tmp_path.iterdir()] == ["first.log"]
    rows = [line.split(",") for line in (tmp_path / "first.log").read_text().splitlines()]
    spans = "EOP:PFSA EOP:PFW EOP:RAN EO1:PFSA EO1:PFW EO2:PFSA EO2:PFW"
    devices = {"EO1:PFSA:Start": ["1", "2"], "EO2:PFSA:Start": ["0", "1"]}
    assert [[frame, event, *rest] for frame, event, _, *rest in rows] == [
        [frame, f"{span}:{edge}", *devices.get(f"{span}:{edge}", [])]
        for frame, names in [("0", spans), ("5", "EO2:PFSA EO2:PFW"), ("3", "EO1:PFSA")]
        for span in names.split()
        for edge in ("Start", "End")
    ]
    at = {event: int(moment) for frame, event, moment, *_ in rows if frame == "0"}
    order = "EOP:PFSA:Start EO1:PFSA:Start EO1:PFW:End EO2:PFSA:Start EO2:PFW:End EOP:PFW:End"
    moments = [began, *map(at.get, order.split()), time.time_ns() // 1000]
    assert moments == sorted(moments)


def test_a_log_needs_slots_and_a_folder(tmp_path):
    with pytest.raises(tidl.TidlError, match="must be 1 or more"):
        tidl.enable_time_stamps(tmp_path / "log", 0)
    with pytest.raises(tidl.TidlError, match="folder does not exist"):
        tidl.enable_time_stamps(tmp_path / "absent" / "log")
