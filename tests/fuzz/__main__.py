"""Fuzzes what parses or plans: `python -m tests.fuzz --cases 1000`. `make fuzz` adds sanitizers.

`--readers graphs` checks valid random graphs in place of damaged files.

A case depends only on the seed, the reader and its number, so `--start N --cases 1` repeats one,
and `--start` resumes a run. Chunks run in child processes, and a crash costs one case.
"""

import argparse
import faulthandler
import multiprocessing
import os
import pickle
import shutil
import signal
import sys
import tempfile
import time
import traceback
from collections import Counter
from pathlib import Path

import tests.conftest  # noqa: F401  It turns the peers' telemetry off.
from tests.fuzz import originals as makers
from tests.fuzz.cases import OUTCOMES, READERS, TARGETS, run_case, run_target, target, write_case

GRAPHS = "graphs"
CHUNK = 1000
SECONDS_PER_CASE = 60
COUNTED = (*OUTCOMES, "faults")
FORK = multiprocessing.get_context("fork")


def write_originals(reader, path):
    with tempfile.TemporaryDirectory() as scratch:
        if reader in TARGETS:
            originals = target(reader).prepare(Path(scratch))
        else:
            originals = getattr(makers, reader)(Path(scratch), thorough=True)
        path.write_bytes(pickle.dumps(originals))


def originals_of(reader, folder):
    """Made once, in another process, so that the peers' threads and libraries stay out of this.

    Not by a pool: a child that is forked while its thread ends can inherit a sanitizer's lock.
    """
    path = folder / f"{reader}.pickle"
    if not path.exists():
        maker = FORK.Process(target=write_originals, args=(reader, path))
        maker.start()
        maker.join()
    return pickle.loads(path.read_bytes())


class Chunk:
    """Runs cases in a child, and in a new one after the case that ends it."""

    def __init__(self, reader, originals, seed, numbers, folder):
        self.reader, self.originals, self.seed = reader, originals, seed
        self.numbers, self.folder = numbers, folder
        self.current = FORK.RawValue("q", numbers.start)
        self.counts = FORK.RawArray("q", len(COUNTED))
        self.scratch = Path(tempfile.mkdtemp())
        self.start()

    def start(self):
        self.process = FORK.Process(target=self.work, daemon=True)
        self.process.start()

    def work(self):
        faulthandler.register(signal.SIGALRM, chain=True)
        for number in range(self.current.value, self.numbers.stop):
            self.current.value = number
            signal.alarm(SECONDS_PER_CASE)
            try:
                self.counts[COUNTED.index(self.run(number))] += 1
            except Exception:
                self.report(traceback.format_exc())

    def run(self, number):
        if self.reader == GRAPHS:
            # Only here, so that onnxruntime stays out of the process that forks.
            from tests.fuzz.graphs.checks import check_graph

            check_graph((self.seed, number), self.scratch)
            return "ran"
        if self.reader in TARGETS:
            return run_target(self.reader, self.originals, self.seed, number, self.scratch)
        paths = write_case(self.reader, self.originals, self.seed, number, self.scratch)
        return run_case(self.reader, paths, number)

    def report(self, text):
        kept = self.folder / f"{self.reader}-{self.seed}-{self.current.value}"
        shutil.copytree(self.scratch, kept, dirs_exist_ok=True)
        (kept / "fault.txt").write_text(text)
        self.counts[-1] += 1
        print(f"FAULT in {kept}: {text.strip().splitlines()[-1][:200]}", flush=True)

    def is_finished(self):
        if self.process.exitcode:
            self.report(f"the process ended with status {self.process.exitcode}")
            self.current.value += 1
            self.start()
        return self.process.exitcode == 0


def fuzz(reader, given):
    originals = None if reader == GRAPHS else originals_of(reader, given.folder)
    if reader in TARGETS:
        # Once, and not in each child.
        target(reader)
    totals = Counter(dict.fromkeys(COUNTED, 0))
    stop, began = given.start + given.cases, time.monotonic()
    size = min(CHUNK, -(-given.cases // given.jobs))
    waiting, running = list(range(given.start, stop, size)), []
    while waiting or running:
        while waiting and len(running) < given.jobs:
            first = waiting.pop(0)
            numbers = range(first, min(first + size, stop))
            running.append(Chunk(reader, originals, given.seed, numbers, given.folder))
        time.sleep(0.05)
        for chunk in [chunk for chunk in running if chunk.is_finished()]:
            running.remove(chunk)
            shutil.rmtree(chunk.scratch)
            totals.update(dict(zip(COUNTED, chunk.counts, strict=True)))
            done = min([*waiting[:1], *(other.numbers.start for other in running), stop])
            counts = ", ".join(f"{count:,} {name}" for name, count in totals.items())
            rate = totals.total() / (time.monotonic() - began)
            print(f"{reader} up to {done}: {counts}; {rate:.0f} cases/s", flush=True)
    return totals["faults"]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", type=int, default=1000, help="for each reader")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--start", type=int, default=0, help="the first case's number")
    usual = (*READERS, *TARGETS)
    parser.add_argument("--readers", nargs="+", choices=(*usual, GRAPHS), default=usual)
    parser.add_argument("--jobs", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument(
        "--folder", type=Path, default=Path("build/fuzz"), help="keeps originals and faulty cases"
    )
    given = parser.parse_args()
    given.folder.mkdir(parents=True, exist_ok=True)
    return 1 if sum(fuzz(reader, given) for reader in given.readers) else 0


if __name__ == "__main__":
    sys.exit(main())
