"""The keeper's private answer to the question of how many synthetic rows to use."""

from pathlib import Path
from typing import Annotated, Any

from pydantic import Field

from dpgen._api._inputs import Release
from dpgen._api._run import Run
from dpgen._errors import InputError, OptionError
from dpgen._settings import Settings
from dpgen._types import PathLike
from dpgen.evaluation._results_folder import ResultsFolder
from dpgen.learning._options import TrajectoryOptions
from dpgen.learning._trajectory import released_candidates
from dpgen.privacy._holdout import open_holdout
from dpgen.release._folder import holdout_path
from dpgen.report._progress_bar import progress_bar
from dpgen.tables._dialect import Dialect
from dpgen.tables._predictives import Predictives


class _ScoreOptions(Settings):
    share: Annotated[float, Field(ge=1e-4, le=1)] = 0.5
    clip: Annotated[float, Field(ge=0.1, le=100)] = 3.0


def score(
    run: Run | PathLike,
    *,
    candidates: PathLike | None = None,
    holdout: PathLike | None = None,
    share: float | None = None,
    clip: float | None = None,
    seed: int | None = None,
    out: PathLike | None = None,
    progress: bool = True,
) -> dict[str, Any]:
    """Spend `share` of the held-out rows' budget to choose a predictive. Returns answer.json.

    The arguments are the flags of `dpgen evaluate score`. Without a learner's `candidates`, they
    are fitted to the run's synthetic rows alone, and the answer may be published.
    """
    options = _ScoreOptions.from_options({"share": share, "clip": clip})
    fitting = TrajectoryOptions.from_options({"seed": seed})
    run = run if isinstance(run, Run) else Run(run)
    if (name := run._stored.holdout) is None:
        raise OptionError("run", f"{run.path} was trained without --holdout.")
    path = holdout_path(run.path) if holdout is None else Path(holdout)
    with open_holdout(path, name) as rows:
        rows.require(options.share)
        given = None if candidates is None else Predictives.load(Path(candidates))
        folder = ResultsFolder(out, ["answer.json"], saw_real_rows=not rows.private)
        predictives = given or _fitted_to_release(run, fitting, progress)
        answer = rows.score(predictives, options.share, options.clip)
        schema = predictives.schema
        entries = predictives.descriptions[answer.chosen] | {
            "predictors": [name for name in schema.columns if name != schema.target],
            "candidate": answer.chosen,
            "log_score": answer.log_score,
            "gain": answer.gain,
            "noise_sd": answer.noise_sd,
            "noisy_rows": answer.noisy_rows,
            **options.model_dump(),
            "share_left": rows.share_left,
            "publishable": given is None and rows.private,
            "privacy": {"private": rows.private, **rows.ledger.statement()},
        }
    folder.write(entries)
    return entries


def _fitted_to_release(run: Run, options: TrajectoryOptions, progress: bool) -> Predictives:
    tables = Release(run, None, None).read(Dialect(), options.wanted_rows, options.seed)
    with progress_bar(progress) as watch:
        predictives = released_candidates(tables["synthetic"], options, watch)
    if predictives is None:
        raise InputError(f"no fit to the rows of {run.path} passed its diagnostics.")
    return predictives
