"""Refusing a row of totals, which is no record, and which every other row has changed."""

import re
from collections.abc import Iterable

import numpy as np

from dpgen.common.errors import InputError, quote
from dpgen.common.types import Floats
from dpgen.tables.schema import Schema
from dpgen.tables.table import Table

ROUNDING = 1e-3  # a total is often of numbers that had more decimals
# One column is enough only where so many rows add up that chance is ruled out.
MANY_TERMS, FEW_TERMS = 20, 3
_TITLE = re.compile(r"\s*((grand |sub-?)?totals?|sum|mean|average)\W*", re.IGNORECASE)


def totals_hint(cells: Iterable[str]) -> str:
    """For the message about a row that cannot be read."""
    titled = any(map(_TITLE.fullmatch, cells))
    return " If this is a row of totals, remove it instead." if titled else ""


def check_totals(table: Table, origin: str) -> None:
    totals = Totals(table.schema)
    totals.add(table.values)
    totals.check(origin)


class Totals:
    """Of a table that may come in blocks. Its numbers must not have been clamped yet."""

    def __init__(self, schema: Schema) -> None:
        columns = enumerate(schema.columns.items())
        self._amounts = {at: n for at, (n, c) in columns if c.type in ("integer", "float")}
        self._ends: dict[str, Floats] = {}
        # For each column's finite numbers other than 0: their sum and count, and the largest two.
        self._sums, self._counts = np.zeros((2, len(schema.columns)))
        self._largest = np.zeros((len(schema.columns), 2))

    def add(self, values: Floats) -> None:
        self._ends = {"last": values[-1].copy(), "first": self._ends.get("first", values[0].copy())}
        for at in self._amounts:
            cells = np.where(np.isfinite(values[:, at]), values[:, at], 0)
            self._sums[at] += cells.sum()
            self._counts[at] += np.count_nonzero(cells)
            larger = cells[np.abs(cells) > self._largest[at, 0]]
            self._largest[at] = np.partition(np.r_[self._largest[at], np.abs(larger)], -2)[-2:]

    def check(self, origin: str) -> None:
        """Of the first and last rows."""
        for word, row in self._ends.items():
            finite = ((at, name) for at, name in self._amounts.items() if np.isfinite(row[at]))
            terms = {name: self._terms(at, row[at]) for at, name in finite}
            counts = sorted(terms.values())
            if counts and (
                counts[-1] >= MANY_TERMS or (len(counts) > 2 and counts[0] >= FEW_TERMS)
            ):
                name = max(terms, key=terms.__getitem__)
                raise InputError(
                    f"{origin}: the {word} row seems to be a row of totals, as its {quote(name)} "
                    "is the sum of the other rows. Remove it; or, if it is a record, move it among "
                    "them."
                )

    def _terms(self, at: int, total: float) -> int:
        """How many other cells add up to the total; 0 if they do not, or if one is most of it."""
        # Subtotals double the sum.
        adds_up = np.isclose(self._sums[at] - total, [total, 2 * total], ROUNDING, 0).any()
        is_largest = self._largest[at, 0] < 0.75 * abs(total)
        return int(self._counts[at]) - 1 if adds_up and is_largest else 0
