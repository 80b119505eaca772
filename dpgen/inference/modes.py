"""Where samplers start: each posterior's deepest mode, and its Laplace approximation.

Mislabelled rows far out give the β posterior a shallow mode beside the ordinary fit, and a deep
one that ignores them. A chain that starts in the first stays there, and is not robust.
"""

from dataclasses import dataclass, replace
from typing import Self

import torch
from torch import Tensor

from dpgen.inference.losses import BetaLoss, LogLoss
from dpgen.inference.posterior import Evidence, Posteriors

TRIMMED_SHARES = (0.1, 0.3, 0.5)
STEP_LENGTHS = (0.0, 0.02, 0.1, 0.4, 1.0, 2.5)
MOST_STEPS = 100
TOLERANCE = 1e-3
# Two optima are distinct modes if the energy midway is above both by this much.
RIDGE = 0.5


@dataclass(frozen=True)
class Laplace:
    mode: Tensor  # [posterior, 1, term]
    root: Tensor  # [posterior, term, term], where root.mT @ root is the covariance
    rival_gap: Tensor  # [posterior]: the next mode's energy less this one's, or infinity

    def coloured(self, white: Tensor) -> Tensor:
        """Coefficients from coordinates in which the posterior is nearly standard normal."""
        return self.mode + white @ self.root

    def take(self, which: Tensor | slice) -> Self:
        return type(self)(self.mode[which], self.root[which], self.rival_gap[which])


def laplace_at_deepest_mode(posteriors: Posteriors) -> Laplace:
    optima = torch.cat([_descend(posteriors, start) for start in _starts(posteriors)], dim=1)
    energies = posteriors.energy(optima)
    depth, deepest = energies.min(dim=1, keepdim=True)
    mode = optima.take_along_dim(deepest[..., None], dim=1)
    distinct = posteriors.energy((optima + mode) / 2) > energies + RIDGE
    rival_gap = torch.where(distinct, energies - depth, torch.inf).amin(dim=1)
    return Laplace(mode, torch.linalg.cholesky(posteriors.curvature(mode)).inverse(), rival_gap)


def _starts(posteriors: Posteriors) -> list[Tensor]:
    """Zero; and for the β loss, ordinary fits with and without the rows of highest leverage."""
    rows = posteriors.synthetic.rows
    zero = rows.new_zeros(len(posteriors), 1, posteriors.terms)
    if not isinstance(posteriors.synthetic.loss, BetaLoss) or rows.shape[1] == 0:
        return [zero]

    def ordinary_fit(kept: Tensor) -> Tensor:
        evidence = Evidence(kept, LogLoss(), posteriors.real.weight)
        return _descend(replace(posteriors, synthetic=evidence), zero)

    starts = [ordinary_fit(rows)]
    kept = rows
    for share in TRIMMED_SHARES:
        # Judged against the rows kept so far, as a far cluster hides its own leverage.
        scatter = kept.mT @ kept + posteriors.identity
        leverage = (rows @ scatter.inverse() * rows).sum(dim=-1, keepdim=True)
        unpadded = leverage.where(leverage > 0, torch.nan)
        kept = rows * (leverage <= unpadded.nanquantile(1 - share, dim=1, keepdim=True))
        starts.append(ordinary_fit(kept))
    return starts


def _descend(posteriors: Posteriors, coefficients: Tensor) -> Tensor:
    """Fisher scoring, taking the best of a few step lengths."""
    lengths = coefficients.new_tensor(STEP_LENGTHS)[:, None]
    for _ in range(MOST_STEPS):
        gradient = posteriors.gradient(coefficients)
        step = torch.linalg.solve(posteriors.curvature(coefficients), gradient.mT).mT
        trials = coefficients - lengths * step
        energies = posteriors.energy(trials)
        lowest, best = energies.min(dim=1)
        coefficients = trials.take_along_dim(best[:, None, None], dim=1)
        if (energies[:, 0] - lowest).max() < TOLERANCE:
            break
    return coefficients
