"""The `laplace` method: every row, with noise on each number. It has no curator and no handle.

Its guarantee is pure ε for *replacing* a row, so the number of rows is public, and it spends the
whole budget in its one step.
"""

import math
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from dpgen.common.errors import OptionError, quote
from dpgen.common.types import Floats
from dpgen.privacy.curator import secret_generator
from dpgen.tables.columns import Date
from dpgen.tables.read import read_private
from dpgen.tables.schema import Number, Schema
from dpgen.tables.source import Dialect
from dpgen.tables.table import Table, TableSource

# Values snap to a grid this many times finer than the noise, so noise can reach every point.
STEPS_A_SCALE = 4096
LARGEST_SCALE = 1e100


def noise_scale(schema: Schema, epsilon: float) -> float:
    """S / ε. Replacing a row moves it by at most S, the sum of the ranges, in L1 distance."""
    scale = sum(column.max - column.min for column in _numbers(schema)) / epsilon
    if scale > LARGEST_SCALE:
        raise OptionError("epsilon", f"{epsilon:g} is too small for the noise to be written.")
    return scale


def _numbers(schema: Schema) -> list[Number]:
    if schema.unit or schema.rules or schema.formulas or schema.undeclared:
        raise OptionError(
            "method", "laplace needs declared bounds, and takes no 'unit', 'rules' or 'formula'."
        )
    numbers = []
    for name, column in schema.columns.items():
        if not isinstance(column, Number) or isinstance(column, Date) or column.nullable:
            raise OptionError(
                "method", f"laplace needs numbers that are never missing, unlike {quote(name)}."
            )
        numbers.append(column)
    return numbers


def perturbed_rows(
    source: TableSource,
    schema: Schema,
    dialect: Dialect,
    epsilon: float,
    insecure_noise_seed: int | None,
) -> Callable[[], Table]:
    """Check and read the rows. The result draws the noise, once the cost is on record."""
    secret, scale = secret_generator(insecure_noise_seed), noise_scale(schema, epsilon)
    table, _ = read_private(source, schema, dialect)
    return cache(lambda: _perturbed(table, scale, secret))


def _perturbed(table: Table, scale: float, secret: np.random.Generator) -> Table:
    """The rows, shuffled and noised. They are not clamped to the schema's bounds."""
    schema, columns = table.schema, []
    for values, column in zip(table.values.T, _numbers(schema), strict=True):
        scale_in_ticks = scale * 10.0**column.places
        step = max(1.0, scale_in_ticks // STEPS_A_SCALE)
        # Counting whole steps from the lower bound can only narrow the column's range.
        steps = (column.to_ticks(values) - column.first_tick) // step
        noisy = steps + np.rint(_standard_laplace(len(steps), secret) * (scale_in_ticks / step))
        columns.append(column.from_ticks(column.first_tick + noisy * step + (step - 1) // 2))
    return Table(schema, secret.permutation(np.column_stack(columns)))


def _standard_laplace(size: int, secret: np.random.Generator) -> Floats:
    """Coin tosses give the whole part, as one uniform draw would cut off the tail and add a δ."""
    wholes, going = np.zeros(size), np.arange(size)
    while len(going := going[secret.random(len(going)) < math.exp(-1)]):
        wholes[going] += 1
    fractions = -np.log1p(secret.random(size) * math.expm1(-1))
    return secret.choice([-1, 1], size) * (wholes + fractions)


def rows_statement(epsilon: float, insecure_noise_seed: int | None) -> dict[str, Any]:
    """The content of privacy.json."""
    return {
        "private": insecure_noise_seed is None,
        "epsilon": epsilon,
        "delta": 0.0,
        "order": None,
        "neighbours": "replace one row",
        "spends": [{"stage": "rows", "count": 1, "mechanism": "laplace", "epsilon": epsilon}],
    }
