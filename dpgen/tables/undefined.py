"""Rows in which a formula has all its inputs and still no value, such as log(0)."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from dpgen.common.errors import InputError, quote
from dpgen.common.types import Bools
from dpgen.tables.expressions import Variable
from dpgen.tables.strays import most_strays
from dpgen.tables.table import Table

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Undefined:
    rows: Bools
    cause: str  # in the first of them
    start: int  # the rows before these

    def __str__(self) -> str:
        row = self.start + self.rows.argmax() + 1
        first = f"The first is row {row:,} of the table, where {self.cause}"
        return f"is undefined in {self.rows.sum():,} row(s). {first}"

    def are_strays(self, table: Table) -> bool:
        most = most_strays(len(table), bool(table.schema.unit))
        return bool(table.schema.allow_strays and self.rows.sum() <= most)


def undefined(
    variables: Sequence[Variable], table: Table, among: Bools | bool = True
) -> Undefined | None:
    """The rows that have every column of these variables, and yet lack one of their values."""
    columns = frozenset[str]().union(*(each.columns for each in variables))
    complete = among & ~np.any([np.isnan(table.column(name)) for name in columns], axis=0)
    rows = complete & np.any([np.isnan(each.values(table)) for each in variables], axis=0)
    if not rows.any():
        return None
    return Undefined(
        rows, next(_causes(variables, table.take(np.flatnonzero(rows)[:1]))), table.start
    )


def _causes(variables: Sequence[Variable], row: Table) -> Iterator[str]:
    """Innermost first."""
    for variable in variables:
        if np.isnan(variable.values(row)[0]):
            yield from _causes(variable.parts, row)
            given = [float(part.values(row)[0]) for part in variable.parts]
            yield f"{quote(variable.name)} {_fault(variable.function, given)}"


def _fault(function: object, given: Sequence[float]) -> str:
    if function in (np.log, np.log2, np.log10, np.log1p):
        return "takes the logarithm of zero or less"
    if (function is np.divide and given[1] == 0) or (function is np.power and given[0] == 0):
        return "divides by zero"
    if function is np.sqrt or (function is np.power and given[0] < 0 and given[1] % 1):
        return "takes a root of a negative number"
    return "is too large for a computer to hold"


def check_formulas(table: Table, origin: str) -> None:
    """A release could hold no row like one whose computed cell is blank and may not be."""
    for derivation in table.schema.derivations():
        if found := undefined([derivation.variable], table):
            said = f"{origin}: the formula of {quote(derivation.name)} {found}."
            if derivation.column.nullable:
                log.warning(f"{said} The column is blank in such rows.")
            elif found.are_strays(table):
                log.warning(f"{said} They are strays, and the release has no row like them.")
            else:
                raise InputError(
                    f"{said} Change the formula, or give its column 'nullable: true' to leave it "
                    "blank in such rows."
                )
