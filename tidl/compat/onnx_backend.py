"""ONNX's backend interface. Pass this module to `onnx.backend.test.BackendTest`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper
from onnx.backend import base

from tidl.compat.onnxruntime import InferenceSession
from tidl.compat.onnxruntime.capi.onnxruntime_pybind11_state import Fail
from tidl.graph.errors import TidlError, require
from tidl.graph.network import unused_name
from tidl.graph.tensor import Array

__all__ = [
    "Backend",
    "BackendRep",
    "is_compatible",
    "prepare",
    "run_model",
    "run_node",
    "supports_device",
]


class BackendRep(base.BackendRep):
    """ONNX lets weights and shapes be inputs, where tidl needs constants.

    If the model is refused as it stands, its last inputs are made constants, as few as will do,
    and it is compiled again whenever their values change.
    """

    def __init__(self, model: onnx.ModelProto) -> None:
        graph = model.graph
        stored = {
            x.name for x in (*graph.initializer, *(x.values for x in graph.sparse_initializer))
        }
        self._model, self._names = model, [x.name for x in graph.input if x.name not in stored]
        self._outputs = base.namedtupledict("Outputs", [x.name for x in graph.output])
        self._compiled: tuple[InferenceSession, dict[str, Array]] | None = None

    def run(self, inputs: Any, **kwargs: Any) -> tuple[Any, ...]:
        """`inputs` is an array, a sequence of them, or a dict of them by name."""
        feed = self._by_name(inputs)
        if self._compiled:
            session, constants = self._compiled
            if all(_are_same(feed[name], value) for name, value in constants.items()):
                return self._results(session, feed)
        for count in reversed(range(len(feed) + 1)):
            constants = {name: feed[name].copy() for name in self._names[count:]}
            try:
                session = InferenceSession(_frozen(self._model, constants, needs_input=not count))
                outputs = self._results(session, feed)
            except Fail:
                if not count:
                    raise
            else:
                self._compiled = session, constants
                break
        return outputs

    def _by_name(self, inputs: Any) -> dict[str, Array]:
        if not isinstance(inputs, Mapping):
            values = inputs if isinstance(inputs, list | tuple) else [inputs]
            require(
                len(values) == len(self._names),
                f"the inputs are {self._names}, but {len(values)} values came",
            )
            inputs = dict(zip(self._names, values, strict=True))
        require(
            set(inputs) == set(self._names), f"the inputs are {self._names}, not {list(inputs)}"
        )
        return {name: _array(name, value) for name, value in inputs.items()}

    def _results(self, session: InferenceSession, feed: Mapping[str, Array]) -> tuple[Any, ...]:
        frame = {x.name: feed.get(x.name, np.zeros(1, np.float32)) for x in session.get_inputs()}
        return self._outputs(*session.run(None, frame))


def _array(name: str, value: object) -> Array:
    if isinstance(value, onnx.TensorProto):
        return numpy_helper.to_array(value)
    if not isinstance(value, np.ndarray | np.generic):
        raise TidlError(f"input {name!r} must be an array, not {type(value).__name__}")
    return np.asarray(value)


def _are_same(first: Array, second: Array) -> bool:
    is_alike = (first.dtype, first.shape) == (second.dtype, second.shape)
    return is_alike and first.tobytes() == second.tobytes()


def _frozen(model: onnx.ModelProto, constants: Mapping[str, Array], needs_input: bool) -> bytes:
    copy = onnx.ModelProto()
    copy.CopyFrom(model)
    graph = copy.graph
    graph.initializer.extend(numpy_helper.from_array(x, name) for name, x in constants.items())
    if needs_input:
        # A network needs one, even if nothing reads it.
        taken = {x.name for x in (*graph.input, *graph.initializer)}
        name = unused_name("unused", taken.union(*(node.output for node in graph.node)))
        graph.input.append(helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, [1]))
    return bytes(copy.SerializeToString())


class Backend(base.Backend):
    @classmethod
    def supports_device(cls, device: str) -> bool:
        return device.partition(":")[0] == "CPU"

    @classmethod
    def is_compatible(cls, model: onnx.ModelProto, device: str = "CPU", **kwargs: Any) -> bool:
        """Only the device counts, since what runs can depend on the inputs' values."""
        return cls.supports_device(device)

    @classmethod
    def prepare(cls, model: onnx.ModelProto, device: str = "CPU", **kwargs: Any) -> BackendRep:
        require(cls.supports_device(device), f"tidl runs on the device 'CPU', not {device!r}")
        return BackendRep(model)

    @classmethod
    def run_node(
        cls,
        node: onnx.NodeProto,
        inputs: Any,
        device: str = "CPU",
        outputs_info: Sequence[tuple[np.dtype[Any], tuple[int, ...]]] | None = None,
        **kwargs: Any,
    ) -> tuple[Any, ...]:
        """At the newest opset, or at `opset_version`."""
        names = [name for name in node.input if name]
        require(len(names) == len(inputs), f"the node reads {names}, but {len(inputs)} values came")
        feed = {name: _array(name, value) for name, value in zip(names, inputs, strict=True)}
        declared = [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
            for name, x in feed.items()
        ]
        outputs = [onnx.ValueInfoProto(name=name) for name in node.output if name]
        opset = helper.make_opsetid("", kwargs.get("opset_version", onnx.defs.onnx_opset_version()))
        graph = helper.make_graph([node], node.op_type, declared, outputs)
        return cls.run_model(helper.make_model(graph, opset_imports=[opset]), feed, device)


is_compatible, supports_device = Backend.is_compatible, Backend.supports_device
prepare, run_model, run_node = Backend.prepare, Backend.run_model, Backend.run_node
