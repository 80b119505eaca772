"""A batch of posteriors: log prior + Σ_real log f − Σ_synthetic loss.

Coefficients have the shape [posterior, chain, term].
"""

from dataclasses import dataclass, replace
from typing import Self

import torch
from torch import Tensor

from dpgen.learning._losses import Loss
from dpgen.tables._features import Features, labels
from dpgen.tables._table import Table


def signed_rows(table: Table, features: Features) -> Tensor:
    """The features, negated where the label is 0, so that rows @ coefficients are margins."""
    return torch.from_numpy(features.matrix(table) * (2.0 * labels(table) - 1)[:, None])


@dataclass(frozen=True)
class Evidence:
    """Signed rows at [posterior, row, term], and their loss. A row of zeros says nothing."""

    rows: Tensor
    loss: Loss

    def margins(self, coefficients: Tensor) -> Tensor:
        return coefficients @ self.rows.mT

    def total_loss(self, coefficients: Tensor) -> Tensor:
        return self.loss.value(self.margins(coefficients)).sum(dim=-1)

    def gradient(self, coefficients: Tensor) -> Tensor:
        return self.loss.slope(self.margins(coefficients)) @ self.rows

    def curvature(self, coefficients: Tensor) -> Tensor:
        return (self.rows.mT * self.loss.expected_curvature(self.margins(coefficients))) @ self.rows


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

    def take(self, which: Tensor | slice) -> Self:
        return replace(
            self,
            real=replace(self.real, rows=self.real.rows[which]),
            synthetic=replace(self.synthetic, rows=self.synthetic.rows[which]),
        )

    def energy(self, coefficients: Tensor) -> Tensor:
        """The negative log density, up to a constant."""
        prior = coefficients.square().sum(dim=-1) / (2 * self.prior_sd**2)
        return prior + self.real.total_loss(coefficients) + self.synthetic.total_loss(coefficients)

    def gradient(self, coefficients: Tensor) -> Tensor:
        prior = coefficients / self.prior_sd**2
        return prior + self.real.gradient(coefficients) + self.synthetic.gradient(coefficients)

    def curvature(self, coefficients: Tensor) -> Tensor:
        """The energy's expected Hessian, which is positive definite, for one chain."""
        prior = torch.eye(self.terms, dtype=coefficients.dtype) / self.prior_sd**2
        return prior + self.real.curvature(coefficients) + self.synthetic.curvature(coefficients)
