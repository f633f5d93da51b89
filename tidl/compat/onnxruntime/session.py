"""onnxruntime's InferenceSession."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from tidl.compat.errors import BadState, BadValue, raised_as
from tidl.compat.onnxruntime.capi.onnxruntime_pybind11_state import (
    Fail,
    InvalidArgument,
    InvalidProtobuf,
    NoSuchFile,
)
from tidl.compat.onnxruntime.options import (
    CPU,
    Providers,
    RunOptions,
    SessionOptions,
    check_options,
    check_providers,
    refuse,
)
from tidl.compat.onnxruntime.values import IOBinding, OrtValue, type_text
from tidl.compat.sizes import AnySize
from tidl.formats.arguments import InputShapes, name_of
from tidl.formats.loading import first_bytes, reading
from tidl.formats.onnx.large_tensors import split_model
from tidl.formats.onnx.model import Declaration, Model
from tidl.formats.onnx.operators import CONVERTERS
from tidl.formats.onnx.parsing import parse_model
from tidl.formats.onnx.reader import translate
from tidl.formats.onnx.schema import ModelProto
from tidl.graph.errors import TidlError
from tidl.graph.network import Network
from tidl.graph.sizes.formula import is_open
from tidl.graph.tensor import Array

Sides = Sequence[int | str | None]
_HARMLESS_KEYWORDS = {"disabled_optimizers", "enable_fallback", "read_config_from_model"}


@dataclass(frozen=True)
class NodeArg:
    name: str
    type: str
    shape: list[int | str | None]


@dataclass(frozen=True)
class ModelMetadata:
    producer_name: str
    graph_name: str
    domain: str
    description: str
    graph_description: str
    version: int
    custom_metadata_map: dict[str, str]


class InferenceSession:
    def __init__(
        self,
        path_or_bytes: str | bytes | os.PathLike[str],
        sess_options: SessionOptions | None = None,
        providers: Providers | None = None,
        provider_options: Sequence[Mapping[Any, Any]] | None = None,
        **kwargs: object,
    ) -> None:
        self._options = options = sess_options or SessionOptions()
        check_options(options)
        check_providers(providers, provider_options)
        for keyword in kwargs.keys() - _HARMLESS_KEYWORDS:
            refuse(f"{keyword}=", "leave it out")
        source = path_or_bytes if isinstance(path_or_bytes, bytes) else Path(path_or_bytes)
        if isinstance(source, Path) and not os.path.exists(source):
            raise NoSuchFile(f"{source} does not exist")
        with raised_as(InvalidProtobuf), reading(name_of(source)):
            first_bytes(source)
            model, proto = parse_model(source), ModelProto.FromString(split_model(source)[0])
        self._metadata = _metadata_of(proto)
        model = _with_overrides(model, proto, options)
        declared = model.graph.declarations
        self._inputs = {name: declared[name] for name in model.graph.inputs}
        self._outputs = {name: declared[name] for name in model.graph.outputs}
        self._masks: dict[str, str] = {}
        read = partial(_read, model, name_of(source), self._masks)
        self._sizes = AnySize(read, max(options.intra_op_num_threads, 0))
        try:
            self._infer_outputs(self._sizes.add({}).network)
        except TidlError as error:
            if not _may_run_at_another_size(model):
                raise Fail(str(error)) from error.__cause__

    def get_inputs(self) -> list[NodeArg]:
        return [_node_arg(*item) for item in self._inputs.items()]

    def get_outputs(self) -> list[NodeArg]:
        return [_node_arg(*item) for item in self._outputs.items()]

    def get_overridable_initializers(self) -> list[NodeArg]:
        """None, since tidl packs the weights once."""
        return []

    def get_modelmeta(self) -> ModelMetadata:
        return self._metadata

    def get_session_options(self) -> SessionOptions:
        return self._options

    def get_providers(self) -> list[str]:
        return [CPU]

    def get_provider_options(self) -> dict[str, dict[str, str]]:
        return {CPU: {}}

    def set_providers(
        self,
        providers: Providers | None = None,
        provider_options: Sequence[Mapping[Any, Any]] | None = None,
    ) -> None:
        check_providers(providers, provider_options)

    def disable_fallback(self) -> None:
        """There is no other provider to fall back from."""

    enable_fallback = disable_fallback

    def end_profiling(self) -> str:
        """No file's name, as when onnxruntime was not profiling."""
        return ""

    def run(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        run_options: RunOptions | None = None,
    ) -> list[Array]:
        frame = self._frame(input_feed)
        for name in output_names or ():
            if name not in self._outputs:
                raise InvalidArgument(f"{name!r} is not one of the outputs {list(self._outputs)}")
        if run_options and run_options.terminate:
            raise Fail("the run was stopped, since its options have terminate set")
        try:
            found = self._sizes.run(frame)
        except TidlError as error:
            raise Fail(str(error)) from error.__cause__
        return [
            _real_part(found[name], found[self._masks[name]], self._outputs[name].shape)
            if name in self._masks
            else found[name]
            for name in output_names or self._outputs
        ]

    def run_async(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        callback: Callable[[list[Array], Any, str], object],
        user_data: object,
        run_options: RunOptions | None = None,
    ) -> None:
        """Call `callback(outputs, user_data, error_text)` on another thread."""
        frame = {name: array.copy() for name, array in self._frame(input_feed).items()}

        def work() -> None:
            try:
                outputs, problem = self.run(output_names, frame, run_options), ""
            except TidlError as error:
                outputs, problem = [], str(error)
            callback(outputs, user_data, problem)

        threading.Thread(target=work).start()

    def run_with_ort_values(
        self,
        output_names: Sequence[str] | None,
        input_dict_ort_values: Mapping[str, OrtValue],
        run_options: RunOptions | None = None,
    ) -> list[OrtValue]:
        return list(map(OrtValue, self.run(output_names, input_dict_ort_values, run_options)))

    def io_binding(self) -> IOBinding:
        return IOBinding(self)

    def run_with_iobinding(
        self, iobinding: IOBinding, run_options: RunOptions | None = None
    ) -> None:
        if not iobinding._targets:
            raise BadState(f"no output is bound; bind one of {list(self._outputs)}")
        iobinding._deliver(self.run(list(iobinding._targets), iobinding._inputs, run_options))

    def _frame(self, feed: Mapping[str, Any]) -> dict[str, Array]:
        if feed.keys() != self._inputs.keys():
            if missing := [name for name in self._inputs if name not in feed]:
                raise BadValue(f"the inputs {missing} are missing from the feed {list(feed)}")
            extra = [name for name in feed if name not in self._inputs]
            raise InvalidArgument(f"{extra} are not among the inputs {list(self._inputs)}")
        return {name: _checked(name, feed[name], x) for name, x in self._inputs.items()}

    def _infer_outputs(self, network: Network) -> None:
        """Fill in what the file leaves out."""
        for name, stated in self._outputs.items():
            tensor, shape = network.tensors[name], stated.shape
            if shape is None:
                is_padded = name in self._masks
                shape = tuple(None if is_padded or is_open(x) else x for x in tensor.shape)
            self._outputs[name] = stated._replace(dtype=tensor.dtype, shape=shape)


def _read(model: Model, name: str, masks: dict[str, str], shapes: InputShapes) -> Network:
    found: dict[str, str] = {}
    with reading(name):
        network = translate(model, name, shapes, None, {}, found)
    masks.update(found)
    return network


def _metadata_of(proto: Any) -> ModelMetadata:
    unstated_version = np.iinfo(np.int64).max
    return ModelMetadata(
        proto.producer_name,
        proto.graph.name,
        proto.domain,
        proto.doc_string,
        proto.graph.doc_string,
        proto.model_version if proto.HasField("model_version") else unstated_version,
        {entry.key: entry.value for entry in proto.metadata_props},
    )


def _with_overrides(model: Model, proto: Any, options: SessionOptions) -> Model:
    declared, by_name = dict(model.graph.declarations), dict(options._sides_by_name)
    for value in (*proto.graph.input, *proto.graph.output):
        if (stated := declared.get(value.name)) and stated.shape:
            shape = list(stated.shape)
            for axis, side in enumerate(value.type.tensor_type.shape.dim[: len(shape)]):
                size = options._sides_by_denotation.get(side.denotation.upper())
                if size and side.dim_param:
                    by_name[side.dim_param] = size
                if not isinstance(shape[axis], int):
                    shape[axis] = size or by_name.get(side.dim_param) or shape[axis]
            declared[value.name] = stated._replace(shape=tuple(shape))
    return model._replace(graph=replace(model.graph, declarations=declared))


def _may_run_at_another_size(model: Model) -> bool:
    known = {*CONVERTERS, *(key[:2] for key in model.functions), ("", "If")}
    shapes = [model.graph.declarations[name].shape for name in model.graph.inputs]
    is_fixed = all(x is not None and all(isinstance(side, int) for side in x) for x in shapes)
    return not is_fixed and all((x.domain, x.operator) in known for x in model.graph.nodes)


def _node_arg(name: str, stated: Declaration) -> NodeArg:
    kind = stated.type_name if stated.dtype is None else type_text(stated.dtype)
    return NodeArg(name, kind, list(stated.shape or ()))


def _checked(name: str, value: Any, stated: Declaration) -> Array:
    """A list takes the input's type. An array must have it."""
    if isinstance(value, OrtValue):
        value = value.numpy()
    try:
        array = np.asarray(value, stated.dtype if isinstance(value, list) else None)
    except (TypeError, ValueError, OverflowError) as error:
        raise InvalidArgument(f"input {name!r} is no array of {stated.dtype}: {error}") from None
    if array.dtype != stated.dtype:
        raise InvalidArgument(f"input {name!r} must be {stated.dtype}, not {array.dtype}")
    if stated.shape not in (None, array.shape) and not _fits(array.shape, stated.shape or ()):
        raise InvalidArgument(f"input {name!r} must have shape {stated.shape}, not {array.shape}")
    return array


def _fits(shape: Sequence[int], stated: Sides) -> bool:
    return len(shape) == len(stated) and all(
        not isinstance(side, int) or side in (size, 0)
        for size, side in zip(shape, stated, strict=True)
    )


def _real_part(array: Array, mask: Array, stated: Sides | None) -> Array:
    """tidl holds a list of detections at its longest, where onnxruntime gives the real ones."""
    axes = range(array.ndim)
    if mask.any():
        kept = (mask.any(tuple(x for x in axes if x != axis)) for axis in axes)
        return array[np.ix_(*kept)] if array.ndim else array
    # With no real element to show the list's axis, it is the longest that the file leaves open.
    sides = stated if stated and len(stated) == array.ndim else [None] * array.ndim
    unstated = [axis for axis in axes if not isinstance(sides[axis], int)]
    if not unstated:
        return array
    return array.take(np.empty(0, int), max(unstated, key=array.shape.__getitem__))
