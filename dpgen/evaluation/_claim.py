"""The claim in privacy.json, and its ε by dp-accounting. Nothing here is shared with the ledger."""

import math
from typing import Annotated, Literal, Self

import numpy as np
from dp_accounting import dp_event
from dp_accounting.rdp import RdpAccountant, compute_epsilon
from pydantic import ConfigDict, Field, StrictBool, model_validator

from dpgen._settings import Settings

MOST_ORDER = 2**15  # the accountant sums as many terms for each DP-SGD spend

Positive = Annotated[float, Field(gt=0)]
Delta = Annotated[float, Field(ge=0, lt=1)]
Neighbours = Literal["add or remove one row", "add or remove one person", "replace one row"]


class _Spend(Settings):
    stage: str
    count: Annotated[int, Field(ge=0)]
    delta: Delta = 0.0  # for each use


class _Gaussian(_Spend):
    mechanism: Literal["gaussian"]
    noise_multiplier: Positive

    def event(self) -> dp_event.DpEvent:
        return dp_event.GaussianDpEvent(self.noise_multiplier)


class _SubsampledGaussian(_Spend):
    mechanism: Literal["subsampled_gaussian"]
    noise_multiplier: Positive
    sample_rate: Annotated[float, Field(gt=0, le=1)]

    def event(self) -> dp_event.DpEvent:
        noise = dp_event.GaussianDpEvent(self.noise_multiplier)
        return dp_event.PoissonSampledDpEvent(self.sample_rate, noise)


class _Exponential(_Spend):
    mechanism: Literal["exponential"]
    epsilon: Positive

    def event(self) -> dp_event.DpEvent:
        return dp_event.ZCDpEvent(self.epsilon**2 / 8)


class _Laplace(_Spend):
    mechanism: Literal["laplace"]
    epsilon: Positive

    def event(self) -> dp_event.DpEvent:
        return dp_event.LaplaceDpEvent(1 / self.epsilon)


class _Zcdp(_Spend):
    mechanism: Literal["zcdp"]
    rho: Positive

    def event(self) -> dp_event.DpEvent:
        return dp_event.ZCDpEvent(self.rho)


Spend = Annotated[
    _Gaussian | _SubsampledGaussian | _Exponential | _Laplace | _Zcdp,
    Field(discriminator="mechanism"),
]


class _Provenance(Settings):
    schema_origin: str
    paid_for: list[str]


class Claim(Settings):
    """An entry that it does not know is refused, as it could be a cost."""

    model_config = ConfigDict(strict=True)

    private: StrictBool
    epsilon: Positive | None
    delta: Delta | None
    order: Annotated[int, Field(ge=2, le=MOST_ORDER)] | None
    neighbours: Neighbours | None
    spends: list[Spend]
    provenance: _Provenance | None = None

    @model_validator(mode="after")
    def _whole(self) -> Self:
        if self.private and None in (self.epsilon, self.delta, self.neighbours):
            raise ValueError("a private run needs its epsilon, delta and neighbours.")
        pure = all(isinstance(spend, _Laplace) for spend in self.spends)
        if not pure and (self.order is None or self.neighbours == "replace one row"):
            raise ValueError("its spends need an order, and hold for adding or removing one row.")
        return self

    def recomputed_epsilon(self) -> float:
        """At the stated order alone: costs that follow earlier answers add up at no other."""
        delta = (self.delta or 0) - math.fsum(spend.count * spend.delta for spend in self.spends)
        if delta < 0:
            return math.inf
        if self.order is None:
            return math.fsum(s.count * s.epsilon for s in self.spends if isinstance(s, _Laplace))
        divergence = sum(spend.count * _divergence(spend, self.order) for spend in self.spends)
        # The accountant would give an ε of 0 for a divergence that is NaN.
        if not divergence < math.inf:
            return math.inf
        return float(compute_epsilon([self.order], [divergence], delta)[0])


def _divergence(spend: Spend, order: int) -> float:
    """Of one use. Rounding can make a tiny one negative, which must not offset the others."""
    with np.errstate(all="ignore"):
        return float(RdpAccountant([order]).compose(spend.event()).rdp.clip(0)[0])
