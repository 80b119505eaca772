"""The steps `gan` and `boosting`: train a pair of networks, and weight their checkpoints' rows."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import torch

from dpgen.common.errors import OptionError
from dpgen.gan.boosting import generated_pool, post_gan_boosting
from dpgen.gan.config import GENERATOR_LR, GanConfig
from dpgen.gan.matching import fit_to_products
from dpgen.gan.networks import (
    FINE_TUNING,
    Architecture,
    Prior,
    fit_to_public_rows,
    new_pair,
    torch_rng,
)
from dpgen.gan.products import ProductMeans, planned_products
from dpgen.gan.scale import Scale
from dpgen.gan.trial import try_networks
from dpgen.privacy.ledger import Budget
from dpgen.statistics.signal import signal
from dpgen.synthesizers.interface import PrivateData
from dpgen.synthesizers.method import most_codes
from dpgen.synthesizers.options import BoostingConfig
from dpgen.synthesizers.steps import Step, Synthesis
from dpgen.tables.schema import Category, Schema

# A GAN that marginal rounds follow: the signal for each column that its size grows to, as they
# would overrule a larger one; and its pool, which only starts their particles.
STARTING_SIGNAL, STARTING_ROWS = 100, 32_000
STARTING_FEATURES, MOST_FEATURES = 48, 256  # of the products, in such a GAN and in any other


@dataclass(frozen=True)
class OwnCode:
    """The user's, under the names of `train`'s arguments. It is never stored."""

    generator: Any = None
    discriminator: Any = None
    module: Any = None
    callbacks: Any = None
    logger: Any = None


@dataclass
class Gan(Step):
    """The generator meets any public rows, then noisy products, and then the discriminator.

    Attributes:
        quadratic: The part of the budget for the products, unless the config gives one.
        pools_all: Whether the pool has rows of every checkpoint, or of the last alone.
        only_starts: Whether marginal rounds will follow.
    """

    fraction: float
    config: GanConfig = GanConfig()  # noqa: RUF009
    own: OwnCode = OwnCode()
    quadratic: float = 0.0
    pools_all: bool = True
    only_starts: bool = False
    stage = "gan"

    @property
    def optional(self) -> bool:
        return self.own == OwnCode()

    def check(self, schema: Schema) -> None:
        gan, own = self.config, self.own
        if gan.quadratic and gan.training == "pate":
            raise OptionError("config", "gan.quadratic is for DP-SGD, and not for PATE.")
        if gan.conditional:
            if not isinstance(schema.columns.get(schema.target or ""), Category):
                problem = "needs a schema whose 'target' is a category."
                raise OptionError("config", f"gan.conditional {problem}")
            if gan.further_layers:
                raise OptionError("config", "gan.conditional does not go with gan.further_layers.")
            if gan.training == "pate":
                raise OptionError("config", "gan.conditional is for DP-SGD, and not for PATE.")
            if own.generator or own.discriminator:
                raise OptionError("config", "gan.conditional does not go with your own networks.")
        if own.module or own.callbacks or own.logger:
            from dpgen.gan.training import check_lightning_parts  # Lightning is slow to load

            check_lightning_parts(gan.training, own.module, own.callbacks, own.logger)

    def try_code(self, schema: Schema, device: torch.device) -> None:
        """On the most codes that the schema allows, as the real bins are not known yet."""
        if any(networks := (self.own.generator, self.own.discriminator)):
            try_networks(*networks, tuple(most_codes(schema)), self.config, device)

    def run(self, synthesis: Synthesis, data: PrivateData, budget: Budget) -> Synthesis:
        from dpgen.gan.training import checkpoints_of, planned_gan  # Lightning is slow to load

        config, own, public = self.config, self.own, data.public_codes
        prior, quadratic = self._prior(data, budget), self._quadratic_part(data)
        evidence, columns = signal(data.noisy_rows, budget.rho), len(data.sizes)
        if self.only_starts:
            evidence = min(evidence, STARTING_SIGNAL * columns)
        scale = Scale.given(evidence, columns, quadratic).under(config)
        architecture, made_by = (
            architecture_for(data, config, scale),
            (own.generator, own.discriminator),
        )
        pair = new_pair(architecture, data.proportions, data.rng, prior, *made_by)
        rng, rate, product_loss = torch_rng(data.rng, data.device), GENERATOR_LR, None
        if public is not None:
            fit_to_public_rows(pair[0], public, data.rng)
        if quadratic:
            products = self._products(data, budget.part(quadratic))
            matching = scale.matching_steps, scale.matching_rate
            product_loss = fit_to_products(pair[0].to(data.device), products, *matching, rng)
            # Decay, or a high rate, would undo that fit.
            budget, prior, rate = budget.part(1 - quadratic), Prior(), rate * FINE_TUNING
        elif public is not None:
            rate *= FINE_TUNING
        rate = config.generator_lr or rate
        given = data.private, data.noisy_rows, budget, prior, rng, rate
        gan = planned_gan(config, scale, pair, *given, own.module, product_loss)
        watching = partial(data.save, architecture), data.report, own.callbacks, own.logger
        checkpoints = checkpoints_of(gan, config.checkpoints, data.device, *watching)

        generators = [each.generator for each in checkpoints[0 if self.pools_all else -1 :]]
        rows = min(data.pool_size, STARTING_ROWS) if self.only_starts else data.pool_size
        pool = generated_pool(generators, data.sizes, rows, data.rng)
        return replace(synthesis, pool=pool, checkpoints=checkpoints)

    def _products(self, data: PrivateData, budget: Budget) -> ProductMeans:
        most = STARTING_FEATURES if self.only_starts else MOST_FEATURES
        given = data.proportions, ordered_bins(data), data.noisy_rows, budget.rho
        products = planned_products(*given, self.config.features or most, data.rng)
        measured = data.private.measure(products, budget)
        return ProductMeans.of(
            measured, data.sizes, data.noisy_rows, data.device, data.public_codes
        )

    def _quadratic_part(self, data: PrivateData) -> float:
        if len(data.sizes) < 2:
            return 0
        if self.config.quadratic is not None:
            return self.config.quadratic
        return 0 if self.config.training == "pate" else self.quadratic

    def _prior(self, data: PrivateData, budget: Budget) -> Prior:
        if data.public is not None:  # public rows are evidence that the budget does not count
            return Prior()
        prior = Prior.given(data.noisy_rows, len(data.sizes), budget)
        return prior.wary() if self.only_starts else prior


@dataclass
class Boosting(Step):
    """Private Post-GAN Boosting, which needs the step `gan` before it."""

    fraction: float
    config: BoostingConfig = BoostingConfig()  # noqa: RUF009
    stage = "boosting"

    def run(self, synthesis: Synthesis, data: PrivateData, budget: Budget) -> Synthesis:
        given = data.private, data.noisy_rows, budget, self.config.rounds, self.config.learning_rate
        pool, mixing = post_gan_boosting(
            synthesis.pool, synthesis.discriminators, *given, data.report
        )
        return replace(synthesis, pool=pool, mixing=mixing)


def architecture_for(data: PrivateData, config: GanConfig, scale: Scale) -> Architecture:
    target = data.columns.coding.schema.target
    return Architecture(
        data.sizes,
        config.latent_size,
        scale.generator_width,
        scale.discriminator_width,
        data.names.index(target) if config.conditional and target else None,
        ordered_bins(data),
        config.further_layers,
    )


def ordered_bins(data: PrivateData) -> tuple[int, ...]:
    """For each column, how many of its codes are a number's bins. Two have no order to learn."""
    counts = (len(data.columns.numbers.get(at, ())) for at in range(len(data.sizes)))
    return tuple(count if count > 2 else 0 for count in counts)
