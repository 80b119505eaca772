"""Reading a file or a DataFrame into a table that obeys its schema."""

import logging
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from dpgen.common.errors import InputError, quote
from dpgen.common.types import Floats, Ints
from dpgen.tables.cells import UNREADABLE, ColumnReader, SpellingReader
from dpgen.tables.columns import DateTime
from dpgen.tables.csv_files import find_header, is_number
from dpgen.tables.dates import ZONED_TIME
from dpgen.tables.frames import follows_type
from dpgen.tables.linked import Linked
from dpgen.tables.linked_checks import note_broken_rules
from dpgen.tables.schema import Schema, fold
from dpgen.tables.source import Dialect, Source, check_size, locate_columns
from dpgen.tables.stores import Part, part_of
from dpgen.tables.strays import settle_strays
from dpgen.tables.table import Table, TableSource, conformed, with_others, with_row_numbers
from dpgen.tables.totals import check_totals, totals_hint
from dpgen.tables.undefined import check_formulas

log = logging.getLogger(__name__)

NOBODY = -1  # the person of a row with no id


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


@dataclass(frozen=True, repr=False)
class Cells:
    """Every row of one table. A stray cell is UNREADABLE, and a column that is absent is blank."""

    table: Table
    texts: Mapping[str, pa.Array]  # of the columns that were asked for as text
    problems: Mapping[str, str]  # each column's first stray
    origin: str
    row_word: str
    labels: pd.Index  # each row's line or label, where there are `texts`


def read_cells(
    part: Part,
    schema: Schema,
    dialect: Dialect,
    ids: Sequence[str],
    lenient: Collection[str] = (),
    partly: bool = False,
) -> Cells:
    """`ids` are given as text. An unreadable cell of a `lenient` column is left to the caller."""
    computed = {*schema.formulas, *schema.summaries}
    if schema.history:  # a row number that is the order must come from the file
        computed.discard(schema.roles().order or "")
    wanted = list(dict.fromkeys([*schema.columns, *ids]))
    parts: list[Floats] = []
    labels: list[pd.Index] = []
    problems: dict[str, str] = {}
    id_texts: dict[str, list[pa.Array]] = {name: [] for name in ids}
    header = partial(find_header, wanted=[name for name in wanted if name not in computed])
    with part.open(dialect, header, schema) as source:
        # A file may leave out a column that has a formula.
        absent = {name for name in computed if fold(name) not in map(fold, source.names)}
        lacking = [n for n in schema.columns if fold(n) not in map(fold, source.names)]
        if partly and absent < {*lacking} < {*schema.columns}:
            listed = ", ".join(quote(name) for name in lacking if name not in absent)
            log.warning(f"{source.origin} lacks {listed}, so it tells only of the other columns.")
            absent |= {*lacking}
        # Rows of nothing but fresh ids are counted by any one of their columns.
        names = [name for name in wanted if name not in absent] or list(schema.unused[:1])
        positions = locate_columns(source.names, names, source.origin)
        _note_left_out(source, schema)
        decimal = dialect.decimal_in(source.comma_separated)
        readers = {
            name: SpellingReader(column, schema.missing)
            if "values" in schema.undeclared.get(name, ())
            else ColumnReader(column, schema.missing, decimal, source.comma_separated)
            for name, column in schema.columns.items()
            if name not in absent
        }
        timed = [name for name in readers if isinstance(schema.columns[name], DateTime)]
        is_strict = np.array([name not in lenient for name in readers], dtype=bool)
        for chunk in source.chunks(positions):
            texts = dict(zip(names, chunk.columns, strict=True))
            timed = [name for name in timed if not _noted_zone(texts[name], name, source.origin)]
            columns = (readers[name].values(texts[name]) for name in readers)
            parts.append(np.column_stack([np.empty((len(chunk.labels), 0)), *columns]))
            if schema.weight in readers:
                weights = parts[-1][:, names.index(schema.weight)]
                for row in np.flatnonzero(weights < 0)[:1]:
                    raise InputError(
                        f"{source.origin}, {source.row_word} {chunk.labels[row]}, column "
                        f"{quote(schema.weight)}: a weight cannot be negative. If {weights[row]:g} "
                        "stands for a missing one, list it under 'missing'."
                    )
            for row, at in np.argwhere((parts[-1] == UNREADABLE) & is_strict):
                name, text = names[at], texts[names[at]][row].as_py()
                # Such a cell might be read as it stands if one other row were not there.
                is_stray = schema.allow_strays and not (
                    part.is_typed and follows_type(text, schema.columns[name], decimal)
                )
                if name not in problems or not is_stray:
                    problems[name] = (
                        f"{source.origin}, {source.row_word} {chunk.labels[row]}, column "
                        f"{quote(name)}: {readers[name].problem(text)}"
                        + totals_hint(cells[row].as_py() for cells in chunk.columns)
                    )
                if not is_stray:
                    raise InputError(problems[name])
            for name, own in id_texts.items():
                own.append(texts[name].cast(pa.large_string()))
            if ids:
                labels.append(pd.Index(chunk.labels, tupleize_cols=False))
            check_size(source.origin, sum(map(len, parts)), len(names))
    spellings = {n: list(r.spellings) for n, r in readers.items() if isinstance(r, SpellingReader)}
    values = np.concatenate([np.empty((0, len(readers))), *parts])
    for at in (at for at, name in enumerate(schema.columns) if name in absent):
        values = np.insert(values, at, np.nan, axis=1)
    if len(values):
        check_totals(Table(schema, values), source.origin)
    whole = {
        n: pa.chunked_array(t, pa.large_string()).combine_chunks() for n, t in id_texts.items()
    }
    table = Table(schema, values, spellings)
    lines = pd.Index([], dtype=int).append(labels)
    return Cells(table, whole, problems, source.origin, source.row_word, lines)


def _read(
    given: TableSource,
    schema: Schema,
    dialect: Dialect,
    role: str,
    ids: Sequence[str],
    partly: bool = False,
) -> tuple[Table, str, Mapping[str, pa.Array]]:
    if schema.is_linked:
        raise InputError(f"{role}: one table was expected, and the schema has linked 'tables'.")
    numbering = [schema.unit] if schema.summaries and schema.unit else []
    read = read_cells(part_of(given, role), schema, dialect, [*ids, *numbering], (), partly)
    table, texts = read.table, read.texts
    if not len(table):
        raise InputError(f"{read.origin} has no rows.")
    if schema.allow_strays:
        units = texts.get(schema.unit or "")
        nobody = None if units is None else numbered(units, schema) == NOBODY
        if not (kept := settle_strays(table.values, schema, read.problems, nobody)).any():
            raise InputError(f"{read.origin} has no row that fits the schema.")
        table, texts = table.take(kept), {name: own.filter(kept) for name, own in texts.items()}
    table = with_others(table, read.origin)
    if numbering:
        by_person = replace(table, persons=persons_of(texts, schema, read.origin))
        table = replace(with_row_numbers(by_person, schema), persons=None)
    return table, read.origin, texts


def _noted_zone(texts: pa.Array, name: str, origin: str) -> bool:
    zoned = texts.filter(pc.match_substring_regex(texts.cast(pa.string()), ZONED_TIME))
    if len(zoned):
        log.warning(
            f"{origin}: the time zones of {quote(name)} are dropped, and {quote(zoned[0].as_py())} "
            "is read as its clock showed it. To compare times across zones, save them all in one."
        )
    return bool(len(zoned))


def _note_left_out(source: Source, schema: Schema) -> None:
    listed_names = {"", *map(fold, [*schema.written, *schema.unused])}
    others = [name for name in source.names if fold(name) not in listed_names]
    if others:
        listed = ", ".join(map(quote, others[:10])) + (", ..." if len(others) > 10 else "")
        log.warning(f"{source.origin}: left out, as the schema does not list them: {listed}.")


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
