"""MWEM (Hardt, Ligett and McSherry 2012), with whole marginals for queries.

On the distinct rows of a public table in place of the domain, it is PMW-Pub (Liu et al. 2021).
"""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from dpgen.common.errors import OptionError
from dpgen.common.progress import Report
from dpgen.common.types import Floats, Ints
from dpgen.estimation.reweighting import Potential, refit
from dpgen.marginals.marginal import CodedRows, Marginal, Measurement
from dpgen.marginals.signal import signal
from dpgen.privacy.handle import PrivateCodes
from dpgen.privacy.ledger import Allowance
from dpgen.synthesizers.columns import Columns
from dpgen.synthesizers.interface import Budget, PrivateData
from dpgen.synthesizers.method import QUERY_FRACTIONS, Fitted, Method, most_codes
from dpgen.synthesizers.options import QueriesConfig
from dpgen.tables.coding import CODE
from dpgen.tables.schema import Schema

MOST_DOMAIN_CELLS = 2_000_000
SELECTION_FRACTION = 0.2
SIGNAL_PER_ROUND = 150  # rows for each sd of noise, were the whole budget spent on one count
ROUNDS = (3, 60)
REPLAYS, LAST_REPLAYS = 2, 20


class Mwem(Method):
    fractions = QUERY_FRACTIONS
    needs_workload = True

    queries: QueriesConfig = QueriesConfig()

    def fit(self, data: PrivateData, budget: Budget) -> Fitted:
        domain = whole_domain(data.sizes)
        return self._reweighted(data, budget, domain, np.ones(len(domain)))

    def _reweighted(
        self, data: PrivateData, budget: Budget, support: Ints, start: Floats | Ints
    ) -> Fitted:
        allowance, report = budget._stage("queries")
        given = self.workload_on(data), data._columns, data._codes, allowance, self.queries.rounds
        weights, measured = mwem(support, start / start.sum(), *given, report)
        return Fitted(support, weights, measured=measured)

    def check(self, schema: Schema) -> None:
        if (cells := math.prod(most_codes(schema))) > MOST_DOMAIN_CELLS:
            size = f"{cells:,}" if cells < 10**15 else f"about 10^{math.log10(cells):.0f}"
            raise OptionError(
                "method",
                f"mwem holds the whole domain, which has up to {size} cells; the limit is "
                f"{MOST_DOMAIN_CELLS:,}. List fewer columns, or use boosted-gan, pmw-pub or fem.",
            )
        super().check(schema)


class PmwPub(Mwem):
    fractions = QUERY_FRACTIONS | {"queries": 0.78, "support": 0.02}
    public_rows = "required"

    def fit(self, data: PrivateData, budget: Budget) -> Fitted:
        assert data._public is not None
        support, repeats = np.unique(data._public, axis=0, return_counts=True)
        allowance, report = budget._stage("support")
        rows, workload = data.noisy_rows, self.workload_on(data)
        error, sd = data._codes.best_mixture_error(support, workload, rows, allowance)
        report(1, 1, best_mixture_error=error / rows)
        tables = {"best_mixture.csv": pd.DataFrame({"error": [error / rows], "se": [sd / rows]})}
        return replace(self._reweighted(data, budget, support, repeats), tables=tables)

    def check(self, schema: Schema) -> None:
        Method.check(self, schema)  # it never holds the whole domain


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
) -> tuple[Floats, list[Measurement]]:
    """Weights on the support's rows. Each round measures a bad marginal, and replays them all."""
    rows, n = CodedRows(support), columns.noisy_rows
    rounds = rounds or int(np.clip(signal(n, allowance.rho) / SIGNAL_PER_ROUND, *ROUNDS))
    selecting = allowance.part(SELECTION_FRACTION / rounds)
    measuring = allowance.part((1 - SELECTION_FRACTION) / rounds)
    noise = np.array([marginal.size for marginal in workload]) / math.sqrt(math.pi * measuring.rho)

    potentials = [Potential.of(m, rows.counts(m.marginal, weights), n) for m in columns.one_way]
    measured = []
    for done in range(1, rounds + 1):
        weights = refit(rows, weights, potentials, REPLAYS)
        estimates = [rows.counts(marginal, weights) * n for marginal in workload]
        worst = private.select_marginal(workload, estimates, noise / 2, noise**0, selecting)
        measured.append(private.measure(workload[worst], measuring))
        potentials.append(Potential.of(measured[-1], estimates[worst] / n, n))
        report(done, rounds)
    return refit(rows, weights, potentials, LAST_REPLAYS), measured
