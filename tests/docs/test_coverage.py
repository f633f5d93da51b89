"""The manual's lists are whole, and its worked example is right."""

import re
from pathlib import Path

import numpy as np
import pytest

import tidl
from tidl import demo
from tidl.graph.fixed_point import Requantization, Rounding

ROOT = Path(__file__).resolve().parents[2]
API = (ROOT / "docs/api.md").read_text("utf-8")


def names_in_tables(text):
    """The names in each row's first cell."""
    cells = re.findall(r"^\| (`[^|]+)", text, re.MULTILINE)
    return {name for cell in cells for name in re.findall(r"`(\w+)[^`]*`", cell)}


def test_the_reference_lists_exactly_the_public_names():
    assert names_in_tables(API.partition("\n## load\n")[0]) == {*tidl.__all__, "__version__"}


@pytest.mark.parametrize("heading", ["Network", "Layer", "Tensor", "Placement"])
def test_the_listed_members_exist(heading):
    network = tidl.load(demo.CONFIG_PATH)
    with tidl.Session(network) as session:
        examples = (network, network.layers[0], network.inputs[0], session.placement[0])
    (example,) = (each for each in examples if type(each).__name__ == heading)
    members = names_in_tables(API.partition(f"# {heading}\n")[2].partition("\n#")[0])
    assert members and members <= set(dir(example))


def test_the_readme_links_to_every_page():
    linked = re.findall(r"^\| \[.+?\]\(docs/(.+?)\)", (ROOT / "README.md").read_text("utf-8"), re.M)
    assert sorted(linked) == sorted(page.name for page in (ROOT / "docs").glob("*.md"))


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
    page = (ROOT / "docs/arithmetic.md").read_text("utf-8")
    accumulators, results = (
        np.array(re.search(rf"^\| {name} \|([-\d |]+)\|$", page, re.M)[1].split("|"), np.int64)
        for name in ("`acc`", row)
    )
    assert requantization.rescale(accumulators, 0).tolist() == results.tolist()
