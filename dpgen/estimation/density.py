"""A smooth histogram from noisy ones. This is post-processing: it sees no row."""

import math
from collections.abc import Sequence

import numpy as np

from dpgen.common.types import Floats, Ints
from dpgen.marginals.grouping import merge_neighbours, ranks
from dpgen.marginals.marginal import Histogram
from dpgen.tables.coding import Bins
from dpgen.tables.schema import Number

# The prior on bends in the log density: about this sd for gentle ones, with tails so heavy that
# a spike or a gap stays once the counts show it by several sds.
BEND_SCALE = 0.3
BEND_STIFFNESS = 0.7
CLEAR_SDS = 3.0
TAIL_SDS, TAIL_REACH = 2.5, 1.5  # the reach is in widths of the range that stands out
LEAST_MASS = 1e-6
ITERATIONS = 40
VALUE_WEIGHT = 0.1
LEAST_BIN_SDS = 2.0  # a lighter bin could be noise alone


def fit_bins(histograms: Sequence[Histogram], column: Number, most_bins: int) -> Bins:
    """A column's estimated density, gathered into as many bins as the noise allows."""
    edges, sd = histograms[-1].edges, _pooled_sd(histograms)
    mass = with_tails_tapered(edges, fit_masses(histograms, np.diff(warp(edges, column))), sd)
    bins = min(max(int(math.sqrt(mass.sum() / sd)), 6), most_bins)
    starts = merge_neighbours(mass, _places(edges, mass), bins, LEAST_BIN_SDS * sd)
    return Bins(edges, mass, np.r_[starts, len(mass)])


def code_counts(histograms: Sequence[Histogram], bins: Bins) -> tuple[Floats, float]:
    """The estimated count of each code, with missing values last, and a typical count's sd."""
    sd = _pooled_sd(histograms)
    counts = np.add.reduceat(bins.mass, bins.starts[:-1])
    missing = sum(h.counts[len(h.edges) - 1 :] * (sd / h.sd) ** 2 for h in histograms)
    # A bin sums several noisy cells.
    return np.r_[counts, missing], sd * math.sqrt(len(bins.mass) / len(bins))


def _pooled_sd(histograms: Sequence[Histogram]) -> float:
    """The sd of a count that all of the histograms measure."""
    return 1 / math.sqrt(sum(h.sd**-2 for h in histograms))


def warp(ticks: Ints | Floats, column: Number) -> Floats:
    """A scale from 0 to 1, half even and half logarithmic, as data often crowd towards zero."""
    bounds = np.array([column.first_tick, column.last_tick + 1])
    even = (ticks - bounds[0]) / np.ptp(bounds)
    if np.ptp(bounds) <= 1e-3 * np.abs(bounds).max():
        return even  # so far from zero, the logarithm is straight, and imprecise
    unit = max(10.0, 1e-4 * np.abs(bounds).max())
    low, high = np.arcsinh(bounds / unit)
    return (even + (np.arcsinh(ticks / unit) - low) / (high - low)) / 2


def _places(edges: Ints, mass: Floats) -> Floats:
    """Each cell's rank, and a little of its value, which keeps tails and clusters apart."""
    middles = (edges[:-1] + edges[1:]) / 2 - edges[0]
    spread = math.sqrt(np.cov(middles, aweights=mass, ddof=0)) or 1.0
    return np.column_stack([ranks(mass), VALUE_WEIGHT * middles / spread])


def fit_masses(histograms: Sequence[Histogram], room: Floats) -> Floats:
    """The likeliest positive masses in the cells of the last histogram, which refines the others.

    `room` is each cell's width on the scale where the density is taken to be smooth.
    """
    finest = histograms[-1]
    lefts = finest.edges[:-1]
    design = np.vstack(
        [((h.edges[:-1, None] <= lefts) & (lefts < h.edges[1:, None])) / h.sd for h in histograms]
    )
    observed = np.concatenate([h.counts[: len(h.edges) - 1] / h.sd for h in histograms])
    second_difference = np.diff(np.eye(len(lefts)), n=2, axis=0) / BEND_SCALE

    def residuals(log_density: Floats) -> Floats:
        misfit = design @ (room * np.exp(log_density)) - observed
        return np.r_[misfit, BEND_STIFFNESS * np.arcsinh(second_difference @ log_density)]

    def jacobian(log_density: Floats) -> Floats:
        slopes = BEND_STIFFNESS / np.hypot(1, second_difference @ log_density)
        return np.vstack([design * room * np.exp(log_density), slopes[:, None] * second_difference])

    # Levenberg-Marquardt on the normal equations, many times faster than SciPy's at this size.
    log_density = _starting_point(np.linalg.lstsq(design, observed)[0], room, finest.sd)
    damping = 1.0
    for _ in range(ITERATIONS):
        errors, slopes = residuals(log_density), jacobian(log_density)
        curvature = slopes.T @ slopes + damping * np.eye(len(lefts))
        trial = log_density - np.linalg.solve(curvature, slopes.T @ errors).clip(-2, 2)
        if np.square(residuals(trial)).sum() < np.square(errors).sum():
            log_density, damping = trial, max(damping / 3, 1e-3)
        else:
            damping *= 10
    return np.maximum(room * np.exp(log_density), LEAST_MASS)


def with_tails_tapered(edges: Ints, mass: Floats, sd: float) -> Floats:
    """Thin out the ends that noise alone could explain, by their distance from the rest.

    Under loose bounds such ends are wide, and a few rows drawn there would ruin a mean or a slope.
    """
    noise = TAIL_SDS * sd * np.sqrt(np.arange(1, len(mass) + 1))
    from_below, from_above = mass.cumsum() > noise, mass[::-1].cumsum() > noise
    low, high = edges[from_below.argmax()], edges[-1 - from_above.argmax()]
    if high - low <= 1:  # a lone spike says nothing of how far its other values lie
        return mass
    middles = (edges[:-1] + edges[1:]) / 2
    distances = np.maximum(low - middles, middles - high).clip(min=0) / (high - low)
    return np.maximum(mass / (1 + (distances / TAIL_REACH) ** 4), LEAST_MASS)


def _starting_point(counts: Floats, room: Floats, sd: float) -> Floats:
    """Clear counts as they are, the rest low and level, so noise in a narrow cell is no spike."""
    clear = counts > CLEAR_SDS * sd
    if clear.all():
        return np.log(counts / room)
    faint = max(counts[~clear].sum(), min(sd, 1.0)) / room[~clear].sum()
    nearby = np.convolve(np.pad(room, 1), np.ones(3), mode="valid")
    return np.log(np.where(clear, counts / room, np.minimum(faint, CLEAR_SDS * sd / nearby)))
