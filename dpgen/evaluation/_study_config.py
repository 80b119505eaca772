"""The two kinds of study, as their config files give them."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field, field_validator

from dpgen._errors import InputError
from dpgen._settings import Seed, Settings, read_yaml
from dpgen.learning._gaussian import GaussianModel, GaussianPrior
from dpgen.learning._options import Sweep, TrajectoryOptions
from dpgen.release._config import Config, ConfigSource

Epsilon = Annotated[float, Field(ge=0.01, le=1e6)]


class _Study(Settings):
    epsilons: Sweep[Epsilon]
    real_rows: Sweep[Annotated[int, Field(ge=0, le=10_000)]]
    seed: Seed = 0


class GaussianStudy(_Study):
    study: Literal["gaussian"]
    repeats: Annotated[int, Field(ge=2, le=10_000)] = 40
    max_rows: Annotated[int, Field(ge=1, le=20_000)] = 1_000
    test_rows: Annotated[int, Field(ge=10, le=1_000_000)] = 1_000
    prior: GaussianPrior = GaussianPrior()
    models: Sweep[GaussianModel] = tuple(
        GaussianModel(loss=loss) for loss in ("naive", "weighted", "beta", "noise-aware")
    )


class LogisticStudy(_Study):
    study: Literal["logistic"]
    splits: Annotated[int, Field(ge=2, le=1_000)] = 5
    test_share: Annotated[float, Field(gt=0, lt=1)] = 0.2
    bart: bool = False
    train: Config = Config()
    trajectory: TrajectoryOptions = TrajectoryOptions(repeats=4)

    @field_validator("train", "trajectory", mode="before")
    @classmethod
    def _not_the_studys_own(cls, entries: Any) -> Any:
        for name in ("epsilon", "rows", "holdout", "wandb", "seed", "real_rows"):
            if isinstance(entries, Mapping) and name in entries:
                raise ValueError(f"{name} cannot be set here, as the study settles it.")
        return entries


KINDS: dict[str, type[GaussianStudy | LogisticStudy]] = {
    "gaussian": GaussianStudy,
    "logistic": LogisticStudy,
}


def load_study(source: ConfigSource) -> GaussianStudy | LogisticStudy:
    origin = "config" if isinstance(source, Mapping) else str(source)
    entries = source if isinstance(source, Mapping) else read_yaml(Path(source))
    if not isinstance(entries, Mapping) or str(entries.get("study")) not in KINDS:
        raise InputError(f"{origin}: needs 'study: gaussian' or 'study: logistic'.")
    return KINDS[entries["study"]].parse(entries, origin)
