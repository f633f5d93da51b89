"""`tidl_model_import`: in the place of TI's import tool, with its configuration."""

from collections.abc import Sequence
from pathlib import Path

import typer

from tidl.cli.main import reporting_problems
from tidl.cli.viewer import layer_table
from tidl.quantization.board.importer import model_import


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command line, by default the process's own, and return its exit status."""
    application = typer.Typer(add_completion=False, pretty_exceptions_enable=False)
    application.command(context_settings={"help_option_names": ["-h", "--help"]})(_import)
    return reporting_problems(lambda: application(arguments, prog_name="tidl_model_import"))


def _import(
    file: Path = typer.Argument(help="An import configuration, with TI's keys."),
) -> None:
    """Quantize a float ONNX or TFLite model for a TI board, and write the two binaries."""
    network = model_import(file)
    assert network.board is not None
    print(layer_table(network.board.layers))
    for side, tensors in (("Input", network.inputs), ("Output", network.outputs)):
        for tensor in tensors:
            step = f", in steps of {tensor.scale:.6g}" if tensor.scale else ""
            print(f"{side} {tensor.name}: {tensor.dtype} {tensor.shape}{step}")
