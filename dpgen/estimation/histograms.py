"""Nested noisy histograms of a number: their settings, their cells, and their combined counts."""

import math
from collections.abc import Sequence
from typing import Annotated

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from dpgen.common.settings import Settings
from dpgen.common.types import Floats, Ints
from dpgen.marginals.marginal import Histogram


class BinsConfig(Settings):
    """How numeric columns are measured and fitted. An sd is that of the noise on one count.

    Attributes:
        few_values: A column with no more ticks is counted tick by tick, with a bin for each.
        first_ratio: The ratio of a logarithmic cell's two edges in the first grid.
        even_cells: The evenly spaced cells that the first grid adds to those.
        coarsest_signal: Above this many rows an sd, the first grid becomes up to twice as fine.
        zoom_fraction: The fraction of the remaining budget that a level takes, unless it is last.
        most_levels: The most histograms of one column.
        cell_sds: Cells are cut into pieces that are expected to hold at most this many sds.
        clear_sds: A cell must hold this many sds to be cut at all.
        zoom_factor: A cell that may hide a spike gets this many times as many pieces.
        most_pieces: The most pieces that one level cuts a cell into.
        most_cells: The most cells in a histogram.
        false_alarms: The family-wise error rate of each test for spikes, support and misfit.
        bend_scale: The typical second difference of the log density from cell to cell.
        bend_stiffness: The weight of the prior on those bends.
        tail_sds: A tail starts where this many sds of rows lie beyond it.
        tail_shape: The prior median of a tail's Weibull shape: 1 is exponential, less is heavier.
        near_bound: No tail is fitted towards a bound within this multiple of the rows' reach.
        value_weight: How much a cell's value counts, beside its rank, in merging cells into bins.
        least_bin_sds: A bin with fewer sds could be noise alone, so it joins a neighbour.
    """

    few_values: Annotated[int, Field(ge=2, le=128)] = 24
    first_ratio: Annotated[float, Field(ge=1.5, le=100)] = 5.0
    even_cells: Annotated[float, Field(ge=0, le=100)] = 6.0
    coarsest_signal: Annotated[float, Field(ge=1, le=1e6)] = 60.0
    zoom_fraction: Annotated[float, Field(ge=0.05, le=0.9)] = 0.25
    most_levels: Annotated[int, Field(ge=2, le=10)] = 6
    cell_sds: Annotated[float, Field(ge=1, le=1e3)] = 8.0
    clear_sds: Annotated[float, Field(ge=1, le=10)] = 3.0
    zoom_factor: Annotated[float, Field(ge=1, le=100)] = 8.0
    most_pieces: Annotated[int, Field(ge=2, le=100)] = 24
    most_cells: Annotated[int, Field(ge=64, le=16_384)] = 4096
    false_alarms: Annotated[float, Field(ge=1e-9, le=0.1)] = 0.001
    bend_scale: Annotated[float, Field(ge=0.02, le=10)] = 0.2
    bend_stiffness: Annotated[float, Field(ge=0.05, le=10)] = 0.7
    tail_sds: Annotated[float, Field(ge=1, le=1e3)] = 30.0
    tail_shape: Annotated[float, Field(ge=0.2, le=10)] = 0.35
    near_bound: Annotated[float, Field(ge=1, le=100)] = 1.4
    value_weight: Annotated[float, Field(ge=0, le=10)] = 0.1
    least_bin_sds: Annotated[float, Field(ge=0, le=100)] = 2.0


DEFAULT_BINS = BinsConfig()


def pooled_sd(histograms: Sequence[Histogram]) -> float:
    """The sd of a count that all of the histograms measure."""
    return 1 / math.sqrt(sum(h.sd**-2 for h in histograms))


def least_squares_counts(histograms: Sequence[Histogram]) -> tuple[Floats, Floats]:
    """The last histogram's counts in the light of all, and their variances.

    Evidence passes up the tree of cells. Then each parent's children share its surplus.
    """
    finest = histograms[-1]
    counts = finest.counts[: len(finest.edges) - 1]
    variances = np.full(len(counts), finest.sd**2)
    below = []
    for coarse, fine in zip(histograms[-2::-1], histograms[:0:-1], strict=True):
        firsts = fine.edges.searchsorted(coarse.edges)
        sums, spread = (np.add.reduceat(each, firsts[:-1]) for each in (counts, variances))
        below.append((counts, variances, sums, spread, np.diff(firsts)))
        variances = 1 / (1 / spread + coarse.sd**-2)
        counts = variances * (sums / spread + coarse.counts[: len(sums)] / coarse.sd**2)
    for own, own_variances, sums, spread, children in reversed(below):
        weights = own_variances / spread.repeat(children)
        counts = own + weights * (counts - sums).repeat(children)
        variances = own_variances + weights**2 * (variances - spread).repeat(children)
    return counts, variances


def peaks(widths: Ints, counts: Floats, margins: Floats) -> NDArray[np.bool_]:
    """The cells that hold twice what either neighbour's density predicts, and `margins` more."""
    density = np.pad(counts.clip(0) / widths, 1)
    expected = np.maximum(density[:-2], density[2:]) * widths
    return (counts > 2 * expected) & (counts - expected > margins)


def split(edges: Ints, pieces: Ints) -> Ints:
    """Cut each cell into `pieces`, at most one a tick, that are even on a logarithmic scale."""
    cell = np.arange(len(pieces)).repeat(pieces)
    step = np.arange(len(cell)) - (pieces.cumsum() - pieces)[cell]
    widths, growth = np.diff(edges)[cell], log_widths(edges)[cell]
    growth = np.where(edges[cell] < 0, -growth, growth)
    offsets = np.rint(widths * np.expm1(growth * step / pieces[cell]) / np.expm1(growth))
    offsets = np.clip(offsets.astype(np.int64), step, widths - pieces[cell] + step)
    return np.unique(np.r_[edges[cell] + offsets, edges[-1]])


def log_widths(edges: Ints) -> Floats:
    """Each cell's width in log(1 + |tick|), in a form that stays precise far from zero."""
    return np.log1p(np.diff(edges) / (1 + np.minimum(np.abs(edges[:-1]), np.abs(edges[1:]))))
