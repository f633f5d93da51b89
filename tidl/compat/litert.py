"""LiteRT's Python interface: `from tidl.compat.litert import Interpreter`."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Mapping, Sequence
from enum import Enum
from functools import partial
from importlib import import_module
from importlib.machinery import ModuleSpec
from importlib.util import find_spec, module_from_spec
from pathlib import Path
from typing import Any, NoReturn

import numpy as np
from numpy.typing import ArrayLike

from tidl.compat.errors import BadValue, raised_as
from tidl.compat.subgraph import Details, Subgraph
from tidl.formats.arguments import content_of, name_of
from tidl.formats.loading import first_bytes, reading
from tidl.formats.tflite.schema import Signature, parse_model, parse_signatures
from tidl.graph.tensor import Array

__all__ = ["Interpreter", "OpResolverType", "SignatureRunner", "install", "load_delegate"]

_HARMLESS_KEYWORDS = {
    "experimental_compress_quantization_zero_points",
    "experimental_default_delegate_latest_features",
    "experimental_disable_delegate_clustering",
    "experimental_disable_delegate_node_fusion",
    "experimental_force_delegate_node_profiling",
}


class OpResolverType(Enum):
    """Each gives the same results here."""

    AUTO = 0
    BUILTIN = 1
    BUILTIN_REF = 2
    BUILTIN_WITHOUT_DEFAULT_DELEGATES = 3


def load_delegate(library: str, options: Mapping[str, Any] | None = None) -> NoReturn:
    """A ValueError, as for a missing library, after which programs go on with the CPU."""
    raise BadValue(f"the delegate {library} cannot apply in tidl, which runs only on the CPU")


class Interpreter:
    """Like LiteRT's, it serves one thread at a time."""

    def __init__(
        self,
        model_path: str | os.PathLike[str] | None = None,
        model_content: bytes | None = None,
        experimental_delegates: Sequence[object] | None = None,
        num_threads: int | None = None,
        experimental_op_resolver_type: OpResolverType = OpResolverType.AUTO,
        experimental_preserve_all_tensors: bool = False,
        **experimental: object,
    ) -> None:
        refused = experimental.keys() - _HARMLESS_KEYWORDS
        for keyword in ["experimental_delegates"] if experimental_delegates else refused:
            raise BadValue(f"{keyword}= cannot apply in tidl; leave it out")
        if num_threads is not None and not (isinstance(num_threads, int) and num_threads >= 1):
            raise BadValue(f"num_threads is {num_threads!r}; give a whole number from 1, or None")
        if bool(model_path) == bool(model_content):
            raise BadValue("give one of model_path and model_content")
        source = Path(model_path) if model_path else bytes(model_content or b"")
        self._name, self._threads = name_of(source), num_threads
        with raised_as(BadValue), reading(self._name):
            first_bytes(source)
            self._content = content_of(source)
            self._signatures = parse_signatures(self._content)
        self._graphs: dict[int, Subgraph] = {}
        self._main = self._graph(0)

    def allocate_tensors(self) -> None:
        """Compile the model at its inputs' present sizes."""
        self._main.allocate()

    def get_input_details(self) -> list[Details]:
        return [self._main.details(index) for index in self._main.model.inputs]

    def get_output_details(self) -> list[Details]:
        return [self._main.details(index) for index in self._main.model.outputs]

    def get_tensor_details(self, subgraph_index: int = 0) -> list[Details]:
        graph = self._graph(subgraph_index)
        return [graph.details(at) for at, x in enumerate(graph.model.tensors) if not x.obstacle]

    def resize_tensor_input(
        self, input_index: int, tensor_size: Sequence[int] | Array, strict: bool = False
    ) -> None:
        self._main.resize(input_index, tensor_size, strict)

    def set_tensor(self, tensor_index: int, value: ArrayLike) -> None:
        self._main.set(tensor_index, value)

    def get_tensor(self, tensor_index: int, subgraph_index: int = 0) -> Array:
        return self._graph(subgraph_index).view(tensor_index).copy()

    def tensor(self, tensor_index: int) -> Callable[[], Array]:
        """A function that gives the tensor's own memory, to fill or to read."""
        return partial(self._main.view, tensor_index)

    def invoke(self) -> None:
        self._main.invoke()

    def reset_all_variables(self) -> None:
        """A model that has any is refused."""

    def get_signature_list(self) -> dict[str, dict[str, list[str]]]:
        return {
            key: {"inputs": sorted(signature.inputs), "outputs": sorted(signature.outputs)}
            for key, signature in self._signatures.items()
        }

    def get_signature_runner(self, signature_key: str | None = None) -> SignatureRunner:
        keys = list(self._signatures)
        key = keys[0] if signature_key is None and len(keys) == 1 else signature_key
        if key is None or key not in keys:
            raise BadValue(f"signature_key is {key!r}, but the model's signatures are {keys}")
        return SignatureRunner(self._graph(self._signatures[key].subgraph), self._signatures[key])

    def _graph(self, index: int) -> Subgraph:
        if index not in self._graphs:
            with raised_as(BadValue), reading(self._name):
                model = parse_model(self._content, index)
            self._graphs[index] = Subgraph(model, self._name, self._threads)
        return self._graphs[index]


class SignatureRunner:
    """Takes and gives arrays by the signature's names, and resizes the inputs to fit."""

    def __init__(self, graph: Subgraph, signature: Signature) -> None:
        self._graph, self._inputs, self._outputs = graph, signature.inputs, signature.outputs

    def __call__(self, /, **inputs: ArrayLike) -> dict[str, Array]:
        if inputs.keys() != self._inputs.keys():
            raise BadValue(f"the signature's inputs are {list(self._inputs)}, not {list(inputs)}")
        for name, value in inputs.items():
            self._graph.resize(self._inputs[name], np.shape(value), strict=False)
        self._graph.allocate()
        for name, value in inputs.items():
            self._graph.set(self._inputs[name], value)
        self._graph.invoke()
        return {name: self._graph.view(index).copy() for name, index in self._outputs.items()}

    def get_input_details(self) -> dict[str, Details]:
        return {name: self._graph.details(index) for name, index in self._inputs.items()}

    def get_output_details(self) -> dict[str, Details]:
        return {name: self._graph.details(index) for name, index in self._outputs.items()}


def install() -> None:
    """Make `ai_edge_litert.interpreter` and `tflite_runtime.interpreter` give this module."""
    for name in ("ai_edge_litert", "tflite_runtime"):
        if name not in sys.modules and find_spec(name) is None:
            sys.modules[name] = module_from_spec(ModuleSpec(name, None, is_package=True))
        sys.modules[f"{name}.interpreter"] = sys.modules[__name__]
        vars(import_module(name))["interpreter"] = sys.modules[__name__]
