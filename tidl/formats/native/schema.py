"""What a .tidl file holds: its records, their fields and the fields' defaults.

This table is the format, whatever the classes that it builds declare. A new field or kind with a
default may join it. Any other change needs a new entry in `migrations.py`.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import MISSING
from functools import cache
from types import NoneType, UnionType
from typing import Any, NamedTuple, get_args, get_origin

import numpy as np

from tidl.graph import ops
from tidl.graph.board import Board, BoardLayer, BoardTensor
from tidl.graph.calibration import Calibration, QuantizerSettings, TensorRecord
from tidl.graph.fixed_point import Requantization, Rounding
from tidl.graph.network import Layer, Network
from tidl.graph.ops.ssd import Head
from tidl.graph.recipe import Postprocessing, Preprocessing
from tidl.graph.sizes.formula import Formula, Guard
from tidl.graph.tensor import Encoding, Tensor


class Field(NamedTuple):
    type: Any
    default: object = MISSING


RECORDS: dict[type, dict[str, Field]] = {}


def _record(built: Any, /, **fields: Any) -> None:
    """Add fields, each a type or (type, default). A flag defaults to False, an option to None."""
    known = RECORDS.setdefault(built, {})
    for name, given in fields.items():
        usual = False if given is bool else None if get_origin(given) is UnionType else MISSING
        known[name] = Field(*given) if isinstance(given, tuple) else Field(given, usual)


@cache
def analyse(hint: Any) -> tuple[Any, tuple[Any, ...], bool]:
    """A type's class and its arguments, and whether it also allows None."""
    optional = get_origin(hint) is UnionType
    if optional:
        (hint,) = set(get_args(hint)) - {NoneType}
    return get_origin(hint) or hint, get_args(hint), optional


def item_types(arguments: tuple[Any, ...], count: int) -> tuple[Any, ...]:
    """The types of a tuple's items."""
    return arguments[:1] * count if arguments[-1] is Ellipsis else arguments


Array = np.ndarray
Floats = tuple[float, ...]
Ints = tuple[int, ...]
Pair = tuple[int, int]
Point = tuple[float, float]
Quad = tuple[int, int, int, int]
Texts = tuple[str, ...]

_record(Network, tensors=Mapping[str, Tensor], layers=tuple[Layer, ...], input_names=Texts)
_record(Network, output_names=Texts, constants=(Mapping[str, np.ndarray], {}), labels=(Texts, ()))
_record(Network, preprocessing=Preprocessing | None, calibration=Calibration | None)
_record(Network, board=Board | None, postprocessing=Postprocessing | None)
_record(Network, recipes=(Mapping[str, Formula], {}), guards=(tuple[Guard, ...], ()))
_record(Guard, left=Formula, relation=str, right=Formula, place=str)
_record(Formula, function=str, operands=(tuple[Formula, ...], ()), number=(int, 0), name=(str, ""))
_record(Formula, op=ops.Operation | None, encodings=(tuple[Encoding, ...], ()), array=Array | None)
_record(Tensor, name=str, shape=Ints, dtype=np.dtype, scale=float | None, zero_point=(int, 0))
_record(Layer, name=str, op=ops.Operation, inputs=Texts, outputs=Texts, index=int | None)
_record(Preprocessing, fit=(str, "resize"), crop_fraction=(float, 1.0), fill=(int, 114))
_record(Preprocessing, channel_order=(str, "RGB"), mean=(Floats, (0.0,)), scale=(Floats, (1.0,)))
_record(Preprocessing, ti_type=int | None, interpolation=(str, "area"))
_record(Postprocessing, task=str | None, head=str | None, boxes=str | None, box_pixels=bool)
_record(Postprocessing, background=int | None, keypoints=Pair | None, threshold=(float, 0.25))
_record(Postprocessing, overlap=(float, 0.45), max_boxes=(int, 300), top=(int, 5), softmax=bool)
_record(Calibration, frames=int, settings=QuantizerSettings, float_layers=(Texts, ()))
_record(Calibration, tensors=(tuple[TensorRecord, ...], ()))
_record(Calibration, agreement=float | None, measure=(str, ""), checked_frames=(int, 0))
_record(Calibration, moved_layers=(Texts, ()), float_share=float | None)
_record(QuantizerSettings, ranges=(str, "mse"), percentile=(float, 99.99), equalize=(bool, True))
_record(QuantizerSettings, bias_correction=(bool, True), float_tail=(bool, True))
_record(QuantizerSettings, keep_float=(Texts, ()), min_agreement=(float, 0.95), portable=bool)
_record(TensorRecord, name=str, stored_as=str | None, minima=Array, maxima=Array, bulk=Point)
_record(TensorRecord, gains=Array | None, offsets=Array | None)
_record(Board, layers=tuple[BoardLayer, ...])
_record(BoardLayer, type=str, group=int, input_ids=Ints, outputs=tuple[BoardTensor, ...])
_record(BoardLayer, details=(str, ""), parameter_bytes=(int, 0))
_record(BoardTensor, name=str, data_id=int, dims=Quad, q=int, minimum=int, maximum=int)

_record(Encoding, dtype=np.dtype, scale=float | None, zero_point=(int, 0))
_record(Head, grid=Pair, image=Point, steps=Point, offset=float, variances=Floats)
_record(Head, sizes=tuple[Point, ...])
_record(Requantization, rounding=Rounding, multipliers=Array, shifts=Array | None)
_record(Requantization, accumulator_minimum=int | None, accumulator_maximum=int | None)
_record(Requantization, clamp=Pair | None, slopes=Array | None)
_record(ops.Samples, first=Array, second=Array, fractions=Array)
_record(ops.Sampling, mode=(str, "linear"), convention=(str, "half_pixel"), size=int | None)
_record(ops.Sampling, factor=float | None, stepping=(ops.Stepping, ops.Stepping.DIVIDED))
_record(ops.Sampling, points=ops.Samples | None)
_record(ops.Term, function=str, operands=Ints, encoding=Encoding, parameters=(Floats, ()))
_record(ops.Window, kernel=Pair, strides=(Pair, (1, 1)), dilations=(Pair, (1, 1)))
_record(ops.Window, pads=(Quad, (0, 0, 0, 0)))

for _op in (ops.Convolution, ops.Dense):
    _record(_op, weights=Array, bias=Array, scales=Array | None)
for _summing in (ops.Convolution, ops.Dense, ops.Elementwise, ops.Reduce):
    _record(_summing, requantization=Requantization | None)
for _sliding in (ops.Convolution, ops.AveragePool, ops.MaxPool):
    _record(_sliding, window=ops.Window, channels_last=bool, extra=(Pair, (0, 0)))
_record(ops.ArgMax, axis=int, smallest=bool, last_on_ties=bool, keep_axes=bool, shape=Ints | None)
_record(ops.AveragePool, ceil_mode=bool, count_pads=bool)
_record(ops.AveragePool, averaging=(ops.Averaging, ops.Averaging.RESCALED))
_record(ops.Broadcast, shape=Ints)
_record(ops.Cast)
_record(ops.ChannelScaling, axis=int, gains=Array, offsets=Array)
_record(ops.Concat, axis=int, tables=(tuple[np.ndarray, ...], ()))
_record(ops.Convolution, groups=(int, 1), transposed=bool)
_record(ops.Dense, shape=Ints | None)
_record(ops.DetectionOutput, heads=tuple[Head, ...], classes=int, background=int, detections=int)
_record(ops.DetectionOutput, score_threshold=float, overlap_threshold=float, eta=(float, 1.0))
_record(ops.DetectionOutput, top_k=int | None)
_record(ops.DetectionPostProcess, classes=int, box_scales=tuple[float, float, float, float])
_record(ops.DetectionPostProcess, score_threshold=float, overlap_threshold=float, detections=int)
_record(ops.DetectionPostProcess, classes_per_detection=(int, 1), detections_per_class=int | None)
_record(ops.Elementwise, function=str, gains=(Ints, ()), table=Array | None)
_record(ops.Gather, axis=int)
_record(ops.GatherND)
_record(ops.GridSample, mode=(str, "linear"), padding=(str, "zeros"), align_corners=bool)
_record(ops.Interpolate, axis=int, sampling=ops.Sampling, cubic=float | None, antialias=bool)
_record(ops.Interpolate, exclude_outside=bool)
_record(ops.MatrixProduct, requantization=Requantization | None)
_record(ops.MaxPool, ceil_mode=bool)
_record(ops.NonMaxSuppression, per_class=int, overlap_threshold=float, centred=bool)
_record(ops.NonMaxSuppression, score_threshold=float | None)
_record(ops.Pad, pads=tuple[Pair, ...], mode=(str, "constant"), value=(float, 0))
_record(ops.Pointwise, function=str, parameters=(Floats, ()), table=Array | None)
_record(ops.Pointwise, formula=(tuple[ops.Term, ...], ()))
_record(ops.Reduce, function=str, axes=Ints, gain=(int, 1), keep_axes=bool, shape=Ints | None)
_record(ops.Reshape, shape=Ints | None)
_record(ops.Resize, rows=ops.Sampling, columns=ops.Sampling, channels_last=bool)
_record(ops.Resize, blending=(ops.Blending, ops.Blending.FIXED))
_record(ops.Select)
_record(ops.Slice, cuts=tuple[tuple[int | None, int | None, int], ...])
_record(ops.Softmax, axes=Ints, beta=(float, 1.0), logarithm=bool, round_down=bool)
_record(ops.Softmax, shape=Ints | None, fixed_point=bool)
_record(ops.Split, axis=int, sizes=Ints)
_record(ops.TopK, axis=int, count=int, smallest=bool)
_record(ops.Transpose, order=Ints)
_record(ops.UserDefined, type=str, blob=(bytes, b""), shapes=(tuple[Ints, ...], ()))

KINDS = {built.kind: built for built in RECORDS if issubclass(built, ops.Operation)}
