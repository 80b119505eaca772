"""The design effect: how much a survey's clusters and strata multiply the variance of sampling.

It is relative to independent draws with the same weights, and never under 1. A run measures it for
the mean of each column. Other estimates take theirs from the columns that they resemble.
"""

from dataclasses import dataclass
from functools import lru_cache
from typing import Self

import numpy as np
from scipy import special, stats

from dpgen.common.types import Floats, Ints
from dpgen.inference.discrepancy.particles import Particles
from dpgen.inference.discrepancy.record import Record
from dpgen.regression.chunks import row_chunks, weighted_gram
from dpgen.statistics.group_totals import CLUSTERS, LAYER_EDGES, STRATA, GroupTotals, layers
from dpgen.statistics.moments import NUMBER, raw_features
from dpgen.statistics.statistic import Measurement, of_kind
from dpgen.tables.columns import Category
from dpgen.tables.table import Table

CAUTION = 0.75  # the quantile of a posterior that is taken, on the side that widens an interval
SHAPES = np.array([0.6, 0.9, 1.3, 2.5, 6])  # of the Weibull distribution of the totals' sizes
MISFIT = 0.3  # of that distribution, as a part of each layer
USUAL_LOG, USUAL_SD = 0.7, 1.2  # the prior on the columns' typical log design effect
SPREADS = np.array([0.25, 0.5, 1.0, 1.5])  # and the scales of their logs about it
STRATA_CREDIT = 0.8  # of the variance that strata seem to remove, which is a rough difference
QUANTILES, MOST_LEVELS, MOST_PAIRS = (0.1, 0.3, 0.5, 0.7, 0.9), 40, 100
RIDGE = 0.01


@dataclass(frozen=True)
class DesignEffect:
    """A linear map on influence functions, whose image has the design's variance.

    It stretches each of some `directions` by its own root, and all else by the `usual` root.
    """

    weights: Floats  # of the particles
    directions: Floats  # at [particle, direction], of mean 0 and variance 1
    roots: Floats
    usual: float

    @classmethod
    def of(cls, record: Record, particles: Particles) -> Self:
        """It changes nothing if the run has no clusters."""
        by_level = {m.statistic.level: m for m in of_kind(record.measurements, GroupTotals)}
        if CLUSTERS not in by_level:
            return cls(particles.weights, np.zeros((len(particles), 0)), np.zeros(0), 1.0)
        rows, features = particles.rows, by_level[CLUSTERS].statistic.features
        rows = rows.narrowed(record.modelling.written) if particles.whole else rows
        effects = _Effects.of(by_level, rows, particles.row_weights, record.noisy_rows)
        values, own = _directions(rows, particles.row_weights, features, effects)
        directions = particles.means(values)
        variances = (particles.weights @ directions**2).clip(1e-12)
        # A path varies within its unit too, which adds to its variance but not to its cluster's.
        own = 1 + (own - 1) * (particles.row_weights @ values**2) / variances
        return cls(particles.weights, directions / variances**0.5, own**0.5, effects.usual**0.5)

    def covariance(self, influence: Floats) -> Floats:
        """Of the estimates whose influence is at [particle, estimate], times the count of units."""
        parts = self._solved((self.directions.T * self.weights) @ influence)
        parts, total = (
            (self.roots - self.usual)[:, None] * parts,
            np.zeros((influence.shape[1],) * 2),
        )
        for rows in row_chunks(*influence.shape):
            stretched = self.usual * influence[rows] + self.directions[rows] @ parts
            total += weighted_gram(stretched, self.weights[rows])
        return total

    def spread(self, draws: Floats) -> Floats:
        """Independent sampling errors in the weights, at [particle, draw], as the design's."""
        parts = self._solved((self.roots - self.usual)[:, None] * (self.directions.T @ draws))
        return self.usual * draws + self.weights[:, None] * (self.directions @ parts)

    def _solved(self, values: Floats) -> Floats:
        products = (self.directions.T * self.weights) @ self.directions
        return np.linalg.solve(products + RIDGE * np.eye(len(products)), values)


@dataclass(frozen=True)
class _Effects:
    """For each measured feature: its design effect, and its correlation within a cluster."""

    own: Floats
    correlations: Floats

    @classmethod
    def of(
        cls, by_level: dict[int, Measurement[GroupTotals]], rows: Table, weights: Floats, count: int
    ) -> Self:
        totals = by_level[CLUSTERS].statistic
        edges, seen = LAYER_EDGES * totals.clip, totals(rows.take(weights > 0))
        alone = tuple(float(_squares(layers(each, edges), edges)) / len(seen) for each in seen.T)
        low, high = _grouped_squares(by_level[CLUSTERS], alone, count)
        size, effects = max(float(low[-1]), 1.0), high
        freedom = count / size
        if STRATA in by_level:
            # A stratum's squared total is its clusters' squares and their products in pairs. The
            # last entry counts units, and so gives the number of clusters in a stratum.
            least, most = _grouped_squares(by_level[STRATA], alone, count)
            clusters = max(float(most[-1]) / size, 2)
            effects = high - STRATA_CREDIT * ((least - high) / (clusters - 1)).clip(0, high)
            freedom *= 1 - 1 / clusters
        # Few clusters show their own variance only roughly, as in Student's t.
        effects = effects * (stats.t.isf(0.025, max(freedom, 3)) / stats.norm.isf(0.025)) ** 2
        survey = rows.survey_weights
        size *= float(weights @ survey) ** 2 / max(float(weights @ survey**2), 1e-300)
        return cls(effects[:-1].clip(1), ((high[:-1] - 1) / max(size - 1, 1)).clip(0, 1))

    @property
    def usual(self) -> float:
        """A product of two columns is no more clustered than either: that bound, on average."""
        return float(np.minimum.outer(self.own, self.own).mean()) if len(self.own) else 1.0

    @property
    def of_pairs(self) -> Floats:
        one_way = np.outer(self.own - 1, self.correlations)
        return 1 + np.maximum(one_way, one_way.T)


def _squares(sums: Floats, edges: Floats) -> Floats:
    """The sum of squares that some layers stand for."""
    return sums @ (edges[:-1] + edges[1:])


@lru_cache(maxsize=4)
def _grouped_squares(
    measured: Measurement[GroupTotals], alone: tuple[float, ...], count: int
) -> tuple[Floats, Floats]:
    """A low and a high estimate of each entry's sum of squared totals, over that of units `alone`.

    High layers are mostly noise, yet count the most. So a Weibull curve is fitted, whose number of
    groups all entries share, and a layer leaves the curve only as far as its noise bears out.
    """
    edges = LAYER_EDGES * measured.statistic.clip
    groups, ratios = np.geomspace(2, count, 30), np.geomspace(0.3, count, 70)
    priors, hyperprior = _priors(np.log(ratios))
    shapes, parts = SHAPES[:, None, None], []  # at [shape, groups, ratio], and then [layer]
    for noisy, own in zip(measured.sums.reshape(len(alone), -1), alone, strict=True):
        own = count * max(own, 1e-6)
        scales = np.sqrt(own * ratios / groups[:, None] / special.gamma(1 + 2 / shapes))
        sums = (groups[:, None] * scales * special.gamma(1 + 1 / shapes))[..., None]
        reached = (edges / scales[..., None]) ** shapes[..., None]
        fitted = sums * np.diff(special.gammainc(1 / shapes[..., None], reached))
        variances = measured.sd**2 + (MISFIT * fitted) ** 2
        logs = -(np.log(variances) + (noisy - fitted) ** 2 / variances).sum(axis=-1) / 2
        denoised = noisy + (fitted - noisy) * measured.sd**2 / variances
        parts.append((np.exp(logs - logs.max()) + 1e-100, _squares(denoised, edges) / own))

    # The last entry counts units, and has nothing in common with the columns.
    every = [*[priors] * (len(parts) - 1), np.ones_like(priors)]
    chances = [own.sum(axis=0) @ prior.T for (own, _), prior in zip(parts, every, strict=True)]
    shared = special.softmax(np.log(chances).sum(axis=0) + hyperprior)  # at [groups, prior]
    ends = [
        np.quantile(
            values,
            [1 - CAUTION, CAUTION],
            weights=likelihood * ((shared / chance) @ prior),
            method="inverted_cdf",
        )
        for (likelihood, values), chance, prior in zip(parts, chances, every, strict=True)
    ]
    low, high = np.transpose(ends).clip(1e-6)
    return low, high


def _priors(logs: Floats) -> tuple[Floats, Floats]:
    """On a column's log design effect, at [prior, point]; and the log chance of each prior."""
    centres, spreads = (each.reshape(-1, 1) for each in np.meshgrid(logs[::2], SPREADS))
    priors = stats.t.pdf((logs - centres) / spreads, 4)
    return priors / priors.sum(1, keepdims=True), -(
        ((centres[:, 0] - USUAL_LOG) / USUAL_SD) ** 2
    ) / 2


def _directions(
    rows: Table, weights: Floats, features: Ints, effects: _Effects
) -> tuple[Floats, Floats]:
    """The influence of some weighted means, at [row, mean], and the design effect of each.

    They are the features, and then such other functions as are more clustered than usual.
    """
    survey, names = rows.survey_weights, list(rows.schema.columns)

    def centred(values: Floats, by: Floats = survey) -> Floats:
        known = weights * by * ~np.isnan(values)
        return np.nan_to_num(values - known @ np.nan_to_num(values) / max(known.sum(), 1e-300))

    own = [centred(values) for values in raw_features(rows, features).T]
    found, is_weight = [], [names[at] == rows.schema.weight for at in features[:, 0]]
    for at, (column, kind) in enumerate(features.tolist()):
        values, effect = rows.values[:, column], effects.own[at]
        if is_weight[at]:
            found += [(centred(survey, np.ones(len(rows))), effect)] * (kind == NUMBER)
            continue
        found.append((survey * own[at], effect))
        kinds = features[features[:, 0] == column, 1]
        if effect > effects.usual and kind == kinds[-1]:
            further = _further(
                values, isinstance(rows.schema.columns[names[column]], Category), kinds
            )
            found += [(survey * centred(each), effect) for each in further]

    pairs = (
        effects.of_pairs
        * (features[:, :1] < features[:, 0])
        * ~np.logical_or.outer(is_weight, is_weight)
    )
    for place in np.argsort(-pairs, axis=None)[: min(MOST_PAIRS, (pairs > effects.usual).sum())]:
        first, second = divmod(place, len(pairs))
        found.append((survey * centred(own[first] * own[second]), pairs[first, second]))
    values = np.column_stack([np.zeros((len(rows), 0)), *(each for each, _ in found)])
    return values, np.array([effect for _, effect in found])


def _further(values: Floats, is_category: bool, kinds: Ints) -> list[Floats]:
    """Indicators of a number's quantiles, or of the common values of a category beside `kinds`."""
    known, blank = values[~np.isnan(values)], 0 * values
    if not is_category:
        ends = np.unique(np.quantile(known, QUANTILES)) if len(known) else ()
        return [(values > end) + blank for end in ends]
    levels, counts = np.unique(known, return_counts=True)
    common = levels[np.argsort(-counts, kind="stable")[1:MOST_LEVELS]]
    return [1.0 * (values == level) for level in common if level not in kinds]
