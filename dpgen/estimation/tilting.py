"""Moving weighted rows, as little as will do, towards noisy moments and declared estimates."""

from collections.abc import Sequence
from dataclasses import replace
from typing import TypeAlias

import numpy as np
from scipy.linalg import eigh

from dpgen.common.types import Floats
from dpgen.estimation.mixture import Mixture
from dpgen.regression.fitting import regress
from dpgen.regression.model import Model
from dpgen.regression.statistics import ModelScore, NoisySum, clipped
from dpgen.tables.table import Table

Aim: TypeAlias = tuple[Model, Floats]  # a model, and the coefficients that it should have

LARGEST_LOG_WEIGHT = 2.0
TRUST = 0.25  # the most variance that a step adds to the log weights
RIDGE = 0.01  # two models may ask for different values of nearly the same function
RAKING_SWEEPS = 2
GRAM_ROWS = 10_000
# The squared errors, in variances of a moment, that a model may have.
PRIORS, WITHIN_PRIORS = np.r_[0, np.geomspace(1e-7, 0.1, 200)], (0, 1e-3, 1e-2, 0.1, 1)
MOST_SWAPPED = 0.1  # of the rows


def tilted_to_moments(
    mixture: Mixture, moments: NoisySum, noisy_rows: int, rng: np.random.Generator
) -> Mixture:
    """Towards the posterior mean, under a prior whose variance the surprises estimate.

    A surprise may come from the rows' bins, or from the values within them. Weights can mend only
    the first, so each has a variance of its own. Each column keeps its own proportions, which were
    measured more closely.
    """
    statistic, weights = moments.statistic, mixture.weights / mixture.weights.sum()
    rows = mixture.decoded(mixture.codes, rng)
    means, start = np.zeros(statistic.size), 0
    for chunk in statistic.chunks(rows):
        means += weights[start : (start := start + len(chunk))].astype(np.float32) @ statistic(
            chunk
        )
    codes = mixture.codes[rng.choice(len(rows), GRAM_ROWS, p=weights)]
    first, second = (statistic(mixture.decoded(codes, rng)) for _ in range(2))
    total, within = np.cov(first.T, ddof=0), np.cov((first - second).T, ddof=0) / 2
    surprises, noise = moments.sums / noisy_rows - means, (moments.sd / noisy_rows) ** 2
    tilt = _likeliest_tilt(surprises, noise, *np.atleast_2d(total, within)).astype(np.float32)
    logs = np.concatenate([statistic(chunk) @ tilt for chunk in statistic.chunks(rows)])
    tilted = _reweighted(weights, logs)
    for codes in [*mixture.codes.T] * RAKING_SWEEPS:
        tilted *= (np.bincount(codes, weights) / np.bincount(codes, tilted).clip(1e-300))[codes]
    return replace(mixture, weights=tilted)


def _likeliest_tilt(surprises: Floats, noise: float, total: Floats, within: Floats) -> Floats:
    """For surprises of covariance noise + a · total + b · within, at the likeliest a and b."""
    fits = []
    for further in WITHIN_PRIORS:
        unmendable = noise * np.eye(len(total)) + further * within
        spreads, directions = eigh(total, unmendable)
        own = surprises @ directions
        variances = 1 + PRIORS[:, None] * spreads.clip(0)
        costs = (np.log(variances) + own**2 / variances).sum(axis=1)
        best = costs.argmin()
        tilt = directions @ (PRIORS[best] * own / variances[best])
        fits.append((costs[best] + np.linalg.slogdet(unmendable)[1], tilt))
    return min(fits, key=lambda fit: fit[0])[1]


def tilted_to_aims(rows: Table, weights: Floats, aims: Sequence[Aim], noisy_rows: int) -> Floats:
    """One Newton step of an exponential tilt, along the models' clipped scores."""
    scores, gap = _scores_and_gap(rows, weights, aims, noisy_rows)
    vectors = np.hstack([score.unclipped(rows) for score in scores])
    bounded = clipped(vectors, 4 * len(gap) ** 0.5)
    response = (vectors.T * weights) @ bounded
    return _reweighted(weights, bounded @ np.linalg.solve(response + RIDGE * np.eye(len(gap)), gap))


def swapped_to_aims(rows: Table, spare: Table, aims: Sequence[Aim]) -> Table:
    """The rows, with a few swapped for spare ones, so that a plain fit gives the estimates."""
    scores, gap = _scores_and_gap(rows, np.ones(len(rows)), aims, len(rows))
    first, gap = rows.take(slice(len(spare))), gap * len(rows)
    changes = np.hstack([score.unclipped(spare) - score.unclipped(first) for score in scores])
    costs = np.square(changes).sum(axis=1)
    costs[costs > np.quantile(costs, 0.9)] = np.inf  # or the outliers would be the first to go
    values = rows.values.copy()
    for _ in range(int(MOST_SWAPPED * len(spare))):
        if (gains := 2 * changes @ gap - costs)[best := gains.argmax()] <= 0:
            break
        values[best], costs[best] = spare.values[best], np.inf
        gap -= changes[best]
    return replace(rows, values=values)


def _scores_and_gap(
    rows: Table, weights: Floats, aims: Sequence[Aim], noisy_rows: int
) -> tuple[list[ModelScore], Floats]:
    """The models' whitened scores, and the mean that would move their estimates to the aims."""
    fits = [(regress(model, rows, weights, noisy_rows), aim) for model, aim in aims]
    gaps = [(aim - fitted.coefficients) @ fitted.whitening for fitted, aim in fits]
    return [ModelScore.of(fitted) for fitted, _ in fits], np.concatenate(gaps)


def _reweighted(weights: Floats, logs: Floats) -> Floats:
    logs = logs - weights @ logs
    logs *= (TRUST / max(float(weights @ logs**2), TRUST)) ** 0.5
    tilted = weights * np.exp(logs.clip(-LARGEST_LOG_WEIGHT, LARGEST_LOG_WEIGHT))
    return tilted / tilted.sum()
