"""The normal posterior itself: for the means of given functions, and as draws of weights."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import linalg

from dpgen.common.types import Floats
from dpgen.inference.discrepancy.measured import Measured
from dpgen.inference.discrepancy.particles import Functions
from dpgen.inference.discrepancy.prior import Prior
from dpgen.inference.discrepancy.unseen import Unseen
from dpgen.regression.chunks import weighted_gram

ROUNDING = 100  # of a sum, in units of its last digit, by which no measurement may seem exact
TURNS = 8  # a kind of unseen row has mass in one draw of so many
PROJECTIONS = 25
RUN_PARTICLES = 2**14  # whose functions are copied at once
RIDGE, PSEUDO_PARTICLES = 0.1, 10  # so that no few particles are asked to restore a total


@dataclass(frozen=True)
class MeanErrors:
    """The real means of some functions less their synthetic means."""

    shifts: Floats
    covariance: Floats
    prior_variances: Floats


@dataclass(frozen=True)
class Discrepancy:
    weights: Floats  # of the particles
    prior: Prior
    measured: Measured
    unseen: Unseen

    def of_means(self, values: Floats) -> MeanErrors:
        """For functions whose values are at [particle, function]."""
        functions, statistics = self.prior.functions, self._statistics
        smooth, rough = (np.zeros((len(each), values.shape[1])) for each in (functions, statistics))
        for some in self._runs:
            weighted = values[some] * self.weights[some, None]
            smooth += functions.take(some).totals(weighted)
            rough += statistics.take(some).totals(weighted)
        factors = self.prior.sds[:, None] * smooth
        prior = factors.T @ factors + self.prior.white * weighted_gram(values, self.weights)
        beside = self._whitened(self._loadings @ factors + self.prior.white * rough)
        # What a kind of unseen row would do, less what the measurements would then have shown.
        effects = self.unseen.moves @ values
        left = (effects - self._signs.T @ beside) * self._masses[:, None]
        return MeanErrors(
            beside.T @ self._surprise,
            prior - beside.T @ beside + left.T @ left,
            np.diag(prior) + self.unseen.sds**2 @ effects**2,
        )

    @cached_property
    def mean(self) -> Floats:
        """Of δ."""
        return self._explaining(self._surprise[:, None])[:, 0]

    def floored(self, least: Floats) -> Floats:
        """The weights plus the mean of δ, but at least `least`, with nearly the same estimates.

        The floor alone would undo a part of the mean. So it alternates, with Nesterov's momentum,
        with the least change that restores the totals of the prior's functions.
        """
        functions, aim = self.prior.functions, self.weights + self.mean
        rooted = functions.scaled(np.sqrt(self.weights))
        gram = rooted.crossed(rooted)
        ridge = RIDGE * (np.diag(gram) + PSEUDO_PARTICLES / len(aim))
        factor = linalg.cho_factor(gram + np.diag(ridge))
        weights = ahead = aim
        for step in range(PROJECTIONS):
            raised, before = np.maximum(ahead, least), weights
            excess = linalg.cho_solve(factor, functions.totals(raised - aim))
            weights = raised - self.weights * functions.combined(excess)
            ahead = weights + step / (step + 3) * (weights - before)
        weights = np.maximum(weights, least)
        return weights * aim.sum() / weights.sum()

    def draws(self, count: int, rng: np.random.Generator) -> Floats:
        """At [particle, draw], with the second moments of δ less its mean.

        Each is a draw from the prior, less what its own noisy measurements would show of it.
        """
        weights, sds = self.weights[:, None], self.prior.sds[:, None]
        smooth = self.prior.functions.combined(sds * rng.standard_normal((len(sds), count)))
        white = np.sqrt(self.prior.white * weights) * signs((len(weights), count), rng)
        drawn = weights * smooth + white + self.unseen.moves.T @ self._drawn_masses(count, rng)
        noise = np.linalg.cholesky(self._noise) @ rng.standard_normal((len(self._noise), count))
        return drawn - self._explaining(self._whitened(self._statistics.totals(drawn) + noise))

    def _drawn_masses(self, count: int, rng: np.random.Generator) -> Floats:
        """No mass can be negative. So a column's kinds take turns, which keeps them from adding."""
        masses, columns = np.zeros((len(self._masses), count)), np.array(self.unseen.columns)
        for column in dict.fromkeys(self.unseen.columns):
            kinds = np.flatnonzero(columns == column)
            turns = min(max(TURNS, len(kinds)), count)
            masses[kinds] = rng.permutation(count) % turns == np.arange(len(kinds))[:, None] % turns
        return masses * (self._masses / np.sqrt(masses.mean(axis=1)))[:, None]

    def _explaining(self, whitened: Floats) -> Floats:
        """K F (Fᵀ K F + N)⁻¹ y, given y whitened."""
        b = linalg.solve_triangular(self._root, whitened, lower=True, trans="T")
        smooth = self.prior.functions.combined(self.prior.sds[:, None] * (self._loadings.T @ b))
        rough = self.prior.white * self._statistics.combined(b)
        return self.weights[:, None] * (smooth + rough)

    def _whitened(self, values: Floats) -> Floats:
        return linalg.solve_triangular(self._root, values, lower=True, check_finite=False)

    @property
    def _runs(self) -> list[slice]:
        return [slice(at, at + RUN_PARTICLES) for at in range(0, len(self.weights), RUN_PARTICLES)]

    @property
    def _statistics(self) -> Functions:
        return self.measured.functions

    @cached_property
    def _products(self) -> tuple[Floats, Floats]:
        """The means of the statistics' products with each other, and with the prior's functions."""
        statistics, functions = self._statistics, self.prior.functions
        own, crossed = (np.zeros((len(statistics), len(each))) for each in (statistics, functions))
        for some in self._runs:
            rooted = statistics.take(some).scaled(roots := np.sqrt(self.weights[some]))
            own += rooted.crossed(rooted)
            crossed += rooted.crossed(functions.take(some).scaled(roots))
        return own, crossed

    @cached_property
    def _loadings(self) -> Floats:
        return self._products[1] * self.prior.sds

    @cached_property
    def _noise(self) -> Floats:
        variances = self.prior.white * np.diag(self._products[0]) + np.diag(self.measured.noise)
        return self.measured.noise + np.diag(
            ROUNDING * np.finfo(self._statistics.dense.dtype).eps * variances
        )

    @cached_property
    def _root(self) -> Floats:
        """Of Fᵀ K F + N."""
        total = self._loadings @ self._loadings.T + self.prior.white * self._products[0]
        return np.linalg.cholesky(total + self._noise)

    @cached_property
    def _surprise(self) -> Floats:
        return self._whitened(self.measured.means - self._statistics.totals(self.weights))

    @cached_property
    def _signs(self) -> Floats:
        """What a mass of 1 of each unseen kind would add to the measurements, whitened."""
        moves, statistics = self.unseen.moves, self._statistics
        sums = np.hstack([moves @ statistics.dense, (moves @ statistics.cells).toarray()])
        return self._whitened(sums.T)

    @cached_property
    def _masses(self) -> Floats:
        """The root mean square of each kind's mass, given the measurements."""
        variances = 1 / (self.unseen.sds.clip(1e-12) ** -2 + np.square(self._signs).sum(axis=0))
        return np.sqrt(variances + (variances * (self._surprise @ self._signs)).clip(0) ** 2)


def signs(shape: tuple[int, int], rng: np.random.Generator) -> Floats:
    """Of all draws of variance 1 these stray the least, which helps to keep weights positive."""
    return 2 * rng.integers(2, size=shape, dtype=np.int8) - np.float32(1)
