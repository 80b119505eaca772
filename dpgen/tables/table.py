"""A table in memory, and the DataFrames and CSV files made from it."""

import csv
import logging
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Self, TypeAlias

import numpy as np
import pandas as pd

from dpgen.common.errors import quote
from dpgen.common.files import atomic
from dpgen.common.types import Bools, Floats, Ints, PathLike
from dpgen.tables.columns import Category, Column, Date
from dpgen.tables.schema import Schema

log = logging.getLogger(__name__)

TableSource: TypeAlias = PathLike | pd.DataFrame

WRITE_CHUNK_ROWS = 50_000
_FORMULA = re.compile(r"\s*[=+\-@].")


@dataclass(frozen=True, repr=False)
class Table:
    """`values[row, column]` is a number, a category's position, or NaN where it is missing."""

    schema: Schema
    values: Floats
    # For a category with no declared values, the texts that its cells' positions stand for.
    spellings: Mapping[str, Sequence[str]] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.values)

    def column(self, name: str) -> Floats:
        return self.values[:, list(self.schema.columns).index(name)]

    def take(self, rows: Ints | Bools | slice) -> Self:
        return replace(self, values=self.values[rows])

    def joined(self, *others: "Table") -> Self:
        parts = [self.values, *(other.values for other in others)]
        return type(self)(self.schema, np.concatenate(parts))

    def narrowed(self, schema: Schema) -> Self:
        """The same rows under a schema that has some of these columns."""
        return type(self)(schema, np.column_stack([self.column(name) for name in schema.columns]))

    def to_frame(self) -> pd.DataFrame:
        ids = synthetic_ids(0, len(self) if self.schema.ids else 0)
        columns = self.schema.columns.items()
        typed = {name: _typed(self.column(name), column) for name, column in columns}
        return pd.DataFrame({name: typed.get(name, ids) for name in self.schema.written})

    def write_csv(self, path: Path) -> None:
        """Write the schema's spellings, with an empty cell for a missing value."""
        _warn_of_formulas(self.schema, path)
        columns = self.schema.columns.items()
        with atomic(path) as scratch, scratch.open("w", encoding="utf-8", newline="") as file:
            writer = csv.writer(file, lineterminator="\n")
            writer.writerow(self.schema.written)
            for start in range(0, len(self), WRITE_CHUNK_ROWS):
                chunk = self.take(slice(start, start + WRITE_CHUNK_ROWS))
                ids = synthetic_ids(start, len(chunk) if self.schema.ids else 0)
                spelt = {name: as_text(chunk.column(name), column) for name, column in columns}
                texts = (spelt.get(name, ids) for name in self.schema.written)
                writer.writerows(zip(*texts, strict=True))


def synthetic_ids(start: int, rows: int) -> list[str]:
    return [f"SYN-{number}" for number in range(start + 1, start + rows + 1)]


def _typed(values: Floats, column: Column) -> pd.Series:
    if isinstance(column, Category):
        codes = np.nan_to_num(values, nan=-1).astype(int)
        return pd.Series(pd.Categorical.from_codes(codes, pd.Index(column.values)))
    if isinstance(column, Date):
        return pd.Series(values.astype("datetime64[D]").astype("datetime64[s]"))
    if column.type == "integer" and not (np.abs(values) >= 2**63).any():
        return pd.Series(values).astype("Int64" if column.nullable else "int64")
    return pd.Series(values)


def as_text(values: Floats, column: Column) -> list[str]:
    codes, distinct = pd.factorize(values)
    if isinstance(column, Category):
        texts = [column.values[int(value)] for value in distinct]
    else:
        texts = column.spelt(distinct)
    return np.array([*texts, ""], dtype=object)[codes].tolist()


def _warn_of_formulas(schema: Schema, path: Path) -> None:
    for name in schema.written:
        column = schema.columns.get(name)
        texts = [name, *(column.values if isinstance(column, Category) else ())]
        if formula := next(filter(_FORMULA.match, texts), None):
            log.warning(
                f"{path}: a spreadsheet would run {quote(formula)} in column {quote(name)} as a "
                "formula. Import the column as text, or write .xlsx with `dpgen sample`."
            )
