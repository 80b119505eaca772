"""A run's options. All are public: they are stored with the run and may be sent to W&B."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self, TypeAlias

from pydantic import AfterValidator, Field, model_validator

from dpgen.common.device import DeviceName, without_device_counts
from dpgen.common.settings import Seed, Settings, read_entries
from dpgen.common.types import PathLike
from dpgen.marginals.workload import Workload

MAX_ROWS = 20_000_000
LEAST_SHARE = 1e-3
NOT_IN_NAMES = "/\\#?%:"  # W&B would refuse them only when the run is over

Rows = Annotated[int, Field(ge=1, le=MAX_ROWS)]
Share = Annotated[float, Field(ge=LEAST_SHARE, le=1e3)]
Width = Annotated[int, Field(ge=1, le=2048)]
WandbMode: TypeAlias = Literal["off", "offline", "online"]
Layers = Annotated[tuple[Width, ...], Field(max_length=8)]
MethodName: TypeAlias = Literal[
    "boosted-gan",
    "dpgan",
    "dpgan-drs",
    "pgb",
    "pgb-drs",
    "pategan",
    "mwem",
    "pmw-pub",
    "dualquery",
    "fem",
    "hdmm",
    "privbayes",
    "independent",
    "laplace",
]


def _none_or_enough(share: float) -> float:
    if 0 < share < LEAST_SHARE:
        raise ValueError(f"should be 0, or at least {LEAST_SHARE}.")
    return share


OptionalShare = Annotated[float, Field(ge=0, le=1e3), AfterValidator(_none_or_enough)]


class BudgetConfig(Settings):
    """Each stage's share, relative to the others'. One left out keeps the method's default."""

    count: Share | None = None
    domains: Share | None = None
    columns: Share | None = None
    gan: OptionalShare | None = None
    boosting: OptionalShare | None = None
    marginals: Share | None = None
    rejection: OptionalShare | None = None
    queries: Share | None = None
    support: Share | None = None


class GanConfig(Settings):
    training: Literal["dp-sgd", "pate"] = "dp-sgd"
    clipping: Literal["one-pass", "opacus"] = "one-pass"
    conditional: bool = False
    teachers: Annotated[int, Field(ge=1, le=10_000)] | None = None
    steps: Annotated[int, Field(ge=1, le=999_999)] | None = None
    batch_size: Annotated[int, Field(ge=1, le=16_384)] = 512
    checkpoints: Annotated[int, Field(ge=1, le=1_000)] = 25
    generator_width: Width = 64
    discriminator_width: Width = 32
    further_layers: Layers = ()


class BoostingConfig(Settings):
    pool_rows: Annotated[int, Field(ge=1_000, le=5_000_000)] | None = None
    rounds: Annotated[int, Field(ge=1, le=100_000)] = 100
    learning_rate: Annotated[float, Field(gt=0, le=10)] = 0.04


class MarginalsConfig(Settings):
    rounds: Annotated[int, Field(ge=1, le=1_000)] | None = None


class QueriesConfig(Settings):
    rounds: Annotated[int, Field(ge=2, le=10_000)] | None = None
    draws: Annotated[int, Field(ge=1, le=10_000)] | None = None
    solver_seconds: Annotated[float, Field(gt=0, le=3_600)] = 1.0


def _one_name(name: str) -> str:
    if not 1 <= len(name.strip()) <= 128 or set(name) & set(NOT_IN_NAMES):
        raise ValueError(f"should have 1 to 128 characters, and none of {' '.join(NOT_IN_NAMES)}")
    return name


class TrackingConfig(Settings):
    """For W&B. A name that is left out comes from W&B's own environment variable."""

    project: Annotated[str, AfterValidator(_one_name)] | None = None
    entity: Annotated[str, AfterValidator(_one_name)] | None = None
    tags: tuple[Annotated[str, Field(min_length=1, max_length=64)], ...] = ()
    artifact: bool = True


class Config(Settings):
    method: MethodName = "boosted-gan"
    epsilon: Annotated[float, Field(gt=0, le=1e6)] | None = None
    delta: Annotated[float, Field(gt=0, lt=1)] = 1e-5
    rows: Rows | None = None
    holdout: Annotated[float, Field(gt=0, le=0.9)] | None = None
    seed: Seed | None = None
    device: DeviceName = "auto"
    wandb: WandbMode = "off"
    tracking: TrackingConfig | None = None
    budget: BudgetConfig = BudgetConfig()
    adapt_budget: bool | None = None
    gan: GanConfig = GanConfig()
    boosting: BoostingConfig = BoostingConfig()
    marginals: MarginalsConfig = MarginalsConfig()
    queries: QueriesConfig = QueriesConfig()
    workload: Workload | None = None

    @model_validator(mode="before")
    @classmethod
    def _one_device(cls, entries: Any) -> Any:
        return without_device_counts(entries)

    @model_validator(mode="after")
    def _needed_stages_stay(self) -> Self:
        shares = self.budget.model_dump()
        if self.method != "boosted-gan" and 0 in shares.values():
            raise ValueError("budget: only boosted-gan can leave a stage out with a share of 0.")
        if shares["gan"] == 0 and shares["boosting"] != 0:
            raise ValueError("budget: boosting needs the GAN, so give both a share of 0.")
        return self


ConfigSource: TypeAlias = PathLike | Mapping[str, Any]


def load_config(source: ConfigSource | None, options: Mapping[str, Any]) -> Config:
    """A config file's entries, under the options that were given directly."""
    entries, origin = read_entries({} if source is None else source, "config")
    base = Config.parse(entries or {}, origin)
    given = {name: value for name, value in options.items() if value is not None}
    return Config.from_options(base.model_dump() | given)
