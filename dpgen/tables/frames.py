"""Reading a DataFrame or a Parquet file, by spelling its cells as text.

A column's type depends on all its rows. One blank makes pandas hold every other row's 7 as 7.0, and
one word keeps every other row's `01` from becoming 1. So what a cell is read as follows its value,
and never its type.
"""

import logging
import math
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from decimal import Decimal
from pathlib import Path
from typing import Any, cast

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from dpgen.common.errors import InputError, quote
from dpgen.tables.cells import are_numbers, as_texts
from dpgen.tables.columns import MAX_CATEGORY_LENGTH, TRUTHS, Category, Column, Date, Number, fold
from dpgen.tables.schema import Schema
from dpgen.tables.source import (
    CHUNK_CELLS,
    MAX_CELL_LENGTH,
    Chunk,
    Dialect,
    Hint,
    Source,
    check_size,
    check_width,
)

log = logging.getLogger(__name__)

PARQUET_SUFFIXES = (".parquet", ".pq")
EXACT_FLOATS = 2**53  # past this, a float has lost a whole number's last digits
_UNNAMED_INDEX = re.compile(r"^__index_level_\d+__$")
_WHOLE = re.compile(r"([+-]?)0*(\d+)", re.ASCII)
_FLOAT = re.compile(r"[+-]?((\d+\.?\d*|\.\d+)(e[+-]?\d+)?|inf(inity)?)", re.ASCII | re.IGNORECASE)
_TYPED = re.compile(r"true|false|[+-]?(inf(inity)?|[.,]?\d[\d.,:/ T-]*(e[+-]?\d+)?)", re.IGNORECASE)
_MIDNIGHT = re.compile(r"(\d{4}-\d\d-\d\d)[ T]00:00(:00)?")


def frame_source(
    frame: pd.DataFrame, origin: str, dialect: Dialect, schema: Schema | None
) -> Source:
    check_width(origin, frame.shape[1])
    names = list(map(str, frame.columns))

    def chunks(positions: Sequence[int], streamed: bool) -> Iterator[Chunk]:
        check_size(origin, len(frame), len(positions), streamed=streamed)
        spellers = {at: _Speller(names[at], origin, dialect, schema) for at in positions}
        step = CHUNK_CELLS // len(positions)
        for start in range(0, len(frame), step):
            part = frame.iloc[start : start + step]
            columns = [spellers[at].texts(part.iloc[:, at]) for at in positions]
            yield Chunk(cast(Sequence[object], part.index), columns)

    hints = {
        name: Hint(
            _Speller(name, origin, dialect, None).texts(kind.categories.to_series()).tolist()
        )
        for name, kind in zip(names, frame.dtypes, strict=True)
        if schema is None and isinstance(kind, pd.CategoricalDtype) and kind.ordered
    }
    return Source(origin, names, chunks, hints=hints)


@contextmanager
def open_parquet(path: Path, dialect: Dialect, schema: Schema | None) -> Iterator[Source]:
    origin = str(path)
    try:
        with path.open("rb") as handle:
            metadata = pq.read_metadata(handle)
            check_width(origin, metadata.num_columns)
            paths = [metadata.schema.column(at).path for at in range(metadata.num_columns)]
            # As dictionaries, so that one long text in many rows is held once.
            file = pq.ParquetFile(handle, metadata=metadata, read_dictionary=paths)
            # pandas stores an index with no name as a column. It has none in a CSV file either.
            names = [_UNNAMED_INDEX.sub("", name) for name in file.schema_arrow.names]
            stored = metadata.schema.to_arrow_schema() if schema is None else ()
            hints = {each.name: Hint() for each in stored if getattr(each.type, "ordered", False)}

            def chunks(positions: Sequence[int], streamed: bool) -> Iterator[Chunk]:
                check_size(origin, metadata.num_rows, len(positions), streamed=streamed)
                wanted, first = [names[at] for at in positions], 1
                spellers = {name: _Speller(name, origin, dialect, schema) for name in wanted}
                for batch in file.iter_batches(CHUNK_CELLS // len(wanted), columns=wanted):
                    columns = [spellers[name].texts(batch[name]) for name in wanted]
                    for name in hints.keys() & wanted:
                        levels = spellers[name].texts(batch[name].dictionary_encode().dictionary)
                        hints[name] = Hint(
                            [*dict.fromkeys([*hints[name].values, *levels.tolist()])]
                        )
                    yield Chunk(range(first, first + len(batch)), columns)
                    first += len(batch)

            yield Source(origin, names, chunks, hints=hints)
    except (OSError, UnicodeError, pa.ArrowException) as error:
        cause = getattr(error, "strerror", None) or f"not a sound Parquet file: {quote(error, 100)}"
        raise InputError(f"cannot read {path}: {cause}.") from None


class _Speller:
    """Spells one column's cells. With no schema, as for a draft, text stays as it is."""

    def __init__(self, name: str, origin: str, dialect: Dialect, schema: Schema | None) -> None:
        self._where = f"{origin}, column {quote(name)}"
        listed = {fold(known): known for known in schema.written} if schema else {}
        name = listed.get(fold(name), name)
        column = schema.columns.get(name) if schema else None
        self._numeric, self._is_date = isinstance(column, Number), isinstance(column, Date)
        self._mark = (self._numeric and dialect.decimal_in(comma_separated=True)) or "."
        # A date that is all digits loses its first zero when pandas takes it for a number.
        example = column.spelt([column.max])[0] if isinstance(column, Date) else ""
        self._date_digits = len(example) if example.isdecimal() else 0
        self._is_label = schema is not None and not self._numeric

        values = column.values if isinstance(column, Category) else ()
        self._declared = {_canonical(value): value for value in values}
        self._ambiguous = {text for text, n in Counter(map(_canonical, values)).items() if n > 1}
        # The cells' own spellings decide what is published, or which rows are one person's.
        self._is_published = schema is not None and "values" in schema.undeclared.get(name, ())
        self._respells = self._is_published or (schema is not None and name == schema.unit)
        # Text and a number must agree here too, though a file's 389 is not its listed 0389.
        self._has_other = isinstance(column, Category) and column.other is not None
        self._warned = False

    def texts(self, cells: pd.Series | pa.Array) -> pa.Array:
        if isinstance(cells, pa.ExtensionArray):  # such as pandas's periods and intervals
            cells = cells.to_pandas()
        if isinstance(cells, pd.Series):
            if (narrow := _narrow_floats(cells.dtype)) is not None:
                cells = pd.Series(cells.to_numpy(narrow))
            if cells.dtype.kind in "iufbM" or isinstance(cells.dtype, pd.StringDtype):
                with suppress(UnicodeError, TypeError, pa.ArrowException):
                    cells = pa.chunked_array(pa.array(cells, from_pandas=True)).combine_chunks()
            if isinstance(cells, pd.Series):
                return self._spelt_cells(cells.tolist())
        if pa.types.is_nested(cells.type):
            raise InputError(f"{self._where} holds lists or records, and not single values.")
        if pa.types.is_dictionary(cells.type) and pa.types.is_floating(cells.type.value_type):
            cells = cells.dictionary_decode()
        if pa.types.is_float16(
            cells.type
        ):  # Arrow would spell it as the wider float that it equals
            cells = pa.array(cells.to_numpy(zero_copy_only=False).astype(str).astype(float))
        if pa.types.is_float32(cells.type):  # each is the wider float that it is spelt as
            coded = cells.dictionary_encode()
            cells = coded.dictionary.cast(pa.string()).cast(pa.float64()).take(coded.indices)
        if are_numbers(cells) and self._numeric and not self._date_digits:
            return as_texts(cells, self._mark) if self._is_date else cells
        coded = cells.dictionary_encode()
        # A stored dictionary may list values that no row holds.
        places = coded.indices.cast(pa.int64()).fill_null(-1).to_numpy() + 1
        is_used = np.bincount(places) > 0
        used, codes = np.flatnonzero(is_used) - 1, (is_used.cumsum() - 1).take(places)
        try:
            distinct = coded.dictionary.take(pa.array(used, mask=used < 0)).to_pylist()
        except (OverflowError, ValueError) as error:
            raise InputError(f"{self._where} cannot be read: {error}.") from None
        return pa.DictionaryArray.from_arrays(codes, self._spelt_cells(distinct))

    def _spelt_cells(self, cells: Sequence[Any]) -> pa.Array:
        try:
            texts = [cell if isinstance(cell, str) else self._spelt_value(cell) for cell in cells]
            if max(map(len, texts), default=0) > MAX_CELL_LENGTH:
                raise InputError(f"{self._where}: a cell has over {MAX_CELL_LENGTH:,} characters.")
            if self._respells:
                texts = list(map(self._respelt, texts))
            elif self._has_other:
                texts = list(map(self._as_listed, texts))
            return pa.array(texts, pa.string())
        except UnicodeError:
            raise InputError(f"{self._where} holds text that is not Unicode.") from None

    def _spelt_value(self, cell: Any) -> str:
        """A cell that is not text. It is refused if its type has lost which label it was."""
        text = _spelt(cell, self._mark)
        if self._date_digits and text.isdecimal():
            return text.zfill(self._date_digits)
        is_float = isinstance(cell, float | np.floating)
        rounded = self._is_label and is_float and EXACT_FLOATS <= abs(cell) < math.inf
        if rounded or (self._ambiguous and _canonical(text) in self._ambiguous):
            raise InputError(
                f"{self._where}: {quote(cell)} is not text, and could stand for several values. "
                "Read the column as text, with dtype=str."
            )
        return text

    def _as_listed(self, text: str) -> str:
        canonical = _canonical(text)
        return text if canonical in self._ambiguous else self._declared.get(canonical, text)

    def _respelt(self, text: str) -> str:
        canonical = _canonical(text)
        respelt = self._declared.get(canonical, canonical)
        if self._is_published and not self._warned and text.startswith("0") and respelt != text:
            self._warned = True
            log.warning(
                f"{self._where}: {quote(text)} is read as {quote(respelt)}, as it would be in a "
                "column of numbers. To keep the spelling, declare the 'values' or give a CSV file."
            )
        return respelt


def follows_type(text: str, column: Column, decimal: str | None) -> bool:
    """Whether an unreadable cell could be readable, had pandas given its column another type."""
    if isinstance(column, Date):
        return any(map(str.isdigit, text))
    if isinstance(column, Number):
        return bool(_TYPED.fullmatch(text.strip())) and (
            decimal == "," or not _FLOAT.fullmatch(text.strip())
        )
    listed = map(_canonical, (*column.values, *(TRUTHS if column.type == "boolean" else ())))
    return _canonical(text.replace(",", ".")) in listed


def _narrow_floats(kind: Any) -> Any:
    """The type inside a categorical or sparse column, where a list would widen its 0.1."""
    inner: Any = kind.categories.dtype if isinstance(kind, pd.CategoricalDtype) else None
    inner = kind.subtype if isinstance(kind, pd.SparseDtype) else inner
    return inner if inner is not None and inner.kind == "f" and inner.itemsize < 8 else None


def _canonical(text: str) -> str:
    """One spelling for a text, and for the number, boolean or day that pandas could make of it."""
    if len(word := text.strip()) > MAX_CATEGORY_LENGTH:
        return text
    if whole := _WHOLE.fullmatch(word):
        return f"-{whole[2]}" if whole[1] == "-" and whole[2] != "0" else whole[2]
    if _FLOAT.fullmatch(word):
        if EXACT_FLOATS <= abs(number := float(word)) < math.inf:
            return text  # as a float it would be refused
        # pandas's own parser can be off in a long number's last digits.
        return str(int(number)) if number.is_integer() else f"{number:.12g}"
    if word.lower() in ("true", "false"):
        return word.capitalize()
    return day[1] if (day := _MIDNIGHT.fullmatch(word)) else text


def _spelt(cell: Any, mark: str) -> str:
    if pd.isna(cell) is True:
        return ""
    if isinstance(cell, float | np.floating) and float(cell).is_integer():
        return str(int(cell))
    if isinstance(cell, float | np.floating | Decimal):
        return str(cell).replace(".", mark)
    return cell.decode() if isinstance(cell, bytes) else str(cell)
