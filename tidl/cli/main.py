"""The `tidl` command: finds the subcommand, and reports its errors and warnings."""

import io
import sys
import warnings
from collections.abc import Callable, Sequence
from importlib import import_module
from typing import Any

import typer

import tidl
from tidl.cli.flags import flag, with_groups_spread
from tidl.cli.terminal import report
from tidl.graph.errors import TidlError, TidlWarning, allocating
from tidl.vision.extras import optional_imports

# Each module has a function `command`, and is imported only when it is asked for.
COMMANDS = {
    "run": ("run", "Run a model on photos, video, a camera or arrays."),
    "import": ("import_model", "Quantize a model and save it as one .tidl file."),
    "export": ("export", "Write a model as QDQ ONNX or full-integer TFLite."),
    "demo": ("demo", "Classify drawn digits through an EVE+DSP pipeline."),
    "inspect": ("inspect", "List a model's layers, or draw its graph."),
    "compare": ("compare", "Find where quantization costs accuracy, and what would help."),
    "eval": ("evaluate", "Measure top-1, mAP or mIoU on labelled data, or agreement."),
    "bench": ("bench", "Measure latency, throughput and each layer's time."),
    "timeline": ("timeline", "Chart frames across devices and stages."),
}


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command line, by default the process's own, and return its exit status."""
    words = list(sys.argv[1:] if arguments is None else arguments)
    # Given None on Windows, typer expands wildcards, as the shells there do not.
    given = None if arguments is None else words
    return reporting_problems(lambda: _application(words)(given, prog_name="tidl"))


def reporting_problems(action: Callable[[], object]) -> int:
    """The action's exit status. Each warning or refusal is one message, without a traceback."""
    shown: set[str] = set()

    def show_once(message: Warning | str, *_: Any, **__: Any) -> None:
        if str(message) not in shown:
            shown.add(str(message))
            report("warning", message)

    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    with warnings.catch_warnings():
        warnings.simplefilter("always", TidlWarning)
        warnings.showwarning = show_once
        try:
            with optional_imports(), allocating("this command"):
                action()
        except (TidlError, OSError) as error:
            report("error", error)
            return 1
        except SystemExit as stop:
            return int(stop.code or 0)
    return 0


def _application(words: Sequence[str]) -> typer.Typer:
    application = typer.Typer(
        add_completion=False,
        no_args_is_help=True,
        pretty_exceptions_enable=False,
        rich_markup_mode="markdown",
        context_settings={"help_option_names": ["-h", "--help"]},
    )
    application.callback()(_overview)
    chosen = next((word for word in words if not word.startswith("-")), None)
    for name, (module, summary) in COMMANDS.items():
        command = import_module(f"tidl.cli.{module}").command if name == chosen else lambda: None
        application.command(name, short_help=summary)(with_groups_spread(command))
    return application


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"tidl {tidl.__version__}")
        raise typer.Exit


def _overview(
    version: bool = flag(
        "--version", "Show the version.", False, callback=_print_version, is_eager=True
    ),
) -> None:
    """A fast int8 and float32 runtime for vision models, with the same bits on every CPU."""
