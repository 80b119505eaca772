"""Which attacks a method gets, and the bound that they give together."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from dpgen._progress import Progress, Report, Watcher
from dpgen._version import VERSION
from dpgen.evaluation.audit._black_box import black_box_scores
from dpgen.evaluation.audit._bounds import Finding, finding
from dpgen.evaluation.audit._curves import AnyCurve, GaussianCurve
from dpgen.evaluation.audit._white_box import white_box_scores
from dpgen.release._config import Config
from dpgen.release._methods import METHODS

FORMAT_VERSION = 1
RISK = 0.05
TRIALS = 2000  # whole runs; half as many where the white-box attack needs time too
WHITE_BOX_TRIALS_A_RUN = 100
# These only add Gaussian noise to counts. A selection, or Laplace noise, has another curve.
ALL_GAUSSIAN = ("independent", "hdmm")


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


def uses_dp_sgd(method: str) -> bool:
    with_gan = [name for name, stages in METHODS.items() if "gan" in stages.shares]
    return method in with_gan and method != "pategan"


def run_attacks(config: Config, trials: int | None, watch: Watcher) -> Audit:
    """Two attacks share the risk, so that the larger bound keeps the confidence."""

    def reporting(attack: str) -> Report:
        return lambda done, total, /, **_: watch(Progress(attack, done, total))

    assert config.epsilon is not None
    epsilon, delta = config.epsilon, 0.0 if config.method == "laplace" else config.delta
    attacks = 2 if uses_dp_sgd(config.method) else 1
    pairs, risk = (trials or TRIALS // attacks) // 2, RISK / attacks

    curve = GaussianCurve() if config.method in ALL_GAUSSIAN else AnyCurve()
    scores = black_box_scores(config, pairs, reporting("black-box"))
    findings = {"black-box": finding(scores, curve, delta, risk)}
    if uses_dp_sgd(config.method):
        pairs *= WHITE_BOX_TRIALS_A_RUN
        scores = white_box_scores(epsilon, delta, pairs, reporting("white-box"))
        findings["white-box"] = finding(scores, GaussianCurve(), delta, risk)
    return Audit(config.method, epsilon, delta, findings)
