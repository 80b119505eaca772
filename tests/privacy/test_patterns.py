"""The choice of a pattern, on neighbouring tables."""

from itertools import product

import numpy as np
import pytest

from dpgen.privacy.ledger import Budget
from dpgen.privacy.table import PrivateTable
from dpgen.statistics.counting import CPU
from dpgen.statistics.patterns import Exclusion, Nesting, OnGrid, exceptions
from dpgen.tables.grids import Grid
from dpgen.tables.rules import Condition
from dpgen.tables.schema import load_schema
from dpgen.tables.table import Table
from tests.privacy.replay import Replay
from tests.support import curator, spends

SCHEMA = load_schema(
    {
        "columns": {
            "dose": {"type": "integer", "min": 0, "max": 6, "nullable": True},
            "town": {"type": "category", "values": list("abc"), "nullable": True},
            "land": {"type": "category", "values": list("xy")},
        }
    }
)
BLANK, IN_X = Condition.blank("dose", SCHEMA.columns), Condition("land", 2, ((0, 0),), False)
PATTERNS = [
    Exclusion(((BLANK, IN_X),)),
    Exclusion(((BLANK, IN_X), (BLANK.complement(), IN_X.complement()))),
    Exclusion(((BLANK, IN_X), (BLANK, IN_X))),
    OnGrid("dose", Grid(3, np.array([0])), np.array([1])),
    Nesting("town", "land"),
]
EVERY_ROW = np.array([*product([np.nan, *range(7)], [np.nan, 0, 1, 2], [0, 1])])


def counts(rows):
    return np.array([*exceptions(PATTERNS, [Table(SCHEMA, np.array(rows).reshape(-1, 3))])])


def test_the_exceptions_are_the_rows_that_break_a_pattern():
    rows = [[np.nan, 0, 0], [1, 0, 1], [2, 0, 1], [6, 1, 0], [4, np.nan, 0]]
    assert counts(rows).tolist() == [1, 3, 1, 2, 1]


@pytest.mark.parametrize("size", [0, 1, 5, 40])
def test_any_row_adds_one_exception_or_none(size):
    rows = np.random.default_rng(size).choice(EVERY_ROW, size)
    moves = np.array([counts([row, *rows]) - counts(rows) for row in EVERY_ROW])
    assert set(moves.ravel()) == {0, 1}


@pytest.mark.parametrize("wild", [0.0, 1e30, np.inf, np.nan])
def test_the_choice_stays_within_its_bound_whatever_its_leads(wild):
    leads, first = np.array([wild, 0, 0, 0, -wild, 0]), Replay()
    second = Replay(first)
    for replay, rows in ((first, EVERY_ROW[1:]), (second, EVERY_ROW)):
        with pytest.MonkeyPatch.context() as patch:
            replay.install(patch)
            choice = (
                PrivateTable(Table(SCHEMA, rows), curator()).handle(CPU).choice_of_pattern(PATTERNS)
            )
            choice.choose(leads, np.arange(6), Budget("structure", 1))
    assert second.moves == [pytest.approx(1)]


def test_each_choice_is_charged():
    gate = curator()
    choice = PrivateTable(Table(SCHEMA, EVERY_ROW), gate).handle(CPU).choice_of_pattern(PATTERNS)
    for _ in range(3):
        assert choice.choose(np.zeros(6), np.array([1, 5]), Budget("structure", 2)) == 5
    ((spend),) = spends(gate)
    assert (spend["count"], spend["epsilon"] ** 2 / 8) == (3, pytest.approx(2))
