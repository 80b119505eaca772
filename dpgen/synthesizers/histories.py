"""The stage `histories`: how people's rows follow one another, once a method has fitted one each.

It measures the times, each column's steps from row to row, and then its first and last values.
Each answer is smoothed towards what the model expected, and the model is fitted by simulation.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from dpgen.common.progress import Report
from dpgen.common.types import Floats, Ints
from dpgen.estimation.columns import Columns
from dpgen.estimation.histograms import BinsConfig
from dpgen.estimation.histories.anchors import Anchors
from dpgen.estimation.histories.calibration import calibrated
from dpgen.estimation.histories.model import HistoryModel
from dpgen.estimation.histories.simulation import simulate
from dpgen.estimation.histories.smoothing import smoothed
from dpgen.estimation.histories.terms import Rows, Term, crossed, grouped, mixture_terms
from dpgen.estimation.mixture import Mixture
from dpgen.marginals.panel import UNCOUNTED, HistoryMeasurement, Panel, Query
from dpgen.marginals.states import States
from dpgen.privacy.ledger import Allowance
from dpgen.privacy.people import PrivateHistories
from dpgen.synthesizers.calendar import measure_schedule
from dpgen.tables.schema import Schema

MOST_STATES = 24
FIT_PEOPLE, MOST_FIT_ROWS = (2_000, 30_000), 150_000
SWEEPS = (8, 14)  # after the steps, and after the ends
GAPS_PART = 0.04  # of the stage's budget
# Beside a table's need, which grows with its cells.
ENDS_WEIGHT, REPEATS_NEED = 1.0, 0.5
CELL_SDS = 4.0  # that a mean cell should hold
CLIP_POWER = 0.5
MEASURED_SLACK = 0.03


def fit_histories(
    schema: Schema,
    private: PrivateHistories,
    mixture: Mixture,
    columns: Columns,
    allowance: Allowance,
    report: Report,
    bins: BinsConfig,
    rng: np.random.Generator,
) -> HistoryModel:
    """Spend the allowance. `mixture` and `columns` are of the table with a row for each person."""
    states = _states(mixture, columns)
    if states.order is not None:
        people = Anchors.drawn(mixture, states, FIT_PEOPLE[1], rng).written
        schedule = measure_schedule(private, people, columns, allowance.part(GAPS_PART), bins)
        states, allowance = replace(states, schedule=schedule), allowance.part(1 - GAPS_PART)
    stage = _Stage(private, mixture, states, columns.noisy_rows, rng)
    steps, ends, repeats = stage.queries()
    needs = {query: stage.need(query) for query in (*steps, *ends)}
    needs |= dict.fromkeys(repeats.values(), REPEATS_NEED)
    parts = {query: allowance.part(need / sum(needs.values())) for query, need in needs.items()}

    stage.measure(steps, parts)
    stage.settle_turns()
    stage.calibrate(SWEEPS[0])
    report(1, 3)
    stage.measure(ends, parts)
    stage.calibrate(SWEEPS[1])
    report(2, 3)
    chances = [stage.repeating(repeats[at], parts) if at in repeats else 0 for at in states.varying]
    fitted = stage.turns, stage.terms, np.array(chances, dtype=float)
    return HistoryModel(schema, mixture, states, *fitted, columns.noisy_rows, stage.measured)


def _states(mixture: Mixture, columns: Columns) -> States:
    whole = [np.arange(size) for size in mixture.coding.sizes]
    codes = States(mixture.modelling, mixture.coding, whole, None)
    groups = [
        grouped(proportions, codes.ordered(at), MOST_STATES)
        for at, proportions in enumerate(columns.proportions)
    ]
    return replace(codes, groups=groups)


class _Stage:
    def __init__(
        self,
        private: PrivateHistories,
        mixture: Mixture,
        states: States,
        noisy_people: int,
        rng: np.random.Generator,
    ) -> None:
        self._private, self._states, self._rng = private.coded(states), states, rng
        self._rows, self._noisy_people = Rows(mixture, states), noisy_people
        people = min(np.clip(4 * noisy_people, *FIT_PEOPLE), MOST_FIT_ROWS / self._rows.mean_length)
        self._anchors = Anchors.drawn(mixture, states, math.ceil(people), rng)
        self.turns = list(states.varying)
        self.measured: list[HistoryMeasurement] = []
        # Until the steps are measured, the model has each column's own proportions alone.
        self.terms = [
            term if term.theta is None else replace(term, theta=np.log(term.target))
            for term in mixture_terms(self._rows, states, self.turns)
            if not term.query.parents
        ]

    def queries(self) -> tuple[list[Query], list[Query], dict[int, Query]]:
        """The steps with the times, the ends, and by column the repeats. No cells are merged."""
        states = self._states

        def table(query: Query) -> Query:
            shape = states.sizes[query.parents[0][1]], states.sizes[query.column]
            return replace(query, cells=np.arange(math.prod(shape)).reshape(shape))

        none = np.zeros(0, dtype=int)
        steps = [Query("later", (("before", at),), at, none) for at in states.varying]
        ends = [Query("last", (("first", at),), at, none) for at in states.varying]
        if (order := states.order) is not None:
            steps.append(Query("first", (("now", states.length),), order, none))
            steps.append(Query("later", (("now", states.pace),), states.gap, none))
            ends.append(Query("last", (("first", order),), order, none))
        repeats = {
            at: Query("later", (), states.repeats(at), np.array([UNCOUNTED, 0, 1]), 1.0)
            for at in states.varying
            if states.wide(at).any()
        }
        return list(map(table, steps)), list(map(table, ends)), repeats

    def need(self, query: Query) -> float:
        """Budgets in proportion to cells^(2/3) make the total L1 error least."""
        weight = ENDS_WEIGHT if query.rows == "last" else 1
        return weight * min(query.size, 40) ** 0.5

    def _simulated(self) -> Panel:
        return simulate(self._anchors, self.terms, self.turns, self._rng).panel

    def measure(self, queries: Sequence[Query], parts: Mapping[Query, Allowance]) -> None:
        panel, states = self._simulated(), self._states
        for whole in queries:
            query = self._affordable(whole, panel, parts[whole])
            self.measured.append(measured := self._private.measure(query, parts[whole]))
            expected, at = panel.table(query), query.column
            ordered = states.ordered(query.parents[0][1]), states.ordered(at)
            counts = smoothed(measured, expected, ordered)
            # A last time follows from the gaps, so only the weights can answer for it.
            term = Term.of(
                query, counts, MEASURED_SLACK, (query.rows, at) != ("last", states.order)
            )
            if query.parents == (("before", at),):
                independent = np.outer(term.target.sum(axis=1), term.target.sum(axis=0))
                term = replace(term, theta=0.8 * np.log(term.target / independent))
            self.terms.append(term)

    def _affordable(self, query: Query, panel: Panel, allowance: Allowance) -> Query:
        """With its clip, and with states merged until a mean cell stands clear of the noise."""
        counts = np.bincount(panel.layout.persons[panel.layout.rows(query.rows)], minlength=1)
        counts = counts[counts > 0]
        clip = float(counts.mean() ** CLIP_POWER) if len(counts) else 1.0
        table = panel.table(query := replace(query, clip=clip))
        total = table.sum() * self._noisy_people / len(panel.layout.lengths)
        most = max(round(math.sqrt(total * math.sqrt(2 * allowance.rho) / clip / CELL_SDS)), 2)
        axes = query.parents[0][1], query.column
        own, states = axes[0] == axes[1], self._states
        margins = [table.sum(axis=1), table.sum(axis=0)]
        if own and query.column in states.varying:
            margins = [margins[0] + margins[1]] * 2
        groups = [
            grouped(margin, states.ordered(at), most if states.ordered(at) else 2 * most)
            for margin, at in zip(margins, axes, strict=True)
        ]
        cells: Ints = crossed(*groups)
        if own and query.column in states.varying:  # staying in a state differs from moving nearby
            np.fill_diagonal(cells, cells.max() + 1 + groups[0])
        return replace(query, cells=np.unique(cells, return_inverse=True)[1].reshape(cells.shape))

    def settle_turns(self) -> None:
        """Columns that seldom change are drawn first, as the others can better follow them."""
        staying = {
            term.query.column: np.trace(term.target)
            for term in self.terms
            if term.query.parents == (("before", term.query.column),)
        }
        self.turns.sort(key=lambda at: -staying[at])
        terms = mixture_terms(self._rows, self._states, self.turns)
        self.terms += [term for term in terms if term.query.parents]

    def calibrate(self, sweeps: int) -> None:
        self.terms = calibrated(self._anchors, self.terms, self.turns, sweeps, self._rng)

    def repeating(self, query: Query, parts: Mapping[Query, Allowance]) -> float:
        """The chance that a row which keeps a column's state keeps its very value."""
        self.measured.append(measured := self._private.measure(query, parts[query]))
        new, repeated = np.where(measured.counts > 2 * measured.sd, measured.counts, 0)
        return float(repeated / (new + repeated or 1))
