"""The descriptive statistics of a paper, real beside synthetic: Table 1 and correlations.

They use the values themselves, so they show errors that counts in bins cannot.
"""

import math
from collections.abc import Iterator

import numpy as np
import pandas as pd

from dpgen.common.types import Floats
from dpgen.tables.schema import Category, Number
from dpgen.tables.table import Table

QUANTILES = {"p1": 0.01, "p25": 0.25, "median": 0.5, "p75": 0.75, "p99": 0.99}
TABLE_ONE_COLUMNS = ["column", "statistic", "value", "real", "synthetic", "marked"]

# Past these a discrepancy is marked. The first is the usual limit on a standardised difference.
MOST_DIFFERENCE, MOST_QUANTILE_DIFFERENCE, MOST_SD_RATIO = 0.1, 0.25, 1.25
MOST_PROPORTION_RATIO, LEAST_ROWS_APART = 2, 10

MOST_CORRELATED = 60


def table_one(synthetic: Table, real: Table) -> pd.DataFrame:
    """A line for each statistic. A proportion is of all rows, and the rest skip missing values."""
    lines: list[tuple[object, ...]] = []
    for name, column in real.schema.columns.items():
        both = real.column(name), synthetic.column(name)
        known = [cells[~np.isnan(cells)] for cells in both]
        proportions: list[tuple[str, str | None, float, float]] = []
        if isinstance(column, Category):
            true, made = (
                np.bincount(codes.astype(int), minlength=len(column.values)) / len(cells)
                for codes, cells in zip(known, both, strict=True)
            )
            proportions += [("proportion", *x) for x in zip(column.values, true, made, strict=True)]
        else:
            lines += [(name, statistic, None, *x) for statistic, *x in _compared_numbers(*known)]
        if column.nullable:
            proportions.append(
                ("missing", None, np.isnan(both[0]).mean(), np.isnan(both[1]).mean())
            )
        lines += [(name, *line, _proportions_differ(*line[2:], len(real))) for line in proportions]
    return pd.DataFrame(lines, columns=TABLE_ONE_COLUMNS)


def _summary(numbers: Floats) -> dict[str, float]:
    if not len(numbers):
        return dict.fromkeys(["mean", "sd", *QUANTILES], math.nan)
    quantiles = np.quantile(numbers, list(QUANTILES.values()))
    centred = numbers - numbers[0]  # so that rounding gives a constant column no spread
    sd = centred.std(ddof=1) if len(numbers) > 1 else 0.0
    moments = {"mean": numbers[0] + centred.mean(), "sd": sd}
    return moments | dict(zip(QUANTILES, quantiles, strict=True))


def _compared_numbers(real: Floats, synthetic: Floats) -> Iterator[tuple[str, float, float, bool]]:
    true, made = _summary(real), _summary(synthetic)
    # A long tail makes the sd so large that a mean could be off many times over within it.
    scale = min(true["sd"], np.abs(real).mean()) if len(real) else math.nan
    for statistic, value in true.items():
        other = made[statistic]
        if statistic == "sd":
            marked = max(value, other) > MOST_SD_RATIO * min(value, other)
        elif statistic == "mean":
            marked = abs(other - value) > MOST_DIFFERENCE * scale
        else:
            reach = max(scale, abs(value - true["median"]))
            marked = abs(other - value) > MOST_QUANTILE_DIFFERENCE * reach
        yield statistic, value, other, bool(marked) or math.isnan(value) != math.isnan(other)


def _proportions_differ(real: float, synthetic: float, rows: int) -> bool:
    low, high = sorted((real, synthetic))
    pooled_sd = math.sqrt((low * (1 - low) + high * (1 - high)) / 2)
    manyfold = high > MOST_PROPORTION_RATIO * low and (high - low) * rows >= LEAST_ROWS_APART
    return bool(high - low > MOST_DIFFERENCE * pooled_sd or manyfold)


def correlations(synthetic: Table, real: Table) -> pd.DataFrame:
    """A line for each pair of numbers or two-valued categories, on the rows that have both.

    Spearman's ranks are taken once, among all of a column's known values.
    """
    columns = real.schema.columns.items()
    usable = [name for name, c in columns if isinstance(c, Number) or len(c.values) == 2]
    names = np.array(usable[:MOST_CORRELATED], dtype=object)
    first, second = np.triu_indices(len(names), 1)
    found = pd.DataFrame({"first": names[first], "second": names[second]})
    for role, table in {"real": real, "synthetic": synthetic}.items():
        values = pd.DataFrame({name: table.column(name) for name in names})
        for method, scores in {"pearson": values, "spearman": values.rank()}.items():
            found[f"{role}_{method}"] = scores.corr().to_numpy()[first, second]
    return found
