"""The learner's entry points."""

from dataclasses import dataclass
from typing import Any

import pandas as pd

from dpgen._errors import OptionError
from dpgen._types import PathLike
from dpgen.evaluation._results_folder import ResultsFolder
from dpgen.learning._fit import fit_logistic
from dpgen.learning._options import FitOptions, TrajectoryOptions
from dpgen.learning._trajectory import learning_trajectory
from dpgen.report._progress_bar import progress_bar
from dpgen.report._trajectory_plot import trajectory_png
from dpgen.tables._dialect import Dialect
from dpgen.tables._features import with_outcome
from dpgen.tables._read import read_tables
from dpgen.tables._schema import SchemaSource, load_schema
from dpgen.tables._table import Table, TableSource


@dataclass(frozen=True, eq=False)
class Fit:
    """The content of coefficients.csv and diagnostics.json."""

    coefficients: pd.DataFrame
    diagnostics: dict[str, Any]


@dataclass(frozen=True, eq=False)
class Trajectory:
    """The content of trajectory.csv and advice.json."""

    curves: pd.DataFrame
    advice: dict[str, Any]


def fit(
    synthetic: TableSource,
    schema: SchemaSource,
    *,
    real: TableSource | None = None,
    loss: str | None = None,
    beta: float | None = None,
    weight: float | None = None,
    prior_sd: float | None = None,
    engine: str | None = None,
    seed: int | None = None,
    out: PathLike | None = None,
    encoding: str | None = None,
    decimal: str | None = None,
) -> Fit:
    """Fit a Bayesian logistic model of the schema's target to synthetic rows and your own.

    The arguments are the flags of `dpgen evaluate fit`, and None stands for the default.
    """
    model = {"beta": beta, "weight": weight, "prior_sd": prior_sd, "engine": engine, "seed": seed}
    options = FitOptions.from_options(model | {"loss": loss})
    tables = _read(schema, encoding, decimal, synthetic=synthetic, real=real)
    folder = ResultsFolder(out, ["coefficients.csv", "diagnostics.json"], real is not None)
    coefficients, diagnostics = fit_logistic(tables["synthetic"], tables["real"], options)
    folder.write(coefficients, diagnostics)
    return Fit(coefficients, diagnostics)


def trajectory(
    synthetic: TableSource,
    schema: SchemaSource,
    *,
    real: TableSource | None = None,
    test: TableSource | None = None,
    beta: float | None = None,
    weight: float | None = None,
    prior_sd: float | None = None,
    engine: str | None = None,
    repeats: int | None = None,
    max_rows: int | None = None,
    seed: int | None = None,
    out: PathLike | None = None,
    encoding: str | None = None,
    decimal: str | None = None,
    progress: bool = True,
) -> Trajectory:
    """Score the model on real rows as synthetic rows are added, and say how many to use.

    The arguments are the flags of `dpgen evaluate trajectory`, and None stands for the default.
    """
    model = {"beta": beta, "weight": weight, "prior_sd": prior_sd, "engine": engine, "seed": seed}
    options = TrajectoryOptions.from_options(model | {"repeats": repeats, "max_rows": max_rows})
    if real is None and test is None:
        raise OptionError("real", "a trajectory needs real rows: give --real, --test or both.")
    tables = _read(schema, encoding, decimal, synthetic=synthetic, real=real, test=test)
    folder = ResultsFolder(out, ["trajectory.csv", "advice.json", "trajectory.png"], True)
    with progress_bar(progress) as watch:
        curves, advice = learning_trajectory(
            tables["synthetic"], tables["real"], tables.get("test"), options, watch
        )
    folder.write(curves, advice, None if out is None else trajectory_png(curves, advice))
    return Trajectory(curves, advice)


def _read(
    source: SchemaSource, encoding: str | None, decimal: str | None, **tables: TableSource | None
) -> dict[str, Table]:
    """The tables that were given, by role. Without real rows, `real` is an empty table."""
    dialect = Dialect.from_options({"encoding": encoding, "decimal": decimal})
    schema = load_schema(source)
    schema.outcome()
    read = {
        role: with_outcome(table, role)
        for role, table in read_tables(schema, dialect, tables).items()
    }
    return {"real": read["synthetic"].take(slice(0))} | read
