"""The sections of a config that several methods share. They can be read without PyTorch."""

from typing import Annotated

from pydantic import Field

from dpgen.common.settings import Settings

POOL_ROWS = (100_000, 500_000)
BINS_LIMIT = 128  # for one column, in a config and in a stored network


class BoostingConfig(Settings):
    pool_rows: Annotated[int, Field(ge=1_000, le=5_000_000)] | None = None
    rounds: Annotated[int, Field(ge=1, le=100_000)] = 100
    learning_rate: Annotated[float, Field(gt=0, le=10)] = 0.04

    @property
    def is_tuned(self) -> bool:
        """Whether the user has set up its rounds, and so wants some."""
        return dict(self) != dict(BoostingConfig(pool_rows=self.pool_rows))

    def pool_size(self, noisy_rows: int) -> int:
        """The number of weighted rows that a method keeps."""
        return self.pool_rows or min(max(4 * noisy_rows, POOL_ROWS[0]), POOL_ROWS[1])


class MarginalsConfig(Settings):
    rounds: Annotated[int, Field(ge=1, le=1_000)] | None = None
    most_bins: Annotated[int, Field(ge=2, le=BINS_LIMIT)] = 64


class StructureConfig(Settings):
    # Of the marginal rounds' budget, for choosing patterns. With 0, none is learnt.
    most_fraction: Annotated[float, Field(ge=0, le=0.9)] = 0.16


class QueriesConfig(Settings):
    rounds: Annotated[int, Field(ge=2, le=10_000)] | None = None
    draws: Annotated[int, Field(ge=1, le=10_000)] | None = None
    solver_seconds: Annotated[float, Field(gt=0, le=3_600)] = 1.0
