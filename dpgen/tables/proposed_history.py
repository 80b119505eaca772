"""For a draft: whether rows share a person, what orders them, and what stays the same."""

import re
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from dpgen.common.types import Floats, Ints
from dpgen.tables.columns import Date, DateTime, Number
from dpgen.tables.read import NOBODY
from dpgen.tables.table import Table

LEAST_PEOPLE, LEAST_MEAN_ROWS, MOST_MEAN_ROWS = 20, 1.2, 1_000
MOST_EXCEPTIONS = 0.02  # of the steps from row to row, for an order
MOST_VARYING = 0.005  # of the people with several rows, for a constant
LEAST_CHANCE_TIES = 20
DAYS_A_YEAR = 365.25


def find_people(table: Table, ids: Mapping[str, Ints]) -> tuple[str, Ints] | None:
    """The column that names a person, and each row's. Of several ids, the one with most values.

    An id must repeat, and have an order or a constant within it. A column that was not taken for
    an id needs both, and each value's rows must stand together in that order.
    """
    found = {name: persons for name, persons in ids.items() if _repeats(persons)}
    found = {name: each for name, each in found.items() if proposed_history(table, each, ())}
    for name, column in table.schema.columns.items() if not found else ():
        if column.type in ("integer", "category") and not column.nullable:
            persons = np.unique(table.column(name), return_inverse=True)[1]
            if _repeats(persons) and np.count_nonzero(np.diff(persons)) == persons.max():
                steps, others = _Steps(table, persons), table.schema.columns.keys() - {name}
                if any(map(steps.rises, others)) and any(map(steps.is_constant, others)):
                    found[name] = persons
    return max(found.items(), key=lambda item: item[1].max(), default=None)


def _repeats(persons: Ints) -> bool:
    people = int(persons.max()) + 1
    enough = people >= LEAST_PEOPLE and LEAST_MEAN_ROWS <= len(persons) / people <= MOST_MEAN_ROWS
    return enough and NOBODY not in persons


def proposed_history(table: Table, persons: Ints, computed: Collection[str]) -> dict[str, Any]:
    """Without `most_rows`, whose true value would be one person's fact."""
    steps = _Steps(table, persons)
    columns = {name: c for name, c in table.schema.columns.items() if name not in computed}
    constants = [name for name in columns if steps.is_constant(name)]
    numbers = {n: c for n, c in columns.items() if isinstance(c, Number) and n not in constants}
    orders = [name for name, c in numbers.items() if not c.nullable and steps.could_order(name)]
    if not orders:
        return {"constant": constants} if constants else {}

    def rank(name: str) -> tuple[bool, int]:
        """A date before a number, and a year before an age."""
        is_date = isinstance(numbers[name], Date)
        return not is_date, 0 if is_date else len(np.unique(table.column(name)))

    order = min(orders, key=rank)
    years, suffix = table.column(order), ""
    if isinstance(numbers[order], Date):
        years, suffix = years / DAYS_A_YEAR, f" / {DAYS_A_YEAR}"
    for name, column in numbers.items():
        if name != order and not isinstance(column, Date | DateTime):
            # Against a date, an age in whole years is out by up to one.
            slack = 1 / column.scale if suffix else 0.5 / column.scale
            if steps.hardly_varies(table.column(name) - years, slack) and steps.span(years) > slack:
                constants.append(f"{_spelt(name)} - {_spelt(order)}{suffix}")
    return {"order": order} | ({"constant": constants} if constants else {})


def _spelt(name: str) -> str:
    return name if re.fullmatch(r"[^\W\d]\w*", name) else f"`{name}`"


class _Steps:
    """Each person's rows, in the order of the file."""

    def __init__(self, table: Table, persons: Ints) -> None:
        self._table, self._rows = table, np.argsort(persons, kind="stable")
        self._persons = persons[self._rows]
        self._within = np.diff(self._persons) == 0
        _, self._starts, self._lengths = np.unique(
            self._persons, return_index=True, return_counts=True
        )

    def _ranges(self, values: Floats) -> Floats:
        """For each person with several rows. A blank is far from any value."""
        values = np.nan_to_num(values[self._rows], nan=-1e18)
        most, least = (each.reduceat(values, self._starts) for each in (np.maximum, np.minimum))
        return (most - least)[self._lengths > 1]

    def span(self, values: Floats) -> float:
        return float(np.median(self._ranges(values)))

    def hardly_varies(self, values: Floats, slack: float) -> bool:
        return bool(np.mean(self._ranges(values) > slack) <= MOST_VARYING)

    def is_constant(self, name: str) -> bool:
        """A value that nearly everyone has would pass by chance."""
        values = np.nan_to_num(self._table.column(name), nan=-np.inf)
        commonest = np.unique(values, return_counts=True)[1].max() / len(values)
        return commonest < 1 - 4 * MOST_VARYING and self.hardly_varies(self._table.column(name), 0)

    def rises(self, name: str) -> bool:
        changes = np.diff(self._table.column(name)[self._rows])[self._within]
        return bool(np.mean(changes > 0) >= 1 - MOST_EXCEPTIONS)

    def could_order(self, name: str) -> bool:
        """It seldom ties within a person, and that is no accident of its having many values."""
        values = self._table.column(name)[self._rows]
        ordered = values[np.lexsort((values, self._persons))]
        ties = np.count_nonzero((np.diff(ordered) == 0) & self._within)
        if isinstance(self._table.schema.columns[name], Date):
            return bool(ties <= 10 * MOST_EXCEPTIONS * self._within.sum())
        alike = np.square(np.unique(values, return_counts=True)[1] / len(values)).sum()
        by_chance = alike * (self._lengths * (self._lengths - 1)).sum() / 2
        return self.rises(name) or (by_chance >= LEAST_CHANCE_TIES and ties <= 0.05 * by_chance)
