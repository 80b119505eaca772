"""Trade-off curves: how a test's false and true positive rates bear on (ε, δ)."""

import math
from typing import ClassVar, TypeAlias

import numpy as np
from scipy import special

from dpgen._types import Floats


class AnyCurve:
    """Assumes nothing. DP means true ≤ e^ε false + δ, for a test and for its opposite."""

    name: ClassVar[str] = "any"

    def epsilon(self, false: Floats, true: Floats, delta: float) -> Floats:
        ratios = np.maximum((true - delta) / false, (1 - false - delta) / (1 - true))
        return np.log(np.maximum(ratios, 1))

    def most_true(self, false: Floats, epsilon: float, delta: float) -> Floats:
        odds = math.exp(min(epsilon, 100))
        return np.minimum(odds * false + delta, 1 - (1 - false - delta).clip(0) / odds)


class GaussianCurve:
    """Assumes that the outputs are as hard to tell apart as N(0, 1) and N(μ, 1), for some μ."""

    name: ClassVar[str] = "gaussian"

    def epsilon(self, false: Floats, true: Floats, delta: float) -> Floats:
        mu = special.ndtri(true) - special.ndtri(false)
        return _gaussian_epsilon(np.maximum(mu, 1e-9), delta)

    def most_true(self, false: Floats, epsilon: float, delta: float) -> Floats:
        mus = np.geomspace(1e-4, 100, 1000)
        mu = np.interp(epsilon, _gaussian_epsilon(mus, delta), mus)
        return special.ndtr(special.ndtri(false) + mu)


Curve: TypeAlias = AnyCurve | GaussianCurve


def _gaussian_epsilon(mu: Floats, delta: float) -> Floats:
    """Solves δ = Φ(μ/2 − ε/μ) − e^ε Φ(−μ/2 − ε/μ) from below (Balle and Wang 2018)."""
    low, high = np.zeros_like(mu), mu * (mu / 2 + abs(special.ndtri(delta)))
    for _ in range(50):
        middle = (low + high) / 2
        first = special.ndtr(mu / 2 - middle / mu)
        second = np.exp(middle + special.log_ndtr(-mu / 2 - middle / mu))
        low, high = np.where(first - second > delta, (middle, high), (low, middle))
    return low
