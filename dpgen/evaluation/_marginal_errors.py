"""Total variation distance between a synthetic table's marginals and the real table's."""

import math
from itertools import combinations

import numpy as np
import pandas as pd

from dpgen._types import Ints
from dpgen.tables._schema import Category
from dpgen.tables._table import Table

MOST_MARGINALS = 2_000
DECILES = np.arange(1, 10) / 10


def marginal_errors(synthetic: Table, real: Table) -> pd.DataFrame:
    """A row for each set of up to three columns; for a wide table, a fixed sample of the sets."""
    names = list(real.schema.columns)
    cells = {name: decile_cells(name, synthetic, real) for name in names}
    sizes = {name: int(codes.max()) + 1 for name, codes in cells.items()}
    signed_shares = np.repeat([1 / len(synthetic), -1 / len(real)], [len(synthetic), len(real)])
    rng = np.random.default_rng(0)
    rows = []
    for ways in (1, 2, 3):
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
    known = real.column(name)[~np.isnan(real.column(name))]
    if isinstance(real.schema.columns[name], Category):
        cells = values
    else:
        cuts = np.quantile(known, DECILES, method="lower") if len(known) else known
        cells = np.searchsorted(np.unique(cuts), values)
    return np.where(np.isnan(values), 0, cells + 1).astype(int)
