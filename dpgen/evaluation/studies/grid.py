"""A study as a grid of cells, each of which can run anywhere and in any order."""

import hashlib
import math
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from dpgen.common.device import DeviceName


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
