"""Conditions on columns, such as `40..60`, and the rules that no synthetic row may break."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, Self, TypeAlias

import numpy as np
import pydantic
from pydantic import Field

from dpgen.common.errors import quote, suggest
from dpgen.common.settings import Settings
from dpgen.common.types import Bools, Floats, Ints
from dpgen.tables.cells import UNLISTED, CellError, cell_reader, missing_values
from dpgen.tables.columns import Category, Column, Number, Text, fold

MAX_RULES = 1_000
MENDING_PASSES = 100
RANGE = ".."


def column_named(name: str, columns: Mapping[str, Column]) -> str:
    """The schema's spelling of a modelled column's name."""
    for known in columns:
        if fold(known) == fold(name):
            return known
    raise CellError(f"{quote(name)} is not a modelled column.{suggest(name, columns)}")


@dataclass(frozen=True)
class Condition:
    """Some values or ranges of one column, or its being missing."""

    name: str
    at: int
    spans: tuple[tuple[float, float], ...]  # closed, in the units of a table's values
    missing: bool

    @classmethod
    def parse(
        cls, name: str, texts: Iterable[str], columns: Mapping[str, Column], missing: Iterable[str]
    ) -> Self:
        """Any of `texts` meets it. They are read like cells."""
        name = column_named(name, columns)
        column = columns[name]
        read = cell_reader(column, missing, None, comma_separated=True)
        # In `90..99`, 99 is a number even where a cell's 99 stands for a missing one.
        end = cell_reader(column, (), None, comma_separated=True)
        spans = []
        for text in texts:
            low, dots, high = (part.strip() for part in text.partition(RANGE))
            if not column.nullable and not text.strip():
                raise CellError(f"{quote(name)} is never missing.")
            try:
                if dots and not isinstance(column, Category):
                    spans.append((end(low) if low else -math.inf, end(high) if high else math.inf))
                else:
                    spans.append((read(text),) * 2)
                if isinstance(column, Category) and spans[-1][0] == UNLISTED:
                    hint = suggest(text, column.values)
                    raise CellError(f"{quote(text)} is not one of the schema's values.{hint}")
                if spans[-1][0] > spans[-1][1]:
                    raise CellError(f"the range {quote(text)} runs backwards.")
            except CellError as error:
                problem = str(error)
                if not dots and not isinstance(column, Category) and "-" in text[1:]:
                    problem += f" A range is LOW{RANGE}HIGH."
                raise CellError(f"column {quote(name)}: {problem}") from None
        present = tuple(span for span in spans if not math.isnan(span[0]))
        return cls(name, list(columns).index(name), present, len(present) < len(spans))

    def can_hold(self, least: Floats, greatest: Floats) -> Bools:
        """Whether some value from each `least` to its `greatest` meets it."""
        met = np.isnan(least) & self.missing
        for low, high in self.spans:
            met |= (low <= greatest) & (least <= high)
        return met


def all_met(conditions: Iterable[Condition], values: Floats) -> Bools:
    met = np.ones(len(values), dtype=bool)
    for condition in conditions:
        met &= condition.can_hold(values[:, condition.at], values[:, condition.at])
    return met


def as_list(values: object) -> list[object]:
    """One value or several. None stands for a missing one."""
    if isinstance(values, str | Mapping) or not isinstance(values, Iterable):
        values = [values]
    return ["" if value is None else value for value in values]


Values = Annotated[tuple[Text, ...], pydantic.BeforeValidator(as_list), Field(min_length=1)]


@dataclass(frozen=True)
class Never:
    conditions: tuple[Condition, ...]

    @property
    def columns(self) -> list[int]:
        return [condition.at for condition in self.conditions]

    def broken(self, values: Floats) -> Bools:
        return all_met(self.conditions, values)


@dataclass(frozen=True)
class Order:
    """A missing value breaks no order."""

    columns: list[int]
    strict: bool

    def broken(self, values: Floats) -> Bools:
        first, second = values[:, self.columns].T
        return first >= second if self.strict else first > second


Check: TypeAlias = Never | Order


class Rule(Settings):
    """As the schema's file states it."""

    never: Annotated[dict[Text, Values], Field(min_length=1)] | None = None
    order: tuple[Text, ...] | None = None
    strict: bool = False

    @pydantic.model_validator(mode="after")
    def _one_kind(self) -> Self:
        if (self.never is None) == (self.order is None) or (self.never and self.strict):
            raise ValueError(
                "a rule is 'never: {COLUMN: VALUE, ...}' or 'order: [COLUMN, COLUMN]'."
            )
        return self

    @property
    def names(self) -> list[str]:
        return [*(self.never or self.order or ())]

    def check(self, columns: Mapping[str, Column], missing: Sequence[str]) -> Check:
        if self.never:
            entries = self.never.items()
            return Never(tuple(Condition.parse(*entry, columns, missing) for entry in entries))
        names = [column_named(name, columns) for name in self.names]
        if len(names) != 2 or names[0] == names[1]:
            raise CellError("an order needs two different columns, the lesser first.")
        first, second = (columns[name] for name in names)
        if type(first) is not type(second) or not isinstance(first, Number):
            raise CellError(f"{' and '.join(map(quote, names))} must both be numbers or dates.")
        return Order([list(columns).index(name) for name in names], self.strict)


def any_broken(checks: Sequence[Check], values: Floats) -> Bools:
    broken = np.zeros(len(values), dtype=bool)
    for check in checks:
        broken |= check.broken(values)
    return broken


def mend(
    values: Floats,
    checks: Sequence[Check],
    columns: Sequence[Column],
    missing: Sequence[str],
    rng: np.random.Generator,
) -> None:
    """Draw one cell of each broken rule again, from the schema alone, until the rules hold.

    It is the last resort for a model that keeps them too rarely. A row may stay broken.
    """
    for _ in range(MENDING_PASSES):
        whole = True
        for check in checks:
            rows = np.flatnonzero(check.broken(values))
            whole &= len(rows) == 0
            chosen: Ints = rng.choice(check.columns, len(rows))
            for at in np.unique(chosen):
                mine = rows[chosen == at]
                values[mine, at] = any_values(columns[at], missing, len(mine), rng)
        if whole:
            return


def any_values(
    column: Column, missing: Sequence[str], rows: int, rng: np.random.Generator
) -> Floats:
    """Uniform draws from a column. Half of a number's draws lie near zero or a bound instead."""
    if isinstance(column, Category):
        values: Floats = rng.integers(len(column.values), size=rows).astype(float)
    else:
        first, last = column.first_tick, column.last_tick
        near = np.exp(rng.uniform(-1, np.log(last - first + 1), rows)).astype(np.int64)
        near = rng.choice([first, 0, last], rows) + rng.choice([-1, 1], rows) * near
        even = rng.integers(first, last + 1, size=rows)
        values = column.from_ticks(np.where(rng.random(rows) < 0.5, even, near).clip(first, last))
        taken = np.isin(values, missing_values(column, missing))
        if taken.any() and not taken.all():
            values[taken] = rng.choice(values[~taken], taken.sum())
    return np.where(column.nullable & (rng.random(rows) < 0.1), np.nan, values)
