"""Tracking in Weights & Biases. It gets the config and the stages' DP values, and nothing else."""

import logging
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, Literal

from dpgen._progress import Progress, Watcher

log = logging.getLogger(__name__)

PROJECT = "dpgen"
TRACKED = frozenset({"noisy_rows", "generator_loss", "discriminator", "noisy_error"})
POINTS_A_STAGE = 100
PATIENCE: dict[str, Any] = {"init_timeout": 30, "login_timeout": 60, "finish_timeout": 60}

# By default W&B would send the console, the arguments, the host, the code and system metrics,
# and memory use follows the true number of rows.
CAPTURE_OFF: dict[str, Any] = {
    "console": "off",
    "disable_code": True,
    "disable_git": True,
    "disable_job_creation": True,
    "save_code": False,
    "sagemaker_disable": True,
    "label_disable": True,
    "host": "dpgen",
    "program": "dpgen",
    "x_disable_meta": True,
    "x_disable_stats": True,
    "x_disable_machine_info": True,
    "x_save_requirements": False,
    "silent": True,
}

# These two are read from the environment alone. Without an image's name, W&B asks a cluster's API.
ENVIRONMENT = {"WANDB_ERROR_REPORTING": "false", "WANDB_DOCKER": "unknown"}


@contextmanager
def tracking(mode: Literal["offline", "online"], config: Mapping[str, Any]) -> Iterator[Watcher]:
    """A watcher whose points go to W&B when the run ends.

    W&B stamps each point to the nanosecond, and how long a step takes depends on the rows.
    """
    points: list[dict[str, Any]] = []

    def watch(progress: Progress) -> None:
        stride = max(1, progress.total // POINTS_A_STAGE)
        if progress.done and (progress.done % stride == 0 or progress.done == progress.total):
            names = TRACKED & progress.values.keys()
            values = {f"{progress.stage}/{name}": progress.values[name] for name in names}
            points.append({"stage": progress.stage, "epsilon": progress.epsilon, **values})

    exit_code = 1
    try:
        yield watch
        exit_code = 0
    finally:
        _send(mode, config, points, exit_code)


def _send(
    mode: Literal["offline", "online"],
    config: Mapping[str, Any],
    points: Sequence[dict[str, Any]],
    exit_code: int,
) -> None:
    os.environ.update(ENVIRONMENT)
    import wandb

    try:
        run = wandb.init(
            project=os.environ.get("WANDB_PROJECT", PROJECT),
            mode=mode,
            config=dict(config),
            reinit="create_new",
            settings=wandb.Settings(**CAPTURE_OFF, **PATIENCE),
        )
        for point in points:
            run.log(point)
        run.finish(exit_code)
    except Exception as error:  # The budget is spent, so no fault of W&B's may fail the run.
        log.warning(f"W&B could not track {mode}: {error}")
        if mode == "online":
            log.warning("Tracking offline instead. Upload it later with `wandb sync`.")
            _send("offline", config, points, exit_code)
