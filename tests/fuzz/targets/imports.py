"""A damaged import configuration is refused, or gives binaries that load."""

from contextlib import chdir
from pathlib import Path

import numpy as np

import tidl
from tests.fuzz import mutations
from tests.fuzz.damage import integer, real, times
from tests.sample_files import photo, write_photo
from tidl.formats.ti.import_configuration import read_import_configuration

COMMON = {
    "modelType": 2,
    "inputNetFile": '"model.tidl"',
    "outputNetFile": "net.bin",
    "inWidth": 4,
    "inHeight": 2,
    "inNumChannels": 3,
    "numParamBits": 8,
    "quantRoundAdd": 50,
    "numSampleInData": 1,
    "layersGroupId": "0 1 0",
    "conv2dKernelType": "0 1 0",
    "inElementType": 1,
    "inQuantFactor": -1,
    "randParams": 0,
}
SAMPLES = [
    {"sampleInData": "frames.y", "rawSampleInData": 1},
    {"sampleInData": "photo.png", "preProcType": 5},
    {"sampleInData": "photo.png", "preProcType": 256, "inMean": 127.5, "inScale": 0.01},
]


def prepare(folder):
    from tests.onnx_models import Model

    m = Model()
    x = m.conv(m.input((1, 3, 2, 4)), 3, 2, (1, 1))
    tidl.save(tidl.load(m.save(folder, x)), folder / "model.tidl")
    write_photo(folder / "photo.png", photo(width=5, height=3))
    files = {name: (folder / name).read_bytes() for name in ("model.tidl", "photo.png")}
    return files | {"frames.y": np.random.default_rng(0).bytes(48)}


def run(rng, prepared, folder):
    keys = COMMON | rng.choice(SAMPLES)
    for key in (rng.choice(list(keys)) for _ in times(rng)):
        if not isinstance(old := keys[key], str):
            keys[key] = (real if isinstance(old, float) else integer)(rng, old)
    text = "".join(f"{key} = {value}\n" for key, value in keys.items()).encode()
    (path,) = mutations.configuration(rng, (text, prepared), folder)
    if rng.random() < 0.2:
        path.write_bytes(text)
    with chdir(folder):
        given = read_import_configuration(path, {})
        # A damaged path can name any file or folder of this machine.
        named = (Path(x).resolve() for x in (given.model, given.samples) if x)
        if not all(x.is_relative_to(Path.cwd()) for x in named):
            return "refused"
        network = tidl.model_import(path, outputNetFile="net.bin", outputParamsFile="param.bin")
        assert tidl.load("net.bin", "param.bin").board == network.board
