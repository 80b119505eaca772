"""A table as numbers for predicting its target."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from dpgen.common.errors import InputError, quote
from dpgen.common.types import Bools, Floats
from dpgen.tables.expressions import Rows
from dpgen.tables.schema import Category, Schema
from dpgen.tables.table import Table

log = logging.getLogger(__name__)

MAX_TERMS = 1_000
WIDE_CATEGORY = 200


@dataclass(frozen=True)
class Predictor:
    """A numeric column, or the indicator of one category or of a missing value."""

    name: str
    column: str
    category: int | None = None
    missing: bool = False

    @property
    def numeric(self) -> bool:
        return self.category is None and not self.missing

    def of(self, table: Rows) -> Floats:
        values = table.column(self.column)
        if self.numeric:
            return values
        return (np.isnan(values) if self.missing else values == self.category).astype(float)


def wide_categories(schema: Schema) -> list[str]:
    wide = [
        name
        for name, column in schema.columns.items()
        if isinstance(column, Category) and len(column.values) > WIDE_CATEGORY
        if name != schema.target
    ]
    return wide if len(wide) < len(schema.columns) else []


def without_wide_categories(schema: Schema) -> Schema:
    """For a model whose predictors nobody chose: so many terms would swamp it."""
    if not (wide := wide_categories(schema)):
        return schema
    log.warning(
        f"The models leave out {', '.join(map(quote, wide))}, with over {WIDE_CATEGORY} categories."
    )
    return schema.only(set(schema.columns) - set(wide))


def predictors_of(schema: Schema) -> list[str]:
    return [name for name in schema.columns if name not in (schema.target, schema.weight)]


def terms_of(schema: Schema) -> list[Predictor]:
    """Every predictor. A category's first value is its reference, and has no term."""
    terms = []
    for name in predictors_of(schema):
        if isinstance(column := schema.columns[name], Category):
            values = list(enumerate(column.values))[1:]
            terms += [Predictor(f"{name}={value}", name, category=at) for at, value in values]
        else:
            terms.append(Predictor(name, name))
        if column.nullable:
            terms.append(Predictor(f"{name}=(missing)", name, missing=True))
    if len(terms) > MAX_TERMS:
        raise InputError(
            f"the schema gives {len(terms):,} predictors, and the limit is {MAX_TERMS:,}. Leave "
            "out columns with many categories."
        )
    return terms


@dataclass(frozen=True)
class Features:
    """Centred terms, with numbers scaled to sd 1. A missing number takes the mean."""

    terms: list[Predictor]
    centres: Floats
    scales: Floats

    @classmethod
    def scaled_to(cls, tables: Sequence[Table]) -> Self:
        terms = terms_of(tables[0].schema)
        centres, scales = np.zeros(len(terms)), np.ones(len(terms))
        for at, term in enumerate(terms):
            values = np.concatenate([term.of(table) for table in tables])
            values = values[~np.isnan(values)]
            if len(values):
                centres[at] = values.mean()
                if term.numeric:
                    scales[at] = values.std() if np.ptp(values) else max(abs(values[0]), 1)
        return cls(terms, centres, scales)

    @property
    def width(self) -> int:
        return 1 + len(self.terms)

    def matrix(self, table: Table) -> Floats:
        """A column of ones, and then the terms."""
        matrix = np.ones((len(table), self.width), order="F")
        for at, term in enumerate(self.terms):
            own = (term.of(table) - self.centres[at]) / self.scales[at]
            matrix[:, 1 + at] = np.nan_to_num(own) if term.numeric else own
        return matrix

    def unscaled(self, coefficients: Floats) -> Floats:
        """Coefficients of `matrix`, one set to a row, on the columns' own scale."""
        slopes = coefficients[:, 1:] / self.scales
        return np.column_stack([coefficients[:, 0] - slopes @ self.centres, slopes])


def labels(table: Table) -> Bools:
    target, positive = table.schema.outcome()
    column = table.schema.columns[target]
    assert isinstance(column, Category)
    return table.column(target) == column.values.index(positive)


def with_outcome(table: Table, role: str) -> Table:
    """The rows whose target is known, or all of them if the schema names none."""
    if (target := table.schema.target) is None:
        return table
    known = ~np.isnan(table.column(target))
    if not known.any():
        raise InputError(f"no {role} row has a value for the target {quote(target)}.")
    if not known.all():
        log.warning(f"{np.sum(~known):,} {role} row(s) lack {quote(target)} and were left out.")
    return table.take(known)
