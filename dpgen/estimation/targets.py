"""What a fit aims at: for each measured cell, a denoised proportion and how firmly it is held."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch

from dpgen.common.types import Floats
from dpgen.estimation.config import EstimatorConfig
from dpgen.estimation.consistency import Estimate, consistent
from dpgen.estimation.shrinkage import positive_proportions, posterior
from dpgen.marginals.marginal import Marginal, Measurement, interaction_fraction

LEAST_RATIO = 1e-4  # of a target to what the model expected, which bounds θ's centre
MOST_RIDGE = 1e3


@dataclass(frozen=True)
class Target:
    """The fit seeks proportion + ridge · (θ − centre) = `proportions` in each cell.

    The three are a site of expectation propagation: with them, the model's answer and its response
    to the noisy count are the posterior's.
    """

    proportions: torch.Tensor
    ridge: torch.Tensor
    centre: torch.Tensor


class Targets:
    """A target for every measurement. The first are the columns' own, one for each."""

    def __init__(
        self,
        one_way: Sequence[Measurement],
        noisy_rows: int,
        config: EstimatorConfig,
        device: torch.device,
    ) -> None:
        self.measured = list(one_way)
        self._columns, self._rows = len(one_way), noisy_rows
        self._config, self._device = config, device
        self._priors: list[tuple[torch.Tensor, torch.Tensor]] = []
        self._each: list[Target] = []
        self.revise()

    def add(
        self, measurements: Sequence[Measurement], current: Sequence[Floats], sampling: float
    ) -> list[Target]:
        """Take in measurements, with the model's present proportions, and return their targets.

        `sampling` is 1 over the number of particles that those proportions come from.
        """
        for measured, proportions in zip(measurements, current, strict=True):
            expected = self._tensor(_with_unseen(proportions, measured.marginal, sampling))
            self._priors.append((expected, expected * (sampling + 1 / self._rows)))
        self.measured += measurements
        self.revise(kept=len(self._priors) - len(measurements))
        return self._each[len(self._each) - len(measurements) :]

    def revise(self, kept: int = 0) -> None:
        """Work the targets out again from all measurements, but for the first few joint ones."""
        estimates, first = consistent(self.measured), self._columns + kept
        total = max(estimates[0].counts.sum(), self._rows / 2)
        self._each = [
            *(self._one_way(estimate, total) for estimate in estimates[: self._columns]),
            *self._each[self._columns : first],
            *(self._joint(at, estimates[at], total) for at in range(first, len(estimates))),
        ]
        parts = ((each.proportions, each.ridge, each.centre) for each in self._each)
        self.all = Target(*map(torch.cat, zip(*parts, strict=True)))

    def _one_way(self, estimate: Estimate, total: float) -> Target:
        sd = np.sqrt(estimate.variance) / total
        proportions = self._tensor(positive_proportions(estimate.counts / total, sd))
        ridge = self._tensor(self._config.least_ridge * sd)
        return Target(proportions, ridge, torch.zeros_like(ridge))

    def _joint(self, at: int, estimate: Estimate, total: float) -> Target:
        expected, least_variance = self._priors[at - self._columns]
        noisy, noise = self._tensor(estimate.counts / total), self._tensor(estimate.variance)
        noise /= total**2
        freedom = interaction_fraction(self.measured[at].marginal.shape) or 0.5
        mean, variance = posterior(
            noisy, noise, expected, least_variance, self._config.prior_tail, freedom
        )
        mean = mean.clamp(min=LEAST_RATIO * expected)
        mean /= mean.sum()
        ridge = (mean * (noise / variance - 1)).clamp(min=self._config.least_ridge * noise.sqrt())
        return Target(mean, ridge.clamp(max=MOST_RIDGE), (mean / expected).log())

    def _tensor(self, values: Floats) -> torch.Tensor:
        return torch.tensor(values, dtype=torch.float64, device=self._device)


def _with_unseen(proportions: Floats, marginal: Marginal, sampling: float) -> Floats:
    """Add the mass of the cells that no particle is in (Good 1953), spread by independence."""
    singletons = np.sum((proportions > 0) & (proportions < 1.5 * sampling))
    table, independent = proportions.reshape((2,) if marginal.parity else marginal.shape), 1.0
    for way in range(table.ndim):
        own = table.sum(axis=tuple(set(range(table.ndim)) - {way})) + sampling / 2
        independent = np.multiply.outer(independent, own)
    smoothed = proportions + (singletons + 1) * sampling * np.ravel(independent)
    return smoothed / smoothed.sum()
