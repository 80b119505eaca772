"""The keeper's own check of a synthetic table against the real one."""

import os
from pathlib import Path

from dpgen.api.inputs import ReleaseSource, opened
from dpgen.common.types import PathLike
from dpgen.evaluation.assessment import Tables, assess, independent_rows
from dpgen.evaluation.assessment import Utility as Utility
from dpgen.evaluation.folders import ResultsFolder
from dpgen.evaluation.matches import blind_review
from dpgen.marginals.workload import Workload
from dpgen.release.config import Config, ConfigSource, load_config
from dpgen.release.folder import CONFIG, enclosing_run
from dpgen.report.progress_bar import progress_bar
from dpgen.report.utility_page import review_sheet, utility_page
from dpgen.tables.read import read_table, read_tables
from dpgen.tables.schema import SchemaSource
from dpgen.tables.source import Dialect
from dpgen.tables.table import TableSource

FILES = [
    "marginals.csv",
    "prediction.csv",
    "regressions.csv",
    "overall.json",
    "subgroups.csv",
    "effects.csv",
    "matches.csv",
    "review.xlsx",
    "review_key.csv",
    "utility.html",
]


def utility(
    synthetic: ReleaseSource,
    schema: SchemaSource | None = None,
    *,
    data: TableSource,
    test: TableSource | None = None,
    config: ConfigSource | None = None,
    out: PathLike | None = None,
    encoding: str | None = None,
    decimal: str | None = None,
    progress: bool = True,
) -> Utility:
    """Compare a synthetic table, and the `independent` floor, with real rows. It is not private.

    The arguments are the flags of `dpgen evaluate utility`. With `out`, the page and the sheet for
    a blind review are written too.
    """
    dialect = Dialect.from_options({"encoding": encoding, "decimal": decimal})
    source, loaded, run = opened(synthetic, schema)
    settings = load_config(run.path / CONFIG if run and config is None else config, {})
    workload = (settings.workload or Workload()).listed(loaded, settings.seed or 0)
    budget = _floors_budget(source, settings)
    made = read_table(source, loaded, dialect.for_release(), "synthetic")
    given = read_tables(loaded, dialect, {"data": data, "test": test})
    folder = ResultsFolder(out, FILES, saw_real_rows=True)

    real = given["data"]
    tables = Tables(real, made, independent_rows(real, len(made), budget), given.get("test"))
    coding = run.mixture.coding if run and run.mixture and run.schema == loaded else None
    with progress_bar(progress) as watch:
        result = assess(tables, workload, coding, watch)
    if out is not None:
        rows, key = blind_review(made, real)
        page = utility_page(result, tables, budget.epsilon, len(rows))
        folder.write(*vars(result).values(), review_sheet(rows), key, page)
    return result


def _floors_budget(source: TableSource, settings: Config) -> Config:
    """The config's, or else that of the run whose folder holds the file."""
    if settings.epsilon is None and isinstance(source, str | os.PathLike):
        folder = enclosing_run(Path(source))
        settings = load_config(folder / CONFIG, {}) if folder else settings
    return settings
