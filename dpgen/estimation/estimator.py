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
from dpgen.estimation.columns import Columns
from dpgen.estimation.config import EstimatorConfig
from dpgen.estimation.gibbs import GibbsSampler
from dpgen.estimation.interpolation import trends
from dpgen.estimation.newton import MainEffects, newton_step
from dpgen.estimation.pool import Pool
from dpgen.estimation.targets import Target, Targets
from dpgen.estimation.zeros import Zeros, allowed_rows
from dpgen.marginals.counting import CPU, Incidence, by_column, counts_of
from dpgen.marginals.marginal import Marginal, Measurement

# The step is linear, and these keep its exponential near it.
LARGEST_STEP, LARGEST_LOG_WEIGHT = 2.0, 3.0
EXACT = 1e-7  # the sampling variance of rows that are the model itself
MOST_EXACT_STEPS = 30
MOST_CELLS = 100_000
# On the log density of a forbidden cell. It rises slowly, so that θ can keep each column's counts.
PENALTIES = (0.5, 1, 1.5, 2, 3, 4, 5, 7, 1_000)


class Reweighting:
    """The model on a fixed set of rows, where only their weights change."""

    def __init__(
        self,
        codes: Ints,
        weights: Floats,
        columns: Columns,
        config: EstimatorConfig,
        device: torch.device = CPU,
    ) -> None:
        self._config, self.device = config, device
        self._codes = by_column(codes, device)
        self.weights = weights
        self._targets = Targets(columns, config, device)
        self._main_effects = MainEffects(device)
        self._theta = self._weights.new_zeros(0)
        for measured in columns.one_way:
            self._extend(measured.marginal)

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

    def _include(self, measurements: Sequence[Measurement]) -> list[Target]:
        marginals = [measured.marginal for measured in measurements]
        for marginal in marginals:
            self._extend(marginal)
        return self._targets.add(measurements, self.proportions(marginals), self.sampling)

    def add(self, measurements: Sequence[Measurement]) -> None:
        """Take in new measurements, and move most of the way to them."""
        self._include(measurements)
        self.reweight(self._config.last_damping, MOST_EXACT_STEPS, self._config.near**2)

    def finish(self) -> None:
        """Fit the weights closely."""
        self._targets.revise()
        self.reweight(self._config.last_damping, MOST_EXACT_STEPS, self._config.near**6)

    def reweight(self, damping: float, steps: int = 1, near: float = 0) -> float:
        """Damped Newton steps on θ, which the weights follow, until one is shorter than `near`.

        A step's length is the variance that it adds to the log weights. The last one's is returned.
        """
        config, target = self._config, self._targets.all
        incidence = Incidence([m.marginal for m in self._targets.measured], self._codes)
        # Undamped, a rare particle's many cells would fit it alone, and bias θ in the empty ones.
        pseudo = config.pseudo_particles * len(self._targets.measured) * self.sampling
        penalty = target.ridge + damping * (target.proportions + pseudo)
        for _ in range(steps):
            current = incidence.counts(self._weights)
            aim = target.proportions - target.ridge * (self._theta - target.centre)
            # Over thousands of rare cells, an unbounded ridge would ask for rows that cannot be.
            gradient = aim.clamp(min=0).minimum(2 * target.proportions) - current
            precondition = self._main_effects.preconditioner(current + penalty)
            step, logs = newton_step(
                incidence, self._weights, gradient, penalty, precondition, config.solver_steps
            )
            length = float(self._weights @ logs**2)
            scale = (config.trust / max(length, config.trust)) ** 0.5
            self._theta += (scale * step).clamp(-LARGEST_STEP, LARGEST_STEP)
            self._weights = self._weights * (scale * logs).clamp(max=LARGEST_LOG_WEIGHT).exp()
            self._weights /= self._weights.sum()
            if length < near:
                break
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
        config: EstimatorConfig,
        rng: np.random.Generator,
        device: torch.device = CPU,
        expected: int = 0,
    ) -> None:
        self._start, self._numbers, self._rng = pool, columns.numbers, rng
        self._latents = torch.tensor(pool.latents, device=device)
        power = min(1.0, config.trusted_measurements * len(pool.sizes) / max(expected, 1))
        base = [_flattened(logs.to(device), power) for logs in pool.log_probabilities]
        seeded = torch.Generator(device).manual_seed(int(rng.integers(2**63)))
        self._sampler = GibbsSampler(base, seeded)
        super().__init__(pool.codes, pool.weights, columns, config, device)
        self._iterate(config.damping)
        if columns.zeros:
            self._anneal(columns.zeros)

    def _anneal(self, zeros: Sequence[Zeros]) -> None:
        """Empty the forbidden cells. No later sweep can enter one."""
        for each in zeros:
            self._sampler.add_zeros(each.marginal, each.forbidden)
        for penalty in PENALTIES:
            self._sampler.penalise(penalty)
            self._iterate(self._config.damping)
        if (allowed := allowed_rows(zeros, self.pool.codes)).any():
            self.weights = self.weights * allowed
        self._iterate(self._config.damping)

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

    def add(self, measurements: Sequence[Measurement]) -> None:
        for measured, target in zip(measurements, self._include(measurements), strict=True):
            # As far as θ will move, but bounded where a cell empties.
            change = (2 * torch.tanh(target.centre / 2)).cpu().numpy()
            proportions = target.proportions.cpu().numpy()
            for marginal, tilt in trends(measured.marginal, change, proportions, self._numbers):
                self._sampler.add_constant(marginal, tilt)
        self.reweight(self._config.damping)
        for _ in range(self._config.most_sweeps):
            if self._iterate(self._config.damping) < self._config.near:
                break

    def settle(self, size: int) -> None:
        """After the last measurement: let θ settle, and grow the particles to `size`."""
        config = self._config
        self._targets.revise()
        for done in range(config.settling_sweeps):
            self._iterate(config.damping * max(1, done + 2 - config.settling_sweeps // 2))
        # Growing in stages lets the copies of a particle drift further apart for the same work.
        for later in reversed(range(config.full_sweeps)):
            self._sweep(max(size >> later, min(size, len(self._weights))))
            if later:
                self.reweight(config.damping)

    def finish(self) -> None:
        """Fit the weights closely. No sweep may follow, as θ now fits these very particles."""
        self.reweight(self._config.last_damping, self._config.last_steps, self._config.near**3)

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
    measurements: Sequence[Measurement],
    config: EstimatorConfig,
    rng: np.random.Generator,
    device: torch.device = CPU,
    report: Report = silent,
) -> Pool:
    """A pool of the same size as `start`, fitted to marginals that were all measured beforehand."""
    parts = [part for measured in measurements for part in _small_parts(measured)]
    sd = float(np.median([measured.sd for measured in parts or columns.one_way]))
    particles = start.resampled(config.particles(columns.noisy_rows, sd, len(start)), rng)
    estimator = Estimator(particles, columns, config, rng, device, len(parts))
    batch = len(parts) // config.batches + 1
    for done in range(0, len(parts), batch):
        estimator.add(parts[done : done + batch])
        report(done, len(parts) + 1)
    estimator.settle(len(start))
    estimator.finish()
    report(1, 1)
    return estimator.pool


def _small_parts(measured: Measurement) -> list[Measurement]:
    """The measurement itself or, if it has too many cells, its sums over each of its columns."""
    marginal = measured.marginal
    if len(marginal.axes) < 2 or marginal.size <= MOST_CELLS:
        return [measured] if marginal.axes else []
    counts, parts = measured.counts.reshape(marginal.shape), []
    for way, axis in enumerate(marginal.axes):
        rest = Marginal(marginal.axes[:way] + marginal.axes[way + 1 :])
        parts += _small_parts(
            Measurement(rest, counts.sum(way).ravel(), measured.sd * axis.size**0.5)
        )
    return parts


def _flattened(logs: torch.Tensor, power: float) -> torch.Tensor:
    """Flatten what the latent adds, but not how common each code is overall."""
    return (power * logs + (1 - power) * logs.exp().mean(dim=0).log()).float()
