"""Pyro's No-U-Turn sampler, on one whitened posterior after another."""

import torch
from pyro.infer import MCMC, NUTS
from torch import Tensor

from dpgen.inference.draws import Draws, Effort
from dpgen.inference.modes import Laplace
from dpgen.inference.posterior import Posteriors

MOST_TREE_DEPTH = 7


def nuts(posteriors: Posteriors, laplace: Laplace, effort: Effort) -> Draws:
    shape = len(posteriors), effort.chains
    chains = torch.empty(*shape, effort.draws, posteriors.terms, dtype=torch.float64)
    divergences = torch.zeros(len(posteriors), dtype=torch.int64)
    for at in range(len(posteriors)):
        one = slice(at, at + 1)
        for chain in range(effort.chains):
            chains[at, chain], diverged = _chain(posteriors.take(one), laplace.take(one), effort)
            divergences[at] += diverged
    return Draws.of_chains(chains, divergences)


def _chain(posterior: Posteriors, laplace: Laplace, effort: Effort) -> tuple[Tensor, int]:
    # The model's density as a potential, which Pyro runs several times as fast as a traced model.
    def potential(sites: dict[str, Tensor]) -> Tensor:
        return posterior.energy(laplace.coloured(sites["white"][None])).sum()

    kernel = NUTS(
        potential_fn=potential,
        adapt_mass_matrix=False,
        target_accept_prob=effort.acceptance,
        max_tree_depth=MOST_TREE_DEPTH,
    )
    start = {"white": torch.randn(posterior.terms, dtype=torch.float64)}
    mcmc = MCMC(kernel, effort.draws, effort.warmup, start, disable_progbar=True)
    mcmc.run()
    diverged = len(mcmc.diagnostics()["divergences"]["chain 0"])
    return laplace.coloured(mcmc.get_samples()["white"])[0], diverged
