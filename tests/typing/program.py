"""A user's annotated program. It is only type-checked, by test_programs.py.

Each `type: ignore` marks a mistake that must be caught: strict mypy reports one that is unused.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, assert_type

import numpy as np
from numpy.typing import NDArray

import tidl
from tidl.imgutil import preprocess_image

Array = NDArray[Any]
Shapes = Sequence[tuple[int, ...]]


def loading(path: Path) -> tidl.Network:
    def same_shapes(shapes: Shapes, blob: bytes) -> Shapes:
        return shapes

    network = tidl.load(
        path, input_shapes={"x": (1, 3, 8, 8)}, outputs=["y"], udl_shapes={"Swish": same_shapes}
    )
    layer: tidl.Layer = network.layers[0]
    tensor: tidl.Tensor = network.tensors[layer.outputs[0]]
    assert_type((layer.kind, layer.index), tuple[str, int | None])
    assert_type((tensor.shape, tensor.scale), tuple[tuple[int, ...], float | None])
    assert_type(tensor.dequantize(tensor.quantize([0.5])), Array)
    recipe = tidl.Preprocessing(fit="crop", mean=[104, 117, 123], scale=1 / 255)
    assert_type(recipe.scale, tuple[float, ...])
    tidl.Preprocessing(scale="1/255")  # type: ignore[arg-type]
    return replace(network, labels=("cat", "dog"), preprocessing=recipe)


def quantizing(network: tidl.Network, frames: list[NDArray[np.float32]]) -> None:
    small = tidl.quantize(network, frames, ranges="minmax", keep_float=["head"])
    tidl.save(small, Path("int8.tidl"), labels=["cat", "dog"])
    tidl.export(small, "int8.tflite")
    assert_type(tidl.model_import(Path("import.txt"), numParamBits=8), tidl.Network)
    calibration: tidl.Calibration | None = small.calibration
    if calibration:
        assert_type(calibration.settings, tidl.QuantizerSettings)
        assert_type(calibration.tensors[0], tidl.TensorRecord)
    report: tidl.Comparison = tidl.compare(network, small, frames, progress=[0].append)
    assert_type(report.tensors[0], tidl.TensorReport)
    assert_type(report.weights[0], tidl.WeightReport)
    assert_type(report.outputs[0], tidl.OutputReport)
    assert_type(report.findings[0], tidl.Finding)
    assert_type(report.advice, tidl.Remedy | None)


def running(network: tidl.Network, frame: NDArray[np.uint8]) -> Iterator[tidl.Outputs]:
    group = tidl.BackendOptions(tidl.BackendId("CpuAcc"))
    group.AddOption(tidl.BackendOption("NumberOfThreads", 2))
    tidl.Session(network, options=[group], backends=["CpuAcc"]).close()
    tidl.Session("model.onnx")  # type: ignore[arg-type]
    options = {"CpuAcc": {"FastMathEnabled": True, "InstructionSet": tidl.instruction_sets()[0]}}
    with tidl.Session(network, threads=1, options=options) as session:
        assert_type(session.placement[0], tidl.Placement)
        outputs = session.run({"image": frame})
        assert_type((outputs["boxes"], outputs[0]), tuple[Array, Array])
        assert_type((outputs[1:], outputs.names), tuple[tuple[Array, ...], tuple[str, ...]])
        outputs[0.5]  # type: ignore[call-overload]
        plain: tuple[Array, ...] = session.run((frame, frame), out=outputs)
        (scores,) = session.run(tidl.preprocess("photo.jpg", network), out={"y": plain[0]})
        assert_type(scores, Array)
        yield from session.stream({"image": frame} for _ in range(9))


async def predicting(path: Path, frame: NDArray[np.uint8]) -> list[tidl.Prediction]:
    recipe = tidl.Postprocessing(head="yolov8", keypoints=17)
    with tidl.Predictor(path, postprocessing=recipe, labels=["a"], std=255, threads=1) as model:
        assert_type(model(frame, order="RGB").boxes, Array | None)
        assert_type(model(b"").labels, tuple[str | None, ...])
        model(3)  # type: ignore[arg-type]
        return [await model.submit(path), *model.stream([frame], newest=True)]


def measuring(network: tidl.Network, frames: Array, classes: list[int]) -> None:
    inspection: tidl.Inspection = tidl.inspect(network, groups={3: 2})
    assert_type(inspection.layers[0], tidl.LayerSummary)
    timing: tidl.Benchmark = tidl.benchmark(network, {"image": frames[0]}, seconds=1)
    assert_type(timing.layers[0], tidl.LayerTime)
    accuracy: tidl.Evaluation = tidl.evaluate(network, (frames, classes), progress=print)
    assert_type((accuracy.top1, accuracy.unreadable), tuple[float, tuple[Path, ...]])
    timeline: tidl.Timeline = tidl.record_timeline(network, options={"EVE": {"SveEnabled": False}})
    timeline.save_trace("trace.json")
    assert_type(tidl.read_timeline("timestamp.log").spans[0], tidl.Span)
    tidl.quantise(network, frames)  # type: ignore[attr-defined]


class Doubling(tidl.IUDL):
    def setup(self, cookie: object, in_dims: Shapes, out_dims: Shapes) -> bool:
        return in_dims == out_dims

    def execute(self, cookie: object, inputs: Sequence[Array], outputs: Sequence[Array]) -> bool:
        np.multiply(inputs[0], 2, out=outputs[0])
        return True

    def close(self, cookie: object) -> None:
        pass


def extending(network: tidl.Network) -> tidl.Session:
    registry = tidl.UDLRegistry()
    registry.register("Doubling")(Doubling)
    registry.register_compiled("Swish", Path(tidl.get_include(), "swish.so"), "swish")

    @registry.register("Negative", pointwise=True)
    def negative(x: Array) -> Array:
        return -x

    def create(cookie: object, context: tidl.UDLContext) -> tidl.IUDL | None:
        return tidl.CompiledLayer("swish.so", "swish", context) if context.getBlob() else None

    network = tidl.replace_layer(tidl.insert_layer(network, "relu", "Negative"), 2, "Swish")
    return tidl.Session(tidl.tabulate_layers(network, registry), udl=tidl.UDLBundle(create))


def as_on_a_board(network: tidl.Network, image: Array) -> list[tidl.LayerOutput]:
    configuration = tidl.Configuration(network=network, layer_index_to_layer_group_id={3: 2})
    tidl.enable_time_stamps(Path("timestamp.log"))
    with tidl.Executor(tidl.DeviceType.EVE, {tidl.DeviceId.ID0}, configuration) as executor:
        eo: tidl.ExecutionObject = executor[0]
        pipeline = tidl.ExecutionObjectPipeline([eo])
        tidl.allocate_memory([eo, pipeline])
        pipeline.set_input_output_buffer(tidl.ArgInfo(bytearray(9)), eo.get_output_buffer())
        preprocess_image(image, pipeline.get_input_buffer(), configuration)
        pipeline.process_frame_start_async()
        assert_type(pipeline.process_frame_wait(), bool)
        print(np.asarray(pipeline.get_output_buffer()).argmax(), bytes(eo.get_output_buffer()))
        tidl.free_memory([pipeline])
        return pipeline.get_outputs_from_all_layers()


def subgraphs(source: Array, target: Array) -> None:
    try:
        tidl.init_subgraph(1, 0)
        tidl.run_subgraph(1, 0, tidl.get_preferred_batch_size(1), 1, 1, [source], [target])
        tidl.free_subgraph(1, 0)
    except (tidl.TidlError, tidl.TidlWarning) as error:
        print(tidl.__version__, tidl.imgutil.__name__, error)
