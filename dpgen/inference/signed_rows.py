"""The logistic model's rows, as matrices that are known only by their products.

A category with many values has an indicator for each, and all but one are 0. On the CPU such a
category is kept as its codes, so a row costs as much as it has columns, and not terms.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import groupby
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from dpgen.common.kernels import kernel, small_exp, summing_kernel
from dpgen.common.types import Ints
from dpgen.tables.features import Features, labels
from dpgen.tables.table import Table

LEAST_CODED_TERMS = 6  # of one category
TILE = 512
LEAST_LOG_ODDS = np.float32(-40)  # below it a loss is flat, and products would underflow slowly


def coded_terms(features: Features, device: torch.device) -> list[list[int]]:
    """For each category that is kept as codes, its terms' places among the coefficients."""
    indicators = [at for at, term in enumerate(features.terms) if term.category is not None]
    by_column = (list(own) for _, own in groupby(indicators, lambda at: features.terms[at].column))
    many = [[1 + at for at in own] for own in by_column if len(own) >= LEAST_CODED_TERMS]
    return many if device.type == "cpu" else []


@dataclass(frozen=True)
class SignedRows:
    """Each posterior's features, negated where the label is 0. Rows of zeros pad.

    Attributes:
        plain: At [posterior, feature, row]. With any `codes`, the first is the row's sign.
        mixing: At [term, plain feature]. The sign also carries the coded indicators' centres.
        codes: At [posterior, category, row]: the term that is 1, or else the number of terms.
    """

    plain: Tensor
    mixing: Tensor
    codes: Tensor

    @classmethod
    def of(
        cls, table: Table, features: Features, sets: Sequence[Ints], device: torch.device
    ) -> Self:
        rows, coded = table.take(np.concatenate(sets)), coded_terms(features, device)
        kept = np.setdiff1d(range(features.width), [at for own in coded for at in own])
        others = kept[1:] - 1
        terms = [features.terms[at] for at in others]
        plain = Features(terms, features.centres[others], features.scales[others]).matrix(rows)
        mixing = np.eye(features.width)[:, kept]
        codes = np.full((len(rows), len(coded)), features.width, dtype=np.int16)
        for own, places in zip(codes.T, coded, strict=True):
            values = rows.column(features.terms[places[0] - 1].column)
            own[values > 0] = values[values > 0] + places[0] - 1  # the first is the reference
            mixing[places, 0] = -features.centres[np.subtract(places, 1)]
        lengths = np.array([len(each) for each in sets])

        def padded(by_row: Any) -> Tensor:
            values = np.zeros((len(lengths), lengths.max(), by_row.shape[1]), by_row.dtype)
            values[np.arange(lengths.max()) < lengths[:, None]] = by_row
            return torch.from_numpy(values).to(device).mT.contiguous()

        signed = plain * (2.0 * labels(rows) - 1)[:, None]
        return cls(padded(signed), torch.from_numpy(mixing).to(device), padded(codes))

    def __len__(self) -> int:
        return len(self.plain)

    @property
    def rows(self) -> int:
        return self.plain.shape[2]

    @property
    def terms(self) -> int:
        return len(self.mixing)

    def float(self) -> Self:
        return replace(self, plain=self.plain.float(), mixing=self.mixing.float())

    def take(self, which: Tensor | slice, rows: Tensor | slice = slice(None)) -> Self:
        plain, codes = (each[which][..., rows].contiguous() for each in (self.plain, self.codes))
        return replace(self, plain=plain, codes=codes)

    @cached_property
    def _by_row(self) -> Tensor:
        """A second copy, because a product with a transposed view takes twice as long."""
        return self.plain.mT.contiguous()

    @cached_property
    def _coded(self) -> tuple[Any, Any] | None:
        """The codes and the signs, for the kernels."""
        if not self.codes.shape[1]:
            return None
        return self.codes.numpy().view(np.uint16), self.plain[:, 0].contiguous().numpy()

    def margins(self, coefficients: Tensor) -> Tensor:
        """From coefficients at [posterior, chain, term], to [posterior, chain, row]."""
        if not self._coded:
            return coefficients @ self.plain
        margins = coefficients @ self.mixing @ self.plain
        padded = pad(coefficients.expand(len(self), -1, -1), (0, 1)).contiguous()
        _add_coefficients(*self._coded, padded.numpy(), margins.numpy())
        return margins

    def summed(self, weights: Tensor) -> Tensor:
        """The rows under weights at [posterior, chain, row]."""
        sums = weights @ self._by_row
        return sums @ self.mixing.T + self._coded_sums(weights) if self._coded else sums

    def gradient(self, coefficients: Tensor, counts: Tensor | None, is_beta: bool) -> Tensor:
        """Of the log loss, or the β loss at 0.5, in one pass. For single precision on the CPU."""
        both = coefficients @ self.mixing, pad(coefficients, (0, 1))
        sums = [torch.zeros_like(each) for each in both]
        weights = self._ones if counts is None else counts[:, 0].contiguous()
        given = (each.numpy() for each in (self.plain, weights, *both, *sums))
        _add_gradients(self.codes.numpy().view(np.uint16), is_beta, *given)
        return sums[1][..., :-1] + sums[0] @ self.mixing.T

    @cached_property
    def _ones(self) -> Tensor:
        return self.plain.new_ones(len(self), self.rows)

    def _coded_sums(self, weights: Tensor) -> Tensor:
        assert self._coded
        sums = weights.new_zeros(*weights.shape[:2], self.terms + 1)
        _add_weights(*self._coded, weights.contiguous().numpy(), sums.numpy())
        return sums[..., :-1]

    def scatter(self, weights: Tensor) -> Tensor:
        """The sum of each row's products with itself, under weights at [posterior, 1, row]."""
        weighted = self.plain * weights
        if not self._coded:
            return weighted @ self._by_row
        pairs = weights.new_zeros(len(self), self.terms + 1, self.terms + 1)
        _add_pairs(*self._coded, weights[:, 0].contiguous().numpy(), pairs.numpy())
        others = weighted @ self._by_row @ self.mixing.T / 2 + self._coded_sums(weighted)
        half = self.mixing @ others + pairs[:, :-1, :-1]
        return half + half.mT

    def matrix(self) -> Tensor:
        """At [posterior, row, term]."""
        matrix, signs = pad(self._by_row @ self.mixing.T, (0, 1)), self._by_row[..., :1]
        places = self.codes.mT.long()
        return matrix.scatter_add_(2, places, signs.expand(places.shape))[..., :-1]


@kernel
def _add_coefficients(codes: Any, signs: Any, coefficients: Any, margins: Any) -> None:
    for at in range(len(codes)):
        for chain in range(margins.shape[1]):
            own, sign, values = margins[at, chain], signs[at], coefficients[at, chain]
            for category in range(codes.shape[1]):
                terms = codes[at, category]
                for row in range(len(own)):
                    own[row] += sign[row] * values[terms[row]]


@kernel
def _add_weights(codes: Any, signs: Any, weights: Any, sums: Any) -> None:
    for at in range(len(codes)):
        for chain in range(weights.shape[1]):
            own, sign, totals = weights[at, chain], signs[at], sums[at, chain]
            for category in range(codes.shape[1]):
                terms = codes[at, category]
                for row in range(len(own)):
                    totals[terms[row]] += sign[row] * own[row]


@kernel
def _add_pairs(codes: Any, signs: Any, weights: Any, pairs: Any) -> None:
    """A matrix that, added to its transpose, has the products of every two indicators."""
    for at in range(len(codes)):
        own = weights[at] * signs[at] ** 2
        for first in range(codes.shape[1]):
            for second in range(first + 1):
                part, a, b = 0.5 if first == second else 1.0, codes[at, first], codes[at, second]
                for row in range(len(own)):
                    pairs[at, a[row], b[row]] += part * own[row]


@summing_kernel
def _add_gradients(
    codes: Any,
    is_beta: bool,
    plain: Any,
    counts: Any,
    of_plain: Any,
    of_terms: Any,
    plain_sums: Any,
    term_sums: Any,
) -> None:
    """The margins, the losses' slopes and their sums, for a few rows at a time."""
    tile, one = np.empty(TILE, np.float32), np.float32(1)
    for at in range(len(plain)):
        for start in range(0, plain.shape[2], TILE):
            rows = min(TILE, plain.shape[2] - start)
            signs, count = plain[at, 0][start:], counts[at][start:]
            for chain in range(of_plain.shape[1]):
                values, totals = of_terms[at, chain], term_sums[at, chain]
                tile[:] = 0
                for category in range(codes.shape[1]):
                    terms = codes[at, category][start:]
                    for row in range(rows):
                        tile[row] += signs[row] * values[terms[row]]
                for feature in range(plain.shape[1]):
                    own, slope = plain[at, feature][start:], of_plain[at, chain, feature]
                    for row in range(rows):
                        tile[row] += slope * own[row]
                for row in range(rows):
                    odds = small_exp(max(-abs(tile[row]), LEAST_LOG_ODDS))
                    more = one / (one + odds)
                    f, rest = (more, odds * more) if tile[row] > 0 else (odds * more, more)
                    pull = rest * np.sqrt(f) + f * np.sqrt(rest) if is_beta else one
                    tile[row] = -rest * pull * count[row]
                for feature in range(plain.shape[1]):
                    own, total = plain[at, feature][start:], np.float32(0)
                    for row in range(rows):
                        total += tile[row] * own[row]
                    plain_sums[at, chain, feature] += total
                for row in range(rows):
                    tile[row] *= signs[row]
                for category in range(codes.shape[1]):
                    terms = codes[at, category][start:]
                    for row in range(rows):
                        totals[terms[row]] += tile[row]
