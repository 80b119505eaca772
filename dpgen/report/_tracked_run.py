"""What W&B gets of a run: its config, its stages' DP values, and files of its folder."""

import logging
import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from statistics import fmean
from typing import Any

from dpgen._progress import Progress, Watcher
from dpgen.release._config import Config, TrackingConfig
from dpgen.release._folder import MANIFEST, read_manifest, read_run
from dpgen.report._budget import spending
from dpgen.report._measured_fit import MOST_DOUBT, measured_fits, pair_doubts
from dpgen.report._tracking import Upload, send

log = logging.getLogger(__name__)

# A value that a stage reports stays here until someone has checked that it is DP, and listed it.
TRACKED = frozenset(
    {"noisy_rows", "generator_loss", "discriminator", "noisy_error", "best_mixture_error"}
)
POINTS_A_STAGE = 100


@contextmanager
def tracked_run(config: Config, folder: Path, private: bool) -> Iterator[Watcher]:
    """A watcher whose points go to W&B when the run ends.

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

    options = config.model_dump(exclude_none=True, exclude={"workload": {"sets"}, "tracking": True})
    upload = Upload("train", private, options, points, axes, failed=True)
    try:
        yield watch
        upload = _finished(replace(upload, failed=False), folder, private and names.artifact)
    finally:
        send(upload, config.wandb, names)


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
    summary = {f"budget/{stage.name}": stage.share for stage in spending(run.privacy)}
    if fits := measured_fits(run):
        doubts = pair_doubts(fits, run.schema).values()
        summary |= {
            "fit/gap": fmean(fit.gap for fit in fits),
            "fit/noise": fmean(fit.noise for fit in fits),
            "fit/well_measured_pairs": sum(int(doubt <= MOST_DOUBT) for doubt in doubts) // 2,
        }
    return summary
