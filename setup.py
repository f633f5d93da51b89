"""Builds one abi3 extension per Cython module in tidl/_core."""

import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from Cython.Build import cythonize
from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext

CORE = Path("tidl/_core")
MICRO = CORE / "micro"
SHARED_HEADERS = (CORE / "platform.h", MICRO / "microkernels.h")
# Fused multiply-adds would round differently from NumPy, and from CPU to CPU.
FLAGS = ["-O3", "-g0", "-ffp-contract=off", "-fno-math-errno", "-fvisibility=hidden", "-pthread"]


def extension(source: Path) -> Extension:
    holds_micro = source.stem == "isa"
    return Extension(
        ".".join(source.with_suffix("").parts),
        [str(path) for path in (source, *(sorted(MICRO.rglob("*.c")) if holds_micro else ()))],
        depends=[str(path) for path in (CORE.rglob("*.h") if holds_micro else SHARED_HEADERS)],
        include_dirs=[str(CORE), str(MICRO), "tidl/include"],
        define_macros=[("Py_LIMITED_API", "0x030B0000"), ("NDEBUG", None)],
        py_limited_api=True,
        extra_compile_args=FLAGS,
        extra_link_args=["-pthread"],
    )


class BuildInParallel(build_ext):
    """Compiles the sources of one extension side by side, since the microkernels are most work."""

    def build_extensions(self) -> None:
        compile_in_turn = self.compiler.compile
        with ThreadPoolExecutor(os.cpu_count()) as pool:
            self.compiler.compile = lambda sources, **options: list(
                pool.map(lambda source: compile_in_turn([source], **options)[0], sources)
            )
            super().build_extensions()


setup(
    cmdclass={"build_ext": BuildInParallel},
    ext_modules=cythonize(
        [extension(source) for source in sorted(CORE.rglob("*.pyx"))],
        build_dir="build/cython",
        compiler_directives={
            "language_level": 3,
            "boundscheck": False,
            "wraparound": False,
            "cdivision": True,
            "auto_pickle": False,
            "binding": False,
        },
    ),
    options={"bdist_wheel": {"py_limited_api": "cp311"}, "build_ext": {"parallel": os.cpu_count()}},
)
