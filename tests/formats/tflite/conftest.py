from itertools import chain

import numpy as np
import pytest

import tidl
from tests.backends.layers import assert_like_reference
from tests.tflite_models import Reference


@pytest.fixture
def load(tmp_path):
    return lambda model, **options: tidl.load(model.write(tmp_path / "model.tflite"), **options)


@pytest.fixture
def run_everywhere(monkeypatch):
    """Runs frames on CpuRef and on every instruction set, which must agree. Gives CpuRef's."""

    def run(network, *frames):
        def results(**options):
            with tidl.Session(network, threads=1, **options) as session:
                return [session.run(tuple(frame)) for frame in frames]

        expected, fastest = results(backends=("CpuRef",)), results(backends=("CpuAcc",))
        for got, wanted in zip(chain(*fastest), chain(*expected), strict=True):
            if got.dtype == np.int16:
                # They were computed in float, so a rounding may fall the other way.
                np.testing.assert_allclose(got * 1.0, wanted * 1.0, rtol=0, atol=1)
            else:
                assert_like_reference(got, wanted)
        for instruction_set in tidl.instruction_sets()[1:]:
            monkeypatch.setenv("TIDL_INSTRUCTION_SET", instruction_set)
            np.testing.assert_equal(results(), fastest, instruction_set)
        monkeypatch.undo()
        return expected

    return run


@pytest.fixture
def agree(load, run_everywhere):
    """Checks a model's outputs against LiteRT's, and gives its network."""

    def check(model, *frames, steps=0, share=1e-5):
        frames = frames or (model.frame(), model.frame())
        network, reference = load(model), Reference(model.content())
        for frame, outputs in zip(frames, run_everywhere(network, *frames), strict=True):
            for ours, theirs in zip(outputs, reference.run(frame), strict=True):
                assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype)
                if ours.dtype.kind == "f":
                    span = np.abs(theirs[np.isfinite(theirs)]).max()
                    np.testing.assert_allclose(ours, theirs, rtol=0, atol=share * span)
                else:
                    np.testing.assert_allclose(ours * 1.0, theirs * 1.0, rtol=0, atol=steps)
        return network

    return check
