import ctypes
import gc
import shutil

import numpy as np
import pytest

import tidl
from tests.user_layers import chain, compile_library, executor_of, finish, run, start
from tidl.backends.udl.binding import reference_overrides
from tidl.graph.evaluate import evaluate

SOURCE = r"""
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
#include <tidl_udl.h>

/* The cookie, if any, counts setups and closes. */
static bool setup(void *cookie, tidl_layer *layer) {
    const tidl_shape *shape = layer->inputs;
    if (layer->blob_size != sizeof(float) || shape->dims[shape->rank - 1] != 3) return false;
    if (strcmp(layer->type, "Scale") || layer->name[5] - '0' != layer->id) return false;
    layer->state = memcpy(malloc(sizeof(float)), layer->blob, sizeof(float));
    if (cookie) ((int *)cookie)[0]++;
    return true;
}

static bool execute(void *cookie, const tidl_layer *layer, const float *const *inputs,
                    float *const *outputs) {
    for (size_t i = 0; i < layer->outputs[0].size; i++)
        outputs[0][i] += inputs[0][i] * *(float *)layer->state;
    if (inputs[0][0] == -1002) outputs[0][layer->outputs[0].size - 1] = NAN;
    return inputs[0][0] != -1001;
}

static void release(void *cookie, tidl_layer *layer) {
    free(layer->state);
    if (cookie) ((int *)cookie)[1]++;
}

/* The two sides of a meeting, each of which gives up after 20 s. */
static int started, finished;
static bool await(int *flag) {
    for (int ms = 0; ms < 20000 && !__atomic_load_n(flag, __ATOMIC_SEQ_CST); ms++) usleep(1000);
    return __atomic_load_n(flag, __ATOMIC_SEQ_CST);
}
static bool before(void *c, const tidl_layer *l, const float *const *i, float *const *o) {
    return await(&started);
}
static bool after(void *c, const tidl_layer *l, const float *const *i, float *const *o) {
    __atomic_store_n(&finished, 1, __ATOMIC_SEQ_CST);
    return true;
}
TIDL_UDL_EXPORT bool start_and_await(void) {
    __atomic_store_n(&started, 1, __ATOMIC_SEQ_CST);
    bool met = await(&finished);
    started = finished = 0;
    return met;
}

TIDL_UDL_EXPORT const tidl_udl scale = {TIDL_UDL_VERSION, setup, execute, release};
TIDL_UDL_EXPORT const tidl_udl first = {TIDL_UDL_VERSION, NULL, before, NULL};
TIDL_UDL_EXPORT const tidl_udl last = {TIDL_UDL_VERSION, NULL, after, NULL};
TIDL_UDL_EXPORT const tidl_udl newer = {TIDL_UDL_VERSION + 1, setup, execute, release};
TIDL_UDL_EXPORT const tidl_udl empty = {TIDL_UDL_VERSION, NULL, NULL, NULL};
"""
FRAME = np.arange(6, dtype=np.float32).reshape(1, 2, 3)
THREE = np.float32(3).tobytes()


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    return compile_library(tmp_path_factory.mktemp("compiled"), SOURCE)


def scaling(library, cookie=None, **options):
    layers = tidl.UDLRegistry(cookie)
    layers.register_compiled("Scale", library, "scale", **options)
    return layers


def test_it_gets_its_blob_state_and_cookie_and_closes_once(library):
    counts = (ctypes.c_int * 2)()
    udl = scaling(library, ctypes.addressof(counts))
    with tidl.Session(chain("Scale", "Scale", blob=THREE), devices=1, udl=udl) as session:
        gc.collect()
        for _ in range(2):
            assert np.array_equal(session.run(FRAME)[0], 9 * FRAME)
        assert list(counts) == [2, 0]
    del session
    gc.collect()
    assert list(counts) == [2, 2]


@pytest.mark.parametrize(("signal", "message"), [(-1001, "returned false"), (-1002, "wrote NaN")])
def test_a_failure_costs_that_frame_alone(library, signal, message):
    with executor_of(chain("Scale", blob=THREE), udl=scaling(library)) as executor:
        eo = executor.at(0)
        tidl.allocate_memory([eo])
        start(eo, FRAME + signal)
        with pytest.raises(tidl.TidlError, match=f"'layer0'.*{message}"):
            eo.process_frame_wait()
        start(eo, FRAME)
        assert np.array_equal(finish(eo).view(np.float32), 3 * FRAME.ravel())


def test_setup_can_refuse(library):
    with pytest.raises(tidl.TidlError, match=r"'layer0'.*setup returned False"):
        tidl.Session(chain("Scale", shape=(4,), blob=THREE), udl=scaling(library))


@pytest.mark.parametrize("types", [{}, {"dtype": np.uint8, "scale": 0.5}])
def test_it_runs_while_another_thread_holds_the_gil(library, types):
    layers = scaling(library)
    layers.register_compiled("First", library, "first")
    layers.register_compiled("Last", library, "last")
    network = chain("First", "Scale", "Last", blob=THREE, **types)
    with executor_of(network, udl=layers) as executor:
        eo = executor.at(0)
        tidl.allocate_memory([eo])
        start(eo, FRAME.astype(network.inputs[0].dtype))
        # A PyDLL's functions keep the GIL while they run.
        meet = ctypes.PyDLL(str(library)).start_and_await
        meet.restype = ctypes.c_bool
        assert meet()
        finish(eo)


def test_it_serves_the_reference_evaluator_and_becomes_a_table(library):
    network = chain("Scale", dtype=np.int8, scale=0.5, blob=THREE)
    frame, expected = np.int8([[[-50, -1, 0], [1, 42, 43]]]), [-128, -3, 0, 3, 126, 127]
    with reference_overrides(network, scaling(library, cookie={})) as overrides:
        assert evaluate(network, [frame], overrides)[0].ravel().tolist() == expected
    table = tidl.tabulate_layers(network, scaling(library, pointwise=True))
    assert run(table, frame).ravel().tolist() == expected


def test_a_bundle_can_make_one_and_direct_calls_are_checked(library, monkeypatch):
    monkeypatch.chdir(library.parent)
    udl = tidl.UDLBundle(lambda _, context: tidl.CompiledLayer(library.name, "scale", context))
    assert np.array_equal(run(chain("Scale", blob=THREE), FRAME, udl=udl), 3 * FRAME)
    layer = udl.func(None, tidl.UDLContext("layer0", "Scale", 0, THREE))
    assert layer.setup(None, [FRAME.shape], [FRAME.shape])
    with pytest.raises(tidl.TidlError, match="shapes that it is set up for"):
        layer.execute(None, [FRAME], [np.zeros(2, np.float32)])
    layer.close(None)
    layer.close(None)


@pytest.mark.parametrize(
    ("file", "symbol", "message"),
    [
        ("absent.so", "scale", "cannot load.*absent.so"),
        ("layers.c", "scale", "cannot load.*layers.c"),
        ("layers.so", "absent", "does not export 'absent'"),
        ("layers.so", "newer", "version 1"),
        ("layers.so", "empty", "execute function"),
    ],
)
def test_a_wrong_library_is_refused_at_registration(library, file, symbol, message):
    with pytest.raises(tidl.TidlError, match=message):
        tidl.UDLRegistry().register_compiled("A", library.parent / file, symbol)


@pytest.mark.skipif(not shutil.which("c++"), reason="needs a C++ compiler")
def test_the_header_serves_cxx(tmp_path):
    source = """
    #include <tidl_udl.h>
    TIDL_UDL_EXPORT const tidl_udl seven = {TIDL_UDL_VERSION, nullptr,
        [](void *, const tidl_layer *, const float *const *, float *const *out) {
            return (out[0][0] = 7) > 0;
        }, nullptr};
    """
    layers = tidl.UDLRegistry()
    layers.register_compiled("A", compile_library(tmp_path, source, "c++", ".cc"), "seven")
    assert run(chain("A"), FRAME, udl=layers).ravel().tolist() == [7, 0, 0, 0, 0, 0]
