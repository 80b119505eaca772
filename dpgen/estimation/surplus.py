"""The last word: written rows, calibrated to every measurement at once.

Rules, formulas and the drawing of values all move rows away from what the mixture was fitted to. So
a surplus of finished rows is drawn, weighted to agree with the measurements, and then thinned to
the number wanted in a way that keeps that agreement.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import torch

from dpgen.common.types import Floats
from dpgen.estimation import denoising
from dpgen.estimation.balancing import balanced_part, halvings_for
from dpgen.estimation.calibration import Target, calibrated_weights
from dpgen.estimation.columns import Columns, pooled_count
from dpgen.estimation.declared import declared_estimates, evidence_of, of_estimates
from dpgen.estimation.drawing import tried_values
from dpgen.estimation.mixture import Mixture
from dpgen.estimation.pool import systematic
from dpgen.statistics.counting import CPU
from dpgen.statistics.marginal import Marginal
from dpgen.statistics.operators import Dense, Operator
from dpgen.statistics.score import ModelScore
from dpgen.statistics.statistic import Measurements, Statistic, of_kind
from dpgen.statistics.units import Units
from dpgen.tables.table import Table

SURPLUS = 4  # times the real rows, for a mixture of few distinct rows
SIZES = (100_000, 500_000)


@dataclass(frozen=True)
class Surplus:
    """Finished rows with weights. `mixture` has their codes and those weights, row for row."""

    rows: Table
    mixture: Mixture
    scores: Floats | None = None  # of the declared analyses, at [row, entry]

    @classmethod
    def drawn(cls, mixture: Mixture, noisy_rows: int, rng: np.random.Generator) -> Self:
        """With equal weights."""
        effective = int(mixture.weights.sum() ** 2 / np.square(mixture.weights).sum())
        most = min(len(mixture.weights), max(effective, SIZES[1]))
        rows = mixture.draw(max(most, min(SURPLUS * noisy_rows, SIZES[0])), rng)
        weights = np.full(len(rows), 1 / len(rows))
        return cls(rows, replace(mixture, codes=mixture.encoded(rows), weights=weights))

    def calibrated(
        self,
        source: Mixture,
        columns: Columns,
        measurements: Measurements,
        device: torch.device = CPU,
    ) -> Self:
        """Weighted to agree with the measurements. The rows were drawn from `source`."""
        marginals, parts, scores = self.targets(source, columns, measurements, device)
        weights = torch.tensor(self.mixture.weights, device=device)
        weights = calibrated_weights(parts, weights, marginals)
        return type(self)(self.rows, replace(self.mixture, weights=weights.cpu().numpy()), scores)

    def targets(
        self, source: Mixture, columns: Columns, measurements: Measurements, device: torch.device
    ) -> tuple[list[Marginal], list[tuple[Operator, Target]], Floats | None]:
        """The measured marginals, each operator on the rows with its target, and the `scores`."""
        units = Units(self.rows, source.modelling, source.coding)
        weights = torch.tensor(self.mixture.weights, device=device)
        given = columns, measurements, source, self.mixture.codes, weights
        marginals, cells = denoising.of_marginals(*given)
        parts, total = [cells], pooled_count(measurements, columns)
        for measured in measurements:
            if _is_plain_sum(measured.statistic, columns):
                operator = measured.statistic.operator(units, device)
                if target := denoising.of_sum(measured, operator, weights, total):
                    parts.append((operator, target))
        scores: Sequence[tuple[Dense, Target]] = []
        if of_kind(measurements, ModelScore):
            estimates = declared_estimates(evidence_of(source, columns, measurements))
            scores = list(of_estimates(estimates, self.rows, weights, columns.noisy_rows))
        kept = np.hstack([each.vectors.cpu().numpy() for each, _ in scores]) if scores else None
        return marginals, [*parts, *scores], kept

    def chosen(self, count: int, rng: np.random.Generator, anew: bool = False) -> Table:
        """So many rows in random order, which match the weights better than chance would.

        A row that is drawn again gets other values in the same bins, if they keep the rules. With
        `anew`, every row does, as an earlier draw has used them.
        """
        halvings = halvings_for(count)
        drawn = systematic(self.mixture.weights, count << halvings, rng)
        if halvings:
            scores = None if self.scores is None else self.scores[drawn]
            drawn = drawn[balanced_part(self.rows.take(drawn), halvings, rng, scores)]
        order = rng.permutation(count)
        drawn, is_again = drawn[order], np.r_[False, np.diff(drawn) == 0][order] | anew
        fresh, broken = tried_values(
            self.mixture.modelling,
            lambda codes: self.mixture.decoded(codes, rng).values,
            self.mixture.codes[drawn[is_again]],
        )
        fresh[broken] = self.rows.values[drawn[is_again][broken]]
        if anew:
            return Table(self.rows.schema, fresh)
        lines = np.where(is_again, len(self.rows) + is_again.cumsum() - 1, drawn)
        return Table(self.rows.schema, np.hstack([self.rows.values.T, fresh.T]).take(lines, 1).T)


def _is_plain_sum(statistic: Statistic, columns: Columns) -> bool:
    """Whether it is held by the denoiser that serves any statistic, and not by one of its own."""
    has_own = isinstance(statistic, Marginal | ModelScore) or any(
        statistic is histogram.statistic for histogram in columns.histograms
    )
    return statistic.is_fitted and not (has_own or statistic.reads_children)
