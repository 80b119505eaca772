"""A few cells that do not fit the schema, under `allow_strays`.

To admit them the schema would need a `nullable`, a value or a type that only they call for, and it
is published. What becomes of a row depends on that row alone: the others can only cause a refusal.
"""

import logging
from collections import Counter
from collections.abc import Collection, Mapping

import numpy as np

from dpgen.common.errors import InputError
from dpgen.common.types import Bools, Floats
from dpgen.tables.cells import UNREADABLE
from dpgen.tables.schema import Schema

log = logging.getLogger(__name__)

FEW_ROWS = 9
MOST_PROPORTION, MOST_WITH_UNIT = 0.01, 0.05  # a few people may have many rows


def most_strays(rows: int, has_unit: bool) -> int:
    """In one column."""
    proportion = MOST_WITH_UNIT if has_unit else MOST_PROPORTION
    return max(min(FEW_ROWS, (rows - 1) // 2), int(proportion * rows))


class Strays:
    """Those of one table, which may come in blocks."""

    def __init__(self, schema: Schema) -> None:
        self._schema, self._rows, self._counts = schema, 0, Counter[str]()

    def settled(self, values: Floats, problems: Collection[str]) -> Bools:
        """Blank the strays of nullable columns, in place, and give the rows that have no other."""
        kept = np.ones(len(values), dtype=bool)
        for cells, (name, column) in zip(values.T, self._schema.columns.items(), strict=True):
            if name in problems:
                strays = cells == UNREADABLE
                cells[strays] = np.nan
                kept &= column.nullable | ~strays
                self._counts[name] += int(strays.sum())
        self._rows += len(values)
        return kept

    @property
    def most(self) -> int:
        return most_strays(self._rows, bool(self._schema.unit))

    def report(self, problems: Mapping[str, str]) -> None:
        """Refuse too many, and warn of a few. `problems` describes each column's first."""
        for name, count in self._counts.items():
            if count > self.most:
                raise InputError(problems[name])
            is_blank = self._schema.columns[name].nullable
            outcome = "are read as blank" if is_blank else "have their rows left out"
            log.warning(f"{problems[name]} As strays, {count:,} such cell(s) {outcome}.")
