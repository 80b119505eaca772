"""Where a row's numbers lie within their bins. This is post-processing.

Drawn each by itself, two numbers on a thin band would fill the corners of their bins. How the other
numbers move from one bin to the next shows the band's local direction, and it is carried on within
the bin. Rows only swap places there, so each number keeps its own distribution.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.special import ndtr, ndtri

from dpgen.common.kernels import kernel
from dpgen.common.types import Floats, Ints
from dpgen.tables.coding import Coding, stratified_levels

LEAST_CORRELATION, MOST_PARTNERS = 0.3, 4  # of the numbers that one follows
MOST_EXPLAINED = 0.98  # of the variance within a bin
FITS, SWEEPS = 3, 2
PSEUDO_ROWS = 20  # of independent numbers, in each bin's covariance
FEW_ROWS = 30  # in a bin, which are too few to be ranked among themselves
LAST_RANK, LEVELS = 1e-5, 255  # of a normal score, and those that are tabulated in each bin


@dataclass(frozen=True)
class _Scale:
    """A number's normal scores."""

    table: Floats  # at [code, level], and NaN for a blank
    is_spread: bool  # whether any bin has several values

    @classmethod
    def of(cls, coding: Coding, name: str) -> Self:
        bins, (firsts, lasts) = coding.bins[name], coding.ends(name).T
        widths = np.full(len(firsts), np.nan)
        widths[: len(bins)] = np.add.reduceat(bins.mass, bins.starts[:-1]) / bins.mass.sum()
        within = np.where((lasts > firsts)[:, None], (np.arange(LEVELS) + 0.5) / LEVELS, 0.5)
        ranks = (widths.cumsum() - widths)[:, None] + widths[:, None] * within
        return cls(ndtri(ranks.clip(LAST_RANK, 1 - LAST_RANK)), bool((lasts > firsts).any()))

    def scores(self, codes: Ints, levels: Floats | float = 0.5) -> Floats:
        steps = np.minimum(np.multiply(levels, LEVELS).astype(np.intp), LEVELS - 1)
        return self.table.take(codes.astype(np.intp) * LEVELS + steps)


@dataclass(frozen=True)
class _Pull:
    """In each bin, a linear function of the partners' scores. It `explains` a part of its own."""

    centres: Floats  # at [code, partner]
    weights: Floats
    explains: Floats

    @classmethod
    def fitted(cls, codes: Ints, own: Floats, partners: Floats, size: int) -> Self:
        """Fisher's discriminant between a bin's two neighbours, under the bin's own covariance."""
        known, rows = ~np.isnan(partners), np.bincount(codes, minlength=size)

        def means(values: Floats) -> Floats:
            return (
                np.stack([np.bincount(codes, v, size) for v in values.T], 1) / rows.clip(1)[:, None]
            )

        present = means(1.0 * known)
        centres = means(np.nan_to_num(partners)) / present.clip(1e-9)
        deviations, count = np.nan_to_num(partners - centres[codes]), partners.shape[1]
        products = (deviations[:, :, None] * deviations[:, None]).reshape(len(codes), -1)
        covariances = means(products).reshape(size, count, count)
        doubt = PSEUDO_ROWS / (1 + rows) * covariances.mean(axis=0).diagonal()[:, None]
        covariances += np.eye(count) * (doubt.T[:, None] + 1e-9)
        middles, squares = means(np.nan_to_num(np.c_[own, own**2])).T

        slopes = np.zeros((size, count))
        filled = np.flatnonzero((rows >= FEW_ROWS) & (squares > 0))
        if len(filled) > 1:
            below, above = np.r_[filled[0], filled[:-1]], np.r_[filled[1:], filled[-1]]
            steps = (centres[above] - centres[below]) / (middles[above] - middles[below])[:, None]
            slopes[filled] = steps * np.minimum(present[above], present[below])
        weights = np.linalg.solve(covariances, slopes[..., None])[..., 0]
        precisions = (weights * slopes).sum(axis=1).clip(1e-12)
        explains = (precisions * (squares - middles**2)).clip(0, MOST_EXPLAINED)
        return cls(centres, weights / np.sqrt(precisions)[:, None], explains)

    def __call__(self, codes: Ints, partners: Sequence[Floats], noise: Floats) -> Floats:
        """A standard normal value for each row, which rises with its place in its bin."""
        values = np.sqrt(1 - self.explains).take(codes) * noise
        weights, bins = np.sqrt(self.explains) * self.weights.T, codes.astype(np.int64)
        for scores, centres, own in zip(partners, self.centres.T, weights, strict=True):
            _add_pull(values, bins, scores, centres.copy(), own.copy())
        return values


@kernel
def _add_pull(
    values: Floats, codes: Ints, scores: Floats, centres: Floats, weights: Floats
) -> None:
    for row in range(len(codes)):
        pull = (scores[row] - centres[codes[row]]) * weights[codes[row]]
        values[row] += 0.0 if np.isnan(pull) else pull


@dataclass(frozen=True)
class WithinBins:
    """Each mapping is by a number's position."""

    scales: Mapping[int, _Scale]
    partners: Mapping[int, list[int]]
    pulls: dict[int, _Pull]

    @classmethod
    def of(cls, coding: Coding, codes: Ints) -> Self:
        """From equally weighted rows of codes."""
        names, rng = list(coding.schema.columns), np.random.default_rng(0)
        scales = {names.index(name): _Scale.of(coding, name) for name in coding.bins}
        scores = {at: scale.scores(codes[:, at]) for at, scale in scales.items()}
        self = cls(scales, _partners(scores, scales), {})
        for _ in range(FITS):  # the closer the partners follow, the clearer is the band
            for at, partners in self.partners.items():
                own, others = codes[:, at], [scores[partner] for partner in partners]
                spread = scales[at].scores(own, rng.random(len(own)))
                self.pulls[at] = _Pull.fitted(
                    own, spread, np.column_stack(others), coding.sizes[at]
                )
                scores[at] = scales[at].scores(own, self._levels(at, own, others, rng))
        return self

    def levels(
        self, codes: Ints, rng: np.random.Generator, only: Collection[int]
    ) -> dict[int, Floats]:
        """For those numbers that follow others: each row's level in its bin, from 0 to 1."""
        wanted = [at for at in self.pulls if at in only]
        needed = {partner for at in wanted for partner in self.partners[at]}
        scores, levels = {at: self.scales[at].scores(codes[:, at]) for at in needed}, {}
        for at in wanted * SWEEPS:
            others = [scores[partner] for partner in self.partners[at]]
            levels[at] = self._levels(at, codes[:, at], others, rng)
            scores[at] = self.scales[at].scores(codes[:, at], levels[at])
        return levels

    def _levels(
        self, at: int, codes: Ints, partners: Sequence[Floats], rng: np.random.Generator
    ) -> Floats:
        normal = self.pulls[at](codes, partners, rng.standard_normal(len(codes)))
        # Only their order matters, and this curve is much cheaper than the normal's own.
        levels = stratified_levels(codes, 0.5 + normal / (2 + 2 * np.abs(normal)), rng)
        is_few = (np.bincount(codes) < FEW_ROWS).take(codes)
        levels[is_few] = ndtr(normal[is_few]).clip(max=1 - 1e-9)
        return levels


def _partners(scores: Mapping[int, Floats], scales: Mapping[int, _Scale]) -> dict[int, list[int]]:
    """For each number with a bin of several values, those that it follows most closely."""
    if len(scores) < 2:
        return {}
    places, values = np.array([*scores]), np.column_stack([*scores.values()]).astype(np.float32)
    known, values = (~np.isnan(values)).astype(np.float32), np.nan_to_num(values)
    squares = (values**2).T @ known
    ties = np.abs(values.T @ values) / np.sqrt(squares * squares.T + PSEUDO_ROWS**2)
    np.fill_diagonal(ties, 0)
    closest = {at: np.argsort(-own)[:MOST_PARTNERS] for at, own in zip(scores, ties, strict=True)}
    return {
        at: places[best[own[best] > LEAST_CORRELATION]].tolist()
        for (at, best), own in zip(closest.items(), ties, strict=True)
        if own.max() > LEAST_CORRELATION and scales[at].is_spread
    }
