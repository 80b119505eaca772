"""Acting on a release: coefficients, odds ratios and predictions."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import pandas as pd

from dpgen.api.inputs import Predictors, Release, ReleaseSource
from dpgen.common.errors import OptionError, quote
from dpgen.common.types import PathLike
from dpgen.evaluation.folders import ResultsFolder
from dpgen.inference.fit import Posterior, fit_logistic
from dpgen.inference.options import FitOptions
from dpgen.inference.stored_advice import Advice
from dpgen.report.progress_bar import progress_bar
from dpgen.tables.read import read_table
from dpgen.tables.schema import Schema, SchemaSource
from dpgen.tables.source import Dialect
from dpgen.tables.table import Table, TableSource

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
        self,
        data: TableSource,
        *,
        encoding: str | None = None,
        decimal: str | None = None,
        multiline: bool = False,
    ) -> pd.DataFrame:
        """Each row's probability of the positive outcome, with a 95% interval."""
        dialect = Dialect.from_options(
            {"encoding": encoding, "decimal": decimal, "multiline": multiline}
        )
        return self._posterior.predictions(*_new_rows(data, self._schema, dialect))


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
    multiline: bool = False,
    progress: bool = True,
) -> Fit:
    """Fit a Bayesian logistic model of the schema's target to synthetic rows and your own.

    The arguments are the flags of `dpgen evaluate fit`. One left as None takes its value from
    `advice`, or else its default. The intervals leave out the privacy noise.
    """
    given = {"rows": rows, "sets": sets, "loss": loss, "beta": beta, "weight": weight}
    given |= {"effective_rows": effective_rows, "prior_sd": prior_sd}
    given |= {"engine": engine, "device": device, "seed": seed}
    given = {name: value for name, value in given.items() if value is not None}
    advised = None if advice is None else Advice.load(advice)
    options = FitOptions.from_options((advised.options(loss) if advised else {}) | given)
    dialect = Dialect.from_options(
        {"encoding": encoding, "decimal": decimal, "multiline": multiline}
    )
    predictors = advised.predictors if advised and predictors is None else predictors
    release = Release(synthetic, schema, predictors)
    if advised and advised.target != release.schema.target:
        raise OptionError("advice", f"is for another target, {quote(advised.target)}.")
    own = release.real_rows(real, dialect, "real")
    new_rows = None if predict is None else _new_rows(predict, release.schema, dialect)
    alone = real is None and predict is None
    saved_as = dialect if alone else dialect.for_release()
    released = release.rows(options.wanted_rows, options.seed, saved_as)
    options.check(len(released), len(own), "rows" if "rows" in given else "advice")
    # Advice counts too: it may have been chosen on real rows.
    folder = ResultsFolder(out, FILES, saw_real_rows=not alone or advice is not None)
    with progress_bar(progress) as watch:
        posterior = fit_logistic(released, own, options, watch)
    predictions = None if new_rows is None else posterior.predictions(*new_rows)
    results = posterior.coefficients(), posterior.odds_ratios(), posterior.diagnostics, predictions
    folder.write(*results)
    return Fit(*results, posterior, release.schema)


def _new_rows(source: TableSource, schema: Schema, dialect: Dialect) -> tuple[Table, pd.Index]:
    """Rows to predict need no target. A DataFrame's keep its index."""
    predictors = [name for name in schema.columns if name != schema.target]
    if not predictors:
        raise OptionError("predict", "the model has no predictors.")
    table = read_table(source, schema.only(predictors), dialect, "predict")
    return table, source.index if isinstance(source, pd.DataFrame) else pd.RangeIndex(len(table))
