"""Builds a copy of the package whose `_core` is under a sanitizer, and runs Python on that copy.

    python -m tests.sanitized_build address [-- PYTHON_ARGUMENTS...]
    python -m tests.sanitized_build thread -- -m pytest tests/runtime

"address" includes UndefinedBehaviorSanitizer. The copy, with the tests, is in build/<sanitizer>,
which is also the working directory of the command. Only changed extensions are rebuilt.
"""

import argparse
import os
import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
# Name -> what the compiler is asked for, and the library that Python must load first.
SANITIZERS = {"address": ("address,undefined", "libasan.so"), "thread": ("thread", "libtsan.so")}
COPIED = ("tidl", "tests", "examples", "setup.py", "pyproject.toml", "README.md", "LICENSE")
GENERATED = "build/cython"
COMPILER = "gcc"


def build(sanitizer):
    folder = ROOT / "build" / sanitizer
    folder.mkdir(parents=True, exist_ok=True)
    ignored = shutil.ignore_patterns("*.so", "__pycache__")
    for name in COPIED:
        if (ROOT / name).is_dir():
            shutil.copytree(ROOT / name, folder / name, ignore=ignored, dirs_exist_ok=True)
        else:
            shutil.copy2(ROOT / name, folder / name)
    if (ROOT / GENERATED).is_dir():
        shutil.copytree(ROOT / GENERATED, folder / GENERATED, dirs_exist_ok=True)
    flags = f"-fsanitize={SANITIZERS[sanitizer][0]} -fno-sanitize-recover=undefined"
    # Setting CFLAGS drops Python's own -fwrapv, which would hide signed overflow.
    variables = {"CFLAGS": f"{flags} -fno-omit-frame-pointer -DUNROLL=", "LDFLAGS": flags}
    # Instrumented microkernels take minutes to compile if unrolled or at -O3. The last -O counts.
    # Only this build keeps the microkernels' assertions.
    variables["CC"] = f"""sh -c 'exec {COMPILER} "$@" -O1 -UNDEBUG' {COMPILER}"""
    command = [sys.executable, "setup.py", "-q", "build_ext", "--inplace"]
    subprocess.run(command, cwd=folder, env=os.environ | variables, check=True)
    return folder


def environment(sanitizer, folder):
    def library(name):
        return subprocess.check_output([COMPILER, f"-print-file-name={name}"], text=True).strip()

    defaults = {
        # Python itself never frees everything. A refused allocation is an error that we report.
        "ASAN_OPTIONS": "detect_leaks=0:allocator_may_return_null=1:abort_on_error=1",
        "UBSAN_OPTIONS": "print_stacktrace=1:abort_on_error=1",
        "TSAN_OPTIONS": "halt_on_error=1:allocator_may_return_null=1:die_after_fork=0",
        "TIDL_TEST_DATA": str(ROOT.parent / "shared" / "data"),
        "OPENBLAS_NUM_THREADS": "1",
    }
    # The C++ library comes early too, or the sanitizer cannot follow the peers' exceptions.
    preloaded = f"{library(SANITIZERS[sanitizer][1])} {library('libstdc++.so')}"
    own = {"LD_PRELOAD": preloaded, "PYTHONPATH": str(folder), "TIDL_SANITIZER": sanitizer}
    return defaults | dict(os.environ) | own


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("sanitizer", choices=SANITIZERS)
    parser.add_argument("arguments", nargs="*", help="for Python, after --")
    given = parser.parse_args()
    folder = build(given.sanitizer)
    if not given.arguments:
        return 0
    variables = environment(given.sanitizer, folder)
    return subprocess.run([sys.executable, *given.arguments], cwd=folder, env=variables).returncode


if __name__ == "__main__":
    sys.exit(main())
