"""Does a metric's work on a dask.distributed cluster. Importing this needs the `cluster` extra."""

from __future__ import annotations

import gc
import secrets
import threading
import time
from collections.abc import Generator, Sequence
from concurrent.futures import CancelledError
from contextlib import ExitStack, suppress
from typing import Any, cast

import distributed
from distributed import KilledWorker, WorkerPlugin, get_worker

from tidl.graph.errors import TidlError, require
from tidl.tools.metrics.base import Opener, Work

_dask: Any = distributed  # Its client has no type annotations.

CONNECT_SECONDS = 10
WORKERLESS_SECONDS = 60
# Enough that no worker waits for the client, without copying all the data to the scheduler.
_CHUNKS_PER_THREAD = 4


class _Model(WorkerPlugin):
    """The scheduler gives a plugin to each worker once, also to those that join later."""

    def __init__(self, opener: Opener) -> None:
        self._opener = opener
        self._work: Work | None = None

    def setup(self, worker: Any) -> None:
        # This runs on the worker's event loop, so the first task compiles the network instead.
        self._opening, self._opened = threading.Lock(), ExitStack()

    def work(self, chunk: Any) -> list[Any]:
        with self._opening:
            work = self._work = self._work or self._opened.enter_context(self._opener())
        return work(chunk)

    def teardown(self, worker: Any) -> None:
        self._opened.close()


def _work(plugin: str, chunk: Any) -> list[Any]:
    return cast(_Model, get_worker().plugins[plugin]).work(chunk)


def work_on_cluster(
    opener: Opener, chunks: Sequence[Any], address: str
) -> Generator[tuple[int, list[Any]]]:
    """Yield each chunk's position and result, in the order they finish."""
    # A client that failed to connect is closed by the collector. If that ran while the next one
    # starts, it would wait for ever for the lock that dask holds meanwhile.
    gc.collect()
    try:
        client = _dask.Client(address, timeout=CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise TidlError(
            f"cannot reach a dask scheduler at {address}: {error}; "
            "give the address that `dask scheduler` prints"
        ) from error
    plugin = f"tidl-{secrets.token_hex(8)}"
    try:
        client.register_plugin(_Model(opener), name=plugin)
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


def _results(client: Any, plugin: str, chunks: Sequence[Any]) -> Generator[tuple[int, list[Any]]]:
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
            pending[client.submit(_work, plugin, chunks[submitted], pure=False)] = submitted
            submitted += 1
        with suppress(TimeoutError):
            with client.as_current():
                finished = _dask.wait(list(pending), timeout=1, return_when="FIRST_COMPLETED").done
            for future in finished:
                # A worker may take a finished result with it; the scheduler then computes it anew.
                results = future.result(timeout=1)
                yield pending.pop(future), results
