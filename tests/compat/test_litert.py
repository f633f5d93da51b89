"""Each program runs on LiteRT's reference kernels and on their stand-in, and must see the same."""

import numpy as np
import pytest
from ai_edge_litert import interpreter as litert

import tidl
from tests import tflite_models
from tests.runtime.rigs import run_script
from tests.tflite_models import Model, schema
from tidl.compat import litert as stand_in

CLASSIFIER = tflite_models.classifier(size=32)
CONTENT, (FRAME,) = CLASSIFIER.content(), CLASSIFIER.frame()


def opened(runtime, content=CONTENT, **settings):
    reference = runtime.OpResolverType.BUILTIN_REF
    return runtime.Interpreter(None, content, experimental_op_resolver_type=reference, **settings)


def allocated(runtime, content=CONTENT, **settings):
    interpreter = opened(runtime, content, **settings)
    interpreter.allocate_tensors()
    return interpreter


def assert_same(program):
    """Their text also tells the types apart."""
    expected, found = program(litert), program(stand_in)
    np.testing.assert_equal(found, expected)
    assert repr(found) == repr(expected)


def signature(key, subgraph, inputs, outputs):
    def entries(numbers):
        return [schema.TensorMapT(name, value.number) for name, value in numbers.items()]

    return schema.SignatureDefT(entries(inputs), entries(outputs), key, subgraph)


def two_signatures():
    m = Model()
    image = m.input(1, 1, 1, 3)
    m.graph.tensors[-1].shapeSignature = [1, -1, -1, 3]
    features = m.conv(image, 3, 4)
    m.finish(features)
    m.graph = schema.SubGraphT([], [], [], [])
    m.root.subgraphs.append(m.graph)
    left, right = m.input(2, 3), m.input(2, 3)
    total = m.add("ADD", [left, right], table=tflite_models.options("Add"))
    m.root.signatureDefs = [
        signature("add", 1, {"b": left, "a": right}, {"total": total}),
        signature("encode", 0, {"image": image}, {"features": features}),
    ]
    return m.finish(total).content()


@pytest.mark.parametrize("model", [CLASSIFIER, tflite_models.detector()], ids=["scores", "boxes"])
def test_the_usual_program(model):
    (frame,) = model.frame()

    def program(runtime):
        interpreter = allocated(runtime, model.content(), num_threads=2)
        inputs, outputs = interpreter.get_input_details(), interpreter.get_output_details()
        interpreter.set_tensor(inputs[0]["index"], frame)
        interpreter.invoke()
        first = [interpreter.get_tensor(output["index"]) for output in outputs]
        interpreter.tensor(inputs[0]["index"])()[0] = frame[0, ::-1]
        interpreter.invoke()
        return inputs, outputs, first, interpreter.tensor(outputs[0]["index"])().copy()

    assert_same(program)


@pytest.mark.filterwarnings("ignore:.*preserve_all_tensors")
def test_every_tensor():
    count = len(CLASSIFIER.graph.tensors)

    def program(runtime):
        details = opened(runtime).get_tensor_details()
        interpreter = allocated(runtime, experimental_preserve_all_tensors=True)
        interpreter.set_tensor(0, FRAME)
        interpreter.invoke()
        return details, [interpreter.get_tensor(index) for index in range(count)]

    assert_same(program)


def test_resizing_a_fixed_axis_and_open_ones():
    m = Model()
    m.conv(m.input(1, 1, 1, 3), 3, 4)
    m.graph.tensors[0].shapeSignature = [1, -1, -1, 3]

    def program(runtime):
        interpreter, seen = allocated(runtime, m.content()), []
        for frame in (FRAME, FRAME[:, :7], np.concatenate([FRAME, ~FRAME])):
            interpreter.resize_tensor_input(0, frame.shape, strict=len(frame) == 1)
            interpreter.allocate_tensors()
            interpreter.set_tensor(0, frame)
            interpreter.invoke()
            (output,) = interpreter.get_output_details()
            seen += [
                interpreter.get_input_details(),
                output,
                interpreter.get_tensor(output["index"]),
            ]
        return seen

    assert_same(program)


def test_signatures():
    def program(runtime):
        interpreter = opened(runtime, two_signatures())
        add, encode = map(interpreter.get_signature_runner, ("add", "encode"))
        results = add(a=FRAME[0, 0, :2], b=FRAME[0, 1, :2]), encode(image=FRAME[:, :5])
        details = sorted(add.get_input_details().items()), encode.get_output_details()
        return interpreter.get_signature_list(), results, details

    assert_same(program)


def unallocated_after_resizing(runtime):
    interpreter = allocated(runtime)
    interpreter.resize_tensor_input(0, [2, 32, 32, 3])
    interpreter.invoke()


def unknown_operator(runtime):
    m = Model()
    m.add("Odd", [m.input(1, 4)])
    allocated(runtime, m.content()).invoke()


@pytest.mark.parametrize(
    ("mistake", "words"),
    [
        (lambda x: x.Interpreter(), "model_path"),
        (lambda x: x.Interpreter("absent.tflite"), "absent.tflite"),
        (lambda x: opened(x, b"no model at all"), "not a TFLite model"),
        (lambda x: opened(x, num_threads=0), "num_threads"),
        (lambda x: opened(x).invoke(), "allocate_tensors"),
        (lambda x: opened(x).set_tensor(0, FRAME), "allocate_tensors"),
        (lambda x: allocated(x).set_tensor(0, FRAME[0]), r"not int8 \(32, 32, 3\)"),
        (lambda x: allocated(x).set_tensor(0, FRAME / 2), "not float64"),
        (lambda x: allocated(x).get_tensor(999), "999"),
        (lambda x: opened(x).resize_tensor_input(0, [2, 32, 32, 3], strict=True), "axis 0"),
        (lambda x: opened(x, two_signatures()).get_signature_runner(), "'add', 'encode'"),
        (lambda x: opened(x, two_signatures()).get_signature_runner("add")(c=FRAME), "'c'"),
        (unallocated_after_resizing, "allocate_tensors"),
        (unknown_operator, "Odd"),
    ],
)
def test_a_mistake_raises_the_same_class(mistake, words):
    with pytest.raises((ValueError, RuntimeError)) as theirs:
        mistake(litert)
    with pytest.raises(theirs.type, match=words) as ours:
        mistake(stand_in)
    assert isinstance(ours.value, tidl.TidlError)


def test_delegates_are_refused_by_name():
    with pytest.raises(ValueError, match="libedgetpu"):
        stand_in.load_delegate("libedgetpu.so.1")
    with pytest.raises(ValueError, match="experimental_delegates"):
        opened(stand_in, experimental_delegates=[object()])


def test_install_takes_both_packages_places(tmp_path):
    script = """
        from tidl.compat import litert
        litert.install()
        import tflite_runtime.interpreter as tflite
        from ai_edge_litert.interpreter import Interpreter
        print(tflite is litert, Interpreter is litert.Interpreter)
        print(Interpreter(sys.argv[1]).get_input_details()[0]["shape"])
    """
    assert run_script(script, CLASSIFIER.write(tmp_path / "model")) == "True True\n[ 1 32 32  3]\n"
