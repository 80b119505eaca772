"""MWEM (Hardt, Ligett and McSherry 2012), with whole marginals for queries.

On the distinct rows of a public table in place of the domain, it is PMW-Pub (Liu et al. 2021).
"""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from dpgen.common.errors import OptionError
from dpgen.common.types import Floats, Ints
from dpgen.estimation.config import EstimatorConfig
from dpgen.estimation.estimator import Reweighting
from dpgen.marginals.candidates import ColumnSet
from dpgen.marginals.signal import signal
from dpgen.synthesizers.interface import Budget, PrivateData
from dpgen.synthesizers.method import QUERY_FRACTIONS, Fitted, Method, most_codes
from dpgen.synthesizers.options import QueriesConfig
from dpgen.tables.coding import CODE
from dpgen.tables.schema import Schema

MOST_DOMAIN_CELLS = 2_000_000
SELECTION_FRACTION = 0.2
SIGNAL_PER_ROUND = 150  # rows for each sd of noise, were the whole budget spent on one count
ROUNDS = (3, 60)


class Mwem(Method):
    fractions = QUERY_FRACTIONS
    needs_workload = True

    queries: QueriesConfig = QueriesConfig()
    estimator: EstimatorConfig = EstimatorConfig()

    def fit(self, data: PrivateData, budget: Budget) -> Fitted:
        domain = whole_domain(data.sizes)
        return self._reweighted(data, budget, domain, np.ones(len(domain)))

    def _reweighted(
        self, data: PrivateData, budget: Budget, support: Ints, start: Floats | Ints
    ) -> Fitted:
        """Weights on the support's rows. Each round measures a bad marginal, and refits to all."""
        allowance, report = budget._stage("queries")
        workload, n, private = self.workload_on(data), data.noisy_rows, data._codes
        affordable = int(np.clip(signal(n, allowance.rho) / SIGNAL_PER_ROUND, *ROUNDS))
        rounds = self.queries.rounds or affordable
        selecting = allowance.part(SELECTION_FRACTION / rounds)
        measuring = allowance.part((1 - SELECTION_FRACTION) / rounds)
        discount = 1 / (2 * math.sqrt(math.pi * measuring.rho))  # half a cell's expected noise

        model = Reweighting(
            support, start.astype(float), data._columns, self.estimator, data._device
        )
        model.finish()
        sets, measured = [ColumnSet((marginal,)) for marginal in workload], []
        for done in range(1, rounds + 1):
            estimates = n * np.concatenate(model.proportions(workload))
            choice = private.choice_of_marginal(sets, estimates, discounts=discount)
            measured.append(private.measure(workload[choice.choose(selecting)], measuring))
            model.add(measured[-1:])
            report(done, rounds)
        model.finish()
        return Fitted(support, model.weights, measured=measured)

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
