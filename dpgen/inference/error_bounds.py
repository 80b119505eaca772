"""Upper bounds on a synthetic table's error on each measured pair of columns. They cost no privacy.

A bound is a quantile of the total variation distance under the posterior of the discrepancy. Its
particles are the pair's codes. The rows were fitted to these very counts, so the prior is vague in
every cell.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from itertools import combinations

import numpy as np
from scipy import linalg, sparse

from dpgen.common.types import Floats, Ints
from dpgen.inference.discrepancy.measured import Measured
from dpgen.inference.discrepancy.particles import Functions, indicators
from dpgen.inference.discrepancy.posterior import Discrepancy
from dpgen.inference.discrepancy.prior import VAGUE_SD, Prior
from dpgen.inference.discrepancy.record import Record
from dpgen.inference.discrepancy.tables import Counts, summed_tables
from dpgen.inference.discrepancy.unseen import Unseen
from dpgen.statistics.marginal import CodedRows, Marginal
from dpgen.statistics.statistic import Measurement, of_kind

LEVEL, DRAWS = 0.95, 99
LITTLE_NOISE = 0.02  # as a total variation distance
NO_NOISE = 1e-9  # of the nominal variance that a baseline stores
MOST_JOINT, MOST_SINGLE = 4, 3  # marginals that hold both columns, and each one alone
MOST_CELLS = 2_000  # in all of those


@dataclass(frozen=True)
class ErrorBound:
    marginal: Marginal  # the pair, in groups in which it was measured
    bound: float  # on the total variation distance from the real rows, in those groups


def error_bounds(record: Record, codes: Ints, noised: bool) -> list[ErrorBound]:
    """A bound for each pair of columns that some marginal holds, in the order of the columns.

    Args:
        record: All that the run measured.
        codes: The synthetic rows, in its coding.
        noised: False for a baseline without noise, whose measurements store a nominal sd.
    """
    holding: dict[tuple[int, ...], list[Measurement[Marginal]]] = defaultdict(list)
    for measured in of_kind(record.measurements, Marginal):
        varying = sorted(axis.column for axis in measured.statistic.axes if axis.size > 1)
        for columns in (*combinations(varying, 1), *combinations(varying, 2)):
            holding[columns] += [] if measured.statistic.parity else [measured]
    rng, bounds = np.random.default_rng(0), []
    for pair in sorted(each for each, own in holding.items() if len(each) == 2 and own):
        distinct, shares = _distinct(codes, pair, record.coding.sizes)
        given = set(pair), record.coding, CodedRows(distinct), shares
        tables = list(summed_tables(holding[pair], *given, MOST_JOINT))
        tables.sort(key=partial(_rank, scale=noised / record.noisy_rows))
        axes = (axis for axis in tables[0].marginal.axes if axis.size > 1)
        marginal = Marginal(tuple(sorted(axes, key=lambda axis: axis.column)))
        for column in pair:
            others = [each for each in holding[column,] if each not in holding[pair]]
            tables += summed_tables(others, *given, MOST_SINGLE)
        tables = _affordable(tables)
        noise = (1 if noised else NO_NOISE) / record.noisy_rows**2
        errors = _errors(marginal, distinct, shares, tables, noise, record.noisy_rows, rng)
        # With these plotting positions one more draw exceeds the quantile 1 time in 20.
        bound = float(np.quantile(errors, LEVEL, method="weibull"))
        bounds.append(ErrorBound(marginal, min(1, bound)))
    return bounds


def _distinct(codes: Ints, pair: tuple[int, ...], sizes: Sequence[int]) -> tuple[Ints, Floats]:
    """A row for each combination of the pair's codes that occurs, and its proportion."""
    shape = [sizes[at] for at in pair]
    counts = np.bincount(codes[:, pair[0]] * np.int32(shape[1]) + codes[:, pair[1]])
    rows = np.zeros((np.count_nonzero(counts), len(sizes)), dtype=int)
    rows[:, pair] = np.transpose(np.unravel_index(np.flatnonzero(counts), shape))
    return rows, counts[counts > 0] / len(codes)


def _rank(table: Counts, scale: float) -> tuple[float, int]:
    """First comes the finest resolution with little noise, or else the least noisy.

    The synthetic rows' errors have no say, as the least of several bounds would hold less often.
    """
    spread = scale * np.sqrt(table.noise.diagonal()).sum() / np.sqrt(2 * np.pi)
    return max(spread, LITTLE_NOISE), -table.marginal.size


def _affordable(tables: Sequence[Counts]) -> list[Counts]:
    """The work grows with the cube of their cells. Leaving one out only loosens the bound."""
    kept = [tables[0]]
    for table in tables[1:]:
        if sum(len(each.counts) for each in (*kept, table)) <= MOST_CELLS:
            kept.append(table)
    return kept


def _errors(
    pair: Marginal,
    distinct: Ints,
    shares: Floats,
    tables: Sequence[Counts],
    noise: float,
    noisy_rows: int,
    rng: np.random.Generator,
) -> Floats:
    """Draws of the distance. Each cell gets one more particle, as the real rows may lie in any."""
    spare = np.zeros((pair.size, distinct.shape[1]), dtype=int)
    for axis, groups in zip(pair.axes, np.indices(pair.shape), strict=True):
        spare[:, axis.column] = np.unique(axis.groups, return_index=True)[1][groups.ravel()]
    rows, synthetic = CodedRows(np.r_[distinct, spare]), np.r_[shares, np.zeros(pair.size)]
    weights = np.r_[shares, np.full(pair.size, 1 / pair.size)] / 2
    cells = [indicators(rows.cells(each.marginal), each.marginal.size) for each in tables]
    functions = Functions(np.zeros((len(rows), 0)), sparse.hstack(cells, "csr", float))
    gaps = np.concatenate([each.counts for each in tables]) / noisy_rows - functions.totals(
        synthetic
    )
    covariance = linalg.block_diag(*(sparse.csr_array(each.noise).toarray() for each in tables))
    measured = Measured(functions, functions.totals(weights) + gaps, noise * covariance)
    prior = Prior(Functions.of(np.ones((len(rows), 1))), np.array([VAGUE_SD]), VAGUE_SD**2)
    posterior = Discrepancy(weights, prior, measured, Unseen.none(len(rows)))
    in_cells = indicators(rows.cells(pair), pair.size).T
    real = in_cells @ ((synthetic + posterior.mean)[:, None] + posterior.draws(DRAWS, rng))
    real /= real.sum(axis=0).clip(1e-9)
    return np.abs(real - (in_cells @ synthetic)[:, None]).sum(axis=0) / 2
