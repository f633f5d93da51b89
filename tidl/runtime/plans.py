"""A session's plans: one for the network's first size, and a few for other sizes of late."""

from __future__ import annotations

import weakref
from collections import OrderedDict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial

from tidl._core.exec.device_arrays import Ports, Runner
from tidl.backends.plan.dead_channels import settle_dead_channels
from tidl.backends.plan.fast_math import use_cheapest_rounding
from tidl.backends.plan.machine import WeightStore
from tidl.backends.plan.program import Program
from tidl.backends.settings import CPU_ACC, Settings
from tidl.backends.udl.binding import BoundWorkspace
from tidl.backends.udl.interface import UDLBundle
from tidl.graph.errors import allocating
from tidl.graph.network import Network
from tidl.graph.sizes.resizing import Resizer
from tidl.graph.tensor import Array, Shape, Tensor
from tidl.runtime.devices import DevicePool, refusal
from tidl.runtime.frames import contiguous_inputs, fillable_outputs, open_inputs
from tidl.runtime.outputs import outputs_named

MOST_PLANS = 16
"""Beside the first."""
MOST_ARENA_BYTES = 1 << 29
"""One arena of each of those plans. The latest plan stays, however large."""
# Other sizes may pack a layer for another kernel. Past this many times the first size's entries,
# something is being packed for each size, and the store starts again.
_MOST_STORE_GROWTH = 8
# Each stream bounds its own frames, so the queue need not.
_UNLIMITED_CONTEXTS = 1 << 30


class OtherSize(Exception):
    """A frame is in order, but for another plan."""

    def __init__(self, arrays: tuple[Array, ...]) -> None:
        self.arrays = arrays


class Plan:
    """A network compiled at one size. It is closed once nothing holds it, so never in use."""

    def __init__(
        self, network: Network, program: Program, udl: UDLBundle | None, device_threads: int
    ) -> None:
        self.program = program
        mend = _inputs_of_its_size if network.open_axes else contiguous_inputs
        self.mend_inputs = partial(mend, network.inputs)
        self.ports = Ports(
            network.inputs,
            network.outputs,
            self.mend_inputs,
            partial(fillable_outputs, network.outputs),
            outputs_named(network.output_names),
        )
        self._bind = partial(_bind_beside_others, program, udl, device_threads)
        self._pools: list[DevicePool] = []
        self.runner = Runner(self.ports, BoundWorkspace(program, udl), self._bind, refusal)
        self._finalizer = weakref.finalize(self, self.runner.close)

    def pool(self, devices: int) -> DevicePool:
        if not self._pools:
            pool = DevicePool(self._bind, devices, _UNLIMITED_CONTEXTS, "the session")
            self._pools.append(pool)
            # Another thread may have started devices too, or closed the session, meanwhile.
            if self._pools[0] is not pool or self.runner.closed:
                pool.close()
        return self._pools[0]

    def close(self) -> None:
        self._finalizer()
        for pool in self._pools:
            pool.close()


class Plans:
    """It takes no lock, so that no frame waits for another's planning, and a fork is harmless.

    Two threads that meet a new size together may both plan it.
    """

    def __init__(
        self, network: Network, settings: Settings, udl: UDLBundle | None, device_threads: int
    ) -> None:
        # These make new operations, whose weights would be packed again if each plan applied them.
        if network.open_axes and settings.fast_math:
            network, settings = use_cheapest_rounding(network), replace(settings, fast_math=False)
        if network.open_axes and settings.backends[0] == CPU_ACC:
            network = settle_dead_channels(network)
        self._network, self._settings = network, settings
        self._udl, self._device_threads = udl, device_threads
        self._store: WeightStore = {}
        self.first = self._plan(network)
        if not network.open_axes:
            self._store = {}
        self._first_store = dict(self._store)
        self._first_shapes = tuple(tensor.shape for tensor in network.inputs)
        self._resizer: Resizer | None = None
        self._recent: OrderedDict[tuple[Shape, ...], Plan] = OrderedDict()
        # Also those that were dropped, but that a frame or a stream still holds.
        self._living: list[weakref.ref[Plan]] = []

    def fitting(self, arrays: Sequence[Array]) -> Plan:
        require_open(self.first)
        shapes = tuple([array.shape for array in arrays])
        if shapes == self._first_shapes:
            return self.first
        plan = self._recent.get(shapes) or self._add(shapes)
        with suppress(KeyError):
            self._recent.move_to_end(shapes)
        return plan

    def close(self) -> None:
        self.first.close()
        for reference in list(self._living):
            if plan := reference():
                plan.close()
        self._recent.clear()

    def _plan(self, network: Network) -> Plan:
        with allocating("this network"):
            program = Program(network, self._settings, self._store)
            return Plan(network, program, self._udl, self._device_threads)

    def _add(self, shapes: tuple[Shape, ...]) -> Plan:
        is_swollen = len(self._store) > _MOST_STORE_GROWTH * (len(self._first_store) + 1)
        resizer = self._resizer
        if resizer is None or is_swollen:
            self._resizer = resizer = Resizer(self._network)
            self._store = dict(self._first_store)
        plan = self._plan(resizer.at(dict(zip(self._network.input_names, shapes, strict=True))))
        self._living.append(weakref.ref(plan, self._living.remove))
        if self.first.runner.closed:
            plan.close()
        self._recent[shapes] = plan
        kept = self._recent.copy()
        size = sum(each.program.arena_bytes for each in kept.values())
        while len(kept) > MOST_PLANS or (len(kept) > 1 and size > MOST_ARENA_BYTES):
            old_shapes, old = kept.popitem(last=False)
            size -= old.program.arena_bytes
            self._recent.pop(old_shapes, None)
        return plan


def require_open(plan: Plan) -> None:
    if plan.runner.closed:
        raise refusal("the session is closed, and takes no more frames")


def _inputs_of_its_size(tensors: Sequence[Tensor], frame: object) -> tuple[Array, ...]:
    arrays = open_inputs(tensors, frame)
    if any(array.shape != tensor.shape for array, tensor in zip(arrays, tensors, strict=True)):
        raise OtherSize(arrays)
    return arrays


def _bind_beside_others(program: Program, udl: UDLBundle | None, threads: int) -> BoundWorkspace:
    with allocating("another frame of this network"):
        bound = BoundWorkspace(program, udl)
    if threads == 1:
        # The program may be planned for more, for `run`. Without helpers it runs all the same.
        bound.workspace.close()
    return bound
