"""What follows from the rules so far, so that no budget is spent on learning it again."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import permutations

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph

from dpgen.statistics.patterns import Pair
from dpgen.tables.rules import Condition


class Implications:
    """A graph of conditions, in which each leads to those that must then hold too."""

    def __init__(self, starts: Sequence[Condition]) -> None:
        self._starts = starts
        self._steps: list[Pair] = []
        self._implied: dict[Condition, set[Condition]] = {}

    def add(self, excluded: Iterable[Pair]) -> None:
        """Take in pairs of conditions that no row meets both of."""
        for first, second in excluded:
            self._steps += [(first, second.complement()), (second, first.complement())]
        nodes = list(dict.fromkeys([*self._starts, *(c for step in self._steps for c in step)]))
        steps, by_column = list(self._steps), defaultdict(list)
        for node in nodes:
            by_column[node.at].append(node)
        for alike in by_column.values():
            steps += [(a, b) for a, b in permutations(alike, 2) if a.excludes(b.complement())]

        places = {node: at for at, node in enumerate(nodes)}
        ends = np.array([places[c] for step in steps for c in step], dtype=np.int32).reshape(-1, 2)
        graph = sparse.csr_array((np.ones(len(ends)), tuple(ends.T)), shape=(len(nodes),) * 2)
        for start in self._starts:
            reached = csgraph.breadth_first_order(graph, places[start], return_predecessors=False)
            self._implied[start] = {nodes[at] for at in reached}

    def implies(self, start: Condition, other: Condition) -> bool:
        return other in self._implied[start]

    def excludes(self, other: Condition, start: Condition) -> bool:
        """Whether it follows that no row meets both."""
        return any(known.at == other.at and known.excludes(other) for known in self._implied[start])
