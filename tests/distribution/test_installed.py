import ast
import platform

import pytest

# Prints the instruction sets on which JacintoNet11 gives the board's bytes.
AGAINST_THE_BOARD = """
import sys
import numpy as np
import tidl

vectors = sys.argv[1]
network = tidl.load(f"{vectors}/config/infer/tidl_config_j11_v2.txt")
frame = np.fromfile(f"{vectors}/input/preproc_0_224x224.y", np.uint8).reshape(3, 224, 224)
board = np.fromfile(f"{vectors}/reference/j11_v2_ref.bin", np.uint8)
for name in tidl.instruction_sets():
    options = tidl.BackendOptions("CpuAcc")
    options.AddOption(tidl.BackendOption("InstructionSet", name))
    with tidl.Session(network, options=[options], backends=["CpuAcc"]) as session:
        assert np.array_equal(session.run(frame)[0].ravel(), board), name
print(tidl.instruction_sets())
"""


@pytest.fixture(params=["from_wheel", "from_git_by_clang"])
def installed(request):
    return request.getfixturevalue(request.param)


def sets_that_match_the_board(installation, data, under=()):
    vectors = data / "ti" / "test" / "testvecs"
    return ast.literal_eval(
        installation.run("python", "-c", AGAINST_THE_BOARD, vectors, under=under)
    )


def test_the_demo_runs(installed):
    assert "accuracy" in installed.run("tidl", "demo").lower()


def test_a_ti_network_gives_the_boards_bytes(installed, data):
    assert "portable" in sets_that_match_the_board(installed, data)


@pytest.mark.parametrize("model", ["mobilenet_v2_224_int8.tflite", "shufflenet_v2_qoperator.onnx"])
def test_other_formats_need_no_extra(installed, data, model):
    assert "CpuAcc" in installed.run("tidl", "bench", data / "models" / model, "--seconds", "0.1")


def test_the_header_is_where_the_package_says(installed):
    script = "import os, tidl; print(*os.listdir(tidl.get_include()), tidl.get_include())"
    *headers, folder = installed.run("python", "-c", script).split()
    assert headers == ["tidl_udl.h"]
    assert folder.startswith(str(installed.folder))


def test_clang_compiled_it(from_git_by_clang):
    (library,) = from_git_by_clang.folder.glob("lib/*/site-packages/tidl/_core/kernels/isa.*so")
    assert b"clang version" in library.read_bytes()


# The Opteron has no AVX2, yet meets NumPy's baseline. Haswell has no AVX-512.
@pytest.mark.skipif(platform.machine() != "x86_64", reason="emulates older x86 CPUs")
@pytest.mark.parametrize(
    ("cpu", "sets"), [("Opteron_G5", ["portable"]), ("Haswell", ["avx2", "portable"])]
)
def test_the_wheel_runs_on_an_older_cpu(from_wheel, data, cpu, sets):
    assert sets_that_match_the_board(from_wheel, data, ("qemu-x86_64", "-cpu", cpu)) == sets
