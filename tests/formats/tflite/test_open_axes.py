"""Other sizes on the axes that a signature leaves open, against LiteRT."""

import numpy as np
import pytest

import tidl
from tests.tflite_models import Model, Reference, classifier, options

pytestmark = pytest.mark.filterwarnings("ignore::tidl.TidlWarning")

SIZES = [(1, 16, 16, 3), (2, 23, 16, 3), (3, 8, 31, 3), (1, 5, 6, 3)]


def upsampler(dtype):
    """As the converter spells a Keras decoder whose input has no size."""
    model = Model(dtype)
    image = model.input(1, 1, 1, 3, name="image")
    x = model.conv(image, 3, 4, strideH=2, strideW=2)

    def whole(kind, *inputs, table=None):
        return model.add(kind, inputs, model.tensor(dtype=np.int32), table)

    def sides(source, start, stop, **masks):
        shape = whole("SHAPE", source, table=options("Shape", outType=2))
        cut = (model.integers([at]) for at in (start, stop, 1))
        return whole("STRIDED_SLICE", shape, *cut, table=options("StridedSlice", **masks))

    batch, height, width = (sides(x, at, at + 1, shrinkAxisMask=1) for at in range(3))
    doubled = (whole("MUL", x, model.integers(2), table=options("Mul")) for x in (height, width))
    shape = whole("PACK", batch, *doubled, model.integers(4), table=options("Pack", valuesCount=4))
    weights, bias = model.parameters(x, (4, 3, 3, 4))
    table = options("TransposeConv", strideH=2, strideW=2)
    x = model.add("TRANSPOSE_CONV", [shape, weights, x, bias], table=table)
    table = options("ResizeNearestNeighbor")
    x = model.add("RESIZE_NEAREST_NEIGHBOR", [x, sides(image, 1, 3)], model.like(x), table)
    shape = whole("PACK", batch, model.integers(-1), table=options("Pack", valuesCount=2))
    model.add("RESHAPE", [x, shape], model.like(x))
    return model


@pytest.mark.parametrize("dtype", [np.int8, np.float32])
@pytest.mark.parametrize("build", [classifier, upsampler])
def test_other_sizes_agree_with_litert(tmp_path, load, build, dtype):
    model = build(dtype)
    model.graph.tensors[0].shapeSignature = [-1, -1, -1, 3]
    if build is classifier:
        model.graph.outputs = model.graph.operators[-1].inputs
    tidl.save(load(model, input_shapes={"image": (1, 4, 4, 3)}), tmp_path / "saved.tidl")
    with tidl.Session(tidl.load(tmp_path / "saved.tidl")) as session:
        for shape in SIZES:
            frame = model.random(shape)
            (expected,) = Reference(model.content(), [shape]).run([frame])
            (result,) = session.run(frame)
            assert result.shape == expected.shape
            np.testing.assert_allclose(result * 1.0, expected * 1.0, rtol=0, atol=1e-4)


def test_only_the_signature_opens_an_axis(load):
    model = classifier()
    assert not load(model).open_axes
    model.graph.tensors[0].shapeSignature = [-1, 16, 16, 3]
    with tidl.Session(load(model)) as session:
        assert session.run(model.random((5, 16, 16, 3)))[0].shape == (5, 10)
        with pytest.raises(tidl.TidlError, match=r"\(axis_0, 16, 16, 3\), not \(1, 18, 16, 3\)"):
            session.run(model.random((1, 18, 16, 3)))
