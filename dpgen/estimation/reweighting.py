"""Reweighting a set of rows by exp(Σ θ), so that it fits noisy marginals as far as they deserve.

The weights minimise KL(weights, start) + Σ (share − measured share)² / 2λ over all measured cells.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Self, TypeAlias

import numpy as np
from scipy.special import wrightomega

from dpgen.common.types import Floats
from dpgen.marginals.marginal import CodedRows, Marginal, Measurement, link_share

SHRINK = 0.45  # under 1, as overlapping marginals share their evidence
LEAST_SURPRISE = 0.3  # as a share of the noise's variance
# Measurements that disagree drive their θ apart. Terms that cancel on the pool's rows need not
# cancel on the new rows of a Gibbs sweep, so both λ and θ are bounded.
LEAST_RIDGE = 0.05  # in sds of a measured share
THETA_LIMIT = 7.0
INVITATION = 1.5  # the most that θ rises to in a cell with no row

Term: TypeAlias = tuple[Marginal, Floats]  # a row's log weight gains the value of its cell


@dataclass
class Potential:
    """One measured marginal, and its term θ[cell] in a row's log weight."""

    marginal: Marginal
    target: Floats
    ridge: Floats | float
    theta: Floats
    slopes: list[Term] = field(default_factory=list)  # set once, and then held

    @classmethod
    def of(cls, measured: Measurement, current: Floats, noisy_rows: int) -> Self:
        """Set λ by empirical Bayes: the less that `current` misses by, beyond noise, the larger.

        True shares are taken to scatter about the current ones as a Dirichlet does, but more
        widely in large cells, as links multiply shares.
        """
        noise = (measured.sd / noisy_rows) ** 2
        noisy = measured.counts / noisy_rows
        # The total is off through noise, which is even, and through the noisy count, which is not.
        noisy = noisy + (1 - noisy.sum()) * (current + 1 / len(noisy)) / 2
        expected = noise * len(noisy)
        surprise = max(np.square(noisy - current).sum() - expected, LEAST_SURPRISE * expected)
        ridge = SHRINK * noise * max(1 - np.square(current).sum(), 0.01) / surprise
        sd = noise**0.5
        size = np.maximum(current, noisy - 2 * sd) + 0.3 * sd
        ridges = ridge * np.average(size**0.5, weights=size) / size**0.5
        # Negative targets stay: cutting them off would let noise inflate every small cell.
        least = max(LEAST_RIDGE * sd, 1e-6)
        return cls(measured.marginal, noisy, ridges.clip(min=least), np.zeros(len(noisy)))

    def step(self, shares: Floats, least_share: float) -> Floats:
        """Move θ by the δ that solves shares · exp(δ) = target − λ(θ + δ), and return δ."""
        filled = shares > 0
        # What the target puts in empty cells cannot be met, and must not drag the others down.
        reachable = self.target + shares * max(0, self.target[~filled].sum())
        pull = reachable / self.ridge - self.theta
        delta = pull - wrightomega(np.log(np.maximum(shares, least_share) / self.ridge) + pull)
        # Nothing answers a rise in a cell that holds no row, so there θ only invites new rows.
        ceiling = np.where(filled, THETA_LIMIT, np.maximum(self.theta, INVITATION))
        delta = np.clip(self.theta + delta, -THETA_LIMIT, ceiling) - self.theta
        self.theta += delta
        return delta


def refit(rows: CodedRows, weights: Floats, potentials: Sequence[Potential], passes: int) -> Floats:
    """Iterative scaling, one marginal at a time. Changes each θ, and returns the new weights."""
    weights = weights.copy()
    for _ in range(passes):
        for potential in potentials:
            cells = rows.cells(potential.marginal).astype(np.intp)
            shares = np.bincount(cells, weights, potential.marginal.size).astype(float)
            factors = np.exp(potential.step(shares, 0.2 / len(rows)))
            weights *= (factors / (factors @ shares)).take(cells, mode="clip")
    return weights


def effective_share(weights: Floats) -> float:
    """Kish's effective number of rows, as a share of all."""
    return float(weights.sum() ** 2 / np.square(weights).sum() / len(weights))


def nearest_shares(noisy: Floats) -> Floats:
    """The nearest values that are not negative and sum to 1."""
    descending = np.sort(noisy)[::-1]
    excess = np.max((np.cumsum(descending) - 1) / np.arange(1, len(noisy) + 1))
    return np.maximum(noisy - excess, 0)


class Margins:
    """The running estimate of every one-way marginal, weighted by precision."""

    def __init__(self, one_way: Sequence[Measurement]) -> None:
        self._counts = [measured.counts.copy() for measured in one_way]
        self._variances = [np.ones(len(measured.counts)) * measured.sd**2 for measured in one_way]

    @property
    def shares(self) -> list[Floats]:
        """Each column's estimated shares. One can be negative, as a noisy count can."""
        return [_unit_sum(counts) for counts in self._counts]

    def reconcile(self, measured: Measurement) -> Measurement:
        """Learn from a measurement's sums, and return it with them moved to the new estimates."""
        counts = measured.counts.reshape(measured.marginal.shape).copy()
        noise = (measured.stress * measured.link_sd) ** 2
        for at, axis in enumerate(measured.marginal.axes):
            known, variances = self._counts[axis.column], self._variances[axis.column]
            cells = np.moveaxis(counts, at, -1)
            summed = counts.size // axis.size
            gaps = cells.reshape(summed, -1).sum(axis=0) - np.bincount(axis.groups, known)
            spread = np.bincount(axis.groups, variances) + summed * noise
            cells -= gaps * noise / spread
            gains = variances / spread[axis.groups]
            known += gains * gaps[axis.groups]
            variances *= 1 - gains
        sd = measured.link_sd if link_share(counts.shape) else measured.sd
        return Measurement(measured.marginal, counts.ravel(), sd)


def _unit_sum(counts: Floats) -> Floats:
    # Where noise swamps the rows, the total can be near zero or below it.
    if counts.sum() <= 0.5 * np.abs(counts).sum():
        counts = counts.clip(min=0) + 1
    return counts / counts.sum()
