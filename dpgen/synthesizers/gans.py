"""DP-GAN and PATE-GAN, with or without Post-GAN Boosting and rejection sampling."""

from typing import Any, Self

from pydantic import Field

from dpgen.gan.config import GanConfig
from dpgen.synthesizers.gan_steps import Boosting, Gan, OwnCode
from dpgen.synthesizers.method import Method
from dpgen.synthesizers.options import BoostingConfig
from dpgen.synthesizers.rejection import RejectionByGan
from dpgen.synthesizers.steps import Step
from dpgen.tables.schema import Schema

BINS_FOR_BOOSTING = 32


class GanMethod(Method):
    public_rows = "optional"
    trains_gan = True

    gan: GanConfig = GanConfig()
    boosting: BoostingConfig = BoostingConfig()
    generator: Any = Field(default=None, exclude=True)
    discriminator: Any = Field(default=None, exclude=True)
    module: Any = Field(default=None, exclude=True)
    callbacks: Any = Field(default=None, exclude=True)
    logger: Any = Field(default=None, exclude=True)

    @property
    def own(self) -> OwnCode:
        return OwnCode(self.generator, self.discriminator, self.module, self.callbacks, self.logger)

    def rejection(self, fraction: float) -> Step:
        return RejectionByGan(None if self.gan.rejection == "published" else fraction, self.gan)


class DpGan(GanMethod):
    """Rows from the last generator of a GAN whose discriminator is trained by DP-SGD."""

    def steps(self) -> list[Step]:
        return [Gan(0.8, self.gan, self.own, pools_all=False)]


class PateGan(DpGan):
    """As DP-GAN, but the discriminator learns from the noisy votes of teachers."""

    effort = 5.0

    def settled(self, schema: Schema, seed: int) -> Self:
        gan = self.gan.model_copy(update={"training": "pate"})
        return super().settled(schema, seed).model_copy(update={"gan": gan})


class DpGanWithRejection(GanMethod):
    def steps(self) -> list[Step]:
        return [Gan(0.78, self.gan, self.own, pools_all=False), self.rejection(0.02)]


class PostGanBoosting(GanMethod):
    @property
    def most_bins(self) -> int:
        return BINS_FOR_BOOSTING

    def steps(self) -> list[Step]:
        return [Gan(0.77, self.gan, self.own, quadratic=0.8), Boosting(0.03, self.boosting)]


class PostGanBoostingWithRejection(PostGanBoosting):
    def steps(self) -> list[Step]:
        gan = Gan(0.76, self.gan, self.own, quadratic=0.8)
        return [gan, Boosting(0.03, self.boosting), self.rejection(0.01)]
