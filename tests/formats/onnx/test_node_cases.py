"""onnx's own node cases, and the table of them in the docs."""

import onnx
import pytest

from tests.formats.onnx import node_cases
from tidl.formats.onnx.operators import CONVERTERS


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    pytest.importorskip("onnx", "1.24", "older releases expect wrong results in some cases")
    cases, folder = node_cases.collect(), tmp_path_factory.mktemp("cases")
    return cases, {case.name: node_cases.verdict(case, folder) for case in cases}


def test_each_case_passes_or_is_refused(results):
    _, verdicts = results
    assert [name for name, verdict in verdicts.items() if verdict == "wrong"] == []
    assert list(verdicts.values()).count("passes") > 600


def test_the_documented_counts_are_true(results):
    documented = node_cases.documented_table()
    if f"(onnx {onnx.__version__})" not in documented:
        pytest.skip("the table counts the cases of another release of onnx")
    assert documented == node_cases.table(*results), "run python -m tests.formats.onnx.node_cases"


def test_the_extensions_are_documented():
    page = node_cases.PAGE.read_text()
    assert [name for domain, name in CONVERTERS if domain and f"`{name}`" not in page] == []
