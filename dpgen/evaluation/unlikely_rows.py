"""Groups in which synthetic rows take values that the real ones hardly ever do."""

from collections.abc import Iterator
from itertools import permutations

import numpy as np
import pandas as pd

from dpgen.tables.columns import Category
from dpgen.tables.table import Table, as_text

COLUMNS = ["group", "column", "real_values", "real_rows", "synthetic_rows", "synthetic_outside"]
TAIL = 0.01  # of a group's real numbers, at each end
LEAST_REAL_ROWS, LEAST_OUTSIDE, TIMES_CHANCE = 10, 5, 4
MOST_COLUMNS, MOST_LINES, MOST_NAMED = 60, 1_000, 4


def unlikely_rows(synthetic: Table, real: Table) -> pd.DataFrame:
    """A line for each group and column, the least likely first.

    A group is a category's value, or a column's being blank or not. Its usual values of a number
    are the real rows' central range, and otherwise any that a real row has.
    """
    names = list(real.schema.columns)[:MOST_COLUMNS]
    lines = [line for pair in permutations(names, 2) for line in _lines(synthetic, real, *pair)]
    return pd.DataFrame([line for _, line in sorted(lines)[:MOST_LINES]], columns=COLUMNS)


def _kinds(table: Table, name: str) -> pd.Series:
    """A category's position, 0 for any number, or -1 for a blank."""
    cells, is_category = table.column(name), isinstance(table.schema.columns[name], Category)
    return pd.Series(np.nan_to_num(cells * is_category, nan=-1).astype(int))


def _words(table: Table, name: str, kinds: list[int]) -> str:
    column = table.schema.columns[name]
    known = column.values if isinstance(column, Category) else ["a number"]
    words = [known[kind] if kind >= 0 else "blank" for kind in kinds[:MOST_NAMED]]
    return ", ".join(words) + f" and {len(kinds) - len(words)} more" * (len(kinds) > len(words))


def _lines(
    synthetic: Table, real: Table, by: str, name: str
) -> Iterator[tuple[float, tuple[object, ...]]]:
    """Each with the negative of its surprise."""
    if not (isinstance(real.schema.columns[by], Category) or real.schema.columns[by].nullable):
        return
    groups, made_groups = _kinds(real, by), _kinds(synthetic, by)
    column, sizes = real.schema.columns[name], groups.value_counts()

    def flagged(outside: pd.Series, chance: pd.Series) -> Iterator[tuple[int, float, list[int]]]:
        counts = outside.groupby(made_groups).agg(["sum", "size"])
        counts = counts.assign(real=sizes, expected=chance * counts["size"]).dropna()
        kept = counts["sum"] >= np.maximum(LEAST_OUTSIDE, TIMES_CHANCE * counts["expected"])
        for group, line in counts[kept & (counts["real"] >= LEAST_REAL_ROWS)].iterrows():
            surprise = line["sum"] * np.log(line["sum"] / line["expected"])
            yield int(str(group)), -surprise, line[["real", "size", "sum"]].astype(int).tolist()

    if isinstance(column, Category) or column.nullable:
        seen = pd.DataFrame({"group": groups, "kind": _kinds(real, name)}).value_counts()
        made = pd.MultiIndex.from_arrays([made_groups, _kinds(synthetic, name)])
        # Another real row is new to its group about as often as a row was the only one (Good 1953).
        chance = ((seen == 1).groupby("group").sum() + 1) / sizes
        for group, order, counts in flagged(pd.Series(~made.isin(seen.index)), chance):
            usual = _words(real, name, seen.xs(group).index.tolist())
            yield order, (f"{by}: {_words(real, by, [group])}", name, usual, *counts)
    if not isinstance(column, Category):
        numbers, cells = pd.Series(real.column(name)).groupby(groups), synthetic.column(name)
        low, high = numbers.quantile(TAIL, "lower"), numbers.quantile(1 - TAIL, "higher")
        outside = (cells < made_groups.map(low)) | (cells > made_groups.map(high))
        chance = 2 * TAIL + 2 / (numbers.count() + 1)
        for group, order, counts in flagged(pd.Series(outside), chance):
            usual = " to ".join(dict.fromkeys(as_text(np.r_[low[group], high[group]], column)))
            yield order, (f"{by}: {_words(real, by, [group])}", name, usual, *counts)
