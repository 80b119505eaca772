"""What a method is given: a handle on the private rows, and what is public about them so far."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
import torch
from numpy.typing import ArrayLike

from dpgen.common.errors import InputError, quote, suggest
from dpgen.common.progress import Progress, Watcher
from dpgen.common.types import Floats, Ints
from dpgen.estimation.columns import Columns
from dpgen.estimation.mixture import Mixture
from dpgen.estimation.pool import Pool, systematic
from dpgen.estimation.public import PublicRows
from dpgen.estimation.thinning import Thinning
from dpgen.gan.checkpoints import Checkpoint
from dpgen.gan.networks import Architecture
from dpgen.privacy.handle import PrivateUnits
from dpgen.privacy.ledger import Budget, Ledger
from dpgen.statistics.candidates import ColumnSet
from dpgen.statistics.marginal import Marginal
from dpgen.statistics.statistic import Measurement
from dpgen.statistics.tabulated import Tabulated
from dpgen.tables.modelling import Modelling
from dpgen.tables.table import Table

MOST_CELLS = 10_000_000  # of one marginal, or of one table of vectors

ColumnList: TypeAlias = Sequence[str | int]


@dataclass
class Stages:
    """A run's stages: how they share its budget, and how far it has come."""

    ledger: Ledger | None  # a refit spends nothing
    fractions: Mapping[str, float]
    watch: Watcher
    current: str = ""
    left_out: list[str] = field(default_factory=list)  # the steps that failed
    _ended: bool = True

    def budget(self, stage: str) -> Budget:
        if self.ledger is None:
            return Budget(stage, 0)
        fraction = self.fractions.get(stage, 0) / sum(self.fractions.values())
        return Budget(stage, self.ledger.rho * fraction)

    def lend(self, lender: str, budget: Budget) -> Budget:
        """Take a budget out of another stage's, for a stage that has no fraction of its own."""
        lent = budget.rho / self.budget(lender).rho * self.fractions[lender]
        changed = {lender: self.fractions[lender] - lent}
        changed[budget.stage] = self.fractions.get(budget.stage, 0) + lent
        self.fractions = {**self.fractions, **changed}
        return budget

    def begin(self, stage: str) -> Budget:
        self.end()
        self.current = stage
        self.report(0, 1)
        return self.budget(stage)

    def end(self) -> None:
        if not self._ended:
            self.report(1, 1)

    def report(self, done: int, total: int, /, **values: float) -> None:
        """Tell the watchers how far the current stage is. Any `values` must be noisy ones."""
        self._ended = done == total
        epsilon = self.ledger.epsilon_so_far if self.ledger else None
        self.watch(Progress(self.current, done, total, epsilon, values))


class NoisyCounts:
    """A measured marginal.

    Attributes:
        columns: The columns' positions.
        counts: The noisy counts, with an axis for each column. Some may be negative.
        sd: The standard deviation of the noise on each count.
    """

    def __init__(self, measured: Measurement[Marginal]) -> None:
        self.columns, self.sd = measured.statistic.columns, measured.sd
        # A copy, so that the run stores what was measured whatever the caller does to it.
        self.counts: Floats = measured.sums.reshape(measured.statistic.shape).copy()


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
        columns: The bins and the noisy counts behind those proportions.
        modelling: How the written columns follow from the coded ones.
        measurements: All that the run has measured so far.
        public: The public rows, as they are modelled, if the run has any.
        pool_size: The number of weighted rows that a method should keep.
        device: Where the run computes.
        tables: Further CSV files for the run folder, by name. They must hold only noisy values.
        thinnings: How the step `shapes` has thinned the pool's outskirts.
    """

    def __init__(
        self,
        columns: Columns,
        modelling: Modelling,
        source: PrivateUnits | list[Measurement[Any]],
        stages: Stages,
        pool_size: int,
        device: torch.device,
        public: PublicRows | None = None,
        save: Callable[[Architecture, Checkpoint], None] = lambda *_: None,
    ) -> None:
        """`source` is the handle or, in a refit, the measurements that it once made."""
        self._private = source if isinstance(source, PrivateUnits) else None
        self.measurements = source.measurements if isinstance(source, PrivateUnits) else source
        self.modelling, self.stages, self.pool_size = modelling, stages, pool_size
        self.device, self.public, self.save, self.report = device, public, save, stages.report
        self.names, self.noisy_rows = tuple(columns.coding.schema.columns), columns.noisy_rows
        self.tables: dict[str, pd.DataFrame] = {}
        self.thinnings: tuple[Thinning, ...] = ()
        self.rng = np.random.default_rng()
        self.recode(columns)

    def recode(self, columns: Columns) -> None:
        """Go on with other bins or patterns. A pool of the old codes is then of no use."""
        self.columns, self.sizes = columns, tuple(columns.coding.sizes)
        self.proportions: tuple[Floats, ...] = tuple(each.copy() for each in columns.proportions)
        self._private = self._private and self._private.coded(columns.coding)

    @property
    def private(self) -> PrivateUnits:
        """The handle itself, which measures any statistic and makes every kind of choice."""
        if self._private is None:
            raise InputError("a refit has no private rows, and can measure nothing.")
        return self._private

    @property
    def public_codes(self) -> Ints | None:
        """Repeated by their weights. A column that they lack is drawn by its proportions."""
        if (public := self.public) is None:
            return None
        coding, rng, count = self.columns.coding, np.random.default_rng(0), len(public.weights)
        codes = coding.encode(Table(coding.schema, public.values))
        if np.ptp(public.weights):
            codes = codes[systematic(public.weights, count, rng)]
        for at in public.lacking:
            codes[:, at] = rng.choice(self.sizes[at], count, p=self.proportions[at])
        return codes

    def mixture(self, pool: Pool) -> Mixture:
        """The pool with its bins, from which rows with values can be drawn."""
        given = self.columns.coding, pool.codes, pool.weights, self.modelling
        return Mixture(*given, self.thinnings)

    def measure(self, columns: ColumnList, budget: Budget) -> NoisyCounts:
        """Count the rows in each combination of some columns' codes, by the Gaussian mechanism.

        Args:
            columns: Their names or positions.
            budget: What to spend. All of it is spent.
        """
        return NoisyCounts(self.private.measure(self.marginal(columns), budget))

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
        marginals = [self.marginal(columns) for columns in candidates]
        expected = [np.asarray(estimate, dtype=float) for estimate in estimates]
        if not marginals or [m.shape for m in marginals] != [e.shape for e in expected]:
            raise InputError("select needs candidates, each with an estimate of its own shape.")
        sets = [ColumnSet((marginal,)) for marginal in marginals]
        choice = self.private.choice_of_marginal(sets, np.concatenate(expected, axis=None))
        return choice.choose(budget)

    def tabulated(
        self, columns: ColumnList, function: Callable[..., ArrayLike], clip: float
    ) -> Tabulated:
        """A statistic of your own, for `private.measure`.

        The function is worked out for every combination of the columns' codes, and real rows only
        look their results up. So it never sees a real row, and the run stores no code.

        Args:
            columns: Their names or positions.
            function: Takes an array for each column, and gives a number or a vector for each place.
                A number is its bin's mean, a category is its position, and a blank is NaN.
            clip: The greatest length of a row's vector. A longer one is shortened, and the noise
                is in proportion to this.
        """
        marginal, coding = self.marginal(columns), self.columns.coding
        grids = np.meshgrid(
            *(coding.means(self.names[at]) for at in marginal.columns), indexing="ij"
        )
        vectors = np.array(function(*(grid.ravel() for grid in grids)), dtype=float)
        if vectors.shape[:1] != (marginal.size,) or not 0 < vectors.size <= MOST_CELLS:
            raise InputError(
                f"the function should give {marginal.size:,} numbers or vectors, with at most "
                f"{MOST_CELLS:,} entries in all, and not the shape {vectors.shape}."
            )
        if not 0 < clip < math.inf:
            raise InputError(f"a clip is a positive number, not {clip}.")
        return Tabulated(marginal, np.nan_to_num(vectors.reshape(marginal.size, -1)), float(clip))

    def marginal(self, columns: ColumnList) -> Marginal:
        """The statistic that counts the rows in each combination of some columns' codes."""
        positions = [] if isinstance(columns, str) else list(map(self._position, columns))
        if not positions or len(set(positions)) < len(positions):
            raise InputError(f"a marginal takes a list of different columns, not {columns!r}.")
        marginal = Marginal(tuple(self.columns.one_way[at].statistic.axes[0] for at in positions))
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
        measurements: The marginals that were measured. It may be left out, as the run stores all
            of them in any case, and holds the written rows to them.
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
