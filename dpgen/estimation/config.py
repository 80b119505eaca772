"""The estimator's settings. A run records them, and they can be read without PyTorch."""

from typing import Annotated

from pydantic import Field

from dpgen.common.settings import Settings

Positive = Annotated[float, Field(gt=0, le=1e3)]
Count = Annotated[int, Field(ge=1, le=1_000)]
Particles = Annotated[int, Field(ge=100, le=5_000_000)]


class EstimatorConfig(Settings):
    """docs/default-method.md gives each of these its place in the equations."""

    # While measurements arrive: so many particles for each sd of noise in the table, within limits.
    particles_per_sd: Positive = 16.0
    least_particles: Particles = 16_000
    most_particles: Particles = 64_000

    damping: Positive = 0.5  # κ: a step goes 1 / (1 + κ) of the way
    last_damping: Positive = 0.02  # for the last reweighting, which no sweep follows
    pseudo_particles: Positive = 2.0  # added to each cell's damping, for each potential
    trust: Positive = 0.5  # the most variance that a step adds to the log weights
    near: Positive = 0.1  # a step of less variance ends a round's sweeps
    solver_steps: Count = 4

    batches: Count = 20  # measurements arrive in so many
    most_sweeps: Count = 2  # after each batch of measurements
    settling_sweeps: Count = 6  # after the last, with rising damping
    full_sweeps: Count = 3  # each doubles the particles, up to the pool's size
    last_steps: Count = 5

    # Past so many measurements for each column, what a generator adds to p₀ is flattened.
    trusted_measurements: Positive = 1.0
    prior_tail: Annotated[float, Field(gt=0, lt=1)] = 0.3  # the weight of each next dispersion
    least_ridge: Positive = 0.3  # in sds of a measured proportion
    one_way_ridge: Positive = 0.05

    def particles(self, noisy_rows: int, sd: float, pool_size: int) -> int:
        wanted = max(int(self.particles_per_sd * noisy_rows / sd), self.least_particles)
        return min(wanted, self.most_particles, pool_size)
