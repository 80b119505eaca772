"""One attempt at a cell, as a worker makes it. Whatever happens comes back as an Outcome."""

import logging
import pickle
import traceback
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from dpgen.common.errors import InputError
from dpgen.evaluation.studies.grid import Cell, Findings, Grid


@dataclass(frozen=True)
class Failure:
    reason: str
    trace: str = ""
    worker_died: bool = False


@dataclass(frozen=True)
class Outcome:
    cell: Cell
    result: Findings | Failure
    notes: dict[str, str] = field(default_factory=dict)  # dpgen's warnings, by their line of code


def packed(grid: Grid) -> bytes:
    """For the way to a worker. These bytes hold the private rows, and are never stored."""
    return pickle.dumps(grid)


def attempt(packed_grid: bytes, cell: Cell, scratch: Path) -> Outcome:
    with _noted() as notes, warnings.catch_warnings(action="ignore"):
        try:
            return Outcome(cell, pickle.loads(packed_grid).run(cell, scratch), notes)
        except Exception as error:
            kind = "" if isinstance(error, InputError) else f"{type(error).__name__}: "
            return Outcome(cell, Failure(f"{kind}{error}", traceback.format_exc()), notes)


class _Notes(logging.Handler):
    def __init__(self) -> None:
        super().__init__(logging.WARNING)
        self.by_line: dict[str, str] = {}

    def emit(self, record: logging.LogRecord) -> None:
        self.by_line.setdefault(f"{record.name}:{record.lineno}", record.getMessage())


@contextmanager
def _noted() -> Iterator[dict[str, str]]:
    """Gather dpgen's warnings in place of showing them."""
    logger, notes = logging.getLogger("dpgen"), _Notes()
    before = logger.handlers, logger.propagate
    logger.handlers, logger.propagate = [notes], False
    try:
        yield notes.by_line
    finally:
        logger.handlers, logger.propagate = before
