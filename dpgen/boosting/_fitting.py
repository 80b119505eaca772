"""Fitting a pool to marginals that were all measured beforehand. This is post-processing."""

from collections.abc import Sequence

import numpy as np

from dpgen.boosting._gibbs import gibbs_sweep
from dpgen.boosting._marginal_rounds import refitted
from dpgen.boosting._pool import Pool
from dpgen.queries._reweighting import Potential
from dpgen.tables._marginal import CodedRows, Measurement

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
