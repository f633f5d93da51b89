"""Runs that another machine recorded give the same bits here. .ci/arm records them on the host."""

import os
import pickle

import pytest

from tests.backends.floats import bits
from tests.backends.layers import run_guarded
from tidl._core.kernels import isa as extension
from tidl.backends.plan.program import Program
from tidl.backends.settings import Settings, instruction_sets


@pytest.mark.skipif("TIDL_TEST_REPLAY" not in os.environ, reason="it needs make test-arm")
@pytest.mark.parametrize("isa", instruction_sets())
def test_replay(monkeypatch, isa):
    matches = []
    with open(os.environ["TIDL_TEST_REPLAY"], "rb") as file:
        while file.peek():
            test, network, frames, wanted = pickle.load(file)
            monkeypatch.setattr(extension, "IN_ORDER", len(matches) % 3 == 0)
            settings = Settings(("CpuAcc",), instruction_set=isa, threads=1 + len(matches) % 2)
            results = run_guarded(Program(network, settings), frames)
            matches.append((test, list(map(bits, results)) == list(map(bits, wanted))))
    assert matches
    assert not (differing := [test for test, is_same in matches if not is_same]), differing
