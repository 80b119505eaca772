"""What query release asks of the private rows: choices of queries, and scores of links."""

from collections.abc import Sequence

import numpy as np

from dpgen._types import Floats, Ints
from dpgen.privacy._curator import Curator, tamed
from dpgen.privacy._ledger import Allowance
from dpgen.tables._marginal import CodedRows, Marginal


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
