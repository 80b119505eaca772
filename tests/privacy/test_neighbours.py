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
from dpgen.release import _training
from dpgen.release._methods import METHODS
from dpgen.tables._marginal import Axis, Marginal
from tests.support import handle, patients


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

    def counts(self, counts, allowance):
        return self._frozen("counts", counts, 1, super().counts(counts, allowance))

    def choose(self, scores, spread, allowance):
        return self._frozen("scores", scores, spread, super().choose(scores, spread, allowance))

    def sampled_sum(self, clipped_sum, rows, clip, mechanism, stage):
        output = super().sampled_sum(clipped_sum, rows, clip, mechanism, stage)
        return self._frozen("sum", clipped_sum(np.arange(rows)).numpy(), clip, output)

    def moves(self):
        """For each mechanism, how far its input moved from the earlier run's, over its bound."""
        sizes = {"counts": lambda d: np.abs(d).sum(), "scores": np.ptp, "sum": np.linalg.norm}
        return [
            sizes[kind](now - before) / bound
            for (kind, now, bound, _), (_, before, *_) in zip(
                self.record, self.earlier.record, strict=True
            )
        ]


def files(run):
    paths = (path for path in run.path.rglob("*") if path.is_file())
    return {path.relative_to(run.path): path.read_bytes() for path in paths}


@pytest.mark.parametrize("method", METHODS)
def test_one_odd_row_shows_only_through_the_mechanisms(method, train, monkeypatch):
    gates = []

    def replay(ledger, _seed):
        gates.append(Replay(ledger, *gates))
        return gates[-1]

    monkeypatch.setattr(_training, "Curator", replay)
    table = patients(80)
    odd = pd.DataFrame([{"age": 900, "smokes": "yes", "packs": np.nan, "ward": "NA", "ill": "no"}])
    first = train(table, method=method, epsilon=5)
    second = train(pd.concat([table, odd]), method=method, epsilon=5)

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
