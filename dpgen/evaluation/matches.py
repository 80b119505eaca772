"""Single rows compared: exact matches with real rows, and a shuffled sample for a blind review.

Few matches are no proof of privacy.
"""

import hashlib
from collections.abc import Mapping

import numpy as np
import pandas as pd
from scipy.special import gammaln

from dpgen.common.types import Floats, Ints
from dpgen.tables.schema import Number
from dpgen.tables.table import Table, as_text

ROWS_OF_EACH = 50  # in a blind review


def as_written(table: Table) -> Table:
    """With numbers cut to the schema's decimals, as synthetic ones are."""
    values = table.values.copy()
    for cells, column in zip(values.T, table.schema.columns.values(), strict=True):
        if isinstance(column, Number):
            cells[:] = np.where(np.isnan(cells), np.nan, column.from_ticks(column.to_ticks(cells)))
    return Table(table.schema, values)


def exact_matches(sources: Mapping[str, Table], real: Table, test: Table | None) -> pd.DataFrame:
    """The proportion of each source's rows that equal a real row in every column.

    A larger table has more chance matches, so `training` and `held_out` are each against
    `compared_rows` rows: the mean over every sample of that size.
    """
    sources = {**sources} | ({} if test is None else {"held-out": test})
    sides = {"training": real} | ({} if test is None else {"held_out": test})
    compared = min(map(len, sides.values()))
    keys = {side: _keys(table).value_counts() for side, table in sides.items()}
    lines = []
    for role, table in sources.items():
        own = _keys(table)
        copies = {side: known.reindex(own, fill_value=0).to_numpy() for side, known in keys.items()}
        line = {"rows": role, "all_training": np.mean(copies["training"] > 0)}
        if test is not None and role != "held-out":
            line |= {s: _chance_of_match(copies[s], len(sides[s]), compared).mean() for s in sides}
            line["compared_rows"] = compared
        lines.append(line)
    columns = ["rows", "all_training", "training", "held_out", "compared_rows"]
    return pd.DataFrame(lines, columns=columns).astype({"compared_rows": "Int64"})


def _keys(table: Table) -> pd.Series:
    return pd.util.hash_pandas_object(pd.DataFrame(as_written(table).values), index=False)


def _chance_of_match(copies: Ints, rows: int, drawn: int) -> Floats:
    """The chance that a sample of `drawn` of the rows holds one of so many copies."""
    others = rows - copies
    spare = np.maximum(others - drawn, 0)
    missed = (
        gammaln(others + 1) - gammaln(rows + 1) + gammaln(rows - drawn + 1) - gammaln(spare + 1)
    )
    return np.where(copies == 0, 0, np.where(others < drawn, 1, -np.expm1(missed)))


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
