"""A DataFrame or a Parquet file as a source.

A cell's text follows its value and not its column's type, which depends on the other rows: one
blank makes pandas hold every other row's 7 as 7.0.
"""

import re
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from decimal import Decimal
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from dpgen.common.errors import InputError, quote
from dpgen.tables.columns import fold
from dpgen.tables.source import (
    CHUNK_CELLS,
    MAX_CELL_LENGTH,
    Chunk,
    Source,
    check_size,
    check_width,
)

PARQUET_SUFFIXES = (".parquet", ".pq")
_UNNAMED_INDEX = re.compile(r"^__index_level_\d+__$")


def frame_source(frame: pd.DataFrame, origin: str, numeric: Collection[str], mark: str) -> Source:
    """The columns whose folded names are in `numeric` get the decimal mark that will read them."""
    check_width(origin, frame.shape[1])
    names = list(map(str, frame.columns))

    def chunks(positions: Sequence[int]) -> Iterator[Chunk]:
        check_size(origin, len(frame), len(positions))
        step = CHUNK_CELLS // len(positions)
        for start in range(0, len(frame), step):
            part = frame.iloc[start : start + step]
            columns = [
                _texts(part.iloc[:, at], names[at], origin, numeric, mark) for at in positions
            ]
            yield Chunk(list(part.index), columns)

    return Source(origin, names, chunks)


@contextmanager
def open_parquet(path: Path, numeric: Collection[str], mark: str) -> Iterator[Source]:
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

            def chunks(positions: Sequence[int]) -> Iterator[Chunk]:
                check_size(origin, metadata.num_rows, len(positions))
                wanted, first = [names[at] for at in positions], 1
                for batch in file.iter_batches(CHUNK_CELLS // len(wanted), columns=wanted):
                    columns = [_texts(batch[name], name, origin, numeric, mark) for name in wanted]
                    yield Chunk(range(first, first + len(batch)), columns)
                    first += len(batch)

            yield Source(origin, names, chunks)
    except (OSError, UnicodeError, pa.ArrowException) as error:
        cause = getattr(error, "strerror", None) or f"not a sound Parquet file: {quote(error, 100)}"
        raise InputError(f"cannot read {path}: {cause}.") from None


def _texts(
    cells: pd.Series | pa.Array, name: str, origin: str, numeric: Collection[str], mark: str
) -> pa.Array:
    where, is_numeric = f"{origin}, column {quote(name)}", fold(name) in numeric
    mark = mark if is_numeric else "."
    if isinstance(cells, pa.ExtensionArray):  # such as pandas's periods and intervals
        cells = cells.to_pandas()
    if isinstance(cells, pd.Series):
        if cells.dtype.kind in "iufbM" or isinstance(cells.dtype, pd.StringDtype):
            with suppress(UnicodeError, TypeError, pa.ArrowException):
                cells = pa.chunked_array(pa.array(cells, from_pandas=True)).combine_chunks()
        if isinstance(cells, pd.Series):
            return _spelt_cells(cells.tolist(), mark, where)
    if pa.types.is_nested(cells.type):
        raise InputError(f"{where} holds lists or records, and not single values.")
    if is_numeric and (pa.types.is_integer(cells.type) or pa.types.is_floating(cells.type)):
        known = pc.if_else(pc.is_null(cells, nan_is_null=True), "", cells.cast(pa.string()))
        return pc.replace_substring(known, ".", mark)
    if pa.types.is_float32(cells.type):
        cells = cells.cast(pa.string()).cast(pa.float64())
    coded = cells.dictionary_encode()
    # A stored dictionary may list values that no row holds.
    used, codes = np.unique(coded.indices.cast(pa.int64()).fill_null(-1), return_inverse=True)
    try:
        distinct = coded.dictionary.take(pa.array(used, mask=used < 0)).to_pylist()
    except (OverflowError, ValueError) as error:
        raise InputError(f"{where} cannot be read: {error}.") from None
    return pa.DictionaryArray.from_arrays(codes, _spelt_cells(distinct, mark, where))


def _spelt_cells(cells: Sequence[Any], mark: str, where: str) -> pa.Array:
    try:
        texts = [cell if type(cell) is str else _spelt(cell, mark) for cell in cells]
        if max(map(len, texts), default=0) > MAX_CELL_LENGTH:
            raise InputError(f"{where}: a cell has over {MAX_CELL_LENGTH:,} characters.")
        return pa.array(texts, pa.string())
    except UnicodeError:
        raise InputError(f"{where} holds text that is not Unicode.") from None


def _spelt(cell: Any, mark: str) -> str:
    if pd.isna(cell) is True:
        return ""
    if isinstance(cell, float | np.floating) and float(cell).is_integer():
        return str(int(cell))
    if isinstance(cell, float | np.floating | Decimal):
        return str(cell).replace(".", mark)
    return cell.decode() if isinstance(cell, bytes) else str(cell)
