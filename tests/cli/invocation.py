"""Runs a command line in this process."""

import io
import json
from contextlib import redirect_stderr, redirect_stdout
from typing import NamedTuple

from tidl.cli.main import main


class Outcome(NamedTuple):
    status: int
    out: str
    err: str


def invoke(*words):
    with redirect_stdout(io.StringIO()) as out, redirect_stderr(io.StringIO()) as err:
        status = main([str(word) for word in words])
    return Outcome(status, out.getvalue(), err.getvalue())


def records(*words):
    """What `tidl run --json` prints, when it succeeds."""
    outcome = invoke("run", *words, "--json")
    assert outcome.status == 0, outcome.err
    return [json.loads(line) for line in outcome.out.splitlines()]


def refusal(*words):
    """The one-line error of a command that fails."""
    outcome = invoke(*words)
    lines = [line for line in outcome.err.splitlines() if not line.startswith("warning: ")]
    assert (outcome.status, outcome.out, len(lines)) == (1, "", 1), outcome
    assert lines[0].startswith("error: ")
    return lines[0]
