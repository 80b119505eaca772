"""A number's noisy histograms: a coarse grid first, then finer ones where its rows lie."""

import math

import numpy as np

from dpgen.common.types import Floats, Ints
from dpgen.estimation.histograms import DEFAULT_BINS, BinsConfig, least_squares_counts, peaks, split
from dpgen.marginals.marginal import Histogram
from dpgen.privacy.ledger import Allowance
from dpgen.privacy.table import PrivateTable
from dpgen.tables.schema import Number

MOST_BINS = 20  # unless a method asks for more


def measure_histograms(
    table: PrivateTable,
    name: str,
    noisy_rows: int,
    allowance: Allowance,
    config: BinsConfig = DEFAULT_BINS,
) -> list[Histogram]:
    """A numeric column's noisy histograms, as they were drawn. Each refines the one before.

    Their number and edges follow the earlier answers. Together they spend `allowance` exactly.
    """
    column, at = table.schema.columns[name], list(table.schema.columns).index(name)
    assert isinstance(column, Number)
    sd = math.sqrt(1 / (2 * allowance.rho))
    last = column.last_tick - column.first_tick < config.few_values
    if last:
        edges: Ints = np.arange(column.first_tick, column.last_tick + 2)
    else:
        edges = _first_grid(column, noisy_rows / sd, config)

    # The best cell grows as the cube root of the signal. The cap leaves heavy values findable.
    rows_per_cell = max(sd * min(1.6 * (noisy_rows / sd) ** (1 / 3), config.cell_sds), 1)
    histograms: list[Histogram] = []
    left = 1.0
    while True:
        fraction = left if last else left * config.zoom_fraction
        counts, level_sd = table.histogram(name, edges, allowance.part(fraction))
        histograms.append(Histogram(at, edges, counts, level_sd))
        if last:
            return histograms
        left -= fraction
        counts, variances = least_squares_counts(histograms)
        pieces = _pieces(edges, counts, variances, rows_per_cell, len(histograms) > 1, config)
        # Zoom on while a fair part of the rows lies in cells that were far too wide.
        crowded = counts[(pieces > 3) & (pieces < np.diff(edges))].sum()
        last = crowded <= 0.02 * noisy_rows or len(histograms) + 1 >= config.most_levels
        edges = split(edges, pieces)


def _first_grid(column: Number, signal: float, config: BinsConfig) -> Ints:
    """Cells that are logarithmic from one tick up, and even where that would make them wide.

    Zero and the bounds, where spikes often lie, get a cell each.
    """
    first, stop = column.first_tick, column.last_tick + 1
    fineness = float(np.clip((signal / config.coarsest_signal) ** 0.25, 1, 2))

    def position(ticks: Ints) -> Floats:
        logarithmic = np.sign(ticks) * np.log1p(np.abs(ticks)) / math.log(config.first_ratio)
        return fineness * (logarithmic + config.even_cells * (ticks - first) / (stop - first))

    low, high = position(np.array([first, stop]))
    levels = np.linspace(low, high, round(high - low) + 1)[1:-1]
    below, above = np.full(len(levels), first), np.full(len(levels), stop)
    while (above - below > 1).any():
        middle = (below + above) // 2
        reached = position(middle) >= levels
        below, above = np.where(reached, below, middle), np.where(reached, middle, above)
    return np.unique(np.clip(np.r_[above, first, first + 1, 0, 1, stop - 1, stop], first, stop))


def _pieces(
    edges: Ints,
    counts: Floats,
    variances: Floats,
    rows_per_cell: float,
    zoomed: bool,
    config: BinsConfig,
) -> Ints:
    """How many pieces to cut each cell into: by its count, and more if it may hide a spike."""
    widths = np.diff(edges)
    # A peak of the first grid is most often just the column's mode.
    zoom = zoomed & peaks(widths, counts, config.clear_sds * np.sqrt(variances + counts.clip(0)))
    wanted = np.where(zoom, config.zoom_factor, 1) * counts
    wanted[counts < config.clear_sds * np.sqrt(variances)] = 0
    # A level takes at most half of the cells that are left, so later ones can still zoom.
    room = max(config.most_cells - len(counts), 0) / 2
    while True:
        pieces = np.clip(np.rint(wanted / rows_per_cell), 1, config.most_pieces).astype(np.int64)
        # A cell that can nearly afford its single ticks gets them.
        pieces = np.where(3 * wanted > rows_per_cell * widths, widths, pieces)
        if (pieces - 1).sum() <= room:
            return pieces
        rows_per_cell *= 1.25
