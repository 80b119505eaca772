"""One run, from the private table to the run folder."""

import logging
import math
from contextlib import AbstractContextManager
from typing import Any, Protocol

import numpy as np
import torch

from dpgen._progress import Progress, Watcher
from dpgen.privacy._curator import Curator
from dpgen.privacy._laplace import perturbed_rows, rows_statement
from dpgen.privacy._ledger import Ledger
from dpgen.privacy._noiseless import NoiselessCurator
from dpgen.privacy._table import PrivateTable
from dpgen.queries._columns import measure_columns
from dpgen.release._config import MAX_ROWS, Config
from dpgen.release._folder import RunWriter, holdout_path
from dpgen.release._methods import METHODS
from dpgen.release._mixture import Mixture
from dpgen.release._request import Request, settled_config
from dpgen.release._stages import Budget, Stages
from dpgen.tables._table import Table

log = logging.getLogger(__name__)

# Under this many rows for each sd of noise on a column's counts, little but noise comes out.
SWAMPED_SIGNAL = 10


class Watching(Protocol):
    """Opens a watcher for a run, once its input has passed every check."""

    def __call__(self, config: Config, /) -> AbstractContextManager[Watcher]: ...


def run_training(request: Request, watching: Watching) -> None:
    config, seed = settled_config(request), request.insecure_noise_seed
    if config.method == "laplace":
        _release_rows(request, watching)
        return
    if request.non_private:
        curator: Curator = NoiselessCurator(seed)
    else:
        curator = Curator(Ledger(config.epsilon or 0, config.delta), seed)
    table = PrivateTable.read(request.data, request.schema, request.dialect, curator)
    # Written first so that no output lacks its claim, and last so that a failed run is on record.
    folder = _open_folder(request, config, curator.statement())
    if config.holdout:
        table.hold_out(config.holdout, holdout_path(request.out), folder.name_holdout())
    try:
        with watching(config) as watch:
            shares = config.budget.model_dump(exclude_none=True)
            _spend(table, request.public, config, Budget(curator.ledger, shares, watch), folder)
    finally:
        folder.write_privacy(curator.statement())


def _open_folder(request: Request, config: Config, claim: dict[str, Any]) -> RunWriter:
    folder = RunWriter(request.out, request.schema)
    folder.write_config(config)
    folder.write_privacy(claim)
    if not claim["private"]:
        cause = "There is no noise" if request.non_private else "The noise is seeded"
        log.warning(f"{cause}, so this run is NOT PRIVATE. Do not publish it.")
    return folder


def _release_rows(request: Request, watching: Watching) -> None:
    """The laplace method, which has no stages and no mixture."""
    config, seed = request.config, request.insecure_noise_seed
    assert config.epsilon is not None
    rows = perturbed_rows(request.data, request.schema, request.dialect, config.epsilon, seed)
    folder = _open_folder(request, config, rows_statement(config.epsilon, seed))
    log.warning("laplace protects against replacing a row, and publishes the exact row count.")
    with watching(config) as watch:
        folder.write_synthetic(rows)
        folder.write_manifest(len(rows), None)
        watch(Progress("rows", 1, 1, config.epsilon))


def _spend(
    table: PrivateTable, public: Table | None, config: Config, budget: Budget, folder: RunWriter
) -> None:
    rng = np.random.default_rng(config.seed)
    allowance, report = budget.stage("count")
    noisy_rows = table.count(allowance)
    report(1, 1, noisy_rows=noisy_rows)
    _warn_of_weak_settings(noisy_rows, len(table.schema.columns), budget.ledger)

    columns, codes = measure_columns(table, noisy_rows, *budget.stage("columns"))
    outputs = folder.write_checkpoint, folder.write_table
    public_codes = None if public is None else columns.coding.encode(public)
    device = torch.device(config.device)
    stages = Stages(config, budget, columns, codes, device, rng, *outputs, public_codes)
    rows = METHODS[config.method].build(stages)

    mixture = Mixture(columns.coding, rows.codes, rows.weights)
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
