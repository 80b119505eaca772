"""What the networks take for granted about links, which is more the less evidence they can buy."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from dpgen.privacy._ledger import Allowance
from dpgen.queries._signal import signal

SCARCE, PLENTY = 10, 500  # the stage's signal for each column
MOST_DECAY = 300
WARY_START = 0.2


@dataclass(frozen=True)
class Prior:
    scarcity: float = 0.0
    start: float = 1.0  # the generator's first links, against their usual size
    decay: float = 0.0  # of those links, summed over its steps

    @classmethod
    def given(cls, noisy_rows: int, columns: int, allowance: Allowance) -> Self:
        each = signal(noisy_rows, allowance.rho) / columns
        return cls(float(np.interp(np.log(each), np.log([SCARCE, PLENTY]), (1, 0))))

    @property
    def smoothness(self) -> float:
        """At 3, a link between numbers is all but straight in their ranks."""
        return 1 + 2 * self.scarcity

    def wary(self) -> Self:
        """For a generator that marginal rounds will follow: they find the strong links that it
        misses, but not all the weak ones that it makes up."""
        return replace(self, start=WARY_START, decay=MOST_DECAY * self.scarcity)
