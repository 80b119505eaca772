"""Every kind of statistic, as real runs plan it: on neighbouring tables, as an operator, stored."""

from dataclasses import dataclass, fields, replace
from functools import cache

import numpy as np
import pandas as pd
import pytest
import safetensors.numpy
import torch
from scipy import sparse

import dpgen
from dpgen.common import storing
from dpgen.common.storing import from_arrays, to_arrays
from dpgen.privacy.handle import PrivateUnits
from dpgen.privacy.ledger import Budget
from dpgen.release import stored as _every_kind  # noqa: F401
from dpgen.statistics.closeness import Closeness
from dpgen.statistics.contrast import Contrast
from dpgen.statistics.contribution import contribution
from dpgen.statistics.counting import CPU
from dpgen.statistics.group_totals import GroupTotals
from dpgen.statistics.histogram import Ranges, Spellings
from dpgen.statistics.linear_bins import LinearBins
from dpgen.statistics.link_patterns import Breakers, Last, Once
from dpgen.statistics.marginal import Axis, Marginal
from dpgen.statistics.patterns import Exceptions, Exclusion, OnGrid
from dpgen.statistics.statistic import Statistic, clipped
from dpgen.statistics.tabulated import Tabulated
from dpgen.statistics.tally import FormerCounts
from dpgen.statistics.units import Units
from dpgen.statistics.zones import Zones
from dpgen.tables.grids import Grid
from dpgen.tables.linked import Linked
from dpgen.tables.read import read_private
from dpgen.tables.rules import Condition
from dpgen.tables.source import Dialect
from tests.panels import PANEL, panel
from tests.privacy.replay import Replay
from tests.privacy.replayed_runs import small_links
from tests.support import QUICK, SCHEMA, curator, handle, patients, spends

# Spellings are found and counted by `common_values`, which the replay check covers.
# FormerCounts are only ever loaded. GroupTotals are no plain sum, and have tests of their own.
UNMEASURED = Spellings, FormerCounts, GroupTotals
KINDS = [k for k in storing._KINDS.values() if issubclass(k, Statistic) and k not in UNMEASURED]
WARD = Marginal((Axis.whole(3, 4),))
SMOKER, NO_PACKS = Condition("smokes", 1, ((1, 1),), False), Condition("packs", 2, (), True)
BY_HAND = [
    Closeness.of(np.array([[0, 2], [0, 0]])),
    Exceptions(
        (
            Exclusion(((SMOKER, NO_PACKS.complement()), (SMOKER, NO_PACKS))),
            OnGrid("age", Grid(20, np.arange(1)), np.array([1])),
            OnGrid("packs", Grid(30, np.arange(1)), np.array([1]), Grid(10, np.arange(1))),
        )
    ),
    LinearBins(2, np.array([0, 5, 12, 50])),
    Ranges(2, np.array([0, 0.5, 2, 5])),
    Tabulated(WARD, np.array([[0.1, 0], [1, -1], [3, 4], [1e30, 5]]), 2.0),
    Contrast((WARD, WARD), (np.array([0.1, -3, 0, 1e30]), np.arange(4.0)), 2.0, (0, 1)),
    Zones(
        np.array([[2, 0]]),
        (np.array([40.0, 70]), np.zeros(1), np.ones(1), np.arange(3.0), np.zeros(1)),
        np.array([[0, 2]]),
        (np.array([[1, 2, 4], [4, 4, 3], [2, 1, 3], [4, 4, 4]]),),
        np.array([0, 1, 1, 2]),
        np.arange(3.0),
    ),
]
ILL = (Condition("ill", 4, ((1, 1),), False),)
ILL_ONCE_AND_LAST = Breakers("rows", (Once("rows", ILL), Last("rows", ILL)))
ODD_PATIENTS = [[110, "yes", 5, "NA", "no"], [0, "no", None, "007", "yes"]]
ODD_PEOPLE = [
    [[-1, 2007, 70, "m", 100, "yes"]],
    [[-1, 2000 + at, 20 + at, "f", 100 * (at % 2), ("no", "yes")[at % 2]] for at in range(8)],
    [[-1, year, 70, "m", None, "no"] for year in (2000, 2001, 2007)],
]


@dataclass(eq=False)
class Case:
    """A run's statistics, and frames of usual and of odd units."""

    run: object
    statistics: list
    usual: pd.DataFrame
    odd: list

    def units(self, *frames):
        table, persons = read_private(pd.concat(frames), self.run.schema, Dialect())
        units = Units(table)
        if persons is not None:
            # A row's draw must not depend on which other people there are.
            draws = np.sin(np.nan_to_num(table.values).sum(axis=1)) % 1
            people = Linked.of_history(replace(table, persons=persons), draws)
            units = Units.of_linked(contribution(people))
        mixture = self.run.mixture
        return replace(units, modelling=mixture.modelling, coding=mixture.coding)


@pytest.fixture(scope="module")
def examples(tmp_path_factory):
    """Gives the first, the last and the largest statistic of a kind in each run."""
    options = {"epsilon": 20, "seed": 0, "insecure_noise_seed": 0, "progress": False}
    cases = []
    for make, schema, odd, more, formula in [
        (patients, SCHEMA, [[row] for row in ODD_PATIENTS], BY_HAND, "Surv(age, ill) ~ ward"),
        (panel, PANEL, ODD_PEOPLE, [ILL_ONCE_AND_LAST], "ill ~ age + sex"),
    ]:
        config, out = QUICK | {"analyses": [{"formula": formula}]}, tmp_path_factory.mktemp("run")
        with small_links():
            run = dpgen.train(make(500), schema, config=config, out=out / "run", **options)._stored
        usual, statistics = make(60, seed=1), [each.statistic for each in run.measurements]
        frames = [pd.DataFrame(rows, columns=usual.columns, dtype=object) for rows in odd]
        cases.append(Case(run, statistics + more, usual.astype(object), frames))

    @cache
    def of(kind):
        found = []
        for case in cases:
            if own := [each for each in case.statistics if type(each) is kind]:
                chosen = own[0], own[-1], max(own, key=lambda each: each.size)
                found += [(each, case) for each in dict.fromkeys(chosen)]
        assert found, f"no run measures a {kind.__name__}: add one to BY_HAND"
        return found

    return of


def vectors(statistic, units):
    chunks = [c.toarray() if sparse.issparse(c) else c for c in statistic.unclipped(units)]
    unclipped = np.concatenate(chunks, dtype=float)
    assert unclipped.shape == (len(units), statistic.size)
    return clipped(unclipped, statistic.clip)


def with_clip(statistic, clip):
    has_one = "clip" in {field.name for field in fields(statistic)}
    return replace(statistic, clip=clip) if has_one else statistic


def noised_input(statistic, units):
    """What gets the noise, in the sensitivities that are charged."""
    with pytest.MonkeyPatch.context() as patch:
        (replay := Replay()).install(patch)
        PrivateUnits(units, curator()).measure(statistic, Budget("stage", 1))
    (use,) = replay.uses
    return use.true_input / use.sensitivity


@pytest.mark.parametrize("kind", KINDS, ids=lambda kind: kind.__name__)
def test_one_more_unit_adds_its_own_clipped_vector_and_nothing_else(examples, kind):
    moves = []
    for planned, case in examples(kind):
        for statistic in planned, with_clip(planned, 0.01):
            before = noised_input(statistic, case.units(case.usual))
            for odd in case.odd:
                change = noised_input(statistic, case.units(odd, case.usual)) - before
                (alone,) = vectors(statistic, case.units(odd)) / statistic.clip
                np.testing.assert_allclose(change, alone, atol=1e-4)
                moves.append(np.linalg.norm(change))
    assert 0.999 < max(moves) <= 1 + 1e-9 or (kind.__name__ == "Ranking" and 0.7 < max(moves) <= 1)


@pytest.mark.parametrize("kind", KINDS, ids=lambda kind: kind.__name__)
def test_the_operator_is_the_matrix_of_clipped_vectors(examples, kind):
    rng = np.random.default_rng(0)
    for planned, case in examples(kind):
        units = case.units(*case.odd[-1:], case.usual)
        for statistic in planned, with_clip(planned, planned.clip / 3):
            matrix, operator = vectors(statistic, units), statistic.operator(units, CPU)
            weights, theta = rng.dirichlet(np.ones(len(units))), rng.normal(size=statistic.size)
            found = (
                operator.totals(torch.tensor(weights)),
                *operator.moments(torch.tensor(weights)),
                operator.scores(torch.tensor(theta)),
            )
            expected = weights @ matrix, weights @ matrix, weights @ matrix**2, matrix @ theta
            assert operator.size == statistic.size
            for ours, right in zip(found, expected, strict=True):
                assert ours.dtype == torch.float64
                np.testing.assert_allclose(ours, right, atol=1e-4 * np.abs(right).max())


@pytest.mark.parametrize("kind", KINDS, ids=lambda kind: kind.__name__)
def test_a_measurement_comes_back_from_a_file_and_means_the_same(examples, kind):
    for statistic, case in examples(kind):
        units = case.units(case.usual)
        measured = PrivateUnits(units, curator()).measure(statistic, Budget("stage", 0.5))
        back = from_arrays(safetensors.numpy.load(safetensors.numpy.save(to_arrays(measured))))
        assert (type(back.statistic), back.statistic.role) == (kind, statistic.role)
        assert (back.sd, back.stage) == (pytest.approx(statistic.clip, rel=1e-3), "stage")
        np.testing.assert_array_equal(back.sums, measured.sums)
        np.testing.assert_array_equal(vectors(back.statistic, units), vectors(statistic, units))


def test_storing_keeps_odd_numbers_and_layouts_and_refuses_anything_else():
    by_column = np.asfortranarray(np.arange(6).reshape(2, 3))
    values = (None, "é", True, np.int64(2), -np.inf, [0.1, ()])
    arrays = safetensors.numpy.load(safetensors.numpy.save(to_arrays([by_column, values])))
    array, back = from_arrays(arrays)
    assert array.tolist() == by_column.tolist()
    assert back == (None, "é", True, 2, -np.inf, (0.1, ()))
    for other in {"kind": "Axis"}, print, Case(None, [], None, []):
        with pytest.raises(TypeError, match="cannot be stored"):
            to_arrays(other)


def read_rows(self, units):
    pytest.fail("the user's code met the real rows")


class Own(Statistic):
    clip, size, unclipped = 1.0, 1, read_rows


AXES = (Axis.whole(0, 2),)
# It has the very name of a built-in class.
OWN_MARGINAL = type("Marginal", (Marginal,), {"cells": read_rows})(AXES)


@pytest.mark.parametrize(
    ("method", "own"),
    [
        ("measure", Own()),
        ("measure", OWN_MARGINAL),
        ("measure", Tabulated(OWN_MARGINAL, np.ones((2, 1)), 1.0)),
        ("measure_interactions", OWN_MARGINAL),
        ("select_family", [OWN_MARGINAL]),
    ],
)
def test_a_users_own_statistic_is_refused_and_not_charged(method, own):
    gate = curator()
    with pytest.raises(dpgen.InputError, match="your own code"):
        getattr(handle([[0]], (2,), gate), method)(own, Budget("stage", 1))
    assert spends(gate) == []


def test_a_contrast_with_an_entry_that_is_no_number_is_refused_whatever_the_rows():
    contrast = Contrast((Marginal((Axis.whole(0, 2),)),), (np.array([0.0, None]),), 1.0, (0, 1))
    for rows in [0], [0, 1]:
        with pytest.raises(dpgen.InputError, match="does not fit"):
            handle(rows, [2]).measure(contrast, Budget("stage", 1))


def test_a_table_of_vectors_with_an_entry_that_is_no_number_is_refused_whatever_the_rows():
    table = Tabulated(Marginal((Axis.whole(0, 2),)), np.array([[0.0], [None]]), 1.0)
    for rows in [0], [0, 1]:
        with pytest.raises(dpgen.InputError, match="does not fit"):
            handle(rows, [2]).measure(table, Budget("stage", 1))
