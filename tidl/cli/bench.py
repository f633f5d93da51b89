"""`tidl bench`: latency, throughput and each layer's time."""

import json
from dataclasses import asdict

from tidl.cli.arguments import BackendFlags, Json, Model, ModelFlags
from tidl.cli.flags import flag
from tidl.cli.terminal import format_table
from tidl.graph.text import shortened
from tidl.tools.benchmark import Benchmark, benchmark


def command(
    model: Model,
    loading: ModelFlags,
    backend: BackendFlags,
    threads: int = flag("--threads", "Threads that share one frame.", 1),
    devices: int | None = flag(
        "--devices", "Frames in flight for throughput.", show_default="what the cores allow"
    ),
    seconds: float = flag("--seconds", "Roughly how long to measure.", 3.0),
    as_json: Json = False,
) -> None:
    """Measure a model's latency, throughput and each layer's time, on a frame of noise."""
    network, options = loading.load(model), backend.options()
    result = benchmark(network, seconds=seconds, devices=devices, threads=threads, options=options)
    print(_json(result) if as_json else f"{_layer_table(result)}\n\n{_summary(result)}")


def _json(result: Benchmark) -> str:
    content = asdict(result)
    for entry, layer in zip(content["layers"], result.layers, strict=True):
        entry["gmacs_per_second"] = layer.gmacs_per_second
    return json.dumps(content, indent=1)


def _layer_table(result: Benchmark) -> str:
    total = sum(layer.milliseconds for layer in result.layers) or 1.0
    rows = [("Layer", "Kind", "Backend", "Kernel", "MMAC", "µs", "Share", "GMAC/s")]
    rows += [
        (
            shortened(layer.name),
            layer.kind,
            layer.backend,
            layer.kernel,
            f"{layer.macs / 1e6:.2f}" if layer.macs else "",
            f"{layer.milliseconds * 1e3:.1f}",
            f"{layer.milliseconds / total:.1%}",
            f"{layer.gmacs_per_second:.1f}" if layer.gmacs_per_second else "",
        )
        for layer in result.layers
    ]
    return format_table(rows, "<<<<>>>>")


def _summary(result: Benchmark) -> str:
    rate = result.macs / result.median_ms / 1e6
    return (
        f"Latency     {result.median_ms:.3f} ms median, {result.minimum_ms:.3f} minimum, "
        f"{result.p99_ms:.3f} at the 99th percentile (threads: {result.threads})\n"
        f"Throughput  {result.frames_per_second:,.1f} frames/s (devices: {result.devices})\n"
        f"Work        {result.macs / 1e6:,.1f} MMAC a frame, {rate:.1f} GMAC/s "
        f"on {result.instruction_set}"
    )
