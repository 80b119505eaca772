"""What the networks take for granted about links, which is more the less evidence they can buy."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np

from dpgen.privacy._ledger import Allowance

# Rows for each column and each sd of noise, were the stage's whole budget spent on one count.
SCARCE, PLENTY = 10, 500


@dataclass(frozen=True)
class Prior:
    smoothness: float = 1.0  # at 3, a link between numbers is all but straight in their ranks
    decay: float = 0.0  # of the generator's links, summed over its steps

    @classmethod
    def given(cls, noisy_rows: int, columns: int, allowance: Allowance) -> Self:
        signal = noisy_rows * math.sqrt(2 * allowance.rho) / columns
        scarcity = float(np.interp(np.log(signal), np.log([SCARCE, PLENTY]), (1, 0)))
        return cls(1 + 2 * scarcity, 300 * scarcity)
