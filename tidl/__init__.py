"""A fast, exact runtime for vision models on CPUs, with TI's TIDL API. `__all__` is public."""

from importlib import import_module
from typing import TYPE_CHECKING

from tidl.backends.options import BackendId, BackendOption, BackendOptions
from tidl.backends.plan.placement import Placement
from tidl.backends.settings import instruction_sets
from tidl.backends.udl.compiled import CompiledLayer, get_include
from tidl.backends.udl.interface import IUDL, UDLBundle, UDLContext
from tidl.backends.udl.tables import tabulate_layers
from tidl.formats.loading import load
from tidl.graph.calibration import Calibration, QuantizerSettings, TensorRecord
from tidl.graph.errors import TidlError, TidlWarning
from tidl.graph.network import Layer, Network
from tidl.graph.recipe import Postprocessing, Preprocessing
from tidl.graph.tensor import Tensor
from tidl.runtime.outputs import Outputs
from tidl.runtime.session import Session

# Running a model needs none of these, so each is imported when it is first used.
if TYPE_CHECKING:
    from tidl import imgutil
    from tidl.backends.udl.editing import insert_layer, replace_layer
    from tidl.backends.udl.registry import UDLRegistry
    from tidl.formats.exporting import export
    from tidl.formats.native.writer import save
    from tidl.quantization.board.importer import model_import
    from tidl.quantization.comparison import compare
    from tidl.quantization.quantizer import quantize
    from tidl.quantization.results import (
        Comparison,
        Finding,
        OutputReport,
        Remedy,
        TensorReport,
        WeightReport,
    )
    from tidl.ti.buffers import ArgInfo
    from tidl.ti.configuration import Configuration
    from tidl.ti.execution_object import ExecutionObject
    from tidl.ti.executor import Executor
    from tidl.ti.frame_processor import allocate_memory, free_memory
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
    from tidl.tools.benchmark import Benchmark, LayerTime, benchmark
    from tidl.tools.evaluation import Evaluation, evaluate
    from tidl.tools.inspection import Inspection, LayerSummary, inspect
    from tidl.tools.spans import Span, Timeline
    from tidl.tools.timeline import read_timeline, record_timeline
    from tidl.vision.predictor import Predictor
    from tidl.vision.preprocessing import preprocess
    from tidl.vision.results import Prediction
else:
    _LATER = {
        "tidl.backends.udl.editing": "insert_layer replace_layer",
        "tidl.backends.udl.registry": "UDLRegistry",
        "tidl.formats.exporting": "export",
        "tidl.formats.native.writer": "save",
        "tidl.ti.buffers": "ArgInfo",
        "tidl.ti.configuration": "Configuration",
        "tidl.ti.execution_object": "ExecutionObject",
        "tidl.ti.executor": "Executor",
        "tidl.ti.frame_processor": "allocate_memory free_memory",
        "tidl.ti.layer_output": "LayerOutput",
        "tidl.ti.pipeline": "ExecutionObjectPipeline",
        "tidl.ti.soc": "DeviceId DeviceType",
        "tidl.ti.subgraph": "free_subgraph get_preferred_batch_size init_subgraph run_subgraph",
        "tidl.ti.timestamps": "enable_time_stamps",
        "tidl.vision.predictor": "Predictor",
        "tidl.vision.preprocessing": "preprocess",
        "tidl.vision.results": "Prediction",
        "tidl.quantization.board.importer": "model_import",
        "tidl.quantization.comparison": "compare",
        "tidl.quantization.quantizer": "quantize",
        "tidl.quantization.results": (
            "Comparison Finding OutputReport Remedy TensorReport WeightReport"
        ),
        "tidl.tools.benchmark": "Benchmark LayerTime benchmark",
        "tidl.tools.evaluation": "Evaluation evaluate",
        "tidl.tools.inspection": "Inspection LayerSummary inspect",
        "tidl.tools.spans": "Span Timeline",
        "tidl.tools.timeline": "read_timeline record_timeline",
    }

    def __getattr__(name):
        if name == "imgutil":
            return import_module("tidl.imgutil")
        for module, names in _LATER.items():
            if name in names.split():
                return globals().setdefault(name, getattr(import_module(module), name))
        raise AttributeError(f"module 'tidl' has no attribute {name!r}")

    def __dir__():
        return [*__all__, "__version__"]


__version__ = "0.2.0"

__all__ = [
    "IUDL",
    "ArgInfo",
    "BackendId",
    "BackendOption",
    "BackendOptions",
    "Benchmark",
    "Calibration",
    "Comparison",
    "CompiledLayer",
    "Configuration",
    "DeviceId",
    "DeviceType",
    "Evaluation",
    "ExecutionObject",
    "ExecutionObjectPipeline",
    "Executor",
    "Finding",
    "Inspection",
    "Layer",
    "LayerOutput",
    "LayerSummary",
    "LayerTime",
    "Network",
    "OutputReport",
    "Outputs",
    "Placement",
    "Postprocessing",
    "Prediction",
    "Predictor",
    "Preprocessing",
    "QuantizerSettings",
    "Remedy",
    "Session",
    "Span",
    "Tensor",
    "TensorRecord",
    "TensorReport",
    "TidlError",
    "TidlWarning",
    "Timeline",
    "UDLBundle",
    "UDLContext",
    "UDLRegistry",
    "WeightReport",
    "allocate_memory",
    "benchmark",
    "compare",
    "enable_time_stamps",
    "evaluate",
    "export",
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
    "model_import",
    "preprocess",
    "quantize",
    "read_timeline",
    "record_timeline",
    "replace_layer",
    "run_subgraph",
    "save",
    "tabulate_layers",
]
