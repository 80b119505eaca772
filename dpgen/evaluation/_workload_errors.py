"""Errors on a stated workload, as shares of the rows."""

import numpy as np
import pandas as pd

from dpgen._types import Ints
from dpgen.evaluation._marginal_errors import decile_cells
from dpgen.queries._stated_workload import Workload
from dpgen.tables._coding import Coding
from dpgen.tables._marginal import CodedRows
from dpgen.tables._table import Table


def workload_errors(
    synthetic: Table, real: Table, workload: Workload, coding: Coding | None
) -> dict[str, float]:
    """Over all cells of a listed workload: on a run's own bins, or else on the real deciles."""
    if coding is None:
        cells = (decile_cells(name, synthetic, real) for name in real.schema.columns)
        codes: Ints = np.column_stack([np.unique(each, return_inverse=True)[1] for each in cells])
        sizes = tuple(codes.max(axis=0) + 1)
    else:
        codes, sizes = coding.encode(synthetic.joined(real)), coding.sizes
    rows = CodedRows(codes)
    signed_shares = np.repeat([1 / len(synthetic), -1 / len(real)], [len(synthetic), len(real)])
    marginals = workload.marginals(real.schema, sizes)
    largest = total = 0.0
    for marginal in marginals:
        filled, _ = pd.factorize(rows.cells(marginal))
        errors = np.abs(np.bincount(filled, signed_shares))
        largest, total = max(largest, errors.max()), total + errors.sum()
    mean = total / sum(marginal.size for marginal in marginals)
    return {"workload_max_error": float(largest), "workload_mean_error": float(mean)}
