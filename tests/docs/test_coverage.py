"""The manual's lists are whole, and its worked example is right."""

import re

import numpy as np
import pytest

import tidl
from tests.docs.following import ROOT
from tidl.graph.fixed_point import Requantization, Rounding

DOCS = ROOT / "docs"
PAGES = sorted(page.relative_to(DOCS).as_posix() for page in DOCS.rglob("*.md"))


def listed(file, pattern):
    return sorted(re.findall(pattern, (ROOT / file).read_text("utf-8"), re.MULTILINE))


def test_the_reference_lists_exactly_the_public_names():
    assert listed("docs/api.md", r"^::: tidl\.(\w+)") == sorted(tidl.__all__)


def test_the_readme_links_to_every_page():
    assert sorted(set(listed("README.md", r"\]\(docs/([^)#]+\.md)"))) == PAGES


def test_the_site_leads_to_every_page():
    assert listed("mkdocs.yml", r"^ +- (\S+\.md)$") == PAGES


@pytest.mark.parametrize(
    ("row", "requantization"),
    [
        ("Half up", Requantization(Rounding.HALF_UP, np.array([2**14]), np.array([16]))),
        ("Twice", Requantization(Rounding.TWICE, np.array([2**30]), np.array([32]))),
        ("Float32", Requantization.float32(0.25)),
        ("Float64", Requantization(Rounding.FLOAT64, np.array([0.25]))),
    ],
)
def test_the_table_of_roundings(row, requantization):
    page = (DOCS / "arithmetic.md").read_text("utf-8")
    accumulators, results = (
        np.array(re.search(rf"^\| {name} \|([-\d |]+)\|$", page, re.M)[1].split("|"), np.int64)
        for name in ("`acc`", row)
    )
    assert requantization.rescale(accumulators, 0).tolist() == results.tolist()
