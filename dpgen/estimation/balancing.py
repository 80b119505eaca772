"""Halving rows or people so that the half keeps their marginals. This is post-processing."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import sparse

from dpgen.common.types import Floats, Ints
from dpgen.statistics.marginal import Axis, CodedRows, Marginal
from dpgen.statistics.one_hot import block_starts
from dpgen.statistics.workload import some_sets
from dpgen.tables.coding import CODE
from dpgen.tables.schema import Number, Schema
from dpgen.tables.table import Table

MOST_BALANCED_ROWS, MOST_HALVINGS = 2**17, 3
MEAN_WEIGHT = 20.0  # a mean counts about as much as three marginals
PAIRS_AT_ONCE = 32  # each is blind to the others of its batch
PAIRS_IN_MEMORY, TRIAL_UNITS = 2_048, 20_000
MOST_SETS = 100  # of pairs of columns, and of triples
QUANTILES = 64
GROUPS = (5, 12)  # a number's, in a pair or a triple
CUTS = 4  # ways of grouping each number, so that no threshold is favoured


def halvings_for(rows: int) -> int:
    """How often to double a draw of so many rows, and then halve it. Many rows need none."""
    return int(np.clip(math.log2(MOST_BALANCED_ROWS / rows), 0, MOST_HALVINGS))


def balanced_part(
    table: Table, halvings: int, rng: np.random.Generator, scores: Floats | None = None
) -> Ints:
    """The rows left after some halvings.

    They keep the low-order marginals, the numbers' means, and those of any `scores` of variance 1.
    Of a survey, these are the weighted figures.
    """
    if not halvings:
        return np.arange(len(table))
    vectors = np.hstack([standardised(table), *([] if scores is None else [scores])])
    return halved([low_order_cells(table, rng)], vectors, halvings, rng)


def halved(
    counts: Sequence[sparse.csr_array], vectors: Floats, halvings: int, rng: np.random.Generator
) -> Ints:
    """The units left after some halvings. Each is kept with probability exactly 2^−halvings.

    They keep the totals of all `counts`, at [unit, cell], and of `vectors`, which have variance 1.
    """
    kept: Ints = np.arange(len(vectors))
    # A cell's chance error is the root of its count, so this lowers the total absolute error.
    trial = kept[:: math.ceil(len(kept) / TRIAL_UNITS)]
    totals = [np.full(len(trial), len(kept) / len(trial), np.float32) @ c[trial] for c in counts]
    for done in range(halvings):
        steps = [(each / 2**done).clip(len(kept) / len(trial)) ** -0.5 for each in totals]
        kept = _balanced_half(kept, counts, steps, vectors, rng)
    return kept


def low_order_cells(
    table: Table, rng: np.random.Generator, most: int = MOST_SETS, units: int = 0, ways: int = 3
) -> sparse.csr_array:
    """At [row, cell]: its cell of each column, and of some sets of up to so many `ways`.

    Where the rows have `persons`, who must stand in order, there is a line for each of `units`.
    """
    rows = CodedRows(groups := _groups(table))
    marginals = _low_order_marginals(groups, table.schema, rng, most, ways)
    sizes = [marginal.size for marginal in marginals]
    cells = np.ascontiguousarray(np.stack([rows.cells(each) for each in marginals]).T, np.int32)
    cells += np.array(block_starts(sizes), np.int32)
    stops = np.arange(len(rows) + 1)
    if units and table.persons is not None:
        stops = table.persons.searchsorted(np.arange(units + 1))
    entries: np.ndarray = np.ones(cells.size, np.int8)
    if table.schema.weight:  # each column's counts stay, beside the weighted totals
        entries = np.ones(cells.shape, np.float32)
        entries[:, len(table.schema.columns) :] = _relative_weights(table)[:, None]
    parts = entries.ravel(), cells.ravel(), (len(sizes) * stops).astype(np.int32)
    return sparse.csr_array(parts, (len(stops) - 1, sum(sizes)))


def _relative_weights(table: Table) -> Floats:
    return table.survey_weights / max(table.survey_weights.mean(), 1e-100)


def standardised(table: Table) -> Floats:
    """The numbers, and then those times any survey weight. A blank counts as the mean."""
    numbers = table.values[:, [isinstance(c, Number) for c in table.schema.columns.values()]]
    known = (~np.isnan(numbers)).sum(axis=0).clip(min=1)
    centred = np.nan_to_num(numbers - np.nansum(numbers, axis=0) / known)
    if table.schema.weight:
        centred = np.c_[centred, centred * _relative_weights(table)[:, None]]
    sds = centred.std(axis=0)  # a constant is off its own mean by a rounding error
    return (centred / np.where(sds > 0, sds, np.inf)).astype(np.float32)


def _balanced_half(
    units: Ints,
    counts: Sequence[sparse.csr_array],
    steps: Sequence[Floats],
    vectors: Floats,
    rng: np.random.Generator,
) -> Ints:
    """One unit of each two neighbours, chosen greedily to even out the totals of the halves.

    The halves are treated alike, and a coin says which is which, so no unit is favoured.
    """
    pairs = rng.permutation(len(units) // 2)
    kept = 2 * pairs + rng.integers(2, size=len(pairs))
    # The kept less the dropped, in steps.
    excess, surplus = [np.zeros(len(each)) for each in steps], np.zeros(vectors.shape[1])
    mean_step = MEAN_WEIGHT / len(units) ** 0.5
    for first in range(0, len(pairs), PAIRS_IN_MEMORY):
        own = kept[first : first + PAIRS_IN_MEMORY]
        both = units[np.c_[own, own ^ 1].ravel()]  # the kept one of each pair, and then the other
        lines, values = [each[both] for each in counts], vectors[both[::2]] - vectors[both[1::2]]
        for start in range(0, len(own), PAIRS_AT_ONCE):
            batch = slice(start, stop := min(start + PAIRS_AT_ONCE, len(own)))
            cells = [_Lines.of(each, 2 * start, 2 * stop) for each in lines]
            pulls = sum(each.dot(known) for each, known in zip(cells, excess, strict=True))
            swap = -np.diff(pulls)[::2] + values[batch] @ surplus > 0
            own[batch] ^= swap
            signs = np.where(swap, -1.0, 1.0)
            surplus += mean_step * (signs @ values[batch])
            for each, known, step in zip(cells, excess, steps, strict=True):
                changes = np.c_[signs, -signs].repeat(each.lengths) * each.counts
                np.add.at(known, each.places, changes * step.take(each.places))
    return units[np.sort(kept)]


class _Lines(NamedTuple):
    """Some neighbouring lines of a sparse matrix, which scipy is slow to slice."""

    places: Ints
    counts: Floats
    lengths: Ints

    @classmethod
    def of(cls, matrix: sparse.csr_array, start: int, stop: int) -> "_Lines":
        ends = matrix.indptr[start : stop + 1]
        span = slice(ends[0], ends[-1])
        return cls(matrix.indices[span].astype(np.intp), matrix.data[span], np.diff(ends))

    def dot(self, values: Floats) -> Floats:
        products = np.append(values.take(self.places) * self.counts, 0)
        return np.add.reduceat(products, self.lengths.cumsum() - self.lengths) * (self.lengths > 0)


def _groups(table: Table) -> Ints:
    """Each cell's category, or its quantile among its column's numbers. Blanks are group 0."""
    groups = np.zeros(table.values.shape, dtype=CODE, order="F")
    levels = np.arange(1, QUANTILES) / QUANTILES
    for at, column in enumerate(table.schema.columns.values()):
        present = ~np.isnan(table.values[:, at])
        values = table.values[present, at]
        if isinstance(column, Number) and len(values):
            values = np.searchsorted(np.quantile(values, levels, method="lower"), values)
        groups[present, at] = values + 1
    return groups


def _low_order_marginals(
    groups: Ints, schema: Schema, rng: np.random.Generator, most: int, ways: int
) -> list[Marginal]:
    """Every column, and a random few of the pairs and triples that are small enough to fill."""
    whole = [Axis.whole(at, int(last) + 1) for at, last in enumerate(groups.max(axis=0))]
    cuts = [
        [_cut(axis, groups[:, axis.column], rng) for _ in range(CUTS)]
        if isinstance(column, Number)
        else [axis] * CUTS
        for axis, column in zip(whole, schema.columns.values(), strict=True)
    ]
    others = [at for at, name in enumerate(schema.columns) if name != schema.weight]
    sets = (s for size in range(2, ways + 1) for s in some_sets(others, size, most, rng))
    joint = (Marginal(tuple(cuts[at][rng.integers(CUTS)] for at in chosen)) for chosen in sets)
    own = [Marginal((axis,)) for axis in whole] * (2 if schema.weight else 1)
    return own + [m for m in joint if m.size <= 4 * len(groups)]


def _cut(axis: Axis, quantiles: Ints, rng: np.random.Generator) -> Axis:
    """Runs of quantiles, of a random length and start. Blanks stay apart, and no run is empty."""
    runs = (axis.groups * rng.uniform(*GROUPS) / QUANTILES + rng.random()).astype(int)
    runs[0] = -1
    used = np.unique(runs[np.bincount(quantiles) > 0])
    return Axis(axis.column, used.searchsorted(runs))
