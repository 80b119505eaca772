"""The folder that an evaluation writes to, kept apart from runs, which may be published."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from dpgen._errors import OptionError
from dpgen._files import make_folder, write_bytes, write_json
from dpgen._types import PathLike
from dpgen.release._folder import enclosing_run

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

    def write(self, *contents: pd.DataFrame | dict[str, Any] | bytes | None) -> None:
        """Write the files, in the order of their names."""
        if self._path is None:
            return
        if self._saw_real_rows:
            write_bytes(self._path / "NOT_PRIVATE.txt", NOTICE.encode())
        for name, content in zip(self._names, contents, strict=True):
            if isinstance(content, pd.DataFrame):
                write_bytes(self._path / name, content.to_csv(index=False).encode())
            elif isinstance(content, dict):
                write_json(self._path / name, content)
            elif content is not None:
                write_bytes(self._path / name, content)
