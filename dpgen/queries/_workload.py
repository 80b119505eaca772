"""The marginals that a run may measure: up to three columns, each at a few resolutions."""

import math
from collections.abc import Iterator
from itertools import combinations

import numpy as np

from dpgen.queries._columns import Columns
from dpgen.queries._grouping import group_ordered, group_rarest
from dpgen.tables._marginal import Axis, Marginal
from dpgen.tables._schema import Category

# Coarse marginals have few cells, so they can be measured where fine ones would drown in noise.
ORDERED_GROUPS = (8, 4, 2)
RARE_SHARES = (0.005, 0.04, 0.15)
MOST_CELLS = 10_000
MOST_TRIPLES = 1_500


def candidate_marginals(
    columns: Columns, most_cells: float, rng: np.random.Generator
) -> list[Marginal]:
    """All one-way marginals, and the two- and three-way ones of at most `most_cells` cells."""
    resolutions = [_resolutions(columns, at) for at in range(len(columns.one_way))]
    varying = [at for at, size in enumerate(columns.coding.sizes) if size > 1]
    candidates = dict.fromkeys(measured.marginal for measured in columns.one_way)
    for column_set in (*combinations(varying, 2), *_triples(varying, rng)):
        for axes in zip(*(resolutions[at] for at in column_set), strict=True):
            if (marginal := Marginal(axes)).size <= min(most_cells, MOST_CELLS):
                candidates[marginal] = None
    return list(candidates)


def _triples(columns: list[int], rng: np.random.Generator) -> Iterator[tuple[int, ...]]:
    if math.comb(len(columns), 3) <= MOST_TRIPLES:
        yield from combinations(columns, 3)
    else:
        for _ in range(MOST_TRIPLES):
            yield tuple(sorted(rng.choice(columns, 3, replace=False)))


def _resolutions(columns: Columns, at: int) -> list[Axis]:
    """A column's axes from finest to coarsest. One that merges nothing repeats the one before."""
    column = list(columns.coding.schema.columns.values())[at]
    shares = columns.shares[at]
    axes = [columns.one_way[at].marginal.axes[0]]
    for ordered_groups, rare_share in zip(ORDERED_GROUPS, RARE_SHARES, strict=True):
        if isinstance(column, Category):
            groups = group_rarest(shares, max(2, int(np.sum(shares >= rare_share)) + 1))
        else:
            groups = group_ordered(shares[: len(shares) - column.nullable], ordered_groups)
            if column.nullable:
                groups = np.r_[groups, groups[-1] + 1]
        axis = Axis(at, groups)
        axes.append(axis if axis.size < axes[-1].size else axes[-1])
    return axes
