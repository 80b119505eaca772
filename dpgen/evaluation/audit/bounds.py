"""From an attack's scores on two neighbouring tables to a lower confidence bound on ε.

A test says "the canary is there" when a score passes a threshold. It is chosen on the first
trials and counted on the others, so Clopper and Pearson's limits on its two rates are valid.
"""

import math
from dataclasses import dataclass
from typing import ClassVar, TypeAlias

import numpy as np
from scipy import special

from dpgen.common.types import Floats, Ints

CHOOSING_PART = 0.2
MOST_THRESHOLDS = 200
# Limits this wide keep a lucky count in a thin tail from being chosen.
CHOOSING_RISK = 1e-3


class AnyCurve:
    """Assumes nothing. DP means true ≤ e^ε false + δ, for a test and for its opposite."""

    name: ClassVar[str] = "any"

    def epsilon(self, false: Floats, true: Floats, delta: float) -> Floats:
        ratios = np.maximum((true - delta) / false, (1 - false - delta) / (1 - true))
        return np.log(np.maximum(ratios, 1))

    def most_true(self, false: Floats, epsilon: float, delta: float) -> Floats:
        odds = math.exp(min(epsilon, 100))
        return np.minimum(odds * false + delta, 1 - (1 - false - delta).clip(0) / odds)


class GaussianCurve:
    """Assumes that the outputs are as hard to tell apart as N(0, 1) and N(μ, 1), for some μ."""

    name: ClassVar[str] = "gaussian"

    def epsilon(self, false: Floats, true: Floats, delta: float) -> Floats:
        mu = special.ndtri(true) - special.ndtri(false)
        return _gaussian_epsilon(np.maximum(mu, 1e-9), delta)

    def most_true(self, false: Floats, epsilon: float, delta: float) -> Floats:
        mus = np.geomspace(1e-4, 100, 1000)
        mu = np.interp(epsilon, _gaussian_epsilon(mus, delta), mus)
        return special.ndtr(special.ndtri(false) + mu)


Curve: TypeAlias = AnyCurve | GaussianCurve


def _gaussian_epsilon(mu: Floats, delta: float) -> Floats:
    """Solves δ = Φ(μ/2 − ε/μ) − e^ε Φ(−μ/2 − ε/μ) from below (Balle and Wang 2018)."""
    low, high = np.zeros_like(mu), mu * (mu / 2 + abs(special.ndtri(delta)))
    for _ in range(50):
        middle = (low + high) / 2
        first = special.ndtr(mu / 2 - middle / mu)
        second = np.exp(middle + special.log_ndtr(-mu / 2 - middle / mu))
        low, high = np.where(first - second > delta, (middle, high), (low, middle))
    return low


@dataclass(frozen=True)
class Scores:
    """At [trial, statistic], on the table without the canary and on the one with it."""

    without: Floats
    within: Floats

    def part(self, trials: slice) -> "Scores":
        return Scores(self.without[trials], self.within[trials])

    def thresholds(self, statistic: int) -> Floats:
        """Midway between scores, and spread by rank."""
        values = np.unique(np.r_[self.without[:, statistic], self.within[:, statistic]])
        middles = np.r_[(values[:-1] + values[1:]) / 2, values[-1]]
        levels = np.linspace(0, 1, MOST_THRESHOLDS)
        return np.unique(np.quantile(middles, levels, method="nearest"))

    def positives(self, statistic: int, thresholds: Floats) -> tuple[Ints, Ints]:
        """The false ones and the true ones, at each threshold."""
        false, true = (
            len(side) - np.searchsorted(np.sort(side[:, statistic]), thresholds, side="right")
            for side in (self.without, self.within)
        )
        return false, true


@dataclass(frozen=True)
class Finding:
    curve: Curve
    confidence: float
    trials: int  # on both tables together
    counted: int  # on each table
    false_positives: int
    true_positives: int
    lower_bound: float
    ceiling: float  # the bound, had the test made no mistake
    rates: tuple[Floats, Floats]  # false and true, at other thresholds too; only for the plot


def finding(scores: Scores, curve: Curve, delta: float, risk: float) -> Finding:
    """A bound that is wrong with a chance of at most `risk`."""
    pairs = len(scores.without)
    first = max(1, round(CHOOSING_PART * pairs))
    statistic, threshold = _best_test(scores.part(slice(first)), curve, delta)

    fresh, counted = scores.part(slice(first, None)), pairs - first
    false, true = fresh.positives(statistic, np.array([threshold]))
    limits = _rate_limits(np.r_[false, 0], np.r_[true, counted], counted, risk)
    lower, ceiling = curve.epsilon(*limits, delta).tolist()
    all_false, all_true = fresh.positives(statistic, np.r_[-np.inf, fresh.thresholds(statistic)])
    counts = 2 * pairs, counted, false.item(), true.item()
    rates = all_false / counted, all_true / counted
    return Finding(curve, 1 - risk, *counts, lower, ceiling, rates)


def _best_test(scores: Scores, curve: Curve, delta: float) -> tuple[int, float]:
    """The test with the highest bound; among equals, the one with the fewest mistakes."""
    tests = []
    for statistic in range(scores.without.shape[1]):
        thresholds = scores.thresholds(statistic)
        false, true = scores.positives(statistic, thresholds)
        limits = _rate_limits(false, true, len(scores.without), CHOOSING_RISK)
        for test in zip(curve.epsilon(*limits, delta), true - false, thresholds, strict=True):
            tests.append((*test, statistic))
    *_, threshold, statistic = max(tests)
    return statistic, threshold


def _rate_limits(false: Ints, true: Ints, trials: int, risk: float) -> tuple[Floats, Floats]:
    """The most that the false rate can be, and the least for the true one. Each takes risk / 2."""

    def least(hits: Ints) -> Floats:
        limit = special.betaincinv(np.maximum(hits, 1), trials - hits + 1, risk / 2)
        return np.where(hits > 0, limit, 0)

    return 1 - least(trials - false), least(true)
