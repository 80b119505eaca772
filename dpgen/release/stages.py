"""The stages that methods are built from. Each spends its own share of the budget."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
import torch

from dpgen.common.progress import Progress, Report, Watcher
from dpgen.common.types import Floats, Ints
from dpgen.estimation.pool import Pool
from dpgen.estimation.reweighting import Potential
from dpgen.gan.boosting import generated_pool, post_gan_boosting
from dpgen.gan.checkpoints import Checkpoint
from dpgen.gan.networks import (
    FINE_TUNING,
    Architecture,
    Prior,
    fit_to_public_rows,
    new_pair,
    torch_rng,
)
from dpgen.gan.rejection import reject, train_against
from dpgen.marginals.marginal import Marginal
from dpgen.marginals.one_hot import realness
from dpgen.privacy.handle import PrivateCodes
from dpgen.privacy.ledger import Allowance, Ledger
from dpgen.release.config import MAX_ROWS, Config
from dpgen.synthesizers.columns import Columns
from dpgen.synthesizers.marginal_rounds import default_rounds, marginal_rounds, refitted

LATENT_SIZE = 32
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
        gan, coding = self.config.gan, self.columns.coding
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
        from dpgen.release.gan_stage import checkpoints_of, planned_gan

        allowance, report = self.budget.stage("gan")
        config, prior = self.config.gan, self._prior(allowance)
        pair = new_pair(self.architecture, self.columns.shares, self.rng, prior)
        rng = torch_rng(self.rng, self.device)
        gan = planned_gan(config, pair, self.private, self.columns.noisy_rows, allowance, rng)
        gan.link_decay = prior.decay
        if self.public is not None:
            fit_to_public_rows(gan.generator, self.public, self.rng)
            gan.generator_rate *= FINE_TUNING
        return checkpoints_of(gan, config.checkpoints, self.device, self.save, report)

    def _prior(self, allowance: Allowance) -> Prior:
        if self.public is not None:  # public rows are evidence that the budget does not count
            return Prior()
        prior = Prior.given(self.columns.noisy_rows, len(self.columns.shares), allowance)
        return prior.wary() if "marginals" in self.budget.shares else prior

    def draw_pool(self, checkpoints: Sequence[Checkpoint], most_rows: int = MAX_ROWS) -> Pool:
        generators = [checkpoint.generator for checkpoint in checkpoints]
        rows = min(self.pool_rows, most_rows)
        return generated_pool(generators, self.columns.coding.sizes, rows, self.rng)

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
        prior = self._prior(allowance)
        _, critic = new_pair(self.architecture, self.columns.shares, self.rng, prior)
        train_against(pool, critic.to(self.device), self.private, plan, prior, self.rng, report)
        # Refitting leaves the critic only what the marginals did not measure.
        return refitted(reject(pool, realness([critic], pool.codes, pool.sizes)[0]), potentials)
