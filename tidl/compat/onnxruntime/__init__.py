"""onnxruntime's Python interface: `import tidl.compat.onnxruntime as ort`."""

import sys

from tidl.compat.onnxruntime import capi
from tidl.compat.onnxruntime.options import (
    ExecutionMode,
    ExecutionOrder,
    GraphOptimizationLevel,
    RunOptions,
    SessionOptions,
    get_available_providers,
)
from tidl.compat.onnxruntime.session import InferenceSession, ModelMetadata, NodeArg
from tidl.compat.onnxruntime.values import IOBinding, OrtValue

__version__ = "1.22.0"
"""The release whose interface this follows, since programs compare it with onnxruntime's."""

__all__ = [
    "ExecutionMode",
    "ExecutionOrder",
    "GraphOptimizationLevel",
    "IOBinding",
    "InferenceSession",
    "ModelMetadata",
    "NodeArg",
    "OrtValue",
    "RunOptions",
    "SessionOptions",
    "capi",
    "disable_telemetry_events",
    "get_all_providers",
    "get_available_providers",
    "get_device",
    "install",
    "preload_dlls",
    "set_default_logger_severity",
    "set_default_logger_verbosity",
    "set_seed",
]

get_all_providers = get_available_providers


def get_device() -> str:
    return "CPU"


def _no_effect(*settings: object, **named: object) -> None:
    """tidl has no log, telemetry, random operator or GPU library."""


set_default_logger_severity = set_default_logger_verbosity = _no_effect
disable_telemetry_events = preload_dlls = set_seed = _no_effect


def install() -> None:
    """Make every later `import onnxruntime` in this process give this module."""
    for part in ("", ".capi", ".capi.onnxruntime_pybind11_state"):
        sys.modules[f"onnxruntime{part}"] = sys.modules[f"{__name__}{part}"]
