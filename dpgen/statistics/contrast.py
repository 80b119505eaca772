"""A score that tells public rows from synthetic ones. Its real mean says how to mix the two."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from dpgen.common.storing import storable
from dpgen.common.types import Floats
from dpgen.statistics.marginal import CodedRows, Marginal
from dpgen.statistics.statistic import Statistic
from dpgen.statistics.units import Units


@storable
@dataclass(frozen=True, eq=False)
class Contrast(Statistic):
    """A sum of one term for each of some marginals.

    Attributes:
        terms: For each marginal, a value for each cell.
        means: Of the clipped score, in the synthetic rows and in the public ones.
    """

    marginals: tuple[Marginal, ...]
    terms: tuple[Floats, ...]
    clip: float
    means: tuple[float, float]

    size = 1

    @property
    def is_fitted(self) -> bool:
        """It chooses the mix, and holds nothing to itself after that."""
        return False

    def of_codes(self, rows: CodedRows) -> Floats:
        scores = np.zeros(len(rows))
        for marginal, term in zip(self.marginals, self.terms, strict=True):
            scores += term[rows.cells(marginal)]
        return scores

    @property
    def reads(self) -> tuple[int, ...]:
        return ()

    def unclipped(self, units: Units) -> Iterator[Floats]:
        yield self.of_codes(units.coded)[:, None]
