"""A draw of any length, in blocks. Each is a fair sample of the whole, in random order."""

from collections.abc import Callable, Iterator
from itertools import pairwise

import numpy as np

from dpgen.estimation.rescaling import standing_for
from dpgen.tables.schema import Schema
from dpgen.tables.source import BLOCK_CELLS
from dpgen.tables.table import Table


def in_blocks(
    draw: Callable[[int, bool], Table],
    rows: int,
    schema: Schema,
    units: float,
    rng: np.random.Generator,
) -> Iterator[Table]:
    """`draw` is given a number of rows, and whether any came before them.

    Any survey weights of all the blocks together total those of so many `units`.
    """
    blocks = min(-(-rows * len(schema.columns) // BLOCK_CELLS), rows)
    for start, stop in pairwise(rows * at // blocks for at in range(blocks + 1)):
        yield standing_for(draw(stop - start, start > 0), units * ((stop - start) / rows), rng)
