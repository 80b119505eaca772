"""Acting on a release: coefficients, odds ratios and predictions."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import pandas as pd

from dpgen.api.inputs import Predictors, Release, ReleaseSource
from dpgen.common.errors import OptionError, quote
from dpgen.common.types import Floats, PathLike
from dpgen.evaluation.folders import ResultsFolder
from dpgen.inference.advice import Advice
from dpgen.inference.fit import LogisticPosterior, Posterior, fit_posterior
from dpgen.inference.options import FitOptions
from dpgen.inference.pyro_model import PyroFunction, complete_rows
from dpgen.report.progress_bar import progress_bar
from dpgen.tables.read import read_table
from dpgen.tables.schema import Schema, SchemaSource
from dpgen.tables.source import Dialect
from dpgen.tables.table import Table, TableSource

FILES = ["coefficients.csv", "odds_ratios.csv", "diagnostics.json", "predictions.csv"]
NO_PREDICTIONS = "is for the logistic model. With your own, give the draws to Pyro's Predictive."


@dataclass(frozen=True, eq=False)
class Fit:
    """A fitted model.

    Attributes:
        coefficients: Each term's posterior mean, sd and 95% interval, as in coefficients.csv.
        odds_ratios: Their exponentials, as in odds_ratios.csv. None for your own model.
        diagnostics: `converged`, the sampler's figures and the options, as in diagnostics.json.
        predictions: For the rows of `predict`, as in predictions.csv.
    """

    coefficients: pd.DataFrame
    odds_ratios: pd.DataFrame | None
    diagnostics: dict[str, Any]
    predictions: pd.DataFrame | None
    _posterior: Posterior = field(repr=False)
    _schema: Schema = field(repr=False)

    @property
    def draws(self) -> dict[str, Floats]:
        """The posterior draws by name, each at [chain, draw, ...]. ArviZ reads this form."""
        return {name: values.copy() for name, values in self._posterior.draws.items()}

    def predict(
        self,
        data: TableSource,
        *,
        encoding: str | None = None,
        decimal: str | None = None,
        multiline: bool = False,
    ) -> pd.DataFrame:
        """Each row's probability of the positive outcome, with a 95% interval.

        Args:
            data: The rows, as a DataFrame or a path. They need no target.
            encoding: Of that file.
            decimal: "." or ",", where a number in it is ambiguous.
        """
        if not isinstance(self._posterior, LogisticPosterior):
            raise OptionError("predict", NO_PREDICTIONS)
        dialect = Dialect.from_options(
            {"encoding": encoding, "decimal": decimal, "multiline": multiline}
        )
        return self._posterior.predictions(*_new_rows(data, self._schema, dialect))


def fit(
    synthetic: ReleaseSource,
    schema: SchemaSource | None = None,
    *,
    real: TableSource | None = None,
    model: PyroFunction | None = None,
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
    """Fit a Bayesian model to synthetic rows and your own: by default, a logistic one.

    An argument left as None takes its value from `advice`, or else its default. The intervals
    leave out the privacy noise.

    Args:
        synthetic: The release: a run or its folder, or a table as a DataFrame or a path.
        schema: A dict or a path. A run brings its own.
        real: Real rows of your own. They are fitted by the ordinary likelihood.
        model: Your own Pyro model, in place of the logistic one. It is a function of a dict
            from column names to tensors, and observes the rows with `obs=`.
        advice: A trajectory's advice or the keeper's answer, as a dict or a path.
        predict: New rows to give probabilities for.
        predictors: The columns to use. The default is all of them.
        rows: The number of synthetic rows in each set. The default is one set of them all.
        sets: How many random sets of `rows` rows to average (20).
        loss: For the synthetic rows: "beta" (the default), "weighted", "effective" or "naive".
        beta: Of the beta loss (0.5). More is more robust.
        weight: Of the beta loss (1.25) or the weighted loss (0.5).
        effective_rows: How many rows the effective loss counts all synthetic ones as (200).
        prior_sd: Of the logistic model's scaled coefficients (2.5).
        engine: "hmc" (the default), "nuts" or "svi".
        device: "auto", "cpu" or "cuda", for the hmc engine.
        seed: Gives the same result again.
        out: A folder to write the results to.
        encoding: Of the real rows' files.
        decimal: "." or ",", where a number in them is ambiguous.
        multiline: Whether a quoted cell in them may hold a line break.
        progress: Whether to show a progress bar.
    """
    given = {"rows": rows, "sets": sets, "loss": loss, "beta": beta, "weight": weight}
    given |= {"effective_rows": effective_rows, "prior_sd": prior_sd}
    given |= {"engine": engine, "device": device, "seed": seed}
    given = {name: value for name, value in given.items() if value is not None}
    advised = None if advice is None else Advice.load(advice)
    if advised and advised.model is not None and model is None:
        raise OptionError("advice", f"is for your model {quote(advised.model)}. Give it as model=.")
    if advised and advised.model is None and model is not None:
        raise OptionError("advice", "is for the logistic model, and not for your own.")
    options = FitOptions.from_options((advised.options(loss) if advised else {}) | given)
    if model is not None:
        options = options.for_own_model()
        if predict is not None:
            raise OptionError("predict", NO_PREDICTIONS)
    dialect = Dialect.from_options(
        {"encoding": encoding, "decimal": decimal, "multiline": multiline}
    )
    predictors = advised.predictors if advised and predictors is None else predictors
    release = Release(synthetic, schema, predictors, logistic=model is None)
    if advised and advised.target != release.schema.target:
        raise OptionError("advice", f"is for another target, {quote(advised.target)}.")
    own = release.real_rows(real, dialect, "real")
    new_rows = None if predict is None else _new_rows(predict, release.schema, dialect)
    alone = real is None and predict is None
    saved_as = dialect if alone else dialect.for_release()
    released = release.rows(options.wanted_rows, options.seed, saved_as)
    if model is not None:
        released, own = complete_rows(model, {"synthetic": released, "real": own})
    options.check(len(released), len(own), "rows" if "rows" in given else "advice")
    # Advice counts too: it may have been chosen on real rows.
    folder = ResultsFolder(out, FILES, saw_real_rows=not alone or advice is not None)
    with progress_bar(progress) as watch:
        posterior = fit_posterior(released, own, options, watch, model)
    odds_ratios = predictions = None
    if isinstance(posterior, LogisticPosterior):
        odds_ratios = posterior.odds_ratios()
        predictions = None if new_rows is None else posterior.predictions(*new_rows)
    results = posterior.coefficients(), odds_ratios, posterior.diagnostics, predictions
    folder.write(*results)
    return Fit(*results, posterior, release.schema)


def _new_rows(source: TableSource, schema: Schema, dialect: Dialect) -> tuple[Table, pd.Index]:
    """Rows to predict need no target. A DataFrame's keep its index."""
    predictors = [name for name in schema.columns if name != schema.target]
    if not predictors:
        raise OptionError("predict", "the model has no predictors.")
    table = read_table(source, schema.only(predictors), dialect, "predict")
    return table, source.index if isinstance(source, pd.DataFrame) else pd.RangeIndex(len(table))
