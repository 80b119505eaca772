"""One run, from the private table to the run folder."""

import logging
import math
import secrets
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any, Protocol

import numpy as np
import torch

from dpgen._device import chosen_device
from dpgen._errors import OptionError
from dpgen._files import check_unused, make_folder
from dpgen._progress import Progress, Watcher
from dpgen.privacy._curator import Curator
from dpgen.privacy._handle import PrivateTable
from dpgen.privacy._laplace import perturbed_rows, rows_statement
from dpgen.privacy._ledger import Ledger
from dpgen.queries._columns import measure_columns
from dpgen.release._config import MAX_ROWS, BudgetConfig, Config
from dpgen.release._folder import RunWriter, enclosing_run, holdout_path
from dpgen.release._methods import METHODS
from dpgen.release._mixture import Mixture
from dpgen.release._stages import Budget, Stages
from dpgen.tables._dialect import Dialect
from dpgen.tables._schema import Schema
from dpgen.tables._table import TableSource

log = logging.getLogger(__name__)

# Under this many rows for each sd of noise on a column's counts, little but noise comes out.
SWAMPED_SIGNAL = 10


class Watching(Protocol):
    """Opens a watcher for a run, once its input has passed every check."""

    def __call__(self, config: Config, /) -> AbstractContextManager[Watcher]: ...


def run_training(
    data: TableSource,
    schema: Schema,
    dialect: Dialect,
    config: Config,
    out: Path,
    insecure_noise_seed: int | None,
    watching: Watching,
) -> None:
    if config.epsilon is None:
        raise OptionError("epsilon", "is required.")
    check_unused(out)
    if config.method == "laplace":
        _release_rows(data, schema, dialect, config, out, insecure_noise_seed, watching)
        return
    curator = Curator(Ledger(config.epsilon, config.delta), insecure_noise_seed)
    config = _resolved(config)
    config.marginals.workload_in(schema)  # an unknown column is refused before any spending
    if config.holdout:
        _check_holdout(holdout_path(out), schema)
    table = PrivateTable.read(data, schema, dialect, curator)
    # Written first so that no output lacks its claim, and last so that a failed run is on record.
    folder = _open_folder(out, schema, config, curator.statement())
    if config.holdout:
        table.hold_out(config.holdout, holdout_path(out), folder.name_holdout())
    try:
        with watching(config) as watch:
            shares = config.budget.model_dump(exclude_none=True)
            _spend(table, config, Budget(curator.ledger, shares, watch), folder)
    finally:
        folder.write_privacy(curator.statement())


def _open_folder(out: Path, schema: Schema, config: Config, claim: dict[str, Any]) -> RunWriter:
    folder = RunWriter(out, schema)
    folder.write_config(config)
    folder.write_privacy(claim)
    if not claim["private"]:
        log.warning("The noise is seeded, so this run is NOT PRIVATE. Do not publish it.")
    return folder


def _check_holdout(path: Path, schema: Schema) -> None:
    if schema.positive is None:
        raise OptionError("holdout", "scoring needs a schema with a 'target' and its 'positive'.")
    if path.exists():
        raise OptionError("out", f"{path} already exists and is never overwritten. Name another.")
    if run := enclosing_run(path):
        raise OptionError("out", f"the held-out rows would land in {run}, which may be published.")
    make_folder(path.parent)


def _release_rows(
    data: TableSource,
    schema: Schema,
    dialect: Dialect,
    config: Config,
    out: Path,
    insecure_noise_seed: int | None,
    watching: Watching,
) -> None:
    """The laplace method, which has no stages and no mixture."""
    for option in ("rows", "holdout"):
        if getattr(config, option) is not None:
            raise OptionError(option, "laplace releases every row exactly once.")
    if config.delta != Config().delta:
        raise OptionError("delta", "laplace is pure epsilon-DP, with no delta.")
    assert config.epsilon is not None
    rows = perturbed_rows(data, schema, dialect, config.epsilon, insecure_noise_seed)
    folder = _open_folder(out, schema, config, rows_statement(config.epsilon, insecure_noise_seed))
    log.warning("laplace protects against replacing a row, and publishes the exact row count.")
    with watching(config) as watch:
        folder.write_synthetic(rows)
        folder.write_manifest(len(rows), None)
        watch(Progress("rows", 1, 1, config.epsilon))


def _resolved(config: Config) -> Config:
    """The config with its seed, its device and every stage's share settled."""
    defaults = METHODS[config.method].shares
    given = config.budget.model_dump(exclude_none=True)
    shares = {stage: given.get(stage, share) for stage, share in defaults.items()}
    return config.model_copy(
        update={
            "seed": secrets.randbits(32) if config.seed is None else config.seed,
            "device": chosen_device(config.device),
            "budget": BudgetConfig(**shares),
        }
    )


def _spend(table: PrivateTable, config: Config, budget: Budget, folder: RunWriter) -> None:
    rng = np.random.default_rng(config.seed)
    allowance, report = budget.stage("count")
    noisy_rows = table.count(allowance)
    report(1, 1, noisy_rows=noisy_rows)
    _warn_of_weak_settings(noisy_rows, len(table.schema.columns), budget.ledger)

    columns, codes = measure_columns(table, noisy_rows, *budget.stage("columns"))
    device = torch.device(config.device)
    stages = Stages(config, budget, columns, codes, device, rng, folder.write_checkpoint)
    pool = METHODS[config.method].build(stages)

    mixture = Mixture(columns.coding, pool.codes, pool.weights)
    folder.write_mixture(mixture)
    folder.write_manifest(noisy_rows, stages.architecture)
    folder.write_synthetic(mixture.sample(config.rows or min(noisy_rows, MAX_ROWS), rng))


def _warn_of_weak_settings(noisy_rows: int, columns: int, ledger: Ledger) -> None:
    if ledger.delta * noisy_rows > 0.1:
        log.warning(
            f"delta {ledger.delta:g} is large for about {noisy_rows:,} rows. A usual choice is "
            f"under {0.1 / noisy_rows:.1e}; set it with --delta."
        )
    if noisy_rows * math.sqrt(2 * ledger.rho / columns) < SWAMPED_SIGNAL:
        log.warning(
            f"Noise will swamp about {noisy_rows:,} rows of {columns} columns at epsilon "
            f"{ledger.epsilon:g}. Use more rows, fewer columns or a larger epsilon."
        )
