"""`tidl.load`: picks the reader for a file, and gives every reader's refusals one form."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from numbers import Integral
from pathlib import Path

import numpy as np

from tidl.formats.arguments import (
    FilePath,
    InputShapes,
    ShapeFunctions,
    name_of,
    require_outputs,
    size_of,
)
from tidl.graph.errors import TidlError, require
from tidl.graph.limits import MAX_FILE_BYTES
from tidl.graph.network import Network
from tidl.graph.passes.pruning import drop_unused_layers
from tidl.graph.recipe import Preprocessing

_MODEL_SUFFIXES = (".onnx", ".tflite", ".tidl")
_ONNX_FIELDS = b"\x12\x1a\x22\x28\x32\x3a"
_TEXT_SUFFIXES = (".txt", ".cfg", ".conf", ".ini")


def load(
    path: FilePath | bytes | bytearray | memoryview,
    param_path: FilePath | bytes | bytearray | memoryview | None = None,
    *,
    input_shapes: InputShapes | None = None,
    outputs: Sequence[str] | None = None,
    udl_shapes: ShapeFunctions | None = None,
) -> Network:
    """Read a model in any format.

    Args:
        path: An .onnx, .tflite or .tidl file, in any letter case; a TI configuration; or TI's
            network binary. Or the content of any but a configuration.
        param_path: TI's parameter binary, or its content.
        input_shapes: By input name, the first size on open axes, which stay open. In a TFLite
            model, as in LiteRT, it can also change fixed sizes.
        outputs: The tensors to end at. A TI network that is cut loses its layer groups.
        udl_shapes: By user-defined type, `function(input_shapes, blob) -> output_shapes`.
    """
    source = _source(path)
    names = [outputs] if isinstance(outputs, str) else outputs
    require(names is None or len(names) > 0, "outputs= is empty; name at least one tensor")
    for name, shape in (input_shapes or {}).items():
        require(
            isinstance(shape, Iterable) and all(isinstance(side, Integral) for side in shape),
            f"input_shapes= gives {name!r} the shape {shape!r}; give whole numbers",
        )
    shapes = input_shapes or {}
    with reading(name_of(source)):
        if param_path is not None:
            return _fitted(_read_pair(source, _source(param_path)), shapes, names)
        return _read(source, shapes, names, udl_shapes or {})


@contextmanager
def reading(name: str) -> Iterator[None]:
    """Whatever stops a reader becomes a TidlError that names the file."""
    try:
        # Infinities and NaNs in constants are values. Those in scales fail their layers' checks.
        with np.errstate(all="ignore"):
            yield
    except OSError as error:
        raise TidlError(f"cannot read {error.filename or name}: {error.strerror}") from error
    except MemoryError as error:
        raise TidlError(f"{name}: there is not enough memory to load it") from error
    except TidlError as error:
        if Path(name).name in str(error):
            raise
        raise TidlError(f"{name}: {error}") from error.__cause__


def _source(given: FilePath | bytes | bytearray | memoryview) -> Path | bytes:
    """Weights stay views of the content, so what the caller could change is copied."""
    return bytes(given) if isinstance(given, bytes | bytearray | memoryview) else Path(given)


def _read(
    source: Path | bytes, shapes: InputShapes, outputs: Sequence[str] | None, udl: ShapeFunctions
) -> Network:
    suffix = _checked_suffix(source)
    if suffix == ".onnx":
        from tidl.formats.onnx.reader import read_onnx

        return read_onnx(source, shapes, outputs, udl)
    if suffix == ".tflite":
        from tidl.formats.tflite.reader import read_tflite

        return read_tflite(source, shapes, outputs, udl)
    if suffix == ".tidl":
        from tidl.formats.native.reader import read_native

        return _fitted(read_native(source), shapes, outputs)
    return _fitted(_read_configured(name_of(source)), shapes, outputs)


def first_bytes(source: Path | bytes) -> bytes:
    name = name_of(source)
    require("\0" not in name, f"{name!r} is not a file name")
    size = size_of(source)
    is_file = isinstance(source, bytes) or source.is_file()
    require(is_file, f"{name} is not a file; name the model file itself")
    require(size > 0, f"{name} is empty")
    require(size <= MAX_FILE_BYTES, f"{name} has {size:,} bytes; the limit is {MAX_FILE_BYTES:,}")
    if isinstance(source, bytes):
        return source[:64]
    with source.open("rb") as file:
        return file.read(64)


def _suffix_for(head: bytes) -> str | None:
    """The format whose signature a file starts with."""
    if head[4:8] == b"TFL3":
        return ".tflite"
    if head[4:10] == b'\0\0\0\0{"':
        return ".tidl"
    # ONNX has none, but its writers begin with the IR version and then a later field.
    if len(head) > 2 and head[0] == 0x08 and 0 < head[1] < 0x20 and head[2] in _ONNX_FIELDS:
        return ".onnx"
    return None


def _checked_suffix(path: Path | bytes) -> str:
    head = first_bytes(path)
    fitting = _suffix_for(head)
    if isinstance(path, bytes):
        if fitting is None:
            raise TidlError(
                "the buffer holds no ONNX, TFLite or .tidl model. Give a TI network as its two "
                "binaries, and a file's name as a str or a Path"
            )
        return fitting
    suffix = path.suffix.lower()
    require(fitting in (None, suffix), f"{path} holds a {fitting} model; give it that suffix")
    require(
        not head.startswith(b"version https://git-lfs"),
        f"{path} is a Git LFS pointer, not the model; fetch it with `git lfs pull`",
    )
    require(
        suffix != ".bin",
        f"{path} is at most half of a TI network; give the network and the parameter file, "
        "or the configuration that names both",
    )
    require(
        suffix in _MODEL_SUFFIXES + _TEXT_SUFFIXES or b"\0" not in head,
        f"{path} is not in a format that tidl reads; "
        f"use {', '.join(_MODEL_SUFFIXES)} or a TI configuration",
    )
    return suffix


def _read_pair(net: Path | bytes, parameters: Path | bytes) -> Network:
    from tidl.formats.ti.reader import read_ti

    suffix = _suffix_for(first_bytes(net))
    require(suffix is None, f"{name_of(net)} holds a {suffix} model, which takes no parameter file")
    return read_ti(net, parameters)


def _read_configured(path: str) -> Network:
    from tidl.formats.ti.configuration import binaries_of

    net_path, param_path, ti_type = binaries_of(path)
    network = _read_pair(net_path, param_path)
    return replace(network, preprocessing=Preprocessing(ti_type=ti_type))


def _fitted(network: Network, shapes: InputShapes, outputs: Sequence[str] | None) -> Network:
    """Apply `load`'s arguments to a finished network."""
    own = {tensor.name: tensor.shape for tensor in network.inputs}
    for name, shape in shapes.items():
        require(
            own.get(name) == tuple(shape) or name in network.open_axes,
            f"input_shapes= gives {name!r} shape {tuple(shape)}, but the inputs are fixed at {own}",
        )
    network = network.resized(shapes) if shapes else network
    if outputs is None:
        return network
    require_outputs(outputs, network.tensors)
    # What is left no longer matches the board's records and layer groups.
    layers = tuple(replace(layer, index=None) for layer in network.layers)
    network = replace(network, postprocessing=None)
    return drop_unused_layers(
        replace(network, layers=layers, output_names=tuple(outputs), board=None)
    )
