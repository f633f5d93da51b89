import dataclasses
import gc
import os
import subprocess
import sys
import threading
import time
from collections import Counter

import numpy as np
import pytest

import tidl
from tests.ti_networks import classifier
from tests.user_layers import chain, executor_of, finish, registry_of, run, start
from tidl.backends.udl.binding import reference_overrides
from tidl.graph.evaluate import evaluate
from tidl.graph.network import Layer, Network
from tidl.graph.ops import UserDefined
from tidl.graph.tensor import Tensor

FRAME = np.arange(6, dtype=np.float32).reshape(1, 2, 3)


class Logged(tidl.IUDL):
    """Doubles its input, and logs its calls in the cookie. The first value can make it fail."""

    def __init__(self, context):
        self.name, self.type = context.getName(), context.getType()

    def setup(self, cookie, in_dims, out_dims):
        cookie.append(("setup", self.name))
        if self.type == "RaisesInSetup":
            raise KeyError("no such mode")
        return self.type != "Refuses"

    def execute(self, cookie, inputs, outputs):
        signal = inputs[0].flat[0]
        if signal == -1:
            raise ZeroDivisionError("as asked")
        outputs[0][...] = 2 * inputs[0]
        if signal == -30:
            outputs[0].flat[-1] = np.nan
        return signal != -500

    def close(self, cookie):
        cookie.append(("close", self.name))
        if self.type == "RaisesInClose":
            raise OSError("busy")


def logged():
    return tidl.UDLBundle(lambda cookie, context: Logged(context), cookie=[])


def closes(bundle):
    return Counter(name for call, name in bundle.cookie if call == "close")


FAILURES = [
    (-1, "execute raised ZeroDivisionError: as asked", ZeroDivisionError),
    (-30, "wrote NaN to output 0", type(None)),
    (-500, "execute returned .*False", type(None)),
]


def test_a_context_is_an_immutable_value():
    context = tidl.UDLContext("a", "B", 3, bytearray(b"xyz"))
    assert context == tidl.UDLContext("a", "B", 3, b"xyz")
    got = context.getName(), context.getType(), context.getId(), context.getBlob()
    assert (*got, context.getSize()) == ("a", "B", 3, b"xyz", 3)
    assert tidl.UDLContext().getId() == -1
    with pytest.raises(dataclasses.FrozenInstanceError):
        context.name = "c"


def test_all_three_methods_are_abstract():
    assert tidl.IUDL.__abstractmethods__ == {"setup", "execute", "close"}


def test_a_layer_sees_its_cookie_context_shapes_and_real_values():
    cookie, seen = object(), {}

    class Probe(tidl.IUDL):
        def setup(self, cookie, in_dims, out_dims):
            seen["setup"] = cookie, in_dims, out_dims
            return True

        def execute(self, cookie, inputs, outputs):
            seen["execute"] = cookie, inputs[0].dtype, inputs[0].flags.writeable, inputs[0].tolist()
            outputs[0] += inputs[0] + 1
            return True

        def close(self, cookie):
            seen["close"] = cookie

    def create(cookie, context):
        seen["create"] = cookie, context
        return Probe()

    network = chain("P", shape=(3,), dtype=np.int8, scale=0.5, zero_point=-10, blob=b"\0b")
    with tidl.Session(network, devices=1, udl=tidl.UDLBundle(create, cookie)) as session:
        for _ in range(2):
            assert session.run(np.int8([-10, 0, 126]))[0].tolist() == [-8, 2, 127]
    assert seen == {
        "create": (cookie, tidl.UDLContext("layer0", "P", 0, b"\0b")),
        "setup": (cookie, [(3,)], [(3,)]),
        "execute": (cookie, np.float32, False, [0, 5, 68]),
        "close": cookie,
    }


def test_several_inputs_and_outputs_of_any_type():
    tensors = [
        Tensor("a", (4,), np.uint8, 0.25, 8),
        Tensor("b", (4,), np.int32),
        Tensor("sum", (4,), np.float32),
        Tensor("best", (), np.int64),
    ]
    layer = Layer("both", UserDefined("Both", shapes=((4,), ())), ("a", "b"), ("sum", "best"))
    network = Network({x.name: x for x in tensors}, (layer,), ("a", "b"), ("sum", "best"))
    udl = registry_of(Both=lambda a, b: (a + b, np.argmax(a + b)))
    frame = np.uint8([0, 8, 9, 12]), np.int32([1, 2, 30, 4])
    with tidl.Session(network, udl=udl) as session, reference_overrides(network, udl) as overrides:
        for total, best in (session.run(frame), evaluate(network, frame, overrides)):
            assert (total.tolist(), best.tolist()) == ([-1, 2, 30.25, 5], 2)


@pytest.mark.parametrize(("signal", "message", "cause"), FAILURES)
def test_a_failure_costs_a_session_that_frame_alone(signal, message, cause):
    udl = logged()
    with tidl.Session(chain("Double"), devices=1, udl=udl) as session:
        with pytest.raises(tidl.TidlError, match=f"'layer0'.*{message}") as caught:
            session.run(FRAME + signal)
        assert isinstance(caught.value.__cause__, cause)
        assert np.array_equal(session.run(FRAME)[0], 2 * FRAME)
    session.close()
    del session, caught
    gc.collect()
    assert udl.cookie == [("setup", "layer0"), ("close", "layer0")]


@pytest.mark.parametrize("failing", [0, 1])
@pytest.mark.parametrize(("signal", "message", "cause"), FAILURES)
def test_a_failure_in_any_stage_reaches_that_frames_wait(signal, message, cause, failing):
    udl, network = logged(), chain("Double", "Double")
    groups = {"layer_index_to_layer_group_id": {1: 2}}
    with (
        executor_of(network, "EVE", group=1, attributes=groups, udl=udl) as eve,
        executor_of(network, "DSP", group=2, attributes=groups, udl=udl) as dsp,
    ):
        bad, good = (tidl.ExecutionObjectPipeline([eve.at(0), dsp.at(0)]) for _ in range(2))
        tidl.allocate_memory([bad, good])
        start(bad, FRAME + signal / 2**failing)
        start(good, FRAME)
        assert np.array_equal(finish(good).view(np.float32), 4 * FRAME.ravel())
        with pytest.raises(tidl.TidlError, match=f"'layer{failing}'.*{message}") as caught:
            bad.process_frame_wait()
        assert isinstance(caught.value.__cause__, cause)
        start(bad, FRAME + 1)
        assert np.array_equal(finish(bad).view(np.float32), 4 * FRAME.ravel() + 4)
    assert closes(udl) == {"layer0": 1, "layer1": 1}


def test_each_device_has_its_own_instance_and_they_run_at_once(tmp_path):
    pair, together, instances = classifier(tmp_path), threading.Barrier(3, timeout=20), []

    class Meeting(Logged):
        def execute(self, cookie, inputs, outputs):
            instances.append(self)
            together.wait()
            outputs[0][...] = inputs[0]
            return True

    udl = tidl.UDLRegistry(cookie=[])
    udl.register("Meeting")(Meeting)
    with executor_of(tidl.insert_layer(pair.load(), 2, "Meeting"), count=3, udl=udl) as executor:
        objects = executor.get_execution_objects()
        tidl.allocate_memory(objects)
        for eo in objects:
            start(eo, pair.frame)
        for eo in objects:
            assert np.array_equal(finish(eo), run(pair.load(), pair.frame).ravel())
    assert len(set(instances)) == 3
    assert closes(udl) == {"Meeting": 3}


def test_an_instance_is_never_entered_concurrently():
    class Exclusive(Logged):
        def __init__(self, context):
            super().__init__(context)
            self.lock = threading.Lock()

        def execute(self, cookie, inputs, outputs):
            if not self.lock.acquire(blocking=False):
                return False
            time.sleep(0.001)
            outputs[0][...] = inputs[0]
            self.lock.release()
            return True

    udl, results = tidl.UDLBundle(lambda _, context: Exclusive(context), []), []
    with tidl.Session(chain("E"), devices=2, udl=udl) as session:
        callers = [
            threading.Thread(target=lambda n=n: results.append(session.run(FRAME + n)[0].min()))
            for n in range(12)
        ]
        for caller in callers:
            caller.start()
        streamed = [out.min() for (out,) in session.stream(FRAME + n for n in range(12))]
        for caller in callers:
            caller.join()
    assert streamed == sorted(results) == list(range(12))
    assert Counter(call for call, _ in udl.cookie)["setup"] == closes(udl)["layer0"]


@pytest.mark.parametrize(
    ("kind", "message", "cause"),
    [
        ("Refuses", r"setup returned False.*\(1, 2, 3\)", type(None)),
        ("RaisesInSetup", "setup raised KeyError", KeyError),
    ],
)
@pytest.mark.parametrize("build", [tidl.Session, executor_of])
def test_a_failed_setup_closes_only_the_layers_before_it(build, kind, message, cause):
    udl = logged()
    with pytest.raises(tidl.TidlError, match=f"'layer1'.*{message}") as caught:
        build(chain("Double", kind, "Double"), udl=udl)
    assert isinstance(caught.value.__cause__, cause)
    assert udl.cookie == [("setup", "layer0"), ("setup", "layer1"), ("close", "layer0")]


def test_a_failing_close_warns_and_the_others_still_close():
    udl = logged()
    with pytest.warns(tidl.TidlWarning, match="'layer1'.*close raised.*busy"):
        run(chain("Double", "RaisesInClose", "Double"), FRAME, udl=udl)
    assert closes(udl) == {"layer0": 1, "layer1": 1, "layer2": 1}


@pytest.mark.parametrize("build", [lambda *a, **k: tidl.Session(*a, devices=1, **k), executor_of])
def test_dropping_closes_once(build):
    udl = logged()
    owner = build(chain("Double"), udl=udl)
    assert not closes(udl)
    del owner
    gc.collect()
    assert closes(udl) == {"layer0": 1}


EXITING = """
import os, sys, time, numpy as np, tidl
from tests.user_layers import chain, executor_of, registry_of, start

class Slow(tidl.IUDL):
    def setup(self, *_): return True
    def execute(self, *_):
        time.sleep(0.2)
        return bool(os.write(1, b"executed "))
    def close(self, _): os.write(1, b"closed ")

executor = executor_of(chain("Slow"), udl=registry_of(Slow=Slow))
if hasattr(os, "fork"):
    if os.fork() == 0:
        sys.exit()
    os.wait()
eo = executor.at(0)
tidl.allocate_memory([eo])
start(eo, np.zeros(6, np.float32))
time.sleep(0.05)
"""


def test_exit_closes_once_after_the_frame_in_flight_and_a_forked_child_does_not(pytestconfig):
    environment = {**os.environ, "PYTHONPATH": str(pytestconfig.rootpath)}
    command = [sys.executable, "-c", EXITING]
    done = subprocess.run(command, env=environment, capture_output=True, timeout=60)
    assert (done.returncode, done.stdout) == (0, b"executed closed "), done.stderr


@pytest.mark.parametrize("udl", [None, registry_of(Known=np.abs)])
@pytest.mark.parametrize("build", [tidl.Session, executor_of])
def test_every_unimplemented_layer_is_named_at_once(build, udl):
    with pytest.raises(tidl.TidlError, match=r"'layer0' \(type 'A'\).*'layer2' \(type 'B'\).*udl="):
        build(chain("A", "Known", "B"), udl=udl)


@pytest.mark.parametrize(
    ("create", "message"),
    [(lambda *_: 1 / 0, "raised ZeroDivisionError"), (lambda *_: Logged, "not an IUDL instance")],
)
def test_a_bad_factory_is_named(create, message):
    with pytest.raises(tidl.TidlError, match=f"'layer0'.*{message}"):
        tidl.Session(chain("A"), udl=tidl.UDLBundle(create))


def test_wrong_argument_types():
    with pytest.raises(TypeError, match="UDLRegistry or a UDLBundle"):
        tidl.Session(chain("A"), udl=np.abs)
    with pytest.raises(TypeError, match="callable"):
        tidl.UDLBundle(None)


def test_replacing_an_output_instead_of_filling_it_is_refused():
    class Rebinds(Logged):
        def execute(self, cookie, inputs, outputs):
            outputs[0] = inputs[0] * 2
            return True

    with pytest.raises(tidl.TidlError, match=r"outputs\[0\]\[\.\.\.\]"):
        run(chain("A"), FRAME, udl=tidl.UDLBundle(lambda _, context: Rebinds(context), []))
