"""The sections of a config that several methods share. They can be read without PyTorch."""

from typing import Annotated

from pydantic import Field

from dpgen.common.settings import Settings
from dpgen.estimation.config import Count, Positive

POOL_ROWS = (100_000, 500_000)
BINS_LIMIT = 128  # for one column, in a config and in a stored network

Fraction = Annotated[float, Field(ge=0.001, le=0.9)]
Weight = Annotated[float, Field(ge=0.001, le=1)]


class BoostingConfig(Settings):
    pool_rows: Annotated[int, Field(ge=1_000, le=5_000_000)] | None = None
    rounds: Annotated[int, Field(ge=1, le=100_000)] = 100
    learning_rate: Annotated[float, Field(gt=0, le=10)] = 0.04

    def pool_size(self, noisy_rows: int) -> int:
        """The number of weighted rows that a method keeps."""
        return self.pool_rows or min(max(4 * noisy_rows, POOL_ROWS[0]), POOL_ROWS[1])


class MarginalsConfig(Settings):
    """docs/default-method.md explains each of these."""

    rounds: Count | None = None
    rounds_factor: Positive = 0.32  # on the stage's signal to the power 2/3
    most_rounds_a_column: Count = 12
    most_rounds: Count = 300
    most_bins: Annotated[int, Field(ge=2, le=BINS_LIMIT)] = 64

    selection: Fraction = 0.1  # of a round's budget
    offered_sets: Annotated[int, Field(ge=1, le=100_000)] = 400
    cells_per_sd: Positive = 3.0  # a candidate's most cells, for each sd of noise in the table
    most_cells: Annotated[int, Field(ge=4, le=30_000)] = 10_000
    tolerance: Positive = 0.6  # in sds: the error in a cell that measuring would leave
    sampling_discount: Annotated[float, Field(ge=0, le=10)] = 0.3  # of the real rows' own variance
    off_target: Weight = 0.65  # at a round a column; it tends to 1 with more
    triple_weight: Weight = 0.8  # an error in a pair recurs in every triple that holds it
    off_workload: Weight = 0.3

    # Pairs that no round chose: the cost of each in rounds, and the fraction that they may take.
    target_pair_cost: Weight = 0.5
    pair_cost: Weight = 0.25
    pairs_fraction: Annotated[float, Field(ge=0, le=0.4)] = 0.2
    clear_sds: Positive = 10.0

    def rounds_for(self, signal: float, columns: int) -> int:
        most = min(self.most_rounds_a_column * columns, self.most_rounds)
        return self.rounds or min(max(int(self.rounds_factor * signal ** (2 / 3)), 3), most)


class StructureConfig(Settings):
    """docs/rules.md explains each of these. Fractions are of the marginal rounds' budget."""

    most_fraction: Annotated[float, Field(ge=0, le=0.9)] = 0.16  # for all choices; 0 learns nothing
    resolution: Annotated[float, Field(ge=1e-6, le=1)] = 0.0025  # of the rows, for 1 in log odds
    least_choice: Fraction = 0.002
    most_choice: Fraction = 0.014
    stopping_lead: Positive = 4.0  # in log odds, of a pattern with no exceptions over stopping
    least_chance: Positive = 20.0  # the log odds that exceptions by chance must cost a pattern


class QueriesConfig(Settings):
    rounds: Annotated[int, Field(ge=2, le=10_000)] | None = None
    draws: Annotated[int, Field(ge=1, le=10_000)] | None = None
    solver_seconds: Annotated[float, Field(gt=0, le=3_600)] = 1.0
