"""A run's steps, and each stage's fraction of the budget."""

import logging
import math
from collections.abc import Collection, Sequence
from dataclasses import replace

from dpgen.common.errors import OptionError, quote
from dpgen.privacy.ledger import Ledger
from dpgen.release import children, domains, orders
from dpgen.release.config import BudgetConfig, Config
from dpgen.statistics.signal import signal
from dpgen.synthesizers.analyses import DECLARED_FRACTION, TARGET_FRACTION, Analyses
from dpgen.synthesizers.calibration import Calibration
from dpgen.synthesizers.design import SurveyDesign
from dpgen.synthesizers.means import Means
from dpgen.synthesizers.moments import SecondMoments
from dpgen.synthesizers.public import PublicStart
from dpgen.synthesizers.steps import Step
from dpgen.synthesizers.structure import Patterns
from dpgen.tables.modelling import Modelling
from dpgen.tables.schema import Schema

log = logging.getLogger(__name__)

# Under this many rows for each sd of noise on a column's counts, little but noise comes out.
SWAMPED_SIGNAL = 10


def steps_of(config: Config, schema: Schema) -> list[Step]:
    """The method's own, and then those that any method may need."""
    steps = config.synthesizer().steps()
    has_moments = any(isinstance(step, SecondMoments) for step in steps)
    if config.analyses:
        steps.append(Analyses(DECLARED_FRACTION, config.analyses, bool(config.adapt_budget)))
    elif config.analyses is None and has_moments and schema.positive and not schema.history:
        steps.append(Analyses(TARGET_FRACTION))
    if schema.clusters:
        steps.append(SurveyDesign(schema.strata is not None))
    steps.append(Calibration())
    if schema.of_people().children:
        learns = any(isinstance(step, Patterns) and step.most_fraction for step in steps)
        steps.append(replace(children.step_for(schema), learns_patterns=learns))
    _check_order(steps, config.synthesizer().opening)
    return steps


def default_fractions(config: Config, schema: Schema) -> dict[str, float]:
    """Each is relative to the others."""
    fractions = dict(config.synthesizer().opening)
    if schema.undeclared:
        fractions[domains.STAGE] = domains.default_fraction(schema)
    steps = steps_of(config, schema)
    fractions |= {step.stage: step.fraction for step in steps if step.fraction is not None}
    if schema.history and SecondMoments.stage in fractions:  # they keep their part of all
        scale = 1 + fractions[children.step_for(schema).stage]
        fractions[SecondMoments.stage] = round(fractions[SecondMoments.stage] * scale, 3)
    return fractions


def planned_fractions(config: Config, schema: Schema) -> dict[str, float]:
    """With those that the config gives in place of the defaults."""
    given = config.budget.model_dump(exclude_none=True)
    return {name: given.get(name, own) for name, own in default_fractions(config, schema).items()}


def final_fractions(config: Config, schema: Schema, rows: int, rho: float) -> dict[str, float]:
    """Each stage's fraction once the count is known. The count's own, and their sum, stay."""
    planned = planned_fractions(config, schema)
    fractions, unit = dict(planned), rho / sum(planned.values())
    for step in steps_of(config, schema):
        if planned.get(step.stage):
            fractions[step.stage] = step.needed(planned[step.stage], schema, rows, unit)
    if config.adapt_budget:
        modelled = Modelling.of(schema).schema
        fractions = dict(config.synthesizer().adapted_fractions(fractions, rows, modelled, rho))
    count = planned["count"]
    scale = (sum(planned.values()) - count) / (sum(fractions.values()) - count)
    return {stage: scale * fraction for stage, fraction in fractions.items()} | {"count": count}


def _check_order(steps: Sequence[Step], opening: Collection[str]) -> None:
    """Of a user's own list of steps."""
    taken = {*opening, domains.STAGE, orders.STAGE, children.BOUND, "reserved"}
    for at, step in enumerate(steps):
        name, stage = type(step).__name__, getattr(step, "stage", None)
        fraction = getattr(step, "fraction", 0)
        if not (isinstance(step, Step) and isinstance(stage, str) and stage):
            raise OptionError("method", f"{name} should be a Step, with a name as its 'stage'.")
        is_off = fraction == 0 and stage in BudgetConfig.model_fields  # until a config gives it one
        is_sound = isinstance(fraction, int | float) and 0 < fraction < math.inf
        if not (fraction is None or is_off or is_sound):
            raise OptionError("method", f"{name} needs a 'fraction' of the budget that is over 0.")
        if stage in taken:
            raise OptionError("method", f"two steps would share the stage {quote(stage)}.")
        if isinstance(step, Patterns) and at:
            raise OptionError("method", "Patterns may change the bins, so it must come first.")
        if isinstance(step, PublicStart) and not all(
            isinstance(each, Patterns | Means) for each in steps[:at]
        ):
            problem = "PublicStart may change the bins, so only Patterns and Means may precede it."
            raise OptionError("method", problem)
        taken.add(stage)


def check_steps(config: Config, schema: Schema) -> None:
    modelled = Modelling.of(schema).schema
    config.synthesizer().check(modelled)
    for step in steps_of(config, schema):
        step.check(modelled)


def warn_of_weak_settings(rows: int, columns: int, ledger: Ledger) -> None:
    # The default passes at any size: the claim also holds at each smaller δ, for a little more ε.
    if ledger.delta > (usual := max(0.1 / rows, Config().delta)):
        log.warning(
            f"delta {ledger.delta:g} is large for about {rows:,} rows. A usual choice is "
            f"at most {usual:.1e}; set it with --delta."
        )
    if signal(rows, ledger.rho / columns) < SWAMPED_SIGNAL:
        log.warning(
            f"Noise will swamp about {rows:,} rows of {columns} columns at epsilon "
            f"{ledger.epsilon:g}. Use more rows, fewer columns or a larger epsilon."
        )
