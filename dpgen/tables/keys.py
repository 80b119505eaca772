"""Matching rows by their keys. Other rows can cause a refusal, but never change a match."""

from collections.abc import Sequence
from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dpgen.common.errors import InputError, quote
from dpgen.common.types import Bools, Ints
from dpgen.tables.cell_blocks import Cells
from dpgen.tables.cells import UNREADABLE
from dpgen.tables.csv_files import is_number
from dpgen.tables.read import folded_ids

MOST_LINES = 10  # in one message
NO_MATCH = -1
_UNPLAIN_NUMBER = r"^(\+|-0$|-?\d*[.e])"


def folded(texts: pa.Array, missing: Sequence[str] = ()) -> pa.Array:
    """As ids are compared. A word for a blank is "", but a number such as 99 is still an id."""
    ids = pc.replace_substring_regex(folded_ids(texts), r"^([\d-]{10})[ t]00:00(:00)?$", r"\1")
    words = pa.array([word for word in missing if not is_number(word)], ids.type)
    return pc.if_else(pc.is_in(ids, folded_ids(words)), "", ids)


def combined(parts: Sequence[pa.Array]) -> pa.Array:
    """One text for a key of several folded columns, none of which holds a line break."""
    return pc.binary_join_element_wise(*parts, pa.scalar("\n", parts[0].type))


def positions(keys: pa.Array, among: pa.Array) -> Ints:
    return pc.index_in(keys, value_set=among).fill_null(NO_MATCH).to_numpy().astype(np.int64)


def number_twins(ids: pa.Array) -> pa.Array:
    """What the folded ids would become if they were taken for numbers, where that is another id."""
    twins = []
    for text in ids.filter(pc.match_substring_regex(ids, _UNPLAIN_NUMBER)).unique().to_pylist():
        with suppress(ValueError):
            number = int(text) if text[1:].isdecimal() and text[0] == "+" else float(text)
            if (twin := str(int(number) if number % 1 == 0 else number)) != text:
                twins.append(twin)
    return pa.array(twins, ids.type)


def is_blank(ids: pa.Array) -> Bools:
    return pc.equal(ids, "").to_numpy(zero_copy_only=False)


def refuse(cells: Cells, rows: Bools, columns: Sequence[str], problem: str, remedy: str) -> None:
    """If there are any such rows: with their lines, and what the first has in these columns."""
    if not len(found := np.flatnonzero(rows)):
        return
    lines = ", ".join(str(cells.labels[row]) for row in found[:MOST_LINES])
    lines += f" and {len(found) - MOST_LINES:,} more" if len(found) > MOST_LINES else ""
    first = ", ".join(f"{name} {quote(cells.texts[name][found[0]].as_py())}" for name in columns)
    shown = f" The first has {first}." if columns else ""
    word = cells.row_word + "s" * (len(found) > 1)
    raise InputError(f"{cells.origin}, {word} {lines}: {problem}.{shown} {remedy}")


def refuse_repeats(cells: Cells, keys: pa.Array, columns: Sequence[str], note: str = "") -> None:
    codes = keys.dictionary_encode().indices.to_numpy()
    repeated = np.bincount(codes)[codes] > 1
    remedy = f"Remove the copies, or add the column that tells them apart to the 'key'.{note}"
    refuse(cells, repeated, columns, "the key is repeated", remedy)


def refuse_unknown_codes(cells: Cells, column: str, table: str) -> None:
    """Of a column that was read as a category of a public table's keys."""
    unknown = cells.table.column(column) == UNREADABLE
    empty = is_blank(folded(cells.texts[column], cells.table.schema.missing))
    remedy = "Fill it in, or declare 'nullable: true'."
    refuse(cells, unknown & empty, (), f"{quote(column)} is blank", remedy)
    remedy = (
        f"Correct these rows or remove them. Do not add their keys to {quote(table)} unless they "
        "are public too."
    )
    refuse(cells, unknown, [column], f"the public table {quote(table)} has no such key", remedy)
