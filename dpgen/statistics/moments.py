"""Second moments of the rows' values, and a few third moments that test a fit to them."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import combinations, combinations_with_replacement
from typing import Self

import numpy as np
import torch

from dpgen.common.kernels import kernel
from dpgen.common.storing import storable
from dpgen.common.types import Floats, Ints
from dpgen.statistics.of_values import TRIAL_ROWS, OfValues
from dpgen.statistics.operators import Centred, Operator, Quadratic
from dpgen.statistics.units import Units
from dpgen.tables.columns import Category
from dpgen.tables.table import Table

NUMBER, MISSING = -1, -2  # in place of a category's position
COMMON = 0.03  # the least proportion of rows for a column's further features
LEAST_EIGENVALUE = 0.02  # of the features' correlations: the real rows may be less collinear
CHUNK_ROWS, WHITENED_ROWS = 8_192, 16_384


@storable
@dataclass(frozen=True, eq=False)
class Moments(OfValues):
    """Products of whitened features, less their synthetic means.

    A feature is a number, or the indicator of a category or of a missing value. A line of
    `features` has its column and which of those it is. A line of `factors` has the features of one
    product, counted from 1, where 0 is the constant. Of a survey, a row's vector is times its
    weight over `mean_weight`, and the weight is no feature.
    """

    features: Ints
    centres: Floats
    whitening: Floats
    factors: Ints
    means: Floats
    mean_weight: float = 0  # 0 if they are not weighted

    @classmethod
    def on(cls, rows: Table, most_features: int) -> Self:
        """Each column has a feature. Common values get further ones, up to `most_features`."""
        features = chosen_features(rows, most_features)
        mean_weight = float(rows.survey_weights.mean()) if rows.schema.weight else 0
        if mean_weight:
            names = np.array([*rows.schema.columns])
            features = features[np.isin(names[features[:, 0]], rows.schema.described)]
        raw = raw_features(rows, features)
        centres = np.nanmean(raw, axis=0)
        centred = np.nan_to_num(raw - centres)
        scales = centred.std(axis=0)
        values, vectors = np.linalg.eigh((centred / scales).T @ (centred / scales) / len(rows))
        whitening = (vectors / np.sqrt(values.clip(LEAST_EIGENVALUE))) @ vectors.T / scales[:, None]
        # Two indicators of one column have a product that is known already.
        owners = [None, *((column, kind == NUMBER) for column, kind in features.tolist())]
        factors = [
            (a, b)
            for a, b in combinations_with_replacement(range(len(owners)), 2)
            if b and (owners[a] != owners[b] or features[b - 1, 1] == NUMBER)
        ]
        pairs = np.array(factors, dtype=int).reshape(-1, 2)
        own = features, centres, whitening, pairs, np.zeros(1), mean_weight
        return cls(np.inf, *own)._centred(rows)

    def probes(self, rows: Table, count: int, rng: np.random.Generator) -> "Probes":
        columns = self.features[:, 0]
        triples = np.array([*combinations(range(len(columns)), 3)], dtype=int).reshape(-1, 3)
        triples = triples[(np.diff(columns[triples]) > 0).all(axis=1)]
        own = self.features, self.centres, self.whitening, 1 + rng.permutation(triples)[:count]
        return Probes(np.inf, *own, np.zeros(1), self.mean_weight)._centred(rows)

    def _centred(self, rows: Table) -> Self:
        plain = replace(self, means=np.zeros(self.size))
        rows = rows.take(slice(TRIAL_ROWS))
        return replace(self, means=plain.of_rows(rows).mean(axis=0) / self._weights(rows).mean())

    def _weights(self, table: Table) -> Floats:
        if not self.mean_weight:
            return np.ones(len(table), dtype=np.float32)
        return (table.survey_weights / self.mean_weight).astype(np.float32)

    @property
    def size(self) -> int:
        return len(self.factors)

    def _whitened(self, table: Table) -> Floats:
        """At [feature, row], after the constant."""
        whitened = np.ones((1 + len(self.features), len(table)), dtype=np.float32)
        values, (columns, kinds) = np.asarray(table.values, float), np.array(self.features, int).T
        centred = np.empty((len(columns), len(table)))
        for own, column, kind, centre in zip(centred, columns, kinds, self.centres, strict=True):
            _centre(np.array(values[:, column]), int(kind), float(centre), own)
        whitened[1:] = self.whitening.T @ centred
        return whitened

    @property
    def _scales(self) -> Floats:
        """A square's variance is 2."""
        return np.where(self.factors[:, 0] == self.factors[:, 1], 0.5**0.5, 1).astype(np.float32)

    def _stands_for(self, table: Table) -> Floats:
        """Of people, sums are over all rows of the histories. That centre is the mean length."""
        if table.schema.length and len(table.schema.columns) - 1 in self.features[-1:, 0]:
            return (table.stands_for / self.centres[-1]).astype(np.float32)
        return np.ones(len(table), dtype=np.float32)

    def of_rows(self, table: Table) -> Floats:
        return self._products(self._whitened(table), table)

    def _products(self, whitened: Floats, table: Table) -> Floats:
        factors = np.arange(len(whitened))[self.factors]  # so that a wrong one fails here
        means = np.broadcast_to(self.means, self.size).astype(np.float32)
        by_row = self._stands_for(table), self._weights(table)
        return _products(whitened, factors, self._scales, means, *by_row).T

    def _chunks(self, table: Table) -> Iterator[Floats]:
        """Whitening pays for longer runs of rows than their products fit in."""
        for start in range(0, len(table), WHITENED_ROWS):
            rows = table.take(slice(start, start + WHITENED_ROWS))
            whitened = self._whitened(rows)
            for span in self.spans(len(rows)):
                yield self._products(whitened[:, span].copy(), rows.take(span))

    def operator(self, units: Units, device: torch.device) -> Operator:
        rows = units.rows
        lengths = np.concatenate(
            [np.sqrt(np.einsum("ij,ij->i", v, v)) for v in self.unclipped(units)]
        )
        kept = np.nan_to_num(self.clip / np.maximum(lengths, self.clip)) * self._weights(rows)
        features = self._whitened(rows) * np.sqrt(kept * self._stands_for(rows))
        chunks = (
            torch.from_numpy(features.T)
            .to(device, torch.float32)
            .contiguous()
            .nan_to_num_()
            .split(CHUNK_ROWS)
        )
        places = torch.tensor(self.factors @ [1 + len(self.features), 1], device=device)
        products = Quadratic(chunks, places, torch.tensor(self._scales, device=device))
        return Centred(products, *(torch.tensor(v, device=device) for v in (self.means, kept)))


@kernel
def _centre(values: Floats, kind: int, centre: float, centred: Floats) -> None:
    """One of the `raw_features`, less its centre. A blank number counts as that."""
    for row in range(len(values)):
        is_blank = np.isnan(values[row])
        if kind == NUMBER:
            centred[row] = 0.0 if is_blank else values[row] - centre
        else:
            centred[row] = (is_blank if kind == MISSING else values[row] == kind) - centre


@kernel
def _products(
    whitened: Floats, factors: Ints, scales: Floats, means: Floats, counts: Floats, weights: Floats
) -> Floats:
    """At [entry, row]."""
    products = np.empty((len(factors), len(counts)), np.float32)
    for entry in range(len(factors)):
        own, first, last = (
            products[entry],
            whitened[factors[entry, 0]],
            whitened[factors[entry, -1]],
        )
        scale, mean = scales[entry], means[entry]
        for row in range(len(own)):
            own[row] = first[row] * scale * last[row] * counts[row]
        for factor in factors[entry, 1:-1]:
            for row in range(len(own)):
                own[row] *= whitened[factor, row]
        for row in range(len(own)):
            own[row] = (own[row] - mean) * weights[row]
    return products


@storable
class Probes(Moments):
    """Some third moments. No fit is given them, so they show its error on the unmeasured."""

    @property
    def is_fitted(self) -> bool:
        return False

    def operator(self, units: Units, device: torch.device) -> Operator:
        return OfValues.operator(self, units, device)


def chosen_features(rows: Table, most: int) -> Ints:
    """In the columns' order. A category's most common value is its reference."""
    first, further = [], []
    for at, column in enumerate(rows.schema.columns.values()):
        values = rows.values[:, at]
        known = values[~np.isnan(values)]
        if isinstance(column, Category):
            kinds, counts = np.unique(np.nan_to_num(values, nan=MISSING), return_counts=True)
            own = sorted(zip(counts / len(rows), kinds.astype(int), strict=True), reverse=True)[1:]
        else:
            missing = 1 - len(known) / len(rows)
            own = [(1.0, NUMBER)] if len(known) and np.ptp(known) else []
            own += [(min(missing, 1 - missing), MISSING)] if 0 < missing < 1 else []
        first += [(at, kind) for _, kind in own[:1]]
        further += [(-part, at, kind) for part, kind in own[1:] if part >= COMMON]
    chosen = first + [(at, kind) for _, at, kind in sorted(further)[: max(most - len(first), 0)]]
    return np.array(sorted(chosen), dtype=int).reshape(-1, 2)


def raw_features(table: Table, features: Ints) -> Floats:
    values, kinds = table.values[:, features[:, 0]], features[:, 1]
    indicators = np.where(kinds == MISSING, np.isnan(values), values == kinds)
    return np.where(kinds == NUMBER, values, indicators)
