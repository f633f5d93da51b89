"""Makes a timeline, from TI's timestamp log or from a run of its own."""

from __future__ import annotations

import itertools
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace

import numpy as np

from tidl._core.platform import clock
from tidl.backends.options import BACKENDS, Backends, Options, available, option_groups
from tidl.backends.udl.interface import UDLBundle
from tidl.formats.ti.timestamp_log import LoggedFrame, read_timestamp_log
from tidl.graph.errors import allocating, require
from tidl.graph.network import Network, require_network
from tidl.runtime.cores import usable_cores
from tidl.ti.configuration import Configuration
from tidl.ti.executor import Executor
from tidl.ti.frame_processor import allocate_memory
from tidl.ti.groups import layer_groups
from tidl.ti.pipeline import ExecutionObjectPipeline
from tidl.ti.soc import DeviceId, DeviceType
from tidl.tools.spans import Span, Timeline

_OWNERS = ("EOP", "EO1", "EO2")
_CALLS = {"PFSA": "start", "PFW": "wait", "RAN": "hand-over"}
_AMPLE_HEAP = 1 << 40


@allocating("this timeline")
def read_timeline(path: str | os.PathLike[str]) -> Timeline:
    """From the log of `enable_time_stamps`, written here or on a board."""
    logged = read_timestamp_log(path)
    spans = [span for index, frame in logged.items() for span in _logged_spans(index, frame)]
    require(bool(spans), f"{path} has no frame that was both started and waited for")
    return _timeline(_without_queueing(spans), 1)


def _logged_spans(index: int, frame: LoggedFrame) -> Iterator[Span]:
    caller = next((x for x in _OWNERS if f"{x}:PFSA:START" in frame.events), None)
    began = frame.events.get(f"{caller}:PFSA:START", 0)
    # A board overwrites a slot event by event, so an unfinished frame shows an older one's too.
    events = {event: moment for event, moment in frame.events.items() if moment >= began}
    if f"{caller}:PFW:END" not in events:
        return
    route = "+".join(device for _, device in sorted(frame.devices.items()))
    yield Span("frame", f"frame {index}", index, route, began, max(events.values()))
    for owner in _OWNERS:
        device = frame.devices.get(owner, "" if owner == "EOP" else owner)
        for call, name in _CALLS.items():
            if times := _between(events, f"{owner}:{call}:START", f"{owner}:{call}:END"):
                yield Span("call", name, index, device, *times)
        if device and (times := _between(events, f"{owner}:PFSA:START", f"{owner}:PFW:END")):
            yield Span("stage", f"group {owner[-1]}", index, device, *times)


def _between(events: Mapping[str, int], first: str, last: str) -> tuple[int, int] | None:
    complete = first in events and last in events and events[first] <= events[last]
    return (events[first], events[last]) if complete else None


def _without_queueing(spans: Iterable[Span]) -> Iterator[Span]:
    """The log starts a stage when it is queued, but a device first finishes the frame before."""
    free_at: dict[tuple[str, str], float] = {}
    for span in sorted(spans, key=lambda span: span.end):
        if span.kind != "stage":
            yield span
            continue
        yield replace(span, start=max(span.start, free_at.get((span.device, span.name), 0)))
        free_at[span.device, span.name] = span.end


def _timeline(spans: Iterable[Span], ticks_per_us: int) -> Timeline:
    ordered = sorted(spans, key=lambda span: (span.start, -span.end))
    zero = ordered[0].start
    return Timeline(
        tuple(
            replace(x, start=(x.start - zero) / ticks_per_us, end=(x.end - zero) / ticks_per_us)
            for x in ordered
        )
    )


@allocating("this timeline")
def record_timeline(
    network: Network,
    frames: int = 16,
    *,
    groups: Mapping[int, int] | None = None,
    eves: int | None = None,
    dsps: int | None = None,
    options: Options = (),
    udl: UDLBundle | None = None,
    backends: Backends = BACKENDS,
) -> Timeline:
    """Run frames of zero bytes through double-buffered pipelines, timing each layer.

    `groups` maps layer indices to groups, over those that the network stores. The first group
    runs on `eves` EVEs and the others on `dsps` DSPs. With one group, or only one type of device,
    each device runs the whole network. Left out, the counts follow the cores.
    """
    require_network(network)
    require(frames >= 1, f"frames is {frames}, but must be 1 or more")
    options, backends = option_groups(options), available(backends)
    numbers = sorted(set(layer_groups(network, groups or {}).values())) or [1]
    counts = _device_counts(eves, dsps, len(numbers))
    is_staged = len(numbers) > 1 and len(counts) == 2
    configuration = Configuration(
        network=network,
        layer_index_to_layer_group_id=dict(groups or {}),
        run_full_net=not is_staged,
        param_heap_size=_AMPLE_HEAP,
        network_heap_size=_AMPLE_HEAP,
    )
    if is_staged:
        plan = [(DeviceType.EVE if n == numbers[0] else DeviceType.DSP, n) for n in numbers]
    else:
        plan = [(kind, 1) for kind in counts]
    with ExitStack() as executors:
        stages = []
        for kind, group in plan:
            ids = map(DeviceId, range(counts[kind]))
            executor = Executor(
                kind, ids, configuration, group, options=options, udl=udl, backends=backends
            )
            stages.append(executors.enter_context(executor).get_execution_objects())
        for eo in itertools.chain(*stages):
            eo._stage.time_steps()
        if is_staged:
            routes = [[eos[n % len(eos)] for eos in stages] for n in range(max(counts.values()))]
        else:
            routes = [[eo] for eo in itertools.chain(*stages)]
        pipelines = [ExecutionObjectPipeline(route) for route in routes * 2]
        allocate_memory(pipelines)
        _run(pipelines, len(pipelines))  # First frames pay for page faults and cold caches.
        return _timeline(_run(pipelines, frames), 1000)


def _device_counts(eves: int | None, dsps: int | None, groups: int) -> dict[DeviceType, int]:
    most_eves, most_dsps = map(Executor.get_num_devices, (DeviceType.EVE, DeviceType.DSP))
    if eves is None:
        eves = min(most_eves, max(usable_cores() - (groups > 1), 1))
    if dsps is None:
        dsps = int(groups > 1 or eves == 0)
    require(
        0 <= eves <= most_eves and 0 <= dsps <= most_dsps and eves + dsps > 0,
        f"cannot run on {eves} EVEs and {dsps} DSPs; "
        f"choose at least one device, of up to {most_eves} EVEs and {most_dsps} DSPs",
    )
    return {kind: n for kind, n in ((DeviceType.EVE, eves), (DeviceType.DSP, dsps)) if n}


def _run(pipelines: Sequence[ExecutionObjectPipeline], frames: int) -> list[Span]:
    """TI's loop of wait, then start. Spans are made afterwards, to keep the devices fed."""
    starts, waits = [], []
    for pipeline in pipelines:
        np.asarray(pipeline.get_input_buffer()).fill(0)
    for index in range(frames + len(pipelines)):
        pipeline, called = pipelines[index % len(pipelines)], clock()
        if pipeline.process_frame_wait():
            waits.append((called, clock(), pipeline._job.times(), list(pipeline._observations())))
        if index < frames:
            pipeline.set_frame_index(index)
            called = clock()
            pipeline.process_frame_start_async()
            starts.append((called, clock()))
    spans = []
    for index, (called, returned, times, observations) in enumerate(waits):
        pipeline = pipelines[index % len(pipelines)]
        route = pipeline.get_device_name()
        spans.append(Span("frame", f"frame {index}", index, route, starts[index][0], returned))
        spans.append(Span("call", "start", index, "", *starts[index]))
        spans.append(Span("call", "wait", index, "", called, returned))
        for stage, ran, observation in zip(pipeline._stages, times, observations, strict=True):
            assert observation is not None
            name = f"group {stage.group}"
            spans.append(Span("stage", name, index, stage.name, ran["began"], ran["ended"]))
            for layer, start, end in _layer_times(
                stage.program.step_layers, observation.step_stamps
            ):
                spans.append(Span("layer", layer, index, stage.name, start, end))
    return spans


def _layer_times(steps: Sequence[str], stamps: Sequence[int]) -> Iterator[tuple[str, int, int]]:
    first = 0
    for layer, run in itertools.groupby(steps):
        after = first + len(list(run))
        yield layer, stamps[first], stamps[after]
        first = after
