"""Only platform.h reaches the operating system, and no two extensions hold the same state."""

import re
import subprocess
from collections import defaultdict
from pathlib import Path

import pytest

import tidl
from tests.systems import needs

pytestmark = needs("ELF symbol tables")
CORE = Path(tidl.__file__).parent / "_core"
# These only compute, and alike on every system.
STANDARD = ("assert", "float", "limits", "math", "stdbool", "stddef", "stdint", "string")
OTHERS = ("Python", "immintrin", "arm_neon", "tidl_udl")
ALLOWED_HEADERS = {f"{name}.h" for name in (*STANDARD, *OTHERS)}
ALLOWED_CIMPORTS = rf"(cython|tidl|cpython(?!\.(time|pythread)))\b.*|libc\.({'|'.join(STANDARD)})"
LINKED_AS = {"mmap64": "mmap", "__register_atfork": "pthread_atfork"}


def sources(core):
    """The code of each file, without comments."""
    comments = {".c": r"/\*.*?\*/|//[^\n]*", ".pyx": r"#(?! *(include|define))[^\n]*"}
    comments |= {".h": comments[".c"], ".pxd": comments[".pyx"]}
    return {
        path: re.sub(comments[path.suffix], "", path.read_text("utf-8"), flags=re.DOTALL)
        for path in core.rglob("*")
        if path.suffix in comments
    }


def symbols(core, kinds):
    """Each built extension's name and each of its symbols, of these kinds in `nm`'s letters."""
    for source in sorted(core.rglob("*.pyx")):
        listing = subprocess.check_output(["nm", source.with_suffix(".abi3.so")], text=True)
        for symbol in re.findall(rf" [{kinds}] (\w+)", listing):
            yield source.stem, symbol


def system_functions(core):
    """What the extensions link to, beyond Python and the standard headers above."""
    includes = "".join(f"#include <{name}.h>\n" for name in STANDARD)
    declared = subprocess.check_output(["cc", "-std=c11", "-E", "-"], input=includes, text=True)
    linked = {LINKED_AS.get(name, name) for _, name in symbols(core, "U")}
    return {n for n in linked if not re.match("_?Py", n)} - set(re.findall(r"\w+", declared))


def ways_around_the_platform(core):
    files, system = sources(core), system_functions(core)
    allowed = ALLOWED_HEADERS | {path.name for path in files}
    found = set()
    for path, code in files.items():
        if path != core / "platform.h":
            headers = re.findall(r'(?:# *include|extern from) *["<]+([^">]+)', code)
            cimports = re.findall(r"^ *(?:from (?=\S+ cimport)|cimport )(\S+)", code, re.MULTILINE)
            names = [name for name in headers if Path(name).name not in allowed]
            names += [name for name in cimports if not re.fullmatch(ALLOWED_CIMPORTS, name)]
            names += system.intersection(re.findall(r"(?<![\w.>])(\w+)\(", code))
            found |= {(path.name, name) for name in names}
    return found


def owners_of_state(core):
    """For each variable of ours that outlives a call, the extensions that have one."""
    ours = set(re.findall(r"\w+", " ".join(sources(core).values())))
    owners = defaultdict(list)
    for extension, symbol in symbols(core, "bBdD"):
        name = re.sub(rf"^__pyx_v_\w*?\d{extension}_", "", symbol)
        if name in ours:
            owners[name].append(extension)
    return owners


def test_only_platform_h_reaches_the_system():
    assert {"pthread_create", "pthread_atfork", "mmap"} <= system_functions(CORE)
    assert not ways_around_the_platform(CORE)


def test_all_state_has_one_owner():
    owners = owners_of_state(CORE)
    assert owners["generation"] == owners["crowded_until"] == ["platform"]
    assert not {name: extensions for name, extensions in owners.items() if len(extensions) > 1}


def build(folder, name, cython, c):
    """An extension's source, beside a library that stands for what Cython would make of it."""
    (folder / f"{name}.pyx").write_text(cython)
    command = ["cc", "-shared", "-fPIC", "-xc", "-", "-o", f"{name}.abi3.so"]
    subprocess.run(command, input=c, text=True, cwd=folder, check=True)


@pytest.mark.parametrize(
    ("code", "culprit"),
    [
        ("from posix.time cimport clock_gettime", "posix.time"),
        ("from libc.stdlib cimport malloc", "libc.stdlib"),
        ("from libc cimport stdio", "libc"),
        ("cimport cpython.pythread", "cpython.pythread"),
        ('cdef extern from "<sched.h>":\n    pass', "sched.h"),
        ('cdef extern from *:\n    "#include <windows.h>"', "windows.h"),
        # Python.h and platform.h declare much of the system to whoever includes them.
        ("cdef extern from *:\n    int getpid()", "getpid"),
    ],
)
def test_a_way_around_the_platform_is_found(tmp_path, code, culprit):
    build(tmp_path, "rogue", code, "#include <unistd.h>\nint f(void) { return getpid(); }")
    assert ways_around_the_platform(tmp_path) == {("rogue.pyx", culprit)}


def test_copies_of_state_are_found(tmp_path):
    header = "static int crowded; static int next(void) { static int calls; return ++calls; }"
    (tmp_path / "shared.h").write_text(header)
    for name in ("one", "two"):
        c = f'#include "shared.h"\nstatic int __pyx_v_4tidl_5_core_3{name}_forks;'
        build(tmp_path, name, "cdef int forks", c)
    assert owners_of_state(tmp_path) == {n: ["one", "two"] for n in ("crowded", "calls", "forks")}
