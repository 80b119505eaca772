"""The CPU's loops over each row's cell in many marginals. `counting.py` has them in PyTorch too.

Rows go in tiles that stay in the cache, and their cells are worked out afresh each time. Indices
are unsigned, which spares Numba a test for negative ones.
"""

from typing import NamedTuple

import numpy as np

from dpgen.common.kernels import kernel
from dpgen.common.types import Floats, Ints

TILE = 8_192
WAYS = 3  # are added up in one pass, so a plan has a multiple of so many
AT_ONCE = 4  # marginals, as neighbouring rows in one cell would wait for each other


class CellPlan(NamedTuple):
    """A row's cell is its `start` + (Σ stride × the row's group on that line) & `mask`."""

    lines: Ints  # at [marginal, way]
    strides: Ints
    masks: Ints
    starts: Ints


@kernel
def regroup(codes: Ints, lookup: Ints, groups: Ints) -> None:
    last = np.uint16(len(lookup) - 1)
    for row in range(len(codes)):
        groups[row] = lookup[min(np.uint16(codes[row]), last)]


@kernel
def find_cells(groups: Ints, plan: CellPlan, at: int, first: int, cells: Ints) -> None:
    """Of one marginal, for the rows from `first` on."""
    lines, strides, ways = plan.lines[at], plan.strides[at], plan.lines.shape[1]
    start, mask = plan.starts[at], plan.masks[at]
    for way in range(0, ways, WAYS):
        a, b, c = (
            groups[lines[way]][first:],
            groups[lines[way + 1]][first:],
            groups[lines[way + 2]][first:],
        )
        x, y, z = strides[way], strides[way + 1], strides[way + 2]
        kept, added = np.uint32(way > 0), np.uint32(start * (way + WAYS == ways))
        for row in range(len(cells)):
            cell = np.uint32(kept * cells[row] + x * a[row] + y * b[row] + z * c[row])
            cells[row] = added + (cell & mask)


@kernel
def add_weights(
    groups: Ints, plan: CellPlan, weights: Floats, counts: Floats, first: int, stop: int
) -> None:
    """For the marginals from `first` up to `stop`."""
    cells = np.empty((AT_ONCE, TILE), np.uint32)
    a, b, c, d = cells[0], cells[1], cells[2], cells[3]
    for start in range(0, len(weights), TILE):
        own = weights[start : start + TILE]
        for at in range(first, stop, AT_ONCE):
            count = min(AT_ONCE, stop - at)
            for next in range(count):
                find_cells(groups, plan, at + next, start, cells[next][: len(own)])
            if count == AT_ONCE:
                for row in range(len(own)):
                    weight = own[row]
                    counts[a[row]] += weight
                    counts[b[row]] += weight
                    counts[c[row]] += weight
                    counts[d[row]] += weight
            else:
                for next in range(count):
                    for row in range(len(own)):
                        counts[cells[next, row]] += own[row]


@kernel
def add_values(
    groups: Ints, plan: CellPlan, values: Floats, sums: Floats, first: int, stop: int
) -> None:
    """For the rows from `first` up to `stop`."""
    cells = np.empty(TILE, np.uint32)
    for start in range(first, stop, TILE):
        own = sums[start : min(start + TILE, stop)]
        for at in range(len(plan.starts)):
            find_cells(groups, plan, at, start, cells[: len(own)])
            for row in range(len(own)):
                own[row] += values[cells[row]]
