"""The `tflite` package's generated classes, each loaded when it is first wanted.

`import tflite` loads nearly 200 modules, which takes longer than reading a small model.
"""

from __future__ import annotations

import builtins
from functools import cache
from importlib.util import find_spec, module_from_spec, spec_from_file_location
from pathlib import Path
from types import ModuleType
from typing import Any


@cache
def module_of(name: str) -> ModuleType:
    package = find_spec("tflite")
    if package is None or package.origin is None:
        raise ModuleNotFoundError("No module named 'tflite'", name="tflite")
    spec = spec_from_file_location(f"tflite.{name}", Path(package.origin).with_name(f"{name}.py"))
    assert spec and spec.loader
    module = module_from_spec(spec)
    # Its accessors import their neighbours, which would load the whole package after all.
    vars(module)["__builtins__"] = vars(builtins) | {"__import__": _import}
    spec.loader.exec_module(module)
    return module


def generated(name: str) -> Any:
    return getattr(module_of(name), name)


def _import(name: str, *arguments: Any) -> ModuleType:
    package, _, rest = name.partition(".")
    return module_of(rest) if package == "tflite" else __import__(name, *arguments)
