"""Prints the instruction sets, and a digest of what each published model gives for a seeded frame.

    python -m tests.fingerprints

Two systems on one CPU must print the same. Each reads the files itself, so readers count too.
"""

import hashlib
import os
from pathlib import Path

import numpy as np

import tidl

DATA = Path(os.environ["TIDL_TEST_DATA"])
CONFIGURATIONS = DATA / "ti/test/testvecs/config/infer"
TI_NETWORKS = ("j11_v2", "jdetnet", "jseg21_tiscapes")


def frames_for(network):
    rng = np.random.default_rng(0)
    pixels = (rng.integers(0, 256, tensor.shape) for tensor in network.inputs)
    return tuple(
        (x / 256 if tensor.dtype.kind == "f" else x).astype(tensor.dtype)
        for x, tensor in zip(pixels, network.inputs, strict=True)
    )


def digest(network, threads):
    with tidl.Session(network, threads=threads, backends=["CpuAcc"]) as session:
        outputs = session.run(frames_for(network))
    return hashlib.sha256(b"".join(x.tobytes() for x in outputs)).hexdigest()[:16]


def main():
    print(*tidl.instruction_sets())
    paths = [*DATA.glob("models/*"), *Path(os.environ.get("TIDL_ZOO", "build/zoo")).glob("*.onnx")]
    paths += [CONFIGURATIONS / f"tidl_config_{name}.txt" for name in TI_NETWORKS]
    for path in sorted(paths, key=lambda path: path.name):
        print(path.name, digest(tidl.load(path), threads=2))


if __name__ == "__main__":
    main()
