import tarfile
import zipfile
from pathlib import PurePosixPath

SOURCE_SUFFIXES = (".pyx", ".pxd", ".c", ".h")


def test_the_sdist_has_the_package_its_tests_and_its_docs(built, tracked):
    (sdist,) = built.glob("*.tar.gz")
    with tarfile.open(sdist) as archive:
        names = {member.name.partition("/")[2] for member in archive if member.isfile()}
    assert tracked - names == {".gitignore"}
    assert not [name for name in names if name.startswith("build/") or name.endswith(".so")]


def test_the_wheel_has_the_package_with_its_core_compiled(wheel, tracked):
    """So it has the stubs, the header, the templates and the demo, and no stray file."""
    package = {name for name in tracked if name.startswith("tidl/")}
    sources = {n for n in package if n.startswith("tidl/_core/") and n.endswith(SOURCE_SUFFIXES)}
    modules = [PurePosixPath(name) for name in sources if name.endswith(".pyx")]
    with zipfile.ZipFile(wheel) as archive:
        names = {name for name in archive.namelist() if not name.endswith("/")}
    assert {name for name in names if ".dist-info/" not in name} == (package - sources) | {
        str(module.with_suffix(suffix)) for module in modules for suffix in (".abi3.so", ".pyi")
    }


def test_the_wheel_keeps_to_the_stable_abi(wheel, tool):
    assert "-cp311-abi3-manylinux" in wheel.name
    tool("abi3audit", "--strict", wheel)
