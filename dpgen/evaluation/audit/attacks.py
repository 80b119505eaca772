"""The membership attacks on a method, and the bound that they give together.

The black-box attack is on a whole run. It knows every other row, and reads only the run folder.
"""

import logging
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, TypeAlias

import numpy as np

from dpgen.common.progress import Progress, Report, Watcher
from dpgen.evaluation.audit import units
from dpgen.evaluation.audit.bounds import AnyCurve, Finding, GaussianCurve, Scores, finding
from dpgen.evaluation.audit.white_box import attacks_on, white_box_scores
from dpgen.evaluation.folders import check_run
from dpgen.privacy.laplace import noise_scale
from dpgen.privacy.ledger import Ledger
from dpgen.release.config import Config, load_config
from dpgen.release.request import Request
from dpgen.release.stored import SYNTHETIC, StoredRun, read_run
from dpgen.release.training import run_training
from dpgen.statistics.marginal import CodedRows
from dpgen.tables.linked import Linked
from dpgen.tables.linked_write import to_frames
from dpgen.tables.public_sample import PublicSample
from dpgen.tables.read import read_unclamped
from dpgen.tables.schema import Schema, load_schema
from dpgen.tables.source import Dialect
from dpgen.tables.table import Table
from dpgen.version import VERSION

Canary: TypeAlias = Literal["row", "person", "unit"]  # in one table, a history, or linked tables

FORMAT_VERSION = 1
RISK = 0.05
TRIALS = 2000  # whole runs; half as many where the white-box attack needs time too

ROWS = 30
CATEGORY = {"type": "category", "values": list("abcdefgh")}
SCHEMA = {"columns": {"u": CATEGORY, "v": CATEGORY, "x": {"type": "integer", "min": 0, "max": 2}}}
LAPLACE_SCHEMA = {"columns": {"x": {"type": "float", "min": 0, "max": 1}}}

# Every stage keeps its fraction of the budget, and spends it in a few large steps.
SHORT_RUN = {
    "seed": 0,
    "device": "cpu",
    "gan": {
        "steps": 3,
        "matching_steps": 1,
        "checkpoints": 2,
        "batch_size": 16,
        "generator_width": 4,
        "teachers": 4,
    },
    "boosting": {"pool_rows": 1000, "rounds": 2},
    "marginals": {"rounds": 2},
    "queries": {"rounds": 3, "draws": 2},
}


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


def run_attacks(
    config: Config, trials: int | None, watch: Watcher, canary: Canary = "row"
) -> Audit:
    """The attacks split the risk, so that the largest bound keeps the confidence."""

    def reporting(attack: str) -> Report:
        return lambda done, total, /, **_: watch(Progress(attack, done, total))

    assert config.epsilon is not None
    method = config.synthesizer()
    epsilon, delta = config.epsilon, 0.0 if method.perturbs_rows else config.delta
    white_box = attacks_on(method)
    pairs = (trials or (TRIALS // 2 if white_box else TRIALS)) // 2
    risk = RISK / (1 + len(white_box))

    curve = GaussianCurve() if method.only_gaussian else AnyCurve()
    scores = black_box_scores(config, pairs, reporting("black-box"), canary)
    findings = {"black-box": finding(scores, curve, delta, risk)}
    for attack in white_box:
        own = pairs * attack.trials_a_run, reporting(attack.name)
        scores = white_box_scores(epsilon, delta, *own, attack)
        findings[attack.name] = finding(scores, GaussianCurve(), delta, risk)
    return Audit(config.method, epsilon, delta, findings)


def short_config(options: Mapping[str, Any], canary: Canary = "row") -> Config:
    """The config of each trial, or the error that a trial would raise."""
    config = load_config(SHORT_RUN, options)
    schema = _given(_neighbours(config, canary)[0])[1]
    check_run(schema, config, _public(config))
    if config.synthesizer().perturbs_rows:
        noise_scale(schema, config.epsilon or 0)
    else:
        Ledger(config.epsilon or 0, config.delta)
    return config


def _neighbours(config: Config, canary: Canary) -> Sequence[Table] | Sequence[Linked]:
    return _neighbouring_rows(config) if canary == "row" else units.neighbours(canary == "unit")


def _given(private: Table | Linked) -> tuple[Any, Schema]:
    """As a keeper would give them to a run, with their schema."""
    if isinstance(private, Table):
        return private.to_frame(), private.schema
    if private.schema.is_linked:
        return to_frames(private), private.schema
    return _given(private.as_history(load_schema(units.HISTORY)))


def _neighbouring_rows(config: Config) -> tuple[Table, Table]:
    """The canary is alone in each of its cells, and at the far end of the numbers' range."""
    if config.synthesizer().perturbs_rows:
        schema = load_schema(LAPLACE_SCHEMA)
        return Table(schema, np.zeros((1, 1))), Table(schema, np.ones((1, 1)))
    common = Table(load_schema(SCHEMA), np.zeros((ROWS, 3)))
    return common, common.joined(Table(common.schema, np.array([[7.0, 7, 2]])))


def _public(config: Config) -> Table | None:
    """Both kinds of row, so that a mixture of them can show the canary."""
    needed = config.synthesizer().public_rows == "required"
    return _neighbouring_rows(config)[1].take(slice(-2, None)) if needed else None


def black_box_scores(config: Config, pairs: int, report: Report, canary: Canary = "row") -> Scores:
    tables, public = _neighbours(config, canary), _public(config)
    scores = []
    with _without_advice():
        for pair in range(pairs):
            scores.append([_trial(table, public, config, tables) for table in tables])
            report(pair + 1, pairs)
    return Scores(*np.array(scores).swapaxes(0, 1))


def _trial(
    table: Table | Linked, public: Table | None, config: Config, tables: Sequence[Any]
) -> list[float]:
    with tempfile.TemporaryDirectory() as folder:
        given = *_given(table), Dialect(), config, Path(folder), PublicSample.of(public)
        unwatched = nullcontext(lambda progress: None)
        run_training(Request(*given, resumable=False), lambda _: unwatched)
        statistics = units.statistics if isinstance(table, Linked) else _statistics
        return statistics(read_run(Path(folder)), tables)


def _statistics(run: StoredRun, tables: Sequence[Table]) -> list[float]:
    """Each tends to be higher with the canary."""
    rows = read_unclamped(run.path / SYNTHETIC, run.schema, Dialect()).values
    like_canary = rows == tables[1].values[-1]
    from_rows = [rows[:, -1].max(), like_canary.mean(), like_canary.all(axis=1).mean()]
    if run.mixture is None:
        return from_rows
    coded = [CodedRows(run.mixture.encoded(table)) for table in tables]
    codes, weights = run.mixture.codes, run.mixture.weights
    mass = weights @ (codes == coded[1].codes[-1]).mean(axis=1) / weights.sum()
    return [_log_likelihood_ratio(run, coded), mass, run.noisy_rows, *from_rows]


def _log_likelihood_ratio(run: StoredRun, coded: Sequence[CodedRows]) -> float:
    """Of the stored noisy marginals. Where cells' noise is independent, no test does better."""
    ratio = 0.0
    for measured in run.marginals:
        without, within = (rows.counts(measured.statistic) for rows in coded)
        errors = measured.sums - (without + within) / 2
        ratio += float((within - without) @ errors) / measured.sd**2
    return ratio


@contextmanager
def _without_advice() -> Iterator[None]:
    """Each run would warn that its table is too small."""
    logger = logging.getLogger("dpgen")
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        yield
    finally:
        logger.setLevel(level)
