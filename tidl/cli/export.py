"""`tidl export`: any model as QDQ ONNX or full-integer TFLite."""

from pathlib import Path

from tidl.cli.arguments import LabelsFile, Model, ModelFlags, RecipeFlags, ResultFlags
from tidl.cli.flags import flag
from tidl.cli.import_model import described_model, description
from tidl.formats.exporting import export
from tidl.formats.loading import load
from tidl.graph.text import printable
from tidl.vision.sources import Sources


def command(
    *,
    model: Model,
    output: Path = flag("--output -o FILE", "The file to write: .onnx or .tflite.", ...),
    loading: ModelFlags,
    recipe: RecipeFlags,
    results: ResultFlags,
    labels_file: LabelsFile = None,
) -> None:
    """Write a model for another runtime. To quantize it first, use `tidl import --portable`."""
    network = described_model(loading.load(model), results, labels_file)
    export(Sources((), network, recipe.choices()).network, output)
    print(printable(description(load(output), output)))
