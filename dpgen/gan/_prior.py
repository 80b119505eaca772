"""What the networks take for granted about links, which is more the less evidence they can buy."""

import math
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from dpgen.privacy._ledger import Allowance

# Rows for each column and each sd of noise, were the stage's whole budget spent on one count.
SCARCE, PLENTY = 10, 500
MOST_DECAY = 300
WARY_START = 0.2


@dataclass(frozen=True)
class Prior:
    scarcity: float = 0.0
    start: float = 1.0  # the generator's first links, against their usual size
    decay: float = 0.0  # of those links, summed over its steps

    @classmethod
    def given(cls, noisy_rows: int, columns: int, allowance: Allowance) -> Self:
        signal = noisy_rows * math.sqrt(2 * allowance.rho) / columns
        return cls(float(np.interp(np.log(signal), np.log([SCARCE, PLENTY]), (1, 0))))

    @property
    def smoothness(self) -> float:
        """At 3, a link between numbers is all but straight in their ranks."""
        return 1 + 2 * self.scarcity

    def wary(self) -> Self:
        """For a generator that marginal rounds will follow: they find the strong links that it
        misses, but not all the weak ones that it makes up."""
        return replace(self, start=WARY_START, decay=MOST_DECAY * self.scarcity)
