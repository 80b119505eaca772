"""The two ways that a discriminator meets the private rows: a DP-SGD step, and a selection.

Both only read or copy the weights. The caller's networks never see a row, an activation or a
gradient without noise, so they are safe to save and to train against.
"""

import copy
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Self

import numpy as np
import torch
from torch import nn

from dpgen.common.types import Floats, Ints
from dpgen.marginals.one_hot import one_hot, realness
from dpgen.privacy.curator import Curator, tamed
from dpgen.privacy.ledger import Allowance
from dpgen.privacy.mechanisms import SubsampledGaussian
from dpgen.privacy.one_pass import is_built_in, one_pass_sum

SCORED_ROWS_AT_ONCE = 100_000


@dataclass(frozen=True)
class StepPlan:
    """All that a DP-SGD run depends on. It follows from public and noisy values alone."""

    stage: str
    mechanism: SubsampledGaussian
    steps: int
    batch_size: int  # the number of fakes, and the expected number of real rows
    clip: float = 1.0
    opacus: bool = False  # even for the built-in network

    @classmethod
    def costing(
        cls, allowance: Allowance, steps: int, batch_size: int, noisy_rows: int, order: int
    ) -> Self:
        batch_size = min(batch_size, noisy_rows)
        rate = batch_size / noisy_rows
        mechanism = SubsampledGaussian.costing(allowance.rho / steps, rate, order)
        return cls(allowance.stage, mechanism, steps, batch_size)


def _private_copy(discriminator: nn.Module) -> nn.Module:
    if is_built_in(discriminator):
        return copy.deepcopy(discriminator)
    from dpgen.privacy.ghost_clipping import private_copy

    return private_copy(discriminator)


def _clipped_sum_of(
    discriminator: nn.Module, clip: float, opacus: bool = False
) -> Callable[[torch.Tensor, torch.Tensor], torch.Tensor]:
    if is_built_in(discriminator) and not opacus:
        return partial(one_pass_sum, discriminator, clip)
    from dpgen.privacy.ghost_clipping import GhostSum

    return GhostSum(discriminator, clip)


class PrivateGradient:
    """The DP-SGD gradient of a discriminator's logistic loss."""

    def __init__(
        self,
        codes: Ints,
        sizes: Sequence[int],
        curator: Curator,
        discriminator: nn.Module,
        plan: StepPlan,
    ) -> None:
        self._codes, self._sizes, self._curator, self._plan = codes, sizes, curator, plan
        self._public = list(discriminator.parameters())
        self._clipped_sum = _clipped_sum_of(discriminator, plan.clip, plan.opacus)

    def backward(self, fakes: torch.Tensor) -> None:
        """Take one charged step's gradient, and put it in the discriminator's `.grad`."""
        plan = self._plan
        if len(fakes) != plan.batch_size:
            raise ValueError(f"the plan fixes {plan.batch_size} fakes a step, not {len(fakes)}")

        def clipped_sum(batch: Ints) -> torch.Tensor:
            real = one_hot(self._codes[batch], self._sizes, self._public[0].device)
            signs = torch.cat([real.new_ones(len(real)), -real.new_ones(len(fakes))])
            return self._clipped_sum(torch.cat([real, fakes.detach()]), signs)

        total = self._curator.sampled_sum(
            clipped_sum, len(self._codes), plan.clip, plan.mechanism, plan.stage
        )
        mean = total.to(self._public[0].device) / (2 * plan.batch_size)
        parts = mean.split([p.numel() for p in self._public])
        for public, part in zip(self._public, parts, strict=True):
            public.grad = part.view_as(public)


class DiscriminatorChoice:
    """Private choices of the discriminator that best tells the real rows from a mixture."""

    def __init__(
        self,
        codes: Ints,
        sizes: Sequence[int],
        curator: Curator,
        discriminators: Sequence[nn.Module],
    ) -> None:
        twins = [_private_copy(discriminator).eval() for discriminator in discriminators]
        self._curator = curator
        self._real_totals = np.zeros(len(twins))
        for start in range(0, len(codes), SCORED_ROWS_AT_ONCE):
            outputs = realness(twins, codes[start : start + SCORED_ROWS_AT_ONCE], sizes)
            self._real_totals += outputs.sum(axis=1, dtype=float)

    def choose(self, mixture_totals: Floats, allowance: Allowance) -> int:
        """A new row raises every score by 0 to 1, so the changes span 1."""
        return self._curator.choose(self._real_totals - tamed(mixture_totals), 1.0, allowance)
