"""What the estimator aims at: each measured cell's denoised proportion, and how firmly it is held.

A cell's target is a site of expectation propagation: with it, the model's answer and its response
to the noisy count are the posterior's.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np
import torch

from dpgen.common.types import Floats, Ints
from dpgen.estimation.calibration import Target
from dpgen.estimation.columns import Columns
from dpgen.estimation.consistency import Pooled, consistent
from dpgen.estimation.denoising import ONE_WAY_RIDGE
from dpgen.estimation.shrinkage import positive_proportions, posterior
from dpgen.estimation.zeros import empty_cells
from dpgen.statistics.marginal import Marginal, interaction_fraction
from dpgen.statistics.statistic import Measurement

LEAST_RATIO = 1e-4  # of a target to what the model expected, which bounds θ's centre
MOST_RIDGE = 1e3
LEAST_RIDGE = 0.3  # in sds of a measured proportion
PRIOR_TAIL = 0.3  # the prior weight of each next dispersion
RAKING_PASSES = 4


class Targets:
    """A target for every measurement. The first are the columns' own, one for each."""

    def __init__(
        self,
        columns: Columns,
        device: torch.device,
    ) -> None:
        self.measured = list(columns.one_way)
        self._columns, self._rows = len(columns.one_way), columns.noisy_rows
        self._bins = {at: len(own) for at, own in columns.numbers.items()}
        self._zeros, self._device = columns.zeros, device
        self._informed = columns.informed
        self._priors: list[tuple[torch.Tensor, float]] = []
        self._each: list[Target] = []
        self.revise()

    def add(
        self,
        measurements: Sequence[Measurement[Marginal]],
        current: Sequence[Floats],
        sampling: float,
    ) -> list[Target]:
        """Take in measurements, with the model's present proportions, and return their targets.

        `sampling` is 1 over the number of particles that those proportions come from.
        """
        for measured, proportions in zip(measurements, current, strict=True):
            # What a forbidden cell shows is noise alone.
            empty = empty_cells(self._zeros, measured.statistic)
            expected = with_unseen(proportions, measured.statistic, sampling)
            expected[empty] *= LEAST_RATIO
            self._priors.append((self._tensor(expected), sampling + 1 / self._rows))
            self.measured.append(replace(measured, sums=measured.sums * ~empty))
        self.revise(kept=len(self._priors) - len(measurements))
        return self._each[len(self._each) - len(measurements) :]

    def revise(self, kept: int = 0) -> None:
        """Work the targets out again from all measurements, but for the first few joint ones."""
        estimates, first = consistent(self.measured), self._columns + kept
        total = max(estimates[0].counts.sum(), self._rows / 2)
        for at in (*range(self._columns), *range(first, len(estimates))):
            estimates[at] = self._informed(self.measured[at].statistic, estimates[at], total)
        self._each[: self._columns] = [self._one_way(e, total) for e in estimates[: self._columns]]
        self._each[first:] = [
            self._joint(at, estimates[at], total) for at in range(first, len(estimates))
        ]
        self.all = Target.joined(self._each)

    def _one_way(self, estimate: Pooled, total: float) -> Target:
        sd = np.sqrt(estimate.variance) / total
        proportions = self._tensor(positive_proportions(estimate.counts / total, sd))
        return Target.of(proportions, proportions, self._tensor(ONE_WAY_RIDGE * sd), proportions)

    def _joint(self, at: int, estimate: Pooled, total: float) -> Target:
        (expected, sampling), marginal = (
            self._priors[at - self._columns],
            self.measured[at].statistic,
        )
        noisy = self._tensor(estimate.counts / total)
        noise = self._tensor(estimate.variance / total**2)
        mean, variance = denoised(marginal, self._bins, noisy, noise, expected, sampling)
        return site(
            self._raked(marginal, mean, variance, estimate, total), variance, noise, expected
        )

    def _raked(
        self,
        marginal: Marginal,
        mean: torch.Tensor,
        variance: torch.Tensor,
        estimate: Pooled,
        total: float,
    ) -> torch.Tensor:
        """Denoising cell by cell biases a table's sums, which other measurements may know well.

        Many tables that share a sum would outvote them, so each is scaled back to what is known.
        """
        if marginal.parity:
            return mean / mean.sum()
        table, spread = (v.cpu().numpy().reshape(marginal.shape) for v in (mean, variance))
        noisy, cells = estimate.counts.reshape(marginal.shape) / total, np.indices(marginal.shape)

        goals = []
        for ways, (noise, borrowed) in estimate.shared_pairs.items():
            groups = np.ravel_multi_index(cells[list(ways)], [marginal.shape[way] for way in ways])
            own, observed, doubt = (
                np.bincount(groups.ravel(), v.ravel()) for v in (table, noisy, spread)
            )
            gain = borrowed * doubt / (doubt + noise / total**2)
            goals.append((groups, np.maximum(own + gain * (observed - own), (1 - gain) * own)))
        for way, axis in enumerate(marginal.axes):
            known = self._each[axis.column].means.cpu().numpy()
            goals.append((cells[way], np.bincount(axis.groups, known)))
        for groups, goal in RAKING_PASSES * goals:
            table = table * (goal / np.bincount(groups.ravel(), table.ravel()))[groups]
        return self._tensor(table.ravel())

    def _tensor(self, values: Floats) -> torch.Tensor:
        return torch.tensor(values, dtype=torch.float64, device=self._device)


def denoised(
    marginal: Marginal,
    bins: Mapping[int, int],
    noisy: torch.Tensor,
    noise: torch.Tensor,
    expected: torch.Tensor,
    sampling: float,
) -> tuple[torch.Tensor, torch.Tensor]:
    """Each cell's posterior mean and variance. `bins` has each column's number of ordered codes.

    Neighbouring bins err alike, so their sums are denoised first, and move the prior.
    """
    mean, variance = expected, torch.zeros_like(expected)
    for cells, shape in _coarse_to_fine(marginal, bins):
        groups = torch.from_numpy(cells).to(expected.device)
        observed, error, prior = (groups.bincount(values) for values in (noisy, noise, mean))
        freedom = interaction_fraction(shape) or 0.5
        sums, spread = posterior(observed, error, prior, prior * sampling, PRIOR_TAIL, freedom)
        within = mean / prior[groups]
        mean = (within * sums[groups]).clamp(min=LEAST_RATIO * expected)
        unexplained = (1 - spread / error).clamp(min=0)
        variance = variance * unexplained[groups] + within**2 * spread[groups]
    return mean, variance


def site(
    mean: torch.Tensor, variance: torch.Tensor, noise: torch.Tensor, expected: torch.Tensor
) -> Target:
    ridge = (mean * (noise / variance - 1)).clamp(min=LEAST_RIDGE * noise.sqrt())
    # Over thousands of rare cells, a ridge with no slack would ask for rows that cannot be.
    return Target(mean, mean, ridge.clamp(max=MOST_RIDGE), mean, (mean / expected).log())


def with_unseen(proportions: Floats, marginal: Marginal, sampling: float) -> Floats:
    """Add the mass of the cells that no particle is in (Good 1953), spread by independence."""
    singletons = np.sum((proportions > 0) & (proportions < 1.5 * sampling))
    table, independent = proportions.reshape((2,) if marginal.parity else marginal.shape), 1.0
    for way in range(table.ndim):
        own = table.sum(axis=tuple(set(range(table.ndim)) - {way})) + sampling / 2
        independent = np.multiply.outer(independent, own)
    smoothed = proportions + (singletons + 1) * sampling * np.ravel(independent)
    return smoothed / smoothed.sum()


def _coarse_to_fine(
    marginal: Marginal, bins: Mapping[int, int]
) -> Iterator[tuple[Ints, tuple[int, ...]]]:
    """Ever finer ways to merge a table's neighbouring bins: each cell's group, and their shape."""
    for run in () if marginal.parity else (4, 2):
        merged = []
        for axis in marginal.axes:
            groups = np.arange(axis.size)
            ordered = axis.groups[bins[axis.column] - 1] + 1 if axis.column in bins else 0
            if ordered >= 2 * run:  # missing values keep a group to themselves
                groups = np.where(groups < ordered, groups // run, (ordered - 1) // run + 1)
            merged.append(groups)
        if (shape := tuple(int(groups[-1]) + 1 for groups in merged)) != marginal.shape:
            yield np.ravel_multi_index(np.ix_(*merged), shape).ravel(), shape
    yield np.arange(marginal.size), marginal.shape
