"""What a run does for regressions: second moments for any model, and scores for declared ones.

Both are measured after the method has ended, against its synthetic rows, and then tilt them.
"""

import logging
import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace

import numpy as np

from dpgen.common.errors import InputError, OptionError, quote
from dpgen.estimation.mixture import MOST_BALANCED_ROWS, Mixture
from dpgen.estimation.tilting import Aim, swapped_to_aims, tilted_to_aims, tilted_to_moments
from dpgen.inference.intervals import Estimates, Measured
from dpgen.marginals.signal import signal
from dpgen.privacy.ledger import Allowance
from dpgen.privacy.table import PrivateTable
from dpgen.regression.fitting import regress
from dpgen.regression.model import Model
from dpgen.regression.statistics import ModelScore, NoisySum, Products, Statistic
from dpgen.release.config import Config
from dpgen.release.measurements import Answers
from dpgen.synthesizers.interface import RunBudget
from dpgen.tables.columns import Category
from dpgen.tables.schema import Schema
from dpgen.tables.table import Table

log = logging.getLogger(__name__)

MOMENTS, ANALYSES = "moments", "analyses"
# Beside the method's own fractions, which sum to about 1.
DECLARED_FRACTION, TARGET_FRACTION = 1.0, 0.04
LEAST_PART = 0.25  # of a stage's fraction, however little it needs
LONG_TAILS = 3  # a score needs about so many times the budget of a statistic of variance 1
DECLARED_NOISE = 0.1  # the variance that a declared analysis aims at, over its sampling variance
NOISIEST_MOMENT = 0.1  # the sd on a correlation, above which the moments are left out
MOST_FEATURES, MOST_COLUMNS = 32, 48
USUAL_ERROR = 0.03  # of an unmeasured synthetic mean, in sds; it only sets the moments' clip
PROBES, PROBES_PART = 24, 0.08
STEPS = (0.15, 0.25, 0.6)  # of an analysis's budget; the rows are tilted between them
MOST_DECLARED_TERMS, MOST_TARGET_TERMS = 200, 40
REFERENCE_ROWS = (30_000, 100_000)
SPARE_ROWS = 20_000


def declared_models(config: Config, schema: Schema) -> list[Model]:
    """The config's analyses. Raises an OptionError that names the one at fault."""
    models: list[Model] = []
    for number, analysis in enumerate(config.analyses or (), start=1):
        try:
            model = Model.parse(analysis.formula, analysis.family, schema)
            for name in sorted(model.columns):
                if "values" in schema.undeclared.get(name, ()):
                    raise InputError(f"the schema must list the values of {quote(name)}.")
            if len(model.terms) > MOST_DECLARED_TERMS:
                raise InputError(f"it has over {MOST_DECLARED_TERMS} terms.")
            if any(map(model.same_as, models)):
                raise InputError("it is listed twice.")
        except InputError as error:
            raise OptionError("config", f"analysis {number}: {error}") from None
        models.append(model)
    return models


def default_fractions(config: Config, schema: Schema) -> dict[str, float]:
    """The stage `analyses`, where a run has it. A method that measures moments fits the target."""
    if declared_models(config, schema):
        return {ANALYSES: DECLARED_FRACTION}
    by_target = MOMENTS in config.synthesizer().fractions and config.analyses is None
    by_target &= schema.history is None
    return {ANALYSES: TARGET_FRACTION} if by_target and schema.positive is not None else {}


def affordable(
    fractions: Mapping[str, float], config: Config, schema: Schema, rows: int, rho: float
) -> dict[str, float]:
    """The fractions, less what these stages need not spend, or would spend on little but noise.

    k statistics of variance 1 have noise as large as their sampling error at ρ = k / 2n.
    """
    fractions, unit = dict(fractions), rho / sum(fractions.values())
    if most := fractions.get(MOMENTS):
        columns = len(schema.columns)
        size = columns * (columns + 3) / 2
        clear = math.sqrt(size) < NOISIEST_MOMENT * signal(rows, most * unit)
        if clear and 1 < columns <= MOST_COLUMNS:
            fractions[MOMENTS] = min(max(size / (2 * rows * unit), LEAST_PART * most), most)
        else:
            fractions[MOMENTS] = 0
    if (most := fractions.get(ANALYSES)) and config.analyses and config.adapt_budget:
        terms = sum(len(model.terms) for model in declared_models(config, schema))
        needed = LONG_TAILS * terms / (2 * rows * unit * DECLARED_NOISE)
        fractions[ANALYSES] = min(max(needed, LEAST_PART * most), most)
    elif most and not config.analyses:
        terms = sum(
            column.nullable + (len(column.values) - 1 if isinstance(column, Category) else 1)
            for column in schema.columns.values()
        )
        needed = LONG_TAILS * terms / (2 * rows * unit)
        afforded = terms <= MOST_TARGET_TERMS and needed <= most and not schema.unlisted
        fractions[ANALYSES] = max(needed, LEAST_PART * most) if afforded else 0
    return fractions


def measure(
    table: PrivateTable,
    mixture: Mixture,
    answers: Answers,
    config: Config,
    budget: RunBudget,
    rng: np.random.Generator,
) -> Answers:
    """Spend the stages' budgets, and add what they measured to the answers."""
    if not (budget.fractions.get(MOMENTS) or budget.fractions.get(ANALYSES)):
        return answers
    start = _unmeasured(mixture, answers, rng)
    if budget.fractions.get(MOMENTS):
        allowance, report = budget.stage(MOMENTS)
        moments, probes = _measure_moments(table, start, allowance, rng)
        answers, start = (
            replace(answers, moments=moments, probes=probes),
            replace(start, probes=probes),
        )
        report(1, 1)
    if budget.fractions.get(ANALYSES):
        allowance, report = budget.stage(ANALYSES)
        models = declared_models(config, table.schema) or [Model.of_target(table.schema)]
        answers = replace(answers, scores=_measure_scores(table, start, models, allowance))
        report(1, 1)
    return answers


def _measure_moments(
    table: PrivateTable, start: Measured, allowance: Allowance, rng: np.random.Generator
) -> tuple[NoisySum | None, NoisySum | None]:
    """The second moments, and the probes."""

    def summed(statistic: Statistic, part: Allowance) -> NoisySum | None:
        if not statistic.size:
            return None
        noise = 1 / signal(start.noisy_rows, part.rho)
        return table.sum(statistic.with_best_clip(start.rows, noise, USUAL_ERROR), part)

    # Further features come while the noise stays within about 1.5 times the sampling error.
    most = min(int(math.sqrt(10 * start.noisy_rows * allowance.rho)), MOST_FEATURES)
    moments = Products.second_moments(start.rows, most)
    probes = summed(moments.probes(start.rows, PROBES, rng), allowance.part(PROBES_PART))
    return summed(moments, allowance.part(1 - PROBES_PART if probes else 1)), probes


def _measure_scores(
    table: PrivateTable, start: Measured, models: Sequence[Model], allowance: Allowance
) -> list[NoisySum]:
    """Each model's score in a few steps, each at the estimate that the earlier ones gave."""
    error = math.sqrt(start.error_variance)

    def score_of(model: Model, own: Measured, rho: float) -> ModelScore:
        score = ModelScore.of(regress(model, own.rows, own.weights, own.noisy_rows))
        return score.with_best_clip(own.rows, 1 / signal(own.noisy_rows, rho), error)

    clips = []
    for model in models:
        with _or_left_out(model):
            clips.append((model, score_of(model, start, allowance.rho / len(models)).clip))
    scores = []
    for model, clip in clips:
        # Budgets in proportion to the clips make the total variance of the noise least.
        own, part = start, allowance.part(clip / sum(each for _, each in clips))
        with _or_left_out(model):
            for step in STEPS:
                own = _recentred(own)
                scores.append(table.sum(score_of(model, own, part.rho), part.part(step)))
                own = replace(own, sums=[*own.sums, scores[-1]])
    return scores


def tilted_to_answers(mixture: Mixture, answers: Answers, rng: np.random.Generator) -> Mixture:
    """The mixture, tilted to the second moments and then to the declared analyses."""
    noisy_rows = answers.columns.noisy_rows
    if answers.moments:
        mixture = tilted_to_moments(mixture, answers.moments, noisy_rows, rng)
    if not answers.scores:
        return mixture
    start = replace(_unmeasured(mixture, answers, rng), sums=answers.scores, probes=answers.probes)
    aims = _aims(_recentred(start))
    if not aims:
        return mixture
    used = frozenset().union(*(model.reads(mixture.modelling.written) for model, _ in aims))
    weights = mixture.weights / mixture.weights.sum()
    # A weight belongs to a row's bins and not to its values, so each step draws those anew.
    for _ in STEPS:
        rows = mixture.decoded(mixture.codes, rng, used)
        weights = tilted_to_aims(rows, weights, aims, noisy_rows)
    return replace(mixture, weights=weights)


def synthetic_rows(
    mixture: Mixture, answers: Answers, size: int, rng: np.random.Generator
) -> Table:
    """Rows from the mixture, on which a plain fit of a declared analysis gives its estimates."""
    rows = mixture.sample(size, rng)
    declared = declared_estimates(measured_by(mixture, answers)) if answers.scores else []
    aims = [(each.fitted.model, each.means) for each in declared]
    for model, _ in list(aims):
        try:
            regress(model, rows)
        except InputError:  # too few rows were asked for
            aims = [aim for aim in aims if aim[0] is not model]
    if aims:
        spare, half = _reference(mixture, 2 * SPARE_ROWS, rng), min(size, SPARE_ROWS)
        for start in (0, half):
            rows = swapped_to_aims(rows, spare.take(slice(start, start + half)), aims)
    return rows


def measured_by(mixture: Mixture, answers: Answers) -> Measured:
    """All that a run measured. The synthetic rows beside it are the same at every call."""
    columns = answers.columns
    size = int(np.clip(columns.noisy_rows, *REFERENCE_ROWS))
    return Measured(
        _reference(mixture, size, np.random.default_rng(0)),
        np.full(size, 1 / size),
        columns.noisy_rows,
        mixture.coding,
        mixture.modelling,
        [*filter(None, [answers.count]), *columns.counted, *answers.marginals],
        columns.histograms,
        [*filter(None, [answers.moments]), *answers.scores],
        answers.probes,
    )


def declared_estimates(measured: Measured, steering: bool = False) -> list[Estimates]:
    """Each declared analysis that can be fitted. A target's own model is one."""
    results = []
    for model in measured.declared:
        with _or_left_out(model):
            if model.keeps_incomplete:
                model = Model.of_target(measured.rows.schema, measured.rows)
            results.append(measured.on_own_rows(model) if steering else measured.estimates(model))
    return results


def _aims(measured: Measured) -> Sequence[Aim]:
    return [(each.fitted.model, each.means) for each in declared_estimates(measured, steering=True)]


def _recentred(measured: Measured) -> Measured:
    """With its rows tilted to the estimates so far, where the linear theory holds best."""
    if not (aims := _aims(measured)):
        return measured
    weights = tilted_to_aims(measured.rows, measured.weights, aims, measured.noisy_rows)
    return replace(measured, weights=weights)


def _unmeasured(mixture: Mixture, answers: Answers, rng: np.random.Generator) -> Measured:
    """Synthetic rows, with no measurement beside them yet."""
    size, noisy_rows = REFERENCE_ROWS[0], answers.columns.noisy_rows
    rows, weights = _reference(mixture, size, rng), np.full(size, 1 / size)
    return Measured(rows, weights, noisy_rows, mixture.coding, mixture.modelling)


def _reference(mixture: Mixture, size: int, rng: np.random.Generator) -> Table:
    """Rows that keep the schema's rules. So many are drawn that no time goes on balancing them."""
    return mixture.sample(max(size, MOST_BALANCED_ROWS // 2 + 1), rng).take(slice(size))


@contextmanager
def _or_left_out(model: Model) -> Iterator[None]:
    """Most of the budget is spent by now, so a model that cannot be fitted may not end the run."""
    try:
        yield
    except InputError as error:
        log.warning(
            f"The analysis {quote(model.formula)} is left out. In the synthetic rows, {error}"
        )
