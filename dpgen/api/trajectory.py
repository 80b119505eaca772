"""How many synthetic rows a learner should use."""

import logging
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, TypeAlias

import pandas as pd

from dpgen.api.inputs import Predictors, Release, ReleaseSource
from dpgen.common.errors import OptionError
from dpgen.common.types import PathLike
from dpgen.evaluation.folders import ResultsFolder
from dpgen.inference.options import TrajectoryOptions
from dpgen.inference.trajectory import check_rows, learning_trajectory
from dpgen.release.config import ConfigSource, TrackingConfig, load_config
from dpgen.report.progress_bar import progress_bar
from dpgen.report.tracking import send
from dpgen.report.trajectory_page import trajectory_page, trajectory_png
from dpgen.report.uploads import WARNING, trajectory_upload
from dpgen.tables.schema import SchemaSource
from dpgen.tables.source import Dialect
from dpgen.tables.table import TableSource

log = logging.getLogger(__name__)

Numbers: TypeAlias = float | Iterable[float]

FILES = [
    "trajectory.csv",
    "trunk.csv",
    "effective_samples.csv",
    "advice.json",
    "candidates.safetensors",
    "trajectory.png",
    "trajectory.html",
]


@dataclass(frozen=True, eq=False)
class Trajectory:
    """The content of trajectory.csv, trunk.csv, effective_samples.csv and advice.json."""

    curves: pd.DataFrame
    trunk: pd.DataFrame
    effective_samples: pd.DataFrame
    advice: dict[str, Any]


def trajectory(
    synthetic: ReleaseSource,
    schema: SchemaSource | None = None,
    *,
    real: TableSource | None = None,
    test: TableSource | None = None,
    predictors: Predictors | None = None,
    losses: str | Iterable[str] | None = None,
    beta: Numbers | None = None,
    weight: Numbers | None = None,
    effective_rows: Numbers | None = None,
    prior_sd: Numbers | None = None,
    real_rows: int | Iterable[int] | None = None,
    repeats: int | None = None,
    max_rows: int | None = None,
    engine: str | None = None,
    device: str | None = None,
    seed: int | None = None,
    out: PathLike | None = None,
    wandb: str | None = None,
    config: ConfigSource | None = None,
    encoding: str | None = None,
    decimal: str | None = None,
    multiline: bool = False,
    progress: bool = True,
) -> Trajectory:
    """Score the model on real rows as synthetic rows are added, and say how many to use.

    The arguments are the flags of `dpgen evaluate trajectory`, and None stands for the default.
    Several values of a model's setting make a curve each.
    """
    options = TrajectoryOptions.from_options(
        {"losses": losses, "beta": beta, "weight": weight, "effective_rows": effective_rows}
        | {"prior_sd": prior_sd, "real_rows": real_rows, "repeats": repeats, "max_rows": max_rows}
        | {"engine": engine, "device": device, "seed": seed}
    )
    if real is None and test is None:
        raise OptionError("real", "a trajectory needs real rows: give --real, --test or both.")
    # A config's own `wandb` is consent to send DP values, which these are not.
    settings = load_config(config, {"wandb": "off" if wandb is None else wandb})
    dialect = Dialect.from_options(
        {"encoding": encoding, "decimal": decimal, "multiline": multiline}
    )
    release = Release(synthetic, schema, predictors)
    own, held = release.real_rows(real, dialect, "real"), release.real_rows(test, dialect, "test")
    check_rows(own, held, options)
    released = release.rows(options.wanted_rows, options.seed, dialect.for_release())
    folder = ResultsFolder(out, FILES, saw_real_rows=True)
    if settings.wandb != "off":
        log.warning(WARNING)
    with progress_bar(progress) as watch:
        found = learning_trajectory(released, own, held, options, watch)
    result = Trajectory(found.curves, found.trunk, found.effective_samples, found.advice)
    if out is not None:
        candidates = found.candidates.to_bytes() if found.candidates else None
        pictures = trajectory_png(found), trajectory_page(found)
        folder.write(*vars(result).values(), candidates, *pictures)
    if settings.wandb != "off":
        send(trajectory_upload(found), settings.wandb, settings.tracking or TrackingConfig())
    return result
