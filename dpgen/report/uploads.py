"""What W&B gets: a run's config, DP values and files; and a trajectory's scores, if its user asks.

A trajectory is scored on real rows, with no noise.
"""

import logging
import math
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from statistics import fmean, median
from typing import TYPE_CHECKING, Any

import pandas as pd

from dpgen.common.progress import Progress, Watcher
from dpgen.release.config import Config, TrackingConfig
from dpgen.release.stored import MANIFEST, read_manifest, read_run
from dpgen.report.budget import spending
from dpgen.report.run_page import pair_bounds
from dpgen.report.tracking import Sender, Upload, send

if TYPE_CHECKING:
    from dpgen.inference.trajectory import Findings

log = logging.getLogger(__name__)

# A value that a stage reports stays here until someone has checked that it is DP, and listed it.
TRACKED = frozenset(
    {"noisy_rows", "generator_loss", "discriminator", "noisy_error", "best_mixture_error"}
)
POINTS_A_STAGE = 100
LIVE_WARNING = (
    "With tracking.live, W&B records when each step ends. Those times follow the true number of "
    "rows, and the guarantee does not cover them."
)


@contextmanager
def tracked_run(config: Config, folder: Path, private: bool) -> Iterator[Watcher]:
    """A watcher whose points go to W&B when the run ends, unless the config says `live`.

    W&B stamps each point to the nanosecond, and how long a step takes depends on the rows.
    """
    assert config.wandb != "off"
    names = config.tracking or TrackingConfig()
    points: list[dict[str, Any]] = []
    axes: dict[str, str] = {}

    def watch(progress: Progress) -> None:
        stride = max(1, math.ceil(progress.total / POINTS_A_STAGE))
        if progress.done and (progress.done % stride == 0 or progress.done == progress.total):
            stage, axis = progress.stage, f"{progress.stage}/step"
            values = {f"{stage}/{k}": v for k, v in progress.values.items() if k in TRACKED}
            axes.update(dict.fromkeys(values, axis))
            step = {axis: progress.done} if values else {}
            points.append({"stage": stage, "epsilon": progress.epsilon} | step | values)
            if names.live:
                sender.catch_up(upload)

    options = config.model_dump(exclude_none=True, exclude={"workload": {"sets"}, "tracking": True})
    upload = Upload("train", private, options, points, axes, failed=True)
    sender = Sender(config.wandb, names)
    if names.live:
        log.warning(LIVE_WARNING)
        sender.catch_up(upload)
    try:
        yield watch
        upload = _finished(replace(upload, failed=False), folder, private and names.artifact)
    finally:
        send(upload, config.wandb, names, sender)


def _finished(upload: Upload, folder: Path, with_files: bool) -> Upload:
    """Only the files that the run lists: the keeper may have put others beside them."""
    try:
        names = [MANIFEST, *read_manifest(folder)["sha256"]] if with_files else []
        return replace(upload, summary=_summary(folder), release={n: folder / n for n in names})
    except Exception as error:  # The budget is spent, so a summary may not fail the run.
        log.warning(f"W&B gets the curves alone: {error!r}")
        return upload


def _summary(folder: Path) -> dict[str, float]:
    """Figures of the run's own page."""
    run = read_run(folder)
    summary = {f"budget/{stage.name}": stage.fraction for stage in spending(run.privacy)}
    if fits := run.fits[: len(run.marginals)]:
        bounds = [pair.bound for pair in pair_bounds(run)]
        summary |= {
            "fit/gap": fmean(fit.gap for fit in fits),
            "fit/noise": fmean(fit.noise for fit in fits),
            "fit/measured_pairs": len(bounds),
        }
        if bounds:
            summary["fit/median_error_bound"] = median(bounds)
    return summary


WARNING = (
    "--wandb gives W&B the curves and the advice. They come from real rows, without noise, and "
    "are NOT PRIVATE."
)
SCORES = ["log_score", "log_score_se", "auroc", "auroc_se"]
ADVICE = ["synthetic_rows", "loss", "gain", "gain_lower", "gain_upper", "real_rows"]


def trajectory_upload(found: "Findings") -> Upload:
    """The real-only learning curve by its real rows, and each branch by its synthetic ones."""
    from dpgen.report.plots import named  # slow to load, and training has no need of it

    real_only, branches = found.real_only, named(found.curves)
    curves = [
        ("trunk" if pd.isna(sd) else "trunk prior sd " + format(sd, "g"), "real_rows", rows)
        for sd, rows in real_only.groupby("prior_sd", dropna=False)
    ] + [
        (f"{name!s} from {real!s}", "synthetic_rows", rows)
        for (name, real), rows in branches.groupby(["name", "real_rows"], sort=False)
    ]
    points: dict[tuple[str, int], dict[str, Any]] = {}
    axes: dict[str, str] = {}
    for name, axis, rows in curves:
        key = re.sub(r"[^a-z0-9]+", "_", name)  # W&B cannot sort or filter by other names
        for row in rows.to_dict("records"):
            values = {f"{score}/{key}": row[score] for score in SCORES}
            points.setdefault((axis, row[axis]), {axis: row[axis]}).update(values)
            axes |= dict.fromkeys(values, axis)
    advice = {f"advice/{name}": found.advice[name] for name in ADVICE}
    in_order = [points[place] for place in sorted(points)]
    return Upload("trajectory", False, found.advice["options"], in_order, axes, advice)
