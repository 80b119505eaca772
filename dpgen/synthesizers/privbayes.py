"""PrivBayes (Zhang et al. 2017): a private Bayesian network, and noisy conditional tables."""

import numpy as np

from dpgen.common.progress import Report
from dpgen.common.types import Floats, Ints
from dpgen.estimation.reweighting import nearest_shares
from dpgen.marginals.marginal import Axis, CodedRows, Marginal
from dpgen.marginals.signal import signal
from dpgen.marginals.workload import some_sets
from dpgen.privacy.handle import PrivateCodes
from dpgen.privacy.ledger import Allowance
from dpgen.synthesizers.columns import Columns
from dpgen.tables.coding import CODE

STRUCTURE_SHARE = 0.3
USEFULNESS = 4.0  # a table's mean count, in sds of its noise
MOST_PARENTS = 3
MOST_CELLS = 100_000
FAMILIES_A_STEP = 600


def privbayes(
    columns: Columns,
    private: PrivateCodes,
    allowance: Allowance,
    rows: int,
    rng: np.random.Generator,
    report: Report,
) -> Ints:
    axes = [measured.marginal.axes[0] for measured in columns.one_way]
    steps = max(1, len(axes) - 1)
    choosing = allowance.part(STRUCTURE_SHARE / steps)
    measuring = allowance.part((1 - STRUCTURE_SHARE) / steps)
    most_cells = min(MOST_CELLS, signal(columns.noisy_rows, measuring.rho) / USEFULNESS)

    drawn = CodedRows(np.zeros((rows, len(axes)), dtype=CODE, order="F"))
    placed = [axes.pop(rng.integers(len(axes)))]
    first = columns.shares[placed[0].column]
    drawn.set_column(placed[0].column, rng.choice(len(first), rows, p=first))
    while axes:
        families = _families(placed, axes, most_cells, rng)
        family = families[private.select_family(families, choosing)]
        *parents, child = family.axes
        noisy = private.measure(family, measuring).counts / columns.noisy_rows
        # The one-way shares stand in where noise has emptied a setting of the parents.
        table = nearest_shares(noisy).reshape(-1, child.size) + 1e-9 * columns.shares[child.column]
        drawn.set_column(child.column, _draw(table, drawn.cells(Marginal(tuple(parents))), rng))
        placed.append(axes.pop(axes.index(child)))
        report(len(placed) - 1, steps)
    return drawn.codes


def _families(
    placed: list[Axis], waiting: list[Axis], most_cells: float, rng: np.random.Generator
) -> list[Marginal]:
    """Parents, and then a child. A child can always go without parents."""
    most = max(1, FAMILIES_A_STEP // (len(waiting) * MOST_PARENTS))
    families = [
        Marginal((*(placed[at] for at in parents), child))
        for child in waiting
        for ways in range(min(MOST_PARENTS, len(placed)) + 1)
        for parents in some_sets(range(len(placed)), ways, max(most, len(placed)), rng)
    ]
    return [family for family in families if family.size <= most_cells or len(family.axes) == 1]


def _draw(table: Floats, settings: Ints, rng: np.random.Generator) -> Ints:
    """One search serves all rows, as setting s's cumulative sum runs from s to s + 1."""
    cumulative = np.cumsum(table / table.sum(axis=1, keepdims=True))
    cells = np.searchsorted(cumulative, settings + rng.random(len(settings)), side="right")
    return (cells - settings.astype(int) * table.shape[1]).clip(0, table.shape[1] - 1)
