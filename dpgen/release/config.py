"""A run's options. All are public: they are stored with the run and may be sent to W&B."""

from collections.abc import Mapping
from dataclasses import fields, is_dataclass
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self, TypeAlias

from pydantic import (
    AfterValidator,
    Field,
    PrivateAttr,
    ValidationInfo,
    field_validator,
    model_validator,
)

from dpgen.common.device import DeviceName, without_device_counts
from dpgen.common.errors import OptionError, quote, suggest
from dpgen.common.settings import Seed, Settings, read_entries
from dpgen.common.types import PathLike
from dpgen.gan.config import GanConfig
from dpgen.regression.model import Analysis
from dpgen.statistics.workload import Workload
from dpgen.synthesizers.options import (
    BoostingConfig,
    MarginalsConfig,
    QueriesConfig,
    StructureConfig,
)
from dpgen.synthesizers.registry import CUSTOM, DEFAULT, METHODS, method_class

if TYPE_CHECKING:
    from dpgen.synthesizers.method import Method

MAX_ROWS, MAX_HELD_ROWS = 200_000_000, 20_000_000  # that are written in blocks, and drawn at once
MOST_ANALYSES = 20
LEAST_FRACTION = 1e-3
NOT_IN_NAMES = "/\\#?%:"  # W&B would refuse them only when the run is over

Rows = Annotated[int, Field(ge=1, le=MAX_ROWS)]
Fraction = Annotated[float, Field(ge=LEAST_FRACTION, le=1e3)]
WandbMode: TypeAlias = Literal["off", "offline", "online"]


def _known_method(name: str) -> str:
    if name not in METHODS and name != CUSTOM:
        hint = suggest(name, METHODS) or f" Choose one of {', '.join(METHODS)}."
        raise ValueError(f"unknown value {quote(name)}.{hint}")
    return name


MethodName: TypeAlias = Annotated[str, AfterValidator(_known_method)]


def _none_or_enough(fraction: float) -> float:
    if 0 < fraction < LEAST_FRACTION:
        raise ValueError(f"should be 0, or at least {LEAST_FRACTION}.")
    return fraction


OptionalFraction = Annotated[float, Field(ge=0, le=1e3), AfterValidator(_none_or_enough)]


class BudgetConfig(Settings):
    """Each stage's fraction, relative to the others'. One left out keeps the method's default."""

    count: Fraction | None = None
    domains: Fraction | None = None
    columns: Fraction | None = None
    gan: OptionalFraction | None = None
    boosting: OptionalFraction | None = None
    marginals: Fraction | None = None
    shapes: OptionalFraction | None = None
    rejection: OptionalFraction | None = None
    queries: Fraction | None = None
    support: Fraction | None = None
    fit: Fraction | None = None
    moments: OptionalFraction | None = None
    analyses: Fraction | None = None
    design: Fraction | None = None
    histories: Fraction | None = None
    links: Fraction | None = None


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
    live: bool = False  # the points' times then show how long each step took, which is not private


class Config(Settings):
    method: MethodName = DEFAULT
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
    structure: StructureConfig = StructureConfig()
    queries: QueriesConfig = QueriesConfig()
    workload: Workload | None = None
    analyses: Annotated[tuple[Analysis, ...], Field(max_length=MOST_ANALYSES)] | None = None
    options: dict[str, Any] | None = None  # the method's fields that have no entry above
    custom: dict[str, str] | None = None  # the names of the user's own code that took part
    _code: dict[str, Any] = PrivateAttr(default_factory=dict)  # that code, which is never stored

    @model_validator(mode="before")
    @classmethod
    def _one_device(cls, entries: Any) -> Any:
        return without_device_counts(entries)

    @field_validator("options")
    @classmethod
    def _typed_by_the_method(cls, options: Any, info: ValidationInfo) -> Any:
        if not options or "method" not in info.data:
            return None
        if shared := options.keys() & cls.model_fields.keys():
            raise ValueError(f"{min(shared)} belongs at the top of the config.")
        kind = method_class(info.data["method"])
        if code := [
            name for name, field in kind.model_fields.items() if field.exclude and name in options
        ]:
            raise ValueError(f"{code[0]} is code, which only dpgen.train takes.")
        method = kind.parse(options, "")
        return method.model_dump(mode="json", include=set(options)) or None

    @model_validator(mode="after")
    def _needed_stages_stay(self) -> Self:
        fractions = self.budget.model_dump()
        if 0 in fractions.values() and not method_class(self.method).optional_stages:
            raise ValueError(f"budget: only {DEFAULT} can leave a stage out with a fraction of 0.")
        boosts = self.boosting.is_tuned if self.budget.boosting is None else self.budget.boosting
        if self.budget.gan == 0 and boosts:
            raise ValueError("budget: boosting needs the GAN, so give both a fraction of 0.")
        return self

    def synthesizer(self) -> "Method":
        """The method, with the entries and the user's objects that it has fields for."""
        from dpgen.synthesizers.method import Method

        kind, entries = method_class(self.method), dict(self) | self._code
        if isinstance(given := entries.get("synthesizer"), Method):
            defaults, names = dict(Config()), type(given).model_fields.keys() & entries.keys()
            changed = {name: entries[name] for name in names if entries[name] != defaults.get(name)}
            return given.model_copy(update=changed)
        own = {name: entries[name] for name in kind.model_fields if name in entries}
        return kind(**own, **self.options or {})

    def settled_by(self, method: "Method") -> Self:
        """With the method's fields put back, so that a run stores what it really used."""
        shared = {name: value for name, value in method if name in Config.model_fields}
        options = method.model_dump(mode="json", exclude=set(shared), exclude_none=True)
        own = {} if self.method == CUSTOM else {"options": options or None}
        return self.model_copy(update=shared | own)

    def with_code(self, code: Mapping[str, Any]) -> Self:
        """With the user's own objects, by the arguments of `train` that took them."""
        if absent := (self.custom or {}).keys() - code.keys():
            raise OptionError(
                "config",
                f"is that of a run with custom code, and no {min(absent)} was given. Pass it to "
                "dpgen.train again, or take the entry 'custom' out.",
            )
        names = {role: _described(given) for role, given in code.items()}
        config = self.model_copy(update={"custom": names or None})
        config._code = dict(code)
        if code.keys() - {"synthesizer"} and not config.synthesizer().trains_gan:
            name = min(code.keys() - {"synthesizer"})
            raise OptionError(name, f"is for the GAN methods, and not {self.method}.")
        return config


def _described(code: object) -> str:
    """For the record: its name and plain options. A `repr` could hold paths, addresses or keys."""
    if isinstance(code, list | tuple):
        return ", ".join(map(_described, code))
    name = getattr(code, "__name__", type(code).__name__)
    if isinstance(code, Settings):
        values = dict(code)
    elif is_dataclass(code) and not isinstance(code, type):
        values = {field.name: getattr(code, field.name) for field in fields(code) if field.repr}
    else:
        return name
    plain = [f"{key}={v!r}" for key, v in values.items() if isinstance(v, int | float | str)]
    return f"{name}({', '.join(plain)})"


ConfigSource: TypeAlias = PathLike | Mapping[str, Any]


def load_config(source: ConfigSource | None, options: Mapping[str, Any]) -> Config:
    """A config file's entries, under the options that were given directly."""
    entries, origin = read_entries({} if source is None else source, "config")
    given = {name: value for name, value in options.items() if value is not None}
    if isinstance(entries, Mapping) and "options" in entries and given.get("method") in METHODS:
        entries = {**entries, "method": given["method"]}  # only the method can read its options
    base = Config.parse(entries or {}, origin)
    if isinstance(given.get("gan"), Mapping):
        given["gan"] = base.gan.model_dump() | dict(given["gan"])
    return Config.from_options(base.model_dump() | given)
