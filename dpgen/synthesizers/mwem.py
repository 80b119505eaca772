"""MWEM (Hardt, Ligett and McSherry 2012), with whole marginals for queries.

On the distinct rows of a public table in place of the domain, it is PMW-Pub (Liu et al. 2021).
"""

import math
from collections.abc import Sequence

import numpy as np

from dpgen.common.progress import Report
from dpgen.common.types import Floats, Ints
from dpgen.estimation.reweighting import Potential, refit
from dpgen.marginals.marginal import CodedRows, Marginal
from dpgen.marginals.signal import signal
from dpgen.privacy.handle import PrivateCodes
from dpgen.privacy.ledger import Allowance
from dpgen.synthesizers.columns import Columns
from dpgen.tables.coding import CODE

MOST_DOMAIN_CELLS = 2_000_000
SELECTION_SHARE = 0.2
SIGNAL_PER_ROUND = 150  # rows for each sd of noise, were the whole budget spent on one count
ROUNDS = (3, 60)
REPLAYS, LAST_REPLAYS = 2, 20


def whole_domain(sizes: Sequence[int]) -> Ints:
    codes = np.empty((math.prod(sizes), len(sizes)), dtype=CODE, order="F")
    rest = np.arange(len(codes))
    for at, size in enumerate(sizes):
        rest, codes[:, at] = np.divmod(rest, size)
    return codes


def mwem(
    support: Ints,
    weights: Floats,
    workload: Sequence[Marginal],
    columns: Columns,
    private: PrivateCodes,
    allowance: Allowance,
    rounds: int | None,
    report: Report,
) -> Floats:
    """Weights on the support's rows. Each round measures a bad marginal, and replays them all."""
    rows, n = CodedRows(support), columns.noisy_rows
    rounds = rounds or int(np.clip(signal(n, allowance.rho) / SIGNAL_PER_ROUND, *ROUNDS))
    selecting = allowance.part(SELECTION_SHARE / rounds)
    measuring = allowance.part((1 - SELECTION_SHARE) / rounds)
    noise = np.array([marginal.size for marginal in workload]) / math.sqrt(math.pi * measuring.rho)

    potentials = [Potential.of(m, rows.counts(m.marginal, weights), n) for m in columns.one_way]
    for done in range(1, rounds + 1):
        weights = refit(rows, weights, potentials, REPLAYS)
        estimates = [rows.counts(marginal, weights) * n for marginal in workload]
        worst = private.select_marginal(workload, estimates, noise / 2, noise**0, selecting)
        measured = private.measure(workload[worst], measuring)
        potentials.append(Potential.of(measured, estimates[worst] / n, n))
        report(done, rounds)
    return refit(rows, weights, potentials, LAST_REPLAYS)
