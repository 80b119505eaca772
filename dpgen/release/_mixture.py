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

    def sample(self, rows: int, rng: np.random.Generator) -> Table:
        order = np.lexsort(self.codes.T[np.argsort(self.coding.sizes)[::-1]])
        drawn = order[systematic(self.weights[order], rows, rng)]
        return self.coding.decode(self.codes[rng.permutation(drawn)], rng)
