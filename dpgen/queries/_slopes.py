"""Slopes inside the merged bins of a coarse marginal. This is post-processing: it sees no row.

A coarse measurement makes θ a staircase along each number, while real links are mostly gradual.
"""

import numpy as np

from dpgen._types import Floats, Ints
from dpgen.queries._columns import Columns
from dpgen.queries._grouping import ranks
from dpgen.queries._reweighting import Term
from dpgen.tables._marginal import Marginal
from dpgen.tables._schema import Number


def slopes_within(marginal: Marginal, theta: Floats, columns: Columns) -> list[Term]:
    """For each merged number, a term on its own bins that tilts each step towards the next ones."""
    declared = list(columns.coding.schema.columns.values())
    terms: list[Term] = []
    for at, axis in enumerate(marginal.axes):
        column, whole = declared[axis.column], columns.one_way[axis.column].marginal.axes[0]
        if isinstance(column, Number) and axis.size < whole.size:
            present = whole.size - column.nullable
            steps = np.moveaxis(theta.reshape(marginal.shape), at, -1)
            tilt = np.zeros((*steps.shape[:-1], whole.size))
            shares = columns.shares[axis.column][:present]
            tilt[..., :present] = _tilt(steps, axis.groups[:present], shares)
            finer = Marginal((*marginal.axes[:at], whole, *marginal.axes[at + 1 :]))
            terms.append((finer, np.moveaxis(tilt, -1, at).ravel()))
    return terms


def _tilt(steps: Floats, groups: Ints, shares: Floats) -> Floats:
    """Along the last axis: a group's slope, times each bin's distance in rank from its centre."""
    centres = ranks(np.bincount(groups, shares).astype(float))
    # The chord between a group's two neighbours; at an end, to its only one.
    below, above = (groups - 1).clip(min=0), (groups + 1).clip(max=len(centres) - 1)
    slopes = (steps[..., above] - steps[..., below]) / (centres[above] - centres[below])
    return slopes * (ranks(shares) - centres[groups])
