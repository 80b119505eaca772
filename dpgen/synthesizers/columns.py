"""What every method learns first: each column's codes, and how common each code is."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from dpgen.common.progress import Report
from dpgen.common.types import Floats
from dpgen.estimation.density import code_counts, fit_bins
from dpgen.estimation.histograms import DEFAULT_BINS, BinsConfig
from dpgen.estimation.reweighting import nearest_shares
from dpgen.marginals.marginal import Axis, Histogram, Marginal, Measurement
from dpgen.privacy.handle import PrivateCodes
from dpgen.privacy.ledger import Allowance
from dpgen.privacy.table import PrivateTable
from dpgen.synthesizers.private_bins import MOST_BINS, measure_histograms
from dpgen.tables.coding import Bins, Coding
from dpgen.tables.schema import Category, Column

# A numeric column is paid for like a category of this many values.
NUMERIC_CELLS = 40


@dataclass(frozen=True)
class Columns:
    coding: Coding
    noisy_rows: int
    one_way: list[Measurement]
    histograms: list[Histogram] = field(default_factory=list)  # of the numeric columns, as drawn

    @cached_property
    def shares(self) -> list[Floats]:
        """Each code's share of its column. None is zero, so later evidence can revive any."""
        return [_shares(measured, self.noisy_rows) for measured in self.one_way]


def _shares(measured: Measurement, noisy_rows: int) -> Floats:
    floor = min(0.1 * measured.sd / noisy_rows, 0.01 / len(measured.counts))
    shares = np.maximum(nearest_shares(measured.counts / noisy_rows), floor)
    return shares / shares.sum()


def _cells(column: Column) -> int:
    if isinstance(column, Category):
        return len(column.values) + column.nullable
    return min(NUMERIC_CELLS, column.last_tick - column.first_tick + 1 + column.nullable)


def measure_columns(
    table: PrivateTable,
    noisy_rows: int,
    allowance: Allowance,
    report: Report,
    most_bins: int = MOST_BINS,
    config: BinsConfig = DEFAULT_BINS,
) -> tuple[Columns, PrivateCodes]:
    columns = table.schema.columns
    # Budgets in proportion to cells^(2/3) make the total L1 error least.
    need = {name: min(_cells(column), 100) ** (2 / 3) for name, column in columns.items()}
    parts = {name: allowance.part(need[name] / sum(need.values())) for name in columns}

    bins: dict[str, Bins] = {}
    histograms: list[Histogram] = []
    binned: dict[str, tuple[Floats, float]] = {}
    for done, (name, column) in enumerate(columns.items()):
        report(done, len(columns))
        if not isinstance(column, Category):
            measured = measure_histograms(table, name, noisy_rows, parts[name], config)
            bins[name] = fit_bins(measured, column, most_bins, config)
            binned[name] = code_counts(measured, bins[name])
            histograms += measured

    coding = Coding(table.schema, bins)
    codes = table.coded(coding)
    one_way = []
    for at, (name, size) in enumerate(zip(columns, coding.sizes, strict=True)):
        marginal = Marginal((Axis.whole(at, size),))
        if name in binned:
            one_way.append(Measurement(marginal, *binned[name]))
        else:
            one_way.append(codes.measure(marginal, parts[name]))
    report(len(columns), len(columns))
    return Columns(coding, noisy_rows, one_way, histograms), codes
