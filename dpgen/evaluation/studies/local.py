"""Workers on this machine.

They are loky's processes, which never import the caller's script. Each has a pipe of its own, in
place of a pool's shared queue, so that one's death leaves the others at work.
"""

import os
import shutil
import signal
import tempfile
import threading
from collections.abc import Iterator, Sequence
from contextlib import suppress
from multiprocessing.connection import Connection, Pipe, wait
from pathlib import Path
from queue import SimpleQueue
from typing import Any

from joblib.externals.loky import cpu_count
from joblib.externals.loky.backend import get_context

from dpgen.common.device import VISIBLE_GPUS, chosen_device, visible_gpus
from dpgen.evaluation.studies.attempt import Failure, Outcome, attempt, packed
from dpgen.evaluation.studies.grid import Cell, Grid

MOST_BY_DEFAULT = 8  # as each takes memory of its own
THREAD_LIMITS = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS")
SECONDS_TO_END = 5


def usable_gpus(grid: Grid) -> list[str]:
    """Raises if the grid asks for a GPU and there is none."""
    return visible_gpus() if "cuda" in {chosen_device(name) for name in grid.devices()} else []


def environments(workers: int | None, cells: int, gpus: Sequence[str]) -> list[dict[str, str]]:
    """One for each worker, with its share of the cores and its one GPU."""
    cores = cpu_count()
    count = min(workers or len(gpus) or min(cores, MOST_BY_DEFAULT), cells)
    share = max(1, cores // max(1, count))
    threads = {}
    for name in THREAD_LIMITS:
        limit = os.environ.get(name, os.environ.get(THREAD_LIMITS[0], ""))
        threads[name] = limit if limit.isdecimal() and 0 < int(limit) < share else str(share)
    return [threads | ({VISIBLE_GPUS: gpus[at % len(gpus)]} if gpus else {}) for at in range(count)]


class ThisProcess:
    """No workers: the cells run here, one after another."""

    def __init__(self, grid: Grid, scratch: Path) -> None:
        self._grid, self._scratch = packed(grid), scratch
        self._cells: list[Cell] = []

    def has_room(self) -> bool:
        return not self._cells

    def start(self, cell: Cell) -> None:
        self._cells.append(cell)

    def outcomes(self) -> Iterator[Outcome]:
        yield attempt(self._grid, self._cells.pop(), self._scratch)


class LocalWorkers:
    """A process starts with its first cell, and another takes its place if it dies."""

    def __init__(self, grid: Grid, scratch: Path, places: Sequence[dict[str, str]]) -> None:
        self._grid, self._scratch = packed(grid), scratch
        self._vacant = list(places)
        self._idle: list[_Worker] = []
        self._busy: dict[_Worker, Cell] = {}

    def has_room(self) -> bool:
        return bool(self._idle or self._vacant)

    def start(self, cell: Cell) -> None:
        fresh = not self._idle
        worker = _Worker(self._vacant.pop(0), self._scratch) if fresh else self._idle.pop()
        self._busy[worker] = cell
        with suppress(OSError):  # `outcomes` will find it dead.
            if fresh:
                worker.pipe.send_bytes(self._grid)
            worker.pipe.send(cell)

    def outcomes(self) -> Iterator[Outcome]:
        ready = wait([worker.pipe for worker in self._busy], timeout=1)
        for worker in [worker for worker in self._busy if worker.pipe in ready]:
            try:
                outcome = worker.pipe.recv()
            except (EOFError, OSError):
                reason = f"its worker died, with status {worker.end()}. It may lack memory."
                outcome = Outcome(self._busy[worker], Failure(reason, worker_died=True))
                self._vacant.append(worker.environment)
            else:
                self._idle.append(worker)
            del self._busy[worker]
            yield outcome

    def close(self) -> None:
        workers = [*self._idle, *self._busy]
        for worker in workers:
            worker.pipe.close()
        for worker in workers:
            worker.end()


class _Worker:
    def __init__(self, environment: dict[str, str], scratch: Path) -> None:
        self.environment, self._scratch = environment, Path(tempfile.mkdtemp(dir=scratch))
        self.pipe, far_end = Pipe()
        self._process = get_context("loky").Process(
            target=_serve, args=(far_end, self._scratch), env=environment
        )
        with far_end:
            self._process.start()

    def end(self) -> int | None:
        """Its exit status."""
        self.pipe.close()
        self._process.join(SECONDS_TO_END)
        if self._process.is_alive():  # deep in a library's call, where it cannot see the pipe
            os.kill(self._process.pid, getattr(signal, "SIGKILL", signal.SIGTERM))
            self._process.join()
        shutil.rmtree(self._scratch, ignore_errors=True)
        return self._process.exitcode


def _serve(pipe: Connection, scratch: Path) -> None:
    """A worker's life. It ends, even within a cell, once the study closes the pipe or dies."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the study's to act on.
    nowhere = os.open(os.devnull, os.O_WRONLY)
    for stream in (1, 2):
        os.dup2(nowhere, stream)
    inbox = SimpleQueue[Any]()

    def leave() -> None:
        shutil.rmtree(scratch, ignore_errors=True)
        os._exit(0)

    def listen() -> None:
        with suppress(EOFError, OSError):
            inbox.put(pipe.recv_bytes())
            while True:
                inbox.put(pipe.recv())
        leave()

    threading.Thread(target=listen, daemon=True).start()
    grid = inbox.get()
    with suppress(OSError):
        while True:
            pipe.send(attempt(grid, inbox.get(), scratch))
    leave()
