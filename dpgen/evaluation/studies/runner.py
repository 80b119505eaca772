"""Hands cells to workers until each has findings or has failed."""

import logging
from collections import Counter, deque
from collections.abc import Callable, Iterable, Sequence
from typing import Protocol

from dpgen.common.progress import Progress, Watcher
from dpgen.evaluation.studies.attempt import Failure, Outcome
from dpgen.evaluation.studies.grid import Cell, Findings

log = logging.getLogger(__name__)

MOST_DEATHS = 3  # of workers on one cell, which may itself be what kills them


class Workers(Protocol):
    """Each has one cell at a time, and each cell that is started gives exactly one outcome."""

    def has_room(self) -> bool: ...

    def start(self, cell: Cell) -> None: ...

    def outcomes(self) -> Iterable[Outcome]:
        """Wait a while for some. There may be none."""


def run_cells(
    cells: Sequence[Cell], workers: Workers, keep: Callable[[Cell, Findings], None], watch: Watcher
) -> dict[Cell, Failure]:
    """`keep` gets each cell's findings once, as they come. The cells that failed are returned."""
    waiting, deaths, done = deque(cells), Counter[Cell](), 0
    failures: dict[Cell, Failure] = {}
    said: set[str] = set()

    def say_once(topic: str, message: str) -> None:
        if topic not in said:
            said.add(topic)
            log.warning(message)

    while done < len(cells):
        watch(Progress("study", done, len(cells)))
        while waiting and workers.has_room():
            workers.start(waiting.popleft())
        for outcome in workers.outcomes():
            cell, result = outcome.cell, outcome.result
            for line, note in outcome.notes.items():
                say_once(line, f"{note} (First in: {cell}.)")
            if isinstance(result, Findings):
                keep(cell, result)
            elif result.worker_died and deaths[cell] + 1 < MOST_DEATHS:
                deaths[cell] += 1
                log.warning(f"A worker was lost, so its cell runs again ({cell}).")
                waiting.appendleft(cell)
                continue
            else:
                failures[cell] = result
                say_once(result.reason, f"A cell failed ({cell}): {result.reason}")
            done += 1
    watch(Progress("study", done, len(cells)))
    return {cell: failures[cell] for cell in cells if cell in failures}
