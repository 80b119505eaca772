"""The marginals that a run may measure: up to three columns, each at a few resolutions."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations

import numpy as np

from dpgen.common.types import Floats, Ints
from dpgen.marginals.grouping import group_ordered, group_rarest
from dpgen.marginals.marginal import Axis, CodedRows, Marginal
from dpgen.marginals.workload import some_sets
from dpgen.synthesizers.columns import Columns
from dpgen.tables.schema import Category

# Coarse marginals have few cells, so they can be measured where fine ones would drown in noise.
ORDERED_GROUPS = (8, 4, 2)
RARE_SHARES = (0.005, 0.04, 0.15)
MOST_CELLS = 10_000
MOST_TRIPLES = 1_500


@dataclass(frozen=True)
class ColumnSet:
    """The marginals of some columns, from finest to coarsest. Each merges cells of the first."""

    marginals: tuple[Marginal, ...]

    @cached_property
    def columns(self) -> list[int]:
        return [axis.column for axis in self.marginals[0].axes]

    @cached_property
    def _merges(self) -> list[tuple[Ints, int]]:
        finest, *coarser = self.marginals
        return [(finest.cells_within(marginal), marginal.size) for marginal in coarser]

    def counts(self, rows: CodedRows, weights: Floats) -> list[Floats]:
        """Every marginal's counts, from one pass over the rows."""
        finest = rows.counts(self.marginals[0], weights)
        merged = (np.bincount(cells, finest, size).astype(float) for cells, size in self._merges)
        return [finest, *merged]


def candidate_sets(
    columns: Columns,
    most_cells: float,
    rng: np.random.Generator,
    workload: Sequence[tuple[int, ...]] = (),
) -> list[ColumnSet]:
    """All one-way marginals, and the two- and three-way ones of at most `most_cells` cells.

    Of too many triples only some are kept, and always the workload's.
    """
    resolutions = [_resolutions(columns, at) for at in range(len(columns.one_way))]
    varying = [at for at, size in enumerate(columns.coding.sizes) if size > 1]
    candidates = [ColumnSet((measured.marginal,)) for measured in columns.one_way]
    triples = some_sets(varying, 3, MOST_TRIPLES, rng)
    triples += [tuple(sorted(chosen)) for chosen in workload if len(chosen) == 3]
    for chosen in dict.fromkeys([*combinations(varying, 2), *triples]):
        levels = dict.fromkeys(map(Marginal, zip(*(resolutions[at] for at in chosen), strict=True)))
        if small := tuple(level for level in levels if level.size <= min(most_cells, MOST_CELLS)):
            candidates.append(ColumnSet(small))
    return candidates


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
