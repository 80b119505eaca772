"""Which attacks a method gets, the white-box attack, and the bound that they give together.

The white-box attack on DP-SGD (Nasr et al. 2023) sets the weights, and reads each noisy gradient.
A trial is a short training that has the whole budget. The canary's gradient is far over the clip,
and lies almost all on weights that no other row and no fake touches.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from dpgen.common.progress import Progress, Report, Watcher
from dpgen.common.types import Ints
from dpgen.evaluation.audit.black_box import black_box_scores
from dpgen.evaluation.audit.bounds import AnyCurve, Finding, GaussianCurve, Scores, finding
from dpgen.marginals.one_hot import one_hot
from dpgen.privacy.curator import Curator
from dpgen.privacy.default_discriminator import Discriminator
from dpgen.privacy.handle import PrivateCodes
from dpgen.privacy.ledger import Allowance, Ledger
from dpgen.release.config import Config
from dpgen.tables.coding import CODE
from dpgen.version import VERSION

FORMAT_VERSION = 1
RISK = 0.05
TRIALS = 2000  # whole runs; half as many where the white-box attack needs time too
WHITE_BOX_TRIALS_A_RUN = 100


@dataclass(frozen=True)
class Audit:
    method: str
    epsilon: float
    delta: float
    findings: Mapping[str, Finding]

    def entries(self) -> dict[str, Any]:
        """The content of audit.json."""
        bound = max(found.lower_bound for found in self.findings.values())
        attacks = {
            name: {key: value for key, value in vars(found).items() if key != "rates"}
            | {"curve": found.curve.name}
            for name, found in self.findings.items()
        }
        return {
            "format_version": FORMAT_VERSION,
            "dpgen_version": VERSION,
            "method": self.method,
            "claimed_epsilon": self.epsilon,
            "delta": self.delta,
            "lower_bound": bound,
            "confidence": 1 - RISK,
            "passed": bound <= self.epsilon,
            "attacks": attacks,
        }


def run_attacks(config: Config, trials: int | None, watch: Watcher) -> Audit:
    """Two attacks split the risk, so that the larger bound keeps the confidence."""

    def reporting(attack: str) -> Report:
        return lambda done, total, /, **_: watch(Progress(attack, done, total))

    assert config.epsilon is not None
    method = config.synthesizer()
    epsilon, delta = config.epsilon, 0.0 if method.perturbs_rows else config.delta
    attacks = 2 if method.uses_dp_sgd else 1
    pairs, risk = (trials or TRIALS // attacks) // 2, RISK / attacks

    curve = GaussianCurve() if method.only_gaussian else AnyCurve()
    scores = black_box_scores(config, pairs, reporting("black-box"))
    findings = {"black-box": finding(scores, curve, delta, risk)}
    if method.uses_dp_sgd:
        pairs *= WHITE_BOX_TRIALS_A_RUN
        scores = white_box_scores(epsilon, delta, pairs, reporting("white-box"))
        findings["white-box"] = finding(scores, GaussianCurve(), delta, risk)
    return Audit(config.method, epsilon, delta, findings)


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
        network = Discriminator(sizes, (), 1)
    network.hidden.weight.zero_()
    network.hidden.bias.fill_(1)
    network.output.weight.fill_(OUTPUT_WEIGHT)
    network.output.bias.fill_(-2 * OUTPUT_WEIGHT)
    return network
