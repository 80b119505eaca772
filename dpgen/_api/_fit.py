"""Acting on a release: coefficients, odds ratios and predictions."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pandas as pd

from dpgen._api._inputs import Predictors, Release, ReleaseSource
from dpgen._errors import InputError, OptionError
from dpgen._files import reading
from dpgen._types import PathLike
from dpgen.evaluation._results_folder import ResultsFolder
from dpgen.learning._fit import Posterior, fit_logistic
from dpgen.learning._options import FitOptions
from dpgen.report._progress_bar import progress_bar
from dpgen.tables._dialect import Dialect
from dpgen.tables._read import read_table
from dpgen.tables._schema import Schema, SchemaSource
from dpgen.tables._table import Table, TableSource

FILES = ["coefficients.csv", "odds_ratios.csv", "diagnostics.json", "predictions.csv"]


@dataclass(frozen=True, eq=False)
class Fit:
    """The content of coefficients.csv, odds_ratios.csv, diagnostics.json and predictions.csv."""

    coefficients: pd.DataFrame
    odds_ratios: pd.DataFrame
    diagnostics: dict[str, Any]
    predictions: pd.DataFrame | None
    _posterior: Posterior = field(repr=False)
    _schema: Schema = field(repr=False)

    def predict(
        self, data: TableSource, *, encoding: str | None = None, decimal: str | None = None
    ) -> pd.DataFrame:
        """Each row's probability of the positive outcome, with a 95% interval."""
        dialect = Dialect.from_options({"encoding": encoding, "decimal": decimal})
        return self._posterior.predictions(_new_rows(data, self._schema, dialect))


def fit(
    synthetic: ReleaseSource,
    schema: SchemaSource | None = None,
    *,
    real: TableSource | None = None,
    advice: PathLike | Mapping[str, Any] | None = None,
    predict: TableSource | None = None,
    predictors: Predictors | None = None,
    rows: int | None = None,
    sets: int | None = None,
    loss: str | None = None,
    beta: float | None = None,
    weight: float | None = None,
    effective_rows: float | None = None,
    prior_sd: float | None = None,
    engine: str | None = None,
    device: str | None = None,
    seed: int | None = None,
    out: PathLike | None = None,
    encoding: str | None = None,
    decimal: str | None = None,
    progress: bool = True,
) -> Fit:
    """Fit a Bayesian logistic model of the schema's target to synthetic rows and your own.

    The arguments are the flags of `dpgen evaluate fit`. One left as None takes its value from
    `advice`, or else its default. The intervals leave out the privacy noise.
    """
    given = {"rows": rows, "sets": sets, "loss": loss, "beta": beta, "weight": weight}
    given |= {"effective_rows": effective_rows, "prior_sd": prior_sd}
    given |= {"engine": engine, "device": device, "seed": seed}
    advised, advised_predictors = ({}, None) if advice is None else _advised(advice, loss)
    options = FitOptions.from_options(advised | {k: v for k, v in given.items() if v is not None})
    dialect = Dialect.from_options({"encoding": encoding, "decimal": decimal})
    release = Release(synthetic, schema, advised_predictors if predictors is None else predictors)
    tables = release.read(dialect, options.wanted_rows, options.seed, real=real)
    new_rows = None if predict is None else _new_rows(predict, release.schema, dialect)
    options.check(len(tables["synthetic"]), len(tables["real"]))
    # Advice counts too: a trajectory chose it on real rows.
    saw_real_rows = any(source is not None for source in (real, predict, advice))
    folder = ResultsFolder(out, FILES, saw_real_rows)
    with progress_bar(progress) as watch:
        posterior = fit_logistic(tables["synthetic"], tables["real"], options, watch)
    predictions = None if new_rows is None else posterior.predictions(new_rows)
    results = posterior.coefficients(), posterior.odds_ratios(), posterior.diagnostics, predictions
    folder.write(*results)
    return Fit(*results, posterior, release.schema)


def _advised(
    source: PathLike | Mapping[str, Any], chosen_loss: str | None
) -> tuple[dict[str, Any], list[str]]:
    """The options and predictors of an advice.json or an answer.json."""
    if isinstance(source, Mapping):
        advice = source
    else:
        with reading(Path(source)):
            advice = dict(json.loads(Path(source).read_bytes()))
    if "synthetic_rows" not in advice or not isinstance(advice.get("predictors"), list):
        raise OptionError("advice", "should be a trajectory's advice, or the keeper's answer.")
    options = {"rows": advice["synthetic_rows"], "prior_sd": advice.get("prior_sd")}
    if options["rows"] and chosen_loss in (None, advice.get("loss")):
        options |= {key: advice.get(key) for key in ("loss", "beta", "weight", "effective_rows")}
    try:
        FitOptions.from_options(options)
    except InputError as error:
        raise OptionError("advice", str(error)) from None
    return options, advice["predictors"]


def _new_rows(source: TableSource, schema: Schema, dialect: Dialect) -> Table:
    """Rows to predict need no target."""
    predictors = [name for name in schema.columns if name != schema.target]
    if not predictors:
        raise OptionError("predict", "the model has no predictors.")
    return read_table(source, schema.only(predictors), dialect, "predict")
