"""The handle that methods hold in place of the private rows.

Every public method returns a value that went through the curator, or another handle. None takes
a sensitivity: each bounds one row's effect itself, whatever it is given.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import nn

from dpgen.common.types import Floats, Ints
from dpgen.marginals.candidates import ColumnSet
from dpgen.marginals.counting import CPU, by_column, counts_of
from dpgen.marginals.marginal import CodedRows, Marginal, Measurement
from dpgen.marginals.one_hot import block_starts
from dpgen.marginals.strategy import STRATEGY_WEIGHT
from dpgen.privacy.best_mixture import best_mixture_error
from dpgen.privacy.curator import Curator, finite
from dpgen.privacy.discriminators import (
    DiscriminatorChoice,
    PrivateGradient,
    StepPlan,
    noisy_histogram,
)
from dpgen.privacy.ledger import Allowance
from dpgen.privacy.quadratic_discriminator import Features, noisy_products
from dpgen.privacy.teachers import Teachers, VotePlan


class QueryChoice:
    """Every cell of the marginals is a query. The negations of all follow them."""

    def __init__(self, rows: CodedRows, marginals: Sequence[Marginal], curator: Curator) -> None:
        counts = np.concatenate([rows.counts(marginal) for marginal in marginals])
        self._counts, self._curator = np.r_[counts, len(rows) - counts], curator

    def draw(self, estimates: Floats, each: Allowance, times: int) -> Ints:
        """Queries whose counts most exceed their estimates. A new row adds 0 or 1 to each."""
        scores = self._counts - finite(estimates).reshape(self._counts.shape)
        return self._curator.draw(scores, 1.0, each, times)


class MarginalChoice:
    def __init__(self, scores: Floats, curator: Curator) -> None:
        self._scores, self._curator = scores, curator

    def choose(self, allowance: Allowance, among: Ints | None = None) -> int:
        """The index of a marginal with a high score. Each call is charged."""
        among = np.arange(len(self._scores)) if among is None else among
        return int(among[self._curator.choose(self._scores[among], 2.0, allowance)])


class PrivateCodes:
    """The rows as codes. Each row's codes depend on that row and on public bins alone."""

    def __init__(self, codes: Ints, sizes: Sequence[int], curator: Curator) -> None:
        self.sizes = sizes
        self._rows, self._curator = CodedRows(codes), curator
        self._true_counts: dict[ColumnSet, Floats] = {}

    def _counts(self, sets: Sequence[ColumnSet], device: torch.device) -> Floats:
        """The true counts of all their marginals, end to end."""
        if new := [each for each in sets if each not in self._true_counts]:
            codes = by_column(self._rows.codes, device)
            ones = torch.ones(len(self._rows), dtype=torch.float64, device=device)
            for each, finest in zip(
                new, counts_of([e.finest for e in new], codes, ones), strict=True
            ):
                self._true_counts[each] = each.counts(finest).astype(np.int32)
        return np.concatenate([self._true_counts[each] for each in sets])

    def measure(self, marginal: Marginal, allowance: Allowance) -> Measurement:
        noisy = self._curator.counts(self._rows.counts(marginal), allowance, _about(marginal))
        return Measurement(marginal, *noisy)

    def measure_interactions(self, marginal: Marginal, allowance: Allowance) -> Measurement:
        """As `measure`, where each column's own counts are known already."""
        counts = self._rows.counts(marginal).reshape(marginal.shape)
        noisy, sd = self._curator.interactions(counts, allowance, _about(marginal))
        return Measurement(marginal, noisy.ravel(), sd, STRATEGY_WEIGHT)

    def choice_of_marginal(
        self,
        sets: Sequence[ColumnSet],
        estimates: Floats,
        tolerances: Floats | float = 0,
        discounts: Floats | float = 0,
        weights: Floats | float = 1,
        device: torch.device = CPU,
    ) -> MarginalChoice:
        """Choices among the sets' marginals, by weight × Σ ((|error| − tolerance)₊ − discount).

        There is a weight for each marginal. The other values are for each cell, end to end. One row
        moves each sum by at most 1, either way, and weights are clamped to [0, 1].
        """
        true = self._counts(sets, device)
        if estimates.shape != true.shape:
            raise ValueError("there must be one estimate for each cell of the marginals")
        sizes = [marginal.size for each in sets for marginal in each.marginals]

        def public(values: Floats | float, size: int) -> Floats:
            return np.broadcast_to(finite(np.atleast_1d(values)), size)

        excess = np.abs(true - finite(estimates)) - public(tolerances, len(true))
        excess = excess.clip(min=0) - public(discounts, len(true))
        # Many huge estimates could add up to where a float no longer resolves one row.
        errors = finite(np.add.reduceat(excess, block_starts(sizes)))
        return MarginalChoice(public(weights, len(sizes)).clip(0, 1) * errors, self._curator)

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

    def products(self, features: Features, plan: StepPlan) -> torch.Tensor:
        """The quadratic discriminator's gradient, summed over the real rows of one step."""
        own = replace(features, sizes=self.sizes)
        step = plan.clip, self._curator, plan.mechanism, plan.stage
        return noisy_products(self._rows.codes, own, *step)

    def choice_among(self, discriminators: Sequence[nn.Module]) -> DiscriminatorChoice:
        return DiscriminatorChoice(self._rows.codes, self.sizes, self._curator, discriminators)

    def histogram_of(
        self,
        discriminators: Sequence[nn.Module],
        mixing: torch.Tensor,
        knots: torch.Tensor,
        allowance: Allowance,
    ) -> tuple[Floats, float]:
        """How many rows the discriminators' weighted mean puts near each knot, and the sd."""
        rows = self._rows.codes, self.sizes, self._curator
        return noisy_histogram(*rows, discriminators, mixing, knots, allowance)


def dependence(counts: Floats) -> float:
    """PrivBayes's score of a table at [parents, child]. One row moves it by at most 2."""
    independent = np.outer(counts.sum(axis=1), counts.sum(axis=0)) / max(counts.sum(), 1)
    return float(np.abs(counts - independent).sum() / 2)


def _about(marginal: Marginal) -> str:
    return f"{marginal.columns} in {marginal.shape}"
