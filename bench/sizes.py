"""Checks that a new size is planned in under a tenth of the first plan's time.

python -m bench.sizes [--threads N]
"""

import argparse
import gc
import sys
import tempfile
import time
import warnings
from importlib.util import find_spec
from pathlib import Path

import numpy as np

import tidl
from bench.zoo import ZOO
from tidl.backends.plan.program import Program
from tidl.backends.settings import Settings
from tidl.runtime.plans import Plan, Plans

ALLOWED, ROUNDS = 0.1, 5
# Each model's batch, height and width: first, then new.
OCR = {
    "ch_PP-OCRv4_det_infer": [(1, 640, 640), (2, 640, 640), (1, 736, 960), (1, 32, 32)],
    "ch_ppocr_mobile_v2.0_cls_infer": [(1, 48, 192), (2, 48, 192), (6, 48, 192), (3, 48, 100)],
    "ch_PP-OCRv4_rec_infer": [(1, 48, 320), (2, 48, 320), (6, 48, 517), (3, 48, 35)],
}
OPEN_BATCH = {"yolov8n_legacy": 640, "deit_tiny_legacy": 224}


def models():
    """Those that are here: PP-OCRv4's from their package, and the zoo's."""
    if package := find_spec("rapidocr_onnxruntime"):
        for name, sizes in OCR.items():
            yield Path(package.origin).parent / "models" / f"{name}.onnx", sizes
    for name, side in OPEN_BATCH.items():
        if (path := ZOO / f"{name}.onnx").exists():
            yield path, [(batch, side, side) for batch in (1, 2, 5)]


def timed(call, *arguments):
    gc.collect()
    began = time.process_time()
    result = call(*arguments)
    return time.process_time() - began, result


def plan_seconds(network, frames, settings):
    """For one size alone, as if no axis were open; the first plan; and the slowest new size."""
    rounds = []
    for _ in range(ROUNDS):
        alone = timed(lambda: Plan(Program(network, settings), None, 1))[0]
        first, plans = timed(Plans, network, settings, None, 1)
        rounds.append([alone, first, *(timed(plans.fitting, [frame])[0] for frame in frames)])
        plans.close()
    alone, first, *new = np.median(rounds, axis=0)
    return alone, first, max(new)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--threads", type=int, default=1)
    settings, shares = Settings(threads=parser.parse_args().threads), []
    warnings.filterwarnings("ignore", "too few frames")
    print("| Model | Type | Fixed plan | First plan | New size | Of first |\n" + "|---" * 6 + "|")
    for path, sizes in models():
        random = np.random.default_rng(0)
        first, *frames = (random.random((n, 3, *size), np.float32) for n, *size in sizes)
        real = tidl.load(path)
        real = real.resized({real.inputs[0].name: first.shape})
        quantized = tidl.quantize(real, [first], ranges="minmax", min_agreement=0)
        for kind, network in (("float32", real), ("bytes", quantized)):
            with tempfile.TemporaryDirectory() as folder:
                tidl.save(network, saved := Path(folder, "model.tidl"))
                seconds = plan_seconds(tidl.load(saved), frames, settings)
            shares.append(seconds[2] / seconds[1])
            times = " | ".join(f"{1e3 * each:.1f} ms" for each in seconds)
            print(f"| {path.stem} | {kind} | {times} | {shares[-1]:.1%} |", flush=True)
    if not shares:
        sys.exit("no models: install rapidocr_onnxruntime, or run `make zoo`")
    if max(shares) >= ALLOWED:
        sys.exit(f"a new size took {max(shares):.0%} of the first plan's time")


if __name__ == "__main__":
    main()
