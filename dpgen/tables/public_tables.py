"""Reading a schema's public tables, whose keys are the values of the columns that refer to them."""

from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from dpgen.common.errors import InputError, quote
from dpgen.common.types import Floats
from dpgen.tables import keys
from dpgen.tables.cell_blocks import Cells, read_cells
from dpgen.tables.columns import MAX_DECIMALS, Category, Column, Date, Number, fold, natural_order
from dpgen.tables.declarations import MAX_CATEGORIES
from dpgen.tables.linking import Linking, PublicRows
from dpgen.tables.schema import Schema
from dpgen.tables.source import Dialect
from dpgen.tables.stores import LinkedSource, Store, open_store
from dpgen.tables.table import as_text, with_others


def with_public(schema: Schema, source: LinkedSource, dialect: Dialect) -> Schema:
    """The schema with its public tables' rows. No private table is opened."""
    if schema.linking is None or not schema.linking.unread:
        return schema
    with open_store(source, "data") as store:
        return with_public_from(schema, store, dialect)


def with_public_from(schema: Schema, store: Store, dialect: Dialect) -> Schema:
    linking = schema.linking
    assert linking is not None
    if not (unread := linking.unread):
        return schema
    for name in (name for name in linking.referred_first if name in unread):
        rows = _read_public(name, linking, schema, store, dialect)
        linking = replace(linking, public_rows={**linking.public_rows, name: rows})
    return schema.relinked(linking)


def _read_public(
    name: str, linking: Linking, schema: Schema, store: Store, dialect: Dialect
) -> PublicRows:
    table, codes = linking.tables[name], linking.codes(name)
    declared = table.declared
    texts = [each for each in declared.names if each in declared.ids or (each,) == table.key]
    columns = {each: column for each, column in declared.columns.items() if each not in texts}
    for each, other in codes.items():
        values = linking.public_rows[other].texts[linking.tables[other].key[0]]
        columns[each] = Category(
            type="category", values=values, nullable=declared.is_nullable(each)
        )
    lacking = {each: own for each, own in declared.undeclared.items() if each not in codes}
    flat = Schema(columns, missing=schema.missing, unused=tuple(texts), undeclared=lacking)
    cells = read_cells(store.part(name), flat, dialect, [*texts, *table.key, *codes], codes)
    if not len(cells.table):
        raise InputError(f"{cells.origin} has no rows.")
    for each, other in codes.items():
        keys.refuse_unknown_codes(cells, each, other)
    with_others(cells.table, cells.origin)
    spelt = {each: tuple(map(str.strip, cells.texts[each].to_pylist())) for each in texts}
    for each in columns:
        where = f"{cells.origin}, column {quote(each)}"
        columns[each], numbers = _holding(cells, each, where)
        spelt[each] = tuple(as_text(numbers, columns[each]))
    if table.key:
        is_referred_to = any(name in each.references.values() for each in linking.tables.values())
        _check_key(cells, table.key, spelt, is_referred_to)
    return PublicRows(spelt, {each: columns[each] for each in columns if each not in codes})


def _holding(cells: Cells, name: str, where: str) -> tuple[Column, Floats]:
    """A column that holds every cell as it is, and the cells. They are public, so that is free."""
    schema, values = cells.table.schema, cells.table.column(name)
    column, known = schema.columns[name], ~np.isnan(values)
    if (spellings := cells.table.spellings.get(name)) is not None:
        first = {fold(text): text for text in reversed(spellings)}
        listed = sorted(first.values(), key=natural_order)
        places = {fold(text): at for at, text in enumerate(listed)}
        found = np.array([places[fold(text)] for text in spellings] + [np.nan])
        entries = {"type": "category", "values": listed or ["(none)"], "nullable": column.nullable}
        return Category.parse(entries, where), found[np.where(known, values, -1).astype(int)]
    if isinstance(column, Category) or not known.any():
        return column, values
    lacking = schema.undeclared.get(name, ())
    low = min(values[known].min(), np.inf if "min" in lacking else column.min)
    high = max(values[known].max(), -np.inf if "max" in lacking else column.max)
    bounds: dict[str, Any] = {"min": float(low), "max": float(high)}
    if isinstance(column, Date):
        return column.model_copy(update=bounds), values
    if column.type == "float" and column.decimals is None:
        room = MAX_DECIMALS - len(str(int(max(-low, high))))
        exact = (p for p in range(room) if (values[known].round(p) == values[known]).all())
        bounds["decimals"] = next(exact, max(room, 0))
    return Number.parse(column.model_dump() | bounds, where), values


def _check_key(
    cells: Cells, key: tuple[str, ...], spelt: dict[str, tuple[str, ...]], is_referred_to: bool
) -> None:
    """Codes are compared as they are spelt, since 038 and 38 may be two."""
    parts = [pa.array(spelt[each], pa.large_string()) for each in key]
    for each, part in zip(key, parts, strict=True):
        keys.refuse(
            cells, keys.is_blank(part), (), f"the key {quote(each)} is blank", "Fill it in."
        )
    keys.refuse_repeats(cells, keys.combined(parts), key)
    if is_referred_to and len(cells.table) > MAX_CATEGORIES:
        raise InputError(
            f"{cells.origin} has {len(cells.table):,} keys; the limit is {MAX_CATEGORIES:,}. Use "
            "coarser codes, or a shorter public list that the private rows did not choose."
        )
    if is_referred_to:
        Category.parse({"type": "category", "values": spelt[key[0]]}, f"{cells.origin}: its keys")
