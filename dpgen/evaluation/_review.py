"""Real and synthetic rows, shuffled, for people who know the records to tell apart."""

import hashlib

import numpy as np
import pandas as pd

from dpgen.evaluation._matches import as_written
from dpgen.tables._table import Table, as_text

ROWS_OF_EACH = 50


def blind_review(synthetic: Table, real: Table) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The rows as text, spelt alike and with no ids; and the key to where each came from."""
    # Seeded by the rows: a check can be repeated, yet one review's key is no clue to the next.
    digest = hashlib.sha256(np.ascontiguousarray(synthetic.values).data).digest()
    rng = np.random.default_rng(list(digest))
    each = min(ROWS_OF_EACH, len(synthetic), len(real))
    made, true = (t.take(rng.choice(len(t), each, replace=False)) for t in (synthetic, real))
    order = rng.permutation(2 * each)
    mixed, columns = as_written(made.joined(true).take(order)), real.schema.columns.items()
    rows = pd.DataFrame({name: as_text(mixed.column(name), column) for name, column in columns})
    answers = np.where(order < each, "synthetic", "real")
    key = pd.DataFrame({"row": np.arange(1, 2 * each + 1), "answer": answers})
    return rows, key
