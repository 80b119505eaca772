"""How a run's mixture fits its noisy measurements, and which pairs of columns those cover."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations, zip_longest

import numpy as np

from dpgen.common.types import Floats
from dpgen.marginals.marginal import CodedRows, Marginal, Measurement
from dpgen.release.folder import StoredRun
from dpgen.tables.schema import Category, Schema

SDS_95 = 1.96
MOST_DOUBT = 0.05  # on a pair that counts as well measured, as a share of the rows


@dataclass(frozen=True)
class Fit:
    """A measurement beside the mixture's answer to it, all as shares of the rows."""

    marginal: Marginal
    synthetic: Floats
    measured: Floats
    sd: float

    @cached_property
    def columns(self) -> list[int]:
        return [axis.column for axis in self.marginal.axes]

    @property
    def margin(self) -> float:
        return SDS_95 * self.sd

    @cached_property
    def gap(self) -> float:
        """Half the L1 distance: the share of rows that would have to move."""
        return float(np.abs(self.synthetic - self.measured).sum() / 2)

    @property
    def noise(self) -> float:
        """The gap that the real table itself would be expected to show."""
        return self.noise_on(self.marginal.size)

    def noise_on(self, cells: int) -> float:
        """The same once the counts are summed into fewer cells, if their noise is independent."""
        return self.sd * math.sqrt(cells * self.marginal.size / (2 * math.pi))

    @cached_property
    def within(self) -> int:
        """The cells whose synthetic share is inside the error bar."""
        return int(np.sum(np.abs(self.synthetic - self.measured) <= self.margin))


def measured_fits(run: StoredRun) -> list[Fit]:
    """Each column's, and then every marginal's in the order of its measuring."""
    if run.mixture is None:
        return []
    rows = CodedRows(np.asfortranarray(run.mixture.codes))
    weights = run.mixture.weights / run.mixture.weights.sum()
    measurements = run.measurements()
    total = _total_rows(measurements, run)
    # A baseline without noise stores a nominal sd, which sets its defaults.
    sd_scale = 0 if run.privacy["epsilon"] is None else 1 / total
    return [
        Fit(m.marginal, rows.counts(m.marginal, weights), m.counts / total, m.sd * sd_scale)
        for m in measurements
    ]


def _total_rows(measurements: Sequence[Measurement], run: StoredRun) -> float:
    """From the measurements' own totals, as the noisy count's error would outgrow an error bar.

    A number's own counts are left out: they were smoothed to be positive, which adds rows.
    """
    smoothed = [not isinstance(column, Category) for column in run.schema.columns.values()]
    plain = [m for m, skip in zip_longest(measurements, smoothed) if not skip]
    if not plain:
        return run.noisy_rows
    precisions = [1 / (m.marginal.size * m.sd**2) for m in plain]
    return max(np.average([m.counts.sum() for m in plain], weights=precisions), run.noisy_rows / 2)


def pair_doubts(fits: Sequence[Fit], schema: Schema) -> dict[tuple[int, int], float]:
    """For each measured pair, both ways round: the noise or the gap on it, whichever is larger.

    A pair takes its best measurement. A parity is two counts, which do not give a pair's table.
    A pair is no surer than a category's own counts: merged bins keep a trend, but merging a
    thousand codes into five groups says little of any of them.
    """
    one_way = zip(fits, schema.columns.values(), strict=False)
    own = [fit.noise if isinstance(column, Category) else 0 for fit, column in one_way]
    doubts: dict[tuple[int, int], float] = {}
    for fit in fits[len(own) :]:
        if fit.marginal.parity:
            continue
        shape = fit.marginal.shape
        errors = (fit.synthetic - fit.measured).reshape(shape)
        for one, other in combinations(np.flatnonzero(np.array(shape) > 1), 2):
            on_pair = errors.sum(axis=tuple(set(range(len(shape))) - {one, other}))
            a, b = fit.columns[one], fit.columns[other]
            doubt = max(fit.noise_on(on_pair.size), np.abs(on_pair).sum() / 2, own[a], own[b])
            doubts[a, b] = doubts[b, a] = min(doubt, doubts.get((a, b), math.inf))
    return doubts
