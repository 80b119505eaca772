"""A curator that protects nothing, for the non-private baselines."""

import math
from collections.abc import Callable
from typing import Any

import torch

from dpgen._types import Floats, Ints
from dpgen.privacy._curator import Curator
from dpgen.privacy._ledger import Allowance, Ledger
from dpgen.privacy._mechanisms import Gaussian, SubsampledGaussian

# Defaults that follow the budget, such as the bins and the steps, take their values for this ε.
NOMINAL_EPSILON = 100


class _Unlimited(Ledger):
    @property
    def epsilon_so_far(self) -> float:
        return math.inf


class NoiselessCurator(Curator):
    def __init__(self, insecure_noise_seed: int | None) -> None:
        super().__init__(_Unlimited(NOMINAL_EPSILON, 1e-12), insecure_noise_seed)
        self.private = False

    def statement(self) -> dict[str, Any]:
        return super().statement() | {"epsilon": None, "delta": None, "neighbours": None}

    def _perturbed(
        self, counts: Floats, sensitivity: float, allowance: Allowance, about: str = ""
    ) -> tuple[Floats, float]:
        return counts.astype(float), Gaussian.costing(allowance.rho).noise_multiplier

    def choose(self, scores: Floats, spread: float, allowance: Allowance) -> int:
        return int(scores.argmax())

    def sampled_sum(
        self,
        clipped_sum: Callable[[Ints], torch.Tensor],
        rows: int,
        clip: float,
        mechanism: SubsampledGaussian,
        stage: str,
    ) -> torch.Tensor:
        return clipped_sum(mechanism.sample(rows, self._secret))
