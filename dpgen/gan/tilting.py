"""Reweighting a pool by a discriminator's odds, as far as the noisy evidence bears them out.

The discriminator is linear in some statistics whose real means were measured. Its weights are the
exponential tilt that gives the pool those means, under a ridge. The ridge follows from how far the
pool is from them, so a pool that is within the noise already stays as it is.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np
import torch
from torch import Tensor, nn

from dpgen.common.types import Floats
from dpgen.estimation.newton import Linear, newton_step
from dpgen.estimation.pool import Pool
from dpgen.gan.products import NoisyProducts
from dpgen.marginals.one_hot import positions_of

# Columns that move together need many iterations a step, and little damping. Many statistics make
# each one slow, include rare ones, and come with a pool that is far off, so they need the opposite.
SIZES, STEPS, ITERATIONS = (1_500, 6_000), (4, 8), (16, 4)
DAMPINGS = (0.01, 0.05)  # of each statistic's variance
TRUST = 0.5  # the most variance that a step adds to the log weights
NEAR = 0.02  # a step of less variance may be the last
LARGEST_LOG_WEIGHT = 3.0
ONE_WAY_RIDGE = 1e-4


class Statistics(Linear, Protocol):
    """Some numbers for each pool row. `counts` is their weighted sum."""

    def squares(self, weights: Tensor) -> Tensor: ...


@dataclass(frozen=True)
class NoisyMeans:
    statistics: Statistics  # on the pool
    means: Tensor  # on the real rows
    sd: float


class Dense:
    """Statistics that are few enough to keep, at [row, statistic]."""

    def __init__(self, values: Tensor) -> None:
        self._values = values.double()

    def counts(self, weights: Tensor) -> Tensor:
        return weights @ self._values

    def squares(self, weights: Tensor) -> Tensor:
        return weights @ self._values.square()

    def sums(self, values: Tensor) -> Tensor:
        return self._values @ values


class _Indicators:
    """Of each code."""

    def __init__(self, pool: Pool, device: torch.device) -> None:
        self._positions, self._codes = positions_of(pool.codes, pool.sizes, device), sum(pool.sizes)

    def counts(self, weights: Tensor) -> Tensor:
        positions = self._positions.T
        table = weights.new_zeros(len(positions), self._codes)
        return table.scatter_add_(1, positions, weights.expand(positions.shape)).sum(dim=0)

    squares = counts

    def sums(self, values: Tensor) -> Tensor:
        bags = nn.functional.embedding_bag(self._positions, values[:, None].float(), mode="sum")
        return bags[:, 0].double()


class _Products:
    """The quadratic discriminator's, clipped as the real rows' were. They are never formed."""

    def __init__(self, pool: Pool, products: NoisyProducts) -> None:
        features = products.features
        self._shape, self._places = features.pairs.shape, features.places
        self._chunks = [
            values * features.clip_factors(values, products.clip).sqrt()[:, None]
            for values in features.in_chunks(pool.codes)
        ]

    def counts(self, weights: Tensor, squared: bool = False) -> Tensor:
        total = self._chunks[0].new_zeros(self._shape)
        parts = weights.float().split(list(map(len, self._chunks)))
        for values, part in zip(self._chunks, parts, strict=True):
            values = values.square() if squared else values
            total.addmm_(values.T * part, values)
        return total.take(self._places).double()

    def squares(self, weights: Tensor) -> Tensor:
        return self.counts(weights, squared=True)

    def sums(self, values: Tensor) -> Tensor:
        form = self._chunks[0].new_zeros(self._shape).put_(self._places, values.float())
        return torch.cat([((own @ form) * own).sum(dim=1) for own in self._chunks]).double()


class _Joined:
    def __init__(self, parts: Sequence[Statistics], sizes: list[int]) -> None:
        self._parts, self._sizes = parts, sizes

    def counts(self, weights: Tensor) -> Tensor:
        return torch.cat([part.counts(weights) for part in self._parts])

    def sums(self, values: Tensor) -> Tensor:
        parts = zip(self._parts, values.split(self._sizes), strict=True)
        return torch.stack([part.sums(own) for part, own in parts]).sum(dim=0)


def product_means(pool: Pool, products: NoisyProducts) -> NoisyMeans:
    means = products.means.take(products.features.places).double()
    return NoisyMeans(_Products(pool, products), means, products.sd)


class _Aims(NamedTuple):
    """For each statistic."""

    means: Tensor
    variances: Tensor  # on the pool
    ridges: Tensor
    slacks: Tensor  # the most that the ridge may leave between the pool's mean and the aim


def tilted(
    pool: Pool,
    evidence: Sequence[NoisyMeans],
    device: torch.device,
    proportions: Sequence[Floats] = (),
) -> Pool:
    """Damped Newton steps towards the noisy means. With no evidence, the pool stays as it is.

    Each column goes to its `proportions`, or by default keeps the pool's own.
    """
    weights, indicators = torch.tensor(pool.weights, device=device), _Indicators(pool, device)
    own = (
        weights.new_tensor(np.concatenate(proportions))
        if proportions
        else indicators.counts(weights)
    )
    parts: list[Statistics] = [indicators]
    ones = torch.ones_like(own)
    blocks = [_Aims(own, own * (1 - own), ONE_WAY_RIDGE * ones, ones)]
    for each in evidence:
        start = each.statistics.counts(weights)
        variances = (each.statistics.squares(weights) - start**2).clamp(min=0)
        if ridge := _ridge(each.means - start, each.sd, variances):
            parts.append(each.statistics)
            ones = torch.ones_like(start)
            slack = each.sd * math.sqrt(2 * math.log(2 * len(start)))  # noise seldom passes it
            blocks.append(_Aims(each.means, variances, ridge * ones, slack * ones))
    if len(parts) == 1 and not (evidence and proportions):
        return pool

    statistics = _Joined(parts, [len(block.means) for block in blocks])
    aims = _Aims(*map(torch.cat, zip(*blocks, strict=True)))
    theta, length = torch.zeros_like(aims.means), math.inf
    steps, iterations = (round(np.interp(len(theta), SIZES, each)) for each in (STEPS, ITERATIONS))
    damping = float(np.interp(len(theta), SIZES, DAMPINGS))
    for _ in range(steps):
        # The prior has long tails, as a few errors are far larger than the typical one.
        ridges = aims.ridges.minimum(aims.slacks / theta.abs())
        gradient = aims.means - statistics.counts(weights) - ridges * theta
        if length < NEAR and (gradient.abs() < aims.slacks).all():
            break
        penalty = ridges + damping * aims.variances
        precondition = (aims.variances + penalty).reciprocal().mul
        step, logs = newton_step(statistics, weights, gradient, penalty, precondition, iterations)
        length = float(weights @ logs**2)
        scale = (TRUST / max(length, TRUST)) ** 0.5
        theta += scale * step
        weights = weights * (scale * logs).clamp(max=LARGEST_LOG_WEIGHT).exp()
        weights /= weights.sum()
    return pool.reweighted(weights.cpu().numpy())


def _ridge(surprises: Tensor, sd: float, variances: Tensor) -> float | None:
    """σ²/τ², where the pool errs by τ sds in each statistic. None if noise could explain it all."""
    by_chance = (len(surprises) + math.sqrt(2 * len(surprises))) * sd**2  # the mean and one sd
    excess, total = float(surprises @ surprises) - by_chance, float(variances.sum())
    return sd**2 * total / excess if excess > 0 and total > 0 else None
