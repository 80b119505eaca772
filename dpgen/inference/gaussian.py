"""The Gaussian model of Wilde, Jewson, Vollmer and Holmes (2021), solved by quadrature.

σ² ~ InverseGamma(shape, scale), and μ ~ Normal(mean, sd × σ).
"""

import math
from dataclasses import dataclass
from typing import Annotated, Literal, Self

import numpy as np
from pydantic import Field, model_validator
from scipy.special import log_ndtr, ndtr, softmax

from dpgen.common.settings import Settings
from dpgen.common.types import Floats
from dpgen.inference.options import BETA, BETA_WEIGHT, LOG_WEIGHT, Beta, Weight

Positive = Annotated[float, Field(ge=0.01, le=100)]

NODES = 25  # along each axis
NEGLIGIBLE = 12.0  # in log density below the highest node
MOST_ZOOMS = 12
LOG_ROOT_2_PI = math.log(2 * math.pi) / 2


class GaussianPrior(Settings):
    mean: Annotated[float, Field(ge=-10, le=10)] = 0.0
    sd: Positive = 3.0
    shape: Annotated[float, Field(ge=1, le=100)] = 2.0
    scale: Positive = 2.0

    def log_density(self, mu: Floats, sigma: Floats) -> Floats:
        """Of μ and log σ, up to a constant."""
        spread = -2 * self.shape * np.log(sigma) - self.scale / sigma**2
        return spread + log_normal(mu, self.mean, self.sd * sigma)


class GaussianModel(Settings):
    loss: Literal["naive", "weighted", "beta", "noise-aware"]
    weight: Weight | None = None
    beta: Beta | None = None

    @model_validator(mode="after")
    def _with_defaults(self) -> Self:
        defaults = {
            "weighted": {"weight": LOG_WEIGHT},
            "beta": {"weight": BETA_WEIGHT, "beta": BETA},
        }
        settings = defaults.get(self.loss, {})
        for name in ("weight", "beta"):
            if getattr(self, name) is None:
                self.__dict__[name] = settings.get(name)
            elif name not in settings:
                raise ValueError(f"the {self.loss} loss takes no {name}.")
        return self

    def losses(self, z: Floats, mu: Floats, sigma: Floats, noise_scale: float) -> Floats:
        if self.loss == "noise-aware":
            return -log_normal_laplace(z - mu, sigma, noise_scale)
        log_f, beta = log_normal(z, mu, sigma), self.beta
        weight = 1.0 if self.weight is None else self.weight
        if beta is None:
            return -weight * log_f
        integral = (2 * math.pi * sigma**2) ** (-beta / 2) / math.sqrt(1 + beta)
        return weight * (integral / (beta + 1) - np.exp(beta * log_f) / beta)


def log_normal(x: Floats, mu: Floats | float, sigma: Floats | float) -> Floats:
    return -(((x - mu) / sigma) ** 2) / 2 - (np.log(sigma) + LOG_ROOT_2_PI)


def log_normal_laplace(u: Floats, sigma: Floats, scale: float) -> Floats:
    """The density of normal noise plus Laplace noise."""
    ratio = sigma / scale
    left, right = (side * u / scale + log_ndtr(-side * u / sigma - ratio) for side in (-1, 1))
    return ratio**2 / 2 - math.log(2 * scale) + np.logaddexp(left, right)


@dataclass(frozen=True)
class Predictive:
    """A mixture of normals, one for each node."""

    mu: Floats
    sigma: Floats
    weights: Floats

    def log_density(self, x: Floats) -> Floats:
        density = np.exp(log_normal(x[:, None], self.mu, self.sigma)) @ self.weights
        return np.log(density.clip(min=1e-300))

    def cdf(self, x: Floats) -> Floats:
        return ndtr((x[:, None] - self.mu) / self.sigma) @ self.weights

    def excess(self, bound: float) -> float:
        """The mean distance by which a draw lies outside ±bound."""
        z = np.array([self.mu - bound, -self.mu - bound]) / self.sigma
        return float((z * ndtr(z) + np.exp(log_normal(z, 0, 1))).sum(0) * self.sigma @ self.weights)


def predictive(
    real: Floats, synthetic: Floats, model: GaussianModel, prior: GaussianPrior, noise_scale: float
) -> Predictive:
    """On a grid that zooms in on the posterior's mass.

    Its axes are (μ − centre) / σ and log σ, which straightens the funnel that few rows leave.
    """
    centre = np.median(real if len(real) else np.r_[synthetic, prior.mean])
    box = np.array([[-1.0, 1.0], [-4.0, 6.0]])
    box[0] *= 20 + (0 if len(real) else 5 * prior.sd)
    for _ in range(MOST_ZOOMS):
        nodes = np.stack(np.meshgrid(*np.linspace(box[:, 0], box[:, 1], NODES).T)).reshape(2, -1)
        sigma = np.exp(nodes[1])
        mu = centre + sigma * nodes[0]
        log_density = prior.log_density(mu, sigma) + nodes[1]
        log_density += log_normal(real[:, None], mu, sigma).sum(axis=0)
        log_density -= model.losses(synthetic[:, None], mu, sigma, noise_scale).sum(axis=0)

        bulk = nodes[:, log_density > log_density.max() - NEGLIGIBLE]
        step = np.ptp(box, axis=1) / (NODES - 1)
        tighter = np.column_stack([bulk.min(axis=1) - step, bulk.max(axis=1) + step])
        if (np.ptp(tighter, axis=1) > 0.7 * np.ptp(box, axis=1)).all():
            break
        box = tighter
    return Predictive(mu, sigma, softmax(log_density))
