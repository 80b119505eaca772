"""Running a study's cells: in this process, in local ones, or on a Dask cluster.

Each worker is an executor of its own, with one cell at a time. So it can be held to one GPU, and
its death costs one cell. The table travels inside each task, and is no stored data that Dask could
keep or spill to disk.
"""

import logging
import os
import re
import shutil
import signal
import threading
import warnings
from collections import Counter, deque
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from concurrent.futures import FIRST_COMPLETED, BrokenExecutor, CancelledError, Future, wait
from contextlib import contextmanager, suppress
from multiprocessing.connection import Connection, Pipe
from pathlib import Path
from typing import Any, NamedTuple, Protocol

from joblib.externals.loky import ProcessPoolExecutor, cpu_count

from dpgen.common.device import LAUNCHER_COUNTS, VISIBLE_GPUS, chosen_device, visible_gpus
from dpgen.common.errors import OptionError, quote
from dpgen.common.progress import Progress, Watcher
from dpgen.evaluation.studies.cells import Cell, Failure, Findings, Grid, Outcome, attempt, packed
from dpgen.version import VERSION

log = logging.getLogger(__name__)

MOST_DEATHS = 3  # of workers on one cell, which may itself be what kills them
SECONDS_BETWEEN_CHECKS = 1  # for workers that have joined or left
MOST_BY_DEFAULT = 8  # local workers, as each takes memory of its own
THREAD_LIMITS = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS")
SECONDS_TO_ANSWER = 10
SECONDS_WITHOUT_WORKERS = 300
_ADDRESS = re.compile(r"((tcp|tls)://)?([\w.-]+|\[[\da-fA-F:]+\]):\d{1,5}")

# Seeds, warnings and logging belong to a cluster worker's process, which another study may use too.
_ONE_CELL = threading.Lock()


class Workers(Protocol):
    def present(self) -> Collection[str]:
        """The names of the workers that there are now."""

    def submit(self, worker: str, cell: Cell) -> Future[Outcome]: ...

    def died(self, error: BaseException) -> bool:
        """Whether this error from a future means that its worker died."""


def run_cells(
    cells: Sequence[Cell], workers: Workers, keep: Callable[[Cell, Findings], None], watch: Watcher
) -> dict[Cell, Failure]:
    """`keep` gets each cell's findings once, as they come. The cells that failed are returned."""
    failures: dict[Cell, Failure] = {}
    said: set[str] = set()

    def say_once(topic: str, message: str) -> None:
        if topic not in said:
            said.add(topic)
            log.warning(message)

    watch(Progress("study", 0, len(cells)))
    for done, (cell, outcome) in enumerate(_as_completed(cells, workers), start=1):
        for line, note in outcome.notes.items():
            say_once(line, f"{note} (First in: {cell}.)")
        if isinstance(result := outcome.result, Findings):
            keep(cell, result)
        else:
            failures[cell] = result
            say_once(result.reason, f"A cell failed ({cell}): {result.reason}")
        watch(Progress("study", done, len(cells)))
    return {cell: failures[cell] for cell in cells if cell in failures}


def _as_completed(cells: Sequence[Cell], workers: Workers) -> Iterator[tuple[Cell, Outcome]]:
    """Each cell once. A free worker takes the next, and one whose worker is lost runs again."""
    waiting, deaths = deque(cells), Counter[Cell]()
    running: dict[str, tuple[Cell, Future[Outcome]]] = {}
    while waiting or running:
        present = workers.present()
        for worker in present:
            if waiting and worker not in running:
                cell = waiting.popleft()
                running[worker] = cell, workers.submit(worker, cell)
        wait([future for _, future in running.values()], SECONDS_BETWEEN_CHECKS, FIRST_COMPLETED)
        for worker, (cell, future) in list(running.items()):
            if worker not in present:
                future.cancel()
            if not future.done():
                continue
            del running[worker]
            error = CancelledError() if future.cancelled() else future.exception()
            if error is None:
                yield cell, future.result()
            elif not (future.cancelled() or workers.died(error)):
                yield cell, Outcome(Failure(f"its worker could not run it: {error!r}"))
            elif deaths[cell] + 1 < MOST_DEATHS:
                deaths[cell] += 1
                log.warning(f"A worker was lost, so its cell runs again ({cell}).")
                waiting.appendleft(cell)
            else:
                reason = f"{MOST_DEATHS} workers were lost on it. It may lack memory."
                yield cell, Outcome(Failure(reason, str(error)))


class ThisProcess:
    """No workers: a cell runs as it is submitted."""

    def __init__(self, grid: Grid, scratch: Path) -> None:
        self._grid, self._scratch = packed(grid), scratch

    def present(self) -> Collection[str]:
        return ["this process"]

    def submit(self, worker: str, cell: Cell) -> Future[Outcome]:
        future = Future[Outcome]()
        future.set_result(attempt(self._grid, cell, self._scratch))
        return future

    def died(self, error: BaseException) -> bool:
        return False


class LocalWorkers:
    """A process for each environment. They are loky's, which never import the caller's script."""

    def __init__(self, grid: Grid, scratch: Path, places: Sequence[dict[str, str]]) -> None:
        self._grid, self._scratch = packed(grid), scratch
        self._places = {str(at): place for at, place in enumerate(places)}
        self._lifeline, self._held_open = Pipe(duplex=False)
        self._executors = {worker: self._executor(worker) for worker in self._places}

    def present(self) -> Collection[str]:
        return self._places

    def submit(self, worker: str, cell: Cell) -> Future[Outcome]:
        try:
            return self._executors[worker].submit(attempt, self._grid, cell, self._scratch)
        except BrokenExecutor:
            self._executors[worker] = self._executor(worker)
            return self._executors[worker].submit(attempt, self._grid, cell, self._scratch)

    def died(self, error: BaseException) -> bool:
        return isinstance(error, BrokenExecutor)

    def close(self) -> None:
        for executor in self._executors.values():
            executor.shutdown(kill_workers=True)
        self._lifeline.close()
        self._held_open.close()

    def _executor(self, worker: str) -> Any:
        study = self._lifeline, self._scratch
        return ProcessPoolExecutor(1, initializer=_serve, initargs=study, env=self._places[worker])


def _serve(lifeline: Connection, scratch: Path) -> None:
    """Make a local worker silent, and have it end, even within a cell, if its study is killed."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the study's to act on.
    nowhere = os.open(os.devnull, os.O_WRONLY)
    for stream in (1, 2):
        os.dup2(nowhere, stream)

    def end_with_the_study() -> None:
        with suppress(EOFError, OSError):
            lifeline.recv()  # Nothing is ever sent: this ends when the study's end closes.
        shutil.rmtree(scratch, ignore_errors=True)
        os._exit(0)

    threading.Thread(target=end_with_the_study, daemon=True).start()


def usable_gpus(grid: Grid) -> list[str]:
    """Raises if the grid asks for a GPU and there is none."""
    return visible_gpus() if "cuda" in {chosen_device(name) for name in grid.devices()} else []


def environments(workers: int | None, cells: int, gpus: Sequence[str]) -> list[dict[str, str]]:
    """One for each worker, with its part of the cores and its one GPU."""
    cores = cpu_count()
    count = min(workers or len(gpus) or min(cores, MOST_BY_DEFAULT), cells)
    each = max(1, cores // max(1, count))
    threads = {}
    for name in THREAD_LIMITS:
        limit = os.environ.get(name, os.environ.get(THREAD_LIMITS[0], ""))
        threads[name] = limit if limit.isdecimal() and 0 < int(limit) < each else str(each)
    return [threads | ({VISIBLE_GPUS: gpus[at % len(gpus)]} if gpus else {}) for at in range(count)]


@contextmanager
def connected(address: str) -> Iterator[Any]:
    """A client of the scheduler, with Dask's own logs and warnings off."""
    if not _ADDRESS.fullmatch(address):
        raise OptionError(
            "cluster", f"should be a scheduler's address, as tcp://HOST:PORT, not {quote(address)}."
        )
    try:
        import distributed
    except ImportError:
        raise OptionError("cluster", "needs the extra: pip install 'dpgen[cluster]'.") from None
    with _quiet_dask():
        try:
            client = distributed.Client(address, timeout=SECONDS_TO_ANSWER, set_as_default=False)
        except Exception as error:  # whatever listens there, if anything, is no scheduler for us
            raise OptionError(
                "cluster", f"no Dask scheduler answers at {address}: {quote(error, 200)}"
            ) from None
        try:
            yield client
        finally:
            with suppress(OSError):
                client.close()


@contextmanager
def _quiet_dask() -> Iterator[None]:
    loggers = [logging.getLogger(name) for name in ("distributed", "distributed.client", "tornado")]
    levels = [logger.level for logger in loggers]
    for logger in loggers:
        logger.setLevel(logging.CRITICAL + 1)
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", module="distributed")
            yield
    finally:
        for logger, level in zip(loggers, levels, strict=True):
            logger.setLevel(level)


class Gpu(NamedTuple):
    host: str
    name: str


def assigned_gpus(
    offers: Mapping[str, Sequence[Gpu]], taken: Sequence[Gpu | None]
) -> dict[str, Gpu | None]:
    """Each worker gets the least used GPU that it sees. Those with the least choice go first."""
    users, chosen = Counter(taken), {}
    for worker in sorted(offers, key=lambda worker: len(offers[worker])):
        chosen[worker] = min(offers[worker], key=users.__getitem__, default=None)
        users[chosen[worker]] += 1
    return chosen


class ClusterWorkers:
    """A Dask cluster's workers, by address. They may come and go while the study runs."""

    def __init__(self, client: Any, grid: Grid) -> None:
        self._client, self._grid = client, packed(grid)
        self._wants_gpu = bool(grid.devices() - {"cpu"})
        self._members: dict[str, Gpu | None] = {}

    def present(self) -> Collection[str]:
        with self._in_touch():
            if not self._client.nthreads():
                self._await_a_worker()
            present = self._client.nthreads()
            self._members = {name: gpu for name, gpu in self._members.items() if name in present}
            if new := sorted(present.keys() - self._members.keys()):
                self._enrol(new)
        return self._members

    def submit(self, worker: str, cell: Cell) -> Future[Outcome]:
        with self._in_touch():
            executor = self._client.get_executor(workers=[worker], pure=False)
            return executor.submit(_attempt, self._grid, cell)

    def died(self, error: BaseException) -> bool:
        from distributed import KilledWorker

        return isinstance(error, KilledWorker | CancelledError)

    def _await_a_worker(self) -> None:
        log.warning(f"The cluster has no worker. Waiting up to {SECONDS_WITHOUT_WORKERS} s.")
        try:
            self._client.wait_for_workers(1, timeout=SECONDS_WITHOUT_WORKERS)
        except TimeoutError:
            problem = f"had no worker for {SECONDS_WITHOUT_WORKERS} seconds."
            raise OptionError("cluster", problem) from None

    def _enrol(self, workers: Sequence[str]) -> None:
        """A worker gets no rows until it has shown that it runs this dpgen."""
        offers = {}
        answers = self._client.run(_introduce, self._wants_gpu, workers=workers, on_error="return")
        for worker, answer in answers.items():
            if isinstance(answer, OSError):  # It has gone again.
                continue
            if isinstance(answer, Exception) or answer[0] != VERSION:
                found = repr(answer) if isinstance(answer, Exception) else f"it has {answer[0]}"
                raise OptionError("cluster", f"worker {worker} needs dpgen {VERSION}: {found}.")
            offers[worker] = [Gpu(worker.rpartition(":")[0], name) for name in answer[1]]
        for worker, gpu in assigned_gpus(offers, list(self._members.values())).items():
            if gpu:
                self._client.run(_keep_to_gpu, gpu.name, workers=[worker], on_error="ignore")
            self._members[worker] = gpu

    @contextmanager
    def _in_touch(self) -> Iterator[None]:
        try:
            yield
        except OptionError:
            raise
        except Exception as error:
            if self._client.status == "running" and not isinstance(error, OSError):
                raise OptionError(
                    "cluster", f"the scheduler cannot serve dpgen {VERSION}: {error!r}."
                ) from None
            raise ConnectionError("the connection to the cluster's scheduler was lost.") from None


def _introduce(wants_gpu: bool) -> tuple[str, list[str]]:
    return VERSION, visible_gpus() if wants_gpu else []


def _keep_to_gpu(name: str) -> None:
    """CUDA reads this when it starts, so it comes before the worker's first cell."""
    os.environ[VISIBLE_GPUS] = name


def _attempt(packed_grid: bytes, cell: Cell) -> Outcome:
    from distributed import get_worker

    with _ONE_CELL:
        # A launcher may have started the workers, but they are no copies of one run.
        hidden = {name: os.environ.pop(name) for name in LAUNCHER_COUNTS if name in os.environ}
        try:
            return attempt(packed_grid, cell, Path(get_worker().local_directory))
        finally:
            os.environ.update(hidden)
