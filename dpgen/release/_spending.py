"""The spending of a run's budget: the count, the columns, and then the method's own stages."""

import logging
from dataclasses import replace
from functools import partial

import numpy as np
import torch

from dpgen.gan._networks import Architecture
from dpgen.privacy._ledger import Ledger
from dpgen.privacy._table import PrivateTable
from dpgen.queries._columns import measure_columns
from dpgen.queries._signal import signal
from dpgen.release._config import MAX_ROWS, Config
from dpgen.release._domains import STAGE, paid_schema
from dpgen.release._folder import RunWriter
from dpgen.release._methods import METHODS
from dpgen.release._mixture import Mixture
from dpgen.release._query_methods import check_sizes
from dpgen.release._shares import adapted_shares
from dpgen.release._stages import Budget, Stages
from dpgen.tables._conforming import under
from dpgen.tables._table import Table

log = logging.getLogger(__name__)

# Under this many rows for each sd of noise on a column's counts, little but noise comes out.
SWAMPED_SIGNAL = 10


def spend(
    table: PrivateTable, public: Table | None, config: Config, budget: Budget, folder: RunWriter
) -> tuple[int, Architecture]:
    """Write the release, and return its noisy count and its networks' sizes."""
    rng = np.random.default_rng(config.seed)
    allowance, report = budget.stage("count")
    noisy_rows = table.count(allowance)
    report(1, 1, noisy_rows=noisy_rows)
    warn_of_weak_settings(noisy_rows, len(table.schema.columns), budget.ledger)
    if config.adapt_budget:
        given = budget.shares, noisy_rows, len(table.schema.columns), budget.ledger.rho
        budget = replace(budget, shares=adapted_shares(*given))
    if table.schema.undeclared:
        _pay_for_domains(table, noisy_rows, config, budget, folder)
        public = public and under(table.schema, public, "public")

    columns, codes = measure_columns(table, noisy_rows, *budget.stage("columns"))
    codes.measured.clear()  # `one_way` has them, beside the numeric columns'
    outputs = folder.write_checkpoint, folder.write_table
    public_codes = None if public is None else columns.coding.encode(public)
    device = torch.device(config.device)
    stages = Stages(config, budget, columns, codes, device, rng, *outputs, public_codes)
    rows = METHODS[config.method].build(stages)

    mixture = Mixture(columns.coding, rows.codes, rows.weights)
    folder.write_mixture(mixture)
    folder.write_measurements([*columns.one_way, *codes.measured])
    folder.write_synthetic(mixture.sample(config.rows or min(noisy_rows, MAX_ROWS), rng))
    return noisy_rows, stages.architecture


def _pay_for_domains(
    table: PrivateTable, noisy_rows: int, config: Config, budget: Budget, folder: RunWriter
) -> None:
    schema = paid_schema(table, noisy_rows, partial(check_sizes, config), *budget.stage(STAGE))
    folder.write_schema(schema)
    table.declare(schema)


def warn_of_weak_settings(rows: int, columns: int, ledger: Ledger) -> None:
    if ledger.delta * rows > 0.1:
        log.warning(
            f"delta {ledger.delta:g} is large for about {rows:,} rows. A usual choice is "
            f"under {0.1 / rows:.1e}; set it with --delta."
        )
    if signal(rows, ledger.rho / columns) < SWAMPED_SIGNAL:
        log.warning(
            f"Noise will swamp about {rows:,} rows of {columns} columns at epsilon "
            f"{ledger.epsilon:g}. Use more rows, fewer columns or a larger epsilon."
        )
