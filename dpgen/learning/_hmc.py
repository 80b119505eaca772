"""Hamiltonian Monte Carlo on a whole batch of posteriors, each whitened and with its own step."""

import math

import torch
from torch import Tensor

from dpgen.learning._draws import Draws, Effort
from dpgen.learning._modes import Laplace
from dpgen.learning._posterior import Posteriors

# A quarter turn takes a standard normal to an independent point. Skewed ones need a little more.
PATH_LENGTH = 0.6 * math.pi
MOST_LEAPS = 32
DIVERGENT_ENERGY = 1000.0


def hmc(posteriors: Posteriors, laplace: Laplace, effort: Effort) -> Draws:
    def energy(white: Tensor) -> Tensor:
        return posteriors.energy(laplace.coloured(white))

    def gradient(white: Tensor) -> Tensor:
        return posteriors.gradient(laplace.coloured(white)) @ laplace.root.mT

    position = torch.randn(len(posteriors), effort.chains, posteriors.terms, dtype=torch.float64)
    potential, force = energy(position), -gradient(position)
    step = torch.full((len(posteriors), 1, 1), 0.7 * posteriors.terms**-0.25, dtype=torch.float64)
    divergences = torch.zeros(len(posteriors), dtype=torch.int64)
    kept = []

    for iteration in range(effort.warmup + effort.draws):
        leaps = min(MOST_LEAPS, math.ceil(PATH_LENGTH / float(step.min())))
        # Jitter keeps a path from closing on itself.
        leap = step.clamp(max=PATH_LENGTH / leaps) * (0.7 + 0.6 * torch.rand(*potential.shape, 1))
        momentum = torch.randn_like(position)
        before = potential + momentum.square().sum(dim=-1) / 2
        proposal, new_force = position, force
        for _ in range(leaps):
            momentum = momentum + leap / 2 * new_force
            proposal = proposal + leap * momentum
            new_force = -gradient(proposal)
            momentum = momentum + leap / 2 * new_force
        new_potential = energy(proposal)
        rise = (new_potential + momentum.square().sum(dim=-1) / 2 - before).nan_to_num(torch.inf)

        chance = (-rise).exp().clamp(max=1)
        accepted = torch.rand_like(chance) < chance
        position = torch.where(accepted[..., None], proposal, position)
        force = torch.where(accepted[..., None], new_force, force)
        potential = torch.where(accepted, new_potential, potential)

        if iteration < effort.warmup:
            excess = chance.mean(dim=1)[:, None, None] - effort.acceptance
            step = (step * (excess * 2 / math.sqrt(iteration + 4)).exp()).clamp(max=1)
        else:
            divergences += (rise > DIVERGENT_ENERGY).sum(dim=1)
            kept.append(laplace.coloured(position))
    return Draws.of_chains(torch.stack(kept, dim=2), divergences)
