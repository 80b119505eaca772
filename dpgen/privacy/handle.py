"""The handle that methods hold in place of the private units.

Every public method returns a value that went through the curator, or another handle. None takes
a sensitivity: each bounds one unit's effect itself, whatever it is given.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from itertools import chain
from typing import Any

import numpy as np
import torch
from torch import nn

from dpgen.common.types import Floats, Ints
from dpgen.privacy.admission import admit, require_kind
from dpgen.privacy.best_mixture import best_mixture_error
from dpgen.privacy.choices import (
    MarginalChoice,
    PatternChoice,
    QueryChoice,
    about,
    dependence,
    errors,
    scaled_to_lines,
)
from dpgen.privacy.curator import Curator
from dpgen.privacy.discriminators import DiscriminatorChoice, PrivateGradient, StepPlan
from dpgen.privacy.isolation import isolated
from dpgen.privacy.journal import Public
from dpgen.privacy.ledger import Budget
from dpgen.privacy.products import noisy_products
from dpgen.privacy.streamed_units import AnyUnits
from dpgen.privacy.teachers import Teachers, VotePlan
from dpgen.statistics.candidates import ColumnSet
from dpgen.statistics.counting import CPU, counts_of
from dpgen.statistics.group_totals import GroupTotals
from dpgen.statistics.link_patterns import LinkPattern, breakers
from dpgen.statistics.marginal import CodedRows, Marginal
from dpgen.statistics.patterns import Pattern, exceptions
from dpgen.statistics.products import Products
from dpgen.statistics.statistic import Measurement, Partition, S
from dpgen.statistics.strategy import STRATEGY_WEIGHT
from dpgen.statistics.tally import Tally, shared_counts
from dpgen.statistics.traits import CodedUnits
from dpgen.statistics.units import Units
from dpgen.tables.coding import Coding
from dpgen.tables.modelling import Modelling

COUNTED_ROWS = 2**18  # at once


class PrivateUnits:
    """It measures, selects, and takes gradients.

    Attributes:
        measurements: All that it has measured, in order. The run stores them.
    """

    def __init__(
        self,
        units: AnyUnits,
        curator: Curator,
        measurements: list[Measurement[Any]] | None = None,
        device: torch.device = CPU,
    ) -> None:
        self._units, self._curator, self._device = units, curator, device
        self.measurements = [] if measurements is None else measurements
        self._true_counts: dict[ColumnSet, Floats] = {}

    @property
    def sizes(self) -> tuple[int, ...]:
        """Each column's number of codes."""
        return self._units.sizes

    def coded(self, coding: Coding) -> "PrivateUnits":
        """A handle on the same units, under these public bins."""
        admit(coding, self._units)
        units = replace(self._units, coding=coding)
        return PrivateUnits(units, self._curator, self.measurements, self._device)

    def modelled(self, modelling: Modelling) -> "PrivateUnits":
        """A handle on the same units, with other modelled columns and no bins yet."""
        admit(modelling, self._units)
        units = replace(self._units, modelling=modelling, coding=None)
        return PrivateUnits(units, self._curator, self.measurements, self._device)

    def remembered(self, stage: str, role: str, value: Public) -> Public:
        """A public value that later questions rest on, as it was before the run was resumed."""
        journal = self._curator.journal
        return journal.remembered(stage, role, value) if journal else value

    def measure(self, statistic: S, budget: Budget) -> Measurement[S]:
        """The noisy sum of the units' vectors, each clipped to the statistic's `clip`.

        A resumed run gets the earlier measurement of the same role, so go on with its statistic.
        """
        admit(statistic, self._units)
        if (earlier := self.remembered(budget.stage, statistic.role, statistic)) is not statistic:
            admit(statistic := earlier, self._units)
        units, curator, about = self._units, self._curator, statistic.role
        with isolated(), np.errstate(all="ignore"):  # whether a row overflows is private
            if isinstance(statistic, Partition):
                sums, sd = curator.counts(self._in_cells(statistic), budget, about)
            elif isinstance(statistic, Products):
                sums, sd = noisy_products(units, statistic, curator, budget, self._device)
            else:
                vectors = chain.from_iterable(
                    map(statistic.unclipped, units.blocks(statistic.reads))
                )
                chunks = (chunk / statistic.clip for chunk in vectors)
                given = statistic.size, budget, about
                if isinstance(statistic, GroupTotals):
                    groups = units.groups_at(statistic.level)
                    sums, sd = curator.layered_totals(chunks, groups, *given)
                else:
                    sums, sd = curator.vector_sum(chunks, *given)
                sums, sd = statistic.clip * sums, statistic.clip * sd
        return self._kept(Measurement(statistic, sums, sd, stage=budget.stage))

    def measure_interactions(self, marginal: Marginal, budget: Budget) -> Measurement[Marginal]:
        """As `measure`, where each column's own counts are known already."""
        admit(marginal, self._units)
        counts = self._in_cells(marginal).reshape(marginal.shape)
        noisy, sd = self._curator.interactions(counts, budget, f"interactions, {marginal.role}")
        return self._kept(Measurement(marginal, noisy.ravel(), sd, STRATEGY_WEIGHT, budget.stage))

    @property
    def _whole(self) -> CodedUnits:
        assert isinstance(self._units, Units)  # others have no rows below them, and admit no call
        return self._units.whole

    def _kept(self, measured: Measurement[S]) -> Measurement[S]:
        """Add one to the list. Its sums are stored as they were drawn, so they are read-only."""
        measured.sums.setflags(write=False)
        self.measurements.append(measured)
        return measured

    def _in_cells(self, partition: Partition) -> Floats:
        """Its true counts."""
        if type(partition) is Marginal and partition.axes:
            return self._in_marginals([partition])[0]
        return np.sum([*map(partition.counts, self._units.blocks(partition.reads))], axis=0)

    def _in_marginals(self, marginals: Sequence[Marginal]) -> list[Floats]:
        totals: list[Floats] = [np.zeros(each.size) for each in marginals]
        for codes in self._codes_by_column:
            ones = torch.ones(codes.shape[1], dtype=torch.float64, device=self._device)
            for total, counts in zip(totals, counts_of(marginals, codes, ones), strict=True):
                total += counts
        return totals

    @cached_property
    def _codes_by_column(self) -> Sequence[torch.Tensor]:
        """On the device, in blocks. On the CPU they are no copy."""
        return torch.from_numpy(self._units.codes.T).to(self._device).split(COUNTED_ROWS, dim=1)

    def _counts(self, sets: Sequence[ColumnSet]) -> Floats:
        """The true counts of all their marginals, end to end."""
        if new := [each for each in sets if each not in self._true_counts]:
            admit(new, self._units)
            for each, finest in zip(new, self._in_marginals([e.finest for e in new]), strict=True):
                self._true_counts[each] = each.counts(finest).astype(np.int32)
        return np.concatenate([self._true_counts[each] for each in sets])

    def choice_of_marginal(
        self,
        sets: Sequence[ColumnSet],
        estimates: Floats,
        tolerances: Floats | float = 0,
        discounts: Floats | float = 0,
        weights: Floats | float = 1,
    ) -> MarginalChoice:
        """Choices among the sets' marginals, by weight × Σ ((|error| − tolerance)₊ − discount).

        There is a weight for each marginal. The other values are for each cell, end to end. One row
        moves each sum by at most 1, either way, and weights are clamped to [0, 1].
        """
        marginals = [marginal for each in sets for marginal in each.marginals]
        scoring = estimates, tolerances, discounts, weights
        return MarginalChoice(
            errors(self._counts(sets), marginals, *scoring), marginals, self._curator
        )

    def choice_of_tally(
        self,
        sets: Sequence[Sequence[Tally]],
        rows: float,
        estimates: Floats,
        tolerances: Floats | float = 0,
        discounts: Floats | float = 0,
        weights: Floats | float = 1,
    ) -> MarginalChoice:
        """The same among one table's tallies, by their `shared_counts`, to which a unit adds 1.

        A model is given each row's context, so each line of the estimates is scaled to its true
        total. A unit then moves the true counts by 1 and the estimates by 1, and scores are halved.
        """
        admit(sets, self._units)
        require_kind(tallies := [tally for each in sets for tally in each], Tally)
        if len({tally.table for tally in tallies}) != 1 or not rows >= 1:
            raise ValueError("the tallies must be of one table, and a unit may have a row or more")
        with isolated(), np.errstate(all="ignore"):
            true = shared_counts(sets, self._whole, rows)
        scoring = scaled_to_lines(estimates, true, tallies), tolerances, discounts, weights
        return MarginalChoice(errors(true, tallies, *scoring) / 2, tallies, self._curator)

    def choice_of_link(self, patterns: Sequence[LinkPattern]) -> PatternChoice:
        """As `choice_of_pattern`, among patterns across rows. A unit adds 0 or 1."""
        admit(patterns, self._units)
        require_kind(patterns, LinkPattern)
        with np.errstate(all="ignore"):
            counts = [breakers(each, self._whole.linked).sum() for each in patterns]
        return PatternChoice(np.array([*counts, 0], dtype=float), patterns, self._curator)

    def choice_of_pattern(self, patterns: Sequence[Pattern]) -> PatternChoice:
        """Among the patterns and, last, a choice that has no exceptions. A row adds 0 or 1."""
        admit(patterns, self._units)
        blocks = (each.modelled for each in self._units.blocks())
        counts = np.array([*exceptions(patterns, blocks), 0], dtype=float)
        return PatternChoice(counts, patterns, self._curator)

    def select_family(self, families: Sequence[Marginal], budget: Budget) -> int:
        """The index of a marginal whose last column depends much on its others."""
        admit(families, self._units)
        tables = (self._in_cells(each).reshape(-1, each.shape[-1]) for each in families)
        scores = np.array(list(map(dependence, tables)))
        return self._curator.choose(scores, 4.0, budget, about(families))

    def choice_of_query(self, marginals: Sequence[Marginal]) -> QueryChoice:
        admit(marginals, self._units)
        return QueryChoice(self._units.coded, marginals, self._curator)

    def best_mixture_error(
        self, support: Ints, marginals: Sequence[Marginal], noisy_rows: int, budget: Budget
    ) -> tuple[float, float]:
        """In rows, with its noise's sd. Counted in twos, it moves by at most 1 when rounded."""
        admit(marginals, self._units)
        error = best_mixture_error(self._units.coded, CodedRows(support), marginals, noisy_rows)
        (twos,), sd = self._curator.counts(np.rint([error / 2]), budget)
        return 2 * float(twos), 2 * sd

    def teachers(self, centre: torch.Tensor, plan: VotePlan) -> Teachers:
        admit(plan, self._units)
        return Teachers(self._units.codes, self.sizes, self._curator, centre, plan)

    def plan_steps(
        self, budget: Budget, steps: int, batch_size: int, noisy_rows: int, clip: float = 1.0
    ) -> StepPlan:
        """A plan for DP-SGD that spends the budget. It looks at no row."""
        return StepPlan.costing(
            budget, steps, batch_size, noisy_rows, self._curator.ledger.order, clip
        )

    def gradient_of(self, discriminator: nn.Module, plan: StepPlan) -> PrivateGradient:
        admit(plan, self._units)
        return PrivateGradient(self._units.codes, self.sizes, self._curator, discriminator, plan)

    def choice_among(self, discriminators: Sequence[nn.Module]) -> DiscriminatorChoice:
        return DiscriminatorChoice(self._units.codes, self.sizes, self._curator, discriminators)
