"""The attack on DP-SGD (Nasr et al. 2023): it sets the weights, and reads each noisy gradient.

A trial is a short training that has the whole budget. The canary's gradient is far over the clip,
and lies almost all on weights that no other row and no fake touches.
"""

import numpy as np
import torch

from dpgen._progress import Report
from dpgen._types import Ints
from dpgen.evaluation.audit._bounds import Scores
from dpgen.gan._networks import Architecture, Discriminator
from dpgen.privacy._curator import Curator
from dpgen.privacy._handle import PrivateCodes
from dpgen.privacy._ledger import Allowance, Ledger
from dpgen.tables._coding import CODE
from dpgen.tables._one_hot import one_hot

# More steps split the same evidence more finely, and each takes time.
STEPS = 3
ROWS, BATCH_SIZE = 8, 5
COLUMNS = 32  # the biases, which all rows share, take one part in COLUMNS + 1 of a squared norm
OUTPUT_WEIGHT = 100.0


def white_box_scores(epsilon: float, delta: float, pairs: int, report: Report) -> Scores:
    common, canary = np.zeros((ROWS, COLUMNS), CODE), np.ones((1, COLUMNS), CODE)
    trainings = [_Training(rows, epsilon, delta) for rows in (common, np.r_[common, canary])]
    scores = np.empty((2, pairs, 1))
    for pair in range(pairs):
        scores[:, pair, 0] = [training.score() for training in trainings]
        report(pair + 1, pairs)
    return Scores(*scores)


class _Training:
    def __init__(self, rows: Ints, epsilon: float, delta: float) -> None:
        sizes = (2,) * COLUMNS
        self._curator = Curator(Ledger(epsilon, delta))
        private = PrivateCodes(rows, sizes, self._curator)
        allowance = Allowance("gan", self._curator.ledger.rho)
        self._plan = private.plan_steps(allowance, STEPS, BATCH_SIZE, ROWS)
        self._discriminator = _rigged_discriminator(sizes)
        self._gradient = private.gradient_of(self._discriminator, self._plan)
        self._fakes = one_hot(rows[:BATCH_SIZE], sizes, torch.device("cpu"))

    def score(self) -> float:
        """How far the steps of one more training go the canary's way."""
        spent = self._curator.ledger
        self._curator.ledger = Ledger(spent.epsilon, spent.delta)
        total = 0.0
        for _ in range(self._plan.steps):
            self._gradient.backward(self._fakes)
            gradient = self._discriminator.hidden.weight.grad
            assert gradient is not None
            total -= gradient[0, 1::2].sum().item()
        return total


@torch.no_grad()
def _rigged_discriminator(sizes: tuple[int, ...]) -> Discriminator:
    """One unit, which takes every row for a fake, so that a real row's loss is steep."""
    with torch.random.fork_rng(devices=[]):
        network = Discriminator(Architecture(sizes, 1, 1, 1))
    network.hidden.weight.zero_()
    network.hidden.bias.fill_(1)
    network.output.weight.fill_(OUTPUT_WEIGHT)
    network.output.bias.fill_(-2 * OUTPUT_WEIGHT)
    return network
