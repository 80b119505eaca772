"""DP-GAN and PATE-GAN, with or without Post-GAN Boosting and rejection sampling."""

from collections.abc import Sequence
from typing import Any, ClassVar, Self

import torch
from pydantic import Field
from torch import nn

from dpgen.common.errors import OptionError
from dpgen.common.types import Floats
from dpgen.estimation.pool import Pool
from dpgen.gan.boosting import generated_pool, post_gan_boosting, reject, train_against
from dpgen.gan.checkpoints import Checkpoint
from dpgen.gan.config import GanConfig
from dpgen.gan.losses import LOSSES
from dpgen.gan.networks import (
    FINE_TUNING,
    Architecture,
    Prior,
    fit_to_public_rows,
    new_pair,
    seeded,
    torch_rng,
)
from dpgen.privacy.default_discriminator import Discriminator
from dpgen.privacy.discriminators import check_discriminator, realness
from dpgen.privacy.isolation import full_precision
from dpgen.privacy.ledger import Allowance
from dpgen.synthesizers.interface import Budget, PrivateData
from dpgen.synthesizers.method import Fitted, Method, most_codes
from dpgen.synthesizers.options import BoostingConfig
from dpgen.tables.schema import Category, Schema

REJECTION_STEPS = 50


class GanMethod(Method):
    """The steps that the GAN methods are made of. Each spends its own stage's budget."""

    fractions = {"count": 0.01, "columns": 0.19, "gan": 0.8}
    public_rows = "optional"
    trains_gan = True
    most_steps: ClassVar[int] = 2_000  # of DP-SGD, unless the config gives their number
    needs_odds: ClassVar[bool] = False  # it rejects rows by the GAN's own discriminators

    gan: GanConfig = GanConfig()
    boosting: BoostingConfig = BoostingConfig()
    # The user's own code, under the names of `train`'s arguments. It is never stored.
    generator: Any = Field(None, exclude=True)
    discriminator: Any = Field(None, exclude=True)
    module: Any = Field(None, exclude=True)
    callbacks: Any = Field(None, exclude=True)
    logger: Any = Field(None, exclude=True)

    @property
    def uses_dp_sgd(self) -> bool:
        return self.gan.training == "dp-sgd"

    def check(self, schema: Schema) -> None:
        super().check(schema)
        self.check_gan(schema)

    def check_gan(self, schema: Schema) -> None:
        gan = self.gan
        if self.needs_odds and not LOSSES[gan.loss].gives_odds:
            problem = f"rejection sampling needs log odds, which gan.loss {gan.loss} does not give."
            raise OptionError("config", f"{problem} Use the logistic loss, or dpgan or pgb.")
        if gan.conditional:
            if not isinstance(schema.columns.get(schema.target or ""), Category):
                problem = "needs a schema whose 'target' is a category."
                raise OptionError("config", f"gan.conditional {problem}")
            if gan.further_layers:
                raise OptionError("config", "gan.conditional does not go with gan.further_layers.")
            if gan.training == "pate":
                raise OptionError("config", "gan.conditional is for DP-SGD, and not for PATE.")
            if self.generator or self.discriminator:
                raise OptionError("config", "gan.conditional does not go with your own networks.")
        if self.module or self.callbacks or self.logger:
            from dpgen.gan.training import check_lightning_parts  # Lightning is slow to load

            check_lightning_parts(gan.training, self.module, self.callbacks, self.logger)
        if self.generator or self.discriminator:
            self._try_networks(tuple(most_codes(schema)))

    @full_precision()
    def _try_networks(self, sizes: tuple[int, ...]) -> None:
        """On the most codes that the schema allows, as the real bins are not known yet."""
        for option in ("generator", "discriminator"):
            make = getattr(self, option)
            if isinstance(make, nn.Module) or not (make is None or callable(make)):
                problem = "should be a function that makes the module from the columns' sizes."
                raise OptionError(option, problem)
        architecture = Architecture(sizes, self.gan.latent_size, 1, 1)
        with seeded(0):
            generator, discriminator = architecture.networks(self.generator, self.discriminator)
            generator.probabilities(2, torch.Generator())
            if self.discriminator:
                check_discriminator(discriminator, sizes, LOSSES[self.gan.loss].discriminator)
            Checkpoint.snapshot(0, generator, discriminator).to_bytes()

    def architecture(self, data: PrivateData) -> Architecture:
        gan, coding = self.gan, data._columns.coding
        bins = [len(coding.bins[n].starts) - 1 if n in coding.bins else 0 for n in data.names]
        return Architecture(
            data.sizes,
            gan.latent_size,
            gan.generator_width,
            gan.discriminator_width,
            data.names.index(str(coding.schema.target)) if gan.conditional else None,
            tuple(count if count > 2 else 0 for count in bins),  # two bins have no order to learn
            gan.further_layers,
        )

    def prior(self, data: PrivateData, allowance: Allowance) -> Prior:
        if data._public is not None:  # public rows are evidence that the budget does not count
            return Prior()
        return Prior.given(data.noisy_rows, len(data.sizes), allowance)

    def train_gan(self, data: PrivateData, budget: Budget) -> list[Checkpoint]:
        from dpgen.gan.training import checkpoints_of, planned_gan  # Lightning is slow to load

        allowance, report = budget._stage("gan")
        config, prior = self.gan, self.prior(data, allowance)
        own = self.generator, self.discriminator
        pair = new_pair(self.architecture(data), data.proportions, data.rng, prior, *own)
        rng = torch_rng(data.rng, data._device)
        if data._public is not None:
            fit_to_public_rows(pair[0], data._public, data.rng)
            config = config.model_copy(update={"generator_lr": FINE_TUNING * config.generator_lr})
        given = data._codes, data.noisy_rows, allowance, prior, rng
        gan = planned_gan(config, pair, *given, self.most_steps, self.module)
        watching = data._save, report, self.callbacks, self.logger
        return checkpoints_of(gan, config.checkpoints, data._device, *watching)

    def draw_pool(
        self, data: PrivateData, checkpoints: Sequence[Checkpoint], most_rows: int | None = None
    ) -> Pool:
        """An equal number of rows from each checkpoint's generator."""
        generators = [checkpoint.generator for checkpoint in checkpoints]
        rows = self.boosting.pool_size(data.noisy_rows)
        return generated_pool(generators, data.sizes, min(rows, most_rows or rows), data.rng)

    def boost(
        self,
        data: PrivateData,
        budget: Budget,
        checkpoints: Sequence[Checkpoint],
        most_rows: int | None = None,
    ) -> tuple[Pool, Floats]:
        """The boosted pool, and the average chosen discriminator's output on its rows."""
        allowance, report = budget._stage("boosting")
        return post_gan_boosting(
            self.draw_pool(data, checkpoints, most_rows),
            [checkpoint.discriminator for checkpoint in checkpoints],
            data._codes,
            data.noisy_rows,
            allowance,
            self.boosting.rounds,
            self.boosting.learning_rate,
            report,
        )

    def reject_afresh(self, data: PrivateData, budget: Budget, pool: Pool) -> Pool:
        """Rejection sampling by a new built-in discriminator, as the GAN's never met this pool."""
        allowance, report = budget._stage("rejection")
        private, rng = data._codes, data.rng
        plan = private.plan_steps(allowance, REJECTION_STEPS, self.gan.batch_size, data.noisy_rows)
        prior = self.prior(data, allowance)
        _, critic = new_pair(self.architecture(data), data.proportions, rng, prior)
        assert isinstance(critic, Discriminator)
        train_against(pool, critic.to(data._device), private, plan, prior, rng, report)
        return reject(pool, realness([critic], pool.codes, pool.sizes)[0])

    def fitted(self, data: PrivateData, pool: Pool) -> Fitted:
        return Fitted(pool.codes, pool.weights, networks=self.architecture(data))


class DpGan(GanMethod):
    """Rows from the last generator of a GAN whose discriminator is trained by DP-SGD."""

    def fit(self, data: PrivateData, budget: Budget) -> Fitted:
        return self.fitted(data, self.draw_pool(data, self.train_gan(data, budget)[-1:]))


class PateGan(DpGan):
    """As DP-GAN, but the discriminator learns from the noisy votes of teachers."""

    effort = 3.0

    @property
    def uses_dp_sgd(self) -> bool:
        return False

    def settled(self, schema: Schema, seed: int) -> Self:
        gan = self.gan.model_copy(update={"training": "pate"})
        return super().settled(schema, seed).model_copy(update={"gan": gan})


class DpGanWithRejection(GanMethod):
    needs_odds = True

    def fit(self, data: PrivateData, budget: Budget) -> Fitted:
        last = self.train_gan(data, budget)[-1]
        pool = self.draw_pool(data, [last])
        outputs = realness([last.discriminator], pool.codes, pool.sizes)[0]
        return self.fitted(data, reject(pool, outputs))


class PostGanBoosting(GanMethod):
    fractions = {"count": 0.01, "columns": 0.19, "gan": 0.7, "boosting": 0.1}

    def fit(self, data: PrivateData, budget: Budget) -> Fitted:
        pool, _ = self.boost(data, budget, self.train_gan(data, budget))
        return self.fitted(data, pool)


class PostGanBoostingWithRejection(PostGanBoosting):
    needs_odds = True

    def fit(self, data: PrivateData, budget: Budget) -> Fitted:
        return self.fitted(data, reject(*self.boost(data, budget, self.train_gan(data, budget))))
