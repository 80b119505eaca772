"""Private bins: zoom in on a numeric column's mass in a few noisy histograms, then merge cells."""

import math

import numpy as np

from dpgen.common.types import Floats, Ints
from dpgen.estimation.density import fit_masses, warp
from dpgen.marginals.marginal import Histogram
from dpgen.privacy.ledger import Allowance
from dpgen.privacy.table import PrivateTable
from dpgen.tables.schema import Number

MOST_CELLS = 128
ALWAYS_EXACT_TICKS = 24
SDS_PER_CELL = 5.0  # cells are cut to hold this many sds of noise
# Each level's share of the column's budget. A third level pays only above this many rows an sd.
LEVELS_SHALLOW = (0.35, 0.65)
LEVELS_DEEP = (0.2, 0.3, 0.5)
DEEP_SIGNAL = 200
MOST_BINS = 20


def measure_histograms(
    table: PrivateTable, name: str, noisy_rows: int, allowance: Allowance
) -> list[Histogram]:
    """A numeric column's noisy histograms, as they were drawn. Each refines the one before."""
    column, at = table.schema.columns[name], list(table.schema.columns).index(name)
    assert isinstance(column, Number)
    sd = math.sqrt(1 / (2 * allowance.rho))
    signal = noisy_rows / sd
    affordable = int(np.clip(signal / SDS_PER_CELL, 8, MOST_CELLS))
    if column.last_tick - column.first_tick < max(affordable, ALWAYS_EXACT_TICKS):
        edges: Ints = np.arange(column.first_tick, column.last_tick + 2)
        levels: tuple[float, ...] = (1.0,)
    else:
        edges = _first_grid(column, max(8, affordable // 2))
        levels = LEVELS_DEEP if signal > DEEP_SIGNAL else LEVELS_SHALLOW

    histograms: list[Histogram] = []
    for level, share in enumerate(levels, start=1):
        histograms.append(
            Histogram(at, edges, *table.histogram(name, edges, allowance.part(share)))
        )
        if level < len(levels):
            mass = fit_masses(histograms, np.diff(warp(edges, column)))
            edges = _refine(edges, mass, max(mass.sum() / affordable, SDS_PER_CELL * sd))
    return histograms


def _first_grid(column: Number, cells: int) -> Ints:
    """Cells that are even on the warped scale. Zero and the bounds, where spikes lie, get one."""
    first, stop = column.first_tick, column.last_tick + 1
    levels = np.linspace(0, 1, cells + 1)
    below, above = np.full(cells + 1, first), np.full(cells + 1, stop)
    while (above - below > 1).any():
        middle = (below + above) // 2
        reached = warp(middle, column) >= levels
        below, above = np.where(reached, below, middle), np.where(reached, middle, above)
    return np.unique(np.clip(np.r_[above, first, first + 1, 0, 1, stop - 1, stop], first, stop))


def _refine(edges: Ints, mass: Floats, mass_per_cell: float) -> Ints:
    """Split each cell evenly, into pieces that are expected to hold about `mass_per_cell`."""
    pieces = np.clip(np.rint(mass / mass_per_cell), 1, np.diff(edges)).astype(int)
    cuts = [
        left + (right - left) * np.arange(count) // count
        for left, right, count in zip(edges[:-1], edges[1:], pieces, strict=True)
    ]
    return np.concatenate([*cuts, edges[-1:]])
