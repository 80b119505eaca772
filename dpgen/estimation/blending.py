"""Mixing public rows into a fitted pool. This is post-processing.

The two err in different ways: the pool where it was not measured, and the public rows by chance and
by any shift. So a mix of them is closer to the private rows than either is.
"""

from dataclasses import replace

import numpy as np
import torch

from dpgen.estimation.calibration import Target, calibrated_weights
from dpgen.estimation.columns import Columns, pooled_count
from dpgen.estimation.imputation import imputed
from dpgen.estimation.pool import Pool
from dpgen.estimation.zeros import allowed_rows
from dpgen.statistics.candidates import levels
from dpgen.statistics.contrast import Contrast
from dpgen.statistics.counting import Incidence, by_column, counts_of
from dpgen.statistics.marginal import CodedRows, Marginal
from dpgen.statistics.statistic import Measurement, Measurements
from dpgen.statistics.workload import some_sets

MOST_SETS, MOST_CELLS = 200, 20_000  # of the contrast, and in one of its marginals
LEVEL = 2  # of `candidates.levels`, at which the contrast compares the rows
CLIP_SDS = 3.0
SHARES = np.linspace(0, 0.95, 96)  # some of the pool stays, for what the public rows never show
SHARE_ODDS = np.where(SHARES > 0, 1, 20)  # before it is measured
IMPUTED_ROWS = 50_000


def public_pool(
    pool: Pool,
    columns: Columns,
    measurements: Measurements,
    rng: np.random.Generator,
    device: torch.device,
) -> Pool | None:
    """The public rows, completed from the pool and weighted towards the private counts.

    Rows that break a rule or a pattern are left out. It is None if no row or column is of use.
    """
    prior, total = columns.prior, pooled_count(measurements, columns)
    if prior is None or len(columns.one_way) - len(prior.unused) < 2:
        return None
    copies = max(IMPUTED_ROWS // len(prior.rows), 1) if prior.unused else 1
    codes = imputed(prior.rows.codes.repeat(copies, axis=0), prior.unused, pool, rng, device)
    raked = prior.raked.repeat(copies) * allowed_rows(columns.zeros, codes)
    if not raked.any():
        return None
    codes, weights = codes[raked > 0], torch.tensor(raked[raked > 0] / raked.sum(), device=device)

    # With this ridge, calibration gives the posterior mean of rows that err as so many would.
    measured = [*columns.one_way, *columns.joint(measurements)]
    worth = prior.worth(columns.joint(measurements), total)
    operator = Incidence([each.statistic for each in measured], by_column(codes, device))
    means = weights.new_tensor(np.concatenate([each.sums for each in measured]) / total)
    noise = np.concatenate([np.full(len(each.sums), (each.sd / total) ** 2) for each in measured])
    variances = operator.totals(weights) + len(measured) / len(codes)
    target = Target.of(means, variances, weights.new_tensor(noise * worth), np.inf)
    weights = calibrated_weights([(operator, target)], weights, [m.statistic for m in measured])
    return Pool.of_rows(codes, weights.cpu().numpy(), columns.proportions)


def contrast_of(
    pool: Pool, public: Pool, columns: Columns, rng: np.random.Generator, device: torch.device
) -> Contrast:
    """Real rows score between the two, at the mix that fits their small marginals best.

    That is by least squares, in which a cell counts by one over the sd that its size gives it.
    """
    axes = [
        levels(at, own, columns.numbers.get(at))[LEVEL]
        for at, own in enumerate(columns.proportions)
    ]
    sets = some_sets(range(len(axes)), min(3, len(axes)), MOST_SETS, rng)
    every = sorted((Marginal(tuple(axes[at] for at in own)) for own in sets), key=lambda m: m.size)
    marginals = [each for each in every if each.size <= MOST_CELLS] or every[:1]
    ours, theirs = (
        counts_of(
            marginals, by_column(rows.codes, device), torch.tensor(rows.weights, device=device)
        )
        for rows in (pool, public)
    )
    terms = [(b - a) / np.sqrt(a + b + 1e-12) for a, b in zip(ours, theirs, strict=True)]
    middles = [term @ (a + b) / 2 for term, a, b in zip(terms, ours, theirs, strict=True)]
    centred = tuple(
        (t - middle).astype(np.float32) for t, middle in zip(terms, middles, strict=True)
    )
    contrast = Contrast(tuple(marginals), centred, np.inf, (0, 0))
    scored = [(contrast.of_codes(CodedRows(rows.codes)), rows.weights) for rows in (pool, public)]
    clip = CLIP_SDS * np.sqrt(np.mean([weights @ own**2 for own, weights in scored]) + 1e-12)
    low, high = (float(weights @ own.clip(-clip, clip)) for own, weights in scored)
    return replace(contrast, clip=float(clip), means=(low, high))


def public_share(measured: Measurement[Contrast], total: float) -> float:
    """The part of the mix that is public rows. It is a posterior median, so it may be exactly 0."""
    low, high = measured.statistic.means
    span = max(high - low, 1e-12)
    share, sd = (measured.sums[0] / total - low) / span, measured.sd / total / span
    logs = np.log(SHARE_ODDS) - np.square((SHARES - share) / sd) / 2
    beliefs = np.exp(logs - logs.max()).cumsum()
    return float(SHARES[beliefs.searchsorted(beliefs[-1] / 2)])


def blended(
    pool: Pool, public: Pool, share: float, columns: Columns, rng: np.random.Generator
) -> Pool:
    """Public rows are repeated, so that each gets as many values drawn as its weight calls for."""
    if not (count := round(share * len(pool))):
        return pool
    copies = max(count // len(public), 1)
    codes = np.concatenate([pool.codes, public.codes.repeat(copies, axis=0)])
    weights = np.r_[(1 - share) * pool.weights, share * public.weights.repeat(copies) / copies]
    return Pool.of_rows(codes, weights, columns.proportions)
