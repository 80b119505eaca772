"""Scores of predictions on real rows, with errors that cover both the rows and the repeats."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.stats import rankdata

from dpgen._types import Bools, Floats


@dataclass(frozen=True)
class Estimate:
    mean: float
    se: float

    @classmethod
    def of(cls, values: Floats) -> Self:
        """The mean of values at [repeat, row]."""
        variance = _variance_of_mean(values.mean(axis=0)) + _variance_of_mean(values.mean(axis=1))
        return cls(float(values.mean()), math.sqrt(variance))


def _variance_of_mean(values: Floats) -> float:
    return float(values.var(ddof=1)) / len(values) if len(values) > 1 else 0.0


def auroc(log_scores: Floats, labels: Bools) -> Estimate:
    """From each row's placement among those of the other label (DeLong et al. 1988)."""
    if labels.all() or not labels.any():
        return Estimate(math.nan, math.nan)
    risks = np.where(labels, np.exp(-log_scores), -np.expm1(-log_scores))
    ranks = rankdata(risks, axis=1)
    positives = (ranks[:, labels] - rankdata(risks[:, labels], axis=1)) / np.sum(~labels)
    negatives = (ranks[:, ~labels] - rankdata(risks[:, ~labels], axis=1)) / np.sum(labels)
    estimate = Estimate.of(positives)
    variance = estimate.se**2 + _variance_of_mean(negatives.mean(axis=0))
    return Estimate(estimate.mean, math.sqrt(variance))
