"""Start-up time and memory, each in fresh processes."""

import statistics

import pytest

from bench.models import ZOO_MODELS
from bench.processes import measure
from bench.report import against_best_peer, duration, size
from bench.results import Figure, Start
from tidl.backends.plan.program import Program
from tidl.backends.settings import Settings

FIELDS = {
    "load": ("Load and first frame", duration),
    "with_import": ("Import, load and first frame", duration),
    "peak": ("Peak memory", size),
}
# A convolutional network, a transformer and a detector. Each takes a quarter of a minute.
QUANTIZED = ["mobilenetv4_quantized", "deit_tiny_quantized", "yolov8n_quantized"]


def lightest_forms(case, peer):
    """The file and the frame of the peer's quickest form to load, and of its smallest in memory."""
    # Rebuilt graphs of one format cost alike.
    kinds = {(f.path.suffix, f.name.split()[0]): (f.path, f.frame) for f in case.forms(peer)}
    forms = list(kinds.values())
    # The first process also compiles the peer's bytecode.
    _, *runs = (measure(f"first_frame_on_{peer.name.lower()}", *f) for f in (forms[0], *forms))
    best = {min(range(len(runs)), key=lambda i: runs[i][field]) for field in ("load", "peak")}
    return [forms[index] for index in best]


def first_frame_costs(case, starts):
    """For each field, each runtime's median in the form that costs it least."""
    entries = [("tidl", (case.path, case.frame), [])]
    entries += [(peer.name, form, []) for peer in case.peers for form in lightest_forms(case, peer)]
    measure("first_frame_on_tidl", case.path, case.frame)
    for _ in range(starts):
        for runtime, form, runs in entries:
            runs.append(measure(f"first_frame_on_{runtime.lower()}", *form))
    costs = {field: {} for field in FIELDS}
    for field, least in costs.items():
        for runtime, _, runs in entries:
            median = statistics.median(run[field] for run in runs)
            least[runtime] = min(median, least.get(runtime, median))
    return costs


@pytest.mark.parametrize("key", ["resnet18", "resnet50", "mobilenet", *ZOO_MODELS, *QUANTIZED])
def test_first_frame(results, starts, case_of, key):
    model, costs = case_of(key).model, first_frame_costs(case_of(key), starts)
    if model.group:
        title = f"{model.title}, {model.group}" if key in ZOO_MODELS else model.title
        results.starts.append(Start(title, costs["load"], costs["peak"]))
        return
    for field, (name, text) in FIELDS.items():
        results.figures.append(against_best_peer(f"{name}, {model.title}", costs[field], text))


def test_device_memory_and_idle(results, case_of):
    case = case_of("resnet50")
    one, two = (
        measure(name, case.model.path, case.frame) for name in ("one_device", "two_devices")
    )
    added, program = two["resident"] - one["resident"], Program(case.network, Settings())
    arena, scratch = program.arena_bytes, program.scratch_bytes
    frame_bytes = sum(tensor.nbytes for tensor in case.network.inputs + case.network.outputs)
    results.figures += [
        Figure(
            "A second device's memory, ResNet-50: over its arena, scratch and one frame",
            f"{size(added)} added; arena {size(arena)}, scratch {size(scratch)}, "
            f"frame {size(frame_bytes)}",
            added / (arena + scratch + frame_bytes),
        ),
        Figure("Two idle devices, % of a core", "over half a second", 100 * two["idle"]),
    ]
