"""The learner's options."""

import secrets
from typing import Annotated, Literal, TypeAlias

from pydantic import Field

from dpgen._settings import Seed, Settings
from dpgen.learning._losses import BetaLoss, LogLoss, Loss

EngineName: TypeAlias = Literal["nuts", "svi", "hmc"]
Weight = Annotated[float, Field(ge=0, le=1_000)]

BETA_WEIGHT = 1.25
LOG_WEIGHT = 0.5


class ModelOptions(Settings):
    beta: Annotated[float, Field(ge=1e-6, le=10)] = 0.5
    prior_sd: Annotated[float, Field(ge=1e-3, le=1_000)] = 2.5
    seed: Seed = Field(default_factory=lambda: secrets.randbits(32))


class FitOptions(ModelOptions):
    loss: Literal["beta", "weighted"] = "beta"
    weight: Weight | None = None
    engine: EngineName = "nuts"

    @property
    def synthetic_loss(self) -> Loss:
        if self.loss == "beta":
            return BetaLoss(self.beta, BETA_WEIGHT if self.weight is None else self.weight)
        return LogLoss(LOG_WEIGHT if self.weight is None else self.weight)


class TrajectoryOptions(ModelOptions):
    weight: Weight = LOG_WEIGHT
    engine: EngineName = "hmc"
    repeats: Annotated[int, Field(ge=2, le=200)] | None = None
    max_rows: Annotated[int, Field(ge=1, le=1_000_000)] = 10_000

    @property
    def losses(self) -> dict[str, Loss]:
        return {
            "naive": LogLoss(),
            "weighted": LogLoss(self.weight),
            "beta": BetaLoss(self.beta, BETA_WEIGHT),
        }
