"""Marginal rounds: AIM's select and measure (McKenna et al. 2022), on a pool of rows."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from dpgen.common.progress import Report
from dpgen.common.types import Floats, Ints
from dpgen.estimation.gibbs import gibbs_sweep
from dpgen.estimation.pool import Pool
from dpgen.estimation.reweighting import Margins, Potential, Term, effective_share, refit
from dpgen.marginals.grouping import ranks
from dpgen.marginals.marginal import CodedRows, Marginal, Measurement, link_share
from dpgen.marginals.signal import signal
from dpgen.privacy.handle import PrivateCodes
from dpgen.privacy.ledger import Allowance
from dpgen.synthesizers.candidates import ColumnSet, candidate_sets
from dpgen.synthesizers.columns import Columns
from dpgen.tables.schema import Number, Schema

SELECTION_SHARE = 0.1
WORKING_ROWS = 40_000  # enough to choose marginals by; the pool regrows for the last sweeps
SETS_A_ROUND = 250
SMALL_SET_ODDS = 8  # triples far outnumber pairs, and would crowd them out of a round's offer
SIGNAL_PER_ROUND = 30
MOST_ROUNDS_A_COLUMN = 3
MOST_ROUNDS = 150
OFF_WORKLOAD_WEIGHT = 0.3
ARITY_WEIGHTS = (0.85, 1.0, 0.95)
DISCOUNT = 0.5  # of AIM's expected noise, as the refit shrinks much of that noise away
COLLAPSED = 0.6  # the effective share of rows under which the pool is renewed
PASSES = 2
SETTLING_SWEEPS = 2
# With a round a column, most links are the generator's to give. With three, its misplaced
# confidence would only keep rows from moving.
ROUNDS_A_COLUMN, GENERATOR_POWER = (1, 3), (1.0, 0.25)
OFF_TARGET_WEIGHT = (0.65, 0.92)  # many rounds reach the target's links anyway


def default_rounds(columns: Columns, allowance: Allowance) -> int:
    """As many rounds as leave each measurement well above its noise."""
    most = min(MOST_ROUNDS_A_COLUMN * len(columns.one_way), MOST_ROUNDS)
    return int(np.clip(signal(columns.noisy_rows, allowance.rho) / SIGNAL_PER_ROUND, 3, most))


def marginal_rounds(
    pool: Pool,
    full_size: int,
    columns: Columns,
    private: PrivateCodes,
    allowance: Allowance,
    rounds: int,
    workload: Sequence[tuple[int, ...]],
    rng: np.random.Generator,
    report: Report,
) -> tuple[Pool, list[Potential], list[Measurement]]:
    """A pool of `full_size` rows that fits the measured marginals, their potentials, and them.

    `workload` holds the sets of columns, by position, that matter most to the user.
    """
    selecting = allowance.part(SELECTION_SHARE / rounds)
    measuring = allowance.part((1 - SELECTION_SHARE) / rounds)
    noise_per_cell = DISCOUNT * math.sqrt(2 / math.pi) * math.sqrt(1 / (2 * measuring.rho))
    noisy_rows = columns.noisy_rows
    candidates = candidate_sets(columns, noisy_rows / noise_per_cell, rng, workload)
    power, off_target = (
        float(np.interp(rounds / len(pool.sizes), ROUNDS_A_COLUMN, ends))
        for ends in (GENERATOR_POWER, OFF_TARGET_WEIGHT)
    )
    weights = _importance(candidates, columns.coding.schema, workload, off_target)

    pool = replace(pool.resampled(min(full_size, WORKING_ROWS), rng), power=power)
    rows = CodedRows(pool.codes)
    potentials = [
        Potential.of(measured, rows.counts(measured.marginal, pool.weights), noisy_rows)
        for measured in columns.one_way
    ]
    pool = _fit(pool, potentials, rng)
    margins, taken = Margins(columns.one_way), []

    for done in range(1, rounds + 1):
        offered = _offer(candidates, weights, rng)
        rows, counted = CodedRows(pool.codes), noisy_rows * pool.weights
        marginals = [marginal for at in offered for marginal in candidates[at].marginals]
        estimates = [counts for at in offered for counts in candidates[at].counts(rows, counted)]
        discounts = noise_per_cell * np.array([_noisy_cells(marginal) for marginal in marginals])
        importance = np.array([weights[at] for at in offered for _ in candidates[at].marginals])
        best = private.select_marginal(marginals, estimates, discounts, importance, selecting)
        taken.append(private.measure_links(marginals[best], measuring))
        measured = margins.reconcile(taken[-1])
        for one_way, shares in zip(potentials, margins.shares, strict=False):
            one_way.target = shares
        potentials.append(Potential.of(measured, estimates[best] / noisy_rows, noisy_rows))
        pool = _fit(_sloped(pool, potentials[-1], columns), potentials, rng)
        gap = np.abs(measured.counts - estimates[best]).sum() / (2 * noisy_rows)
        report(done, rounds + SETTLING_SWEEPS, noisy_error=float(gap))

    for done in range(1, SETTLING_SWEEPS + 1):
        pool = _fit(gibbs_sweep(pool.resampled(full_size, rng), potentials, rng), potentials, rng)
        report(rounds + done, rounds + SETTLING_SWEEPS)
    return pool, potentials, taken


def refitted(pool: Pool, potentials: Sequence[Potential]) -> Pool:
    return pool.reweighted(refit(CodedRows(pool.codes), pool.weights, potentials, PASSES))


def _noisy_cells(marginal: Marginal) -> float:
    """Its cells, counted by the noise that `measure_links` leaves on them."""
    links = link_share(marginal.shape)
    return marginal.size * (math.sqrt(1 + 3 * links) / 2 if links else 1)


def _sloped(pool: Pool, potential: Potential, columns: Columns) -> Pool:
    """The pool fitted to a new potential, whose steps are then given slopes."""
    rows = CodedRows(pool.codes)
    weights = refit(rows, pool.weights, [potential], passes=1)
    potential.slopes = slopes_within(potential.marginal, potential.theta, columns)
    for marginal, theta in potential.slopes:
        weights *= np.exp(theta)[rows.cells(marginal)]
    return pool.reweighted(weights)


def _fit(pool: Pool, potentials: Sequence[Potential], rng: np.random.Generator) -> Pool:
    """Refit the weights, and renew the rows if too few carry them."""
    pool = refitted(pool, potentials)
    if effective_share(pool.weights) < COLLAPSED:
        pool = refitted(gibbs_sweep(pool.resampled(len(pool), rng), potentials, rng), potentials)
    return pool


def _offer(candidates: Sequence[ColumnSet], weights: Floats, rng: np.random.Generator) -> Ints:
    """A round's candidates: all, or a sample that leans to important and to small column sets."""
    if len(candidates) <= SETS_A_ROUND:
        return np.arange(len(candidates))
    chances = weights**4 * np.where([len(c.columns) < 3 for c in candidates], SMALL_SET_ODDS, 1)
    return rng.choice(len(candidates), SETS_A_ROUND, replace=False, p=chances / chances.sum())


def _importance(
    candidates: Sequence[ColumnSet],
    schema: Schema,
    workload: Sequence[tuple[int, ...]],
    off_target: float,
) -> Floats:
    """More for a set that lies within one of the workload's, or failing that holds the target."""
    weights = np.array([ARITY_WEIGHTS[len(candidate.columns) - 1] for candidate in candidates])
    if workload:
        wanted = [any(set(c.columns) <= set(chosen) for chosen in workload) for c in candidates]
        weights *= np.where(wanted, 1.0, OFF_WORKLOAD_WEIGHT)
    elif schema.target:
        target = list(schema.columns).index(schema.target)
        weights *= np.where([target in c.columns for c in candidates], 1.0, off_target)
    return weights / weights.max()


SWEEPS = 8


def fitted_pool(
    pool: Pool, measured: Sequence[Measurement], noisy_rows: int, rng: np.random.Generator
) -> Pool:
    rows = CodedRows(pool.codes)
    potentials = [
        Potential.of(m, rows.counts(m.marginal, pool.weights), noisy_rows) for m in measured
    ]
    pool = refitted(pool, potentials)
    for _ in range(SWEEPS):
        pool = refitted(gibbs_sweep(pool.resampled(len(pool), rng), potentials, rng), potentials)
    return pool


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
