"""onnxruntime's settings. Those that only tune its speed or its log are accepted and unused."""

from __future__ import annotations

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from typing import Any, NoReturn

from tidl.compat.errors import BadState, BadValue
from tidl.compat.onnxruntime.capi.onnxruntime_pybind11_state import InvalidArgument
from tidl.graph.errors import TidlWarning

CPU = "CPUExecutionProvider"
Providers = Sequence[str | tuple[str, Mapping[Any, Any]]]

# Entries with an effect that a program would miss, and their values that ask for none.
_REFUSED_ENTRIES = {
    "ep.context_enable": ("0", "tidl.save writes a loaded model"),
    "session.disable_cpu_ep_fallback": ("0", "tidl runs only on the CPU"),
    "session.load_model_format": ("ONNX", "give the .onnx file"),
    "session.model_external_initializers_file_folder_path": ("", "give the model as a path"),
}


class GraphOptimizationLevel(IntEnum):
    ORT_DISABLE_ALL = 0
    ORT_ENABLE_BASIC = 1
    ORT_ENABLE_EXTENDED = 2
    ORT_ENABLE_LAYOUT = 3
    ORT_ENABLE_ALL = 99


class ExecutionMode(IntEnum):
    ORT_SEQUENTIAL = 0
    ORT_PARALLEL = 1


class ExecutionOrder(IntEnum):
    DEFAULT = 0
    PRIORITY_BASED = 1
    MEMORY_EFFICIENT = 2


def refuse(setting: str, remedy: str) -> NoReturn:
    raise InvalidArgument(f"{setting} cannot apply in tidl; {remedy}")


@dataclass(slots=True, eq=False)
class _Options:
    log_severity_level: int = -1
    log_verbosity_level: int = 0
    logid: str = ""
    _entries: dict[str, str] = field(default_factory=dict)

    def _entry(self, key: str) -> str:
        if key not in self._entries:
            raise BadState(f"the options have no entry {key!r}, only {list(self._entries)}")
        return self._entries[key]


@dataclass(slots=True, eq=False)
class RunOptions(_Options):
    only_execute_path_to_fetches: bool = False
    terminate: bool = False
    """It stops the frames that have not begun."""

    def add_run_config_entry(self, key: str, value: str) -> None:
        self._entries[key] = value

    def get_run_config_entry(self, key: str) -> str:
        return self._entry(key)

    def add_active_adapter(self, adapter: object) -> None:
        refuse("add_active_adapter", "merge the adapter into the model")


@dataclass(slots=True, eq=False)
class SessionOptions(_Options):
    intra_op_num_threads: int = 0
    inter_op_num_threads: int = 0
    graph_optimization_level: GraphOptimizationLevel = GraphOptimizationLevel.ORT_ENABLE_ALL
    execution_mode: ExecutionMode = ExecutionMode.ORT_SEQUENTIAL
    execution_order: ExecutionOrder = ExecutionOrder.DEFAULT
    enable_cpu_mem_arena: bool = True
    enable_mem_pattern: bool = True
    enable_mem_reuse: bool = True
    use_deterministic_compute: bool = False
    use_per_session_threads: bool = True
    enable_profiling: bool = False
    profile_file_prefix: str = "onnxruntime_profile_"
    optimized_model_filepath: str = ""
    _sides_by_name: dict[str, int] = field(default_factory=dict)
    _sides_by_denotation: dict[str, int] = field(default_factory=dict)

    def add_session_config_entry(self, key: str, value: str) -> None:
        harmless, remedy = _REFUSED_ENTRIES.get(key, (value, ""))
        if value != harmless:
            refuse(f"{key}={value}", remedy)
        self._entries[key] = value

    def get_session_config_entry(self, key: str) -> str:
        return self._entry(key)

    def add_free_dimension_override_by_name(self, name: str, size: int) -> None:
        self._sides_by_name[name] = size

    def add_free_dimension_override_by_denotation(self, denotation: str, size: int) -> None:
        self._sides_by_denotation[denotation.upper()] = size

    def has_providers(self) -> bool:
        return False

    def register_custom_ops_library(self, path: str) -> None:
        refuse("register_custom_ops_library", "tidl.Session takes user-defined layers as udl=")

    def add_initializer(self, name: str, value: object) -> None:
        refuse("add_initializer", f"save {name!r} in the model")

    def add_external_initializers(self, names: Sequence[str], values: object) -> None:
        refuse("add_external_initializers", "save them in the model, or in a file beside it")


def check_options(options: SessionOptions) -> None:
    if options.enable_profiling:
        refuse("enable_profiling", "tidl.record_timeline and `tidl bench` time each layer")
    if options.optimized_model_filepath:
        refuse("optimized_model_filepath", "tidl.save writes a loaded model")


def get_available_providers() -> list[str]:
    return [CPU]


def check_providers(providers: Providers | None, options: Sequence[object] | None) -> None:
    """Like onnxruntime, this warns of a provider that it lacks, and goes on with the CPU."""
    if options and len(options) != len(providers or ()):
        raise BadValue("providers and provider_options must have the same length")
    for provider in [providers] if isinstance(providers, str) else providers or ():
        if (name := provider if isinstance(provider, str) else provider[0]) != CPU:
            warnings.warn(f"tidl has no {name}, so the model runs on the CPU", TidlWarning, 3)
