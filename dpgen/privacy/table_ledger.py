"""A ledger for a table, across runs. Their claims add up, and a run past the cap is refused.

Plain sums hold however each run was chosen, as long as the caps are fixed first (Rogers et al.
2016). A run counts in full from its start, whether or not it ends. Resumed in another folder, it
counts again: that may be a copy, and each copy can spend what was left.
"""

import json
import logging
import math
from pathlib import Path
from typing import Annotated, Any

from filelock import FileLock
from pydantic import Field

from dpgen.common.errors import OptionError
from dpgen.common.files import check_version, make_folder, reading, write_json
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
            identity = {"name": name, "out": str(out.resolve())}
            others = [run for run in book["runs"] if not identity.items() <= run.items()]
            if others and book.get("unit") != unit:
                raise OptionError(
                    "ledger", "its runs have another 'unit', so their guarantees do not add up."
                )
            run: dict[str, Any] = {**identity, "epsilon": epsilon, "delta": delta}
            spent = {part: math.fsum(other[part] for other in others) for part in CAPS}
            for part, cap in CAPS.items():
                if not spent[part] + run[part] <= book[cap] * (1 + 1e-12):
                    raise OptionError(
                        "ledger",
                        f"{len(others)} run(s) have spent {part} {spent[part]:g} of the cap of "
                        f"{book[cap]:g}, so {run[part]:g} more is refused.",
                    )
        totals = {part: spent[part] + run[part] for part in CAPS}
        return book | totals | {"unit": unit, "runs": [*others, run]}

    def book(self, name: str, out: Path, epsilon: float, delta: float, unit: str | None) -> None:
        path = self.ledger.resolve()
        make_folder(path.parent, "ledger")
        with FileLock(path.with_name(f".{path.name}.lock")):
            if not path.exists():
                log.warning(f"{path} is a new ledger, so it counts no earlier run.")
            write_json(path, self.with_run(name, out, epsilon, delta, unit))

    def _read(self) -> dict[str, Any]:
        if not self.ledger.exists():
            if self.cap is None:
                raise OptionError("ledger", f"{self.ledger} does not exist. Start it with --cap.")
            caps = {"cap": self.cap, "cap_delta": self.cap_delta or DELTA_CAP}
            return {"format_version": FORMAT_VERSION, **caps, "runs": []}
        with reading(self.ledger):
            book = json.loads(self.ledger.read_bytes())
            check_version(self.ledger, book["format_version"], FORMAT_VERSION)
            for cap in CAPS.values():
                if getattr(self, cap) not in (None, book[cap]):
                    raise OptionError(cap, f"{self.ledger} has fixed it at {book[cap]:g}.")
        return book
