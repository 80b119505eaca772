"""Scores of predictions on real rows, and their worth in real rows.

Standard errors and intervals cover both the scored rows and the repeats. Where rows have `persons`,
those are the units that are independent.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.stats import rankdata

from dpgen.common.types import Bools, Floats, Ints

RESAMPLES = 400


@dataclass(frozen=True)
class Estimate:
    mean: float = math.nan
    se: float = math.nan


@dataclass(frozen=True)
class Scores:
    """The means by row and by repeat of values at [repeat, row]. A failed repeat is NaN."""

    by_row: Floats
    by_repeat: Floats
    persons: Ints | None = None

    @classmethod
    def of(cls, values: Floats, persons: Ints | None = None) -> Self:
        by_repeat = values.mean(axis=1)
        kept = values[~np.isnan(by_repeat)]
        return cls((kept if len(kept) else values).mean(axis=0), by_repeat, persons)

    def __sub__(self, other: Self) -> Self:
        """Paired by row and by repeat."""
        return type(self)(
            self.by_row - other.by_row, self.by_repeat - other.by_repeat, self.persons
        )

    @property
    def repeats(self) -> Floats:
        return self.by_repeat[~np.isnan(self.by_repeat)]

    @property
    def mean(self) -> float:
        return float(self.by_row.mean())

    @property
    def estimate(self) -> Estimate:
        variance = _variance_of_mean(self.by_row, self.persons) + _variance_of_mean(self.repeats)
        return Estimate(self.mean, math.sqrt(variance))


def _variance_of_mean(values: Floats, persons: Ints | None = None) -> float:
    if persons is not None:
        own = np.unique(persons, return_inverse=True)[1]
        values = np.bincount(own, values - values.mean()) * (own.max() + 1) / len(values)
    return float(values.var(ddof=1)) / len(values) if len(values) > 1 else 0.0


def auroc(log_scores: Floats, labels: Bools, persons: Ints | None = None) -> Estimate:
    """From each row's placement among those of the other label (DeLong et al. 1988)."""
    log_scores = log_scores[~np.isnan(log_scores).any(axis=1)]
    if labels.all() or not labels.any() or not len(log_scores):
        return Estimate()
    risks = np.where(labels, np.exp(-log_scores), -np.expm1(-log_scores))
    ranks = rankdata(risks, axis=1)
    positives = (ranks[:, labels] - rankdata(risks[:, labels], axis=1)) / np.sum(~labels)
    negatives = (ranks[:, ~labels] - rankdata(risks[:, ~labels], axis=1)) / np.sum(labels)
    people = (None, None) if persons is None else (persons[labels], persons[~labels])
    estimate = Scores.of(positives, people[0]).estimate
    variance = estimate.se**2 + _variance_of_mean(negatives.mean(axis=0), people[1])
    return Estimate(estimate.mean, math.sqrt(variance))


def extra_real_rows(
    branch: Sequence[Scores], real_only: Mapping[int, Scores], rng: np.random.Generator
) -> tuple[float, float, float]:
    """How many more real rows would reach a branch's best score, with a 95% bootstrap interval.

    `real_only` maps numbers of real rows to scores, from the branch's own number upwards.
    Infinity means more rows than that curve has.
    """
    points, counts = [*real_only.values(), *branch], list(real_only)
    by_row = np.array([point.by_row for point in points])

    def extra(means: Floats) -> float:
        return _reach(counts, means[: len(counts)], means[len(counts) :].min()) - counts[0]

    # Rows are resampled for all points at once, which keeps them paired.
    persons = np.arange(by_row.shape[1]) if points[0].persons is None else points[0].persons
    own = np.unique(persons, return_inverse=True)[1]
    size = int(own.max()) + 1
    times = (np.bincount(rng.integers(size, size=size), minlength=size) for _ in range(RESAMPLES))
    resampled = np.array([by_row @ each[own] / each[own].sum() for each in times])
    for at, point in enumerate(points):
        spread = point.repeats - point.repeats.mean()
        resampled[:, at] += rng.choice(spread, (RESAMPLES, len(spread))).mean(axis=1)
    lower, upper = np.quantile(list(map(extra, resampled)), [0.025, 0.975], method="nearest")
    return extra(by_row.mean(axis=1)), float(lower), float(upper)


def _reach(counts: Sequence[int], scores: Floats, goal: float) -> float:
    """The first count whose score is as low as the goal, by interpolation in the logarithm."""
    reached = np.flatnonzero(scores <= goal)
    if not len(reached):
        return math.inf
    if (at := reached[0]) == 0:
        return counts[0]
    logs = np.log1p([counts[at], counts[at - 1]])
    return float(np.expm1(np.interp(goal, scores[[at, at - 1]], logs)).round())
