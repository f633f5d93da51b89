"""The models and their frames."""

from __future__ import annotations

import os
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

import tidl
from bench.zoo import ZOO, about, read_photo
from tidl.graph.network import Network
from tidl.graph.tensor import Array

ROOT = Path(__file__).resolve().parents[1]
DATA = Path(os.environ.get("TIDL_TEST_DATA", ROOT.parent / "shared" / "data"))
BUILT = ROOT / "build" / "models"
FLOAT, QDQ = "Float32", "QDQ"
NETWORKS, DETECTORS = "Classifiers and U-Net", "Detectors"
TI = DATA / "ti" / "test" / "testvecs"


@dataclass(frozen=True)
class Model:
    key: str
    title: str
    path: Path
    sample: Path | None
    """A photo, or a raw frame. Without one the frame is seeded noise."""
    is_tiny: bool = False
    """A frame takes microseconds, so it is timed on one thread only."""
    has_fast_math: bool = False
    """Fast math changes its arithmetic, so it has a row with it and a row without."""
    peers_run_trunk: bool = False
    refused_by: tuple[str, ...] = ()
    """Peers that read the format but not this file."""
    float_path: Path | None = None
    """The same network before it was quantized."""
    group: str = ""
    """For the zoo's rows, FLOAT or QDQ. For the quantized ones, NETWORKS or DETECTORS."""
    fails_in_bytes: bool = False
    """The quantizer's check moves most layers to float, so it also has a row without the check."""

    @property
    def rows(self) -> dict[str, bool]:
        """Each row's title, and whether it departs from the defaults."""
        options = {"fast math": self.has_fast_math, "`min_agreement=0`": self.fails_in_bytes}
        variants = {f"{self.title}, {name}": True for name, has in options.items() if has}
        return {self.title: False, **variants}

    def find(self) -> Path:
        """The model's file. The ResNets are built on first use."""
        if self.path.parent == BUILT and not self.path.exists():
            from bench.make_models import find_photos, make_resnet

            make_resnet(self.path.name.partition(".")[0], BUILT, find_photos(DATA / "photos"))
        return self.path

    def frame(self, network: Network) -> Array:
        from PIL import Image

        (tensor,) = network.inputs
        if self.sample is None:
            return tensor.quantize(np.random.default_rng(0).normal(0, 10, tensor.shape))
        if self.sample.suffix == ".y":
            return np.fromfile(self.sample, tensor.dtype, tensor.size).reshape(tensor.shape)
        if self.path.parent == ZOO:
            return read_photo(self.sample, **about(self.path)["recipe"])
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
PHOTO, _ROAD = DATA / "photos" / "dog_human.jpg", _FRAMES / "roads" / "pexels-photo-972355.jpeg"

# fmt: off
MODELS = {model.key: model for model in (
    Model("jsegnet21", "JSegNet21", _ti("jseg21_tiscapes"), _ROAD, peers_run_trunk=True),
    Model("jdetnet", "JDetNet", _ti("jdetnet"), _FRAMES / "preproc_0_768x320.y",
          peers_run_trunk=True),
    Model("jacintonet11", "JacintoNet11", _ti("j11_v2"), _FRAMES / "preproc_0_224x224.y"),
    Model("resnet18", "ResNet-18", BUILT / "resnet18.int8.onnx", PHOTO,
          float_path=BUILT / "resnet18.onnx"),
    Model("resnet50", "ResNet-50", BUILT / "resnet50.int8.onnx", PHOTO,
          float_path=BUILT / "resnet50.onnx"),
    Model("mobilenet", "MobileNetV2", _FILES / "mobilenet_v2_224_int8.tflite", PHOTO,
          has_fast_math=True),
    Model("squeezenet", "SqueezeNet", _ti("squeeze1_1"), _FRAMES / "preproc_1_227x227.y"),
    Model("shufflenet", "ShuffleNetV2", _FILES / "shufflenet_v2_qoperator.onnx", PHOTO,
          refused_by=("OpenVINO",)),
    Model("deeplab", "DeepLabV3", _FILES / "deeplabv3_mnv2_dm05_uint8.tflite", PHOTO),
    Model("vww", "vww", _FILES / "vww_96_int8.tflite", PHOTO, is_tiny=True, has_fast_math=True),
    Model("resnet8", "ResNet-8", _FILES / "resnet8_cifar10_int8.tflite", PHOTO,
          is_tiny=True, has_fast_math=True, float_path=_FILES / "resnet8_cifar10_float.tflite"),
    Model("kws", "kws", _FILES / "kws_dscnn_int8.tflite", None, is_tiny=True, has_fast_math=True),
)}
# fmt: on


def _zoo(group: str, **titles: str) -> list[Model]:
    suffix = ".int8.onnx" if group == QDQ else ".onnx"
    return [
        Model(f"{name}_{group.lower()}", title, ZOO / f"{name}{suffix}", PHOTO, group=group)
        for name, title in titles.items()
    ]


ZOO_MODELS = {
    model.key: model
    for model in (
        *_zoo(FLOAT, mobilenetv4="MobileNetV4", efficientnet_b0="EfficientNet-B0"),
        *_zoo(FLOAT, deit_tiny="DeiT-Tiny", yolov8n="YOLOv8n", unet="U-Net"),
        Model("resnet50_float32", "ResNet-50", BUILT / "resnet50.onnx", PHOTO, group=FLOAT),
        *_zoo(QDQ, convnext_atto="ConvNeXt-Atto", deit_tiny="DeiT-Tiny"),
        *_zoo(QDQ, mobilevit_xs="MobileViT-XS"),
    )
}


def _to_quantize(group: str, *, fails_in_bytes: bool = False, **titles: str) -> list[Model]:
    model = partial(Model, sample=PHOTO, group=group, fails_in_bytes=fails_in_bytes)
    return [
        model(f"{name}_quantized", title, ZOO / f"{name}.onnx") for name, title in titles.items()
    ]


# Each path is the float model's, from which every runtime's file is made.
QUANTIZED_MODELS = {
    model.key: model
    for model in (
        *_to_quantize(NETWORKS, mobilenetv4="MobileNetV4", efficientnet_b0="EfficientNet-B0"),
        *_to_quantize(NETWORKS, convnext_atto="ConvNeXt-Atto", deit_tiny="DeiT-Tiny"),
        *_to_quantize(NETWORKS, fails_in_bytes=True, mobilevit_xs="MobileViT-XS"),
        *_to_quantize(NETWORKS, unet="U-Net"),
        Model(
            "yolov8n_quantized", "YOLOv8n", _FILES / "yolov8n_float.onnx", PHOTO, group=DETECTORS
        ),
        *_to_quantize(DETECTORS, fails_in_bytes=True, yolo11n="YOLO11n", yolo26n="YOLO26n"),
    )
}
