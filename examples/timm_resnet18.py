"""From timm's ResNet-18 on Hugging Face to an int8 model and a labelled photo, without torch.

From the repository's root, with tidl[vision] and huggingface_hub installed:

    python -m examples.timm_resnet18 CALIBRATION_FOLDER PHOTO OUTPUT_FOLDER
"""

import argparse
import json
import subprocess
import sys
from pathlib import Path

import onnx
from huggingface_hub import hf_hub_download

from bench.resnet import timm_resnet

CHECKPOINT = "timm/resnet18.a1_in1k"
# timm's checkpoints do not name their classes. This model has ImageNet's, in the same order.
CLASS_NAMES = "microsoft/resnet-50"


def configuration_of(repository):
    return json.loads(Path(hf_hub_download(repository, "config.json")).read_bytes())


def for_pixels(fractions):
    """timm states its mean and deviation for pixels from 0 to 1, and tidl's are 0 to 255."""
    return ",".join(f"{255 * fraction:g}" for fraction in fractions)


def tidl(*words):
    print("$ tidl", *words, flush=True)
    if status := subprocess.call([sys.executable, "-m", "tidl", *map(str, words)]):
        sys.exit(status)


def main():
    parser = argparse.ArgumentParser(description="Quantize ResNet-18, and label a photo with it.")
    parser.add_argument("calibration", type=Path, help="a folder of ten or more varied photos")
    parser.add_argument("photo", type=Path)
    parser.add_argument("output", type=Path, help="a folder for the models and the picture")
    arguments = parser.parse_args()
    folder = arguments.output
    folder.mkdir(parents=True, exist_ok=True)

    onnx.save(timm_resnet(CHECKPOINT), folder / "resnet18.onnx")
    names = configuration_of(CLASS_NAMES)["id2label"]
    labels = (names[str(number)].split(",")[0] for number in range(len(names)))
    (folder / "labels.txt").write_text("\n".join(labels), encoding="utf-8")

    recipe = configuration_of(CHECKPOINT)["pretrained_cfg"]
    tidl(
        *("import", folder / "resnet18.onnx", "-o", folder / "resnet18.tidl"),
        *("--calibration", arguments.calibration, "--labels", folder / "labels.txt"),
        *("--crop-fraction", recipe["crop_pct"]),
        *("--mean", for_pixels(recipe["mean"]), "--std", for_pixels(recipe["std"])),
    )
    tidl("run", folder / "resnet18.tidl", arguments.photo, "--softmax", "--pictures", folder)


if __name__ == "__main__":
    main()
