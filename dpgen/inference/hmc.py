"""Split Hamiltonian Monte Carlo (Shahbaba, Lan, Johnson and Neal 2014) on a batch of densities.

Each density is whitened by its own normal approximation. The motion under that normal is an exact
rotation, and only the remainder needs gradients, so a few long leapfrog steps make a path.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor

# A quarter turn takes a standard normal to an independent point. Long tails need more.
PATH_ANGLE = 0.8 * math.pi
FIRST_STEP = 0.6
MOST_LEAPFROG_STEPS = 24
DIVERGENT_ENERGY = 1000.0


class Chains(NamedTuple):
    draws: Tensor  # [density, chain, draw, parameter]
    divergences: Tensor  # [density]


def hmc(
    log_density: Callable[[Tensor], Tensor],
    centre: Tensor,
    root: Tensor,
    generator: torch.Generator,
    *,
    chains: int,
    warmup: int,
    draws: int,
    acceptance: float = 0.85,
    gradient: Callable[[Tensor], Tensor] | None = None,
) -> Chains:
    """Sample every density of a batch at once, each with a step size of its own.

    Args:
        log_density: From points at [density, chain, parameter] to values at [density, chain].
        centre: The means of normal approximations, at [density, 1, parameter].
        root: Matrices for which `root.mT @ root` is their covariance. A poor approximation
            costs time, and does not change what is sampled.
        generator: The only source of randomness.
        chains: The number of chains for each density.
        warmup: The iterations that tune the step sizes, and are discarded.
        draws: The iterations that each chain keeps.
        acceptance: The mean acceptance probability that the warm-up aims for.
        gradient: Of `log_density`. By default it comes from autograd.
    """
    gradient = gradient or partial(autograd_gradient, log_density)
    shape = len(centre), chains, centre.shape[-1]

    def normal() -> Tensor:
        return centre.new_empty(shape).normal_(generator=generator)

    def uniform() -> Tensor:
        return centre.new_empty(shape[:2]).uniform_(generator=generator)

    def coloured(white: Tensor) -> Tensor:
        return centre.baddbmm(white, root)

    def remaining_force(white: Tensor) -> Tensor:
        """The whole force, less the normal approximation's."""
        return white.baddbmm(gradient(coloured(white)), root.mT)

    position = normal()
    potential, force = -log_density(coloured(position)), remaining_force(position)
    step = torch.full_like(potential[:, :1], FIRST_STEP)
    divergences = torch.zeros_like(potential, dtype=torch.int64)
    kept = centre.new_empty(*shape[:2], draws, shape[2])

    for iteration in range(warmup + draws):
        if iteration <= warmup:
            steps = min(MOST_LEAPFROG_STEPS, math.ceil(PATH_ANGLE / float(step.quantile(0.1))))
        # Jitter keeps a path from returning to where it began.
        angle = (step.clamp(max=PATH_ANGLE / steps) * (0.6 + 0.8 * uniform()))[..., None]
        half, cos, sin = angle / 2, angle.cos(), angle.sin()

        momentum = normal()
        before = potential + momentum.square().sum(dim=-1) / 2
        proposal, new_force = position, force
        for _ in range(steps):
            momentum = momentum.addcmul(half, new_force)
            proposal, momentum = cos * proposal + sin * momentum, cos * momentum - sin * proposal
            new_force = remaining_force(proposal)
            momentum = momentum.addcmul(half, new_force)
        new_potential = -log_density(coloured(proposal))
        rise = (new_potential + momentum.square().sum(dim=-1) / 2 - before).nan_to_num(torch.inf)

        chance = (-rise).exp().clamp(max=1)
        accepted = uniform() < chance
        position = torch.where(accepted[..., None], proposal, position)
        force = torch.where(accepted[..., None], new_force, force)
        potential = torch.where(accepted, new_potential, potential)

        if iteration < warmup:
            excess = chance.mean(dim=1, keepdim=True) - acceptance
            step = (step * (excess * 4 / math.sqrt(iteration + 4)).exp()).clamp(max=PATH_ANGLE / 2)
        else:
            divergences += rise > DIVERGENT_ENERGY
            kept[:, :, iteration - warmup] = position
    return Chains(coloured(kept.flatten(1, 2)).view_as(kept), divergences.sum(dim=1))


def autograd_gradient(function: Callable[[Tensor], Tensor], points: Tensor) -> Tensor:
    """Of a function that gives one value for each point."""
    with torch.enable_grad():
        points = points.detach().requires_grad_()
        return torch.autograd.grad(function(points).sum(), points)[0]
