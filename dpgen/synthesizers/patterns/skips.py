"""Skip patterns, which tie an absence (a blank or a zero) to another column's values."""

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from dpgen.estimation.density import spikes_of
from dpgen.estimation.patterns import matching_doubt, meaning
from dpgen.statistics.patterns import Exclusion, Pair
from dpgen.synthesizers.interface import PrivateData
from dpgen.synthesizers.patterns.implications import Implications
from dpgen.synthesizers.patterns.search import STRONGER_LEAD, Loan, Offer, Search, rows_a_nat
from dpgen.synthesizers.patterns.thresholds import Cumulative, Threshold
from dpgen.tables.columns import Category, Date
from dpgen.tables.rules import Condition

MOST_ABSENCES, MOST_VALUES, MOST_OFFERS = 64, 20, 20_000
DECLARED_LEAD = 3.0  # in log odds, of a threshold that a declared rule has too
EDGE_ODDS = 7.0  # the log odds against a threshold that is one tick out, once its edge is found
SOFT_ODDS = 5.0  # a soft edge takes in the thresholds that the choice beat by no more than this


class Skips(Search[Exclusion]):
    def __init__(self, data: PrivateData, loan: Loan) -> None:
        self._private, self._columns, self._loan = data.private, data.columns, loan
        self._numbers = {at: Cumulative.of(data.columns, at) for at in data.columns.numbers}
        self._counts: dict[Condition, float] = {}  # the noisy count of the rows that meet each
        self._absences, self._values = self._common_conditions()
        self._thresholds: dict[Exclusion, Threshold] = {}
        self._by_threshold: set[Condition] = set()  # the absences that a chosen one gives

        coding = data.columns.coding
        declared = [
            (n.conditions[0], n.conditions[1]) for n in coding.forbidden if len(n.conditions) == 2
        ]
        self._declared = {meaning(pair, coding) for pair in declared}
        self._known = Implications([c for a in self._absences for c in (a, a.complement())])
        self._known.add(declared)

        offers = [offer for absence in self._absences for offer in self._offers_on(absence)]
        distinct = {frozenset(map(frozenset, offer.pattern.pairs)): offer for offer in offers}
        self.offers = sorted(distinct.values(), key=lambda offer: -offer.chance)[:MOST_OFFERS]

    def is_open(self, at: int) -> bool:
        return self.is_new(self.offers[at].pattern)

    def take(self, at: int) -> list[Exclusion]:
        """A threshold's edge is declared, or is found by a sharper choice, or is left soft."""
        pattern, sure = self.offers[at].pattern, None
        if (threshold := self._thresholds.get(pattern)) and len(pattern.pairs) == 2:
            rows = max(self._numbers[threshold.at].rows_beside(threshold.tick), 1e-9)
            rho = (EDGE_ODDS / rows) ** 2 / 8  # what it takes to tell one tick from the next
            if self._loan.each < rho <= self._loan.spare:
                pattern = self._at_edge(threshold, rho)
            elif self._loan.each < rho:
                sure = self._pairs(threshold, SOFT_ODDS * rows_a_nat(self._loan.each))
        self._known.add(pattern.pairs)
        self._by_threshold |= {threshold.absence} if threshold else set()
        return [Exclusion((pair,)) for pair in sure or pattern.pairs]

    def is_new(self, pattern: Exclusion) -> bool:
        return not any(self._known.excludes(*pair) for pair in pattern.pairs)

    def unexplained_blanks(self) -> Iterator[Condition]:
        """Those that no threshold is known to give. Of columns that are blank together, one."""
        blanks = [absence for absence in self._absences if not absence.spans]
        for at, blank in enumerate(blanks):
            twins = [other for other in blanks[:at] if self._known.implies(blank, other)]
            if not any(
                self._known.implies(other, blank) for other in (*twins, *self._by_threshold)
            ):
                yield blank

    def _common_conditions(self) -> tuple[list[Condition], list[Condition]]:
        """The absences, and the categories' values, that enough rows meet and enough do not."""
        columns, absences, values = self._columns, {}, {}
        for at, (name, column) in enumerate(columns.coding.schema.columns.items()):
            counts = columns.noisy_rows * columns.proportions[at]
            if column.nullable:
                absences[Condition(name, at, (), True)] = counts[-1]
            if isinstance(column, Category):
                common = np.argsort(-counts[: len(column.values)])[:MOST_VALUES]
                for value in common[: 1 if len(counts) == 2 else None].tolist():
                    values[Condition(name, at, ((value, value),), False)] = counts[value]
            elif not isinstance(column, Date):
                ticks, heights = spikes_of(columns.histograms_of(at))
                absences[Condition(name, at, ((0, 0),), False)] = heights[ticks == 0].sum()
        for condition, count in (absences | values).items():
            self._count(condition, count)
        ranked = sorted(
            filter(self._is_common, absences), key=lambda c: -self._chance((c, c.complement()))
        )
        return ranked[:MOST_ABSENCES], list(filter(self._is_common, values))

    def _count(self, condition: Condition, count: float) -> None:
        self._counts |= {condition: count, condition.complement(): self._columns.noisy_rows - count}

    def _is_common(self, condition: Condition) -> bool:
        fewer = min(self._counts[condition], self._counts[condition.complement()])
        return 2 * fewer > self._loan.least_chance

    def _chance(self, *pairs: Pair) -> float:
        return sum(self._counts[a] * self._counts[b] for a, b in pairs) / self._columns.noisy_rows

    def _offers_on(self, absence: Condition) -> Iterator[Offer[Exclusion]]:
        """Only those that the two columns' own counts allow."""
        for plain in (c for c in (*self._absences, *self._values) if c.at != absence.at):
            is_binary = plain in self._absences or self._columns.coding.sizes[plain.at] == 2
            doubt = self._loan.least_chance + matching_doubt(self._columns, absence.at, plain.at)
            for other in plain, plain.complement():
                when, only_if = (other, absence.complement()), (other.complement(), absence)
                surplus = self._counts[other] - self._counts[absence]
                if abs(surplus) < doubt:
                    yield Offer(
                        Exclusion((when, only_if)), self._chance(when, only_if), STRONGER_LEAD
                    )
                if surplus < doubt:
                    yield Offer(Exclusion((when,)), self._chance(when))
                if surplus > -doubt and is_binary:
                    yield Offer(Exclusion((only_if,)), self._chance(only_if))
        yield from map(self._offer, self._thresholds_for(absence))

    def _thresholds_for(self, absence: Condition) -> Iterator[Threshold]:
        """Where about as many rows lie on one side as are absent."""
        for at in sorted(self._numbers.keys() - {absence.at}):
            number, doubt = self._numbers[at], matching_doubt(self._columns, absence.at, at)
            zeros = self._counts.get(Condition(number.name, at, ((0, 0),), False), 0)
            for is_lower, below in (True, absence), (False, absence.complement()):
                for tick in number.near(self._counts[below], doubt):
                    # Some would only tell numbers from blanks, or from zeros, as absences do.
                    rows = number.rows_below(tick)
                    is_inner = 2 * min(rows, number.rows[-1] - rows) > self._loan.least_chance
                    if is_inner and abs(rows - zeros) > doubt / 2:
                        yield Threshold(absence, at, tick, is_lower)

    def _pairs(self, threshold: Threshold, margin: float = 0) -> tuple[Pair, Pair]:
        """What it excludes, but for the values at its edge that hold `margin` rows on each side."""
        number, absence = self._numbers[threshold.at], threshold.absence
        absent = number.side(threshold.tick, threshold.is_lower, margin)
        present = number.side(threshold.tick, not threshold.is_lower, margin)
        return (absent, absence.complement()), (present, absence)

    def _offer(self, threshold: Threshold) -> Offer[Exclusion]:
        """Both directions, or the one that no declared rule gives."""
        number, both = self._numbers[threshold.at], self._pairs(threshold)
        self._count(number.side(threshold.tick, True), number.rows_below(threshold.tick))
        pairs = tuple(pair for pair in both if not self._is_declared(pair))
        self._thresholds[pattern := Exclusion(pairs or both)] = threshold
        lead = STRONGER_LEAD + DECLARED_LEAD * (len(pairs) < 2)
        return Offer(pattern, self._chance(*pairs), lead)

    def _is_declared(self, pair: Pair) -> bool:
        return bool(self._declared) and meaning(pair, self._columns.coding) in self._declared

    def _at_edge(self, chosen: Threshold, rho: float) -> Exclusion:
        """Choose again, among all the ticks that the first choice could have mistaken for it."""
        number = self._numbers[chosen.at]
        doubt = EDGE_ODDS * rows_a_nat(self._loan.each)
        reach = math.ceil(doubt / number.rows_beside(chosen.tick))
        ticks = range(chosen.tick - reach, chosen.tick + reach + 1)
        offers = [self._offer(replace(chosen, tick=tick)) for tick in ticks]
        offers = [offer for offer in offers if self.is_new(offer.pattern)]
        choice = self._private.choice_of_pattern([offer.pattern for offer in offers])
        leads = rows_a_nat(rho) * np.array([*(offer.lead for offer in offers), 0])
        best = choice.choose(leads, np.arange(len(offers)), self._loan.for_closer_look(rho))
        return offers[best].pattern
