"""New rows for a pool whose weights have collapsed. This is post-processing: it sees no row."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from dpgen.common.types import Floats, Ints
from dpgen.estimation.pool import Pool
from dpgen.estimation.resampling import draw_codes
from dpgen.estimation.reweighting import Potential
from dpgen.marginals.marginal import CodedRows, Marginal


def gibbs_sweep(pool: Pool, potentials: Sequence[Potential], rng: np.random.Generator) -> Pool:
    """Redraw each column in turn under p(x | latent)^power · exp(Σ θ), with the latent held."""
    rows = CodedRows(pool.codes.copy(order="F"))
    energies = [term for p in potentials for term in [(p.marginal, p.theta), *p.slopes]]
    for column in rng.permutation(len(pool.sizes)):
        logs = pool.log_probabilities[column]
        # Flatten what the latent adds, but not how common each code is overall.
        overall = np.log(np.exp(logs[:2000]).mean(axis=0))
        terms = [(pool.power * logs + (1 - pool.power) * overall, pool.latents)]
        for marginal, theta in energies:
            if any(axis.column == column for axis in marginal.axes):
                terms.append(_conditional(marginal, theta, column, rows))
        rows.set_column(column, draw_codes(terms, rng))
    return replace(pool, codes=rows.codes)


def _conditional(
    marginal: Marginal, theta: Floats, column: int, rows: CodedRows
) -> tuple[Floats, Ints]:
    """θ as a table [the other columns' cell, this column's code], and each row's cell."""
    axes = marginal.axes
    at = [axis.column for axis in axes].index(column)
    theta = np.moveaxis(theta.reshape(marginal.shape), at, -1)
    table = theta.reshape(-1, axes[at].size)[:, axes[at].groups]
    return table, rows.cells(Marginal(axes[:at] + axes[at + 1 :]))
