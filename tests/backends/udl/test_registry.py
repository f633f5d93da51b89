import sys

import numpy as np
import pytest

import tidl
from tests.user_layers import chain, registry_of, run

FRAME = np.arange(-3, 3, dtype=np.float32).reshape(1, 2, 3)


def test_functions_ufuncs_and_classes_mix_in_one_network():
    layers = tidl.UDLRegistry(cookie=10)
    layers.register("Abs")(np.abs)

    @layers.register("Scale")
    def scale(x, context):
        return x.astype(np.float64) * int(context.getBlob())

    @layers.register("AddCookie")
    class AddCookie(tidl.IUDL):
        def setup(self, cookie, in_dims, out_dims):
            return True

        def execute(self, cookie, inputs, outputs):
            np.add(inputs[0], cookie, out=outputs[0])
            return True

        def close(self, cookie):
            pass

    result = run(chain("Abs", "Scale", "AddCookie", blob=b"3"), FRAME, udl=layers)
    assert result.ravel().tolist() == [19, 16, 13, 10, 13, 16]
    assert scale(FRAME, tidl.UDLContext(blob=b"2")).max() == 4


def test_the_latest_registration_wins():
    layers = registry_of(pointwise=True, A=np.abs)
    layers.register("A")(lambda x: x[..., ::-1])
    network = chain("A", dtype=np.int8, scale=1)
    assert np.array_equal(run(network, FRAME.astype(np.int8), udl=layers), FRAME[..., ::-1])


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: x[0], r"shapes \[\(2, 3\)\], but must give \[\(1, 2, 3\)\]"),
        (lambda x: (x, x), "but must give"),
        (lambda x: None, "returned None"),
        (lambda x: False, "returned False"),
        (lambda x: x * 1j, "complex"),
        (lambda x: np.negative(x, out=x), "read-only"),
        (lambda x: sys.exit(3), "SystemExit"),
    ],
)
def test_a_functions_mistakes_are_named(function, message):
    with pytest.raises(tidl.TidlError, match=f"'layer0'.*{message}"):
        run(chain("A"), FRAME, udl=registry_of(A=function))


def test_what_cannot_be_registered():
    layers = tidl.UDLRegistry()
    with pytest.raises(TypeError, match="name of a type"):
        layers.register(np.abs)
    with pytest.raises(TypeError, match="IUDL"):
        layers.register("A")(dict)
    with pytest.raises(TypeError, match="function or"):
        layers.register("A")(3)
