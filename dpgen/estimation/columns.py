"""Each column's codes and their estimated proportions, from its noisy counts or histograms."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

from dpgen.common.types import Floats
from dpgen.estimation.density import code_counts
from dpgen.estimation.shrinkage import positive_proportions
from dpgen.estimation.zeros import Zeros, structural_zeros
from dpgen.marginals.marginal import Axis, Histogram, Marginal, Measurement
from dpgen.tables.coding import Coding


@dataclass(frozen=True)
class Columns:
    coding: Coding
    noisy_rows: int
    one_way: list[Measurement]  # for a number, estimated from its histograms
    histograms: Sequence[Histogram] = ()

    @classmethod
    def of(
        cls,
        coding: Coding,
        noisy_rows: int,
        histograms: Sequence[Histogram],
        counted: Iterable[Measurement],
    ) -> Self:
        """`counted` has the counts of the columns that have no histogram, in order."""
        one_way, counted = [], iter(counted)
        for at, name in enumerate(coding.schema.columns):
            if own := [histogram for histogram in histograms if histogram.column == at]:
                marginal = Marginal((Axis.whole(at, coding.sizes[at]),))
                one_way.append(Measurement(marginal, *code_counts(own, coding.bins[name])))
            else:
                one_way.append(next(counted))
        return cls(coding, noisy_rows, one_way, histograms)

    @property
    def counted(self) -> list[Measurement]:
        """The one-way marginals that were measured as they stand."""
        estimated = {histogram.column for histogram in self.histograms}
        return [measured for at, measured in enumerate(self.one_way) if at not in estimated]

    def histograms_of(self, column: int) -> list[Histogram]:
        return [histogram for histogram in self.histograms if histogram.column == column]

    @cached_property
    def zeros(self) -> list[Zeros]:
        return structural_zeros(self.coding)

    @cached_property
    def proportions(self) -> list[Floats]:
        rows = self.noisy_rows
        return [positive_proportions(m.counts / rows, m.sd / rows) for m in self.one_way]

    @cached_property
    def numbers(self) -> dict[int, Floats]:
        """By position, each numeric column's proportions in its bins, without missing values."""
        names = enumerate(self.coding.schema.columns)
        bins = {at: self.coding.bins[name] for at, name in names if name in self.coding.bins}
        return {at: self.proportions[at][: len(own)] for at, own in bins.items()}
