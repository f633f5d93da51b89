import pytest

import tidl
from tests.runtime.rigs import FRAME, rotations


@pytest.fixture
def session():
    with tidl.Session(rotations(shape=FRAME.shape), devices=2) as session:
        yield session
