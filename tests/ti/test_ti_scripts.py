"""What TI's example scripts rely on, with their networks, working directory and heap sizes."""

import shutil
from pathlib import Path

import numpy as np
import pytest

import tidl
from tests.runtime.rigs import DSP, EVE, configured, ids, run_script, with_buffers
from tests.systems import IS_WINDOWS

HEAPS = {"param_heap_size": 3 << 20, "network_heap_size": 20 << 20}
VECTORS = "../test/testvecs"
JACINTO = f"{VECTORS}/config/infer/tidl_config_j11_v2.txt"
FRAMES = f"{VECTORS}/input/preproc_0_224x224_multi.y"


@pytest.fixture(autouse=True)
def scripts_folder(data, tmp_path, monkeypatch):
    if IS_WINDOWS:
        shutil.copytree(data / "ti/test", tmp_path / "test")
    else:
        (tmp_path / "test").symlink_to(data / "ti/test")
    (tmp_path / "scripts").mkdir()
    monkeypatch.chdir(tmp_path / "scripts")


def every_device(kind, configuration, group=1):
    chosen = ids(*range(tidl.Executor.get_num_devices(kind)))
    executor = tidl.Executor(kind, chosen, configuration, group)
    return [executor.at(index) for index in range(executor.get_num_execution_objects())]


def run_file(runners, count):
    tidl.allocate_memory(runners)
    with open(FRAMES, "rb") as source, open("out.bin", "wb") as target:
        for turn in range(count + len(runners)):
            runner = runners[turn % len(runners)]
            if runner.process_frame_wait():
                assert runner.get_process_time_in_ms() > 0
                target.write(runner.get_output_buffer())
            if turn < count:
                runner.set_frame_index(turn)
                arg = runner.get_input_buffer()
                assert source.readinto(arg) == arg.size()
                runner.process_frame_start_async()
    tidl.free_memory(runners)
    return Path("out.bin").read_bytes()


def one_by_one(count):
    frames = np.fromfile(FRAMES, np.uint8).reshape(-1, 3, 224, 224)[:count]
    with tidl.Session(tidl.load(JACINTO)) as session:
        return b"".join(session.run(frame)[0].tobytes() for frame in frames)


def test_eves_and_dsps_in_one_list():
    configuration = configured(JACINTO, **HEAPS)
    eos = every_device(EVE, configuration) + every_device(DSP, configuration)
    assert run_file(eos, 10) == one_by_one(10)


def test_the_log_needs_no_flushing():
    script = f"""
        tidl.enable_time_stamps("1eo.log", 16)
        eo = with_buffers(tidl.Executor(EVE, ids(0), configured({JACINTO!r}, **{HEAPS}), 1).at(0))
        eo.process_frame_start_async()
        eo.process_frame_wait()
    """
    run_script(script)
    events = [line.split(",")[1] for line in Path("1eo.log").read_text().splitlines()]
    assert events == ["EO1:PFSA:Start", "EO1:PFSA:End", "EO1:PFW:Start", "EO1:PFW:End"]


@pytest.mark.parametrize("depth", [1, 2])
def test_eves_share_dsps_in_pipelines(depth):
    configuration = configured(JACINTO, **HEAPS)
    configuration.layer_index_to_layer_group_id = {12: 2, 13: 2, 14: 2}
    eves, dsps = every_device(EVE, configuration, 1), every_device(DSP, configuration, 2)
    routes = [[eve, dsps[index % len(dsps)]] for index, eve in enumerate(eves)] * depth
    assert run_file(list(map(tidl.ExecutionObjectPipeline, routes)), 10) == one_by_one(10)


def test_layer_outputs_under_the_default_prefix():
    configuration = configured(JACINTO, enable_layer_dump=True, **HEAPS)
    eo = with_buffers(tidl.Executor(EVE, ids(0), configuration, 1).at(0))
    with open(configuration.in_data, "rb") as source:
        source.readinto(eo.get_input_buffer())
    eo.process_frame_start_async()
    eo.process_frame_wait()
    eo.write_layer_outputs_to_file()
    assert len(list(Path().glob("trace_dump_*.info"))) == 14
    board = Path(f"{VECTORS}/reference/j11_v2_ref.bin").read_bytes()
    assert Path("trace_dump_14_1000x1.bin").read_bytes() == board


def test_a_photo_through_two_pipelines_on_one_device():
    import cv2

    configuration = configured(JACINTO, **HEAPS)
    eo = tidl.Executor(EVE, ids(0), configuration, 1).at(0)
    pipelines = with_buffers(*(tidl.ExecutionObjectPipeline([eo]) for _ in range(2)))
    photo = cv2.imread(f"{VECTORS}/input/objects/cat-pet-animal-domestic-104827.jpeg")
    centre = cv2.resize(photo, (256, 256), interpolation=cv2.INTER_AREA)[16:240, 16:240]
    for pipeline in pipelines:
        buffer = np.asarray(pipeline.get_input_buffer())
        for plane in range(3):
            buffer[plane * 224 * 224 : (plane + 1) * 224 * 224] = centre[:, :, plane].ravel()
        pipeline.process_frame_start_async()
    for pipeline in pipelines:
        assert pipeline.process_frame_wait()
        scores = np.asarray(pipeline.get_output_buffer())
        best = np.argsort(scores)[:-4:-1]
        assert (best.tolist(), scores[best].tolist()) == ([281, 285, 282], [134, 54, 45])


def test_digits_spill_into_the_second_channel():
    configuration = configured(f"{VECTORS}/config/infer/tidl_config_mnist_lenet.txt", **HEAPS)
    eos = every_device(EVE, configuration)
    pipelines = with_buffers(*(tidl.ExecutionObjectPipeline([eo]) for eo in eos))
    read, sizes = {}, []
    with open(configuration.in_data, "rb") as source:
        for turn in range(10 + len(pipelines)):
            pipeline = pipelines[turn % len(pipelines)]
            if pipeline.process_frame_wait():
                read[pipeline.get_frame_index()] = np.argmax(pipeline.get_output_buffer())
            if turn < 10:
                source.seek(turn * configuration.width * configuration.height)
                sizes.append(source.readinto(pipeline.get_input_buffer()))
                pipeline.set_frame_index(turn)
                pipeline.process_frame_start_async()
    assert sizes == [1568] * 9 + [784]
    assert list(read.items()) == list(enumerate(range(10)))


def test_a_subgraph_gives_the_boards_scores_as_floats():
    lists = {"ConvType": 0, "IsSigned": 0, "IsNCHW": 0, "ScaleF2Q": 1}
    lines = [f"{side}{key} = {value}" for side in ("in", "out") for key, value in lists.items()]
    Path("subgraph0.cfg").write_text("\n".join([Path(JACINTO).read_text(), *lines]))
    frame = np.fromfile(configured(JACINTO).in_data, np.uint8).reshape(3, 224, 224)
    np.save("frame.npy", np.ascontiguousarray(frame.transpose(1, 2, 0), np.float32))
    script = """
        scores = np.zeros((5, 1000), np.float32)
        tidl.run_subgraph(1, 0, 5, 1, 1, 5 * [np.load("frame.npy")], list(scores))
        np.save("scores.npy", scores)
    """
    run_script(script)
    board = np.fromfile(f"{VECTORS}/reference/j11_v2_ref.bin", np.uint8)
    np.testing.assert_array_equal(np.load("scores.npy"), np.tile(board, (5, 1)))
