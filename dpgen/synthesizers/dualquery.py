"""DualQuery (Gaboardi et al. 2014): weights on the queries, and a solver for the rows."""

import numpy as np

from dpgen.common.progress import Report
from dpgen.common.types import Ints
from dpgen.privacy.handle import PrivateCodes
from dpgen.privacy.ledger import Allowance
from dpgen.synthesizers.columns import Columns
from dpgen.synthesizers.solver import Programme, Queries, penalties

ROUNDS, DRAWS = 300, 20
TIE_BREAK = 1e-3


def dualquery(
    queries: Queries,
    columns: Columns,
    private: PrivateCodes,
    allowance: Allowance,
    rounds: int,
    draws: int,
    seconds: float,
    rng: np.random.Generator,
    report: Report,
) -> Ints:
    """One row for each round.

    After t rows, Q(q) ∝ exp(ηt (c_q/n̂ − q(rows))): the exponential mechanism at ε = ηt/n̂. So a
    draw's cost follows t², and the budget settles η.
    """
    choice = private.choice_of_query(queries.marginals)
    cost_of_all = draws * sum(t**2 for t in range(rounds))
    rows, drawn = [], np.zeros(0, dtype=int)
    satisfied = np.zeros(2 * queries.cells)
    for t in range(rounds):
        if t:
            each = allowance.part(t**2 / cost_of_all)
            drawn = choice.draw(columns.noisy_rows * satisfied / t, each, draws)
        programme = Programme(queries.weighted_cells(drawn), columns.coding.sizes)
        rows.append(programme.best_row(penalties(columns.shares, TIE_BREAK, rng), seconds))
        satisfied += queries.shares(rows[-1][None])
        report(t + 1, rounds)
    return np.array(rows)
