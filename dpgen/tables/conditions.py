"""A condition on a column: some values, ranges such as `40..60`, or a missing value."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np

from dpgen.common.errors import quote, suggest
from dpgen.common.types import Bools, Floats
from dpgen.tables.cells import UNLISTED, CellError, cell_reader
from dpgen.tables.columns import Category, Column, fold

RANGE = ".."


def column_named(name: str, columns: Mapping[str, Column]) -> str:
    """The schema's spelling of a modelled column's name."""
    for known in columns:
        if fold(known) == fold(name):
            return known
    raise CellError(f"{quote(name)} is not a modelled column.{suggest(name, columns)}")


@dataclass(frozen=True)
class Condition:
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
