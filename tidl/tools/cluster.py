"""Ranks samples on a dask.distributed cluster. Importing this needs the `cluster` extra."""

from __future__ import annotations

import secrets
import threading
import time
from collections.abc import Generator, Sequence
from concurrent.futures import CancelledError
from contextlib import suppress
from pathlib import Path
from typing import Any, cast

import distributed
from distributed import KilledWorker, WorkerPlugin, get_worker

from tidl.graph.errors import TidlError, require
from tidl.graph.tensor import Array
from tidl.runtime.session import Session
from tidl.tools.ranking import UNREADABLE, Opener, image_or_none, rank
from tidl.vision.datasets import Samples

_dask: Any = distributed  # Its client has no type annotations.

CONNECT_SECONDS = 10
WORKERLESS_SECONDS = 60
# Enough that no worker waits for the client, without copying all the data to the scheduler.
_CHUNKS_PER_THREAD = 4


class _Model(WorkerPlugin):
    """The scheduler gives a plugin to each worker once, also to those that join later."""

    def __init__(self, opener: Opener, are_images: bool) -> None:
        self._opener, self._are_images = opener, are_images
        self._session: Session | None = None

    def setup(self, worker: Any) -> None:
        # This runs on the worker's event loop, so the first task compiles the network instead.
        self._opening, self._threads = threading.Lock(), worker.state.nthreads

    def rank(self, samples: Samples) -> Array:
        with self._opening:
            session = self._session = self._session or self._opener(self._threads)
        return rank(session, samples, self._are_images)

    def teardown(self, worker: Any) -> None:
        if self._session:
            self._session.close()


def _rank(plugin: str, samples: Samples) -> Array:
    return cast(_Model, get_worker().plugins[plugin]).rank(samples)


def rank_on_cluster(
    opener: Opener, chunks: Sequence[Samples], are_images: bool, address: str
) -> Generator[tuple[int, Array]]:
    """Yield each chunk's position and result, in the order they finish."""
    try:
        client = _dask.Client(address, timeout=CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise TidlError(
            f"cannot reach a dask scheduler at {address}: {error}; "
            "give the address that `dask scheduler` prints"
        ) from error
    plugin = f"tidl-{secrets.token_hex(8)}"
    try:
        client.register_plugin(_Model(opener, are_images), name=plugin)
        yield from _results(client, plugin, chunks)
    except KilledWorker as error:
        raise TidlError(f"the same samples ended several workers: {error}") from error
    except (OSError, CancelledError) as error:
        raise TidlError(f"lost the dask scheduler at {address}: {error}") from error
    finally:
        if client.status == "running":
            with suppress(OSError):
                client.unregister_worker_plugin(plugin)
        client.close()


def _results(client: Any, plugin: str, chunks: Sequence[Samples]) -> Generator[tuple[int, Array]]:
    pending: dict[Any, int] = {}
    submitted, last_worker_seen = 0, time.monotonic()
    while pending or submitted < len(chunks):
        if threads := sum(client.nthreads().values()):
            last_worker_seen = time.monotonic()
        require(
            time.monotonic() - last_worker_seen < WORKERLESS_SECONDS,
            f"the scheduler has had no workers for {WORKERLESS_SECONDS} s; "
            f"start some with `dask worker {client.scheduler.address}`",
        )
        while submitted < len(chunks) and len(pending) <= _CHUNKS_PER_THREAD * threads:
            pending[client.submit(_rank, plugin, chunks[submitted], pure=False)] = submitted
            submitted += 1
        with suppress(TimeoutError):
            with client.as_current():
                finished = _dask.wait(list(pending), timeout=1, return_when="FIRST_COMPLETED").done
            for future in finished:
                # A worker may take a finished result with it; the scheduler then computes it anew.
                best = future.result(timeout=1)
                position = pending.pop(future)
                _require_same_files(chunks[position], best)
                yield position, best


def _require_same_files(samples: Samples, best: Array) -> None:
    for sample, row in zip(samples, best, strict=True):
        if isinstance(sample, Path) and row[0] == UNREADABLE:
            require(
                image_or_none(sample) is None,
                f"a worker cannot read {sample}, though this machine can; "
                "every worker needs the folder at the same path, or else use an .npz",
            )
