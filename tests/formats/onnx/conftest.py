import pytest

import tidl


@pytest.fixture(params=tidl.instruction_sets())
def instruction_set(request, monkeypatch):
    monkeypatch.setenv("TIDL_INSTRUCTION_SET", request.param)
