from collections import Counter

import pytest

from tests.fuzz import originals
from tests.fuzz.cases import READERS, TARGETS, run_case, run_target, target, write_case
from tests.fuzz.graphs.checks import check_graph


@pytest.mark.parametrize("reader", READERS)
def test_every_damaged_file_runs_or_is_refused(reader, tmp_path):
    files = getattr(originals, reader)(tmp_path, thorough=False)
    outcomes = Counter(
        run_case(reader, write_case(reader, files, 0, number, tmp_path), number)
        for number in range(80)
    )
    # Damage that is always caught at the door would test nothing behind it.
    assert outcomes["ran"] >= 8 and outcomes["refused"] >= 8, outcomes


@pytest.mark.parametrize("name", TARGETS)
def test_every_case_of_a_target_runs_or_is_refused(name, tmp_path):
    prepared = target(name).prepare(tmp_path)
    outcomes = Counter(run_target(name, prepared, 0, number, tmp_path) for number in range(100))
    assert outcomes["ran"] >= 5, outcomes


@pytest.mark.parametrize("number", range(20))
def test_random_graphs(number, tmp_path):
    check_graph((0, number), tmp_path)
