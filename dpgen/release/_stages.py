"""The stages that methods are built from. Each spends its own share of the budget."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd
import torch

from dpgen._progress import Progress, Report, Watcher
from dpgen._signals import plain_interrupts
from dpgen._types import Floats, Ints
from dpgen.boosting._marginal_rounds import default_rounds, marginal_rounds, refitted
from dpgen.boosting._pool import Pool
from dpgen.boosting._post_gan import post_gan_boosting
from dpgen.boosting._rejection import reject, train_against
from dpgen.gan._checkpoints import Checkpoint
from dpgen.gan._dpgan import DPGAN, GAN, default_steps, fit
from dpgen.gan._networks import Architecture, Discriminator, Generator, new_pair, torch_rng
from dpgen.gan._pategan import PATE_STEPS, PATEGAN, default_teachers
from dpgen.gan._prior import Prior
from dpgen.gan._public_start import FINE_TUNING, fit_to_public_rows
from dpgen.privacy._handle import PrivateCodes
from dpgen.privacy._ledger import Allowance, Ledger
from dpgen.privacy._teachers import VotePlan
from dpgen.queries._columns import Columns
from dpgen.queries._reweighting import Potential
from dpgen.release._config import MAX_ROWS, Config
from dpgen.tables._marginal import Marginal
from dpgen.tables._one_hot import realness

LATENT_SIZE = 32
# Early generators are still close to independent columns, and would only dilute the pool.
BURN_IN = 0.25
REJECTION_STEPS = 50
POOL_ROWS = (100_000, 500_000)


def pool_rows(config: Config, noisy_rows: int) -> int:
    return config.boosting.pool_rows or int(np.clip(4 * noisy_rows, *POOL_ROWS))


@dataclass(frozen=True)
class Budget:
    ledger: Ledger
    shares: Mapping[str, float]
    watch: Watcher

    def stage(self, name: str) -> tuple[Allowance, Report]:
        def report(done: int, total: int, /, **values: float) -> None:
            self.watch(Progress(name, done, total, self.ledger.epsilon_so_far, values))

        report(0, 1)
        share = self.shares[name] / sum(self.shares.values())
        return Allowance(name, self.ledger.rho * share), report


@dataclass(frozen=True)
class Stages:
    config: Config
    budget: Budget
    columns: Columns
    private: PrivateCodes
    device: torch.device
    rng: np.random.Generator
    save: Callable[[Checkpoint], None]
    publish: Callable[[str, pd.DataFrame], None]
    public: Ints | None

    @cached_property
    def workload(self) -> list[Marginal]:
        coding, stated = self.columns.coding, self.config.workload
        return stated.marginals(coding.schema, coding.sizes) if stated else []

    @property
    def architecture(self) -> Architecture:
        gan = self.config.gan
        coding = self.columns.coding
        schema, sizes = coding.schema, coding.sizes
        bins = [
            len(coding.bins[name].starts) - 1 if name in coding.bins else 0
            for name in schema.columns
        ]
        return Architecture(
            sizes,
            LATENT_SIZE,
            gan.generator_width,
            gan.discriminator_width,
            list(schema.columns).index(str(schema.target)) if gan.conditional else None,
            tuple(count if count > 2 else 0 for count in bins),  # two bins have no order to learn
            gan.further_layers,
        )

    @property
    def pool_rows(self) -> int:
        return pool_rows(self.config, self.columns.noisy_rows)

    def independent_pool(self) -> Pool:
        blocks = [shares[None] for shares in self.columns.shares]
        return Pool.of_mixture(blocks, self.pool_rows, self.rng)

    def train_gan(self) -> list[Checkpoint]:
        allowance, report = self.budget.stage("gan")
        prior = self._prior(allowance)
        pair = self._new_pair(prior)
        gan = self._gan(*pair, allowance)
        gan.link_decay = prior.decay
        if self.public is not None:
            fit_to_public_rows(gan.generator, self.public, self.rng)
            gan.generator_rate *= FINE_TUNING
        spaced = np.linspace(gan.steps, BURN_IN * gan.steps, self.config.gan.checkpoints)
        kept_steps = set(spaced.round())
        checkpoints = []

        def keep(step: int) -> None:
            if step in kept_steps:
                checkpoints.append(Checkpoint.snapshot(step, *pair))
                self.save(checkpoints[-1])

        with plain_interrupts():
            fit(gan, self.device, keep, report)
        return checkpoints

    def _prior(self, allowance: Allowance) -> Prior:
        if self.public is not None:  # public rows are evidence that the budget does not count
            return Prior()
        return Prior.given(self.columns.noisy_rows, len(self.columns.shares), allowance)

    def _new_pair(self, prior: Prior) -> tuple[Generator, Discriminator]:
        return new_pair(self.architecture, self.columns.shares, self.rng, prior.smoothness)

    def _gan(self, generator: Generator, discriminator: Discriminator, allowance: Allowance) -> GAN:
        config, noisy_rows = self.config.gan, self.columns.noisy_rows
        given, rng = (generator, discriminator, self.private), torch_rng(self.rng, self.device)
        if config.training == "pate":
            teachers = config.teachers or default_teachers(noisy_rows, len(discriminator.centre))
            votes = VotePlan(allowance, config.steps or PATE_STEPS, config.batch_size, teachers)
            return PATEGAN(*given, votes, rng)
        steps = config.steps or default_steps(noisy_rows, allowance)
        plan = self.private.plan_steps(allowance, steps, config.batch_size, noisy_rows)
        return DPGAN(*given, replace(plan, opacus=config.clipping == "opacus"), rng)

    def draw_pool(self, checkpoints: Sequence[Checkpoint], most_rows: int = MAX_ROWS) -> Pool:
        generators = [checkpoint.generator for checkpoint in checkpoints]
        rows = min(self.pool_rows, most_rows)
        return Pool.of_generators(generators, self.columns.coding.sizes, rows, self.rng)

    def boost(
        self, checkpoints: Sequence[Checkpoint], most_rows: int = MAX_ROWS
    ) -> tuple[Pool, Floats]:
        allowance, report = self.budget.stage("boosting")
        return post_gan_boosting(
            self.draw_pool(checkpoints, most_rows),
            [checkpoint.discriminator for checkpoint in checkpoints],
            self.private,
            self.columns.noisy_rows,
            allowance,
            self.config.boosting.rounds,
            self.config.boosting.learning_rate,
            report,
        )

    def fit_marginals(self, pool: Pool) -> tuple[Pool, list[Potential]]:
        allowance, report = self.budget.stage("marginals")
        rounds = self.config.marginals.rounds or default_rounds(self.columns, allowance)
        workload = [tuple(axis.column for axis in marginal.axes) for marginal in self.workload]
        return marginal_rounds(
            pool,
            self.pool_rows,
            self.columns,
            self.private,
            allowance,
            rounds,
            workload,
            self.rng,
            report,
        )

    def reject_afresh(self, pool: Pool, potentials: Sequence[Potential]) -> Pool:
        """The GAN's discriminators never met this mixture, so a new one judges it."""
        allowance, report = self.budget.stage("rejection")
        plan = self.private.plan_steps(
            allowance, REJECTION_STEPS, self.config.gan.batch_size, self.columns.noisy_rows
        )
        _, critic = self._new_pair(self._prior(allowance))
        train_against(pool, critic.to(self.device), self.private, plan, self.rng, report)
        # Refitting leaves the critic only what the marginals did not measure.
        return refitted(reject(pool, realness([critic], pool.codes, pool.sizes)[0]), potentials)
