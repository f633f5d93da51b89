"""Formulas against Python's own arithmetic, and the guards that traced sides leave."""

import operator
from itertools import product

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tidl.graph.ops import Slice
from tidl.graph.sizes.formula import formula_of
from tidl.graph.sizes.inference import sliced
from tidl.graph.sizes.resizing import Values
from tidl.graph.sizes.tracing import Trace, larger, same, smaller

ARITHMETIC = (operator.add, operator.sub, operator.mul, operator.floordiv, operator.mod)
TREES = st.recursive(
    st.sampled_from(["a", "b"]) | st.integers(-6, 9),
    lambda inner: st.tuples(st.sampled_from((*ARITHMETIC, larger, smaller)), inner, inner),
    max_leaves=10,
)


def worked_out(tree, sides):
    if isinstance(tree, tuple):
        return tree[0](worked_out(tree[1], sides), worked_out(tree[2], sides))
    return sides.get(tree, tree)


@given(TREES)
@settings(max_examples=100)
def test_the_normal_form_keeps_every_value(tree):
    trace = Trace()
    axes = {"a": trace.axis("a", 11), "b": trace.axis("b", 17)}
    for a, b in product((1, 2, 7, 32), (1, 3, 12)):
        try:
            formula, expected = (
                formula_of(worked_out(tree, axes)),
                worked_out(tree, {"a": a, "b": b}),
            )
        except ZeroDivisionError:
            continue
        assert Values({axes["a"].formula: a, axes["b"].formula: b}).integer(formula) == expected
    assert not trace.guards


def test_equal_sides_are_seen_to_be():
    trace = Trace()
    n, h = trace.axis("n", 1), trace.axis("h", 8)
    assert same([((h - 1) // 2) // 2 + 1], [(h + 3) // 4])
    assert same([n * (h + 1) * (h + 2) * 6 // ((h + 1) * 3)], [2 * n * h + 4 * n])
    assert not same([n], [1]) and not same([h // 2 * 2], [h])


def test_slices_have_pythons_lengths():
    ends = (None, -(2**63), -5, -2, -1, 0, 1, 2, 5, 2**63 - 1)
    for cut in product(ends, ends, (1, 2, -1, -3)):
        axis = Trace().axis("side", 3)
        formula = formula_of(sliced((axis,), Slice((cut,)))[0])
        for side in (1, 2, 4, 9):
            length = Values({axis.formula: side}).integer(formula)
            assert max(length, 0) == len(range(side)[slice(*cut)]), (cut, side)


@pytest.mark.parametrize(
    "use",
    [int, float, range, hash, np.float32, np.arange, np.sqrt, lambda x: np.array([x, 1])],
)
def test_taking_a_traced_sides_value_holds_it(use):
    trace = Trace()
    use(trace.axis("side", 3))
    assert ("is", 3) in [(x.relation, x.right.number) for x in trace.guards]
