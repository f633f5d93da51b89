"""`tidl.export`: picks the writer for a file."""

from __future__ import annotations

import os
import warnings
from pathlib import Path

import numpy as np

from tidl.formats.files import atomic_write
from tidl.formats.metadata import own_entries
from tidl.formats.writing.encodings import with_integer_edges
from tidl.formats.writing.plain import at_one_size, restated
from tidl.formats.writing.writer import Writer, listed
from tidl.graph.errors import TidlError, TidlWarning, allocating, require
from tidl.graph.network import Network, require_network
from tidl.graph.ops import Weighted

SUFFIXES = (".onnx", ".tflite")


@allocating("exporting this network")
def export(network: Network, path: str | os.PathLike[str]) -> None:
    """Write QDQ ONNX or full-integer TFLite, by the suffix, whole or not at all.

    Labels, preprocessing and postprocessing go with it. Layers that the format cannot say are
    refused all at once, and a TidlWarning names those that other runtimes will run in float.
    """
    require_network(network)
    suffix = Path(path).suffix.lower()
    require(
        suffix in SUFFIXES,
        f"cannot write {path}: its suffix must be {' or '.join(SUFFIXES)}"
        + "; tidl.save writes .tidl files" * (suffix == ".tidl"),
    )
    try:
        with np.errstate(all="ignore"):
            writer = _onnx_writer(network) if suffix == ".onnx" else _tflite_writer(network)
            content = writer.serialize(own_entries(network))
    except TidlError as error:
        raise TidlError(f"cannot write {path}: {error}") from None
    # Before the file is written, for those who make warnings errors.
    for doubt in (*writer.doubts(), *_wide_weights(network)):
        warnings.warn(f"{path}: {doubt}", TidlWarning, stacklevel=3)
    with atomic_write(path) as temporary:
        temporary.write_bytes(content)


def _onnx_writer(network: Network) -> Writer:
    from tidl.formats.onnx.writer import OnnxWriter, prepared

    return OnnxWriter(prepared(network), network)


def _tflite_writer(network: Network) -> Writer:
    from tidl.formats.tflite.preparing import prepared, with_dense_as_convolutions
    from tidl.formats.tflite.writer import TfliteWriter

    # TI's preprocessing gives stored bytes, not real values, so their type must stay.
    gives_bytes = network.preprocessing is not None and network.preprocessing.ti_type is not None
    kept = network.input_names if gives_bytes else ()
    plain = with_integer_edges(restated(at_one_size(network)))
    return TfliteWriter(with_dense_as_convolutions(prepared(plain, kept)), network)


def _wide_weights(network: Network) -> list[str]:
    weighted = ((x.name, x.op) for x in network.layers if isinstance(x.op, Weighted))
    names = [name for name, op in weighted if op.requantization and op.weights.dtype == np.int16]
    doubt = (
        f"weights that pass int8 are rounded to it, with a scale for each channel: {listed(names)}"
    )
    return [doubt] if names else []
