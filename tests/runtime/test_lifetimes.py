"""Threads and memory when objects are dropped, the process forks or ends, or resources run out."""

import gc
import os
import signal
import textwrap
import threading

import pytest

import tidl
from tests import ti_networks
from tests.runtime import soak
from tests.runtime.rigs import (
    Gate,
    eventually,
    filled,
    process,
    python_stages,
    run_script,
    thread_ids,
    value_of,
    with_buffers,
)
from tests.systems import needs
from tests.user_layers import chain, executor_of, finish, registry_of, start

unsanitized = pytest.mark.skipif(
    "san.so" in os.environ.get("LD_PRELOAD", ""),
    reason="sanitizers need memory of their own, and cannot follow new threads in a forked child",
)


def test_a_short_soak():
    assert soak.soak(8000)[0] == 8000
    assert soak.submitted(1000)[0] == soak.predicted(1000)[0] == 1000


def growth_in_a_new_process(preparation=""):
    """A heap that other tests have used hides leaks in its free space, and grows by itself when
    the kernel merges the pages that NumPy's large arrays left behind into huge ones."""
    measure = "print(soak.soak(20_000)[1], soak.churn(200))"
    lines = ["from tests.runtime import soak", textwrap.dedent(preparation), measure]
    return [int(size) for size in run_script("\n".join(lines)).split()]


@unsanitized
def test_memory_is_flat_and_executors_leave_no_thread():
    assert max(growth_in_a_new_process()) < soak.ALLOWED_GROWTH


@unsanitized
def test_the_soak_sees_a_leak_by_frames_or_by_executors():
    leaks = """
        kept = []

        def leaking(function, size):
            return lambda *arguments: kept.append(b"x" * size) or function(*arguments)

        soak.frame_of = leaking(soak.frame_of, 64)
        soak.executors = leaking(soak.executors, 40_000)
    """
    assert min(growth_in_a_new_process(leaks)) > soak.ALLOWED_GROWTH


def test_a_pipeline_keeps_its_devices_until_it_is_dropped():
    before = thread_ids()
    pipeline = tidl.ExecutionObjectPipeline(python_stages(lambda x: x + 1, lambda x: x * 2))
    gc.collect()
    assert value_of(process(with_buffers(pipeline), filled(1))) == 4
    del pipeline
    eventually(lambda: thread_ids() <= before)


def test_dropping_everything_while_a_python_layer_waits():
    gate, before = Gate(), thread_ids()
    pipeline = with_buffers(tidl.ExecutionObjectPipeline(python_stages(gate.layer, lambda x: x)))
    start(pipeline, filled(1))
    gate.await_arrival()
    # It needs the GIL, so a destructor that kept the GIL would never return.
    threading.Timer(0.02, gate.let_through).start()
    del pipeline
    eventually(lambda: thread_ids() <= before)


def test_a_layer_may_drop_its_own_executor():
    gate, held, before = Gate(), [], thread_ids()
    held += python_stages(lambda x: (gate.layer(x), held.clear())[0])
    start(with_buffers(*held), filled(1))
    gate.let_through()
    eventually(lambda: thread_ids() <= before)


def interrupted(call):
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    # To another thread, as the kernel may send it: nothing then wakes the main one.
    timer = threading.Timer(0.03, signal.raise_signal, [signal.SIGINT])
    try:
        with pytest.raises(KeyboardInterrupt):
            timer.start()
            call()
    finally:
        timer.join()
        signal.signal(signal.SIGINT, previous)


def test_ctrl_c_interrupts_waiting_starting_and_closing():
    gate = Gate()
    executor = executor_of(chain("f"), udl=registry_of(f=gate.layer))
    runners = with_buffers(*(tidl.ExecutionObjectPipeline([executor[0]]) for _ in range(3)))
    start(runners[0], filled(10))
    start(runners[1], filled(20))
    interrupted(runners[0].process_frame_wait)
    interrupted(runners[2].process_frame_start_async)
    interrupted(executor.close)
    assert runners[2].process_frame_wait() is False
    gate.let_through(2)
    assert [value_of(finish(runner)) for runner in runners[:2]] == [11, 21]


def test_ctrl_c_interrupts_a_stream():
    gate = Gate()
    with tidl.Session(chain("f"), devices=1, udl=registry_of(f=gate.layer)) as session:
        interrupted(lambda: list(session.stream(map(filled, range(9)))))
        gate.let_through(2)
        assert [value_of(x) for (x,) in session.stream([filled(50)])] == [51]
    assert gate.seen == [0, 50]


def test_exit_with_frames_in_flight():
    script = """
        class Slow(tidl.IUDL):
            def setup(self, cookie, in_dims, out_dims):
                self.is_running = False
                return True
            def execute(self, cookie, inputs, outputs):
                self.is_running = True
                time.sleep(0.03)
                outputs[0][...] = inputs[0]
                self.is_running = False
                return True
            def close(self, cookie):
                print("running" if self.is_running else "idle")

        stages = python_stages(Slow, Slow)
        pipelines = with_buffers(*(tidl.ExecutionObjectPipeline(stages) for _ in range(2)))
        session = tidl.Session(chain("f"), devices=2, udl=registry_of(f=Slow))
        results = session.stream(map(filled, range(100)))
        next(results)
        native = tidl.Session(rotations(), devices=2, threads=2)
        frames = random_frames(rotations(), 50)

        def forever():
            while list(native.stream(frames)):
                native.run(frames[0])

        threading.Thread(target=forever, daemon=True).start()
        for pipeline in pipelines:
            start(pipeline, filled(1))
    """
    assert run_script(script).split() == ["idle"] * 5


def test_daemon_threads_end_quietly():
    script = """
        import atexit, itertools
        from tests.onnx_models import Model

        # Registered first, so it runs last, and the threads meet what exit has closed.
        atexit.register(time.sleep, 0.2)

        class Fragile(tidl.IUDL):
            def setup(self, cookie, in_dims, out_dims):
                self.is_open = True
                return True
            def execute(self, cookie, inputs, outputs):
                time.sleep(0.02)
                return self.is_open
            def close(self, cookie):
                self.is_open = False

        native, frame = tidl.Session(rotations(), devices=2), random_frames(rotations(), 1)[0]
        python = tidl.Session(chain("f"), udl=registry_of(f=Fragile))
        pipeline = with_buffers(tidl.ExecutionObjectPipeline(python_stages(abs, abs)))

        classifier = tidl.load((m := Model()).proto(m.Relu(m.input([1, 3]))).SerializeToString())
        tidl.evaluate(classifier, (np.zeros((1, 1, 3), np.float32), [0]))

        def forever(call):
            while True:
                call()

        for call in (
            lambda: native.run(frame),
            lambda: list(native.stream([frame] * 4)),
            lambda: all(native.stream(itertools.repeat(frame))),
            lambda: all(native.stream(frame for _ in itertools.count())),
            lambda: native.submit(frame).result(),
            lambda: tidl.evaluate(classifier, (np.zeros((4, 1, 3), np.float32), [0] * 4)),
            lambda: python.run(filled(1)),
            lambda: process(pipeline, filled(1)),
        ):
            threading.Thread(target=forever, args=[call], daemon=True).start()
        time.sleep(0.1)
    """
    assert run_script(script) == ""


@needs("fork")
@pytest.mark.parametrize("child", [pytest.param("runs", marks=unsanitized), "drops", "exits"])
def test_fork(tmp_path, child):
    script = """
        import warnings
        warnings.simplefilter("ignore", DeprecationWarning)
        network = tidl.load(sys.argv[1])
        frames = random_frames(network, 5)
        expected = [reference_bytes(network, frame) for frame in frames]
        session = tidl.Session(network, devices=2, threads=2)
        gate = Gate()
        pipeline = tidl.ExecutionObjectPipeline(python_stages(gate.layer, lambda x: -x))
        with_buffers(pipeline)

        def check():
            assert [session.run(frame)[0].tobytes() for frame in frames] == expected
            assert [output.tobytes() for (output,) in session.stream(frames)] == expected
            assert [session.submit(frame).result()[0].tobytes() for frame in frames] == expected

        check()
        start(pipeline, filled(1))
        gate.await_arrival()
        if os.fork() == 0:
            if sys.argv[2] == "runs":
                check()
                try:
                    pipeline.process_frame_wait()
                except tidl.TidlError as error:
                    print("forked" in str(error))
                gate.__init__()
                gate.let_through()
                print(value_of(process(pipeline, filled(7))))
            if sys.argv[2] == "drops":
                del session, pipeline
            sys.exit()
        assert os.wait()[1] == 0
        gate.let_through()
        assert value_of(finish(pipeline)) == -2
        check()
    """
    printed = run_script(script, ti_networks.classifier(tmp_path, size=64).config, child)
    assert printed.split() == (["True", "-8.0"] if child == "runs" else [])


def test_one_usable_core(tmp_path):
    script = """
        from tests.runtime.soak import soak
        psutil.Process().cpu_affinity(psutil.Process().cpu_affinity()[:1])
        network = tidl.load(sys.argv[1])
        frames = random_frames(network, 20)
        expected = [reference_bytes(network, frame) for frame in frames]
        for session in (tidl.Session(network), tidl.Session(network, devices=3, threads=4)):
            assert [output.tobytes() for (output,) in session.stream(frames)] == expected
            print(session.devices, session.threads)
        print(soak(2000)[0])
    """
    printed = run_script(script, ti_networks.classifier(tmp_path, size=64).config)
    assert printed.splitlines() == ["1 1", "3 4", "2000"]


@needs("limit on address space")
@unsanitized
def test_failed_allocations_are_errors_and_leave_nothing_behind():
    script = """
        import resource
        small, large = rotations(), rotations(1, (512, 512, 1024))
        wide, udl = chain("f", shape=(512, 512, 256)), registry_of(f=lambda x: x)
        frames = random_frames(small, 3)
        executor_of(small).close()
        tidl.Session(small).close()
        before = thread_ids()
        used = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_AS, (used + (150 << 20), resource.RLIM_INFINITY))
        for attempt in (
            lambda: tidl.Session(wide, udl=udl),
            lambda: executor_of(large),
            lambda: tidl.Session(small, devices=1000).stream(frames),
        ):
            try:
                attempt()
            except tidl.TidlError as error:
                print("memory" in str(error))
        eventually(lambda: thread_ids() <= before)
        print(len(list(tidl.Session(small, devices=1).stream(frames))))
    """
    assert run_script(script).split() == ["True", "True", "True", "3"]


@needs("limit on address space")
@unsanitized
def test_every_call_reports_refused_memory(tmp_path):
    script = """
        import resource
        import cv2
        from tests.onnx_models import Model

        m = Model()
        weights = np.zeros((1024, 12_000), np.float32)
        onnx_file = m.proto(m.MatMul(m.input([1, 1024]), weights)).SerializeToString()
        heavy = tidl.load(onnx_file)
        tidl.save(heavy, "heavy.tidl")
        saved, m = Path("heavy.tidl").read_bytes(), Model()
        opened = m.proto(m.conv(m.input([1, 3, "h", "w"]), 3, 16)).SerializeToString()
        wide = tidl.load(opened, input_shapes={"x": (1, 3, 1000, 1000)})
        frame, photo = np.zeros((1, 3, 1000, 1000), np.float32), np.zeros((4000, 4000, 3), np.uint8)
        cv2.imwrite("photo.jpg", photo)
        fast, slow = (tidl.Session(wide, 1, 1, backends=[x]) for x in ("CpuAcc", "CpuRef"))
        results, recipe = np.empty(wide.outputs[0].shape, np.float32), tidl.Preprocessing()
        pixels = np.random.default_rng(0).random((4, 3, 8, 8), np.float32)
        quantized = tidl.quantize(wide, pixels[:, None])
        calls = [
            (tidl.load, onnx_file),
            (tidl.load, saved),
            (tidl.save, heavy, "again.tidl"),
            (tidl.Session, heavy),
            (fast.run, frame),
            (lambda: slow.run(frame, out=results),),
            (lambda: list(fast.stream([frame])),),
            (tidl.benchmark, wide),
            (tidl.inspect, heavy),
            (tidl.preprocess, "photo.jpg", wide, recipe),
            (tidl.quantize, wide, [frame]),
            (tidl.compare, wide, quantized, [frame]),
        ]
        used = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_AS, (used + (20 << 20), resource.RLIM_INFINITY))
        for function, *arguments in calls:
            try:
                function(*arguments)
            except tidl.TidlError as error:
                print("not enough memory" in str(error))
    """
    assert run_script(script, cwd=tmp_path).split() == ["True"] * 12


@needs("limit on file size")
def test_a_full_disk_leaves_the_old_files(tmp_path):
    script = """
        import resource
        configuration = configured(sys.argv[1], enable_layer_dump=True)
        eo = with_buffers(tidl.Executor(EVE, ids(0), configuration).at(0))
        eo.process_frame_start_async()
        eo.process_frame_wait()
        network = tidl.load(sys.argv[1])
        # Writes past this size fail part-way, as on a disk that fills up.
        sys.dont_write_bytecode = True
        resource.setrlimit(resource.RLIMIT_FSIZE, (100, resource.RLIM_INFINITY))
        for attempt in (lambda: tidl.save(network, "model.tidl"), eo.write_layer_outputs_to_file):
            try:
                attempt()
            except tidl.TidlError as error:
                print(str(error).split(":")[0])
    """
    folder = tmp_path / "disk"
    folder.mkdir()
    (folder / "model.tidl").write_text("the old model")
    printed = run_script(script, ti_networks.classifier(tmp_path).config, cwd=folder)
    assert printed.splitlines() == [
        "cannot write model.tidl",
        "cannot write trace_dump_1_16x16.bin",
    ]
    assert {x.name: x.read_text() for x in folder.iterdir()} == {"model.tidl": "the old model"}
