"""Bringing each cell inside its column. What was changed is told to the console alone."""

import logging

import numpy as np

from dpgen.common.errors import quote
from dpgen.tables.cells import UNLISTED, cell_reader
from dpgen.tables.schema import Category, Number, Schema
from dpgen.tables.table import Table

log = logging.getLogger(__name__)


def with_others(table: Table, origin: str) -> Table:
    """Give each unlisted category its column's `other`, in place."""
    for cells, (name, column) in zip(table.values.T, table.schema.columns.items(), strict=True):
        if isinstance(column, Category) and column.other and (rest := cells == UNLISTED).any():
            log.warning(
                f"{origin}: {rest.sum():,} value(s) of {quote(name)} are not listed, and were "
                f"read as {quote(column.other)}."
            )
            cells[rest] = column.values.index(column.other)
    return table


def conformed(table: Table, origin: str) -> Table:
    """Clamp the numbers, in place. A row that breaks a rule is kept."""
    for cells, (name, column) in zip(table.values.T, table.schema.columns.items(), strict=True):
        if isinstance(column, Number):
            outside = np.count_nonzero((cells < column.min) | (cells > column.max))
            if outside:
                log.warning(
                    f"{origin}: {outside:,} value(s) of {quote(name)} lay outside "
                    f"{column.shown(column.min)} to {column.shown(column.max)} and were clamped."
                )
                np.clip(cells, column.min, column.max, out=cells)
    for at, check in enumerate([] if table.spellings else table.schema.checks(), start=1):
        if broken := check.broken(table.values).sum():
            log.warning(f"{origin}: {broken:,} row(s) break the schema's rule {at}.")
    return table


def under(schema: Schema, table: Table, origin: str) -> Table:
    """The same rows, now that `schema` has the bounds and categories that theirs lacked."""
    settled = Table(schema, table.values.copy())
    for name, spellings in table.spellings.items():
        read = cell_reader(schema.columns[name], schema.missing, None, comma_separated=True)
        cells = settled.column(name)
        known = ~np.isnan(cells)
        cells[known] = np.array([*map(read, spellings)])[cells[known].astype(int)]
    return conformed(with_others(settled, origin), origin)
