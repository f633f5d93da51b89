"""Makes the files of the quantized rows, and keeps them in the zoo.

Usage: python -m bench.quantized [KEY ...]

A file's folder is named by a digest of the code and the data that make it, so none is ever stale.
"""

from __future__ import annotations

import ast
import hashlib
import logging
import re
import sys
from collections.abc import Callable, Iterable
from functools import cache
from importlib.metadata import version
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import tidl
from bench import quantizers
from bench.models import DETECTORS, QUANTIZED_MODELS, Model
from bench.tasks import CALIBRATION, TASKS, Classifier
from bench.zoo import ZOO, about
from tidl.graph.tensor import Array

# With the modules that they import. Kernels are left out, since all of them give the same bits.
_QUANTIZER = ("quantization", "graph/**", "formats/onnx/**", "formats/native/**")
# For random weights. The peers check nothing, so their ranges do not change their speed.
_OUR_PHOTOS, _PEERS_PHOTOS = 40, 8


def frames(model: Model, photos: Iterable[Path]) -> list[Array]:
    return list(TASKS.get(model.title, Classifier(model.path)).frames(photos))


def tidl_file(model: Model, is_unchecked: bool = False) -> Path:
    """By `tidl.quantize` with its defaults, or else with `min_agreement=0`."""

    def make(calibration: list[Array], target: Path) -> None:
        settings: dict[str, Any] = {"min_agreement": 0} if is_unchecked else {}
        tidl.save(tidl.quantize(tidl.load(model.path), calibration, **settings), target)

    name = "unchecked.tidl" if is_unchecked else "default.tidl"
    return _kept(model, name, _tidl_code(), make, _OUR_PHOTOS)


def peer_files(model: Model) -> dict[str, Path]:
    """By the names of their forms."""
    is_detector = model.group == DETECTORS
    versions = map(version, ("onnxruntime", "nncf", "openvino"))
    code = " ".join([_code([Path(quantizers.__file__)]), *versions, tidl.instruction_sets()[0]])

    def make(calibration: list[Array], target: Path) -> None:
        if target.suffix == ".onnx":
            quantizers.with_onnxruntime(model.path, calibration, target, is_detector)
        else:
            quantizers.with_nncf(model.path, calibration, target, target.stem, is_detector)

    names = {"onnxruntime's QDQ file": "int8.onnx"}
    names |= {f"NNCF's {name} preset": f"{name}.xml" for name in quantizers.NNCF_PRESETS}
    return {form: _kept(model, name, code, make, _PEERS_PHOTOS) for form, name in names.items()}


def _kept(
    model: Model,
    name: str,
    code: str,
    make: Callable[[list[Array], Path], None],
    untrained_photos: int,
) -> Path:
    is_untrained = model.path.parent == ZOO and about(model.path)["weights"] == "random"
    photos = CALIBRATION[:untrained_photos] if is_untrained else CALIBRATION
    digest = hashlib.sha256(code.encode() + frames(model, photos[:1])[0].tobytes())
    for path in (*sorted(model.path.parent.glob(f"{model.path.name}*")), *photos):
        digest.update(path.read_bytes())
    folder = ZOO / "quantized" / f"{model.path.stem}.{name}.{digest.hexdigest()[:16]}"
    if not folder.exists():
        folder.parent.mkdir(exist_ok=True)
        with TemporaryDirectory(dir=folder.parent) as scratch:
            (unfinished := Path(scratch, "files")).mkdir()
            make(frames(model, photos), unfinished / name)
            unfinished.rename(folder)
    return folder / name


@cache
def _tidl_code() -> str:
    package = Path(tidl.__file__).parent
    paths = {path for part in _QUANTIZER for path in package.glob(f"{part}/*.py")}
    text = "".join(path.read_text(encoding="utf-8") for path in paths)
    names = re.findall(r"^ *from tidl\.(\S+) import", text, re.MULTILINE)
    imported = {package / f"{name.replace('.', '/')}.py" for name in names}
    return _code(sorted(paths | set(filter(Path.exists, imported))))


def _code(paths: Iterable[Path]) -> str:
    """Without comments and docstrings, which change no file."""
    trees = [ast.parse(path.read_bytes()) for path in paths]
    for node in (node for tree in trees for node in ast.walk(tree)):
        if isinstance(node, ast.Module | ast.ClassDef | ast.FunctionDef):
            node.body = [line for line in node.body if not _is_docstring(line)]
    return "".join(map(ast.dump, trees))


def _is_docstring(line: ast.stmt) -> bool:
    return isinstance(line, ast.Expr) and isinstance(line.value, ast.Constant)


def main(*keys: str) -> None:
    logging.disable(logging.WARNING)
    for model in map(QUANTIZED_MODELS.__getitem__, keys or QUANTIZED_MODELS):
        ours = [tidl_file(model, is_unchecked) for is_unchecked in model.rows.values()]
        print(*ours, *peer_files(model).values(), sep="\n", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
