"""Reading the rows that a keeper gives as public. They may lack columns, and may have weights."""

import hashlib
from dataclasses import dataclass, replace
from typing import Self, cast

import numpy as np
import pyarrow as pa

from dpgen.common.errors import InputError, OptionError, quote
from dpgen.common.types import Floats
from dpgen.tables.cells import ColumnReader
from dpgen.tables.columns import Number
from dpgen.tables.linked import Linked
from dpgen.tables.linked_read import read_linked
from dpgen.tables.read import persons_of, read_partly
from dpgen.tables.schema import Schema, fold
from dpgen.tables.source import Dialect
from dpgen.tables.stores import LinkedSource
from dpgen.tables.table import Table, TableSource, conformed

ROLE = "public"
ANY_WEIGHT = {"type": "float", "min": -1e9, "max": 1e9, "decimals": 5}


@dataclass(frozen=True)
class PublicSample:
    """A column that the file lacks is blank in every row."""

    units: Table | Linked
    weights: Floats | None = None  # of the rows of a table

    @classmethod
    def of(cls, table: Table | None) -> Self | None:
        return None if table is None else cls(table)

    @property
    def digest(self) -> str:
        units = self.units
        cells = [*units.cells.values()] if isinstance(units, Linked) else [units.values]
        arrays = cells if self.weights is None else [*cells, self.weights]
        return hashlib.sha256(np.concatenate(arrays, axis=None).data).hexdigest()


def read_public(
    source: TableSource | LinkedSource, schema: Schema, dialect: Dialect, weight: str | None
) -> PublicSample:
    """`weight` names a column of the public table that is none of the schema's."""
    if weight is not None and not schema.is_one_table:
        raise OptionError(
            "public_weight", "is for one table, and not for a history or linked ones."
        )
    if weight is not None and fold(weight) in map(fold, schema.columns):
        problem = (
            "is a column of the schema. The private rows have it too, so leave this option out."
        )
        raise OptionError("public_weight", f"{quote(weight)} {problem}")
    if schema.is_linked:
        return PublicSample(read_linked(cast(LinkedSource, source), schema, dialect, ROLE))
    texts = [schema.unit] if schema.history and schema.unit else [weight] if weight else []
    listing = replace(schema, unused=(*schema.unused, *texts))
    table, origin, read = read_partly(cast(TableSource, source), listing, dialect, ROLE, texts)
    # A rule on a column that is lacking would seem broken in every row.
    ruled = replace(schema, rules=()) if np.isnan(table.values).all(axis=0).any() else schema
    table = replace(conformed(replace(table, schema=ruled), origin), schema=schema)
    if schema.history:
        return PublicSample(
            Linked.of_history(replace(table, persons=persons_of(read, schema, origin)))
        )
    return PublicSample(table, _weights(read[weight], dialect, origin) if weight else None)


def _weights(texts: pa.Array, dialect: Dialect, origin: str) -> Floats:
    weights = ColumnReader(Number.parse(ANY_WEIGHT, ""), (), dialect.decimal, True).values(texts)
    if (wrong := ~(np.isfinite(weights) & (weights >= 0))).any() or not weights.any():
        raise InputError(
            f"{origin}: every public weight should be a number of 0 or more, and not all 0. "
            f"That of row {wrong.argmax() + 1:,} is {quote(texts[int(wrong.argmax())].as_py())}."
        )
    return weights
