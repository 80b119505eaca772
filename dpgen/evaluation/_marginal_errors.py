"""Total variation distance between a synthetic table's marginals and the real table's."""

import math
from itertools import combinations

import numpy as np
import pandas as pd

from dpgen._types import Floats, Ints
from dpgen.tables._coding import Bins, Coding
from dpgen.tables._schema import Category
from dpgen.tables._table import Table

MOST_MARGINALS = 2_000
DECILES = np.arange(1, 10) / 10


def marginal_errors(synthetic: Table, real: Table, most_ways: int = 3) -> pd.DataFrame:
    """A row for each set of up to three columns; for a wide table, a fixed sample of the sets."""
    names = list(real.schema.columns)
    cells = {name: decile_cells(name, synthetic, real) for name in names}
    sizes = {name: int(codes.max()) + 1 for name, codes in cells.items()}
    signed_shares = np.repeat([1 / len(synthetic), -1 / len(real)], [len(synthetic), len(real)])
    rng = np.random.default_rng(0)
    rows = []
    for ways in range(1, most_ways + 1):
        column_sets = list(combinations(names, ways))
        for at in np.sort(rng.permutation(len(column_sets))[:MOST_MARGINALS]):
            shape = [sizes[name] for name in column_sets[at]]
            joint = np.ravel_multi_index([cells[name] for name in column_sets[at]], shape)
            if math.prod(shape) > len(joint):
                joint, _ = pd.factorize(joint)
            error = np.abs(np.bincount(joint, signed_shares)).sum() / 2
            rows.append((ways, " × ".join(column_sets[at]), error))
    return pd.DataFrame(rows, columns=["ways", "columns", "error"])


def decile_cells(name: str, synthetic: Table, real: Table) -> Ints:
    """Both tables' cells. Numbers are cut at the real deciles, and missing is a cell."""
    values = np.r_[synthetic.column(name), real.column(name)]
    if isinstance(real.schema.columns[name], Category):
        cells = values
    else:
        cells = np.searchsorted(_deciles(real.column(name)), values)
    return np.where(np.isnan(values), 0, cells + 1).astype(int)


def decile_coding(real: Table) -> Coding:
    """The same cells, at the schema's decimals, as codes that have labels."""
    bins = {}
    for name, column in real.schema.columns.items():
        if not isinstance(column, Category):
            ends = np.r_[column.to_ticks(_deciles(real.column(name))), column.last_tick]
            edges = np.unique(np.r_[column.first_tick, ends + 1])
            bins[name] = Bins(edges, np.ones(len(edges) - 1), np.arange(len(edges)))
    return Coding(real.schema, bins)


def _deciles(values: Floats) -> Floats:
    known = values[~np.isnan(values)]
    return np.unique(np.quantile(known, DECILES, method="lower")) if len(known) else known
