"""What every method learns first: each column's codes, and how common each code is."""

from collections.abc import Mapping, Sequence

from dpgen.common.progress import Report
from dpgen.estimation.columns import Columns
from dpgen.estimation.density import fit_bins
from dpgen.estimation.histograms import DEFAULT_BINS, BinsConfig
from dpgen.marginals.marginal import Axis, Histogram, Marginal
from dpgen.privacy.handle import PrivateCodes
from dpgen.privacy.ledger import Allowance
from dpgen.privacy.table import PrivateTable
from dpgen.synthesizers.private_bins import MOST_BINS, measure_histograms
from dpgen.tables.coding import Bins, Coding
from dpgen.tables.grids import EVERY_TICK, Grid
from dpgen.tables.rules import Never
from dpgen.tables.schema import Category, Column, Number

# A numeric column gets the budget of a category of this many values.
NUMERIC_CELLS = 40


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
    forbidden: Sequence[Never] = (),
) -> tuple[Columns, PrivateCodes]:
    columns = table.schema.columns
    # Budgets in proportion to cells^(2/3) make the total L1 error least.
    need = {name: min(_cells(column), 100) ** (2 / 3) for name, column in columns.items()}
    parts = {name: allowance.part(need[name] / sum(need.values())) for name in columns}

    bins: dict[str, Bins] = {}
    histograms: list[Histogram] = []
    for done, (name, column) in enumerate(columns.items()):
        report(done, len(columns))
        if not isinstance(column, Category):
            measured = measure_histograms(table, name, noisy_rows, parts[name], config)
            bins[name] = fit_bins(
                measured, column, most_bins, config, _cuts(name, column, forbidden)
            )
            histograms += measured

    coding = Coding(table.schema, bins, tuple(forbidden))
    codes = table.coded(coding)
    counted = [
        codes.measure(Marginal((Axis.whole(at, coding.sizes[at]),)), parts[name])
        for at, name in enumerate(columns)
        if name not in bins
    ]
    report(len(columns), len(columns))
    return Columns.of(coding, noisy_rows, histograms, counted), codes


def with_structure(
    columns: Columns,
    learnt: Sequence[Never],
    grids: Mapping[str, Grid],
    most_bins: int,
    config: BinsConfig,
) -> Columns:
    """The same measurements, in bins that keep to the grids and part where a pattern does."""
    schema, bins = columns.coding.schema, dict(columns.coding.bins)
    forbidden = (*columns.coding.forbidden, *learnt)
    for at, (name, column) in enumerate(schema.columns.items()):
        if isinstance(column, Number) and (name in grids or _cuts(name, column, learnt)):
            shape = _cuts(name, column, forbidden), grids.get(name, EVERY_TICK)
            bins[name] = fit_bins(columns.histograms_of(at), column, most_bins, config, *shape)
    coding = Coding(schema, bins, forbidden)
    return Columns.of(coding, columns.noisy_rows, columns.histograms, columns.counted)


def _cuts(name: str, column: Number, nevers: Sequence[Never]) -> set[int]:
    conditions = (c for never in nevers for c in never.conditions if c.name == name)
    return {end for condition in conditions for run in condition.covered(column) for end in run}
