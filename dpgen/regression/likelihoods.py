"""Each family's log-likelihood with its derivatives, and each row's score."""

from dataclasses import dataclass
from typing import Protocol, TypeAlias

import numpy as np
from scipy import special

from dpgen.common.types import Bools, Floats, Ints
from dpgen.regression.chunks import weighted_gram
from dpgen.regression.model import Design
from dpgen.regression.outcomes import Family

LARGEST_LOG_RATE = 50.0

Derivatives: TypeAlias = tuple[float, Floats, Floats]


class Likelihood(Protocol):
    def __call__(self, coefficients: Floats) -> Derivatives:
        """The log-likelihood, its gradient, and the information."""


def mean_of(family: Family, linear: Floats) -> Floats:
    if family == "gaussian":
        return linear
    if family in ("binomial", "ordinal"):
        return special.expit(linear)
    return np.exp(linear.clip(max=LARGEST_LOG_RATE))


@dataclass(frozen=True)
class Glm:
    family: Family
    rows: Design

    def __call__(self, coefficients: Floats) -> Derivatives:
        x, y, weights = self.rows.x, self.rows.y, self.rows.stands_for
        linear = x @ coefficients + self.rows.offset
        mean = mean_of(self.family, linear)
        variance: Floats
        if self.family == "gaussian":
            logs, variance = -((y - mean) ** 2) / 2, np.ones(len(mean))
        elif self.family == "binomial":
            logs, variance = y * linear - np.logaddexp(0, linear), mean * (1 - mean)
        else:
            logs, variance = y * linear - mean, mean
        return (
            float(weights @ logs),
            (weights * (y - mean)) @ x,
            weighted_gram(x, weights * variance),
        )

    def scores(self, coefficients: Floats) -> Floats:
        mean = mean_of(self.family, self.rows.x @ coefficients + self.rows.offset)
        return self.rows.x * (self.rows.y - mean)[:, None]


@dataclass(frozen=True)
class Multinomial:
    """The log odds of each level against the first are linear."""

    rows: Design

    def log_chances(self, coefficients: Floats) -> Floats:
        """At [row, level]."""
        linear = self.rows.x @ coefficients.reshape(-1, self.rows.x.shape[1]).T
        linear = np.pad(linear, [(0, 0), (1, 0)])
        return linear - np.logaddexp.reduce(linear, axis=1, keepdims=True)

    def _residuals(self, chances: Floats) -> Floats:
        return ((self.rows.y[:, None] == np.arange(chances.shape[1])) - chances)[:, 1:]

    def __call__(self, coefficients: Floats) -> Derivatives:
        x, weights = self.rows.x, self.rows.stands_for
        chances = np.exp(logs := self.log_chances(coefficients))
        levels = range(1, chances.shape[1])
        blocks = {
            (a, b): (x.T * (weights * chances[:, a] * ((a == b) - chances[:, b]))) @ x
            for a in levels
            for b in levels[:a]
        }
        information = np.block([[blocks[max(a, b), min(a, b)] for b in levels] for a in levels])
        value = weights @ logs[np.arange(len(x)), self.rows.y.astype(int)]
        return float(value), ((weights * self._residuals(chances).T) @ x).ravel(), information

    def scores(self, coefficients: Floats) -> Floats:
        residuals = self._residuals(np.exp(self.log_chances(coefficients)))
        return np.hstack([self.rows.x * each[:, None] for each in residuals.T])


@dataclass(frozen=True)
class Ordinal:
    """Proportional odds: logit P(y ≤ k) is threshold k less the linear predictor (McCullagh 1980).

    A row's chance is σ(upper) σ(−lower) (1 − exp(−gap)), where those are its two thresholds less
    the predictor, and their difference.
    """

    rows: Design

    def _ends(self, coefficients: Floats) -> tuple[Floats, Floats, Floats]:
        slopes, thresholds = np.split(coefficients, [self.rows.x.shape[1]])
        ends, y = np.r_[-np.inf, thresholds, np.inf], self.rows.y.astype(int)
        linear = self.rows.x @ slopes + self.rows.offset
        return ends[y + 1] - linear, ends[y] - linear, np.diff(ends)[y]

    def _jacobians(self, size: int) -> tuple[Floats, Floats]:
        """Of each row's upper end and its lower one."""
        x, y = self.rows.x, self.rows.y[:, None]
        levels = np.arange(size - x.shape[1])
        return np.c_[-x, y == levels], np.c_[-x, y == levels + 1]

    def __call__(self, coefficients: Floats) -> Derivatives:
        size, weights = len(coefficients), self.rows.stands_for
        if (np.diff(coefficients[self.rows.x.shape[1] :]) <= 0).any():
            return -np.inf, np.zeros(size), np.eye(size)
        upper, lower, gap = self._ends(coefficients)
        logs = special.log_expit(upper) + special.log_expit(-lower) + np.log(-np.expm1(-gap))
        of_upper, of_lower = self._jacobians(size)
        odds, information = _odds_of_gap(gap), np.zeros((size, size))
        for jacobian, curvature in (
            (of_upper, special.expit(upper) * special.expit(-upper)),
            (of_lower, special.expit(lower) * special.expit(-lower)),
            (of_upper - of_lower, odds * (1 + odds)),
        ):
            information += (jacobian.T * (weights * curvature)) @ jacobian
        return float(weights @ logs), weights @ self.scores(coefficients), information

    def scores(self, coefficients: Floats) -> Floats:
        upper, lower, gap = (each[:, None] for each in self._ends(coefficients))
        of_upper, of_lower = self._jacobians(len(coefficients))
        of_ends = of_upper * special.expit(-upper) - of_lower * special.expit(lower)
        return of_ends + (of_upper - of_lower) * _odds_of_gap(gap)


def _odds_of_gap(gap: Floats) -> Floats:
    return np.exp(-gap) / -np.expm1(-gap)


class Cox:
    """The partial likelihood of each stratum, with Breslow's rule for ties."""

    def __init__(self, rows: Design) -> None:
        with_events = np.unique(rows.strata[rows.y * rows.stands_for > 0]).tolist()
        self._strata = {each: _Stratum(rows, rows.strata == each) for each in with_events}

    def __call__(self, coefficients: Floats) -> Derivatives:
        parts = [stratum(coefficients) for stratum in self._strata.values()]
        value, gradient, information = (np.sum(each, axis=0) for each in zip(*parts, strict=True))
        return float(value), gradient, information

    def baseline(self, coefficients: Floats) -> tuple[Floats, Ints]:
        """As `cox_scores` takes it, with each line's stratum."""
        parts = [np.column_stack(each.baseline(coefficients)) for each in self._strata.values()]
        lines = np.concatenate(parts)
        lines[:, 1] *= np.exp(lines[0, 2:] @ coefficients)
        return lines, np.repeat(list(self._strata), list(map(len, parts)))


class _Stratum:
    def __init__(self, rows: Design, own: Bools) -> None:
        assert rows.time is not None
        order = np.flatnonzero(own)[np.argsort(rows.time[own])]
        self._x, self._offset, time = rows.x[order], rows.offset[order], rows.time[order]
        self._weights = rows.stands_for[order]
        self._events = self._weights * rows.y[order]
        self._times = np.unique(time[self._events > 0])
        self._first = time.searchsorted(self._times)  # of the rows at risk at each event time
        self._passed = self._times.searchsorted(time, "right")
        self._deaths = np.add.reduceat(self._events, self._first)

    def _risks(self, coefficients: Floats) -> Floats:
        linear = self._x @ coefficients + self._offset
        return self._weights * mean_of("cox", linear.clip(-LARGEST_LOG_RATE))

    def baseline(self, coefficients: Floats) -> tuple[Floats, Floats, Floats]:
        risks = self._risks(coefficients)[:, None]
        sums = np.add.reduceat(np.c_[risks, risks * self._x], self._first)[::-1].cumsum(0)[::-1]
        return self._times, self._deaths / sums[:, 0], sums[:, 1:] / sums[:, :1]

    def __call__(self, coefficients: Floats) -> Derivatives:
        _, hazard, means = self.baseline(coefficients)
        expected = self._risks(coefficients) * np.r_[0, hazard.cumsum()][self._passed]
        value = self._events @ self._x @ coefficients + self._deaths @ np.log(hazard)
        information = (self._x.T * expected) @ self._x - (means.T * self._deaths) @ means
        return value, (self._events - expected) @ self._x, information


def cox_scores(rows: Design, coefficients: Floats, baseline: Floats, strata: Ints) -> Floats:
    """Score residuals against a fixed baseline (Lin and Wei 1989), so each row's is its own.

    `baseline` has a line for each event time in each of `strata`: the time, the hazard there at
    the first line's x, and the mean of x over those at risk. A stratum with no line scores 0.
    """
    assert rows.time is not None
    risks = mean_of("cox", (rows.x - baseline[0, 2:]) @ coefficients + rows.offset)
    scores = np.zeros(rows.x.shape)
    for stratum in np.unique(strata):
        own, lines = rows.strata == stratum, baseline[strata == stratum]
        # Among times out of order, where a search ends would depend on the row before.
        lines = lines[np.argsort(lines[:, 0], kind="stable")]
        hazard, means, x = lines[:, 1:2], lines[:, 2:], rows.x[own]
        passed = lines[:, 0].searchsorted(rows.time[own], "right")
        exposure = _from_zero(hazard)[passed] * x - _from_zero(hazard * means)[passed]
        at_event = rows.y[own, None] * (x - means[(passed - 1).clip(0)])
        scores[own] = at_event - risks[own, None] * exposure
    return scores


def _from_zero(steps: Floats) -> Floats:
    return np.r_[np.zeros((1, steps.shape[1])), steps.cumsum(axis=0)]
