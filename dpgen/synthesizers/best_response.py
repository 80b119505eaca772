"""DualQuery and FEM: an adversary picks queries, and a solver answers with the best row.

The solver, HiGHS, sees no private row, so stopping it early costs accuracy and no privacy.
"""

from collections.abc import Sequence

import numpy as np
from scipy import sparse
from scipy.optimize import Bounds, LinearConstraint, milp

from dpgen.common.types import Floats, Ints
from dpgen.privacy.ledger import Budget
from dpgen.statistics.marginal import CodedRows, Marginal
from dpgen.statistics.one_hot import block_starts
from dpgen.synthesizers.interface import PrivateData, WeightedRows
from dpgen.synthesizers.method import QueryMethod
from dpgen.synthesizers.options import QueriesConfig
from dpgen.tables.coding import CODE

DUALQUERY_ROUNDS, DUALQUERY_DRAWS = 300, 20
FEM_ROUNDS, FEM_DRAWS = 200, 5
TIE_BREAK, FEM_PENALTY = 1e-3, 1.0


class DualQuery(QueryMethod):
    """Gaboardi et al. 2014: multiplicative weights on the queries, and one row for each round.

    After t rows, Q(q) ∝ exp(ηt (c_q/n̂ − q(rows))): the exponential mechanism at ε = ηt/n̂. So a
    draw's cost follows t², and the budget settles η.
    """

    needs_workload = True

    queries: QueriesConfig = QueriesConfig()

    def fit(self, data: PrivateData, budget: Budget) -> WeightedRows:
        rounds = self.queries.rounds or DUALQUERY_ROUNDS
        draws = self.queries.draws or DUALQUERY_DRAWS
        queries = Queries(self.workload_on(data))
        choice = data.private.choice_of_query(queries.marginals)
        cost_of_all = draws * sum(t**2 for t in range(rounds))
        rows, drawn = [], np.zeros(0, dtype=int)
        satisfied = np.zeros(2 * queries.cells)
        for t in range(rounds):
            if t:
                each = budget.part(t**2 / cost_of_all)
                drawn = choice.draw(data.noisy_rows * satisfied / t, each, draws)
            programme = Programme(queries.weighted_cells(drawn), data.sizes)
            costs = penalties(data.proportions, TIE_BREAK, data.rng)
            rows.append(programme.best_row(costs, self.queries.solver_seconds))
            satisfied += queries.answers(rows[-1][None])
            data.report(t + 1, rounds)
        return WeightedRows(np.array(rows))


class Fem(QueryMethod):
    """Vietri et al. 2020: follow the perturbed leader, against the exponential mechanism.

    Each round's rows answer the queries chosen before it. A query is judged on all rows so far:
    on one round's few rows, as published, the choice would mostly follow their sampling error.
    """

    needs_workload = True
    effort = 5.0

    queries: QueriesConfig = QueriesConfig()

    def fit(self, data: PrivateData, budget: Budget) -> WeightedRows:
        rounds, draws = self.queries.rounds or FEM_ROUNDS, self.queries.draws or FEM_DRAWS
        queries = Queries(self.workload_on(data))
        choice = data.private.choice_of_query(queries.marginals)
        rows, chosen = list[Ints](), list[int]()
        satisfied = np.zeros(2 * queries.cells)
        for t in range(rounds):
            if t:
                each = budget.part(1 / (rounds - 1))
                chosen.extend(choice.draw(data.noisy_rows * satisfied / t, each, 1))
            programme = Programme(queries.weighted_cells(chosen), data.sizes)
            for _ in range(draws):
                costs = penalties(data.proportions, FEM_PENALTY, data.rng)
                rows.append(programme.best_row(costs, self.queries.solver_seconds))
            satisfied += queries.answers(np.array(rows[-draws:]))
            data.report(t + 1, rounds)
        return WeightedRows(np.array(rows))


class Queries:
    """Every cell of the marginals, and then the negations of all."""

    def __init__(self, marginals: Sequence[Marginal]) -> None:
        self.marginals = marginals
        self._starts = np.cumsum([0, *(marginal.size for marginal in marginals)])
        self.cells = int(self._starts[-1])

    def answers(self, codes: Ints) -> Floats:
        """The proportion of these rows that satisfy each query."""
        rows = CodedRows(codes)
        inside = np.concatenate([rows.counts(marginal) for marginal in self.marginals]) / len(rows)
        return np.r_[inside, 1 - inside]

    def weighted_cells(self, drawn: Sequence[int] | Ints) -> list[tuple[Marginal, int, int]]:
        """Each cell that was drawn, with the times that it was, less those of its negation."""
        times = np.bincount(np.asarray(drawn, dtype=int), minlength=2 * self.cells)
        net = times[: self.cells] - times[self.cells :]
        cells = np.flatnonzero(net)
        owners = np.searchsorted(self._starts, cells, side="right") - 1
        return [
            (self.marginals[owner], cell - self._starts[owner], net[cell])
            for owner, cell in zip(owners, cells, strict=True)
        ]


class Programme:
    """Its variables are a row's one-hot cells, and then those that say which queries hold."""

    def __init__(self, cells: Sequence[tuple[Marginal, int, int]], sizes: Sequence[int]) -> None:
        self._starts = block_starts(sizes)
        self._costs, self._most = [0.0] * sum(sizes), [1] * sum(sizes)
        self._lines: list[tuple[dict[int, float], float, float]] = [
            (dict.fromkeys(range(start, start + size), 1), 1, 1)
            for start, size in zip(self._starts, sizes, strict=True)
        ]
        for marginal, cell, weight in cells:
            (self._add_parity if marginal.parity else self._add_conjunction)(marginal, cell, weight)
        terms, lower, upper = zip(*self._lines, strict=True)
        entries = [(value, at, var) for at, line in enumerate(terms) for var, value in line.items()]
        values, *places = zip(*entries, strict=True)
        matrix = sparse.csc_array((values, tuple(places)), (len(terms), len(self._costs)), float)
        self._constraints = LinearConstraint(matrix, lower, upper)
        self._width = sum(sizes)

    def _variable(self, weight: float, most: int = 1) -> int:
        self._costs.append(-weight)
        self._most.append(most)
        return len(self._costs) - 1

    def _add_conjunction(self, marginal: Marginal, cell: int, weight: int) -> None:
        codes = np.unravel_index(cell, marginal.shape)
        parts = [self._starts[a.column] + int(c) for a, c in zip(marginal.axes, codes, strict=True)]
        holds = self._variable(weight)
        if weight > 0:
            self._lines += [({holds: 1, part: -1}, -np.inf, 0) for part in parts]
        else:
            self._lines.append((dict.fromkeys(parts, 1.0) | {holds: -1}, -np.inf, len(parts) - 1))

    def _add_parity(self, marginal: Marginal, cell: int, weight: int) -> None:
        ones = [self._starts[axis.column] + 1 for axis in marginal.axes if axis.size > 1]
        odd, pairs = self._variable(weight if cell else -weight), self._variable(0, len(ones))
        self._lines.append((dict.fromkeys(ones, 1.0) | {odd: -1, pairs: -2}, 0, 0))

    def best_row(self, penalties: Floats, seconds: float) -> Ints:
        """The codes with the most weight of queries satisfied, less their cells' penalties."""
        costs = np.r_[penalties, self._costs[self._width :]]
        solved = milp(
            costs,
            integrality=np.ones(len(costs)),
            bounds=Bounds(0, self._most),
            constraints=self._constraints,
            options={"time_limit": seconds},
        )
        chosen = -penalties if solved.x is None else solved.x[: self._width]
        return np.array([part.argmax() for part in np.split(chosen, self._starts[1:])], dtype=CODE)


def penalties(proportions: Sequence[Floats], scale: float, rng: np.random.Generator) -> Floats:
    """Exponential, and larger for rarer codes, so a column in no query keeps its proportions."""
    rates = np.concatenate(proportions)
    return scale * rng.exponential(size=len(rates)) / rates
