"""A fast, exact int8 CNN runtime for CPUs, with TI's TIDL API. `__all__` is the public API."""

from importlib import import_module
from typing import TYPE_CHECKING

from tidl import imgutil
from tidl.backends.options import BackendId, BackendOption, BackendOptions
from tidl.backends.settings import instruction_sets
from tidl.backends.udl.compiled import CompiledLayer, get_include
from tidl.backends.udl.editing import insert_layer, replace_layer
from tidl.backends.udl.interface import IUDL, UDLBundle, UDLContext
from tidl.backends.udl.registry import UDLRegistry
from tidl.backends.udl.tables import tabulate_layers
from tidl.formats.loading import load
from tidl.formats.native.writer import save
from tidl.graph.errors import TidlError, TidlWarning
from tidl.graph.network import Network
from tidl.graph.recipe import Preprocessing
from tidl.runtime.session import Session
from tidl.ti.buffers import ArgInfo, allocate_memory, free_memory
from tidl.ti.configuration import Configuration
from tidl.ti.execution_object import ExecutionObject
from tidl.ti.executor import Executor
from tidl.ti.layer_output import LayerOutput
from tidl.ti.pipeline import ExecutionObjectPipeline
from tidl.ti.soc import DeviceId, DeviceType
from tidl.ti.subgraph import (
    free_subgraph,
    get_preferred_batch_size,
    init_subgraph,
    run_subgraph,
)
from tidl.ti.timestamps import enable_time_stamps
from tidl.vision.preprocessing import preprocess

# Running a model needs none of these, so each is imported when it is first used.
if TYPE_CHECKING:
    from tidl.quantization.comparison import compare
    from tidl.quantization.quantizer import quantize
    from tidl.tools.benchmark import benchmark
    from tidl.tools.evaluation import evaluate
    from tidl.tools.inspection import inspect
    from tidl.tools.timeline import read_timeline, record_timeline
else:
    _TOOLS = {
        "compare": "tidl.quantization.comparison",
        "quantize": "tidl.quantization.quantizer",
        "benchmark": "tidl.tools.benchmark",
        "evaluate": "tidl.tools.evaluation",
        "inspect": "tidl.tools.inspection",
        "read_timeline": "tidl.tools.timeline",
        "record_timeline": "tidl.tools.timeline",
    }

    def __getattr__(name):
        if name not in _TOOLS:
            raise AttributeError(f"module 'tidl' has no attribute {name!r}")
        return getattr(import_module(_TOOLS[name]), name)

    def __dir__():
        return [*__all__, "__version__"]


__version__ = "0.1.0"

__all__ = [
    "IUDL",
    "ArgInfo",
    "BackendId",
    "BackendOption",
    "BackendOptions",
    "CompiledLayer",
    "Configuration",
    "DeviceId",
    "DeviceType",
    "ExecutionObject",
    "ExecutionObjectPipeline",
    "Executor",
    "LayerOutput",
    "Network",
    "Preprocessing",
    "Session",
    "TidlError",
    "TidlWarning",
    "UDLBundle",
    "UDLContext",
    "UDLRegistry",
    "allocate_memory",
    "benchmark",
    "compare",
    "enable_time_stamps",
    "evaluate",
    "free_memory",
    "free_subgraph",
    "get_include",
    "get_preferred_batch_size",
    "imgutil",
    "init_subgraph",
    "insert_layer",
    "inspect",
    "instruction_sets",
    "load",
    "preprocess",
    "quantize",
    "read_timeline",
    "record_timeline",
    "replace_layer",
    "run_subgraph",
    "save",
    "tabulate_layers",
]
