"""A real scheduler and worker processes, started by dask's own commands, on loopback only."""

import gc
import json
import os
import subprocess
import sys
import time
import weakref
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from distributed import Client

import tidl
from tests.colour_data import colour_folders, colour_network, colour_samples
from tests.ti_networks import classifier
from tests.tools.metrics.scenes import detector, segmenter, write_coco, write_masks
from tidl.cli.main import main
from tidl.tools.metrics import cluster as cluster_module


class Cluster:
    def __init__(self, folder):
        self.folder, self.processes = folder, []
        file = folder / "scheduler.json"
        self.start("scheduler", "--port", "0", "--scheduler-file", file)
        deadline = time.monotonic() + 60
        while not (file.exists() and file.read_text().rstrip().endswith("}")):
            assert time.monotonic() < deadline, (folder / "0.log").read_text()
            time.sleep(0.05)
        self.address = json.loads(file.read_text())["address"]

    def start(self, *arguments):
        local = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
        with (self.folder / f"{len(self.processes)}.log").open("w") as log:
            command = [sys.executable, "-m", "dask", *arguments, *local]
            self.processes.append(
                subprocess.Popen(command, stdout=log, stderr=log, cwd=self.folder)
            )

    def with_workers(self, count):
        """Start as many as are lacking, and give them all."""
        for _ in range(count - len(self.workers())):
            self.start("worker", self.address, "--nthreads", "1", "--no-nanny")
        with Client(self.address, set_as_default=False) as client:
            client.wait_for_workers(count, timeout=60)
        return self.workers()

    def workers(self):
        return [process for process in self.processes[1:] if process.poll() is None]

    def stop(self):
        for process in self.processes:
            process.kill()
            process.wait()


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    started = Cluster(tmp_path_factory.mktemp("cluster"))
    yield started
    started.stop()


def test_a_scheduler_without_workers_is_an_error(tmp_path, cluster, monkeypatch):
    for worker in cluster.workers():
        worker.kill()
        worker.wait()
    monkeypatch.setattr(cluster_module, "WORKERLESS_SECONDS", 0.5)
    colour_folders(tmp_path)
    with pytest.raises(tidl.TidlError, match=r"no workers.*dask worker tcp://127"):
        tidl.evaluate(colour_network(), tmp_path, scheduler=cluster.address)


def test_an_address_that_is_not_one_is_an_error(tmp_path):
    colour_folders(tmp_path)
    with pytest.raises(tidl.TidlError, match="cannot reach a dask scheduler at nonsense://"):
        tidl.evaluate(colour_network(), tmp_path, scheduler="nonsense://127.0.0.1")


def test_a_failed_client_is_gone_before_the_next_starts(tmp_path, monkeypatch):
    """If the collector closed it while the next one started, dask would deadlock."""
    clients, alive = [], []

    class Unreachable:
        def __init__(self, *_, **__):
            alive.append(sum(client() is not None for client in clients))
            clients.append(weakref.ref(self))
            self.cycle = self
            raise OSError("no answer")

    colour_folders(tmp_path)
    monkeypatch.setattr("distributed.Client", Unreachable)
    gc.disable()
    try:
        for _ in range(2):
            with pytest.raises(tidl.TidlError, match="no answer"):
                tidl.evaluate(colour_network(), tmp_path, scheduler="tcp://127.0.0.1:1")
    finally:
        gc.enable()
    assert alive == [0, 0]


def test_the_command_names_unreadable_images_as_it_does_locally(tmp_path, cluster, capsys):
    cluster.with_workers(2)
    colour_folders(tmp_path, each=30)
    (tmp_path / "red/broken.jpg").touch()
    tidl.save(colour_network(), tmp_path / "model.tidl")
    printed = []
    for extra in ([], ["--scheduler", cluster.address]):
        assert main(["eval", str(tmp_path / "model.tidl"), str(tmp_path), "--json", *extra]) == 0
        printed.append(json.loads(capsys.readouterr().out))
    assert printed[0] == printed[1]
    assert printed[1]["unreadable"] == [str(tmp_path / "red/broken.jpg")]


def test_every_metric_gives_its_local_figures(tmp_path, cluster):
    cluster.with_workers(2)
    found, true = np.random.default_rng(0).integers(0, 3, (2, 40, 8, 8))
    for network, data, settings in [
        (detector(), write_coco(tmp_path, photos=40), {}),
        (segmenter(), write_masks(tmp_path, found, true), {}),
        (colour_network(), tmp_path / "images", {"reference": colour_network()}),
    ]:
        here = tidl.evaluate(network, data, **settings)
        there = tidl.evaluate(network, data, scheduler=cluster.address, **settings)
        assert (there.count, there.metrics, there.per_class) == (40, here.metrics, here.per_class)


@pytest.mark.skipif(not Path("/proc/self/cwd").exists(), reason="needs a path that is per process")
def test_images_that_only_the_client_sees_are_an_error(tmp_path, cluster, monkeypatch):
    cluster.with_workers(2)
    colour_folders(tmp_path)
    monkeypatch.chdir(tmp_path)
    with pytest.raises(tidl.TidlError, match="every worker needs the folder at the same path"):
        tidl.evaluate(colour_network(), "/proc/self/cwd", scheduler=cluster.address)


def test_a_workers_refusal_reaches_the_caller(tmp_path, cluster):
    cluster.with_workers(2)
    colour_folders(tmp_path)
    network = tidl.insert_layer(colour_network(), "scores", "Unknown")
    with pytest.raises(tidl.TidlError, match=r"nothing implements.*'Unknown'"):
        tidl.evaluate(network, tmp_path, scheduler=cluster.address)


def watched_layers(log):
    """A layer that changes nothing, and logs each process that receives it or runs it."""

    def note(event):
        with open(log, "a") as file:
            file.write(f"{event} {os.getpid()}\n")
        return log

    class Passenger:
        def __reduce__(self):
            return note, ("received",)

    def watch(x):
        note("ran")
        time.sleep(0.001)
        return x

    layers = tidl.UDLRegistry(cookie=Passenger())
    layers.register("Watch")(watch)
    return layers


@pytest.mark.parametrize("kill", [False, True])
def test_two_workers_give_the_local_predictions(tmp_path, cluster, kill):
    workers, log, done = cluster.with_workers(2), tmp_path / "log", []
    network = classifier(tmp_path).load()
    rng = np.random.default_rng(0)
    brightness = rng.integers(1, 256, (640, 3, 1, 1))
    data = rng.integers(0, brightness, (640, 3, 16, 16)).astype(np.uint8), rng.integers(0, 10, 640)
    local = tidl.evaluate(network, data)
    assert len(np.unique(local.predictions, axis=0)) > 10

    def progress(count):
        done.append(count)
        if kill and sum(done) >= 160 and f"ran {workers[0].pid}\n" in log.read_text():
            workers[0].kill()

    remote = tidl.evaluate(
        tidl.insert_layer(network, 3, "Watch"),
        data,
        scheduler=cluster.address,
        udl=watched_layers(log),
        progress=progress,
    )
    assert np.array_equal(remote.predictions, local.predictions)
    assert (remote.top1, remote.top5, sum(done)) == (local.top1, local.top5, 640)
    assert len(cluster.workers()) == (1 if kill else 2)
    events = Counter(log.read_text().splitlines())
    for worker in workers:
        assert events[f"received {worker.pid}"] == 1
        assert events[f"ran {worker.pid}"] > 0
    with Client(cluster.address, set_as_default=False) as client:
        plugins = client.run(lambda dask_worker: list(dask_worker.plugins))
    assert "tidl" not in str(plugins)


def test_losing_the_scheduler_is_an_error(tmp_path, monkeypatch):
    monkeypatch.setattr(cluster_module, "CONNECT_SECONDS", 3)
    doomed = Cluster(tmp_path)
    try:
        doomed.with_workers(1)
        with pytest.raises(tidl.TidlError, match="lost the dask scheduler"):
            tidl.evaluate(
                colour_network(),
                colour_samples(3000),
                scheduler=doomed.address,
                progress=lambda _: doomed.stop(),
            )
    finally:
        doomed.stop()
