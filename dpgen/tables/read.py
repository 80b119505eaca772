"""Reading a file or a DataFrame into a table that obeys its schema."""

import logging
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import replace

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from dpgen.common.errors import InputError, quote
from dpgen.common.logs import counts_summed
from dpgen.common.types import Bools, Ints
from dpgen.tables.cell_blocks import cell_blocks
from dpgen.tables.csv_files import is_number
from dpgen.tables.linked import Linked
from dpgen.tables.linked_checks import note_broken_rules
from dpgen.tables.schema import Schema
from dpgen.tables.source import Dialect
from dpgen.tables.stores import part_of
from dpgen.tables.strays import Strays
from dpgen.tables.table import Table, TableSource, conformed, with_others, with_row_numbers
from dpgen.tables.undefined import check_formulas

log = logging.getLogger(__name__)

NOBODY = -1  # the person of a row with no id
SOUGHT_IDS = 20_000  # of the first block, in later ones, to tell whether a person has several rows


def read_table(source: TableSource, schema: Schema, dialect: Dialect, role: str = "data") -> Table:
    """The schema's columns, with numbers clamped. `role` names a DataFrame in messages."""
    schema.require_declared()
    table, origin, _ = _read(source, schema, dialect, role, ids=())
    return conformed(table, origin, dialect.is_of_release)


def read_partly(
    source: TableSource, schema: Schema, dialect: Dialect, role: str, ids: Sequence[str]
) -> tuple[Table, str, Mapping[str, pa.Array]]:
    """Rows that may lack some columns, which are then blank; their origin; and `ids` as text."""
    return _read(source, schema, dialect, role, ids, partly=True)


def read_private(
    source: TableSource, schema: Schema, dialect: Dialect
) -> tuple[Table, Ints | None]:
    """The keeper's table, which must hold the ids too; and each row's person, under a `unit`."""
    table, origin, ids = _read(source, schema, dialect, "data", [*schema.ids, *schema.design])
    check_formulas(table := conformed(table, origin), origin)
    table = replace(table, groups=groups_of(ids, schema))
    persons = persons_of(ids, schema, origin)
    if schema.row_rules() and not table.spellings:
        note_broken_rules(Linked.of_history(replace(table, persons=persons)), origin)
    return table, persons


def read_people(
    source: TableSource, schema: Schema, unit: str, dialect: Dialect, role: str
) -> Table:
    """As `read_table`, with each row's person by the id `unit`."""
    schema.require_declared()
    by_unit = replace(schema, unit=unit)
    table, origin, ids = _read(source, by_unit, dialect, role, [unit])
    persons = persons_of(ids, by_unit, origin)
    return replace(conformed(table, origin, dialect.is_of_release), schema=schema, persons=persons)


def read_unclamped(source: TableSource, schema: Schema, dialect: Dialect) -> Table:
    """For a release, whose numbers may lie outside the bounds under `laplace`."""
    ids = [schema.unit] if schema.history and schema.unit else []
    table, origin, texts = _read(source, schema, dialect, "data", ids)
    return replace(table, persons=persons_of(texts, schema, origin)) if ids else table


def read_head(source: TableSource, schema: Schema) -> tuple[Table, bool]:
    """The first block of a release of one table, which may be long; and whether that is all."""
    blocks = cell_blocks(part_of(source, "data"), schema, Dialect(), (), streamed=True)
    with closing(blocks):
        first = next(blocks)
    return first.table, first.is_last


def can_stream(schema: Schema) -> bool:
    """Otherwise rows belong together by their ids, wherever they lie."""
    return schema.is_one_table and not (schema.unit or schema.design)


def stream_private(
    source: TableSource, schema: Schema, dialect: Dialect, take: Callable[[Table], None]
) -> None:
    """As `read_private`, for a schema that `can_stream`. `take` is given each block in turn."""
    seen: dict[str, list[pa.Array]] = {name: [] for name in schema.ids}
    with counts_summed():
        for table, origin, ids in _blocks(source, schema, dialect, "data", [*seen], streamed=True):
            check_formulas(table := conformed(table, origin), origin)
            for name, own in seen.items():
                own.append(_among(ids[name], own[0]) if own else ids[name])
            take(table)
    persons_of({name: pa.concat_arrays(own) for name, own in seen.items()}, schema, origin)


def _among(ids: pa.Array, first: pa.Array) -> pa.Array:
    """Some of the ids that repeat one of the `first`."""
    return ids.filter(pc.is_in(ids, first[:: 1 + len(first) // SOUGHT_IDS]))[:SOUGHT_IDS]


def _read(
    given: TableSource,
    schema: Schema,
    dialect: Dialect,
    role: str,
    ids: Sequence[str],
    partly: bool = False,
) -> tuple[Table, str, Mapping[str, pa.Array]]:
    (whole,) = _blocks(given, schema, dialect, role, ids, partly)
    return whole


def _blocks(
    given: TableSource,
    schema: Schema,
    dialect: Dialect,
    role: str,
    ids: Sequence[str],
    partly: bool = False,
    streamed: bool = False,
) -> Iterator[tuple[Table, str, Mapping[str, pa.Array]]]:
    if schema.is_linked:
        raise InputError(f"{role}: one table was expected, and the schema has linked 'tables'.")
    numbering = [schema.unit] if schema.summaries and schema.unit else []
    part, strays = part_of(given, role), Strays(schema)
    for read in cell_blocks(part, schema, dialect, [*ids, *numbering], (), partly, streamed):
        table, texts = read.table, read.texts
        if not len(table) + table.start:
            raise InputError(f"{read.origin} has no rows.")
        if schema.allow_strays:
            kept = strays.settled(table.values, read.problems)
            if read.is_last:
                strays.report(read.problems)
            if schema.unit and schema.unit in texts:
                kept &= _has_unit(texts[schema.unit], schema, strays.most)
            if read.is_last and not (table.start or kept.any()):
                raise InputError(f"{read.origin} has no row that fits the schema.")
            if not kept.all():
                table, texts = table.take(kept), {n: own.filter(kept) for n, own in texts.items()}
        table = with_others(table, read.origin)
        if numbering:
            by_person = replace(table, persons=persons_of(texts, schema, read.origin))
            table = replace(with_row_numbers(by_person, schema), persons=None)
        yield table, read.origin, texts


def _has_unit(ids: pa.Array, schema: Schema, most_strays: int) -> Bools | bool:
    """If many rows lack one, they are kept for `persons_of` to refuse."""
    nobody = numbered(ids, schema) == NOBODY
    if not 0 < nobody.sum() <= most_strays:
        return True
    log.warning(f"As strays, {nobody.sum():,} row(s) with no {quote(schema.unit)} are left out.")
    return ~nobody


def persons_of(ids: Mapping[str, pa.Array], schema: Schema, origin: str) -> Ints | None:
    """A number for each row's person, where the schema has a unit. Otherwise repeats are noted."""
    if schema.unit is not None:
        persons = numbered(ids[schema.unit], schema)
        if (unknown := persons == NOBODY).any():
            raise InputError(
                f"{origin}: {unknown.sum():,} row(s) have no {quote(schema.unit)}, and the first "
                f"is row {unknown.argmax() + 1:,} of the table. Fill in each row's person."
            )
        return persons
    for name, texts in ids.items():
        persons = numbered(texts, schema)
        # An id that most rows lack names someone else, such as a contact.
        known = persons[persons != NOBODY]
        is_own = name not in (schema.strata, schema.clusters) and 2 * len(known) > len(persons)
        if is_own and (most := np.bincount(known).max()) > 1:
            log.warning(
                f"{origin}: the id {quote(name)} repeats, in up to {most:,} rows. The guarantee is "
                "for a row and not a person. To keep one row for each, add "
                f"{quote(f'unit: {name}')} to the schema; with 'history' too, all are kept."
            )
    return None


def groups_of(texts: Mapping[str, pa.Array], schema: Schema) -> Ints | None:
    """Numbers for each row's cluster and stratum, at [row, 2]. Strata may reuse clusters' labels.

    A row with no cluster is one by itself, and those with no stratum share one.
    """
    if not schema.design:
        return None
    *strata, clusters = (_labelled(texts[name], schema) for name in schema.design)
    within = strata[0] + 1 if strata else np.zeros_like(clusters)
    clusters = np.where(clusters == NOBODY, -1 - np.arange(len(clusters)), clusters)
    return np.c_[np.unique(np.c_[within, clusters], axis=0, return_inverse=True)[1], within]


def _labelled(texts: pa.Array, schema: Schema) -> Ints:
    """Labels that are one number are one label, since pandas keeps 1.10 only beside a word."""

    def plain(label: str) -> str:
        try:
            return repr(float(label) + 0.0)
        except ValueError:
            return label

    labels = folded_ids(texts).dictionary_encode()
    own = [plain(label) for label in labels.dictionary.to_pylist()]
    words = ["", *(word for word in schema.missing if not is_number(word))]  # 99 may be a cluster
    blanks = folded_ids(pa.array(words, pa.large_string())).to_pylist()
    numbers = np.where(np.isin(own, blanks), NOBODY, pd.factorize(np.array(own))[0])
    return numbers[labels.indices.to_numpy()]


def numbered(texts: pa.Array, schema: Schema) -> Ints:
    """A number for each row's id, or NOBODY."""
    ids = folded_ids(texts)
    blank = pc.is_in(ids, folded_ids(pa.array(["", *schema.missing], pa.large_string())))
    return np.where(blank, NOBODY, ids.dictionary_encode().indices.to_numpy())


def folded_ids(ids: pa.Array) -> pa.Array:
    """Without differences of case, spacing, or the zeros that a spreadsheet adds and drops."""
    ids = pc.utf8_trim_whitespace(pc.utf8_lower(pc.utf8_normalize(ids, "NFKC")))
    ids = pc.replace_substring_regex(ids, r"\s+", " ")
    return pc.replace_substring_regex(ids, r"^(-?)0*(\d+)([.,]0{1,2})?$", r"\1\2")
