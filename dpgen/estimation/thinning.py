"""Thinning a model's outskirts to their noisy counts. This is post-processing."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from dpgen.common.storing import storable
from dpgen.common.types import Floats, Ints
from dpgen.statistics.statistic import Measurement
from dpgen.statistics.zones import Zones

# What a zone's real rows may be, over its synthetic ones, and a first guess at how often.
RATIOS = np.r_[0.01, np.linspace(0.1, 1.5, 15), 2, 3]
GUESS = np.r_[6, np.ones(9), 2, np.full(7, 0.5)]
GUESSED_ZONES, EM_STEPS = 6, 30
REDRAWS = 12


@storable
@dataclass(frozen=True, eq=False)
class Thinning:
    """A row's weight is multiplied by the factor of its zone."""

    statistic: Zones
    factors: Floats

    @classmethod
    def to(cls, measured: Measurement[Zones], expected: Floats) -> Self:
        """Each factor is a posterior median, under a prior that all zones share.

        The median empties a zone that is probably empty, where a mean would leave some rows in it.
        """
        means = expected[:, None] * RATIOS
        variances = measured.sd**2 + (np.diff(RATIOS).min() * expected[:, None]) ** 2 / 12
        counts = measured.sums[:, None].clip(max=means[:, -1:])
        logs = -((counts - means) ** 2) / variances / 2
        likelihoods, prior = np.exp(logs - logs.max(axis=1, keepdims=True)), GUESS
        depths = measured.statistic.depths
        likeness = np.exp(-np.square(depths[:, None] - depths) / 2)
        np.fill_diagonal(likeness, 0)
        for _ in range(EM_STEPS):
            beliefs = likelihoods * prior
            beliefs /= beliefs.sum(axis=1, keepdims=True)
            prior = likeness @ beliefs + GUESSED_ZONES * GUESS / GUESS.sum()
        return cls(measured.statistic, RATIOS[(beliefs.cumsum(axis=1) < 0.5).sum(axis=1)])

    def __call__(self, values: Floats) -> Floats:
        """A row was counted in one zone alone, but is as unlikely as the worst that it lies in."""
        by_spot = np.append(self.factors[self.statistic.zones], np.inf)
        factors = self.statistic.least(values, by_spot)
        return np.where(factors < np.inf, factors, 1)


def thinned_values(
    thinnings: Sequence[Thinning],
    decode: Callable[[Ints], Floats],
    codes: Ints,
    rng: np.random.Generator,
) -> Floats:
    """Values for the codes. A zone may cut through a row's bins, so a thinned row tries others.

    The row's weight has paid for the part of its bins that is thinned, so it is never dropped.
    """

    def chances(values: Floats) -> Floats:
        return np.prod([each(values).clip(max=1) for each in thinnings], axis=0)

    values = decode(codes)
    if not thinnings:
        return values
    known = chances(values)
    waiting = np.flatnonzero(rng.random(len(codes)) > known)
    for _ in range(REDRAWS):
        if len(waiting):
            tried = decode(codes[waiting])
            chance = chances(tried)
            is_taken = rng.random(len(waiting)) < chance
            better = is_taken | (chance > known[waiting])
            values[waiting[better]], known[waiting[better]] = tried[better], chance[better]
            waiting = waiting[~is_taken]
    return values
