"""Learning what nobody declared: skip patterns, nested categories, and the grids of numbers.

The exponential mechanism chooses patterns with few exceptions, one by one, until it chooses to
stop. One noisy count of exceptions then tests them all, and only those that pass become exact.
Each kind of pattern has its own module in `patterns`.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import compress

import numpy as np

from dpgen.common.types import Floats
from dpgen.estimation.columns import Columns
from dpgen.estimation.density import cuts_by, fit_bins
from dpgen.estimation.patterns import findings, uncontradicted, with_declared_edges
from dpgen.estimation.pool import Pool
from dpgen.privacy.ledger import Budget
from dpgen.statistics.patterns import Exceptions, Exclusion, Guess, OnGrid, Pattern
from dpgen.statistics.statistic import Measurement, of_kind
from dpgen.synthesizers.interface import PrivateData
from dpgen.synthesizers.patterns.eligibility import Eligibility
from dpgen.synthesizers.patterns.grids import Grids
from dpgen.synthesizers.patterns.nestings import Nestings
from dpgen.synthesizers.patterns.search import LENDER, STAGE, Loan, Search, rows_a_nat
from dpgen.synthesizers.patterns.skips import Skips
from dpgen.synthesizers.steps import Step, Synthesis
from dpgen.tables.coding import Coding
from dpgen.tables.columns import Number
from dpgen.tables.grids import EVERY_TICK, Grid
from dpgen.tables.rules import Never

STOPPING_LEAD = 4.0  # in log odds, of a pattern with no exceptions over stopping
TEST_SDS = 2.5  # of the noise, in a count of exceptions that shows some


@dataclass
class Patterns(Step):
    """It has no fraction of its own, and takes from the marginal rounds' what it needs."""

    most_fraction: float = 0.16  # of theirs, for its choices
    most_bins: int = 64
    stage, fraction = STAGE, None

    def run(self, synthesis: Synthesis, data: PrivateData, budget: Budget) -> Synthesis:
        if not (self.most_fraction and data.stages.budget(LENDER).rho):
            return synthesis
        loan = Loan(data, self.most_fraction)
        skips = Skips(data, loan)
        guesses = _chosen([skips, Grids(data.columns, loan), Nestings(data, loan)], data, loan)
        guesses += _chosen([Eligibility(data, skips, loan)], data, loan)
        if not guesses:
            return synthesis
        test = data.private.measure(Exceptions(tuple(guesses)), loan.for_test(len(guesses)))
        _recode(data, self._coding(data, test))
        return replace(synthesis, pool=Pool.independent(data.proportions, data.pool_size, data.rng))

    def refit(self, synthesis: Synthesis, data: PrivateData) -> Synthesis:
        """Learnt rules give way to declared ones, and to the stored counts. The bins stay."""
        if not of_kind(data.measurements, Exceptions):  # as in older runs, no edge was tested
            _recode(data, with_declared_edges(data.columns, data.modelling.forbidden))
        give_way(data)
        return synthesis

    def _coding(self, data: PrivateData, test: Measurement[Exceptions]) -> Coding:
        """A rule that failed still cuts the bins, as the rows differ much on its two sides."""
        columns, coding, guesses = data.columns, data.columns.coding, test.statistic.guesses
        shown = np.where(test.sums < TEST_SDS * test.sd, 0, test.sums)
        forbidden = (*coding.forbidden, *_nevers(compress(guesses, shown == 0)))
        bins, grids = dict(coding.bins), _grids(guesses, shown, coding)
        for name in bins:
            column = coding.schema.columns[name]
            assert isinstance(column, Number)
            if (cuts := cuts_by(_nevers(guesses), name, column)) or name in grids:
                histograms = columns.histograms_of(data.names.index(name))
                shape = cuts | cuts_by(forbidden, name, column), grids.get(name, EVERY_TICK)
                bins[name] = fit_bins(histograms, column, self.most_bins, *shape)
        first = data.private.remembered(self.stage, "bins", tuple(bins.values()))
        return Coding(coding.schema, dict(zip(bins, first, strict=True)), forbidden)


def give_way(data: PrivateData) -> bool:
    """Trim or drop each learnt pattern that a measured marginal contradicts. True if one did."""
    coding, marginals = data.columns.coding, data.columns.joint(data.measurements)
    forbidden = uncontradicted(coding, data.modelling.forbidden, marginals)
    if forbidden != coding.forbidden:
        _recode(data, replace(coding, forbidden=forbidden))
    return forbidden != coding.forbidden


def _chosen(searches: Sequence[Search[Pattern]], data: PrivateData, loan: Loan) -> list[Guess]:
    """It borrows some budget for each pattern that it finds, and once more to stop."""
    places = [
        (search, at)
        for search in searches
        for at, offer in enumerate(search.offers)
        if offer.chance > loan.least_chance
    ]
    offers = [search.offers[at] for search, at in places]
    choice = data.private.choice_of_pattern([offer.pattern for offer in offers])
    leads = rows_a_nat(loan.each) * np.array([*(offer.lead for offer in offers), -STOPPING_LEAD])
    guesses: list[Guess] = []
    while loan.chosen < loan.choices:
        among = [place for place, (search, at) in enumerate(places) if search.is_open(at)]
        if not among:
            break
        data.report(loan.chosen, loan.choices)
        chosen = choice.choose(leads, np.array([*among, len(offers)]), loan.for_choice())
        if chosen == len(offers):
            break
        search, at = places[chosen]
        guesses += search.take(at)
    return guesses


def _grids(guesses: Sequence[Guess], shown: Floats, coding: Coding) -> dict[str, Grid]:
    """Each number's last grid. It keeps the exceptions shown to it, and to earlier ones."""
    grids: dict[str, Grid] = {}
    for guess, count in zip(guesses, shown, strict=True):
        if isinstance(guess, OnGrid):
            earlier, rows = grids.get(guess.name, EVERY_TICK), coding.bins[guess.name].mass.sum()
            exceptions = min(earlier.exceptions + float(count / rows), 1)
            grids[guess.name] = replace(guess.grid, exceptions=exceptions)
    return grids


def _nevers(guesses: Iterable[Guess]) -> list[Never]:
    return [Never(pair) for each in guesses if isinstance(each, Exclusion) for pair in each.pairs]


def _recode(data: PrivateData, coding: Coding) -> None:
    columns = Columns.of(coding, data.noisy_rows, data.measurements)
    found = findings(coding, data.modelling.forbidden)
    data.recode(replace(columns, findings=found, public=data.columns.public))
