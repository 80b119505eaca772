"""A batch of posteriors: log prior + Σ_real log f − w Σ_synthetic loss.

Coefficients have the shape [posterior, chain, term].
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

from torch import Tensor

from dpgen.inference.losses import Loss


@dataclass(frozen=True)
class Evidence:
    """Rows whose features are negated where the label is 0. A row of zeros says nothing."""

    rows: Tensor  # [posterior, row, term]
    loss: Loss
    weight: Tensor  # [posterior]

    @cached_property
    def _columns(self) -> Tensor:
        """A second copy, because a product with a transposed view takes twice as long."""
        return self.rows.mT.contiguous()

    def total_loss(self, coefficients: Tensor) -> Tensor:
        return self.weight[:, None] * self.loss.value(coefficients @ self._columns).sum(dim=-1)

    def gradient(self, coefficients: Tensor) -> Tensor:
        slopes = self.loss.slope(coefficients @ self._columns)
        return self.weight[:, None, None] * (slopes @ self.rows)

    def curvature(self, coefficients: Tensor) -> Tensor:
        bends = self.loss.expected_curvature(coefficients @ self._columns).mean(1, keepdim=True)
        return self.weight[:, None, None] * ((self._columns * bends) @ self.rows)


@dataclass(frozen=True)
class Posteriors:
    real: Evidence
    synthetic: Evidence
    prior_sd: float

    def __len__(self) -> int:
        return len(self.real.rows)

    @property
    def terms(self) -> int:
        return self.real.rows.shape[-1]

    @property
    def identity(self) -> Tensor:
        return self.real.rows.new_ones(self.terms).diag()

    def take(self, which: Tensor | slice) -> Self:
        return self.mapped(lambda tensor: tensor[which])

    def mapped(self, change: Callable[[Tensor], Tensor]) -> Self:
        real, synthetic = (
            Evidence(change(part.rows), part.loss, change(part.weight))
            for part in (self.real, self.synthetic)
        )
        return replace(self, real=real, synthetic=synthetic)

    def energy(self, coefficients: Tensor) -> Tensor:
        """The negative log density, up to a constant."""
        prior = coefficients.square().sum(dim=-1) / (2 * self.prior_sd**2)
        return prior + self.real.total_loss(coefficients) + self.synthetic.total_loss(coefficients)

    def gradient(self, coefficients: Tensor) -> Tensor:
        prior = coefficients / self.prior_sd**2
        return prior + self.real.gradient(coefficients) + self.synthetic.gradient(coefficients)

    def curvature(self, coefficients: Tensor) -> Tensor:
        """The energy's expected Hessian, which is positive definite, averaged over the chains."""
        prior = self.identity / self.prior_sd**2
        return prior + self.real.curvature(coefficients) + self.synthetic.curvature(coefficients)
