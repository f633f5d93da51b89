"""A replay gives what computing afresh would give, or else nothing."""

import math
from dataclasses import dataclass
from functools import partial
from itertools import product

import numpy as np
import pytest

from tidl.graph.sizes.tape import Tape, is_one, per_size


@dataclass(frozen=True)
class Box:
    sides: tuple


def refusing_odd(number):
    if number % 2:
        raise ValueError(number)
    return number


def caught(a, _):
    try:
        return per_size(refusing_odd)(a)
    except ValueError:
        return -1


# Each with the sizes that it must replay at, given that it was recorded at (3, 4).
CASES = {
    "arithmetic": (
        lambda a, b: (abs(a - b) * 0.5, (7 - a) // b % 3 + 0, -a / b),
        lambda a, b: True,
    ),
    "branch": (lambda a, b: a if a < b else b + 10, lambda a, b: a < b),
    "range": (lambda a, b: sum(range(a)) + b, lambda a, b: a == 3),
    "key": (lambda a, b: {3: "three"}.get(a, b), lambda a, b: a == 3),
    "numpy": (lambda a, b: int(np.prod([a, 2])) + b, lambda a, b: a == 3),
    "float": (lambda a, b: math.sqrt(a / 2) + b, lambda a, b: a == 3),
    "records": (
        lambda a, b: per_size(lambda box, by: box.sides[1][0] * by["k"]())(
            Box((1, [a])), by={"k": partial(abs, b)}
        ),
        lambda a, b: True,
    ),
    "array": (lambda a, b: per_size(len)(per_size(np.ones)(a)) + b, lambda a, b: True),
    "answer": (lambda a, b: per_size(lambda x: x > 2)(a) and b, lambda a, b: a > 2),
    "length": (lambda a, b: len(per_size(lambda x: (0,) * x)(a)), lambda a, b: a == 3),
    "none": (lambda a, b: per_size({3: "x"}.get)(a) is None, lambda a, b: a == 3),
    "refusal": (caught, lambda a, b: a == 3),
}


@pytest.mark.parametrize("case", CASES)
def test_a_replay_is_right_or_refused(case):
    (compute, replays), tape = CASES[case], Tape([3, 4])
    assert tape.record(lambda: [compute(*tape.axes)]) == [compute(3, 4)]
    for sizes in product(range(1, 6), repeat=2):
        assert tape.replay(sizes) == ([compute(*sizes)] if replays(*sizes) else None)


def test_an_axis_that_starts_as_one_is_not_taken_for_one():
    def compute(a):
        return [is_one(a), is_one(per_size(len)(per_size(np.ones)(a))), is_one(a // a)]

    tape = Tape([1])
    assert tape.record(lambda: compute(*tape.axes)) == tape.replay([9]) == [False, False, True]


def test_a_side_that_a_call_cannot_see_is_an_error():
    tape = Tape([3])
    (side,) = tape.axes
    with pytest.raises(RuntimeError, match="hidden"):
        tape.record(lambda: per_size(lambda x: x + side)(side))
