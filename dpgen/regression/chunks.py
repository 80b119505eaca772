"""Sums over many rows of many terms, with no second copy of them all."""

from collections.abc import Iterator

import numpy as np

from dpgen.common.types import Floats

CHUNK_CELLS = 2**21


def row_chunks(rows: int, terms: int) -> Iterator[slice]:
    step = CHUNK_CELLS // max(terms, 1)
    return (slice(start, start + step) for start in range(0, rows, step))


def weighted_gram(values: Floats, weights: Floats) -> Floats:
    """Σ w x xᵀ, for rows x and weights w that are not negative."""
    total = np.zeros((values.shape[1],) * 2)
    for rows in row_chunks(*values.shape):
        rooted = values[rows] * np.sqrt(weights[rows])[:, None]
        total += rooted.T @ rooted
    return total
