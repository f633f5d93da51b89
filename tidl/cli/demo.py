"""`tidl demo`: drawn digits through an EVE+DSP pipeline, by TI's API."""

import json

from tidl.cli.arguments import BackendFlags, Json
from tidl.cli.flags import flag
from tidl.demo.classifying import classify
from tidl.demo.drawing import as_text, draw_digits
from tidl.quantization.progress import progress_bar

_MOST_DRAWINGS = 1000
_SHOWN_DIGITS = 5


def command(
    backend: BackendFlags,
    frames: int = flag("--frames", "How many to stream.", 10_000, min=1, max=10**8),
    as_json: Json = False,
) -> None:
    """Draw digits, and classify them with a small TI network on an emulated EVE and DSP."""
    drawings, digits = draw_digits(min(frames, _MOST_DRAWINGS))
    with progress_bar("Classifying", frames) as advance:
        answers, figures = classify(drawings, digits, frames, backend.options(), advance)
    text = (
        f"{as_text(drawings[:_SHOWN_DIGITS], answers[:_SHOWN_DIGITS])}\n\n"
        f"Streamed {frames:,} frames ({len(drawings):,} drawn digits) "
        f"through {figures['devices']}\n"
        f"Accuracy         {figures['accuracy']:.1%}\n"
        f"Speed            {figures['frames_per_second']:,.0f} frames/s\n"
        f"Instruction set  {figures['instruction_set']}"
    )
    print(json.dumps(figures) if as_json else text)
