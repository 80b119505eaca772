"""Studies of what learners can expect."""

from dataclasses import dataclass
from functools import partial

import pandas as pd

from dpgen._errors import OptionError
from dpgen._types import PathLike
from dpgen.evaluation import _gaussian_study, _logistic_study
from dpgen.evaluation._results_folder import ResultsFolder
from dpgen.evaluation._study_config import GaussianStudy, load_study
from dpgen.evaluation._study_summary import mean_curves, summary
from dpgen.release._config import ConfigSource
from dpgen.report._progress_bar import progress_bar
from dpgen.report._study_plot import study_png
from dpgen.tables._dialect import Dialect
from dpgen.tables._features import with_outcome
from dpgen.tables._read import read_table
from dpgen.tables._schema import SchemaSource, load_schema
from dpgen.tables._table import TableSource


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
    """Repeat trajectories over several values of epsilon. On a real table, this is not private.

    The arguments are the flags of `dpgen study`.
    """
    settings = load_study(config)
    dialect = Dialect.from_options({"encoding": encoding, "decimal": decimal})
    scores: tuple[str, ...]
    if isinstance(settings, GaussianStudy):
        if data is not None or schema is not None:
            raise OptionError(
                "schema" if data is None else "data", "this study simulates its rows."
            )
        run, scores = partial(_gaussian_study.gaussian_study, settings), _gaussian_study.SCORES
        title = f"The mean of {settings.repeats} simulations"
    else:
        if data is None or schema is None:
            raise OptionError("data" if data is None else "schema", "a logistic study needs it.")
        table = with_outcome(read_table(data, load_schema(schema), dialect), "data")
        _logistic_study.check_table(table, settings)
        run = partial(_logistic_study.logistic_study, table, settings)
        scores, title = _logistic_study.SCORES, f"NOT PRIVATE. The mean of {settings.splits} splits"
    folder = ResultsFolder(out, ["study.csv", "summary.csv", "study.png"], data is not None)
    with progress_bar(progress) as watch:
        results = pd.DataFrame(run(watch))
    result = Study(results, summary(results, scores))
    if out is not None:
        folder.write(
            results, result.summary, study_png(mean_curves(results, scores), scores, title)
        )
    return result
