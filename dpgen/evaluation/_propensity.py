"""The pMSE ratio (Snoke et al. 2018): how well a tree tells synthetic rows from real ones."""

import numpy as np
from sklearn.tree import DecisionTreeClassifier

from dpgen._types import Bools, Floats
from dpgen.tables._table import Table

LEAVES, LEAST_LEAF_ROWS = 64, 20
SHUFFLES = 8
MOST_ROWS, MOST_CELLS = 20_000, 1_000_000  # of each table


def pmse_ratio(synthetic: Table, real: Table) -> float:
    """The propensities' mean squared error, over its mean under shuffled labels. 1 is ideal."""
    rng = np.random.default_rng(0)
    most = min(MOST_ROWS, MOST_CELLS // len(real.schema.columns))
    parts = [table.values[rng.permutation(len(table))[:most]] for table in (synthetic, real)]
    rows = np.concatenate(parts)
    made = np.arange(len(rows)) < len(parts[0])
    by_chance = np.mean([_pmse(rows, rng.permutation(made)) for _ in range(SHUFFLES)])
    return float(_pmse(rows, made) / by_chance) if by_chance > 1e-12 else np.nan


def _pmse(rows: Floats, made: Bools) -> float:
    tree = DecisionTreeClassifier(
        max_leaf_nodes=LEAVES, min_samples_leaf=LEAST_LEAF_ROWS, random_state=0
    )
    return float(np.square(tree.fit(rows, made).predict_proba(rows)[:, 1] - made.mean()).mean())
