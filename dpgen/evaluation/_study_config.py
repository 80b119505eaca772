"""The kinds of study, as their config files give them."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Self, TypeAlias

from pydantic import Field, field_validator, model_validator

from dpgen._errors import InputError
from dpgen._settings import Seed, Settings, read_yaml
from dpgen.learning._gaussian import GaussianModel, GaussianPrior
from dpgen.learning._options import Sweep, TrajectoryOptions
from dpgen.queries._stated_workload import Workload
from dpgen.release._config import Config, ConfigSource
from dpgen.tables._schema import Text

Epsilon = Annotated[float, Field(ge=0.01, le=1e6)]
RealRows = Sweep[Annotated[int, Field(ge=0, le=10_000)]]


class _Study(Settings):
    epsilons: Sweep[Epsilon]
    seed: Seed = 0


class GaussianStudy(_Study):
    study: Literal["gaussian"]
    real_rows: RealRows
    repeats: Annotated[int, Field(ge=2, le=10_000)] = 40
    max_rows: Annotated[int, Field(ge=1, le=20_000)] = 1_000
    test_rows: Annotated[int, Field(ge=10, le=1_000_000)] = 1_000
    prior: GaussianPrior = GaussianPrior()
    models: Sweep[GaussianModel] = tuple(
        GaussianModel(loss=loss) for loss in ("naive", "weighted", "beta", "noise-aware")
    )


class LogisticStudy(_Study):
    study: Literal["logistic"]
    real_rows: RealRows
    splits: Annotated[int, Field(ge=2, le=1_000)] = 5
    test_share: Annotated[float, Field(gt=0, lt=1)] = 0.2
    bart: bool = False
    train: Config = Config()
    trajectory: TrajectoryOptions = TrajectoryOptions(repeats=4)

    @field_validator("train", "trajectory", mode="before")
    @classmethod
    def _not_the_studys_own(cls, entries: Any) -> Any:
        return _without_settled(entries)


class Variant(Config):
    public: bool = False
    non_private: bool = False

    @model_validator(mode="before")
    @classmethod
    def _not_the_studys_own(cls, entries: Any) -> Any:
        return _without_settled(entries)

    @model_validator(mode="after")
    def _can_be_sampled(self) -> Self:
        if self.method == "laplace":
            raise ValueError("laplace cannot be compared, as its guarantee is of another kind.")
        return self


class PublicRows(Settings):
    column: str
    values: Sweep[Text]


class Comparison(_Study):
    study: Literal["comparison"]
    variants: Annotated[dict[str, Variant], Field(min_length=1, max_length=20)]
    repeats: Annotated[int, Field(ge=1, le=1_000)] = 3
    test_share: Annotated[float, Field(ge=0, lt=1)] = 0.2
    workload: Workload = Workload()
    public: PublicRows | None = None
    regressions: tuple[str, ...] = ()
    scatter: tuple[str, str] | None = None


def _without_settled(entries: Any) -> Any:
    for name in ("epsilon", "rows", "holdout", "wandb", "seed", "real_rows"):
        if isinstance(entries, Mapping) and name in entries:
            raise ValueError(f"{name} cannot be set here, as the study settles it.")
    return entries


AnyStudy: TypeAlias = GaussianStudy | LogisticStudy | Comparison
KINDS: dict[str, type[AnyStudy]] = {
    "gaussian": GaussianStudy,
    "logistic": LogisticStudy,
    "comparison": Comparison,
}


def load_study(source: ConfigSource) -> AnyStudy:
    origin = "config" if isinstance(source, Mapping) else str(source)
    entries = source if isinstance(source, Mapping) else read_yaml(Path(source))
    if not isinstance(entries, Mapping) or str(entries.get("study")) not in KINDS:
        raise InputError(f"{origin}: needs 'study: gaussian', 'logistic' or 'comparison'.")
    return KINDS[entries["study"]].parse(entries, origin)
