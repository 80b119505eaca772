"""The keeper's own check of a synthetic table against the real one."""

import logging
from dataclasses import dataclass

import pandas as pd

from dpgen._types import PathLike
from dpgen.evaluation._marginal_errors import marginal_errors
from dpgen.evaluation._prediction import prediction_scores
from dpgen.evaluation._results_folder import ResultsFolder
from dpgen.tables._dialect import Dialect
from dpgen.tables._features import with_outcome
from dpgen.tables._read import read_table, read_tables
from dpgen.tables._schema import SchemaSource, load_schema
from dpgen.tables._table import TableSource

log = logging.getLogger(__name__)


@dataclass(frozen=True, eq=False)
class Utility:
    """The content of marginals.csv and, if the schema has an outcome, of prediction.csv."""

    marginals: pd.DataFrame
    prediction: pd.DataFrame | None


def utility(
    synthetic: TableSource,
    schema: SchemaSource,
    *,
    data: TableSource,
    test: TableSource | None = None,
    out: PathLike | None = None,
    encoding: str | None = None,
    decimal: str | None = None,
) -> Utility:
    """Marginal errors, and train-on-synthetic, test-on-real scores. They are not private.

    The arguments are the flags of `dpgen evaluate utility`.
    """
    dialect = Dialect.from_options({"encoding": encoding, "decimal": decimal})
    loaded = load_schema(schema)
    tables = {"synthetic": read_table(synthetic, loaded, Dialect(), "synthetic")}
    tables |= read_tables(loaded, dialect, {"data": data, "test": test})
    folder = ResultsFolder(out, ["marginals.csv", "prediction.csv"], saw_real_rows=True)
    marginals, prediction = marginal_errors(tables["synthetic"], tables["data"]), None
    if loaded.positive is not None:
        known = {role: with_outcome(table, role) for role, table in tables.items()}
        sources = {"synthetic": known["synthetic"]}
        if test is None:
            log.warning(
                "With no test rows, models are scored on the training rows, which flatters."
            )
        else:
            sources["real"] = known["data"]
        prediction = prediction_scores(sources, known.get("test", known["data"]))
    folder.write(marginals, prediction)
    return Utility(marginals, prediction)
