"""What query release asks of the private rows: choices of queries, and two figures on them."""

from collections.abc import Sequence

import numpy as np
from scipy import sparse
from scipy.optimize import linprog

from dpgen._types import Floats, Ints
from dpgen.privacy._curator import Curator, tamed
from dpgen.privacy._ledger import Allowance
from dpgen.tables._marginal import CodedRows, Marginal
from dpgen.tables._one_hot import block_starts

NEW_CONSTRAINTS = 200
TOLERANCE = 0.25  # rows


class QueryChoice:
    """Every cell of the marginals is a query. The negations of all follow them."""

    def __init__(self, rows: CodedRows, marginals: Sequence[Marginal], curator: Curator) -> None:
        counts = np.concatenate([rows.counts(marginal) for marginal in marginals])
        self._counts, self._curator = np.r_[counts, len(rows) - counts], curator

    def draw(self, estimates: Floats, each: Allowance, times: int) -> Ints:
        """Queries whose counts most exceed their estimates. A new row adds 0 or 1 to each."""
        scores = self._counts - tamed(estimates).reshape(self._counts.shape)
        return self._curator.draw(scores, 1.0, each, times)


def dependence(counts: Floats) -> float:
    """PrivBayes's score of a table at [parents, child]. One row moves it by at most 2."""
    independent = np.outer(counts.sum(axis=1), counts.sum(axis=0)) / max(counts.sum(), 1)
    return float(np.abs(counts - independent).sum() / 2)


def best_mixture_error(
    rows: CodedRows, support: CodedRows, marginals: Sequence[Marginal], total: float
) -> float:
    """The least, over weights on the support that sum to `total`, of the worst count's error.

    One row moves it by at most 1, but only at the exact optimum. So constraints are added until
    the programme's value, a lower bound, is within TOLERANCE of its solution's true error.
    """
    counts = np.concatenate([rows.counts(marginal) for marginal in marginals])
    cells = np.stack([support.cells(marginal) for marginal in marginals], axis=1)
    cells = (cells + np.array(block_starts([marginal.size for marginal in marginals]))).ravel()
    starts = np.arange(len(support) + 1) * len(marginals)
    shape = len(counts), len(support)
    queries = sparse.csc_array((np.ones(len(cells)), cells, starts), shape).tocsr()
    queries, counts = sparse.vstack([queries, -queries], "csr"), np.r_[counts, -counts]

    error_only = np.r_[np.zeros(len(support)), 1]
    weights, bound = np.full(len(support), total / len(support)), 0.0
    active: Ints = np.zeros(0, dtype=int)
    while (errors := queries @ weights - counts).max() > bound + TOLERANCE:
        worst = np.argsort(-errors)[:NEW_CONSTRAINTS]
        active = np.union1d(active, worst[errors[worst] > bound])
        limits = sparse.hstack([queries[active], -np.ones((len(active), 1))])
        solved = linprog(error_only, limits, counts[active], [1 - error_only], [total])
        weights, bound = solved.x[:-1], solved.fun
    return bound
