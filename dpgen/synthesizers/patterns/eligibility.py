"""Questions that are not put on one side of a number, and that others may leave blank too.

A blood pressure that is taken only from the age of 8 is one. The counts of blanks and of children
do not match, so they do not point to the edge, as they do for a skip pattern.
"""

from collections.abc import Iterator

import numpy as np

from dpgen.estimation.patterns import matching_doubt
from dpgen.statistics.patterns import Exclusion
from dpgen.synthesizers.interface import PrivateData
from dpgen.synthesizers.patterns.search import Loan, Offer, Search, rows_a_nat
from dpgen.synthesizers.patterns.skips import MOST_OFFERS, Skips
from dpgen.synthesizers.patterns.thresholds import Cumulative
from dpgen.tables.rules import Condition

# A threshold gains this part of the answers that chance would put on its side. So it moves out
# until answers begin, and if they begin gradually it takes in enough of them to fail its test.
GAIN = 0.3
EDGE_ODDS, DEAREST = 3.5, 8  # of a sharper choice: in log odds, and its cost in usual choices


class Eligibility(Search[Exclusion]):
    """One threshold at most for each of the blanks that the skip patterns left unexplained."""

    def __init__(self, data: PrivateData, skips: Skips, loan: Loan) -> None:
        self._private, self._columns, self._loan = data.private, data.columns, loan
        self._done: set[Condition] = set()
        numbers = [Cumulative.of(data.columns, at) for at in data.columns.numbers]
        offers = (
            offer
            for blank in skips.unexplained_blanks()
            for number in numbers
            if number.at != blank.at
            for offer in self._offers(blank, number)
            if skips.is_new(offer.pattern)
        )
        self.offers = sorted(offers, key=lambda offer: -offer.chance)[:MOST_OFFERS]

    def is_open(self, at: int) -> bool:
        return self.offers[at].pattern.pairs[0][1] not in self._done

    def take(self, at: int) -> list[Exclusion]:
        """Where a sharper choice is needed to tell its edge from the next, and is cheap."""
        chosen = self.offers[at]
        self._done.add(chosen.pattern.pairs[0][1])
        rivals = [each for each in self.offers if _kind(each) == _kind(chosen)]
        gaps = [GAIN * abs(each.chance - chosen.chance) for each in rivals if each is not chosen]
        rho = (EDGE_ODDS / max(min(gaps, default=0), 1e-9)) ** 2 / 8
        if not 1 < rho / self._loan.each < DEAREST or rho > self._loan.spare:
            return [chosen.pattern]
        choice = self._private.choice_of_pattern([each.pattern for each in rivals])
        leads = GAIN * np.array([*(each.chance for each in rivals), 0])
        best = choice.choose(leads, np.arange(len(rivals)), self._loan.for_closer_look(rho))
        return [rivals[best].pattern]

    def _offers(self, blank: Condition, number: Cumulative) -> Iterator[Offer[Exclusion]]:
        columns, known = self._columns, number.rows[-1]
        share = columns.proportions[blank.at][-1]
        most = min(share * columns.noisy_rows + matching_doubt(columns, blank.at, number.at), known)
        # Answers that lie where the number is blank can fall on neither side.
        answered = (1 - share) * known / columns.noisy_rows
        for is_lower in True, False:
            for tick in number.near(most / 2 if is_lower else known - most / 2, most / 2):
                rows = number.rows_below(tick) if is_lower else known - number.rows_below(tick)
                pattern = Exclusion(((number.side(tick, is_lower), blank.complement()),))
                if known - rows > self._loan.least_chance / 2:
                    chance = rows * answered
                    yield Offer(pattern, chance, GAIN * chance / rows_a_nat(self._loan.each))


def _kind(offer: Offer[Exclusion]) -> tuple[int, bool, Condition]:
    """All but its edge: the number, the side, and the answer."""
    ((side, answered),) = offer.pattern.pairs
    return side.at, side.spans[0][0] == -np.inf, answered
