"""What the kinds of pattern share: how they are offered, and the budget that they borrow."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar

import numpy as np

from dpgen.privacy.ledger import Budget
from dpgen.statistics.patterns import Guess, Pattern
from dpgen.synthesizers.interface import PrivateData

STAGE, LENDER = "structure", "marginals"
RESOLUTION = 0.0025  # so many of the rows, as exceptions, should cost a pattern 1 in log odds
LEAST_CHOICE, MOST_CHOICE = 0.002, 0.014  # of the lender's budget, for one choice
LEAST_TEST, MOST_TEST = 0.015, 0.5  # of what it has left, for the test
LEAST_CHANCE = 20.0  # the log odds that exceptions by chance must cost a pattern
STRONGER_LEAD = 3.0  # in log odds, of a pattern over one that says less
MOST_SPARE = 0.95  # of what the choices leave

P_co = TypeVar("P_co", bound=Pattern, covariant=True)


@dataclass(frozen=True)
class Offer(Generic[P_co]):
    pattern: P_co
    chance: float  # the rows that would break it if it were no pattern
    lead: float = 0.0  # in log odds


def rows_a_nat(rho: float) -> float:
    """In a choice that costs `rho`, so many exceptions cost a pattern 1 in log odds."""
    return 1 / math.sqrt(8 * rho)


class Loan:
    """The budget that patterns take from the marginal rounds. What they do not need stays there.

    Attributes:
        each: The ρ of one choice among all patterns.
        choices: The most such choices.
        chosen: How many have been made.
        least_chance: A pattern is offered only if chance would break it in more rows than this.
        spare: The ρ that is left for looking more closely at chosen patterns.
    """

    def __init__(self, data: PrivateData, most_fraction: float) -> None:
        self._stages, whole = data.stages, data.stages.budget(LENDER).rho
        wanted = 1 / (8 * (RESOLUTION * data.noisy_rows) ** 2 * whole)
        fraction = float(np.clip(wanted, LEAST_CHOICE, MOST_CHOICE))
        self.each, self.choices = fraction * whole, int(most_fraction / fraction)
        self.chosen = 0
        self.least_chance = LEAST_CHANCE * rows_a_nat(self.each)
        # Few columns leave the marginal rounds little else to measure.
        self.spare = whole * (1 - most_fraction) * MOST_SPARE * min(1, 2 / len(data.sizes))

    def for_choice(self) -> Budget:
        self.chosen += 1
        return self._stages.lend(LENDER, Budget(STAGE, self.each))

    def for_closer_look(self, rho: float) -> Budget:
        """As much of `rho` as can be spared."""
        rho = min(rho, self.spare)
        self.spare -= rho
        return self._stages.lend(LENDER, Budget(STAGE, rho))

    def for_test(self, guesses: int) -> Budget:
        """One count tests all guesses, so the more there are, the more it is worth."""
        left = self._stages.budget(LENDER).rho
        rho = np.clip(self.each * (1 + math.sqrt(guesses)), LEAST_TEST * left, MOST_TEST * left)
        return self._stages.lend(LENDER, Budget(STAGE, float(rho)))


class Search(ABC, Generic[P_co]):
    """One kind of pattern. Its offers rest on noisy counts alone."""

    offers: Sequence[Offer[P_co]]

    @abstractmethod
    def is_open(self, at: int) -> bool:
        """Whether an offer would still add to what is known."""

    @abstractmethod
    def take(self, at: int) -> Sequence[Guess]:
        """An offer was chosen: what it claims, in parts that are tested one by one."""
