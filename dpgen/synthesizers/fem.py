"""FEM (Vietri et al. 2020): follow the perturbed leader, against the exponential mechanism."""

import numpy as np

from dpgen.common.progress import Report
from dpgen.common.types import Ints
from dpgen.privacy.handle import PrivateCodes
from dpgen.privacy.ledger import Allowance
from dpgen.synthesizers.columns import Columns
from dpgen.synthesizers.solver import Programme, Queries, penalties

ROUNDS, DRAWS = 200, 5
PENALTY = 1.0


def fem(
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
    """`draws` rows for each round, which answer the queries chosen before it.

    A query is judged on all rows so far. On one round's few rows, as published, the choice would
    mostly follow their sampling error.
    """
    choice = private.choice_of_query(queries.marginals)
    rows, chosen = list[Ints](), list[int]()
    satisfied = np.zeros(2 * queries.cells)
    for t in range(rounds):
        if t:
            each = allowance.part(1 / (rounds - 1))
            chosen.extend(choice.draw(columns.noisy_rows * satisfied / t, each, 1))
        programme = Programme(queries.weighted_cells(chosen), columns.coding.sizes)
        for _ in range(draws):
            rows.append(programme.best_row(penalties(columns.shares, PENALTY, rng), seconds))
        satisfied += queries.shares(np.array(rows[-draws:]))
        report(t + 1, rounds)
    return np.array(rows)
