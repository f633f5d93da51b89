"""`tidl.model_import`: from an import configuration to TI's two binaries."""

from __future__ import annotations

import math
import os
import warnings
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import islice
from pathlib import Path

import numpy as np

from tidl.formats.ti.import_configuration import ImportConfiguration, read_import_configuration
from tidl.formats.ti.limits import excesses
from tidl.formats.ti.ranges import Runs
from tidl.formats.ti.reader import to_network
from tidl.formats.ti.records import LayerRecord
from tidl.formats.ti.scaling import UNIT_Q
from tidl.formats.ti.writer import write_ti
from tidl.graph.errors import TidlWarning, allocating, require
from tidl.graph.network import Network
from tidl.graph.passes.pruning import drop_unused_layers
from tidl.graph.tensor import Array
from tidl.graph.text import one_line, shortened
from tidl.quantization.board.calibration import calibrated, unmeasured
from tidl.quantization.board.drafts import Blob, Draft, Value
from tidl.quantization.board.equalization import equalize
from tidl.quantization.board.lowering import Lowered, lowered
from tidl.quantization.board.samples import input_bytes, sample_frames
from tidl.quantization.board.source import float_network
from tidl.quantization.board.tracing import layout_of
from tidl.quantization.running import outputs_of, quietly
from tidl.ti.configuration import Configuration

_JUDGED_FRAMES = 8
# Of the scores' spread. Classifiers that keep their accuracy stay under it.
_TOLERATED_ERROR = 0.3


def model_import(file: str | os.PathLike[str] | None = None, /, **keys: object) -> Network:
    """Quantize a float model for a TI board, write its two binaries, and give their network.

    `file` is a configuration of TI's import tool. Its keys may also be given as keywords, such as
    `numParamBits=12`, which take the place of the file's.
    """
    given = read_import_configuration(None if file is None else Path(file), keys)
    with allocating("importing this model"):
        network = float_network(given)
        meaning = input_bytes(given, layout_of(network, network.inputs[0])[0][1])
        board = lowered(network, meaning.signed, meaning.gains, meaning.offsets)
        records, ids = unmeasured(board.drafts, given, meaning.q)
        targets = _targets(given, file)
        frames = sample_frames(given, meaning, [value.blob.dims for value in board.inputs])
        if given.is_random:
            _randomize(board.drafts)
        judged = [value.blob for value in (*board.inputs, *board.scores.values())]
        equalize(board.drafts, judged, given.weight_bits)
        model, runs = calibrated(board.drafts, records, frames, given, [ids[x] for x in judged])
        result = replace(to_network(model), preprocessing=meaning.recipe, labels=network.labels)
        doubts = [*_excesses(board.drafts, records), *_overflows(result)]
        doubts += () if given.is_random else _errors(network, board, ids, runs)
    if not given.folds_batch_norms:
        doubts.append("foldBnInConv2D = 0 has no effect, as batch norms fold when a model is read")
    for doubt in doubts:
        warnings.warn(doubt, TidlWarning, stacklevel=2)
    write_ti(model, *targets)
    return result


def _targets(given: ImportConfiguration, file: str | os.PathLike[str] | None) -> tuple[str, str]:
    taken = {"the configuration": file, "inputNetFile": given.model, "sampleInData": given.samples}
    outputs = {"outputNetFile": given.output_net, "outputParamsFile": given.output_parameters}
    for key, path in outputs.items():
        require(bool(path), f"{key} is missing; name the binary to write")
        folder = os.path.dirname(str(path)) or "."
        require(os.path.isdir(folder), f"{key} is {path}, but there is no folder {folder}")
        for other, used in taken.items():
            is_same = used is not None and _is_same_file(str(path), used)
            require(not is_same, f"{key} would overwrite {other}, {path}; name another file")
        taken[key] = path
    return str(given.output_net), str(given.output_parameters)


def _is_same_file(first: str, second: str | os.PathLike[str]) -> bool:
    if os.path.exists(first) and os.path.exists(second):
        return os.path.samefile(first, second)
    return os.path.realpath(first) == os.path.realpath(second)


def _randomize(drafts: Sequence[Draft]) -> None:
    random = np.random.default_rng(0)
    for draft in drafts:
        if draft.weights.size:
            reach = math.sqrt(6 / draft.weights[0].size)
            draft.weights = random.uniform(-reach, reach, draft.weights.shape)
            draft.bias = random.uniform(-0.1, 0.1, draft.bias.shape)


def _excesses(drafts: Sequence[Draft], records: Sequence[LayerRecord]) -> Iterator[str]:
    lines = [
        one_line(f"  layer {index} ({draft.type.label}, {shortened(draft.name)!r}) has {excess}")
        for index, (draft, record) in enumerate(zip(drafts, records, strict=True))
        for excess in excesses(record, (*draft.inputs, *draft.outputs)[0].dims)
    ]
    if lines:
        yield "\n".join(["a board may refuse these sizes, which pass TI's stated limits:", *lines])


def _overflows(network: Network) -> Iterator[str]:
    assert network.board is not None
    sizes: Counter[int] = Counter()
    for layer in network.board.layers:
        sizes[layer.group] += layer.parameter_bytes
    if (needed := max(sizes.values())) > Configuration().param_heap_size:
        yield (
            "the parameters overflow an Executor's usual heap; "
            f"set its configuration's param_heap_size to {needed} or more"
        )


def _errors(network: Network, board: Lowered, ids: dict[Blob, int], runs: Runs) -> Iterator[str]:
    """Compare with the float network, on the first calibration frames."""

    def real(value: Value) -> Iterator[Array]:
        gains, offsets = (x[:, None] for x in value.affine())
        for stored in islice(runs.values(ids[value.blob]), _JUDGED_FRAMES):
            rows = stored.reshape(value.channels, -1) * (UNIT_Q / runs.q(ids[value.blob]))
            yield (rows * gains + offsets).ravel()[value.places]

    frames = [
        [
            np.array(x, tensor.dtype, order="C")
            for x, tensor in zip(frame, network.inputs, strict=True)
        ]
        for frame in zip(*map(real, board.inputs), strict=True)
    ]
    scoring = drop_unused_layers(replace(network, output_names=tuple(board.scores)))
    with quietly():
        expected = zip(*outputs_of(scoring, frames, None), strict=True)
    for (name, value), wanted in zip(board.scores.items(), expected, strict=True):
        error = math.sqrt(np.mean(np.square(np.subtract(list(real(value)), wanted))))
        spread = float(
            np.std(wanted, dtype=float) if value.places.size > 1 else np.abs(wanted).max()
        )
        if error > _TOLERATED_ERROR * spread > 0:
            yield (
                f"on the calibration frames, {name!r} is off by {error / spread:.0%} of its spread "
                "in the float model; try numParamBits = 12, and check the input's scale"
            )
