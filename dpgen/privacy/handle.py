"""The handle that methods hold in place of the private rows.

Every public method returns a value that went through the curator, or another handle. None takes
a sensitivity: each bounds one row's effect itself, whatever it is given.
"""

from collections.abc import Sequence

import numpy as np
import torch
from torch import nn

from dpgen.common.types import Floats, Ints
from dpgen.marginals.marginal import CodedRows, Marginal, Measurement
from dpgen.marginals.one_hot import block_starts
from dpgen.marginals.strategy import STRESS
from dpgen.privacy.best_mixture import best_mixture_error
from dpgen.privacy.curator import Curator, tamed
from dpgen.privacy.discriminators import DiscriminatorChoice, PrivateGradient, StepPlan
from dpgen.privacy.ledger import Allowance
from dpgen.privacy.teachers import Teachers, VotePlan


class QueryChoice:
    """Every cell of the marginals is a query. The negations of all follow them."""

    def __init__(self, rows: CodedRows, marginals: Sequence[Marginal], curator: Curator) -> None:
        counts = np.concatenate([rows.counts(marginal) for marginal in marginals])
        self._counts, self._curator = np.r_[counts, len(rows) - counts], curator

    def draw(self, estimates: Floats, each: Allowance, times: int) -> Ints:
        """Queries whose counts most exceed their estimates. A new row adds 0 or 1 to each."""
        scores = self._counts - tamed(estimates).reshape(self._counts.shape)
        return self._curator.draw(scores, 1.0, each, times)


class PrivateCodes:
    """The rows as codes. Each row's codes depend on that row and on public bins alone."""

    def __init__(self, codes: Ints, sizes: Sequence[int], curator: Curator) -> None:
        self.sizes = sizes
        self._rows, self._curator = CodedRows(codes), curator
        self._true_counts: dict[Marginal, Floats] = {}

    def _counts(self, marginal: Marginal) -> Floats:
        if marginal not in self._true_counts:
            self._true_counts[marginal] = self._rows.counts(marginal)
        return self._true_counts[marginal]

    def measure(self, marginal: Marginal, allowance: Allowance) -> Measurement:
        about = str([axis.column for axis in marginal.axes])
        noisy = self._curator.counts(self._counts(marginal), allowance, about)
        return Measurement(marginal, *noisy)

    def measure_links(self, marginal: Marginal, allowance: Allowance) -> Measurement:
        """As `measure`, where each column's own counts are known already."""
        about = f"links of {[axis.column for axis in marginal.axes]}"
        counts = self._counts(marginal).reshape(marginal.shape)
        noisy, sd = self._curator.links(counts, allowance, about)
        return Measurement(marginal, noisy.ravel(), sd, STRESS)

    def select_marginal(
        self,
        marginals: Sequence[Marginal],
        estimates: Sequence[Floats],
        discounts: Floats,
        weights: Floats,
        allowance: Allowance,
    ) -> int:
        """The index of a marginal with a high weight × (L1 error of its estimate − discount).

        One row moves each error by at most 1, either way, and weights are clamped to [0, 1].
        """
        sizes = [marginal.size for marginal in marginals]
        if sizes != [len(estimate) for estimate in estimates]:
            raise ValueError("each estimate must have one value for each cell of its marginal")
        true = np.concatenate([self._counts(marginal) for marginal in marginals])
        gaps = np.abs(true - tamed(np.concatenate(estimates)).reshape(len(true)))
        errors = np.add.reduceat(gaps, block_starts(sizes))
        scores = tamed(weights).clip(0, 1) * (errors - tamed(discounts))
        return self._curator.choose(scores, 2.0, allowance)

    def select_family(self, families: Sequence[Marginal], allowance: Allowance) -> int:
        """The index of a marginal whose last column depends much on its others."""
        tables = (self._rows.counts(family).reshape(-1, family.shape[-1]) for family in families)
        return self._curator.choose(np.array(list(map(dependence, tables))), 4.0, allowance)

    def choice_of_query(self, marginals: Sequence[Marginal]) -> QueryChoice:
        return QueryChoice(self._rows, marginals, self._curator)

    def best_mixture_error(
        self, support: Ints, marginals: Sequence[Marginal], noisy_rows: int, allowance: Allowance
    ) -> tuple[float, float]:
        """In rows, with its noise's sd. Counted in twos, it moves by at most 1 when rounded."""
        error = best_mixture_error(self._rows, CodedRows(support), marginals, noisy_rows)
        (twos,), sd = self._curator.counts(np.rint([error / 2]), allowance)
        return 2 * float(twos), 2 * sd

    def teachers(self, centre: torch.Tensor, plan: VotePlan) -> Teachers:
        return Teachers(self._rows.codes, self.sizes, self._curator, centre, plan)

    def plan_steps(
        self, allowance: Allowance, steps: int, batch_size: int, noisy_rows: int, clip: float = 1.0
    ) -> StepPlan:
        """A plan for DP-SGD that spends the allowance. It looks at no row."""
        return StepPlan.costing(
            allowance, steps, batch_size, noisy_rows, self._curator.ledger.order, clip
        )

    def gradient_of(self, discriminator: nn.Module, plan: StepPlan) -> PrivateGradient:
        return PrivateGradient(self._rows.codes, self.sizes, self._curator, discriminator, plan)

    def choice_among(self, discriminators: Sequence[nn.Module]) -> DiscriminatorChoice:
        return DiscriminatorChoice(self._rows.codes, self.sizes, self._curator, discriminators)


def dependence(counts: Floats) -> float:
    """PrivBayes's score of a table at [parents, child]. One row moves it by at most 2."""
    independent = np.outer(counts.sum(axis=1), counts.sum(axis=0)) / max(counts.sum(), 1)
    return float(np.abs(counts - independent).sum() / 2)
