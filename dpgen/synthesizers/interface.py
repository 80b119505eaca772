"""The one interface: a synthesizer fits weighted rows to private data, within a budget.

Members with a leading underscore are for the built-in methods of this folder, and may change.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TypeAlias

import numpy as np
import torch
from numpy.typing import ArrayLike

from dpgen.common.errors import InputError, quote, suggest
from dpgen.common.progress import Progress, Report, Watcher
from dpgen.common.types import Floats, Ints
from dpgen.estimation.columns import Columns
from dpgen.gan.checkpoints import Checkpoint
from dpgen.marginals.candidates import ColumnSet
from dpgen.marginals.marginal import Marginal, Measurement
from dpgen.privacy.handle import PrivateCodes
from dpgen.privacy.ledger import Allowance, Ledger

MOST_CELLS = 10_000_000  # of one marginal

ColumnList: TypeAlias = Sequence[str | int]


@dataclass(frozen=True)
class RunBudget:
    """A whole run's budget, split among its stages by their relative fractions."""

    ledger: Ledger
    fractions: Mapping[str, float]
    watch: Watcher

    def allowance(self, stage: str) -> Allowance:
        fraction = self.fractions.get(stage, 0) / sum(self.fractions.values())
        return Allowance(stage, self.ledger.rho * fraction)

    def after_lending(self, lender: str, stage: str, rho: float) -> "RunBudget":
        """Once a stage with no fraction of its own has spent `rho` of another's."""
        if not rho:
            return self
        lent = rho / self.ledger.rho * sum(self.fractions.values())
        changed = {lender: self.fractions[lender] - lent, stage: lent}
        return replace(self, fractions={**self.fractions, **changed})

    def stage(self, name: str) -> tuple[Allowance, Report]:
        """Begin a stage: what it may spend, and where it reports its progress."""

        def report(done: int, total: int, /, **values: float) -> None:
            self.watch(Progress(name, done, total, self.ledger.epsilon_so_far, values))

        report(0, 1)
        return self.allowance(name), report


class Budget:
    """An amount of privacy to spend. Costs add up, and the run refuses to pass its total."""

    def __init__(self, run: RunBudget, allowance: Allowance) -> None:
        self._run, self._allowance = run, allowance

    @property
    def rho(self) -> float:
        """The amount, as zero-concentrated DP. Spent on counts, it gives noise of sd 1/√(2ρ)."""
        return self._allowance.rho

    def part(self, fraction: float) -> "Budget":
        """A fraction of this budget, over 0 and at most 1."""
        if not 0 < fraction <= 1:
            raise InputError(f"a part of a budget is over 0 and at most 1, not {fraction}.")
        return Budget(self._run, self._allowance.part(fraction))

    def split(self, parts: int) -> list["Budget"]:
        """So many equal parts, which add up to this budget."""
        return [self.part(1 / parts) for _ in range(parts)]

    def _stage(self, name: str) -> tuple[Allowance, Report]:
        return self._run.stage(name)

    def _has(self, stage: str) -> bool:
        return bool(self._run.fractions.get(stage))


class NoisyCounts:
    """A measured marginal.

    Attributes:
        columns: The columns' positions.
        counts: The noisy counts, with an axis for each column. Some may be negative.
        sd: The standard deviation of the noise on each count.
    """

    def __init__(self, measurement: Measurement) -> None:
        self._measurement = measurement
        self.columns = tuple(axis.column for axis in measurement.marginal.axes)
        # A copy, so that the run stores what was measured whatever the caller does to it.
        self.counts: Floats = measurement.counts.reshape(measurement.marginal.shape).copy()
        self.sd = measurement.sd


class PrivateData:
    """The handle on the private rows. It answers questions with noise, and charges for each.

    Every column is coded 0, 1, 2, ...: a category's values in the schema's order, or a number's
    bins in rising order, and then a code for a missing value if the column is nullable.

    Attributes:
        names: The columns' names.
        sizes: Each column's number of codes.
        noisy_rows: The noisy count of the rows. The true one is private.
        proportions: For each column, the privately estimated proportion of rows with each code.
        rng: The generator for a method's own randomness. It follows the run's seed, and never
            draws the privacy noise.
    """

    def __init__(
        self,
        columns: Columns,
        codes: PrivateCodes,
        rng: np.random.Generator,
        device: torch.device,
        public: Ints | None,
        save: Callable[[Checkpoint], None],
    ) -> None:
        self.names = tuple(columns.coding.schema.columns)
        self.sizes = tuple(columns.coding.sizes)
        self.noisy_rows = columns.noisy_rows
        self.proportions: tuple[Floats, ...] = tuple(each.copy() for each in columns.proportions)
        self.rng = rng
        self._columns, self._codes, self._public = columns, codes, public
        self._device, self._save = device, save

    def measure(self, columns: ColumnList, budget: Budget) -> NoisyCounts:
        """Count the rows in each combination of some columns' codes, by the Gaussian mechanism.

        Args:
            columns: Their names or positions.
            budget: What to spend. All of it is spent.
        """
        return NoisyCounts(self._codes.measure(self._marginal(columns), budget._allowance))

    def select(
        self, candidates: Sequence[ColumnList], estimates: Sequence[ArrayLike], budget: Budget
    ) -> int:
        """The index of a marginal whose estimate is far off, by the exponential mechanism.

        A candidate's score is the L1 distance between its true counts and its estimate.

        Args:
            candidates: For each marginal, its columns' names or positions.
            estimates: For each, the counts that you expect, shaped as `measure` gives them.
            budget: What to spend. All of it is spent.
        """
        marginals = [self._marginal(columns) for columns in candidates]
        expected = [np.asarray(estimate, dtype=float) for estimate in estimates]
        if not marginals or [m.shape for m in marginals] != [e.shape for e in expected]:
            raise InputError("select needs candidates, each with an estimate of its own shape.")
        sets = [ColumnSet((marginal,)) for marginal in marginals]
        choice = self._codes.choice_of_marginal(sets, np.concatenate(expected, axis=None))
        return choice.choose(budget._allowance)

    def _marginal(self, columns: ColumnList) -> Marginal:
        positions = [] if isinstance(columns, str) else list(map(self._position, columns))
        if not positions or len(set(positions)) < len(positions):
            raise InputError(f"a marginal takes a list of different columns, not {columns!r}.")
        marginal = Marginal(tuple(self._columns.one_way[at].marginal.axes[0] for at in positions))
        if marginal.size > MOST_CELLS:
            raise InputError(
                f"the marginal of {columns!r} has {marginal.size:,} cells, and the limit is "
                f"{MOST_CELLS:,}."
            )
        return marginal

    def _position(self, column: str | int) -> int:
        if column in self.names:
            return self.names.index(column)
        if column not in range(len(self.names)):
            raise InputError(f"there is no column {quote(column)}.{suggest(column, self.names)}")
        return int(column)


@dataclass(frozen=True)
class WeightedRows:
    """What a fit returns: the distribution that the synthetic rows are drawn from.

    Args:
        codes: Whole numbers at [row, column].
        weights: A weight for each row, of any scale. By default they are equal.
        measurements: The marginals that were measured. The run stores them, and its report
            compares the synthetic rows with them.
    """

    codes: Ints
    weights: Floats | None = None
    measurements: Sequence[NoisyCounts] = ()


class Synthesizer(ABC):
    """A method. Subclass it as a frozen dataclass of its options, and pass one to `dpgen.train`.

    The class's name and its options that are numbers, text or booleans are published with the run.
    """

    @abstractmethod
    def fit(self, data: PrivateData, budget: Budget) -> WeightedRows:
        """Learn a distribution over rows.

        Args:
            data: The handle on the private rows.
            budget: What is left after the count and the columns' own proportions.
        """
