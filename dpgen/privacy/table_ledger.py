"""A ledger for a table, across runs. Their claims add up, and a run past the cap is refused.

Plain sums hold however each run was chosen, as long as the caps are fixed first (Rogers et al.
2016). A run is booked in full before it spends, and stays booked unless it ends with nothing spent.
Resumed in another folder, it counts again: that may be a copy, and each can spend what was left.
"""

import json
import logging
import math
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field

from dpgen.common.errors import OptionError
from dpgen.common.files import atomic, check_version, exclusive, make_folder, reading
from dpgen.common.settings import Settings

log = logging.getLogger(__name__)

FORMAT_VERSION = 1
DELTA_CAP = 1e-4
CAPS = {"epsilon": "cap", "delta": "cap_delta"}


class TableLedger(Settings):
    ledger: Path
    cap: Annotated[float, Field(gt=0)] | None = None
    cap_delta: Annotated[float, Field(gt=0, lt=1)] | None = None

    def with_run(
        self, name: str, out: Path, epsilon: float, delta: float, unit: str | None
    ) -> dict[str, Any]:
        """The file's content with this run in it once, or a refusal."""
        book = self._read()
        with reading(self.ledger):
            others = _other_runs(book, name, out)
            if others and book.get("unit") != unit:
                raise OptionError(
                    "ledger", "its runs have another 'unit', so their guarantees do not add up."
                )
            run: dict[str, Any] = _identity(name, out) | {"epsilon": epsilon, "delta": delta}
            spent = {part: math.fsum(other[part] for other in others) for part in CAPS}
            for part, cap in CAPS.items():
                if not spent[part] + run[part] <= book[cap] * (1 + 1e-12):
                    raise OptionError(
                        "ledger",
                        f"{len(others)} run(s) have spent {part} {spent[part]:g} of the cap of "
                        f"{book[cap]:g}, so {run[part]:g} more is refused.",
                    )
        return _with_runs(book | {"unit": unit}, [*others, run])

    def lists(self, name: str, out: Path) -> bool:
        book = self._read()
        with reading(self.ledger):
            return _other_runs(book, name, out) != book["runs"]

    def book(self, name: str, out: Path, epsilon: float, delta: float, unit: str | None) -> None:
        with self._locked():
            book = self.with_run(name, out, epsilon, delta, unit)
            if not self.ledger.exists():
                log.warning(f"{self.ledger} is a new ledger, so it counts no earlier run.")
            self._write(book)

    def release(self, name: str, out: Path) -> None:
        """Take out a run that has drawn no noise since it was booked, if it was."""
        if self.lists(name, out):
            with self._locked():
                book = self._read()
                self._write(_with_runs(book, _other_runs(book, name, out)))

    @contextmanager
    def _locked(self) -> Iterator[None]:
        path = self.ledger.resolve()
        make_folder(path.parent, "ledger")
        try:
            with exclusive(path, "ledger"):
                yield
        except OSError as error:
            raise OptionError("ledger", f"cannot write {path}: {error.strerror}.") from None

    def _write(self, book: dict[str, Any]) -> None:
        """The new file keeps the old one's mode and group, so other accounts can still use it."""
        path = self.ledger.resolve()
        with atomic(path) as scratch:
            scratch.write_text(json.dumps(book, indent=2) + "\n")
            if path.exists():
                if (group := path.stat().st_gid) != scratch.stat().st_gid:
                    with suppress(PermissionError):  # this account is not in that group
                        os.chown(scratch, -1, group)
                shutil.copymode(path, scratch)

    def _read(self) -> dict[str, Any]:
        if not self.ledger.exists():
            if self.cap is None:
                raise OptionError("ledger", f"{self.ledger} does not exist. Start it with --cap.")
            caps = {"cap": self.cap, "cap_delta": self.cap_delta or DELTA_CAP}
            return {"format_version": FORMAT_VERSION, **caps, "runs": []}
        if not os.access(self.ledger, os.R_OK):
            raise OptionError("ledger", f"this account may not read {self.ledger}. Ask its owner.")
        with reading(self.ledger):
            book = json.loads(self.ledger.read_bytes())
            check_version(self.ledger, book["format_version"], FORMAT_VERSION)
            for cap in CAPS.values():
                if getattr(self, cap) not in (None, book[cap]):
                    raise OptionError(cap, f"{self.ledger} has fixed it at {book[cap]:g}.")
        return book


def _identity(name: str, out: Path) -> dict[str, Any]:
    return {"name": name, "out": str(out.resolve())}


def _other_runs(book: dict[str, Any], name: str, out: Path) -> list[dict[str, Any]]:
    return [run for run in book["runs"] if not _identity(name, out).items() <= run.items()]


def _with_runs(book: dict[str, Any], runs: list[dict[str, Any]]) -> dict[str, Any]:
    return book | {part: math.fsum(run[part] for run in runs) for part in CAPS} | {"runs": runs}
