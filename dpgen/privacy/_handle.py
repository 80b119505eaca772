"""The handles that methods hold in place of the private rows.

Every public method returns a value that went through the curator, or another handle. None takes
a sensitivity: each bounds one row's effect itself, whatever it is given.
"""

from collections.abc import Sequence
from pathlib import Path
from typing import Self

import numpy as np
import torch
from torch import nn

from dpgen._types import Floats, Ints
from dpgen.privacy._best_mixture import best_mixture_error
from dpgen.privacy._curator import Curator, tamed
from dpgen.privacy._discriminators import DiscriminatorChoice, PrivateGradient, StepPlan
from dpgen.privacy._holdout import save_holdout
from dpgen.privacy._ledger import Allowance, Ledger
from dpgen.privacy._queries import QueryChoice, dependence
from dpgen.privacy._teachers import Teachers, VotePlan
from dpgen.tables._coding import Coding, locate
from dpgen.tables._dialect import Dialect
from dpgen.tables._marginal import CodedRows, Marginal, Measurement
from dpgen.tables._one_hot import block_starts
from dpgen.tables._read import read_table
from dpgen.tables._schema import Number, Schema
from dpgen.tables._table import Table, TableSource

MIN_NOISY_ROWS = 10


class PrivateTable:
    """The rows as they were read."""

    def __init__(self, table: Table, curator: Curator) -> None:
        self.schema = table.schema
        self._table, self._curator = table, curator

    @classmethod
    def read(cls, source: TableSource, schema: Schema, dialect: Dialect, curator: Curator) -> Self:
        return cls(read_table(source, schema, dialect), curator)

    def hold_out(self, share: float, path: Path, name: str) -> None:
        """Move rows to a file for later scoring, before anything is measured."""
        ledger = self._curator.ledger
        if ledger.spent:
            raise RuntimeError("rows that were measured cannot be given a second budget")
        held = self._curator.coins(len(self._table), share)
        unspent = Ledger(ledger.epsilon, ledger.delta)
        save_holdout(path, name, self._table.take(held), unspent, self._curator.private)
        self._table = self._table.take(~held)

    def count(self, allowance: Allowance) -> int:
        """The noisy number of rows. The true one is private."""
        noisy, _ = self._curator.counts(np.array([float(len(self._table))]), allowance)
        return max(int(noisy[0]), MIN_NOISY_ROWS)

    def histogram(self, name: str, edges: Ints, allowance: Allowance) -> tuple[Floats, float]:
        """Noisy counts between edges, then of missing values if nullable; and the noise's sd."""
        column = self.schema.columns[name]
        assert isinstance(column, Number)
        cells = locate(self._table.column(name), column, edges)
        counts = np.bincount(cells, minlength=len(edges) - 1 + column.nullable)
        return self._curator.counts(counts.astype(float), allowance)

    def coded(self, coding: Coding) -> "PrivateCodes":
        return PrivateCodes(coding.encode(self._table), coding.sizes, self._curator)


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
        return Measurement(marginal, *self._curator.counts(self._counts(marginal), allowance))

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
        self, allowance: Allowance, steps: int, batch_size: int, noisy_rows: int
    ) -> StepPlan:
        """A plan for DP-SGD that spends the allowance. It looks at no row."""
        return StepPlan.costing(
            allowance, steps, batch_size, noisy_rows, self._curator.ledger.order
        )

    def gradient_of(self, discriminator: nn.Module, plan: StepPlan) -> PrivateGradient:
        return PrivateGradient(self._rows.codes, self.sizes, self._curator, discriminator, plan)

    def choice_among(self, discriminators: Sequence[nn.Module]) -> DiscriminatorChoice:
        return DiscriminatorChoice(self._rows.codes, self.sizes, self._curator, discriminators)
