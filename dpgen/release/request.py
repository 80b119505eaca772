"""What a run is asked to do, settled and checked before a row is read."""

import secrets
from dataclasses import dataclass
from pathlib import Path

import torch

from dpgen.common.device import check_one_process, working_device
from dpgen.common.errors import InputError, OptionError
from dpgen.common.files import check_unused, check_writable
from dpgen.estimation.drawing import check_rules
from dpgen.privacy.ledger import Ledger
from dpgen.privacy.table_ledger import TableLedger
from dpgen.release import children
from dpgen.release.config import MAX_HELD_ROWS, BudgetConfig, Config
from dpgen.release.folder import enclosing_run, holdout_path
from dpgen.release.recovery import Recovery
from dpgen.release.stages import check_steps, default_fractions, planned_fractions, steps_of
from dpgen.synthesizers.analyses import declared_models
from dpgen.tables.modelling import Modelling
from dpgen.tables.public_sample import PublicSample
from dpgen.tables.schema import Schema
from dpgen.tables.source import Dialect
from dpgen.tables.stores import LinkedSource
from dpgen.tables.table import TableSource


@dataclass(frozen=True, repr=False)
class Request:
    """The switches that turn privacy off are not in the config, so no file can set them."""

    data: TableSource | LinkedSource
    schema: Schema
    dialect: Dialect
    config: Config
    out: Path
    public: PublicSample | None = None
    insecure_noise_seed: int | None = None
    non_private: bool = False
    resume: bool = False
    resumable: bool = True  # False for a run that is thrown away, which need not wait for the disk
    ledger: TableLedger | None = None

    @property
    def unit(self) -> str | None:
        """What a table's ledger knows the guarantee by: a person's id, or the unit's table."""
        return self.schema.linking.unit if self.schema.linking else self.schema.unit


def settled_config(request: Request) -> Config:
    """The config with its seed, device, workload and each stage's fraction of the budget."""
    check_one_process()
    config = request.config
    if config.epsilon is None and not request.non_private:
        raise OptionError("epsilon", "is required.")
    if request.schema.confirmed is False:
        raise InputError(
            "the schema is a draft from private rows, and would be published as it is. Check that "
            "its bounds and categories may be, and then set 'confirmed: true' in it."
        )
    _check_method(request)
    check_rules(request.schema)
    method = config.synthesizer()
    if method.perturbs_rows:
        return config
    declared_models(config.analyses, request.schema)
    defaults, fractions = (
        of(config, request.schema) for of in (default_fractions, planned_fractions)
    )
    as_default = all(fractions[stage] in (0, default) for stage, default in defaults.items())
    adapt = as_default if config.adapt_budget is None else config.adapt_budget
    seed = secrets.randbits(32) if config.seed is None else config.seed
    # A workload names written columns that are modelled too.
    method = method.settled(Modelling.of(request.schema).schema.only(request.schema.columns), seed)
    config = config.settled_by(method).model_copy(
        update={
            "seed": seed,
            "device": working_device(config.device),
            "budget": BudgetConfig(
                **{s: f for s, f in fractions.items() if s in BudgetConfig.model_fields}
            ),
            "adapt_budget": adapt,
        }
    )
    if not request.non_private:
        new_ledger(config, request.schema).check_stages(fractions)
    check_steps(config, request.schema)
    for step in steps_of(config, request.schema):
        step.try_code(Modelling.of(request.schema).schema, torch.device(config.device))
    if config.holdout and request.schema.positive is None:
        raise OptionError("holdout", "scoring needs a schema with a 'target' and its 'positive'.")
    return config


def new_ledger(config: Config, schema: Schema) -> Ledger:
    return Ledger(config.epsilon or 0, config.delta, thresholds=schema.unlisted > 0)


def _check_method(request: Request) -> None:
    config, method = request.config, request.config.method
    kind = config.synthesizer()
    if request.schema.of_people().children:
        children.check(request.schema, method, kind.fits_histories, request.non_private)
    if not request.schema.is_one_table and (config.rows or 0) > MAX_HELD_ROWS:
        raise OptionError("rows", f"may be at most {MAX_HELD_ROWS:,}, but for a single table.")
    if request.public is None and kind.public_rows == "required":
        raise OptionError("public", f"{method} needs a public table.")
    if request.public is not None and kind.public_rows == "refused":
        raise OptionError("public", f"is for pmw-pub and the GAN methods, and not {method}.")
    unprotected = request.non_private or request.insecure_noise_seed is not None
    if request.ledger and (unprotected or kind.perturbs_rows):
        raise OptionError("ledger", "cannot add up a run with another guarantee, or with none.")
    if request.insecure_noise_seed is not None and config.wandb == "online":
        raise OptionError("wandb", "online is for DP values, and seeded noise gives none.")
    if request.non_private:
        if not kind.trains_gan:
            raise OptionError("non_private", f"is for the GAN methods, and not {method}.")
        if request.schema.undeclared:
            raise OptionError("non_private", "needs a schema with all its bounds and categories.")
        _refuse_changed(config, ["epsilon", "delta", "holdout", "wandb"], "--non-private")
    if kind.perturbs_rows and request.schema.weight:
        raise OptionError("method", f"{method} takes no 'weight', as its noise would bias them.")
    if kind.perturbs_rows:
        cause = f"{method}, which gives each row once"
        _refuse_changed(config, ["rows", "holdout", "delta", "analyses"], cause)


def _refuse_changed(config: Config, options: list[str], cause: str) -> None:
    for option in options:
        if getattr(config, option) != getattr(Config(), option):
            raise OptionError(option, f"does not go with {cause}.")


def check_output(request: Request) -> None:
    """Check where a new run would write: its folder, the private files beside it, the ledger."""
    out, holdout = request.out, holdout_path(request.out)
    if (recovery := Recovery(out)).exists:
        raise OptionError(
            "out", f"{recovery.path} is an unfinished run's. Add --resume, or name another folder."
        )
    check_unused(out)
    if request.config.holdout and holdout.exists():
        raise OptionError(
            "out", f"{holdout} already exists and is never overwritten. Name another."
        )
    if run := enclosing_run(holdout):
        raise OptionError("out", f"private files would land in {run}, which may be published.")
    if request.ledger:
        path = request.ledger.ledger.resolve()
        if path.is_relative_to(out.resolve()) or path.is_relative_to(recovery.path):
            raise OptionError("ledger", "must lie outside the run's folders, as it outlasts them.")
        check_writable(path, "ledger")
        budget = request.config.epsilon or 0, request.config.delta
        request.ledger.with_run("", out, *budget, request.unit)
