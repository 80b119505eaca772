"""Split Hamiltonian Monte Carlo (Shahbaba, Lan, Johnson and Neal 2014) on a batch of posteriors.

Each is whitened by its own normal approximation. The motion under that normal is an exact
rotation, and only the rest needs gradients, so a few long leaps make a path.
"""

import math

import torch
from torch import Tensor

from dpgen.inference.draws import Draws, Effort
from dpgen.inference.modes import Laplace
from dpgen.inference.posterior import Posteriors

# A quarter turn takes a standard normal to an independent point. Long tails need more.
PATH_ANGLE = 0.8 * math.pi
FIRST_STEP = 0.6
MOST_LEAPS = 24
DIVERGENT_ENERGY = 1000.0
# Under this, single precision resolves an energy to a hundredth, and is twice as fast.
SINGLE_PRECISION_ENERGY = 5e4
CENTRING_STEPS, CENTRING_PAIRS = 4, 8


def hmc(posteriors: Posteriors, laplace: Laplace, effort: Effort) -> Draws:
    centre, root = _centred(posteriors, laplace)
    if posteriors.energy(centre).abs().max() < SINGLE_PRECISION_ENERGY:
        posteriors, centre, root = posteriors.mapped(Tensor.float), centre.float(), root.float()

    def coloured(white: Tensor) -> Tensor:
        return centre.baddbmm(white, root)

    def leftover_force(white: Tensor) -> Tensor:
        return white.baddbmm(posteriors.gradient(coloured(white)), root.mT, alpha=-1)

    position = torch.randn_like(centre.repeat(1, effort.chains, 1))
    potential, force = posteriors.energy(coloured(position)), leftover_force(position)
    step = torch.full_like(potential[:, :1], FIRST_STEP)
    divergences = torch.zeros_like(potential, dtype=torch.int64)
    kept = []

    for iteration in range(effort.warmup + effort.draws):
        if iteration <= effort.warmup:
            leaps = min(MOST_LEAPS, math.ceil(PATH_ANGLE / float(step.quantile(0.1))))
        # Jitter keeps a path from closing on itself.
        jitter = 0.6 + 0.8 * torch.rand_like(potential)
        angle = (step.clamp(max=PATH_ANGLE / leaps) * jitter)[..., None]
        half, cos, sin = angle / 2, angle.cos(), angle.sin()

        momentum = torch.randn_like(position)
        before = potential + momentum.square().sum(dim=-1) / 2
        proposal, new_force = position, force
        for _ in range(leaps):
            momentum = momentum.addcmul(half, new_force)
            proposal, momentum = cos * proposal + sin * momentum, cos * momentum - sin * proposal
            new_force = leftover_force(proposal)
            momentum = momentum.addcmul(half, new_force)
        new_potential = posteriors.energy(coloured(proposal))
        rise = (new_potential + momentum.square().sum(dim=-1) / 2 - before).nan_to_num(torch.inf)

        chance = (-rise).exp().clamp(max=1)
        accepted = torch.rand_like(chance) < chance
        position = torch.where(accepted[..., None], proposal, position)
        force = torch.where(accepted[..., None], new_force, force)
        potential = torch.where(accepted, new_potential, potential)

        if iteration < effort.warmup:
            excess = chance.mean(dim=1, keepdim=True) - effort.acceptance
            step = (step * (excess * 4 / math.sqrt(iteration + 4)).exp()).clamp(max=PATH_ANGLE / 2)
        else:
            divergences += rise > DIVERGENT_ENERGY
            kept.append(position)
    white = torch.stack(kept, dim=2)
    chains = coloured(white.flatten(1, 2)).view_as(white)
    return Draws.of_chains(chains, divergences.sum(dim=1))


def _centred(posteriors: Posteriors, laplace: Laplace) -> tuple[Tensor, Tensor]:
    """A normal for the bulk, which a skewed posterior has away from its mode.

    These are damped Newton steps on the gradient and curvature averaged over the normal itself.
    """
    centre, root = laplace.mode, laplace.root
    precision = posteriors.curvature(centre)
    for _ in range(CENTRING_STEPS):
        white = torch.randn_like(centre.repeat(1, CENTRING_PAIRS, 1))
        points = centre + torch.cat([white, -white], dim=1) @ root
        precision = precision.lerp(posteriors.curvature(points), 0.5)
        root = torch.linalg.cholesky(precision).inverse()
        pull = posteriors.gradient(points).mean(dim=1, keepdim=True) @ root.mT
        centre = centre - 0.5 * pull.clamp(-1, 1) @ root
    return centre, root
