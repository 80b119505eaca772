"""The keeper's own check of a synthetic table against the real one."""

import logging
import math
from dataclasses import dataclass

import pandas as pd

from dpgen._api._inputs import ReleaseSource, opened
from dpgen._types import PathLike
from dpgen.evaluation._marginal_errors import marginal_errors
from dpgen.evaluation._prediction import prediction_scores, regression_scores
from dpgen.evaluation._propensity import pmse_ratio
from dpgen.evaluation._results_folder import ResultsFolder
from dpgen.evaluation._workload_errors import workload_errors
from dpgen.queries._stated_workload import Workload
from dpgen.release._config import ConfigSource, load_config
from dpgen.release._folder import CONFIG
from dpgen.tables._dialect import Dialect
from dpgen.tables._features import MAX_TERMS, with_outcome
from dpgen.tables._read import read_table, read_tables
from dpgen.tables._schema import Category, Number, Schema, SchemaSource
from dpgen.tables._table import TableSource

log = logging.getLogger(__name__)

FILES = ["marginals.csv", "prediction.csv", "regressions.csv", "overall.json"]
MOST_REGRESSIONS = 30


@dataclass(frozen=True, eq=False)
class Utility:
    """The content of marginals.csv, prediction.csv, regressions.csv and overall.json."""

    marginals: pd.DataFrame
    prediction: pd.DataFrame | None
    regressions: pd.DataFrame
    overall: dict[str, float | None]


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
) -> Utility:
    """Errors on marginals, and train-on-synthetic, test-on-real scores. They are not private.

    The arguments are the flags of `dpgen evaluate utility`.
    """
    dialect = Dialect.from_options({"encoding": encoding, "decimal": decimal})
    source, loaded, run = opened(synthetic, schema)
    settings = load_config(run.path / CONFIG if run and config is None else config, {})
    workload = (settings.workload or Workload()).listed(loaded, settings.seed or 0)
    made = read_table(source, loaded, Dialect(), "synthetic")
    tables = read_tables(loaded, dialect, {"data": data, "test": test})
    folder = ResultsFolder(out, FILES, saw_real_rows=True)

    real, scored = tables["data"], tables.get("test", tables["data"])
    sources = {"synthetic": made} | ({} if test is None else {"real": real})
    if test is None:
        log.warning("With no test rows, models are scored on the training rows, which flatters.")
    prediction, small = None, _has_few_terms(loaded)
    if small and loaded.positive is not None:
        known = {role: with_outcome(table, role) for role, table in sources.items()}
        prediction = prediction_scores(known, with_outcome(scored, "scored"))
    numeric = [name for name, column in loaded.columns.items() if isinstance(column, Number)]
    regressions = regression_scores(sources, scored, numeric[:MOST_REGRESSIONS] if small else [])
    coding = run.mixture.coding if run and run.mixture and run.schema == loaded else None
    overall = workload_errors(made, real, workload, coding) | {"pmse_ratio": pmse_ratio(made, real)}
    figures = {name: None if math.isnan(value) else value for name, value in overall.items()}
    result = Utility(marginal_errors(made, real), prediction, regressions, figures)
    folder.write(*vars(result).values())
    return result


def _has_few_terms(schema: Schema) -> bool:
    columns = schema.columns.values()
    terms = sum(c.nullable + (len(c.values) - 1 if isinstance(c, Category) else 1) for c in columns)
    if terms > MAX_TERMS:
        log.warning(f"No models are fitted, as the schema gives over {MAX_TERMS:,} terms.")
    return terms <= MAX_TERMS
