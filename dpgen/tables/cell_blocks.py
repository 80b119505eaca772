"""Reading the cells of a schema's columns from a source, whole or in blocks of rows."""

import logging
from collections.abc import Collection, Generator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from dpgen.common.errors import InputError, quote
from dpgen.common.kernels import threaded
from dpgen.common.types import Floats
from dpgen.tables.cells import UNREADABLE, ColumnReader, SpellingReader, as_texts
from dpgen.tables.columns import DateTime
from dpgen.tables.csv_files import find_header
from dpgen.tables.dates import ZONED_TIME
from dpgen.tables.frames import follows_type
from dpgen.tables.schema import Schema, fold
from dpgen.tables.source import BLOCK_CELLS, Chunk, Dialect, Source, check_size, locate_columns
from dpgen.tables.stores import Part
from dpgen.tables.table import CELL_WORK, Table
from dpgen.tables.totals import Totals, totals_hint

log = logging.getLogger(__name__)


@dataclass(frozen=True, repr=False)
class Cells:
    """Rows of one table. A stray cell is UNREADABLE, and a column that is absent is blank."""

    table: Table
    texts: Mapping[str, pa.Array]  # of the columns that were asked for as text
    problems: Mapping[str, str]  # each column's first stray so far
    origin: str
    row_word: str
    labels: pd.Index  # each row's line or label, where there are `texts`
    is_last: bool


def read_cells(
    part: Part, schema: Schema, dialect: Dialect, ids: Sequence[str], lenient: Collection[str] = ()
) -> Cells:
    """Every row."""
    (cells,) = cell_blocks(part, schema, dialect, ids, lenient)
    return cells


def cell_blocks(
    part: Part,
    schema: Schema,
    dialect: Dialect,
    ids: Sequence[str],
    lenient: Collection[str] = (),
    partly: bool = False,
    streamed: bool = False,
) -> Generator[Cells, None, None]:
    """One block with every row or, if they are `streamed`, as many blocks as it takes.

    `ids` are given as text. An unreadable cell of a `lenient` column is left to the caller. With
    `partly`, the source may lack some columns.
    """
    computed = {*schema.formulas, *schema.summaries}
    if schema.history:  # a row number that is the order must come from the file
        computed.discard(schema.roles().order or "")
    wanted = list(dict.fromkeys([*schema.columns, *ids]))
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
        reader = _Reader(source, schema, dialect, names, ids, lenient, part.is_typed)
        for chunk in source.chunks(positions, streamed):
            if streamed and reader.waiting * len(names) >= BLOCK_CELLS:
                yield reader.block(is_last=False)
            reader.add(chunk)
            check_size(source.origin, reader.rows, len(names), streamed=streamed)
    yield reader.block(is_last=True)


class _Reader:
    """It takes in chunks of the columns `names`, and gives their values out in blocks."""

    def __init__(
        self,
        source: Source,
        schema: Schema,
        dialect: Dialect,
        names: Sequence[str],
        ids: Sequence[str],
        lenient: Collection[str],
        is_typed: bool,
    ) -> None:
        self._source, self._schema, self._names = source, schema, names
        self._lenient, self._is_typed = lenient, is_typed
        self._decimal = dialect.decimal_in(source.comma_separated)
        self._readers = {
            name: SpellingReader(column, schema.missing)
            if "values" in schema.undeclared.get(name, ())
            else ColumnReader(column, schema.missing, self._decimal, source.comma_separated)
            for name, column in schema.columns.items()
            if name in names
        }
        self._timed = [name for name in self._readers if isinstance(schema.columns[name], DateTime)]
        self._problems: dict[str, str] = {}
        self._totals, self.rows, self.waiting = Totals(schema), 0, 0
        self._parts: list[Floats] = []  # at [column, row]
        self._labels: list[pd.Index] = []
        self._ids: dict[str, list[pa.Array]] = {name: [] for name in ids}

    def add(self, chunk: Chunk) -> None:
        texts, origin = dict(zip(self._names, chunk.columns, strict=True)), self._source.origin
        self._timed = [name for name in self._timed if not _noted_zone(texts[name], name, origin)]
        values = np.full((len(self._schema.columns), len(chunk.labels)), np.nan)
        columns = dict(zip(self._schema.columns, values, strict=True))

        def fill(name: str) -> None:
            columns[name][:] = self._readers[name].values(texts[name])

        threaded(fill, self._readers, CELL_WORK * values.size)
        if (weight := self._schema.weight) in self._readers:
            for row in np.flatnonzero(columns[weight] < 0)[:1]:
                raise InputError(
                    f"{self._place(chunk, row, weight)}: a weight cannot be negative. If "
                    f"{columns[weight][row]:g} stands for a missing one, list it under 'missing'."
                )
        if (unreadable := values == UNREADABLE).any():
            for row, at in np.argwhere(unreadable.T):
                if (name := list(columns)[at]) not in self._lenient:
                    self._refuse_unless_stray(chunk, row, name)
        for name, own in self._ids.items():
            own.append(as_texts(texts[name], self._decimal).cast(pa.large_string()))
        if self._ids:
            self._labels.append(pd.Index(chunk.labels, tupleize_cols=False))
        self._parts.append(values)
        self.rows, self.waiting = self.rows + len(chunk.labels), self.waiting + len(chunk.labels)

    def _place(self, chunk: Chunk, row: int, name: str) -> str:
        source = self._source
        return f"{source.origin}, {source.row_word} {chunk.labels[row]}, column {quote(name)}"

    def _refuse_unless_stray(self, chunk: Chunk, row: int, name: str) -> None:
        def spelt(cells: pa.Array) -> str:
            return str(as_texts(cells[row : row + 1], self._decimal)[0].as_py())

        text = spelt(chunk.columns[self._names.index(name)])
        # Such a cell might be read as it stands if one other row were not there.
        is_stray = self._schema.allow_strays and not (
            self._is_typed and follows_type(text, self._schema.columns[name], self._decimal)
        )
        if name not in self._problems or not is_stray:
            problem = self._readers[name].problem(text) + totals_hint(map(spelt, chunk.columns))
            self._problems[name] = f"{self._place(chunk, row, name)}: {problem}"
        if not is_stray:
            raise InputError(self._problems[name])

    def block(self, is_last: bool) -> Cells:
        """The rows since the last one."""
        source, readers = self._source, self._readers.items()
        values = np.concatenate([np.empty((len(self._schema.columns), 0)), *self._parts], axis=1).T
        if len(values):
            self._totals.add(values)
        if is_last:
            self._totals.check(source.origin)
        spellings = {n: list(r.spellings) for n, r in readers if isinstance(r, SpellingReader)}
        table = Table(self._schema, values, spellings, start=self.rows - self.waiting)
        texts = {
            name: pa.chunked_array(own, pa.large_string()).combine_chunks()
            for name, own in self._ids.items()
        }
        labels = pd.Index([], dtype=int).append(self._labels)
        self._parts, self._labels, self.waiting = [], [], 0
        self._ids = {name: [] for name in texts}
        return Cells(table, texts, self._problems, source.origin, source.row_word, labels, is_last)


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
