"""Where evaluations write: a folder of results apart from runs, and runs that are thrown away."""

import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, nullcontext
from pathlib import Path
from typing import Any

import pandas as pd

from dpgen.common.errors import OptionError
from dpgen.common.files import make_folder, write_bytes, write_json
from dpgen.common.types import PathLike
from dpgen.release.config import Config
from dpgen.release.folder import enclosing_run
from dpgen.release.request import Request, settled_config
from dpgen.release.stored import StoredRun, read_run
from dpgen.release.training import run_training
from dpgen.synthesizers.analyses import with_declared_summaries
from dpgen.tables.linked import Linked
from dpgen.tables.linked_write import to_frames
from dpgen.tables.public_sample import PublicSample
from dpgen.tables.schema import Schema
from dpgen.tables.source import Dialect
from dpgen.tables.table import Table, write_frame

NOTICE = (
    "The results in this folder were computed from real rows, without noise.\n"
    "They are not differentially private. Protect them as you do the rows.\n"
)


class ResultsFolder:
    """Checked when it is made, so that a long computation is not refused at its end."""

    def __init__(self, out: PathLike | None, names: Sequence[str], saw_real_rows: bool) -> None:
        self._path = None if out is None else Path(out)
        self._names, self._saw_real_rows = names, saw_real_rows
        if self._path is None:
            return
        if saw_real_rows and enclosing_run(self._path):
            raise OptionError(
                "out", f"{out} is in a run folder, and these results may not be published."
            )
        for name in names:
            if (self._path / name).exists():
                raise OptionError(
                    "out", f"{self._path / name} already exists. Name another folder."
                )
        make_folder(self._path)

    def write(
        self, *contents: pd.DataFrame | dict[str, Any] | bytes | Callable[[Path], None] | None
    ) -> None:
        """Write the files, in the order of their names. A failure leaves none, to allow a retry."""
        if self._path is None:
            return
        if self._saw_real_rows:
            write_bytes(self._path / "NOT_PRIVATE.txt", NOTICE.encode())
        with ExitStack() as undo:
            for name, content in zip(self._names, contents, strict=True):
                if content is None:
                    continue
                undo.callback((path := self._path / name).unlink, missing_ok=True)
                if isinstance(content, pd.DataFrame):
                    write_frame(path, content)
                elif isinstance(content, dict):
                    write_json(path, content)
                elif isinstance(content, bytes):
                    write_bytes(path, content)
                else:
                    content(path)
            undo.pop_all()


def check_run(
    schema: Schema, config: Config, public: Table | None = None, non_private: bool = False
) -> None:
    """Raise now whatever `scratch_run` would for its settings."""
    with tempfile.TemporaryDirectory() as folder:
        given = (
            "",
            with_declared_summaries(config.analyses, schema),
            Dialect(),
            config,
            Path(folder),
            PublicSample.of(public),
        )
        settled_config(Request(*given, non_private=non_private))


@contextmanager
def scratch_run(
    private: Table | Linked,
    config: Config,
    public: Table | None = None,
    non_private: bool = False,
    *,
    within: Path | None = None,
) -> Iterator[StoredRun]:
    """Train in a temporary folder under `within`. A run reads its files as it needs them."""
    data = to_frames(private) if isinstance(private, Linked) else private.to_frame()
    schema = with_declared_summaries(config.analyses, private.schema)
    with tempfile.TemporaryDirectory(dir=within) as folder:
        given = data, schema, Dialect(), config, Path(folder), PublicSample.of(public)
        unwatched = nullcontext(lambda progress: None)
        run_training(Request(*given, non_private=non_private, resumable=False), lambda _: unwatched)
        yield read_run(Path(folder))
