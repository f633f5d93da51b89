"""Errors and warnings must cross between processes, or a pool waits for ever."""

import pickle
import pkgutil
from importlib import import_module
from pathlib import Path

import tidl
from tidl.formats.ti.key_values import BadLine


def descendants(kind):
    return {kind}.union(*map(descendants, kind.__subclasses__()))


def test_every_error_and_warning_survives_pickling():
    for module in pkgutil.walk_packages(tidl.__path__, "tidl."):
        if module.name.startswith(("tidl.formats", "tidl.ti", "tidl.quantization")):
            import_module(module.name)
    kinds = descendants(tidl.TidlError) | descendants(tidl.TidlWarning)
    assert len(kinds) >= 4
    for kind in kinds:
        error = kind(Path("a.txt"), 3, "line", "cause") if kind is BadLine else kind("problem")
        error.add_note("a note")
        copy = pickle.loads(pickle.dumps(error))
        assert (type(copy), str(copy), vars(copy)) == (kind, str(error), vars(error))
