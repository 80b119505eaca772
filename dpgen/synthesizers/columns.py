"""What every method learns first: each column's codes, and how common each code is."""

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
from dpgen.tables.schema import Category, Column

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
            bins[name] = fit_bins(measured, column, most_bins, config)
            histograms += measured

    coding = Coding(table.schema, bins)
    codes = table.coded(coding)
    counted = [
        codes.measure(Marginal((Axis.whole(at, coding.sizes[at]),)), parts[name])
        for at, name in enumerate(columns)
        if name not in bins
    ]
    report(len(columns), len(columns))
    return Columns.of(coding, noisy_rows, histograms, counted), codes
