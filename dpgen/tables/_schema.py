"""The schema: every fact about a table that is taken as public."""

import math
import unicodedata
from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from decimal import Decimal
from pathlib import Path
from typing import Annotated, Any, Literal, Self, TypeAlias

import numpy as np
import pydantic
from pydantic import Field

from dpgen._errors import InputError, quote, suggest
from dpgen._settings import Settings, read_yaml
from dpgen._types import Floats, Ints, PathLike

MAX_COLUMNS = 200
MAX_CATEGORIES = 5_000  # in all columns together
MAX_DECIMALS = 15
MAX_DIGITS = 15  # whole numbers of this length are exact in a float
DEFAULT_DIGITS = 6


def _as_text(value: object) -> object:
    if isinstance(value, str) and "\r" in value:
        raise ValueError("a carriage return would split a row. Write a space: it matches one.")
    return str(value) if isinstance(value, int | float | np.number) else value


Text = Annotated[str, pydantic.BeforeValidator(_as_text)]


def fold(text: str) -> str:
    """Text without the differences of case, spacing and accent encoding that typing brings."""
    return " ".join(unicodedata.normalize("NFC", text).casefold().split())


class Category(Settings):
    type: Literal["category"]
    values: tuple[Text, ...]
    nullable: bool = False

    @pydantic.field_validator("values")
    @classmethod
    def _distinct(cls, values: tuple[str, ...]) -> tuple[str, ...]:
        if not values:
            raise ValueError("list at least one.")
        if not all(value.strip() for value in values):
            raise ValueError("a value cannot be blank. Use 'nullable: true' for empty cells.")
        value, times = Counter(value.strip() for value in values).most_common(1)[0]
        if times > 1:
            raise ValueError(f"{quote(value)} is listed twice.")
        return values


class Number(Settings):
    """A bounded number. It takes the values min, min + 10^-places, ..., max: its ticks."""

    type: Literal["integer", "float"]
    min: float
    max: float
    decimals: Annotated[int, Field(ge=0, le=MAX_DECIMALS)] | None = None
    nullable: bool = False

    @pydantic.model_validator(mode="after")
    def _usable_bounds(self) -> Self:
        if self.min > self.max:
            raise ValueError(f"min ({self.min:g}) is above max ({self.max:g}).")
        if self.type == "integer" and self.decimals:
            raise ValueError("an integer has no decimals. Use 'type: float'.")
        if self._magnitude * 10**self.places > 10**MAX_DIGITS:
            raise ValueError(f"the bounds and decimals need more than {MAX_DIGITS} digits.")
        if self.first_tick > self.last_tick:
            raise ValueError(f"no number with {self.places} decimals lies between min and max.")
        return self

    @property
    def _magnitude(self) -> float:
        return max(abs(self.min), abs(self.max))

    @property
    def places(self) -> int:
        """The decimals written: as declared, or enough to cut the range a million times."""
        if self.type == "integer" or self.decimals is not None:
            return self.decimals or 0
        span = min(self.max - self.min, 10.0**MAX_DIGITS) or 1.0
        room = MAX_DIGITS - math.ceil(math.log10(max(self._magnitude, 1.0)))
        return max(0, min(DEFAULT_DIGITS - math.floor(math.log10(span)), room))

    @property
    def first_tick(self) -> int:
        return math.ceil(Decimal(repr(self.min)).scaleb(self.places))

    @property
    def last_tick(self) -> int:
        return math.floor(Decimal(repr(self.max)).scaleb(self.places))

    def to_ticks(self, numbers: Floats) -> Ints:
        """The nearest tick within the bounds. A NaN goes to the first."""
        scaled = np.nan_to_num(np.clip(numbers, self.min, self.max), nan=self.min)
        ticks = np.rint(scaled * 10.0**self.places).astype(np.int64)
        return np.clip(ticks, self.first_tick, self.last_tick)

    def from_ticks(self, ticks: Ints | Floats) -> Floats:
        return ticks / 10.0**self.places


Column: TypeAlias = Category | Number
_COLUMN_TYPES: dict[str, type[Column]] = {"integer": Number, "float": Number, "category": Category}


class _SchemaFile(Settings):
    target: Text | None = None
    positive: Text | None = None
    missing: tuple[Text, ...] = ("",)
    columns: dict[Text, dict[str, Any]]


@dataclass(frozen=True)
class Schema:
    columns: Mapping[str, Column]
    target: str | None = None
    positive: str | None = None
    missing: tuple[str, ...] = ("",)
    unused: tuple[str, ...] = ()  # columns that a file may hold, but that are not read

    def only(self, names: Collection[str]) -> Self:
        return replace(
            self,
            columns={name: column for name, column in self.columns.items() if name in names},
            unused=(*self.unused, *(name for name in self.columns if name not in names)),
        )

    def entries(self) -> dict[str, Any]:
        """The schema as its YAML file has it."""
        outcome = {"target": self.target, "positive": self.positive}
        return {key: value for key, value in outcome.items() if value is not None} | {
            "missing": list(self.missing),
            "columns": {
                name: column.model_dump(mode="json", exclude_defaults=True)
                for name, column in self.columns.items()
            },
        }

    def outcome(self) -> tuple[str, str]:
        """The target column and its positive value, for analyses that cannot do without."""
        if self.target is None or self.positive is None:
            raise InputError(
                "the schema needs a 'target' that is a category, and its 'positive' value."
            )
        return self.target, self.positive


SchemaSource: TypeAlias = PathLike | Mapping[str, Any]


def load_schema(source: SchemaSource) -> Schema:
    origin = "schema" if isinstance(source, Mapping) else str(source)
    entries = source if isinstance(source, Mapping) else read_yaml(Path(source))
    file = _SchemaFile.parse(entries, origin)
    if not 1 <= len(file.columns) <= MAX_COLUMNS:
        raise InputError(f"{origin}: has {len(file.columns)} columns; give 1 to {MAX_COLUMNS}.")
    columns: dict[str, Column] = {}
    categories = 0
    for name, column_entries in file.columns.items():
        where = f"{origin}: column {quote(name)}"
        if not fold(name) or fold(name) in map(fold, columns):
            raise InputError(f"{where}: a name cannot be blank, or another's in different case.")
        columns[name] = column = _parse_column(column_entries, where)
        categories += len(column.values) if isinstance(column, Category) else 0
        if categories > MAX_CATEGORIES:
            raise InputError(
                f"{where} brings the table to {categories:,} categories; the limit is "
                f"{MAX_CATEGORIES:,}. Group its values, or leave it out."
            )
    _check_outcome(file, columns, origin)
    return Schema(columns, file.target, file.positive, file.missing)


def _parse_column(entries: dict[str, Any], where: str) -> Column:
    kind = entries.get("type")
    if not isinstance(kind, str):
        raise InputError(f"{where}: needs a type: {', '.join(_COLUMN_TYPES)}.")
    if kind not in _COLUMN_TYPES:
        hint = suggest(kind, _COLUMN_TYPES) or f" The types are {', '.join(_COLUMN_TYPES)}."
        raise InputError(f"{where}: unknown type {quote(kind)}.{hint}")
    return _COLUMN_TYPES[kind].parse(entries, where)


def _check_outcome(file: _SchemaFile, columns: Mapping[str, Column], origin: str) -> None:
    if file.target is not None and file.target not in columns:
        hint = suggest(file.target, columns)
        raise InputError(f"{origin}: target {quote(file.target)} is not a column.{hint}")
    if file.positive is None:
        return
    target = columns.get(file.target or "")
    if not isinstance(target, Category):
        raise InputError(f"{origin}: 'positive' needs a 'target' that is a category.")
    if file.positive not in target.values:
        raise InputError(
            f"{origin}: positive {quote(file.positive)} is not a value of "
            f"{quote(file.target)}.{suggest(file.positive, target.values)}"
        )
