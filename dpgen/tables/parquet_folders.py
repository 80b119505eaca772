"""One table as a folder of Parquet files, such as Spark, DuckDB and Arrow write."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from dpgen.common.errors import InputError, quote
from dpgen.common.urls import is_url
from dpgen.tables.columns import fold
from dpgen.tables.frames import PARQUET_SUFFIXES, frame_source, open_parquet
from dpgen.tables.schema import Schema
from dpgen.tables.source import Chunk, Dialect, Source, check_size, locate_columns, reading

NO_VALUE = "__HIVE_DEFAULT_PARTITION__"


class Piece(NamedTuple):
    path: Path
    constants: dict[str, str]  # the columns that its folders name, as in year=2020/


def parquet_pieces(source: object) -> list[Piece]:
    """None but for a folder that has nothing else. Names that start with . or _ do not count."""
    if not isinstance(source, str | os.PathLike) or is_url(source) or not Path(source).is_dir():
        return []

    def refuse(error: OSError) -> None:  # a folder that is skipped would lose rows in silence
        raise InputError(f"cannot read {error.filename}: {error.strerror}.")

    pieces = []
    for home, folders, files in os.walk(str(source), onerror=refuse, followlinks=True):
        folders[:] = sorted(name for name in folders if "=" in name or name[0] not in "._")
        named = (part.partition("=") for part in Path(home).relative_to(source).parts)
        constants = {unquote(k): unquote(v) * (v != NO_VALUE) for k, equals, v in named if equals}
        for path in (Path(home, name) for name in sorted(files) if name[0] not in "._"):
            if path.suffix.lower() not in PARQUET_SUFFIXES:
                return []
            pieces.append(Piece(path, constants))
    return pieces


def _metadata(piece: Piece) -> pq.FileMetaData:
    with reading(piece.path, any_size=True):
        return pq.read_metadata(piece.path)


def is_one_table(source: object) -> bool:
    """With no schema to say so: whether it has Parquet files that all have the same columns."""
    pieces = parquet_pieces(source)
    return len({frozenset(map(fold, _metadata(piece).schema.names)) for piece in pieces}) == 1


@contextmanager
def open_pieces(
    folder: Path, pieces: Sequence[Piece], dialect: Dialect, schema: Schema | None
) -> Iterator[Source]:
    """Every file must have the same columns, so that no one of them decides how others are read."""

    def names_of(piece: Piece, file: Source) -> list[str]:
        own = {fold(name) for name in file.names}
        return [*file.names, *(name for name in piece.constants if fold(name) not in own)]

    with open_parquet(pieces[0].path, dialect, schema) as first:
        names = names_of(pieces[0], first)

    def chunks(positions: Sequence[int], streamed: bool) -> Iterator[Chunk]:
        rows = sum(_metadata(piece).num_rows for piece in pieces)
        check_size(str(folder), rows, len(positions), streamed=streamed)
        wanted, done = [names[at] for at in positions], 0
        for piece in pieces:
            with open_parquet(piece.path, dialect, schema) as file:
                own = names_of(piece, file)
                for name in sorted(({*map(fold, own)} ^ {*map(fold, names)}) - {""}):
                    raise InputError(
                        f"{folder} is not one table: only one of {pieces[0].path.name} and "
                        f"{piece.path.name} has the column {quote(name)}."
                    )
                places = locate_columns(own, wanted, file.origin)
                stored = [at for at in places if at < len(file.names)] or [0]
                constants = {
                    at: _constant(piece, own[at], dialect, schema)
                    for at in {*places} - {*range(len(file.names))}
                }
                for chunk in file.chunks(stored, streamed):
                    count = len(chunk.labels)
                    columns = dict(zip(stored, chunk.columns, strict=True))
                    columns |= {at: pa.repeat(cell, count) for at, cell in constants.items()}
                    yield Chunk(range(done + 1, done + count + 1), [columns[at] for at in places])
                    done += count

    yield Source(str(folder), names, chunks)


def _constant(piece: Piece, name: str, dialect: Dialect, schema: Schema | None) -> pa.Scalar:
    """Spelt as the same text would be inside a file."""
    cell = frame_source(
        pd.DataFrame({name: [piece.constants[name]]}), str(piece.path), dialect, schema
    )
    return next(cell.chunks([0], False)).columns[0].cast(pa.string())[0]
