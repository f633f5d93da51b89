"""TI's subgraph runtime: blocking calls that run batches on a share of the devices."""

from __future__ import annotations

import operator
import os
import queue
import sys
import threading
from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np

from tidl.graph.errors import TidlError, allocating, require
from tidl.graph.network import Network
from tidl.graph.tensor import Array
from tidl.ti.configuration import Configuration, configured_network
from tidl.ti.executor import Executor
from tidl.ti.frame_processor import allocate_memory
from tidl.ti.indexing import checked_index
from tidl.ti.pipeline import ExecutionObjectPipeline
from tidl.ti.soc import DeviceId, DeviceType, device_count
from tidl.ti.subgraph_data import Conversion, conversions

_PIPELINES_PER_CORE = 2
_DSP_LAYER_TYPES = ("Pooling", "InnerProduct", "SoftMax")

Sample = Sequence[Array]


class _Subgraph:
    """`dsps` run layer group 2; with none, `cores` run the whole network."""

    def __init__(
        self, configuration: Configuration, kind: DeviceType, cores: range, dsps: Sequence[int]
    ) -> None:
        self.dsps = dsps
        configuration.run_full_net = not dsps
        firsts = Executor(kind, map(DeviceId, cores), configuration, 1)
        routes = [[eo] for eo in firsts.get_execution_objects()]
        if dsps:
            seconds = Executor(DeviceType.DSP, map(DeviceId, dsps), configuration, 2)
            for index, route in enumerate(routes):
                route.append(seconds[index % len(dsps)])
        network = configured_network(configuration)
        first, last = (eo._stage.program.network for eo in (routes[0][0], routes[0][-1]))
        self.inputs = conversions("in", configuration, network, first.input_names)
        self.outputs = conversions("out", configuration, network, last.output_names)
        self._idle: queue.SimpleQueue[ExecutionObjectPipeline] = queue.SimpleQueue()
        for route in routes * _PIPELINES_PER_CORE:
            pipeline = ExecutionObjectPipeline(route)
            allocate_memory([pipeline])
            self._idle.put(pipeline)

    def run(self, inputs: Sequence[Sample], outputs: Sequence[Sample]) -> None:
        held: deque[tuple[ExecutionObjectPipeline, Sample]] = deque()
        try:
            for index, (sources, targets) in enumerate(zip(inputs, outputs, strict=True)):
                # Only a caller who holds no pipeline may block for one, or two could deadlock.
                while (pipeline := self._take(block=not held)) is None:
                    self._finish_oldest(held)
                held.append((pipeline, targets))
                buffer = np.asarray(pipeline.get_input_buffer())
                for conversion, source in zip(self.inputs, sources, strict=True):
                    conversion.put(source, buffer)
                pipeline.set_frame_index(index)
                pipeline.process_frame_start_async()
            while held:
                self._finish_oldest(held)
        finally:
            for pipeline, _ in held:
                self._idle.put(pipeline)

    def _take(self, block: bool) -> ExecutionObjectPipeline | None:
        try:
            pipeline = self._idle.get(block)
        except queue.Empty:
            return None
        try:
            # A call that failed or was interrupted leaves its frames behind.
            with suppress(TidlError):
                pipeline.process_frame_wait()
        except BaseException:
            self._idle.put(pipeline)
            raise
        return pipeline

    def _finish_oldest(self, held: deque[tuple[ExecutionObjectPipeline, Sample]]) -> None:
        pipeline, targets = held[0]
        pipeline.process_frame_wait()
        buffer = np.asarray(pipeline.get_output_buffer())
        for conversion, target in zip(self.outputs, targets, strict=True):
            conversion.take(buffer, target)
        self._idle.put(held.popleft()[0])


class _Runtime:
    """The process's subgraphs. Every method needs `lock`."""

    def __init__(self) -> None:
        self.forget()

    def forget(self) -> None:
        self.lock = threading.Lock()
        self.total: int | None = None
        self.subgraphs: dict[int, _Subgraph] = {}

    def share(self, total: int) -> tuple[DeviceType, int]:
        """The type and number of the cores that each subgraph gets. Fixes `total`."""
        require(
            self.total in (None, operator.index(total)),
            f"total is {total}, but an earlier call fixed it at {self.total}; "
            "free every subgraph before changing it",
        )
        kind = DeviceType.EVE if _usable(DeviceType.EVE) else DeviceType.DSP
        cores = _usable(kind)
        require(
            1 <= total <= cores,
            f"total is {total}, but must be from 1 to {cores}: each subgraph needs its own "
            f"{kind.name}",
        )
        self.total = total
        return kind, cores // total

    def subgraph(self, total: int, id: int) -> _Subgraph:
        if total != self.total or operator.index(id) not in self.subgraphs:
            kind, count = self.share(total)
            configuration = _read_configuration(checked_index(id, total, "subgraph"))
            dsps = self._free_dsps()[: None if total == 1 else 1] if kind is DeviceType.EVE else []
            if dsps and not configuration.layer_index_to_layer_group_id:
                network = configured_network(configuration)
                configuration.layer_index_to_layer_group_id = _trailing_group(network)
            is_divided = 2 in configuration.layer_index_to_layer_group_id.values()
            cores = range(id * count, (id + 1) * count)
            self.subgraphs[id] = _Subgraph(configuration, kind, cores, dsps if is_divided else [])
        return self.subgraphs[id]

    def _free_dsps(self) -> list[int]:
        taken = {dsp for subgraph in self.subgraphs.values() for dsp in subgraph.dsps}
        return [dsp for dsp in range(_usable(DeviceType.DSP)) if dsp not in taken]


_runtime = _Runtime()
# The lock and the pipelines may be held by threads that a child does not have.
if sys.platform != "win32":
    os.register_at_fork(after_in_child=_runtime.forget)


def get_preferred_batch_size(total: int) -> int:
    """How many cores each of `total` subgraphs gets."""
    with _runtime.lock:
        return _runtime.share(total)[1]


def init_subgraph(total: int, id: int) -> None:
    """Load `subgraph<id>.cfg` from TIDL_SUBGRAPH_DIR, unless it is loaded."""
    with _runtime.lock:
        _runtime.subgraph(total, id)


def free_subgraph(total: int, id: int) -> None:
    """Give back its devices, once running calls end. With no subgraph left, `total` may change."""
    with _runtime.lock:
        _runtime.share(total)
        _runtime.subgraphs.pop(checked_index(id, total, "subgraph"), None)
        if not _runtime.subgraphs:
            _runtime.total = None


@allocating("this subgraph")
def run_subgraph(
    total: int,
    id: int,
    batch_size: int,
    num_inputs: int,
    num_outputs: int,
    inputs: Sequence[object],
    outputs: Sequence[object],
) -> None:
    """Fill `outputs`. Both lists are flat, sample after sample. Threads may call this at once."""
    with _runtime.lock:
        subgraph = _runtime.subgraph(total, id)
    subgraph.run(
        _samples("inputs", inputs, batch_size, num_inputs, subgraph.inputs),
        _samples("outputs", outputs, batch_size, num_outputs, subgraph.outputs),
    )


def _samples(
    side: str, given: Sequence[object], batch_size: int, count: int, each: Sequence[Conversion]
) -> list[Sample]:
    require(count == len(each), f"num_{side} is {count}, but the subgraph has {len(each)}")
    require(
        len(given) == batch_size * count,
        f"{side} has {len(given)} tensors, but a batch of {batch_size} needs {batch_size * count}",
    )
    arrays = [each[at % count].checked(item, side == "outputs") for at, item in enumerate(given)]
    return [arrays[first : first + count] for first in range(0, len(arrays), count)]


def _usable(kind: DeviceType) -> int:
    text = os.environ.get("TIDL_SUBGRAPH_NUM_EVES", "").strip() or "0"
    try:
        cap = int(text)
    except ValueError:
        raise TidlError(f"TIDL_SUBGRAPH_NUM_EVES is {text!r}, but must be a number") from None
    return min(cap, device_count(kind)) if cap > 0 else device_count(kind)


def _read_configuration(id: int) -> Configuration:
    path = Path(os.environ.get("TIDL_SUBGRAPH_DIR", "")) / f"subgraph{id}.cfg"
    configuration = Configuration(
        is_subgraph_cfg=True, enable_api_trace="TIDL_SUBGRAPH_TRACE" in os.environ
    )
    require(os.path.exists(path), f"there is no {path}; set TIDL_SUBGRAPH_DIR to its folder")
    require(
        configuration.read_from_file(path),
        f"{path} is not a valid subgraph configuration; see the lines that start with 'cfg:'",
    )
    configuration.network = configured_network(configuration)
    return configuration


def _trailing_group(network: Network) -> dict[int, int]:
    """A map that puts the last run of layers that suit a DSP in group 2, and the rest in 1."""
    records = network.board.layers if network.board else ()
    computing = [index for index, record in enumerate(records) if record.type != "Data"]
    groups = dict.fromkeys(computing, 1)
    for index in reversed(computing[1:]):
        if records[index].type not in _DSP_LAYER_TYPES:
            break
        groups[index] = 2
    return groups
