"""Whole runs on neighbouring tables, with each mechanism's output frozen to the first run's.

All else must then be identical, and each mechanism's input may move by its sensitivity at most.
"""

import numpy as np
import pandas as pd
import pytest
import torch

from dpgen.gan._networks import Architecture, new_pair
from dpgen.privacy._curator import Curator
from dpgen.privacy._ledger import Allowance, Ledger
from dpgen.privacy._queries import dependence
from dpgen.release import _training
from dpgen.release._methods import METHODS
from dpgen.tables._marginal import Axis, Marginal
from tests.support import QUICK, handle, patients


class Replay(Curator):
    """Records each true input beside its bound. Given an earlier record, repeats its outputs."""

    def __init__(self, ledger, earlier=None):
        super().__init__(ledger, 0)
        self.record, self.earlier = [], earlier

    def _frozen(self, kind, true_input, bound, output):
        if self.earlier:
            output = self.earlier.record[len(self.record)][-1]
        self.record.append((kind, true_input, bound, output))
        return output

    def counts(self, counts, allowance, about=""):
        return self._frozen("counts", counts, 1, super().counts(counts, allowance))

    def links(self, counts, allowance, about):
        return self._frozen("counts", counts, 1, super().links(counts, allowance, about))

    def choose(self, scores, spread, allowance):
        return self._frozen("scores", scores, spread, super().choose(scores, spread, allowance))

    def draw(self, scores, spread, each, times):
        return self._frozen("scores", scores, spread, super().draw(scores, spread, each, times))

    def votes(self, votes, allowance):
        return self._frozen("votes", votes, 1, super().votes(votes, allowance))

    def sampled_sum(self, clipped_sum, rows, clip, mechanism, stage):
        output = super().sampled_sum(clipped_sum, rows, clip, mechanism, stage)
        return self._frozen("sum", clipped_sum(np.arange(rows)).numpy(), clip, output)

    def moves(self):
        """For each mechanism, how far its input moved from the earlier run's, over its bound."""
        sizes = {"counts": lambda d: np.abs(d).sum(), "scores": np.ptp, "sum": np.linalg.norm}
        sizes["votes"] = lambda d: np.abs(d).max()
        return [
            sizes[kind](now - before) / bound
            for (kind, now, bound, _), (_, before, *_) in zip(
                self.record, self.earlier.record, strict=True
            )
        ]


def files(run):
    paths = (path for path in run.path.rglob("*") if path.is_file())
    return {path.relative_to(run.path): path.read_bytes() for path in paths}


VARIANTS = [
    *((method, {}) for method in METHODS),
    ("dpgan", {"conditional": True}),
    ("dpgan", {"clipping": "opacus"}),
    ("pgb-drs", {"training": "pate", "teachers": 30}),
]


@pytest.mark.parametrize(("method", "gan"), VARIANTS, ids=str)
def test_one_odd_row_shows_only_through_the_mechanisms(method, gan, train, monkeypatch):
    gates = []

    def replay(ledger, *_secrets):
        gates.append(Replay(ledger, *gates))
        return gates[-1]

    monkeypatch.setattr(_training, "Curator", replay)
    table = patients(80)
    odd = pd.DataFrame([{"age": 900, "smokes": "yes", "packs": np.nan, "ward": "NA", "ill": "no"}])
    options = {"method": method, "epsilon": 5, "config": QUICK | {"gan": QUICK["gan"] | gan}}
    first, second = train(table, **options), train(pd.concat([table, odd]), **options)

    assert files(first) == files(second)
    assert 0.999 < max(gates[1].moves()) < 1.001


def replayed(action, sizes):
    first = Replay(Ledger(100, 1e-5))
    second = Replay(Ledger(100, 1e-5), first)
    action(handle([[0, 0], [1, 1]], sizes, first))
    action(handle([[0, 0], [1, 1], [1, 0]], sizes, second))
    (move,) = second.moves()
    return move


@pytest.mark.parametrize("wild", [0.0, -5.0, 1e30, np.inf, np.nan])
def test_selecting_a_marginal_stays_within_its_bound_whatever_it_is_given(wild):
    marginals = [Marginal((Axis.whole(column, 2),)) for column in (0, 1, 0)]
    estimates = [np.array([0.0, 0.0]), np.array([9.0, 9.0]), np.array([wild, wild])]

    def select(private):
        discounts, weights = np.array([0, 0, wild]), np.array([50, 50, wild])
        private.select_marginal(marginals, estimates, discounts, weights, Allowance("s", 1))

    assert replayed(select, (2, 2)) == pytest.approx(1)


@pytest.mark.parametrize("scale", [1.0, 1e30, np.nan])
def test_choosing_a_discriminator_stays_within_its_bound_whatever_its_weights(scale):
    rng, even = np.random.default_rng(0), [np.full(2, 0.5)] * 2
    networks = [new_pair(Architecture((2, 2), 2, 2, 4), even, rng)[1] for _ in range(8)]
    with torch.no_grad():
        for weights in torch.nn.ModuleList(networks[1:]).parameters():
            weights *= scale

    def choose(private):
        private.choice_among(networks).choose(np.zeros(8), Allowance("s", 1))

    assert 0 < replayed(choose, (2, 2)) <= 1


@pytest.mark.parametrize("wild", [0.0, 1e30, np.nan])
@pytest.mark.parametrize("parity", [False, True])
def test_drawing_a_query_stays_within_its_bound_whatever_it_is_given(wild, parity):
    marginal = Marginal((Axis.whole(0, 2), Axis.whole(1, 2)), parity)

    def draw(private):
        estimates = np.full(2 * marginal.size, wild)
        private.choice_of_query([marginal]).draw(estimates, Allowance("s", 1), times=3)

    assert replayed(draw, (2, 2)) == pytest.approx(1)


def test_one_row_moves_the_privbayes_score_by_two_at_most():
    rng, moves = np.random.default_rng(0), []
    for _ in range(3000):
        counts = rng.integers(2, size=(3, 3)) * rng.integers(rng.choice([1, 3, 200]), size=(3, 3))
        added = (np.arange(9) == rng.integers(9)).reshape(3, 3)
        moves.append(abs(dependence(counts + added) - dependence(counts)))
    assert 1.9 < max(moves) <= 2
