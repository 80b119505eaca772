"""The mixture: weighted rows of codes, and the bins that turn codes into values."""

from dataclasses import dataclass

import numpy as np

from dpgen._types import Floats, Ints
from dpgen.boosting._resampling import systematic
from dpgen.tables._coding import Coding
from dpgen.tables._table import Table


@dataclass(frozen=True)
class Mixture:
    coding: Coding
    codes: Ints
    weights: Floats

    def __post_init__(self) -> None:
        if self.codes.shape != (len(self.weights), len(self.coding.sizes)):
            raise ValueError("the codes do not match the weights and the schema")
        if not ((self.codes >= 0) & (self.codes < self.coding.sizes)).all():
            raise ValueError("a code is outside its column")
        if not ((self.weights >= 0).all() and 0 < self.weights.sum() < np.inf):
            raise ValueError("the weights are not a distribution")

    def sample(self, rows: int, rng: np.random.Generator) -> Table:
        """Systematic resampling of the sorted rows, which keeps counts close to their means."""
        order = np.lexsort(self.codes.T[np.argsort(self.coding.sizes)[::-1]])
        drawn = order[systematic(self.weights[order], rows, rng)]
        return self.coding.decode(self.codes[rng.permutation(drawn)], rng)
