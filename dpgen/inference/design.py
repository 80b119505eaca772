"""Which rows each posterior of a trajectory is fitted to, and which it is scored on."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from dpgen.common.types import Ints
from dpgen.inference.grid import Job
from dpgen.inference.models import RESAMPLED, Model
from dpgen.inference.options import SETS

FOLDS = 5
FEWEST_ROWS = 25
SIZES = 8


class Point(NamedTuple):
    model: Model
    real_rows: int
    synthetic_rows: int

    @property
    def root(self) -> "Point":
        """Where this point's branch leaves the trunk."""
        return Point(self.model.without_synthetic_rows(), self.real_rows, 0)

    def entries(self) -> dict[str, object]:
        rows = {"real_rows": self.real_rows, "synthetic_rows": self.synthetic_rows}
        return {"loss": self.model.loss} | rows | self.model.entries()


@dataclass(frozen=True)
class Split:
    """A point takes the first rows of each order, so that a curve moves by the added rows alone."""

    repeat: int
    real: Ints
    scored: Ints
    stream: Ints
    recycled: Ints  # random numbers that pick real rows for the resampled model

    def job(self, point: Point) -> Job:
        real, rows = self.real[: point.real_rows], point.synthetic_rows
        if point.model.loss == RESAMPLED:
            return Job(point.model, real, real[self.recycled[:rows] % len(real)])
        return Job(point.model, real, self.stream[:rows])


@dataclass(frozen=True)
class Design:
    """Positions in one table of the learner's rows, the test rows and the synthetic rows."""

    own: Ints
    test: Ints
    synthetic: Ints
    stream_rows: int
    rng: np.random.Generator

    @property
    def scored(self) -> Ints:
        return self.test if len(self.test) else self.own

    @property
    def sizes(self) -> list[int]:
        """The values of m."""
        return spaced(min(FEWEST_ROWS, math.ceil(self.stream_rows / 10)), self.stream_rows)

    def splits(self, repeats: int | None) -> list[Split]:
        """Without test rows, the learner's own are cross-validated."""
        if len(self.test):
            return self.whole_splits(repeats or SETS)
        return self.folded_splits(self.own[:0], repeats or SETS // FOLDS)

    def whole_splits(self, repeats: int) -> list[Split]:
        return [
            self._split(repeat, self.rng.permutation(self.own), np.arange(len(self.test)))
            for repeat in range(repeats)
        ]

    def folded_splits(self, first: Ints, repeats: int) -> list[Split]:
        """Each fold of the scored rows is scored by fits to `first`, and then the other folds."""
        splits = []
        for repeat in range(repeats):
            order = self.rng.permutation(len(self.scored))
            folds = np.arange(len(order)) % FOLDS
            for fold in range(FOLDS):
                others = self.rng.permutation(self.scored[order[folds != fold]])
                splits.append(self._split(repeat, np.r_[first, others], order[folds == fold]))
        return splits

    def _split(self, repeat: int, real: Ints, scored: Ints) -> Split:
        stream = self.rng.choice(self.synthetic, self.stream_rows, replace=False)
        return Split(repeat, real, scored, stream, self.rng.integers(2**62, size=len(stream)))


def spaced(least: int, most: int) -> list[int]:
    """Counts that are evenly spaced in the logarithm, and round but for the last."""
    rounded = (round(float(f"{rows:.2g}")) for rows in np.geomspace(least, most, SIZES)[:-1])
    return sorted({*(min(rows, most) for rows in rounded), most})
