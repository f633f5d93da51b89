"""Damaged files of older versions of the .tidl format."""

from pathlib import Path

import tidl
from tests.fuzz import mutations
from tests.fuzz.cases import run_network

_MOST_BYTES = 15_000
# Running costs several times as much as loading, and the "native" reader's cases all run.
_RUN_SHARE = 0.1


def prepare(folder):
    released = sorted((Path(__file__).parents[2] / "release").glob("version_*/*.tidl"))
    return [path.read_bytes() for path in released if path.stat().st_size < _MOST_BYTES]


def run(rng, prepared, folder):
    network = tidl.load(*mutations.native(rng, rng.choice(prepared), folder))
    return run_network(network, rng.getrandbits(32)) if rng.random() < _RUN_SHARE else None
