"""Each column's codes and their estimated proportions, from its noisy counts or histograms."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from dpgen.common.types import Floats
from dpgen.estimation.consistency import Pooled
from dpgen.estimation.density import code_counts, refitted
from dpgen.estimation.histograms import Histograms
from dpgen.estimation.public import PublicPrior, PublicRows
from dpgen.estimation.shrinkage import positive_proportions
from dpgen.estimation.zeros import Zeros, structural_zeros
from dpgen.statistics.histogram import Histogram
from dpgen.statistics.linear_bins import LinearBins
from dpgen.statistics.marginal import Axis, Marginal
from dpgen.statistics.statistic import Measurement, Measurements, of_kind
from dpgen.statistics.strategy import noise_sds
from dpgen.tables.coding import Coding

COUNT, COLUMNS = "count", "columns"  # the stages with which every run begins
MIN_NOISY_ROWS = 10


def floored(count: Measurement[Marginal]) -> int:
    """The noisy count as defaults and divisors use it."""
    return max(int(count.sums[0]), MIN_NOISY_ROWS)


def pooled_count(measurements: Measurements, columns: "Columns") -> float:
    """The number of units, from the totals of all counts. It is far closer than the first count."""
    # A number's own counts, in format 1, were smoothed to be positive, which added rows.
    smoothed = [columns.one_way[at] for at in columns.numbers]
    tables = [each for each in of_kind(measurements, Marginal) if each not in smoothed]
    return _pooled_total(tables, columns.histograms) if tables else columns.noisy_rows


def _pooled_total(tables: Sequence[Measurement[Marginal]], histograms: Histograms) -> float:
    variances = [each.statistic.size * noise_sds(each)[1] ** 2 for each in tables]
    variances += [each.statistic.size * each.sd**2 for each in histograms]
    totals = [each.sums.sum() for each in (*tables, *histograms)]
    return max(float(np.average(totals, weights=np.reciprocal(variances))), MIN_NOISY_ROWS)


@dataclass(frozen=True)
class Columns:
    coding: Coding
    noisy_rows: int
    one_way: list[Measurement[Marginal]]  # for a number, estimated from its histograms
    histograms: Histograms = ()
    findings: Sequence[str] = ()  # the patterns that were learnt, in words
    public: PublicRows | None = None  # that serve as a prior

    @classmethod
    def of(cls, coding: Coding, noisy_rows: int, measurements: Measurements) -> Self:
        """From those of the stage `columns`: each column's histograms, or else its counts."""
        own = [measured for measured in measurements if measured.stage == COLUMNS]
        histograms = of_kind(own, Histogram)
        one_way = {each.statistic.columns[0]: each for each in of_kind(own, Marginal)}
        counts = [each for each in measurements if each.stage == COUNT]
        total = _pooled_total([*counts, *one_way.values()], histograms) if histograms else 0
        for at, name in enumerate(coding.schema.columns):
            if levels := [each for each in histograms if each.statistic.column == at]:
                marginal = Marginal((Axis.whole(at, coding.sizes[at]),))
                sums, sd = code_counts(levels, coding.bins[name])
                # Any rows that are lacking would later be added evenly, and swell the tails' bins.
                one_way[at] = Measurement(marginal, sums * total / sums.clip(0).sum(), sd)
        return cls(coding, noisy_rows, [one_way[at] for at in range(len(coding.sizes))], histograms)

    def refitted(self, measurements: Measurements) -> Self:
        """With each number's density fitted afresh. Its bins stay, as marginals count them."""
        if not self.histograms:  # format 1 kept none
            return self
        bins = dict(self.coding.bins)
        sums = {each.statistic.column: each for each in of_kind(measurements, LinearBins)}
        for at, name in enumerate(self.coding.schema.columns):
            if name in bins:
                bins[name] = refitted(bins[name], self.histograms_of(at), sums.get(at))
        columns = self.of(replace(self.coding, bins=bins), self.noisy_rows, measurements)
        return replace(columns, findings=self.findings)

    @property
    def counted(self) -> list[Measurement[Marginal]]:
        """The one-way marginals that were measured as they stand."""
        estimated = {histogram.statistic.column for histogram in self.histograms}
        return [measured for at, measured in enumerate(self.one_way) if at not in estimated]

    @property
    def count_noise(self) -> float:
        """The sd of the noise on one count, in units, for the median column."""
        return float(np.median([measured.sd for measured in self.one_way]))

    def histograms_of(self, column: int) -> Histograms:
        return [each for each in self.histograms if each.statistic.column == column]

    @staticmethod
    def joint(measurements: Measurements) -> list[Measurement[Marginal]]:
        """The marginals that were measured after the columns' own."""
        later = (each for each in of_kind(measurements, Marginal) if each.stage != COLUMNS)
        return [each for each in later if each.statistic.axes]

    @cached_property
    def prior(self) -> PublicPrior | None:
        given = self.coding, self.one_way, self.noisy_rows
        return PublicPrior.of(self.public, *given) if self.public else None

    def informed(self, marginal: Marginal, pooled: Pooled, total: float) -> Pooled:
        """A marginal's estimated counts, in the light of any public rows."""
        if self.prior is None:
            return pooled
        counts, variance = self.prior.fused(marginal, pooled.counts, pooled.variance, total)
        return replace(pooled, counts=counts, variance=variance)

    @cached_property
    def zeros(self) -> list[Zeros]:
        return structural_zeros(self.coding)

    @cached_property
    def proportions(self) -> list[Floats]:
        totals = dict.fromkeys(range(len(self.one_way)), float(self.noisy_rows))
        for at in {each.statistic.column for each in self.histograms}:
            totals[at] = self.one_way[at].sums.clip(0).sum()
        proportions = []
        for measured, total in zip(self.one_way, totals.values(), strict=True):
            noisy = Pooled(measured.sums, np.full(len(measured.sums), measured.sd**2))
            counts = self.informed(measured.statistic, noisy, total).counts
            proportions.append(positive_proportions(counts / total, measured.sd / total))
        return proportions

    @cached_property
    def numbers(self) -> dict[int, Floats]:
        """By position, each numeric column's proportions in its bins, without missing values."""
        names = enumerate(self.coding.schema.columns)
        bins = {at: self.coding.bins[name] for at, name in names if name in self.coding.bins}
        return {at: self.proportions[at][: len(own)] for at, own in bins.items()}
