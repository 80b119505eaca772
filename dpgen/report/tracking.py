"""Weights & Biases. It gets what is listed in an `Upload`, and captures nothing by itself."""

import logging
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from dpgen.release.config import TrackingConfig

log = logging.getLogger(__name__)

PROJECT = "dpgen"
PATIENCE: dict[str, Any] = {
    "init_timeout": 30,
    "finish_timeout": 300,
    "finish_timeout_raises": True,
}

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


@dataclass(frozen=True)
class Upload:
    job: str
    private: bool
    config: Mapping[str, Any]
    points: Sequence[Mapping[str, Any]]
    axes: Mapping[str, str]  # each curve's name, and that of the value along its x axis
    summary: Mapping[str, Any] = field(default_factory=dict)
    release: Mapping[str, Path] = field(default_factory=dict)  # an artifact's files, by name
    failed: bool = False


def send(upload: Upload, mode: Literal["offline", "online"], names: TrackingConfig) -> None:
    """The work is done and paid for by now, so no fault of W&B's is more than a warning."""
    try:
        _send(upload, mode, names)
    except Exception as error:
        log.warning(f"W&B could not track {mode}: {error}")
        if mode == "online":
            log.warning("Tracking offline instead. Upload it later with `wandb sync`.")
            send(upload, "offline", names)


def _send(upload: Upload, mode: Literal["offline", "online"], names: TrackingConfig) -> None:
    os.environ.update(ENVIRONMENT)
    import wandb

    # Left to `init`, a missing login would wait at a prompt. A caller's open run has logged in.
    if mode == "online" and wandb.run is None and not wandb.login(prompt=False, verify=False):
        raise PermissionError("there is no login. Run `wandb login`.")
    run = wandb.init(
        project=names.project or os.environ.get("WANDB_PROJECT", PROJECT),
        entity=names.entity,
        tags=[*names.tags, *["not-private"] * (not upload.private)] or None,
        job_type=upload.job,
        mode=mode,
        config={**upload.config, "private": upload.private},
        reinit="create_new",
        settings=wandb.Settings(**CAPTURE_OFF, **PATIENCE),
    )
    exit_code = 1
    try:
        for curve, axis in upload.axes.items():
            run.define_metric(curve, step_metric=axis)
        for point in upload.points:
            run.log(dict(point))
        run.summary.update(dict(upload.summary))
        if upload.release:
            artifact = wandb.Artifact("release", type="dataset")
            for name, path in upload.release.items():
                artifact.add_file(str(path), name)  # from a copy, so its own path is not stored
            run.log_artifact(artifact)
        exit_code = int(upload.failed)
    finally:
        run.finish(exit_code)
