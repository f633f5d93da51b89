"""Builds one abi3 extension per Cython module in tidl/_core."""

import os
import sys
import sysconfig
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from Cython.Build import cythonize
from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext

CORE = Path("tidl/_core")
MICRO = CORE / "micro"
SHARED_HEADERS = (CORE / "platform.h", MICRO / "microkernels.h")
# Fused multiply-adds would round differently from NumPy, and from CPU to CPU.
FLAGS = ["-O3", "-g0", "-ffp-contract=off", "-fno-math-errno", "-fvisibility=hidden"]
# The system that is built for, which _PYTHON_HOST_PLATFORM names when .ci/wheel cross-compiles.
PLATFORM = sysconfig.get_platform()
FOR_WINDOWS = PLATFORM.startswith("win")
THREADS = [] if FOR_WINDOWS else ["-pthread"]
# The stable ABI, and WaitOnAddress.
WINDOWS_LIBRARIES = ["python3", "api-ms-win-core-synch-l1-2-0"]


def extension(source: Path) -> Extension:
    holds_micro = source.stem == "isa"
    return Extension(
        ".".join(source.with_suffix("").parts),
        [str(path) for path in (source, *(sorted(MICRO.rglob("*.c")) if holds_micro else ()))],
        depends=[str(path) for path in (CORE.rglob("*.h") if holds_micro else SHARED_HEADERS)],
        include_dirs=[str(CORE), str(MICRO), "tidl/include"],
        define_macros=[("Py_LIMITED_API", "0x030B0000"), ("NDEBUG", None)],
        py_limited_api=True,
        extra_compile_args=FLAGS + THREADS,
        extra_link_args=THREADS,
    )


def clang_on_windows(usual):
    """In place of MSVC, which lacks the microkernels' vector types. pip fetches it to build."""
    from distutils.unixccompiler import UnixCCompiler

    if PLATFORM != "win-amd64":
        sys.exit(f"On Windows, tidl builds only for x86-64, and this Python is for {PLATFORM}.")
    try:
        import ziglang
    except ImportError:
        sys.exit("tidl needs Clang, since MSVC cannot compile it: pip install ziglang")
    clang = [str(Path(ziglang.__file__).with_name("zig.exe")), "cc", "--target=x86_64-windows-gnu"]
    compiler = UnixCCompiler()
    compiler.set_executables(compiler_so=clang, linker_so=[*clang, "-shared", "-s"])
    compiler.set_include_dirs(usual.include_dirs)
    compiler.set_library_dirs([path for path in usual.library_dirs if os.path.isdir(path)])
    return compiler


class BuildCore(build_ext):
    """Compiles the sources of one extension side by side, since the microkernels are most work."""

    def get_ext_filename(self, name: str) -> str:
        usual = super().get_ext_filename(name)
        return usual.replace(".abi3.so", ".pyd") if FOR_WINDOWS else usual

    def get_libraries(self, _: Extension) -> list[str]:
        return WINDOWS_LIBRARIES if FOR_WINDOWS else []

    def build_extensions(self) -> None:
        if os.name == "nt":
            self.compiler = clang_on_windows(self.compiler)
        compile_in_turn = self.compiler.compile
        with ThreadPoolExecutor(os.cpu_count()) as pool:
            self.compiler.compile = lambda sources, **options: list(
                pool.map(lambda source: compile_in_turn([source], **options)[0], sources)
            )
            super().build_extensions()


setup(
    cmdclass={"build_ext": BuildCore},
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
