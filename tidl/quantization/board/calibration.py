"""Rounds each layer's weights and measures its range, on the bytes of the layers before it."""

from __future__ import annotations

import math
from collections.abc import Collection, Sequence
from dataclasses import replace

import numpy as np

from tidl.formats.ti import scaling
from tidl.formats.ti.builder import finest_bias_q, stored_weights
from tidl.formats.ti.import_configuration import ImportConfiguration
from tidl.formats.ti.parsing import blaming
from tidl.formats.ti.ranges import Runs, with_range
from tidl.formats.ti.records import (
    LayerRecord,
    LayerType,
    NetFile,
    Parameters,
    TensorRecord,
    TiModel,
)
from tidl.formats.ti.scaling import UNIT_Q
from tidl.graph.errors import require
from tidl.graph.ops.base import Arrays
from tidl.graph.tensor import Array
from tidl.quantization.board.drafts import Blob, Draft
from tidl.quantization.progress import tracked

# The multiplier and Q are whole numbers. A range is widened to fit one where rounding costs more.
_TOLERATED_GAIN_ERROR = 0.005
# Where that would leave more of the bytes unused, the weights' scale gives way first.
_TOLERATED_WASTE = 1 / 16
# The bias is multiplied by a whole number too, which a board derives anew as its ranges move.
_LEAST_BIAS_FACTOR = 512
_BATCH_NORM_BITS = 8


def unmeasured(
    drafts: Sequence[Draft], given: ImportConfiguration, input_q: int
) -> tuple[list[LayerRecord], dict[Blob, int]]:
    """The drafts' records, without weights' fields or ranges, and each blob's data id."""
    ids = {blob: at for at, blob in enumerate(x for draft in drafts for x in draft.outputs)}
    is_data = [draft.type is LayerType.DATA for draft in drafts]
    groups = _for_each("layersGroupId", given.groups, drafts) or [int(not x) for x in is_data]
    dense = _for_each("conv2dKernelType", given.kernel_types, drafts) or [0] * len(drafts)
    records = []
    for index, draft in enumerate(drafts):
        require(
            is_data[index] == (groups[index] == 0),
            f"layersGroupId gives layer {index} ({draft.type.label}) group {groups[index]}; "
            "data layers have 0, and the others 1 or 2",
        )
        q = input_q if is_data[index] else 0
        outputs = tuple(
            TensorRecord(ids[x], x.dims, x.signed, q, rank=1 if x.is_flat and not q else 4)
            for x in draft.outputs
        )
        hint = {"is_dense": dense[index]} if draft.type is LayerType.CONVOLUTION else {}
        sources = tuple(ids[blob] for blob in draft.inputs)
        ends = (groups[index], given.weight_bits, draft.stride_offset_method)
        records.append(LayerRecord(draft.type, sources, outputs, draft.fields | hint, *ends))
    return records, ids


def _for_each(key: str, values: list[int] | None, drafts: Sequence[Draft]) -> list[int] | None:
    listed = ", ".join(f"{index} {draft.type.label}" for index, draft in enumerate(drafts))
    require(
        values is None or len(values) == len(drafts),
        f"{key} has {len(values or ())} values; give one for each of the {len(drafts)} layers: "
        f"{listed}",
    )
    return values


def calibrated(
    drafts: Sequence[Draft],
    records: Sequence[LayerRecord],
    frames: Sequence[Arrays],
    given: ImportConfiguration,
    kept: Collection[int],
) -> tuple[TiModel, Runs]:
    """The finished model, and the runs, which still hold the tensors with the ids in `kept`."""
    runs = Runs([x for r in records if r.type is LayerType.DATA for x in r.outputs], frames)
    last_readers = {data_id: record for record in records for data_id in record.input_ids}
    finished, parameters = [], []
    for draft, record in tracked("Calibrating", list(zip(drafts, records, strict=True))):
        with blaming(f"layer {draft.name!r}"):
            result, arrays = _finished(draft, record, runs, given)
            runs.advance(result, arrays)
        for data_id in set(record.input_ids) - set(kept):
            if last_readers[data_id] is record:
                runs.forget(data_id)
        finished.append(result)
        parameters.append(arrays)
    stored_bytes = 1 if given.weight_bits <= 8 else 2
    return TiModel(NetFile(tuple(finished), stored_bytes, stored_bytes), parameters), runs


def _finished(
    draft: Draft, record: LayerRecord, runs: Runs, given: ImportConfiguration
) -> tuple[LayerRecord, Parameters]:
    qs = [runs.q(data_id) for data_id in record.input_ids]
    if not scaling.uses_stored_range(record):
        return _with_nominal_range(record, qs), {}
    arrays: Parameters = {}
    largest_q = 2.0**31 - 1
    # Rounding moves the extremes a little, so a second try can still miss.
    for _ in range(3):
        if draft.weights.size:
            inputs = runs.values(record.input_ids[0])
            fields, arrays = _rounded(draft, inputs, qs[0], given, largest_q)
            record = replace(record, fields={**record.fields, **fields})
        record = runs.measured(record, arrays)
        rescaling = scaling.rescaling(record, qs)
        multiplier = (rescaling.top << scaling.SHIFT) / rescaling.span
        if not arrays or math.floor(multiplier) > (1 - _TOLERATED_WASTE) * multiplier:
            break
        largest_q = record["weight_q"] * multiplier / math.ceil(multiplier) * 0.99
    q = rescaling.accumulator_q * rescaling.top / rescaling.span
    require(multiplier >= 1, "its inputs' scales are too far apart for the board's multiplier")
    require(q >= 1, f"its values pass {UNIT_Q * rescaling.top:,}, the most that a board's can")
    coarser = min(multiplier, q)
    if abs(round(coarser) / coarser - 1) <= _TOLERATED_GAIN_ERROR:
        return record, arrays
    span = int(rescaling.span * coarser / math.floor(coarser))
    return with_range(record, record.outputs[0].minimum, span), arrays


def _with_nominal_range(record: LayerRecord, qs: Sequence[int]) -> LayerRecord:
    """What TI's tool stores for the layers whose arithmetic reads no range."""
    if record.type is LayerType.CONCAT:
        span = scaling.rescaling(record, qs).span
        return with_range(record, -span * record.outputs[0].signed, span)
    is_ranged = record.type in (LayerType.POOLING, LayerType.SOFTMAX)
    return with_range(record, 0, 255) if is_ranged else record


def _rounded(
    draft: Draft, inputs: Arrays, input_q: int, given: ImportConfiguration, largest_q: float
) -> tuple[dict[str, int], Parameters]:
    is_norm = draft.type is LayerType.BATCH_NORM
    bits = max(given.weight_bits, _BATCH_NORM_BITS * is_norm)
    # Where the bias dwarfs the weights, finer ones would only overflow the accumulator.
    reach = float(np.abs(draft.bias).max()) * input_q / (255 * 256)
    largest_q = min(largest_q, 2**23 / reach if reach else math.inf)
    rounding = 0.5 if is_norm else given.round_add / 100
    stored, weight_q, zero = stored_weights(draft.weights, bits, rounding, largest_q)
    require(weight_q >= 1, "its weights or its bias are too large for the board's scales")
    # The bias makes up for the mean error of the rounded weights.
    errors = (stored.astype(float) - zero) * (256 / weight_q) - draft.weights
    channels = len(draft.grouped()) * draft.weights.shape[1]
    totals = sum(frame.reshape(channels, -1).sum(1, np.int64) for frame in inputs)
    means = totals * (channels * 255 / (input_q * inputs[0].size * len(inputs)))
    if draft.type is LayerType.DECONVOLUTION:
        means *= draft.inputs[0].size / draft.outputs[0].size
    bias = draft.bias - draft.response(errors, np.asarray(means))
    product = weight_q * input_q
    finest = finest_bias_q(bias * (1 + 2 / _LEAST_BIAS_FACTOR))
    bias_q = max(min(finest, product // _LEAST_BIAS_FACTOR), 1)
    steps = np.rint(bias * (product / 255 / (product // bias_q)))
    require(np.abs(steps).max() < 2**15, "its bias is too large for the board's scales")
    fields = {"weight_q": weight_q, "weight_zero": zero, "bias_q": bias_q}
    arrays: dict[str, Array] = {"weights": stored, "bias": steps.astype(np.int16)}
    if draft.slopes is not None:
        # The board keeps 8 bits of a slope's fraction, and truncates what is finer.
        arrays["slopes"], q, zero = stored_weights(draft.slopes * 256, bits, largest_q=256)
        require(q >= 1, "its slopes are too large for the board's scales")
        fields |= {"slope_q": q, "slope_zero": zero}
    return fields, arrays
