"""A study as a grid of cells, each of which can run anywhere and in any order."""

import hashlib
import logging
import math
import pickle
import traceback
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from dpgen.common.device import DeviceName
from dpgen.common.errors import InputError


@dataclass(frozen=True)
class Cell:
    """One release and all that is measured on it. ε is infinite with no noise, and None for the
    real rows."""

    variant: str | None
    epsilon: float | None
    repeat: int

    def __str__(self) -> str:
        epsilon = self.epsilon and self.epsilon < math.inf and f"epsilon {self.epsilon:g}"
        return ", ".join(filter(None, [self.variant, epsilon or None, f"repeat {self.repeat}"]))

    @property
    def key(self) -> str:
        spelt = repr((self.variant, self.epsilon, self.repeat))
        return hashlib.sha256(spelt.encode()).hexdigest()[:24]

    def columns(self) -> dict[str, Any]:
        """What leads each of its rows in the study's table."""
        variant = {} if self.variant is None else {"variant": self.variant}
        return variant | {"epsilon": self.epsilon or math.nan, "repeat": self.repeat}

    def paired_rng(self, seed: int) -> np.random.Generator:
        """The same for every variant and ε of a repeat."""
        return np.random.default_rng(np.random.SeedSequence(seed, spawn_key=[0, self.repeat]))

    def own_rng(self, seed: int) -> np.random.Generator:
        return np.random.default_rng(np.random.SeedSequence(seed, spawn_key=[1, int(self.key, 16)]))


@dataclass(frozen=True)
class Findings:
    """A cell's rows of the study's table, and any points for the scatter plot."""

    rows: list[dict[str, Any]]
    scatter: list[list[float]] = field(default_factory=list)


class Grid(Protocol):
    """It travels to the workers, with the table that it holds."""

    def cells(self) -> list[Cell]: ...

    def devices(self) -> set[DeviceName]:
        """Those that its cells ask for."""

    def run(self, cell: Cell, scratch: Path) -> Findings:
        """Temporary files go in `scratch`."""


@dataclass(frozen=True)
class Failure:
    reason: str
    trace: str = ""


@dataclass(frozen=True)
class Outcome:
    result: Findings | Failure
    notes: dict[str, str] = field(default_factory=dict)  # dpgen's warnings, by their line of code


def packed(grid: Grid) -> bytes:
    """For the way to a worker. These bytes hold the private rows, and are never stored."""
    return pickle.dumps(grid)


def attempt(packed_grid: bytes, cell: Cell, scratch: Path) -> Outcome:
    """Run one cell, as a worker does. An error comes back as a failure."""
    with _noted() as notes, warnings.catch_warnings(action="ignore"):
        try:
            return Outcome(pickle.loads(packed_grid).run(cell, scratch), notes)
        except Exception as error:
            kind = "" if isinstance(error, InputError) else f"{type(error).__name__}: "
            return Outcome(Failure(f"{kind}{error}", traceback.format_exc()), notes)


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
