"""The detection tail, and custom operators as user-defined layers."""

import struct

import numpy as np
import pytest
from ai_edge_litert.interpreter import Interpreter

import tidl
from tests.tflite_models import Model, Reference


def on_xnnpack(model, frame):
    """Only LiteRT's default kernels have MediaPipe's operators."""
    peer = Interpreter(model_content=model.content())
    peer.allocate_tensors()
    peer.set_tensor(peer.get_input_details()[0]["index"], frame)
    peer.invoke()
    return peer.get_tensor(peer.get_output_details()[0]["index"])


@pytest.mark.parametrize(
    ("padding", "kernel", "strides", "size"),
    [(1, (2, 2), (2, 2), (10, 12)), (1, (3, 4), (1, 2), (5, 12)), (2, (3, 2), (2, 2), (11, 12))],
)
def test_mediapipes_transposed_convolution(load, padding, kernel, strides, size):
    model = Model(np.float32)
    constants = [model.constant(model.random(shape)) for shape in ((2, *kernel, 3), (2,))]
    inputs, blob = (
        [model.input(1, 5, 6, 3), *constants],
        struct.pack("<3i", padding, *strides[::-1]),
    )
    model.finish(
        model.add("Convolution2DTransposeBias", inputs, model.tensor((1, *size, 2)), blob=blob)
    )
    (frame,) = model.frame()
    with tidl.Session(load(model), backends=["CpuAcc"]) as session:
        expected = on_xnnpack(model, frame)
        np.testing.assert_allclose(session.run(frame)[0], expected, atol=1e-4, strict=True)


def pooled_and_unpooled(shape, window, padding):
    model, (down, across) = Model(np.float32), window
    blob = struct.pack("<10i", padding, across, down, across, down, *[0] * 5)
    small = (shape[0], -(-shape[1] // down), -(-shape[2] // across), shape[3])
    pooled = [model.tensor(small), model.tensor(small)]
    values, indices = model.add("MaxPoolingWithArgmax2D", [model.input(*shape)], pooled, blob=blob)
    values = model.add("NEG", [values], model.tensor(small))
    large = model.tensor((shape[0], small[1] * down, small[2] * across, shape[3]))
    model.add("MaxUnpooling2D", [values, indices], large, blob=struct.pack("<i", 2) + blob[4:])
    return model, pooled


@pytest.mark.parametrize(
    ("shape", "window", "padding"),
    [((2, 4, 6, 3), (2, 2), 2), ((1, 6, 4, 5), (3, 2), 1), ((1, 5, 8, 2), (2, 3), 1)],
)
def test_mediapipes_pooling_and_unpooling(load, run_everywhere, shape, window, padding):
    model, _ = pooled_and_unpooled(shape, window, padding)
    (frame,) = model.frame()
    (result,) = run_everywhere(load(model), [frame])[0]
    np.testing.assert_array_equal(result, on_xnnpack(model, frame), strict=True)


def test_mediapipes_indices_count_rows_first(load, run_everywhere):
    model, pooled = pooled_and_unpooled((1, 2, 4, 1), (2, 2), 2)
    frame = np.float32([[1, 5, 0, 0], [2, 5, 7, 0]]).reshape(1, 2, 4, 1)
    values, indices = run_everywhere(load(model.finish(*pooled)), [frame])[0]
    assert (values.ravel().tolist(), indices.astype(int).ravel().tolist()) == ([5, 7], [1, 2])


def detection(dtype=np.float32, columns=5, **settings):
    model = Model(dtype)
    scores = model.input(1, 60, columns, scale=1 / 256, zero_point=0)
    model.detections(model.input(1, 60, 4), scores, 60, 4, **settings)
    return model


@pytest.mark.parametrize("dtype", [np.float32, np.uint8])
@pytest.mark.parametrize("columns", [4, 5])
@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"max_detections": 50, "nms_score_threshold": 0.8, "nms_iou_threshold": 0.1},
        {"max_classes_per_detection": 3},
        {"nms_score_threshold": 99.0, "_output_quantized": True},
        {"use_regular_nms": True, "detections_per_class": 2, "max_detections": 10},
        {"use_regular_nms": True, "max_detections": 20},
    ],
)
def test_detections_are_litert_s(load, run_everywhere, dtype, columns, settings):
    model = detection(dtype, columns, **settings)
    frame = model.frame()
    ours, theirs = run_everywhere(load(model), frame)[0], Reference(model.content()).run(frame)
    assert [array.shape for array in ours] == [array.shape for array in theirs]
    assert ours[3] == theirs[3]
    # LiteRT leaves the unused rows as it found them.
    rows = int(theirs[3][0]) * settings.get("max_classes_per_detection", 1)
    for mine, expected in zip(ours[:3], theirs, strict=False):
        np.testing.assert_allclose(mine[0, :rows], expected[0, :rows], atol=1e-6)
        assert not mine[0, rows:].any()


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"soft_nms_sigma": 0.5}, "does not know .'soft_nms_sigma"),
        ({"num_classes": 9}, "in 9 classes"),
        ({"nms_iou_threshold": 0.0}, "overlap threshold"),
    ],
)
def test_bad_detection_options_are_refused(load, settings, message):
    with pytest.raises(tidl.TidlError, match=message):
        load(detection(**settings))


def custom(recorded_shape):
    model = Model(np.float32)
    inputs = [model.input(2, 3), model.constant(np.float32([1, 2, 3]))]
    model.add("RELU", [model.add("RowSums", inputs, model.tensor(recorded_shape), blob=b"\0\7")])
    return model


def test_a_custom_operator_runs_as_a_user_defined_layer(load):
    class RowSums(tidl.IUDL):
        def setup(self, cookie, in_dims, out_dims):
            return True

        def execute(self, cookie, inputs, outputs):
            outputs[0][...] = inputs[0] @ inputs[1]
            return True

        def close(self, cookie):
            pass

    def create(cookie, context):
        assert (context.getType(), context.getBlob()) == ("RowSums", b"\0\7")
        return RowSums()

    with tidl.Session(load(custom((2,))), udl=tidl.UDLBundle(create)) as session:
        assert session.run(np.float32([[1, 1, 1], [0, -1, 0]]))[0].tolist() == [6, 0]


def test_shapes_that_the_file_lacks_come_from_a_function(load):
    with pytest.raises(tidl.TidlError, match=r"pass udl_shapes=\{'RowSums': function\}"):
        load(custom(()))
    shapes = {"RowSums": lambda shapes, blob: [(shapes[0][0], shapes[1][0], blob[1])]}
    assert load(custom(()), udl_shapes=shapes).outputs[0].shape == (2, 3, 7)
    with pytest.raises(tidl.TidlError, match="must return a list of 1 shapes"):
        load(custom(()), udl_shapes={"RowSums": lambda shapes, blob: shapes})
    with pytest.raises(tidl.TidlError, match="udl_shapes") as refusal:
        load(custom(()), udl_shapes={"RowSums": lambda shapes, blob: 1 / 0})
    assert isinstance(refusal.value.__cause__, ZeroDivisionError)
