"""Several tables in one place: a folder, a workbook, a dict of frames or a database."""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, TypeAlias

import pandas as pd

from dpgen.common.errors import InputError, OptionError, quote, suggest
from dpgen.common.types import PathLike
from dpgen.common.urls import is_url
from dpgen.tables.columns import fold
from dpgen.tables.csv_files import Header, open_csv
from dpgen.tables.frames import PARQUET_SUFFIXES, frame_source, open_parquet
from dpgen.tables.packages import PACKAGE_SUFFIXES, package_source
from dpgen.tables.parquet_folders import open_pieces, parquet_pieces
from dpgen.tables.schema import Schema
from dpgen.tables.source import Dialect, Source
from dpgen.tables.workbooks import WORKBOOK_SUFFIXES, open_workbook, sheet_names

if TYPE_CHECKING:
    from dpgen.tables.databases import Database

LinkedSource: TypeAlias = PathLike | Mapping[str, pd.DataFrame]
FindHeader: TypeAlias = Callable[[list[str]], Header]

SQLITE_SUFFIXES = (".sqlite", ".sqlite3", ".db")
UNREAD_SUFFIXES = (".xls", ".xlsb", ".ods", ".rds", ".rdata", ".rda", ".7z", ".bz2", ".xz", ".zst")
_BINARY_SUFFIXES = (*PARQUET_SUFFIXES, *WORKBOOK_SUFFIXES, *PACKAGE_SUFFIXES)
_TABLE_SUFFIXES = (".csv", ".tsv", ".tab", ".txt", *_BINARY_SUFFIXES)


@dataclass(frozen=True)
class Part:
    """One table, wherever it lies."""

    name: str
    label: str  # its file's name, or else its own
    open: Callable[[Dialect, FindHeader, Schema | None], AbstractContextManager[Source]]
    is_typed: bool = False  # whether all of a column's rows decide its type


@dataclass(frozen=True)
class Store:
    origin: str
    word: str  # for one of its parts
    parts: Sequence[Part]
    database: "Database | None" = None

    def part(self, table: str) -> Part:
        found = [part for part in self.parts if fold(part.name) == fold(table)]
        if len(found) > 1:
            raise InputError(
                f"{self.origin}: {quote(found[0].label)} and {quote(found[1].label)} could both be "
                f"the table {quote(table)}. Move one away, or rename it."
            )
        if not found:
            hint = suggest(table, (part.name for part in self.parts))
            raise InputError(f"{self.origin} has no {self.word} named {quote(table)}.{hint}")
        return found[0]


def is_database(source: object) -> bool:
    is_path = not is_url(source) and isinstance(source, str | os.PathLike)
    return is_url(source) or (is_path and str(source).lower().endswith(SQLITE_SUFFIXES))


def is_store(source: object) -> bool:
    """But for a workbook, which may be one table too."""
    if isinstance(source, Mapping) or is_database(source):
        return True
    return isinstance(source, str | os.PathLike) and Path(source).is_dir()


def is_workbook(source: object) -> bool:
    return isinstance(source, str | os.PathLike) and str(source).lower().endswith(WORKBOOK_SUFFIXES)


@contextmanager
def open_store(source: object, role: str) -> Iterator[Store]:
    """`role` names a dict in messages."""
    if isinstance(source, Mapping):
        parts = [
            part_of(each, f"{role}[{quote(name)}]", str(name)) for name, each in source.items()
        ]
        yield Store(role, "entry", parts)
    elif not isinstance(source, str | os.PathLike):
        kinds = "a dict of DataFrames, a path or a database's URL"
        raise OptionError(role, f"linked tables should be {kinds}, not {type(source).__name__}.")
    elif not is_url(source) and Path(source).is_dir():
        yield Store(str(source), "file", _files(Path(source)))
    elif is_database(source):
        from dpgen.tables.databases import open_database

        with open_database(source if is_url(source) else Path(source)) as database:
            parts = [_in_database(database, name) for name in database.tables + database.views]
            yield Store(database.origin, "table", parts, database)
    elif is_workbook(source):
        path = Path(source)
        parts = [Part(n, n, partial(open_workbook, path, title=n)) for n in sheet_names(path)]
        yield Store(str(path), "sheet", parts)
    else:
        found = "is one table" if Path(source).exists() else "does not exist"
        raise InputError(
            f"{source} {found}. For linked tables, give a folder with a file for each, a workbook "
            "with a sheet for each, a SQLite file or a database's URL."
        )


def _in_database(database: "Database", name: str) -> Part:
    return Part(name, name, lambda d, _, schema: nullcontext(database.source(name, d, schema)))


def _files(folder: Path) -> list[Part]:
    try:
        paths = sorted(path for path in folder.iterdir() if path.is_file())
    except OSError as error:
        raise InputError(f"cannot read {folder}: {error.strerror}.") from None
    named = {path: name for path in paths if (name := _table_name(path, _TABLE_SUFFIXES))}
    # A file of a kind that is not read gets its own message, unless it has been saved again.
    for path in paths:
        name = _table_name(path, UNREAD_SUFFIXES)
        if name and fold(name) not in map(fold, named.values()):
            named[path] = name
    return [part_of(path, str(path), name) for path, name in named.items()]


def _table_name(path: Path, suffixes: Sequence[str]) -> str | None:
    if path.name.startswith((".", "~$")):  # a system's own files, and a spreadsheet's locks
        return None
    if path.suffix.lower() not in (*suffixes, ".gz", ".zip"):
        return None
    inner = Path(path.stem)
    is_packed = path.suffix.lower() in (".gz", ".zip", ".7z", ".bz2", ".xz", ".zst")
    return inner.stem if is_packed and inner.suffix.lower() in _TABLE_SUFFIXES else path.stem


def part_of(source: object, role: str, name: str = "") -> Part:
    """One table: a DataFrame, a file, or a store that holds no other."""
    if isinstance(frame := source, pd.DataFrame):
        return Part(name, name, lambda d, _, s: nullcontext(frame_source(frame, role, d, s)), True)
    if isinstance(source, str | os.PathLike) and (files := parquet_pieces(source)):
        return Part(name, name, lambda d, _, s: open_pieces(Path(source), files, d, s), True)
    if is_store(source):
        return Part(name, name, partial(_open_only_part, source, role), isinstance(source, Mapping))
    if not isinstance(source, str | os.PathLike):
        raise OptionError(role, f"should be a DataFrame or a path, not {type(source).__name__}.")
    path = Path(source)
    return Part(name, path.name, partial(_open_file, path), path.suffix.lower() in PARQUET_SUFFIXES)


@contextmanager
def _open_only_part(
    source: object, role: str, dialect: Dialect, header: FindHeader, schema: Schema | None
) -> Iterator[Source]:
    with open_store(source, role) as store:
        if store.word == "file":
            raise InputError(
                f"{store.origin} is a folder, and the schema is of one table. Give that table's "
                "file, a folder of only its Parquet files, or a schema with 'tables'."
            )
        if len(store.parts) != 1:
            raise InputError(
                f"{store.origin} has {len(store.parts):,} tables, and the schema names none. Put "
                "its columns under 'tables' and the table's name, and give that name as 'unit'."
            )
        with store.parts[0].open(dialect, header, schema) as opened:
            yield opened


def _open_file(
    path: Path, dialect: Dialect, header: FindHeader, schema: Schema | None
) -> AbstractContextManager[Source]:
    if path.suffix.lower() in PARQUET_SUFFIXES:
        return open_parquet(path, dialect, schema)
    if path.suffix.lower() in WORKBOOK_SUFFIXES:
        return open_workbook(path, dialect, header, schema)
    if path.suffix.lower() in PACKAGE_SUFFIXES:
        return nullcontext(package_source(path, dialect, schema))
    packed = "".join(path.suffixes[-2:]).lower()
    binary = (*_BINARY_SUFFIXES, ".tar")
    if packed.endswith((*UNREAD_SUFFIXES, *(f"{suffix}.gz" for suffix in binary))):
        raise InputError(f"{path} is of a kind that is not read. Unpack it, or save it as CSV.")
    return open_csv(path, dialect, header, schema)
