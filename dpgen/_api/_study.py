"""Studies: what learners can expect, and how methods compare."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import pandas as pd

from dpgen._errors import OptionError
from dpgen._progress import Watcher
from dpgen._types import PathLike
from dpgen.evaluation import _gaussian_study, _logistic_study
from dpgen.evaluation._comparison import ComparisonRun, comparison_summary
from dpgen.evaluation._results_folder import ResultsFolder
from dpgen.evaluation._study_config import Comparison, GaussianStudy, load_study
from dpgen.evaluation._study_summary import mean_curves, summary
from dpgen.release._config import ConfigSource
from dpgen.report._comparison_plot import errors_png, scatter_png
from dpgen.report._progress_bar import progress_bar
from dpgen.report._study_plot import study_png
from dpgen.tables._dialect import Dialect
from dpgen.tables._features import with_outcome
from dpgen.tables._read import read_table
from dpgen.tables._schema import SchemaSource, load_schema
from dpgen.tables._table import TableSource

FILES = ["study.csv", "summary.csv", "study.png"]


@dataclass(frozen=True, eq=False)
class Study:
    """The content of study.csv and summary.csv."""

    results: pd.DataFrame
    summary: pd.DataFrame


def study(
    config: ConfigSource,
    *,
    data: TableSource | None = None,
    schema: SchemaSource | None = None,
    out: PathLike | None = None,
    encoding: str | None = None,
    decimal: str | None = None,
    progress: bool = True,
) -> Study:
    """Repeat trajectories or releases over values of epsilon. On real rows it is not private.

    The arguments are the flags of `dpgen study`.
    """
    settings = load_study(config)
    dialect = Dialect.from_options({"encoding": encoding, "decimal": decimal})
    if isinstance(settings, GaussianStudy):
        if data is not None or schema is not None:
            raise OptionError(
                "schema" if data is None else "data", "this study simulates its rows."
            )
        folder = ResultsFolder(out, FILES, saw_real_rows=False)
        results = _gathered(partial(_gaussian_study.gaussian_study, settings), progress)
        title = f"The mean of {settings.repeats} simulations"
        return _curves(results, _gaussian_study.SCORES, title, folder)

    if data is None or schema is None:
        raise OptionError("data" if data is None else "schema", "this study needs it.")
    table = read_table(data, load_schema(schema), dialect)
    if isinstance(settings, Comparison):
        run = ComparisonRun(settings, table)
        folder = ResultsFolder(out, FILES, saw_real_rows=True)
        results = _gathered(run, progress)
        means = comparison_summary(results)
        plot = (
            scatter_png(run.examples, settings.scatter) if settings.scatter else errors_png(means)
        )
        folder.write(results, means, plot)
        return Study(results, means)

    table = with_outcome(table, "data")
    _logistic_study.check_table(table, settings)
    folder = ResultsFolder(out, FILES, saw_real_rows=True)
    results = _gathered(partial(_logistic_study.logistic_study, table, settings), progress)
    title = f"NOT PRIVATE. The mean of {settings.splits} splits"
    return _curves(results, _logistic_study.SCORES, title, folder)


def _gathered(run: Callable[[Watcher], Iterable[dict[str, Any]]], progress: bool) -> pd.DataFrame:
    with progress_bar(progress) as watch:
        return pd.DataFrame(run(watch))


def _curves(
    results: pd.DataFrame, scores: Sequence[str], title: str, folder: ResultsFolder
) -> Study:
    lines = summary(results, scores)
    folder.write(results, lines, study_png(mean_curves(results, scores), scores, title))
    return Study(results, lines)
