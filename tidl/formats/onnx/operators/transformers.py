"""Operators that come with transformers. Each is spelled out in simpler ones."""

from __future__ import annotations

import math
import re
from collections.abc import Sequence
from typing import Literal

import numpy as np

from tidl.formats.onnx.operators.indexing import positions_along
from tidl.formats.onnx.operators.reduction import reduce
from tidl.formats.onnx.registry import Flag, operator
from tidl.formats.onnx.site import Site
from tidl.graph.errors import require
from tidl.graph.ops import MatrixProduct, Select, Softmax
from tidl.graph.shapes import axis_of
from tidl.graph.tensor import BOOLEANS, FLOATS, Tensor


@operator("IsNaN")
def _is_nan(site: Site) -> Tensor:
    source = site.floats(0)
    return site.combine("not_equal", source, source, encoding=BOOLEANS)


@operator("IsInf")
def _is_inf(site: Site, *, detect_negative: Flag = 1, detect_positive: Flag = 1) -> Tensor:
    # Nothing equals NaN.
    wanted = (-math.inf if detect_negative else math.nan, math.inf if detect_positive else math.nan)
    low, high = (site.combine("equal", site.floats(0), x, encoding=BOOLEANS) for x in wanted)
    return site.combine("or", low, high)


@operator("RMSNormalization", inputs=2)
def _rms_normalization(
    site: Site, *, axis: int = -1, epsilon: float = 1e-5, stash_type: Literal[1] = 1
) -> Tensor:
    source = site.floats(0)
    axes = range(axis_of(axis, len(source.shape)), len(source.shape))
    power = reduce(site, "mean", site.apply("square", source), axes)
    inverse = site.apply("rsqrt", site.combine("add", power, epsilon))
    return site.combine("multiply", site.combine("multiply", source, inverse), site.floats(1))


@operator("Attention", inputs=4)
def _attention(
    site: Site,
    *,
    is_causal: Literal[0] = 0,
    qk_matmul_output_mode: Literal[0] = 0,
    scale: float | None = None,
    softcap: float = 0.0,
) -> Tensor:
    """On (batch, heads, tokens, depth). A query whose keys are all masked gives zeros."""
    queries, keys, values = map(site.floats, range(3))
    require(all(len(x.shape) == 4 for x in (queries, keys, values)), "needs inputs of 4 axes")
    require(softcap == 0, f"its softcap is {softcap}; tidl runs 0")
    scores = site.emit(MatrixProduct(), [queries, site.transpose(keys, (0, 1, 3, 2))])
    gain = 1 / math.sqrt(queries.shape[3]) if scale is None else scale
    scores = site.combine("multiply", scores, gain)
    if not site.has(3):
        return site.emit(MatrixProduct(), [site.emit(Softmax((3,)), [scores]), values])
    mask = site.tensor(3)
    require(mask.shape[-1:] == scores.shape[3:], f"its mask {mask.shape} must cover every key")
    if mask.dtype == np.bool_:
        mask = site.emit(Select(), [mask, site.literal(0.0), site.literal(-math.inf)], FLOATS)
    weights = site.emit(Softmax((3,)), [site.combine("add", scores, mask)])
    largest = reduce(site, "maximum", mask, [-1])
    is_blind = site.combine("equal", largest, -math.inf, encoding=BOOLEANS)
    mixed = site.emit(MatrixProduct(), [weights, values])
    return site.emit(Select(), [is_blind, site.literal(0.0), mixed], FLOATS)


@operator("Trilu", inputs=2)
def _trilu(site: Site, *, upper: Flag = 1) -> Tensor:
    source = site.tensor(0)
    require(len(source.shape) >= 2, f"needs matrices, not {source.shape}")
    kept = _triangle(site, source.shape[-2:], bool(upper), site.scalar(1) if site.has(1) else 0)
    zero = site.literal(np.zeros((), source.dtype))
    return site.emit(Select(), [kept, source, zero], source.encoding)


@operator("CumSum", inputs=2)
def _cumulative_sum(site: Site, *, exclusive: Flag = 0, reverse: Flag = 0) -> Tensor:
    """Each sum is taken afresh, which suits the short axes of position encodings."""
    source = site.tensor(0)
    axis, shape = axis_of(int(site.scalar(1)), len(source.shape)), source.shape
    side, offset = shape[axis], -exclusive if reverse else exclusive
    counted = site.reshape(_triangle(site, (side, side), not reverse, offset), (side, side, 1))
    lines = site.reshape(source, (math.prod(shape[:axis]), side, 1, math.prod(shape[axis + 1 :])))
    zero = site.literal(np.zeros((), source.dtype))
    terms = site.emit(Select(), [counted, lines, zero], source.encoding)
    return site.reshape(reduce(site, "sum", terms, [1]), shape)


def _triangle(site: Site, shape: Sequence[int], upper: bool, diagonal: int) -> Tensor:
    rows, columns = (positions_along(site, shape, axis, np.dtype(np.int64)) for axis in (0, 1))
    above = site.combine("subtract", columns, rows)
    function = "greater_equal" if upper else "less_equal"
    return site.combine(function, above, diagonal, encoding=BOOLEANS)


@operator("Einsum", inputs=2)
def _einsum(site: Site, *, equation: str) -> Tensor:
    operands = list(map(site.floats, range(len(site.node.inputs))))
    *terms, wanted = _letters(equation, [len(x.shape) for x in operands])
    require(
        [len(x.shape) for x in operands] == list(map(len, terms))
        and all(len(set(term)) == len(term) for term in (*terms, wanted))
        and set(wanted) <= set("".join(terms)),
        f"its equation {equation!r} repeats an axis, or does not fit its inputs",
    )
    for at, term in enumerate(terms):
        needed = "".join((wanted, *terms[:at], *terms[at + 1 :]))
        if lone := [axis for axis, letter in enumerate(term) if letter not in needed]:
            operands[at] = reduce(site, "sum", operands[at], lone, keep_axes=0)
            terms[at] = "".join(letter for letter in term if letter in needed)
    result, letters = operands[0], terms[0]
    if len(terms) == 2:
        result, letters = _contract(site, operands, terms, wanted)
    return site.transpose(result, map(letters.index, wanted))


def _letters(equation: str, ranks: Sequence[int]) -> list[str]:
    """For each input and then the output. Digits stand for the axes of an ellipsis."""
    sides, arrow, wanted = equation.replace(" ", "").partition("->")
    terms = sides.split(",")
    require(
        len(terms) == len(ranks)
        and all(re.fullmatch(r"[a-zA-Z]*(\.\.\.[a-zA-Z]*)?", x) for x in (*terms, wanted)),
        f"its equation {equation!r} does not fit {len(ranks)} inputs",
    )
    if not arrow:
        wanted = "..." + "".join(sorted(x for x in sides if x.isalpha() and sides.count(x) == 1))
    counts = [rank - len(x) + 3 if "..." in x else 0 for x, rank in zip(terms, ranks, strict=True)]
    pairs = zip((*terms, wanted), (*counts, max(counts)), strict=True)
    return [term.replace("...", "0123456789"[:count][::-1]) for term, count in pairs]


def _contract(
    site: Site, operands: Sequence[Tensor], terms: Sequence[str], wanted: str
) -> tuple[Tensor, str]:
    """Two operands as one matrix product, and the letters of its axes."""
    first, second = terms
    batch = "".join(x for x in first if x in second and x in wanted)
    summed = "".join(x for x in first if x not in wanted)
    rows = "".join(x for x in first if x not in second)
    columns = "".join(x for x in second if x not in first)

    def sides(at: int, letters: str) -> list[int]:
        return [operands[at].shape[terms[at].index(letter)] for letter in letters]

    def matrices(at: int, down: str, across: str) -> Tensor:
        moved = site.transpose(operands[at], map(terms[at].index, batch + down + across))
        size = (math.prod(sides(at, letters)) for letters in (down, across))
        return site.reshape(moved, (*sides(at, batch), *size))

    require(sides(0, summed) == sides(1, summed), f"its inputs differ along {summed!r}")
    product = site.emit(MatrixProduct(), [matrices(0, rows, summed), matrices(1, summed, columns)])
    shape = (*product.shape[:-2], *sides(0, rows), *sides(1, columns))
    return site.reshape(product, shape), batch + rows + columns
