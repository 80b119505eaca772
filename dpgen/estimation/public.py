"""Public rows as a prior on the private ones. This is post-processing.

They are taken to err as a random sample of some size would. That size, their *worth*, is not known:
it is their own number at best, and far less if they are of other people. Each noisy table of counts
tells it by how much it surprises them.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from dpgen.common.storing import storable
from dpgen.common.types import Floats, Ints
from dpgen.estimation.histograms import Histograms, least_squares_counts
from dpgen.statistics.grouping import merge_neighbours, ranks
from dpgen.statistics.marginal import CodedRows, Marginal
from dpgen.statistics.statistic import Measurement
from dpgen.tables.coding import Bins, Coding
from dpgen.tables.table import Table

# Their worth over their number, and how likely each is held to be at first.
WORTHS = 3.0 ** -np.arange(11)
CHANCES = np.r_[3, np.ones(len(WORTHS) - 1)]
UNSEEN_ROWS = 0.5  # in the variance of a cell, which may hold private rows though it has no public
# A column is set aside if weighting it to the private proportions would leave less of the rows.
LEAST_EFFICIENCY = 0.5
RAKING_PASSES, LARGEST_FACTOR = 4, 5.0
PIECES, BIN_ROWS, SHAPE_ROWS = (
    512,
    100,
    3.0,
)  # of a density; of worth for a bin, and in a cell's shape


@storable
@dataclass(frozen=True, eq=False)
class PublicRows:
    """In the modelled columns. One that they lack is blank throughout. The weights sum to 1."""

    values: Floats
    weights: Floats

    @property
    def number(self) -> float:
        """That of the rows with equal weights which would tell as much (Kish 1965)."""
        return 1 / float(self.weights @ self.weights)

    @property
    def lacking(self) -> list[int]:
        return np.flatnonzero(np.isnan(self.values).all(axis=0)).tolist()


def _beliefs(surprises: Floats, noise: Floats, errors: Floats) -> Floats:
    """In each of WORTHS. `noise` is a variance, and so are the public `errors` at full worth."""
    variances = noise + errors / WORTHS[:, None]
    logs = np.log(CHANCES) - (np.log(variances) + surprises**2 / variances).sum(axis=1) / 2
    beliefs = np.exp(logs - logs.max())
    return beliefs / beliefs.sum()


def _errors(shares: Floats, number: float, total: float) -> Floats:
    """The variance of private counts about the public shares of their total. Both are samples."""
    return total**2 * (shares + UNSEEN_ROWS / number) * (1 / number + 1 / total)


def fused(
    counts: Floats, noise: Floats, shares: Floats, number: float, total: float
) -> tuple[Floats, Floats, float]:
    """The posterior means and variances of noisy counts, and the worth of so many public rows."""
    errors, surprises = _errors(shares, number, total), counts - total * shares
    beliefs = _beliefs(surprises, noise, errors)
    gains = beliefs @ (errors / (errors + noise * WORTHS[:, None]))
    return total * shares + gains * surprises, gains * noise, number * float(beliefs @ WORTHS)


@dataclass(frozen=True)
class PublicPrior:
    """The public rows under a run's codes.

    Attributes:
        rows: Their codes.
        weights: As they were given.
        raked: Weights that give each column the best estimate of its private proportions.
        unused: The columns that they lack, or in which they are too unlike the private rows.
    """

    rows: CodedRows
    weights: Floats
    raked: Floats
    unused: Sequence[int]

    @classmethod
    def of(
        cls,
        public: PublicRows,
        coding: Coding,
        one_way: Sequence[Measurement[Marginal]],
        total: int,
    ) -> Self:
        rows = CodedRows(coding.encode(Table(coding.schema, public.values)))
        unused, aims = public.lacking, {}
        for at in (at for at in range(len(one_way)) if at not in public.lacking):
            measured = one_way[at]
            shares = rows.counts(measured.statistic, public.weights)
            clear = (measured.sums - 2 * measured.sd).clip(0) / total
            if (clear**2 / (shares + UNSEEN_ROWS / public.number)).sum() * LEAST_EFFICIENCY > 1:
                unused.append(at)
            else:
                noise = np.full(len(shares), measured.sd**2)
                aims[measured.statistic] = fused(
                    measured.sums, noise, shares, public.number, total
                )[0]
        raked = public.weights
        for marginal, counts in [*aims.items()] * RAKING_PASSES:
            factors = counts / total / rows.counts(marginal, raked).clip(1e-12)
            raked = raked * factors.clip(1 / LARGEST_FACTOR, LARGEST_FACTOR)[rows.cells(marginal)]
            raked /= raked.sum()
        return cls(rows, public.weights, raked, sorted(unused))

    def covers(self, marginal: Marginal) -> bool:
        return not any(at in self.unused for at in marginal.columns)

    def fused(
        self, marginal: Marginal, counts: Floats, noise: Floats, total: float
    ) -> tuple[Floats, Floats]:
        """A marginal's counts and their variances, in the light of the public ones."""
        if not self.covers(marginal):
            return counts, noise
        weights = self.raked if len(marginal.axes) > 1 else self.weights
        shares = self.rows.counts(marginal, weights)
        return fused(counts, noise, shares, 1 / float(weights @ weights), total)[:2]

    def worth(self, measurements: Sequence[Measurement[Marginal]], total: float) -> float:
        """In rows, by all these marginals at once."""
        number = 1 / float(self.raked @ self.raked)
        if not (known := [each for each in measurements if self.covers(each.statistic)]):
            return number
        shares = np.concatenate([self.rows.counts(each.statistic, self.raked) for each in known])
        surprises = np.concatenate([each.sums for each in known]) - total * shares
        noise = np.concatenate([np.full(len(each.sums), each.sd**2) for each in known])
        return number * float(_beliefs(surprises, noise, _errors(shares, number, total)) @ WORTHS)


def with_public_shape(
    bins: Bins, histograms: Histograms, ticks: Ints, weights: Floats, most_bins: int | None
) -> Bins:
    """A number's density within each bin, in the light of its public values.

    Each bin keeps its mass, which marginals correct. With `most_bins`, they may be cut finer.
    """
    weights, number = weights / weights.sum(), weights.sum() ** 2 / (weights @ weights)
    order = np.argsort(ticks)
    marks = ticks[order][weights[order].cumsum().searchsorted((np.arange(PIECES) + 0.5) / PIECES)]
    heaps = np.intersect1d(marks, ticks[order][1:][np.diff(ticks[order]) == 0])
    edges = np.unique(np.r_[bins.edges, marks, heaps + 1])
    holders = bins.edges.searchsorted(edges[:-1], side="right") - 1
    own = bins.mass[holders] * _within(
        holders, np.diff(bins.grid.rank(edges)) + 1e-6 * np.diff(edges)
    )
    shares = _sums(edges.searchsorted(ticks, side="right") - 1, weights, len(own))

    cells = histograms[-1].statistic.edges.searchsorted(edges[:-1], side="right") - 1
    noise, by_cell = least_squares_counts(histograms)[1], _sums(cells, own)
    counts, _, worth = fused(by_cell, noise, _sums(cells, shares), number, own.sum())
    shape = _within(cells, worth * shares + SHAPE_ROWS * _within(cells, own))
    mass = shape * np.maximum(counts, 0.01 * by_cell)[cells]
    firsts = edges.searchsorted(bins.edges[bins.starts])
    in_bin = np.arange(len(bins)).repeat(np.diff(firsts))
    mass = _within(in_bin, mass) * np.bincount(in_bin, own)[in_bin]
    mass = np.maximum(mass, np.finfo(np.float32).tiny)

    if most_bins and (count := min(int(worth / BIN_ROWS), most_bins)) > len(bins):
        starts = merge_neighbours(mass, np.c_[ranks(mass), 1e6 * in_bin], count)
        firsts = np.union1d(firsts, starts)
    return replace(bins, edges=edges, mass=mass, starts=firsts)


def _within(groups: Ints, masses: Floats) -> Floats:
    return masses / _sums(groups, masses)[groups]


def _sums(groups: Ints, masses: Floats, count: int = 0) -> Floats:
    return np.bincount(groups, masses, count).astype(float)
