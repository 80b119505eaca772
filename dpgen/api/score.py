"""The keeper's private answer to the question of how many synthetic rows to use."""

import math
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from pydantic import Field

from dpgen.api.inputs import Release
from dpgen.api.runs import Run
from dpgen.common.errors import InputError, OptionError
from dpgen.common.settings import Settings
from dpgen.common.types import PathLike
from dpgen.evaluation.folders import ResultsFolder
from dpgen.inference.advice import FORMAT_VERSION, Z_95
from dpgen.inference.candidates import Candidates
from dpgen.inference.options import TrajectoryOptions
from dpgen.inference.trajectory import released_candidates
from dpgen.privacy.holdout import Answer, open_holdout
from dpgen.regression.legend import target_event
from dpgen.release.folder import holdout_path
from dpgen.report.progress_bar import progress_bar
from dpgen.tables.features import predictors_of

WEIGHT_CAP = 3.0  # times the mean survey weight. Noise grows with it, and bias shrinks.


class _ScoreOptions(Settings):
    share: Annotated[float, Field(ge=1e-4, le=1)] = 0.5
    clip: Annotated[float, Field(ge=0.1, le=100)] = 3.0


def score(
    run: Run | PathLike,
    *,
    candidates: PathLike | None = None,
    holdout_file: PathLike | None = None,
    share: float | None = None,
    clip: float | None = None,
    max_rows: int | None = None,
    seed: int | None = None,
    out: PathLike | None = None,
    progress: bool = True,
) -> dict[str, Any]:
    """Spend `share` of the held-out rows' budget to choose a predictive. Returns answer.json.

    Args:
        run: A run that was trained with `holdout`, or its folder.
        candidates: A learner's candidates.safetensors. Without it, candidates are fitted to the
            run's synthetic rows alone, and the answer may be published.
        holdout_file: The held-out rows, if they were moved from RUN.holdout.
        share: The fraction of those rows' whole budget to spend now (0.5).
        clip: The most that one row's log score counts (3).
        max_rows: The most synthetic rows of a candidate that is fitted here (10,000).
        seed: For fitting candidates. It never reaches the noise.
        out: A folder to write answer.json to.
        progress: Whether to show a progress bar.
    """
    options = _ScoreOptions.from_options({"share": share, "clip": clip})
    fitting = TrajectoryOptions.from_options({"max_rows": max_rows, "seed": seed})
    run = run if isinstance(run, Run) else Run(run)
    if (name := run._stored.holdout) is None:
        raise OptionError("run", f"{run.path} was trained without --holdout.")
    if run._stored.refit_of and not (holdout_file or holdout_path(run.path).exists()):
        problem = f"is required, as {run.path} is a refit. Name the first run's file, and no copy."
        raise OptionError("holdout_file", problem)
    given = None if candidates is None else Candidates.load(Path(candidates))
    if given and fitting.model_fields_set:
        raise OptionError(min(fitting.model_fields_set), "is not used with --candidates.")
    with open_holdout(Path(holdout_file or holdout_path(run.path)), name) as rows:
        rows.require(options.share)
        most_weight, mean_weight = _weights(run)
        noise = rows.noise_sd(options.share) * options.clip * most_weight / mean_weight
        _refuse_hopeless(run, noise)
        publishable = given is None and rows.private
        # A learner's candidates were fitted to real rows, and the choice among them shows that.
        folder = ResultsFolder(out, ["answer.json"], saw_real_rows=not publishable)
        offered = given or _fitted_to_release(run, fitting, progress)
        scaling = offered.features.centres, offered.features.scales
        answer = rows.score(
            offered.schema, *scaling, offered.coefficients, options.share, options.clip, most_weight
        )
    entries = _advice(answer, offered) | options.model_dump()
    entries |= {
        "share_left": rows.share_left,
        "publishable": publishable,
        "privacy": {"private": rows.private, **rows.ledger.statement()},
    }
    folder.write(entries)
    return entries


def _weights(run: Run) -> tuple[float, float]:
    """The most that a held-out row's survey weight counts for, and their mean, from the release."""
    stored = run._stored
    if (name := stored.schema.weight) is None:
        return 1.0, 1.0
    if stored.schema.is_one_table:
        mean = float(stored.checked_rows.survey_weights.mean()) or 1.0
    else:
        mean = float(np.nansum(stored.written_units.cells[name])) / stored.noisy_rows or 1.0
    return WEIGHT_CAP * mean, mean


def _refuse_hopeless(run: Run, noise_on_total: float) -> None:
    """Judged from the run's noisy count, so the refusal tells nothing of the held-out rows."""
    held = run._stored.config.holdout or 0
    rows = max(1, run._stored.noisy_rows * held / (1 - held))
    if Z_95 * noise_on_total / rows > math.log(2):
        raise InputError(
            f"on about {rows:,.0f} held-out rows, the noise on a log score would have sd "
            f"{noise_on_total / rows:.2g}, so no gain could be clear. Nothing was spent. A larger "
            "--share or a smaller --clip lowers it."
        )


def _fitted_to_release(run: Run, options: TrajectoryOptions, progress: bool) -> Candidates:
    synthetic = Release(run, None, None).rows(options.wanted_rows, options.seed)
    with progress_bar(progress) as watch:
        offered = released_candidates(synthetic, options, watch)
    if offered is None:
        raise InputError(f"no fit to the rows of {run.path} passed its diagnostics.")
    return offered


def _advice(answer: Answer, offered: Candidates) -> dict[str, Any]:
    """In the form of advice.json. Without a clear gain, it is the first candidate."""
    lower, upper = (answer.gain + side * Z_95 * answer.gain_se for side in (-1, 1))
    schema = offered.schema
    return offered.descriptions[answer.chosen if lower > 0 else 0] | {
        "best_candidate": answer.chosen,
        "best_synthetic_rows": offered.descriptions[answer.chosen]["synthetic_rows"],
        "gain": answer.gain,
        "gain_lower": lower,
        "gain_upper": upper,
        "log_score": answer.log_score,
        "log_score_noise_sd": answer.log_score_noise_sd,
        "noisy_rows": answer.noisy_rows,
        "target": schema.target,
        "event": target_event(schema),
        "predictors": predictors_of(schema),
        "format_version": FORMAT_VERSION,
    }
