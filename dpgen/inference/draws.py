"""What every engine is asked for and returns, and the diagnostics of Markov chains."""

from dataclasses import dataclass
from typing import ClassVar, Self

from pyro.ops.stats import autocovariance, split_gelman_rubin
from torch import Tensor

MOST_R_HAT = 1.05
LEAST_EFFECTIVE_DRAWS = 100
MOST_DIVERGENT_SHARE = 0.01


@dataclass(frozen=True)
class Effort:
    RAISE: ClassVar[int] = 3

    chains: int
    warmup: int
    draws: int
    acceptance: float = 0.85

    def raised(self) -> Self:
        return type(self)(self.chains, self.RAISE * self.warmup, self.RAISE * self.draws, 0.93)


@dataclass(frozen=True)
class Draws:
    coefficients: Tensor  # [posterior, draw, term]
    diagnostics: dict[str, Tensor]  # each at [posterior]
    converged: Tensor

    def of_posterior(self, at: int) -> Self:
        """One posterior's part, without the first axis, on the CPU."""
        diagnostics = {name: values[at].cpu() for name, values in self.diagnostics.items()}
        return type(self)(self.coefficients[at].cpu(), diagnostics, self.converged[at].cpu())

    @classmethod
    def of_chains(cls, chains: Tensor, divergences: Tensor) -> Self:
        """From draws at [posterior, chain, draw, term]. A NaN fails every check."""
        r_hat = split_gelman_rubin(chains, chain_dim=1, sample_dim=2).amax(dim=-1)
        coefficients = chains.flatten(1, 2)
        total = coefficients.shape[1]
        effective = total / _autocorrelation_time(chains).amax(dim=-1).clamp(min=1)
        converged = (
            (r_hat <= MOST_R_HAT)
            & (effective >= LEAST_EFFECTIVE_DRAWS)
            & (divergences <= MOST_DIVERGENT_SHARE * total)
        )
        diagnostics = {"r_hat": r_hat, "effective_draws": effective, "divergences": divergences}
        return cls(coefficients, diagnostics, converged)


def _autocorrelation_time(chains: Tensor) -> Tensor:
    """By Geyer's monotone sequence. Pyro's own needs memory that is quadratic in the draws."""
    covariances = autocovariance(chains, dim=2).mean(dim=1)
    between = chains.mean(dim=2).var(dim=1, keepdim=True)
    correlations = (covariances + between) / (covariances[:, :1] + between)
    pairs = correlations.unfold(1, 2, 2).sum(dim=-1).clamp(min=0)
    return 2 * pairs.cummin(dim=1).values.sum(dim=1) - 1
