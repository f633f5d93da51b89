"""Imports point one way, and importing the package is cheap."""

import ast
import re
import subprocess
import sys
from importlib.util import resolve_name
from pathlib import Path

import pytest

import tidl

PACKAGE = Path(tidl.__file__).parent
# Each part imports only from those before it. The folders come first, then the package's own
# modules, the demo's model and the commands.
ORDER = (
    *("graph", "formats", "_core", "backends", "runtime", "vision", "ti", "quantization", "tools"),
    *("compat", "imgutil", "__init__", "demo", "cli", "__main__"),
)
ALLOWED = {part: set(ORDER[:place]) for place, part in enumerate(ORDER)}
# Stricter than the order: the core knows no layer, and no backend knows a format.
ALLOWED["_core"].clear()
ALLOWED["backends"].remove("formats")
# What the tests have beside a folder for each of the package's.
WHOLE_PRODUCT_TESTS = {"distribution", "docs", "examples", "fuzz", "release", "typing"}
PEERS = {"onnxruntime", "openvino", "ai_edge_litert"}


def imported_modules(path):
    """Also those that a function imports, or names for importlib."""
    text = path.read_text(encoding="utf-8")
    if path.suffix in (".pyx", ".pxd"):
        yield from re.findall(r"^\s*(?:from|c?import) ([\w.]+)", text, re.MULTILINE)
        return
    package = ".".join(path.relative_to(PACKAGE.parent).parent.parts)
    for node in ast.walk(ast.parse(text)):
        match node:
            case ast.Import(names=names):
                yield from (alias.name for alias in names)
            case ast.ImportFrom(module=module, names=names, level=level):
                base = resolve_name("." * level + (module or ""), package)
                yield from (f"{base}.{alias.name}" for alias in names)
            case ast.Constant(value=str(name)) if re.fullmatch(r"tidl(\.\w+){2,}", name):
                yield name


def part_of(module):
    top, part, *_ = [*module.split("."), ""]
    if top != "tidl":
        return top if top in PEERS else None
    return part if part in ALLOWED else "__init__"


def sources_of(part):
    paths = [PACKAGE / f"{part}.py", *(PACKAGE / part).rglob("*")]
    return [path for path in paths if path.suffix in (".py", ".pyx", ".pxd") and path.exists()]


def test_every_part_has_its_place():
    found = {path.relative_to(PACKAGE).parts[0] for path in PACKAGE.rglob("*.py")}
    assert {name.removesuffix(".py") for name in found} == set(ORDER)


@pytest.mark.parametrize("part", ORDER)
def test_imports_point_down(part):
    wrong = [
        f"{path.relative_to(PACKAGE)} imports {module}"
        for path in sources_of(part)
        for module in imported_modules(path)
        if part_of(module) not in {None, part, *ALLOWED[part]}
    ]
    assert not wrong


def packages_imported_by(*parts):
    paths = (path for part in parts for path in sources_of(part))
    return {module.partition(".")[0] for path in paths for module in imported_modules(path)}


def test_only_the_commands_have_flags_and_they_compute_nothing():
    assert packages_imported_by("cli") - sys.stdlib_module_names == {"tidl", "typer"}
    assert "typer" not in packages_imported_by(*set(ORDER) - {"cli"})


def folders_of(root, pattern):
    return {path.parent.relative_to(root) for path in root.rglob(pattern)} - {Path()}


def test_the_tests_mirror_the_folders():
    folders, tested = folders_of(PACKAGE, "*.py"), folders_of(Path(__file__).parent, "test_*.py")
    assert {x for x in tested if x.parts[0] not in WHOLE_PRODUCT_TESTS} - folders == set()
    assert {x.parts[0] for x in folders} - {x.parts[0] for x in tested} == set()


def test_the_public_names_need_only_numpy():
    script = (
        "import sys; before = set(sys.modules); from tidl import *; "
        "print(*(name for name, module in sys.modules.items() "
        "if name not in before and getattr(module, '__file__', None)))"
    )
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    packages = {name.partition(".")[0] for name in loaded} - sys.stdlib_module_names
    assert {name for name in packages if not name.startswith("_sysconfig")} == {"numpy", "tidl"}
    assert "tidl._core.exec.workspace" in loaded
