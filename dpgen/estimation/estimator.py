"""Fitting a distribution to noisy marginals, by stochastic approximation on particles.

The model is p(x) ∝ p₀(x) · exp(Σ θ[cell of x]), with one θ for each measured cell. It is known
only through weighted particles. An iteration renews them by a Gibbs sweep, takes one damped Newton
step on all of θ, and reweights them to follow it. Damping keeps θ from fitting the particles' own
sampling noise, which the next sweep would replace.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch

from dpgen.common.progress import Report, silent
from dpgen.common.types import Floats, Ints
from dpgen.estimation.calibration import MainEffects, Pace, Target, calibrate
from dpgen.estimation.columns import Columns
from dpgen.estimation.gibbs import GibbsSampler
from dpgen.estimation.interpolation import trends
from dpgen.estimation.pool import Pool
from dpgen.estimation.targets import Targets
from dpgen.estimation.zeros import Zeros, allowed_rows
from dpgen.statistics.counting import CPU, Incidence, by_column, counts_of
from dpgen.statistics.marginal import Marginal
from dpgen.statistics.statistic import Measurement

# While measurements arrive: so many particles for each sd of noise in the table, within limits.
PARTICLES_PER_SD, PARTICLES = 16, (16_000, 64_000)
DAMPING, LAST_DAMPING = 0.5, 0.02  # the second is for reweighting that no sweep follows
PSEUDO_PARTICLES = 2.0  # added to each cell's damping, for each marginal
NEAR = 0.1  # a step of less variance ends a batch's sweeps
ITERATIONS, LAST_STEPS = 4, 2
BATCHES = 12  # measurements arrive in so many
MOST_SWEEPS = 2  # after each batch
SETTLING_SWEEPS = 6  # after the last, with rising damping
FULL_SWEEPS = 3  # each doubles the particles, up to the pool's size
EXACT = 1e-7  # the sampling variance of rows that are the model itself
MOST_EXACT_STEPS = 30
MOST_CELLS = 100_000
# On the log density of a forbidden cell. It rises slowly, so that θ can keep each column's counts.
PENALTIES = (0.5, 1, 1.5, 2, 3, 4, 5, 7, 1_000)


def particles_for(noisy_rows: int, sd: float, pool_size: int) -> int:
    return min(int(np.clip(PARTICLES_PER_SD * noisy_rows / sd, *PARTICLES)), pool_size)


class Reweighting:
    """The model on a fixed set of rows, where only their weights change."""

    def __init__(
        self,
        codes: Ints,
        weights: Floats,
        columns: Columns,
        device: torch.device = CPU,
    ) -> None:
        self.device = device
        self._codes = by_column(codes, device)
        self.weights = weights
        self._targets = Targets(columns, device)
        self._main_effects = MainEffects(device)
        self._theta = self._weights.new_zeros(0)
        for measured in columns.one_way:
            self._extend(measured.statistic)

    @property
    def weights(self) -> Floats:
        return self._weights.cpu().numpy()

    @weights.setter
    def weights(self, weights: Floats) -> None:
        self._weights = torch.tensor(weights / weights.sum(), device=self.device).double()

    @property
    def sampling(self) -> float:
        """The variance of one of `proportions`, over that proportion."""
        return EXACT

    def proportions(self, marginals: Sequence[Marginal]) -> list[Floats]:
        return counts_of(marginals, self._codes, self._weights)

    def _extend(self, marginal: Marginal) -> None:
        self._theta = torch.cat([self._theta, self._theta.new_zeros(marginal.size)])
        self._main_effects.add(marginal)

    def _include(self, measurements: Sequence[Measurement[Marginal]]) -> list[Target]:
        marginals = [measured.statistic for measured in measurements]
        for marginal in marginals:
            self._extend(marginal)
        return self._targets.add(measurements, self.proportions(marginals), self.sampling)

    def add(self, measurements: Sequence[Measurement[Marginal]]) -> None:
        """Take in new measurements, and move most of the way to them."""
        self._include(measurements)
        self.reweight(LAST_DAMPING, MOST_EXACT_STEPS, NEAR**2)

    def finish(self) -> None:
        """Fit the weights closely."""
        self._targets.revise()
        self.reweight(LAST_DAMPING, MOST_EXACT_STEPS, NEAR**6)

    def reweight(self, damping: float, steps: int = 1, near: float = 0) -> float:
        """Calibrate the weights, and give the length of the last step."""
        target, marginals = self._targets.all, [m.statistic for m in self._targets.measured]
        # Undamped, a rare particle's many cells would fit it alone, and bias θ in the empty ones.
        pseudo = PSEUDO_PARTICLES * len(marginals) * self.sampling
        self._weights, self._theta, length = calibrate(
            Incidence(marginals, self._codes),
            replace(target, variances=target.variances + pseudo),
            self._weights,
            self._theta,
            self._main_effects,
            Pace(damping, ITERATIONS, steps, near),
        )
        return length


class Estimator(Reweighting):
    """The model on the whole domain. Its particles start as a pool, whose softmaxes are p₀.

    Args:
        expected: The number of measurements to come. The more, the less a generator is trusted.
    """

    def __init__(
        self,
        pool: Pool,
        columns: Columns,
        rng: np.random.Generator,
        device: torch.device = CPU,
        expected: int = 0,
    ) -> None:
        self._start, self._numbers, self._rng = pool, columns.numbers, rng
        self._latents = torch.tensor(pool.latents, device=device)
        # The more marginals a run measures, the less it relies on the generator.
        power = min(1.0, len(pool.sizes) / max(expected, 1))
        base = [_flattened(logs.to(device), power) for logs in pool.log_probabilities]
        seeded = torch.Generator(device).manual_seed(int(rng.integers(2**63)))
        self._sampler = GibbsSampler(base, seeded)
        super().__init__(pool.codes, pool.weights, columns, device)
        self._iterate(DAMPING)
        if columns.zeros:
            self._anneal(columns.zeros)

    def _anneal(self, zeros: Sequence[Zeros]) -> None:
        """Empty the forbidden cells. No later sweep can enter one."""
        for each in zeros:
            self._sampler.add_zeros(each.marginal, each.forbidden)
        for penalty in PENALTIES:
            self._sampler.penalise(penalty)
            self._iterate(DAMPING)
        if (allowed := allowed_rows(zeros, self.pool.codes)).any():
            self.weights = self.weights * allowed
        self._iterate(DAMPING)

    @property
    def sampling(self) -> float:
        return float(self._weights.square().sum())

    @property
    def pool(self) -> Pool:
        codes, latents = self._codes.cpu().numpy().T, self._latents.cpu().numpy()
        return replace(self._start, codes=codes, weights=self.weights, latents=latents)

    def _extend(self, marginal: Marginal) -> None:
        super()._extend(marginal)
        self._sampler.add_potential(marginal)

    def add(self, measurements: Sequence[Measurement[Marginal]]) -> None:
        for measured, target in zip(measurements, self._include(measurements), strict=True):
            # As far as θ will move, but bounded where a cell empties.
            change = (2 * torch.tanh(target.centre / 2)).cpu().numpy()
            proportions = target.means.cpu().numpy()
            for marginal, tilt in trends(measured.statistic, change, proportions, self._numbers):
                self._sampler.add_constant(marginal, tilt)
        self.reweight(DAMPING)
        for _ in range(MOST_SWEEPS):
            if self._iterate(DAMPING) < NEAR:
                break

    def settle(self, size: int) -> None:
        """After the last measurement: let θ settle, and grow the particles to `size`."""
        self._targets.revise()
        for done in range(SETTLING_SWEEPS):
            self._iterate(DAMPING * max(1, done + 2 - SETTLING_SWEEPS // 2))
        # Growing in stages lets the copies of a particle drift further apart for the same work.
        for later in reversed(range(FULL_SWEEPS)):
            self._sweep(max(size >> later, min(size, len(self._weights))))
            if later:
                self.reweight(DAMPING)

    def finish(self) -> None:
        """Fit the weights closely. No sweep may follow, as θ now fits these very particles."""
        self.reweight(LAST_DAMPING, LAST_STEPS, NEAR**3)

    def _iterate(self, damping: float) -> float:
        self._sweep(len(self._weights))
        return self.reweight(damping)

    def _sweep(self, size: int) -> None:
        """Resample the particles systematically, and redraw each of their columns."""
        levels = (torch.arange(size, device=self.device).double() + self._rng.random()) / size
        kept = torch.searchsorted(self._weights.cumsum(dim=0)[:-1], levels, right=True)
        self._codes = self._codes.gather(1, kept.expand(len(self._codes), -1))
        self._latents, self._weights = self._latents[kept], torch.full_like(levels, 1 / size)
        order = self._rng.permutation(len(self._codes))
        self._sampler.sweep(self._codes, self._latents, self._theta, order)


def fitted_pool(
    start: Pool,
    columns: Columns,
    measurements: Sequence[Measurement[Marginal]],
    rng: np.random.Generator,
    device: torch.device = CPU,
    report: Report = silent,
) -> Pool:
    """A pool of the same size as `start`, fitted to marginals that were all measured beforehand."""
    parts = [part for measured in measurements for part in _small_parts(measured)]
    sd = float(np.median([measured.sd for measured in parts or columns.one_way]))
    particles = start.resampled(particles_for(columns.noisy_rows, sd, len(start)), rng)
    estimator = Estimator(particles, columns, rng, device, len(parts))
    batch = len(parts) // BATCHES + 1
    for done in range(0, len(parts), batch):
        estimator.add(parts[done : done + batch])
        report(done, len(parts) + 1)
    estimator.settle(len(start))
    estimator.finish()
    report(1, 1)
    return estimator.pool


def _small_parts(measured: Measurement[Marginal]) -> list[Measurement[Marginal]]:
    """The measurement itself or, if it has too many cells, its sums over each of its columns."""
    marginal = measured.statistic
    if len(marginal.axes) < 2 or marginal.size <= MOST_CELLS:
        return [measured] if marginal.axes else []
    counts, parts = measured.sums.reshape(marginal.shape), []
    for way, axis in enumerate(marginal.axes):
        rest = Marginal(marginal.axes[:way] + marginal.axes[way + 1 :])
        parts += _small_parts(
            Measurement(rest, counts.sum(way).ravel(), measured.sd * axis.size**0.5)
        )
    return parts


def _flattened(logs: torch.Tensor, power: float) -> torch.Tensor:
    """Flatten what the latent adds, but not how common each code is overall."""
    return (power * logs + (1 - power) * logs.exp().mean(dim=0).log()).float()
