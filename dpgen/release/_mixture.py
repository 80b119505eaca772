"""The mixture: weighted rows of codes, and the bins that turn codes into values."""

import math
from dataclasses import dataclass

import numpy as np

from dpgen._types import Floats, Ints
from dpgen.boosting._balancing import balanced_part
from dpgen.boosting._resampling import systematic
from dpgen.tables._coding import Coding
from dpgen.tables._table import Table

MOST_BALANCED_ROWS = 2**17
MOST_HALVINGS = 3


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
        """Rows that each follow the mixture, and together match it better than chance would.

        A surplus is drawn, and halved again and again so as to keep its low-order marginals.
        """
        halvings = int(np.clip(math.log2(MOST_BALANCED_ROWS / rows), 0, MOST_HALVINGS))
        order = np.lexsort(self.codes.T[np.argsort(self.coding.sizes)[::-1]])
        codes = self.codes[order[systematic(self.weights[order], rows << halvings, rng)]]
        table = self.coding.decode(codes, rng)
        return table.take(rng.permutation(balanced_part(table, halvings, rng)))
