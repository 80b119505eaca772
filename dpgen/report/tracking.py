"""Weights & Biases. It gets what is listed in an `Upload`, and captures nothing by itself."""

import logging
import os
import re
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import chdir, contextmanager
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

# Of the settings that W&B takes from its variables and files, only these stay: who logs in, where
# the run goes, and how it gets there. The others can add notes, tags, config entries and files.
INHERITED = re.compile(
    r"api_key|identity_token_file|credentials_file|settings_system|base_url|app_url_override"
    r"|organization|entity|project|sweep_id|run_id|root_dir|use_dot_wandb|symlink|mode"
    r"|https?_proxy|x_proxies|x_extra_http_headers|insecure_disable_ssl|login_timeout"
    r"|x_(service|graphql|file_stream|file_transfer)_\w+"
)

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


def send(
    upload: Upload,
    mode: Literal["offline", "online"],
    names: TrackingConfig,
    begun: "Sender | None" = None,
) -> None:
    """The budget is spent by now, so no fault of W&B's is more than a warning."""
    try:
        (begun or Sender(mode, names)).finish(upload)
    except Exception as error:
        log.warning(f"W&B could not track {mode}: {error}")
        if mode == "online":
            log.warning("Tracking offline instead. Upload it later with `wandb sync`.")
            send(upload, "offline", names)


class Sender:
    """One W&B run. It gets an upload's points as they come, or the rest when it finishes."""

    def __init__(self, mode: Literal["offline", "online"], names: TrackingConfig) -> None:
        self._mode, self._names = mode, names
        self._run: Any = None
        self._sent, self._defined, self._broken = 0, set[str](), False

    def catch_up(self, upload: Upload) -> None:
        if self._broken:
            return
        try:
            self._run = self._run or _opened(upload, self._mode, self._names)
            self._log(self._run, upload)
        except Exception as error:
            log.warning(f"W&B cannot track live, so it gets the curves at the end: {error}")
            self._broken = True

    def finish(self, upload: Upload) -> None:
        run = self._run or _opened(upload, self._mode, self._names)
        exit_code = 1
        try:
            self._log(run, upload)
            run.summary.update(dict(upload.summary))
            if upload.release:
                import wandb

                artifact = wandb.Artifact("release", type="dataset")
                for name, path in upload.release.items():
                    artifact.add_file(str(path), name)  # from a copy, so its own path is not stored
                run.log_artifact(artifact)
            exit_code = int(upload.failed)
        finally:
            run.finish(exit_code)

    def _log(self, run: Any, upload: Upload) -> None:
        for curve, axis in upload.axes.items():
            if curve not in self._defined:
                run.define_metric(curve, step_metric=axis)
                self._defined.add(curve)
        for point in upload.points[self._sent :]:
            run.log(dict(point))
            self._sent += 1


def _opened(upload: Upload, mode: Literal["offline", "online"], names: TrackingConfig) -> Any:
    os.environ.update(ENVIRONMENT)
    import wandb

    # Left to `init`, a missing login would wait at a prompt. A caller's open run has logged in.
    if mode == "online" and wandb.run is None and not wandb.login(prompt=False, verify=False):
        raise PermissionError("there is no login. Run `wandb login`.")
    with _isolated(wandb.setup().settings, wandb.Settings()):
        return wandb.init(
            project=names.project or os.environ.get("WANDB_PROJECT", PROJECT),
            entity=names.entity,
            tags=[*names.tags, *["not-private"] * (not upload.private)] or None,
            job_type=upload.job,
            mode=mode,
            config={**upload.config, "private": upload.private},
            reinit="create_new",
            settings=wandb.Settings(**CAPTURE_OFF, **PATIENCE),
        )


@contextmanager
def _isolated(shared: Any, defaults: Any) -> Iterator[None]:
    """Hide the environment and the working folder from `wandb.init`.

    It merges ./config-defaults.yaml into the config, and copies the process's `shared` settings.
    Those are put back, as the caller may have runs of their own.
    """
    hidden = [name for name in shared.model_fields_set if not INHERITED.fullmatch(name)]
    before = {name: getattr(shared, name) for name in ["root_dir", *hidden]}
    try:
        shared.root_dir = str(Path(str(shared.root_dir)).resolve())
        for name in hidden:
            setattr(shared, name, getattr(defaults, name))
        with tempfile.TemporaryDirectory() as empty, chdir(empty):
            yield
    finally:
        for name, value in before.items():
            setattr(shared, name, value)
