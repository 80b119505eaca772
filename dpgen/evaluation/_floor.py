"""The floor that a release should beat: rows whose columns are drawn each by itself."""

import numpy as np

from dpgen._progress import silent
from dpgen.boosting._pool import Pool
from dpgen.privacy._curator import Curator
from dpgen.privacy._ledger import Allowance, Ledger
from dpgen.privacy._table import PrivateTable
from dpgen.queries._columns import measure_columns
from dpgen.release._config import Config
from dpgen.release._methods import METHODS
from dpgen.release._mixture import Mixture
from dpgen.release._stages import pool_rows
from dpgen.tables._table import Table


def independent_rows(real: Table, rows: int, config: Config) -> Table:
    """What the `independent` method makes at the config's budget, or with no noise if it has none.

    The noise is seeded, so that a check can be repeated. These rows are never written.
    """
    rng = np.random.default_rng(0)
    if config.epsilon is None:
        shuffled = [np.resize(rng.permutation(column), rows) for column in real.values.T]
        return Table(real.schema, rng.permuted(np.column_stack(shuffled), axis=0))
    ledger = Ledger(config.epsilon, config.delta)
    table = PrivateTable(real, Curator(ledger, insecure_noise_seed=0))
    shares = METHODS["independent"].shares
    parts = {stage: Allowance(stage, ledger.rho * share) for stage, share in shares.items()}
    noisy_rows = table.count(parts["count"])
    columns, _ = measure_columns(table, noisy_rows, parts["columns"], silent)
    blocks = [column[None] for column in columns.shares]
    pool = Pool.of_mixture(blocks, pool_rows(Config(), noisy_rows), rng)
    return Mixture(columns.coding, pool.codes, pool.weights).sample(rows, rng)
