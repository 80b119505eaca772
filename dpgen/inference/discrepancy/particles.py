"""Weighted synthetic units, and functions of them."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import sparse

from dpgen.common.types import Floats
from dpgen.tables.linked import Linked
from dpgen.tables.table import Table

PATHS = 5  # of a whole unit, over which the choice of a path averages out


@dataclass(frozen=True)
class Particles:
    """Each is one row, or else a whole unit, whose `rows` are PATHS of its paths in turn."""

    rows: Table
    weights: Floats  # of the particles. They sum to 1.
    whole: Linked | None = None

    @classmethod
    def of(cls, units: Table | Linked) -> Self:
        """With equal weights."""
        weights = np.full(len(units), 1 / len(units))
        if isinstance(units, Table):
            return cls(units, weights)
        rng = np.random.default_rng(0)
        first = {name: rng.random(len(own.lengths)) for name, own in units.layouts.items()}
        picks = ({t: (own + at / PATHS) % 1 for t, own in first.items()} for at in range(PATHS))
        values = np.stack([units.paths(each).values for each in picks], axis=1)
        return cls(Table(units.schema, values.reshape(-1, values.shape[2])), weights, units)

    def __len__(self) -> int:
        return len(self.weights)

    @property
    def paths(self) -> int:
        """The rows of each."""
        return PATHS if self.whole else 1

    @property
    def row_weights(self) -> Floats:
        return self.weights.repeat(self.paths) / self.paths

    def means(self, values: Floats) -> Floats:
        """From values at [row, function], each particle's."""
        if not self.whole:
            return values
        return values.reshape(len(self), PATHS, values.shape[1]).mean(axis=1)

    def sparse_means(self, values: sparse.csr_array) -> sparse.csr_array:
        if not self.whole:
            return values
        shares = np.full((1, PATHS), 1 / PATHS, np.float32)
        return sparse.csr_array(sparse.kron(sparse.eye_array(len(self)), shares, "csr") @ values)

    def joined(self, others: "Particles") -> Self:
        """With further particles, which have no weight."""
        whole = self.whole.concatenated(others.whole) if self.whole and others.whole else None
        weights = np.r_[self.weights, np.zeros(len(others))]
        return type(self)(self.rows.joined(others.rows), weights, whole)


@dataclass(frozen=True)
class Functions:
    """Values at [particle, function]: first of the dense functions, and then of the sparse."""

    dense: Floats
    cells: sparse.csr_array

    @classmethod
    def of(cls, dense: Floats) -> Self:
        return cls(dense, sparse.csr_array((len(dense), 0)))

    def __len__(self) -> int:
        return self.dense.shape[1] + self.cells.shape[1]

    def totals(self, weights: Floats) -> Floats:
        """At [function] or [function, set], for weights at [particle] or [particle, set]."""
        weights = weights.astype(self.dense.dtype, copy=False)
        return np.concatenate([self.dense.T @ weights, self.cells.T @ weights]).astype(float)

    def combined(self, factors: Floats) -> Floats:
        """The functions' sums at [particle, set], for factors at [function, set]."""
        factors, dense = factors.astype(self.dense.dtype), self.dense.shape[1]
        return self.dense @ factors[:dense] + self.cells @ factors[dense:]

    def take(self, particles: slice) -> "Functions":
        return Functions(self.dense[particles], self.cells[particles])

    def scaled(self, factors: Floats) -> "Functions":
        """Each particle's values times its factor."""
        factors = factors.astype(self.dense.dtype)
        cells = sparse.csr_array(sparse.diags_array(factors) @ self.cells)
        return Functions(self.dense * factors[:, None], cells)

    def crossed(self, other: "Functions") -> Floats:
        """The sums of the products, at [own function, the other's]."""
        lower = self.cells.T @ other.dense
        upper = lower.T if other is self else (other.cells.T @ self.dense).T
        both = (self.cells.T @ other.cells).toarray()
        return np.block([[self.dense.T @ other.dense, upper], [lower, both]]).astype(float)


def indicators(cells: np.ndarray, size: int) -> sparse.csr_array:
    """At [row, cell]. A row whose cell is negative has none."""
    counted = cells >= 0
    parts = np.ones(counted.sum(), np.float32), cells[counted], np.r_[0, counted.cumsum()]
    return sparse.csr_array(parts, shape=(len(cells), size))
