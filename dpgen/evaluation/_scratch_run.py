"""A run that a study makes, and throws away."""

import tempfile
from contextlib import nullcontext
from pathlib import Path

from dpgen.release._config import Config
from dpgen.release._folder import StoredRun, read_run
from dpgen.release._request import Request, settled_config
from dpgen.release._training import run_training
from dpgen.tables._dialect import Dialect
from dpgen.tables._table import Table


def check_run(
    private: Table, config: Config, public: Table | None = None, non_private: bool = False
) -> None:
    """Raise now whatever `scratch_run` would for its settings."""
    with tempfile.TemporaryDirectory() as folder:
        given = "", private.schema, Dialect(), config, Path(folder), public
        settled_config(Request(*given, non_private=non_private))


def scratch_run(
    private: Table,
    config: Config,
    public: Table | None = None,
    non_private: bool = False,
    *,
    within: Path | None = None,
) -> StoredRun:
    """Its folder, made `within` another, is gone when this returns, but it can still be sampled."""
    with tempfile.TemporaryDirectory(dir=within) as folder:
        given = private.to_frame(), private.schema, Dialect(), config, Path(folder), public
        unwatched = nullcontext(lambda progress: None)
        run_training(Request(*given, non_private=non_private, resumable=False), lambda _: unwatched)
        return read_run(Path(folder))
