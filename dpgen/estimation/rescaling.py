"""Survey weights for a draw of any size, so that they still add up to the population."""

from dataclasses import replace
from typing import TypeVar, cast

import numpy as np

from dpgen.common.types import Floats
from dpgen.tables.history import as_ticks
from dpgen.tables.linked import Linked
from dpgen.tables.table import Table

Drawn = TypeVar("Drawn", bound=Table | Linked)  # a table has a row for each unit


def standing_for(drawn: Drawn, units: float, rng: np.random.Generator) -> Drawn:
    """These units, whose weights now total those of so many. A weight may then pass its bounds."""
    return _scaled(drawn, units / len(drawn), rng)


def as_modelled(written: Drawn, units: float) -> Drawn:
    """With the weights back on the scale that was measured, from that of `standing_for`."""
    return _scaled(written, len(written) / units, np.random.default_rng(0))


def _scaled(drawn: Drawn, factor: float, rng: np.random.Generator) -> Drawn:
    if (name := drawn.schema.weight) is None or factor == 1:
        return drawn
    column = as_ticks(drawn.schema.columns[name])

    def scaled(weights: Floats) -> Floats:
        """Rounding at random keeps the total."""
        return column.from_ticks(np.floor(weights * column.scale * factor + rng.random(len(drawn))))

    if isinstance(drawn, Linked):
        return cast(Drawn, replace(drawn, cells={**drawn.cells, name: scaled(drawn.cells[name])}))
    assert isinstance(drawn, Table)
    table = replace(drawn, values=drawn.values.copy())
    table.column(name)[:] = scaled(drawn.column(name))
    return cast(Drawn, table)
