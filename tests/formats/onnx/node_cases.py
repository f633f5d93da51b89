"""Runs onnx's own node cases, and writes the table in docs/operators.md.

`python -m tests.formats.onnx.node_cases` rewrites that table.
"""

import tempfile
import warnings
from collections import Counter, defaultdict
from pathlib import Path

import numpy as np
import onnx
from onnx import numpy_helper

import tidl
from tidl.formats.onnx.operators import CONVERTERS
from tidl.graph.evaluate import evaluate

PAGE = Path(__file__).resolve().parents[3] / "docs" / "operators.md"
START, END = "<!-- onnx counts -->\n", "<!-- end of onnx counts -->\n"

# The inputs that stay inputs. The rest are weights and shapes, and become initializers.
DATA_INPUTS = {
    **dict.fromkeys(["Concat", "Max", "Mean", "Min", "Sum", "Where"], range(99)),
    **dict.fromkeys(["Add", "And", "Div", "Mod", "Mul", "Or", "Pow", "Sub", "Xor"], (0, 1)),
    **dict.fromkeys(["Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual"], (0, 1)),
    **dict.fromkeys(["Gather", "GatherElements", "GatherND", "MatMul"], (0, 1)),
    "NonMaxSuppression": (0, 1),
    **dict.fromkeys(["ScatterElements", "ScatterND"], (0, 2)),
    **dict.fromkeys(["ConstantOfShape", "If", "Range"], ()),
}


def collect():
    from onnx.backend.test.case.node import collect_testcases

    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return collect_testcases(None)


def operator_of(case):
    nodes = case.model.graph.node
    return nodes[0].op_type if len(nodes) == 1 and "_expanded" not in case.name else None


def frozen(case):
    """The case's model with its weights and shapes as initializers, and its other inputs."""
    model = onnx.ModelProto()
    model.CopyFrom(case.model)
    graph, feeds = model.graph, []
    data = DATA_INPUTS.get(operator_of(case), (0,))
    for position, (declared, value) in enumerate(zip(graph.input, case.data_sets[0][0])):  # noqa: B905
        if position in data or not isinstance(value, np.ndarray | np.generic | onnx.TensorProto):
            feeds.append(as_array(value))
        else:
            graph.initializer.append(numpy_helper.from_array(as_array(value), declared.name))
    if not feeds:
        graph.input.append(
            onnx.helper.make_tensor_value_info("unused", onnx.TensorProto.FLOAT, [1])
        )
        feeds.append(np.zeros(1, np.float32))
    return model, feeds


def as_array(value):
    if isinstance(value, onnx.TensorProto):
        return numpy_helper.to_array(value)
    return np.asarray(value) if isinstance(value, np.generic) else value


def without_padding(operator, result):
    if operator == "NonMaxSuppression":
        return result[result[:, 0] != -1]
    return result[:, result[0] != -1] if operator == "NonZero" else result


def verdict(case, folder):
    """ "passes", "refused" or "wrong"."""
    model, feeds = frozen(case)
    path = folder / "case.onnx"
    path.write_bytes(model.SerializeToString())
    try:
        results = evaluate(tidl.load(path), feeds)
    except tidl.TidlError:
        return "refused"
    for result, expected in zip(results, map(as_array, case.data_sets[0][1]), strict=True):
        result = without_padding(operator_of(case), result)
        if (result.shape, result.dtype) != (expected.shape, expected.dtype):
            return "wrong"
        if result.dtype.kind != "f":
            agrees = np.array_equal(result, expected)
        else:
            # The expected values of float16 are rounded after every node, and tidl's only once.
            share = max(case.rtol, 2 * float(np.finfo(result.dtype).eps))
            agrees = np.allclose(result, expected, share, max(case.atol, 1e-6), equal_nan=True)
        if not agrees:
            return "wrong"
    return "passes"


def table(cases, verdicts):
    counts = defaultdict(Counter)
    known = {name for domain, name in CONVERTERS if not domain} | {"If"}
    for case in cases:
        operator = operator_of(case)
        row = operator if operator in known else "Other operators" if operator else "Several nodes"
        counts[row][verdicts[case.name]] += 1
        counts["**All**"][verdicts[case.name]] += 1
    rows = [*sorted(known), "Other operators", "Several nodes", "**All**"]
    lines = [f"| {row} | {counts[row]['passes']} | {counts[row]['refused']} |\n" for row in rows]
    header = f"| Operator (onnx {onnx.__version__}) | Pass | Refused |\n|---|--:|--:|\n"
    return header + "".join(lines)


def documented_table():
    return PAGE.read_text().split(START)[1].split(END)[0]


if __name__ == "__main__":
    all_cases = collect()
    with tempfile.TemporaryDirectory() as scratch:
        found = {case.name: verdict(case, Path(scratch)) for case in all_cases}
    before, after = PAGE.read_text().split(START)[0], PAGE.read_text().split(END)[1]
    PAGE.write_text(before + START + table(all_cases, found) + END + after)
