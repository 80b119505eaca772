"""A table in memory: bringing its cells inside the schema, and giving it as a frame or a CSV file.

What had to be changed is told to the console alone, as it comes from the rows without noise.
"""

import logging
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain, islice
from pathlib import Path
from typing import Self, TypeAlias

import numpy as np
import pandas as pd
import pyarrow as pa

from dpgen.common.errors import quote
from dpgen.common.files import atomic, write_bytes
from dpgen.common.kernels import threaded
from dpgen.common.logs import warn_of_count
from dpgen.common.types import Bools, Floats, Ints, PathLike
from dpgen.tables.cells import UNLISTED, cell_reader
from dpgen.tables.columns import Category, Column, Date, Number
from dpgen.tables.csv_lines import lines, quoted
from dpgen.tables.dates import DAY_SECONDS
from dpgen.tables.links import Layout
from dpgen.tables.schema import UNKNOWN, Schema

log = logging.getLogger(__name__)

TableSource: TypeAlias = PathLike | pd.DataFrame

WRITE_CHUNK_ROWS = 100_000
CELL_WORK = 4  # reading or spelling a cell takes as long as so many steps of a kernel
_FORMULA = re.compile(r"\s*[=+\-@].")


@dataclass(frozen=True, repr=False)
class Table:
    """`values[row, column]` is a number, a category's position, or NaN where it is missing."""

    schema: Schema
    values: Floats
    # For a category with no declared values, the texts that its cells' positions stand for.
    spellings: Mapping[str, Sequence[str]] = field(default_factory=dict)
    persons: Ints | None = None  # of histories: a number for each row's person
    groups: Ints | None = None  # of a survey, as it is read: each row's cluster and stratum
    start: int = 0  # of a block of a longer table: the rows before it

    def __len__(self) -> int:
        return len(self.values)

    def column(self, name: str) -> Floats:
        return self.values[:, list(self.schema.columns).index(name)]

    @property
    def stands_for(self) -> Floats:
        """The number of rows that each one stands for: in a table of people, their history's."""
        return np.ones(len(self)) if self.schema.length is None else self.column(self.schema.length)

    @property
    def survey_weights(self) -> Floats:
        """All 1 if the schema names no weight. A missing weight is 0."""
        name = self.schema.weight
        return np.ones(len(self)) if name is None else np.nan_to_num(self.column(name))

    @property
    def shares(self) -> Floats:
        """The part of the whole that each row stands for."""
        weights = self.survey_weights if self.survey_weights.any() else np.ones(len(self))
        return weights / weights.sum()

    def has_same_rows(self, other: "Table") -> bool:
        return np.array_equal(self.values, other.values, equal_nan=True)

    def take(self, rows: Ints | Bools | slice) -> Self:
        persons = None if self.persons is None else self.persons[rows]
        groups = None if self.groups is None else self.groups[rows]
        return replace(self, values=self.values[rows], persons=persons, groups=groups)

    def joined(self, *others: "Table") -> Self:
        tables: list[Table] = [self, *others]
        persons = None
        if any(each.persons is not None for each in tables):
            own = [np.arange(len(t)) if t.persons is None else t.persons for t in tables]
            firsts = np.cumsum([0, *(each.max(initial=-1) + 1 for each in own)])
            persons = np.concatenate(
                [each + first for each, first in zip(own, firsts, strict=False)]
            )
        return type(self)(self.schema, np.concatenate([t.values for t in tables]), persons=persons)

    def narrowed(self, schema: Schema) -> Self:
        """The same rows under a schema that has some of these columns."""
        values = np.column_stack([self.column(name) for name in schema.columns])
        return type(self)(schema, values, persons=self.persons)

    def ids(self, start: int = 0) -> dict[str, list[str]]:
        """The written ids, where `start` rows came before. That of a history numbers people."""
        rows = range(start, start + len(self))
        people = rows if self.persons is None else self.persons.tolist()
        unit = self.schema.unit
        return {name: fresh_ids(people if name == unit else rows) for name in self.schema.ids}

    def given_ids(self, name: str) -> Sequence[str]:
        """Those that are copied from a user's file, as a public table's are."""
        return ()

    def to_frame(self, start: int = 0) -> pd.DataFrame:
        columns = self.schema.columns.items()
        typed = self.ids(start) | {
            name: _typed(self.column(name), column) for name, column in columns
        }
        return pd.DataFrame({name: typed[name] for name in self.schema.written})

    def write_csv(
        self,
        path: Path,
        header: Mapping[str, str] | None = None,
        more: Iterable[str] = (),
        later: Iterable["Table"] = (),
    ) -> None:
        """Write the schema's spellings, with an empty cell for a missing value.

        `header` has the columns to write, each with its name in the file. `more` has further cells
        for the header and for each row, already joined by commas. `later` has further rows.
        """
        header = {name: name for name in self.schema.written} if header is None else header
        columns = self.schema.columns.items()
        values = {name: column.values for name, column in columns if isinstance(column, Category)}
        for name in header:
            remedy = ", or write .xlsx with `dpgen sample`"
            _warn_of_formula(path, name, values.get(name) or self.given_ids(name), remedy)
        further, is_alone, done = iter(more), len(header) == 1, 0

        def written(cells: list[pa.Array]) -> pa.Buffer:
            added = [pa.array(islice(further, len(cells[0])), pa.large_string())] if more else []
            return lines(cells + added)

        with atomic(path) as scratch, scratch.open("wb") as file:
            file.write(written([quoted([name], is_alone) for name in header.values()]))
            for table in chain([self], later):
                for start in range(0, len(table), WRITE_CHUNK_ROWS):
                    chunk = table.take(slice(start, start + WRITE_CHUNK_ROWS))
                    file.write(written(chunk._cells(list(header), done + start)))
                done += len(table)

    def _cells(self, names: Sequence[str], start: int) -> list[pa.Array]:
        """As a CSV file has them, where `start` rows came before."""
        ids, is_alone = self.ids(start), len(names) == 1

        def cells(name: str) -> pa.Array:
            if name in ids:
                return quoted(ids[name], is_alone)
            codes, texts = _spellings(self.column(name), self.schema.columns[name])
            return quoted(texts, is_alone).cast(pa.large_string()).take(codes % len(texts))

        return threaded(cells, names, CELL_WORK * self.values.size)


def fresh_ids(rows: Iterable[int]) -> list[str]:
    return [f"SYN-{at + 1}" for at in rows]


def _typed(values: Floats, column: Column) -> pd.Series:
    if isinstance(column, Category):
        codes = np.nan_to_num(values, nan=-1).astype(int)
        return pd.Series(pd.Categorical.from_codes(codes, pd.Index(column.values)))
    if isinstance(column, Date):
        return pd.Series(np.rint(values * DAY_SECONDS).astype("datetime64[s]"))
    if column.type == "integer" and not (np.abs(values) >= 2**63).any():
        return pd.Series(values).astype("Int64" if column.nullable else "int64")
    return pd.Series(values)


def _spellings(values: Floats, column: Column) -> tuple[Ints, list[str]]:
    """Each value's place among some texts. That of a blank is −1."""
    if isinstance(column, Category):
        return np.where(np.isnan(values), -1, values).astype(int), [*column.values, ""]
    codes, distinct = pd.factorize(values)
    return codes, [*column.spelt(distinct.tolist()), ""]


def as_text(values: Floats, column: Column) -> list[str]:
    codes, texts = _spellings(values, column)
    return np.array(texts, dtype=object)[codes].tolist()


def write_frame(path: Path, frame: pd.DataFrame) -> None:
    """Write results as CSV. Their text may be a user's, so it is treated as in a table."""
    for name, cells in frame.items():
        _warn_of_formula(path, str(name), cells.unique() if cells.dtype.kind == "O" else ())
    write_bytes(path, frame.to_csv(index=False).encode())


def _warn_of_formula(path: Path, name: str, cells: Iterable[object], remedy: str = "") -> None:
    """The spelling is kept, since an escaped one would no longer match the schema."""
    texts = (cell for cell in (name, *cells) if isinstance(cell, str))
    if formula := next(filter(_FORMULA.match, texts), None):
        log.warning(
            f"{path}: a spreadsheet would run {quote(formula)} in column {quote(name)} as a "
            f"formula. Import the column as text{remedy}."
        )


def with_others(table: Table, origin: str) -> Table:
    """Give each unlisted category its column's `other`, in place."""
    for cells, (name, column) in zip(table.values.T, table.schema.columns.items(), strict=True):
        fill_others(cells, column, name, origin)
    return table


def fill_others(cells: Floats, column: Column, name: str, origin: str) -> None:
    if isinstance(column, Category) and column.other and (rest := cells == UNLISTED).any():
        what = f"value(s) of {quote(name)} are not listed, and were read as {quote(column.other)}."
        warn_of_count(log, origin, int(rest.sum()), what)
        cells[rest] = column.values.index(column.other)


def with_row_numbers(table: Table, schema: Schema) -> Table:
    """Histories under a schema that may have more `row_number()` columns, with each worked out."""
    assert table.persons is not None
    order = schema.roles().order
    rows = np.lexsort((table.column(order) if order else np.zeros(len(table)), table.persons))
    numbers = np.empty(len(table))
    numbers[rows] = Layout.of(table.persons[rows]).places + 1
    columns = [numbers if n in schema.summaries else table.column(n) for n in schema.columns]
    return replace(table, schema=schema, values=np.column_stack(columns))


def conformed(table: Table, origin: str, is_release: bool = False) -> Table:
    """Clamp the numbers and work out the formulas, in place. A row that breaks a rule is kept.

    A release's survey weights are scaled to its number of rows, so they may pass their bounds.
    """
    schema = table.schema
    for name, column in schema.columns.items():
        if name not in schema.formulas and not (is_release and name == schema.weight):
            clamp(table.column(name), column, name, origin)
    for derivation in schema.derivations():
        name, cells, computed = derivation.name, table.column(derivation.name), derivation(table)
        note_differences(cells, computed, schema.columns[name], name, origin)
        cells[:] = computed
        clamp(cells, schema.columns[name], name, origin)
    broken: dict[int, Bools] = {}
    for check in [] if table.spellings else schema.checks():
        broken[check.rule] = check.broken(table.values) | broken.get(check.rule, False)
    for rule, rows in sorted(broken.items()):
        what = f"row(s) break the schema's {schema.rule_title(rule)}."
        warn_of_count(log, origin, int(rows.sum()), what)
    return table


def note_differences(
    cells: Floats, computed: Floats, column: Column, name: str, origin: str
) -> None:
    slack = 1.5 / column.scale if isinstance(column, Number) else 0
    # A file's own value was often worked out before its inputs were rounded.
    differ = ~np.isclose(cells, computed, 0.02 * (column.type == "float"), slack, equal_nan=True)
    if differ.any() and not np.isnan(cells).all():
        what = f"value(s) of {quote(name)} differ from its formula, which is used in their place."
        warn_of_count(log, origin, int(differ.sum()), what)


def clamp(cells: Floats, column: Column, name: str, origin: str) -> None:
    """In place."""
    if (
        isinstance(column, Number)
        and (outside := (cells < column.min) | (cells > column.max)).any()
    ):
        bounds = f"{column.shown(column.min)} to {column.shown(column.max)}"
        what = f"value(s) of {quote(name)} lay outside {bounds} and were clamped."
        warn_of_count(log, origin, int(outside.sum()), what)
        np.clip(cells, column.min, column.max, out=cells)


def respell(
    cells: Floats, spellings: Sequence[str], column: Column, missing: Sequence[str]
) -> None:
    """From positions among `spellings` to those among the column's values, in place."""
    read, known = cell_reader(column, missing, None, comma_separated=True), ~np.isnan(cells)
    cells[known] = np.array([*map(read, spellings)])[cells[known].astype(int)]


def under(schema: Schema, table: Table, origin: str) -> Table:
    """The same rows, now that `schema` has the bounds and categories that theirs lacked."""
    settled = Table(schema, table.values.copy(), persons=table.persons)
    for name, spellings in table.spellings.items():
        respell(settled.column(name), spellings, schema.columns[name], schema.missing)
    for name, column in schema.columns.items():
        if isinstance(column, Category) and column.values == (UNKNOWN,):
            settled.column(name)[:] = 0
    return conformed(with_others(settled, origin), origin)
