"""The spending of a run's budget: the count, the columns, and then the method's own stages."""

import logging
from collections.abc import Mapping
from dataclasses import replace
from functools import partial

import numpy as np
import torch

from dpgen.estimation.mixture import Mixture
from dpgen.gan.networks import Architecture
from dpgen.marginals.signal import signal
from dpgen.privacy.ledger import Ledger
from dpgen.privacy.table import PrivateTable
from dpgen.release.config import MAX_ROWS, Config
from dpgen.release.domains import STAGE, paid_schema
from dpgen.release.folder import RunWriter
from dpgen.release.methods import METHODS
from dpgen.release.query_methods import check_sizes
from dpgen.release.stages import Budget, Stages
from dpgen.synthesizers.columns import measure_columns
from dpgen.tables.conforming import under
from dpgen.tables.table import Table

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


# The whole budget's signal for each column. The marginal rounds can afford a round a column at the
# first, and hardly any at the second.
PLENTY, SCARCE = 36, 11
WIDE = (12, 24)  # columns, over which the GAN comes to learn more links than single rounds do
TO_COLUMNS, TO_GAN = 0.3, 0.25
MOST_HANDED_OVER = 0.85  # of the marginal rounds' share


def adapted_shares(
    shares: Mapping[str, float], noisy_rows: int, columns: int, rho: float
) -> dict[str, float]:
    """Where rows are scarce, the marginal rounds hand budget to the columns and to the GAN."""
    scarcity = float(np.interp(signal(noisy_rows, rho) / columns, (SCARCE, PLENTY), (1, 0)))
    width = float(np.interp(columns, WIDE, (0, 1)))
    to_columns, to_gan = scarcity * TO_COLUMNS, scarcity * TO_GAN * width * bool(shares["gan"])
    scale = min(1.0, MOST_HANDED_OVER * shares["marginals"] / (TO_COLUMNS + TO_GAN))
    return {
        **shares,
        "columns": shares["columns"] + scale * to_columns,
        "gan": shares["gan"] + scale * to_gan,
        "marginals": shares["marginals"] - scale * (to_columns + to_gan),
    }
