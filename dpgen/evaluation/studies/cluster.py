"""Workers on a Dask cluster.

Each cell goes to one named worker, with the table inside its task. So a worker has one cell at a
time whatever its threads, and the rows are no stored data that Dask could keep or spill to disk.
"""

import logging
import math
import os
import re
import threading
import time
import warnings
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import CancelledError
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

from dpgen.common.device import LAUNCHER_COUNTS, VISIBLE_GPUS, visible_gpus
from dpgen.common.errors import OptionError, quote
from dpgen.evaluation.studies.attempt import Failure, Outcome, attempt, packed
from dpgen.evaluation.studies.grid import Cell, Grid
from dpgen.version import VERSION

log = logging.getLogger(__name__)

SECONDS_TO_ANSWER = 10
SECONDS_WITHOUT_WORKERS = 300
SECONDS_BETWEEN_ROLL_CALLS = 1
SECONDS_BETWEEN_LOOKS = 0.02
_ADDRESS = re.compile(r"((tcp|tls)://)?([\w.-]+|\[[\da-fA-F:]+\]):\d{1,5}")

# Seeds, warnings and logging belong to the process, which another study may share.
_ONE_CELL = threading.Lock()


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
    """Workers may come and go while the study runs."""

    def __init__(self, client: Any, grid: Grid) -> None:
        self._client, self._grid = client, packed(grid)
        self._wants_gpu = bool(grid.devices() - {"cpu"})
        self._members: dict[str, Gpu | None] = {}  # by address
        self._busy: dict[str, tuple[Cell, Any]] = {}
        self._called, self._staffed, self._waiting = -math.inf, time.monotonic(), False

    def has_room(self) -> bool:
        return bool(self._members.keys() - self._busy.keys())

    def start(self, cell: Cell) -> None:
        worker = min(self._members.keys() - self._busy.keys())
        with self._in_touch():
            task = self._client.submit(_attempt, self._grid, cell, workers=[worker], pure=False)
        self._busy[worker] = cell, task

    def outcomes(self) -> list[Outcome]:
        time.sleep(SECONDS_BETWEEN_LOOKS)
        with self._in_touch():
            if time.monotonic() - self._called > SECONDS_BETWEEN_ROLL_CALLS:
                self._roll_call()
            return [outcome for worker in list(self._busy) if (outcome := self._outcome(worker))]

    def _outcome(self, worker: str) -> Outcome | None:
        from distributed import KilledWorker

        cell, task = self._busy[worker]
        outcome = Outcome(cell, Failure("its worker left the cluster.", worker_died=True))
        if worker in self._members:
            if not task.done():
                return None
            try:
                outcome = task.result(SECONDS_TO_ANSWER)
            except TimeoutError:  # It died with the result in hand, as a roll call will show.
                return None
            except (KilledWorker, CancelledError):
                pass
            except Exception as error:
                outcome = Outcome(cell, Failure(f"the cluster could not run it: {error!r}"))
        del self._busy[worker]
        task.release()
        return outcome

    def _roll_call(self) -> None:
        present = self._client.nthreads()
        self._members = {worker: gpu for worker, gpu in self._members.items() if worker in present}
        if new := sorted(present.keys() - self._members.keys()):
            self._enrol(new)
        self._called = time.monotonic()
        if self._members:
            self._staffed, self._waiting = self._called, False
        elif self._called - self._staffed > SECONDS_WITHOUT_WORKERS:
            raise OptionError("cluster", f"had no worker for {SECONDS_WITHOUT_WORKERS} seconds.")
        elif not self._waiting:
            self._waiting = True
            log.warning(f"The cluster has no worker. Waiting up to {SECONDS_WITHOUT_WORKERS} s.")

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
