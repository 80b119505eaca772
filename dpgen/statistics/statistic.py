"""A statistic maps each unit to a bounded vector. A measurement is its noisy sum over real units.

The same statistic on synthetic units is a linear operator on their weights, which is all that
calibration and the fit check need of it.
"""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, Generic, TypeVar

import numpy as np
import torch
from scipy import sparse

from dpgen.common.storing import storable
from dpgen.common.types import Floats, Ints
from dpgen.statistics.operators import Cells, Dense, Operator

if TYPE_CHECKING:
    from dpgen.statistics.units import Units

CHUNK_VALUES = 2**19
UNCOUNTED = -1  # the cell of a unit that a partition leaves out


def clipped(vectors: Floats, clip: float) -> Floats:
    """Each row, shortened to a length of at most `clip`. One that is not finite becomes 0."""
    with np.errstate(all="ignore"):
        lengths = np.sqrt(np.einsum("ij,ij->i", vectors, vectors))
        result = vectors * (clip / np.maximum(lengths, clip))[:, None]
    result[~np.isfinite(lengths)] = 0
    return result


def clipped_sparse(vectors: sparse.csr_array, clip: float) -> sparse.csr_array:
    """The same, for vectors that are mostly zeros."""
    vectors = vectors.copy()
    vectors.sum_duplicates()
    with np.errstate(all="ignore"):
        lengths = np.sqrt(vectors.power(2).sum(axis=1)).repeat(np.diff(vectors.indptr))
        vectors.data *= clip / np.maximum(lengths, clip)
    vectors.data[~np.isfinite(lengths)] = 0
    return vectors


class Statistic(ABC):
    """Within dpgen, subclass it as a frozen, `storable` dataclass of public values.

    A unit's vector must depend on that unit alone. Whoever sums the vectors shortens each to
    `clip`, so a statistic need not bound its own. A user's statistic is a `Tabulated`, as no code
    from outside the package is given a real row.
    """

    clip: float
    reads_children: ClassVar[bool] = False  # whether it needs all of a unit's rows

    @property
    @abstractmethod
    def size(self) -> int:
        """The length of a vector."""

    @abstractmethod
    def unclipped(self, units: "Units") -> Iterator[Floats]:
        """The units' vectors, in chunks at [unit, entry]."""

    @property
    def role(self) -> str:
        """What it is for, in words. A resumed run is given the earlier one of the same role."""
        return type(self).__name__.lower()

    @property
    def reads(self) -> Collection[int] | None:
        """The modelled columns whose values it needs beside the codes, or None for all values."""
        return None

    @property
    def is_fitted(self) -> bool:
        """Whether the synthetic units are held to its measurement, and checked against it."""
        return True

    def operator(self, units: "Units", device: torch.device) -> Operator:
        vectors = np.concatenate([clipped(chunk, self.clip) for chunk in self.unclipped(units)])
        return Dense(torch.tensor(vectors, dtype=torch.float32, device=device))

    def spans(self, count: int) -> Iterator[slice]:
        """Of so many units, runs whose vectors fit in a cache."""
        step = max(CHUNK_VALUES // self.size, 1)
        return (slice(start, start + step) for start in range(0, count, step))


class Partition(Statistic):
    """Counts: each unit lies in one cell at most. Their noise is rounded to whole numbers."""

    clip = 1.0

    @abstractmethod
    def cells(self, units: "Units") -> Ints:
        """Each unit's cell, or UNCOUNTED."""

    def counts(self, units: "Units") -> Floats:
        cells = self.cells(units)
        return np.bincount(cells[(cells >= 0) & (cells < self.size)], minlength=self.size).astype(
            float
        )

    def unclipped(self, units: "Units") -> Iterator[Floats]:
        cells = self.cells(units)
        return (
            1.0 * (cells[span, None] == np.arange(self.size)) for span in self.spans(len(cells))
        )

    def operator(self, units: "Units", device: torch.device) -> Operator:
        return Cells(torch.tensor(self.cells(units), dtype=torch.int64, device=device), self.size)


S_co = TypeVar("S_co", bound=Statistic, covariant=True)
S = TypeVar("S", bound=Statistic)


@storable
@dataclass(frozen=True, eq=False)
class Measurement(Generic[S_co]):
    """A statistic's noisy sum over the real units.

    Attributes:
        statistic: What was summed.
        sums: One for each entry of its vector. Counts may be negative.
        sd: The standard deviation of the noise on each sum.
        strategy_weight: 1 if the entries' noise is independent. Otherwise the statistic is a
            marginal, and `strategy.noise_sds` gives the covariance.
        stage: The stage of the run that paid for it.
    """

    statistic: S_co
    sums: Floats
    sd: float
    strategy_weight: float = 1
    stage: str = ""


def of_kind(measurements: Iterable[Measurement[Any]], kind: type[S]) -> list[Measurement[S]]:
    """Those whose statistic is of this very class, in the order of their measuring."""
    return [each for each in measurements if type(each.statistic) is kind]


Measurements = Sequence[Measurement[Any]]
