"""Empirical Bayes for one noisy marginal, given what the model expected of it.

A cell's true proportion has the model's as its prior mean. The prior's variance is learnt from the
whole table. Where it is large beside the mean, the prior is a spike at zero and a slab, so a cell
that noise alone could explain comes out empty.
"""

import math

import numpy as np
import torch

from dpgen.common.types import Floats

# The variance of a cell with expected proportion e is one of these times e^1.5.
DISPERSIONS = 3.0 ** torch.arange(-10, 4, dtype=torch.float64)
HALF_NORMAL_MEAN = math.sqrt(2 / math.pi)


def posterior(
    noisy: torch.Tensor,
    noise: torch.Tensor,
    expected: torch.Tensor,
    least_variance: torch.Tensor,
    tail: float,
    evidence: float,
) -> tuple[torch.Tensor, torch.Tensor]:
    """Each cell's posterior mean and variance. `noise` is a variance.

    A table has one typical dispersion, and a cell takes each larger one with `tail` times the
    chance of the last. `evidence` is the table's degrees of freedom for each cell.
    """
    variances = least_variance + DISPERSIONS.to(noisy.device)[:, None] * expected**1.5
    logs, means, spreads = _given_variances(noisy, noise, expected, variances)

    steps = torch.arange(len(DISPERSIONS), device=noisy.device)
    above = (steps - steps[:, None]).double()
    mixing = torch.where(above >= 0, tail**above, 0)  # at [typical dispersion, a cell's]
    mixing /= mixing.sum(dim=1, keepdim=True)
    likelihoods = (logs - logs.amax(dim=0)).exp()
    given_typical = (mixing @ likelihoods).clamp(min=1e-300)
    belief = (evidence * given_typical.log().sum(dim=1)).softmax(dim=0)
    weights = likelihoods * (mixing.T @ (belief[:, None] / given_typical))
    mean = (weights * means).sum(dim=0)
    return mean, (weights * (spreads + (means - mean) ** 2)).sum(dim=0).clamp(min=1e-30)


def _given_variances(
    noisy: torch.Tensor, noise: torch.Tensor, expected: torch.Tensor, variances: torch.Tensor
) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
    """The log likelihood, and the posterior's mean and variance, under each prior variance.

    The prior is a normal cut at zero, or a spike and a half-normal with the same two moments.
    """
    scale = HALF_NORMAL_MEAN * (expected + variances / expected)
    filled = (expected / (HALF_NORMAL_MEAN * scale)).clamp(max=1)
    centre = torch.where(filled < 1, 0, expected)
    spread = torch.where(filled < 1, scale**2, variances)

    gain = spread / (spread + noise)
    mean, sd = centre + gain * (noisy - centre), (gain * noise).sqrt()
    z = (mean / sd).clamp(min=-30)
    positive = _log_ndtr(z)
    in_slab = filled.log() + _log_normal(noisy - centre, spread + noise) + positive
    in_slab -= _log_ndtr(centre / spread.sqrt())
    logs = torch.logaddexp(in_slab, (1 - filled).log() + _log_normal(noisy, noise))

    chance = (in_slab - logs).exp()
    mills = (-(z**2) / 2 - positive).exp() / math.sqrt(2 * math.pi)
    # Central moments, as raw ones would cancel where the noise is tiny beside the mean.
    spreads = chance * sd**2 * (1 - mills * (z + mills) + (1 - chance) * (z + mills) ** 2)
    return logs, chance * sd * (z + mills), spreads


def _log_ndtr(z: torch.Tensor) -> torch.Tensor:
    """Several times as fast as `torch.special.log_ndtr`, and exact down to z = -37."""
    return (torch.erfc(-z / math.sqrt(2)) / 2).log()


def _log_normal(errors: torch.Tensor, variance: torch.Tensor) -> torch.Tensor:
    return -(errors**2 / variance + variance.log()) / 2


def nearest_proportions(noisy: Floats) -> Floats:
    """The nearest values that are not negative and sum to 1."""
    descending = np.sort(noisy)[::-1]
    excess = np.max((np.cumsum(descending) - 1) / np.arange(1, len(noisy) + 1))
    return np.maximum(noisy - excess, 0)


def positive_proportions(noisy: Floats, sd: Floats | float) -> Floats:
    """The nearest proportions, with none left at zero, so that later evidence can revive any."""
    proportions = np.maximum(nearest_proportions(noisy), np.minimum(0.1 * sd, 0.01 / len(noisy)))
    return proportions / proportions.sum()
