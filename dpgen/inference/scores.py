"""Scores of predictions on real rows, with errors that cover both the rows and the repeats."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.stats import rankdata

from dpgen.common.types import Bools, Floats


@dataclass(frozen=True)
class Estimate:
    mean: float = math.nan
    se: float = math.nan


@dataclass(frozen=True)
class Scores:
    """The margins of a table of values at [repeat, row]. A failed repeat is NaN."""

    by_row: Floats
    by_repeat: Floats

    @classmethod
    def of(cls, values: Floats) -> Self:
        by_repeat = values.mean(axis=1)
        kept = values[~np.isnan(by_repeat)]
        return cls((kept if len(kept) else values).mean(axis=0), by_repeat)

    def __sub__(self, other: Self) -> Self:
        """Paired by row and by repeat."""
        return type(self)(self.by_row - other.by_row, self.by_repeat - other.by_repeat)

    @property
    def repeats(self) -> Floats:
        return self.by_repeat[~np.isnan(self.by_repeat)]

    @property
    def mean(self) -> float:
        return float(self.by_row.mean())

    @property
    def estimate(self) -> Estimate:
        variance = _variance_of_mean(self.by_row) + _variance_of_mean(self.repeats)
        return Estimate(self.mean, math.sqrt(variance))


def _variance_of_mean(values: Floats) -> float:
    return float(values.var(ddof=1)) / len(values) if len(values) > 1 else 0.0


def auroc(log_scores: Floats, labels: Bools) -> Estimate:
    """From each row's placement among those of the other label (DeLong et al. 1988)."""
    log_scores = log_scores[~np.isnan(log_scores).any(axis=1)]
    if labels.all() or not labels.any() or not len(log_scores):
        return Estimate()
    risks = np.where(labels, np.exp(-log_scores), -np.expm1(-log_scores))
    ranks = rankdata(risks, axis=1)
    positives = (ranks[:, labels] - rankdata(risks[:, labels], axis=1)) / np.sum(~labels)
    negatives = (ranks[:, ~labels] - rankdata(risks[:, ~labels], axis=1)) / np.sum(labels)
    estimate = Scores.of(positives).estimate
    variance = estimate.se**2 + _variance_of_mean(negatives.mean(axis=0))
    return Estimate(estimate.mean, math.sqrt(variance))
