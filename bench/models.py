"""The models, their frames and their targets."""

from __future__ import annotations

import os
from dataclasses import dataclass
from pathlib import Path

import numpy as np

import tidl
from tidl.graph.network import Network
from tidl.graph.tensor import Array

ROOT = Path(__file__).resolve().parents[1]
DATA = Path(os.environ.get("TIDL_TEST_DATA", ROOT.parent / "shared" / "data"))
BUILT = ROOT / "build" / "models"
TI = DATA / "ti" / "test" / "testvecs"


@dataclass(frozen=True)
class Model:
    key: str
    title: str
    path: Path
    sample: Path | None
    """A photo, or a raw frame. Without one the frame is seeded noise."""
    target: float
    """The best peer's time over ours, on one thread and AVX-512 VNNI."""
    parallel_target: float | None = None
    fast_math: bool = False
    peers_run_trunk: bool = False
    refused_by: tuple[str, ...] = ()
    """Peers that read the format, but not this file."""

    @property
    def options(self) -> list[tidl.BackendOptions]:
        return cpu_options(FastMathEnabled=self.fast_math)

    def find(self) -> Path:
        """The model's file. The ResNets are built on first use."""
        if self.path.parent == BUILT and not self.path.exists():
            from bench.make_models import find_photos, make_resnet

            make_resnet(self.key, BUILT, find_photos(DATA / "photos"))
        return self.path

    def frame(self, network: Network) -> Array:
        from PIL import Image

        (tensor,) = network.inputs
        if self.sample is None:
            return tensor.quantize(np.random.default_rng(0).normal(0, 10, tensor.shape))
        if self.sample.suffix == ".y":
            return np.fromfile(self.sample, tensor.dtype, tensor.size).reshape(tensor.shape)
        if self.path.suffix == ".onnx":
            from bench.make_models import load_photo

            return load_photo(self.sample)
        interleaved = self.path.suffix == ".tflite"
        height, width = tensor.shape[1:3] if interleaved else tensor.shape[2:]
        with Image.open(self.sample) as image:
            rgb = np.asarray(image.convert("RGB").resize((width, height)), np.int16)
        pixels = rgb if interleaved else rgb[..., ::-1].transpose(2, 0, 1)
        return np.ascontiguousarray(pixels[None] + tensor.limits[0], tensor.dtype)


def cpu_options(**values: bool | str) -> list[tidl.BackendOptions]:
    group = tidl.BackendOptions("CpuAcc")
    for name, value in values.items():
        group.AddOption(tidl.BackendOption(name, value))
    return [group]


def _ti(name: str) -> Path:
    return TI / "config" / "infer" / f"tidl_config_{name}.txt"


_FILES, _FRAMES = DATA / "models", TI / "input"
_PHOTO, _ROAD = DATA / "photos" / "dog_human.jpg", _FRAMES / "roads" / "pexels-photo-972355.jpeg"
_MOBILENET = _FILES / "mobilenet_v2_224_int8.tflite"

# fmt: off
MODELS = {model.key: model for model in (
    Model("jsegnet21", "JSegNet21", _ti("jseg21_tiscapes"), _ROAD, 1.8, 1.6, peers_run_trunk=True),
    Model("jdetnet", "JDetNet", _ti("jdetnet"), _FRAMES / "preproc_0_768x320.y", 1.35, 1.25,
          peers_run_trunk=True),
    Model("jacintonet11", "JacintoNet11", _ti("j11_v2"), _FRAMES / "preproc_0_224x224.y",
          1.25, 1.2),
    Model("resnet18", "ResNet-18", BUILT / "resnet18.int8.onnx", _PHOTO, 1.25, 1.2),
    Model("resnet50", "ResNet-50", BUILT / "resnet50.int8.onnx", _PHOTO, 1.1, 1.1),
    Model("mobilenet_fast", "MobileNetV2, fast math", _MOBILENET, _PHOTO, 1.5, 1.4, fast_math=True),
    Model("mobilenet_exact", "MobileNetV2", _MOBILENET, _PHOTO, 1.1, 1.1),
    Model("squeezenet", "SqueezeNet", _ti("squeeze1_1"), _FRAMES / "preproc_1_227x227.y", 1.1, 1.1),
    Model("shufflenet", "ShuffleNetV2", _FILES / "shufflenet_v2_qoperator.onnx", _PHOTO, 1.1, 1.1,
          refused_by=("OpenVINO",)),
    Model("deeplab", "DeepLabV3", _FILES / "deeplabv3_mnv2_dm05_uint8.tflite", _PHOTO, 1.1, 1.1),
    Model("vww", "vww, fast math", _FILES / "vww_96_int8.tflite", _PHOTO, 1.1, fast_math=True),
    Model("resnet8", "ResNet-8, fast math", _FILES / "resnet8_cifar10_int8.tflite", _PHOTO, 1.1,
          fast_math=True),
    Model("kws", "kws, fast math", _FILES / "kws_dscnn_int8.tflite", None, 1.1, fast_math=True),
)}
# fmt: on
