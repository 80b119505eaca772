"""Private bins: zoom in on a numeric column's mass in a few noisy histograms, then merge cells."""

import math

import numpy as np

from dpgen.common.types import Floats, Ints
from dpgen.estimation.density import NoisyHistogram, fit_masses, with_tails_tapered
from dpgen.marginals.grouping import merge_neighbours, ranks
from dpgen.privacy.ledger import Allowance
from dpgen.privacy.table import PrivateTable
from dpgen.tables.coding import Bins
from dpgen.tables.schema import Number

MOST_CELLS = 128
ALWAYS_EXACT_TICKS = 24
SDS_PER_CELL = 5.0  # cells are cut to hold this many sds of noise
# Each level's share of the column's budget. A third level pays only above this many rows an sd.
LEVELS_SHALLOW = (0.35, 0.65)
LEVELS_DEEP = (0.2, 0.3, 0.5)
DEEP_SIGNAL = 200
VALUE_WEIGHT = 0.1
MOST_BINS = 20
LEAST_BIN_SDS = 2.0  # a lighter bin could be noise alone


def private_bins(
    table: PrivateTable, name: str, column: Number, noisy_rows: int, allowance: Allowance
) -> tuple[Bins, float, float]:
    """The column's bins, its noisy count of missing values, and the sd of a count."""
    sd = math.sqrt(1 / (2 * allowance.rho))
    signal = noisy_rows / sd
    affordable = int(np.clip(signal / SDS_PER_CELL, 8, MOST_CELLS))
    if column.last_tick - column.first_tick < max(affordable, ALWAYS_EXACT_TICKS):
        edges: Ints = np.arange(column.first_tick, column.last_tick + 2)
        levels: tuple[float, ...] = (1.0,)
    else:
        edges = _first_grid(column, max(8, affordable // 2))
        levels = LEVELS_DEEP if signal > DEEP_SIGNAL else LEVELS_SHALLOW

    histograms: list[NoisyHistogram] = []
    missing = 0.0
    for level, share in enumerate(levels, start=1):
        counts, level_sd = table.histogram(name, edges, allowance.part(share))
        histograms.append(NoisyHistogram(edges, counts[: len(edges) - 1], level_sd))
        missing += share * counts[len(edges) - 1 :].sum()
        mass = fit_masses(histograms, np.diff(_warp(edges, column)))
        if level < len(levels):
            edges = _refine(edges, mass, max(mass.sum() / affordable, SDS_PER_CELL * sd))

    mass = with_tails_tapered(edges, mass, sd)
    bins = int(np.clip(math.sqrt(signal), 6, MOST_BINS))
    starts = merge_neighbours(mass, _places(edges, mass), bins, LEAST_BIN_SDS * sd)
    return Bins(edges, mass, np.r_[starts, len(mass)]), missing, sd


def _warp(ticks: Ints | Floats, column: Number) -> Floats:
    """A scale from 0 to 1, half even and half logarithmic, as data often crowd towards zero."""
    bounds = np.array([column.first_tick, column.last_tick + 1])
    even = (ticks - bounds[0]) / np.ptp(bounds)
    if np.ptp(bounds) <= 1e-3 * np.abs(bounds).max():
        return even  # so far from zero, the logarithm is straight, and imprecise
    unit = max(10.0, 1e-4 * np.abs(bounds).max())
    low, high = np.arcsinh(bounds / unit)
    return (even + (np.arcsinh(ticks / unit) - low) / (high - low)) / 2


def _first_grid(column: Number, cells: int) -> Ints:
    """Cells that are even on the warped scale. Zero and the bounds, where spikes lie, get one."""
    first, stop = column.first_tick, column.last_tick + 1
    levels = np.linspace(0, 1, cells + 1)
    below, above = np.full(cells + 1, first), np.full(cells + 1, stop)
    while (above - below > 1).any():
        middle = (below + above) // 2
        reached = _warp(middle, column) >= levels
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


def _places(edges: Ints, mass: Floats) -> Floats:
    """Each cell's rank, and a little of its value, which keeps tails and clusters apart."""
    middles = (edges[:-1] + edges[1:]) / 2 - edges[0]
    spread = math.sqrt(np.cov(middles, aweights=mass, ddof=0)) or 1.0
    return np.column_stack([ranks(mass), VALUE_WEIGHT * middles / spread])
