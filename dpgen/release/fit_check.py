"""How closely a run's mixture fits its own noisy measurements. Checking costs no privacy."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from statistics import fmean

import numpy as np
import torch

from dpgen.common.errors import quote
from dpgen.common.types import Floats
from dpgen.estimation.mixture import Mixture
from dpgen.marginals.counting import CPU, by_column, counts_of
from dpgen.marginals.marginal import Marginal
from dpgen.release.measurements import Answers

SDS_95 = 1.96
# A fit that shrinks noisy counts keeps some distance from them, and so does chance.
SHRINKAGE, CHANCE_SDS = 1.25, 3.0
# What may be left unexplained, as proportions of the rows: on average, and in one marginal.
MOST_MEAN_EXCESS, MOST_EXCESS = 0.015, 0.1
DIVERGED_MEAN_EXCESS = 0.05
# Weights that have collapsed onto few rows are a fault of the fit, so they excuse no more than this
# many times the variance of even weights on a pool, which has at least so many rows.
MOST_DESIGN_EFFECT, LEAST_POOL = 4, 1_000


@dataclass(frozen=True)
class MeasuredFit:
    """A measurement beside the mixture's answer to it, all as proportions of the rows."""

    marginal: Marginal
    synthetic: Floats
    measured: Floats
    sd: float
    sampling: float  # 1 over the mixture's effective number of rows

    @property
    def columns(self) -> tuple[int, ...]:
        return self.marginal.columns

    @property
    def margin(self) -> float:
        return SDS_95 * self.sd

    @cached_property
    def gap(self) -> float:
        """Half the L1 distance: the proportion of rows that would have to move."""
        return float(np.abs(self.synthetic - self.measured).sum() / 2)

    @property
    def noise(self) -> float:
        """The gap that the real table itself would be expected to show."""
        return self.noise_on(self.marginal.size)

    def noise_on(self, cells: int) -> float:
        """The same once the counts are summed into fewer cells, if their noise is independent."""
        return self.sd * math.sqrt(cells * self.marginal.size / (2 * math.pi))

    @cached_property
    def within(self) -> int:
        """The cells whose synthetic proportion is inside the error bar."""
        return int(np.sum(np.abs(self.synthetic - self.measured) <= self.margin))

    @cached_property
    def excess(self) -> float:
        """The part of the gap that neither the noise nor the mixture's finite size explains."""
        variances = self.sd**2 + self.synthetic * self.sampling
        expected = np.sqrt(variances).sum() / math.sqrt(2 * math.pi)
        spread = math.sqrt((1 - 2 / math.pi) * variances.sum()) / 2
        return max(0.0, self.gap - SHRINKAGE * float(expected) - CHANCE_SDS * spread)


def measured_fits(mixture: Mixture, answers: Answers, noised: bool) -> list[MeasuredFit]:
    """Each column's, and then every marginal's in the order of its measuring."""
    measurements, total = [*answers.columns.one_way, *answers.marginals], _total_rows(answers)
    weights = torch.from_numpy(mixture.weights / mixture.weights.sum()).double()
    excused = MOST_DESIGN_EFFECT / max(len(weights), LEAST_POOL)
    sampling, codes = min(float(weights.square().sum()), excused), by_column(mixture.codes, CPU)
    synthetic = counts_of([measured.marginal for measured in measurements], codes, weights)
    # A baseline without noise stores a nominal sd, which sets its defaults.
    scale = 1 / total if noised else 0
    return [
        MeasuredFit(m.marginal, own, m.counts / total, m.sd * scale, sampling)
        for m, own in zip(measurements, synthetic, strict=True)
    ]


def _total_rows(answers: Answers) -> float:
    """From the measurements' own totals, as the noisy count's error would outgrow an error bar.

    A number's own counts are left out: they were smoothed to be positive, which adds rows.
    """
    columns = answers.columns
    plain = [m for at, m in enumerate(columns.one_way) if at not in columns.numbers]
    if not (plain := [*plain, *answers.marginals]):
        return columns.noisy_rows
    precisions = [1 / (m.marginal.size * m.main_effect_sd**2) for m in plain]
    total = np.average([measured.counts.sum() for measured in plain], weights=precisions)
    return max(float(total), columns.noisy_rows / 2)


def diverged(fits: Sequence[MeasuredFit]) -> bool:
    """Whether the rows are far from the measurements as a whole, and not just a little off."""
    return bool(fits) and fmean(fit.excess for fit in fits) > DIVERGED_MEAN_EXCESS


def misfit(fits: Sequence[MeasuredFit], names: Sequence[str]) -> str | None:
    """In words, how the rows miss the measurements by more than their noise explains, if so."""
    if not fits:
        return None
    worst = max(fits, key=lambda fit: fit.excess)
    if np.mean([fit.excess for fit in fits]) <= MOST_MEAN_EXCESS and worst.excess <= MOST_EXCESS:
        return None
    missed = sum(fit.excess > MOST_MEAN_EXCESS for fit in fits)
    return (
        f"The synthetic rows miss {missed} of the run's {len(fits)} measurements by more than "
        f"their noise explains. On {', '.join(quote(names[at]) for at in worst.columns)} the gap "
        f"is {worst.gap:.0%} of the rows, where noise would give {worst.noise:.0%}."
    )
