"""HDMM for marginals (McKenna et al. 2018): choose what to measure, then least squares.

A marginal is the sum of its residuals: for each subset b of its columns, the marginal on b,
centred along each axis. Their errors are independent, so each is estimated by itself.
"""

import math
from collections.abc import Iterator, Sequence
from itertools import combinations, product

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.optimize import minimize
from scipy.special import softmax

from dpgen.common.errors import OptionError
from dpgen.common.progress import Report
from dpgen.common.types import Floats
from dpgen.privacy.handle import PrivateUnits
from dpgen.privacy.ledger import Budget
from dpgen.statistics.marginal import Marginal
from dpgen.statistics.statistic import Measurement
from dpgen.synthesizers.interface import PrivateData
from dpgen.synthesizers.marginal_rounds import MarginalRounds
from dpgen.synthesizers.method import Method
from dpgen.synthesizers.steps import Step, Synthesis
from dpgen.tables.coding import Coding
from dpgen.tables.schema import Schema

NEGLIGIBLE = 1e-3  # of the largest fraction


class _Measuring(MarginalRounds):
    """It measures a whole strategy at once, and then fits as a refit of marginal rounds does."""

    stage = "queries"

    def run(self, synthesis: Synthesis, data: PrivateData, budget: Budget) -> Synthesis:
        assert self.workload is not None
        workload = self.workload.marginals(data.columns.coding.schema, data.sizes)
        measured = measure_strategy(workload, data.private, budget, data.report)
        answers = least_squares(workload, measured)
        data.tables["answers.csv"] = _answers_table(answers, data.columns.coding)
        return self.refit(synthesis, data)


class Hdmm(Method):
    needs_workload = True
    only_gaussian = True
    effort = 2.0

    def steps(self) -> list[Step]:
        return [_Measuring(0.8, workload=self.workload)]

    def check(self, schema: Schema) -> None:
        if self.workload and self.workload.kind == "parities":
            raise OptionError("method", "hdmm answers a workload of marginals, and not parities.")
        super().check(schema)


def _subsets(marginal: Marginal) -> Iterator[Marginal]:
    for ways in range(len(marginal.axes) + 1):
        yield from map(Marginal, combinations(marginal.axes, ways))


class Strategy:
    """Fractions θ²/‖θ‖² of the budget, over the subsets of the workload's sets."""

    def __init__(self, workload: Sequence[Marginal]) -> None:
        self.sets = list(dict.fromkeys(b for a in workload for b in _subsets(a)))
        place = {b: at for at, b in enumerate(self.sets)}
        entries = [(1 / a.size, place[b], place[a]) for a in self.sets for b in _subsets(a)]
        values, *places = zip(*entries, strict=True)
        self._within = sparse.csr_array((values, tuple(places)))  # [b, a]: 1/N_a if b ⊆ a
        wanted = np.bincount([place[a] for a in workload], minlength=len(place))
        dimensions = np.array([math.prod(n - 1 for n in b.shape) for b in self.sets])
        self._need = dimensions * (self._within @ wanted)

        start = np.where(wanted, 0.0, -2.0)
        fractions = softmax(minimize(self._log_error, start, jac=True, method="L-BFGS-B").x)
        kept = (fractions > NEGLIGIBLE * fractions.max()) | (wanted > 0)
        self.fractions = np.where(kept, fractions.clip(min=1e-9), 0)
        self.fractions /= self.fractions.sum()

    def _log_error(self, logits: Floats) -> tuple[float, Floats]:
        fractions = softmax(logits)
        precisions = self._within @ fractions
        error = (self._need / precisions).sum()
        gradient = -(self._within.T @ (self._need / precisions**2)) / error
        return math.log(error), fractions * (gradient - gradient @ fractions)

    def expected_squared_error(self, rho: float) -> float:
        """Summed over the workload's cells."""
        return float((self._need / (self._within @ self.fractions)).sum()) / (2 * rho)


def measure_strategy(
    workload: Sequence[Marginal], private: PrivateUnits, budget: Budget, report: Report
) -> list[Measurement[Marginal]]:
    strategy = Strategy(workload)
    measured = []
    for done, (marginal, fraction) in enumerate(
        zip(strategy.sets, strategy.fractions, strict=True), 1
    ):
        if fraction:
            measured.append(private.measure(marginal, budget.part(fraction)))
        report(done, len(strategy.sets))
    return measured


def least_squares(
    workload: Sequence[Marginal], measured: Sequence[Measurement[Marginal]]
) -> list[Measurement[Marginal]]:
    """Unbiased answers, each with the standard error of its cells."""
    totals: dict[Marginal, Floats] = {}
    precisions: dict[Marginal, float] = {}
    for one in measured:
        a = one.statistic
        for b in _subsets(a):
            precision = b.size / (a.size * one.sd**2)
            summed = one.sums.reshape(a.shape).sum(axis=_others(a, b))
            totals[b] = totals.get(b, 0.0) + precision * _centred(summed)
            precisions[b] = precisions.get(b, 0) + precision

    answers = []
    for a in workload:
        counts, variance = np.zeros(a.shape), 0.0
        for b in _subsets(a):
            spread = b.size / a.size
            counts += spread * np.expand_dims(totals[b] / precisions[b], _others(a, b))
            variance += spread**2 / precisions[b] * math.prod(1 - 1 / n for n in b.shape)
        answers.append(Measurement(a, counts.ravel(), math.sqrt(variance)))
    return answers


def _others(a: Marginal, b: Marginal) -> tuple[int, ...]:
    return tuple(at for at, axis in enumerate(a.axes) if axis not in b.axes)


def _centred(counts: Floats) -> Floats:
    for axis in range(counts.ndim):
        counts = counts - counts.mean(axis=axis, keepdims=True)
    return counts


def _answers_table(answers: Sequence[Measurement[Marginal]], coding: Coding) -> pd.DataFrame:
    """A line for each cell: its columns and their values, its count, and the standard error."""
    names, labels = list(coding.schema.columns), coding.labels

    def cells(marginal: Marginal) -> list[str]:
        parts = (
            [f"{names[a.column]}={label}" for label in labels[a.column]] for a in marginal.axes
        )
        return ["; ".join(cell) for cell in product(*parts)]

    return pd.concat(
        pd.DataFrame({"marginal": at, "cell": cells(a.statistic), "count": a.sums, "se": a.sd})
        for at, a in enumerate(answers, start=1)
    ).round(3)
