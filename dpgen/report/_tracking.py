"""Tracking in Weights & Biases. It gets the config and the stages' DP values, and nothing else."""

import logging
import os
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, Literal

from dpgen._errors import OptionError
from dpgen._progress import Progress, Watcher

if TYPE_CHECKING:
    import wandb

log = logging.getLogger(__name__)

PROJECT = "dpgen"
TRACKED = frozenset({"noisy_rows", "generator_loss", "discriminator", "noisy_error"})
POINTS_A_STAGE = 100
WAIT_SECONDS = 30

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
    os.environ.update(ENVIRONMENT)
    run = _start(mode, config)
    start = time.time()

    def watch(progress: Progress) -> None:
        stride = max(1, progress.total // POINTS_A_STAGE)
        if not progress.done or (progress.done % stride and progress.done < progress.total):
            return
        values = {name: progress.values[name] for name in TRACKED & progress.values.keys()}
        point = {f"{progress.stage}/{name}": value for name, value in values.items()}
        # How long a step takes depends on the rows, so times are rounded down to whole minutes.
        elapsed = (time.time() - start) // 60 * 60
        clock = {"_timestamp": start + elapsed, "_runtime": elapsed}
        run.log({"stage": progress.stage, "epsilon": progress.epsilon, **point, **clock})

    exit_code = 1
    try:
        yield watch
        exit_code = 0
    finally:
        # Not as a context manager, which would print and record an error's trace.
        run.finish(exit_code)


def _start(mode: Literal["offline", "online"], config: Mapping[str, Any]) -> "wandb.Run":
    import wandb

    try:
        return wandb.init(
            project=os.environ.get("WANDB_PROJECT", PROJECT),
            mode=mode,
            config=dict(config),
            reinit="create_new",
            settings=wandb.Settings(init_timeout=WAIT_SECONDS, **CAPTURE_OFF),
        )
    except wandb.Error as error:
        if mode == "offline":
            raise OptionError("wandb", f"could not start: {error}") from None
        log.warning(f"W&B is not available ({error}). Tracking offline; upload with `wandb sync`.")
        return _start("offline", config)
