"""Reading a database's tables through SQLAlchemy. No message holds the URL's password."""

import re
import sqlite3
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import quote_plus

import pandas as pd
import sqlalchemy as sa

from dpgen.common.errors import InputError, quote
from dpgen.common.urls import is_secret, without_passwords
from dpgen.tables.frames import frame_source
from dpgen.tables.schema import Schema
from dpgen.tables.source import CHUNK_CELLS, Chunk, Dialect, Source, check_width

Result = TypeVar("Result")

EXAMPLE = "postgresql://USER:PASSWORD@HOST/DATABASE"
_NOT_CELLS = sa.LargeBinary, sa.JSON, sa.ARRAY


@dataclass(frozen=True)
class ForeignKey:
    columns: tuple[str, ...]
    table: str
    key: tuple[str, ...]  # the columns there


@dataclass(frozen=True, repr=False)
class _Guard:
    """Turns whatever SQLAlchemy or a driver raises into a message without these secrets."""

    origin: str
    secrets: Sequence[str] = ()

    def __call__(self, action: Callable[[], Result]) -> Result:
        try:
            with warnings.catch_warnings(action="ignore"):
                return action()
        except MemoryError:
            raise
        except (ImportError, sa.exc.NoSuchModuleError) as error:
            module = getattr(error, "name", None)
            remedy = f"the package {quote(module)}" if module else "SQLAlchemy's driver for it"
            if module == "psycopg":
                remedy = "it with: pip install 'dpgen[postgres]'"
            cause = f"its driver is not installed. Check the URL's start, or install {remedy}"
        except Exception as error:
            cause = str(getattr(error, "orig", None) or error)
            for secret in sorted(filter(None, self.secrets), key=len, reverse=True):
                cause = cause.replace(secret, "***")
            cause = quote(" ".join(without_passwords(cause).split()), 300)
        # Raised out here, so that it does not carry the first error as its context.
        raise InputError(f"cannot read {self.origin}: {cause}.")


class Database:
    """All its tables are read in one transaction, so they agree with each other."""

    def __init__(self, connection: sa.Connection, guard: _Guard) -> None:
        self.origin, self._connection, self._guard = guard.origin, connection, guard
        self._inspector = guard(lambda: sa.inspect(connection))
        self.tables: list[str] = guard(self._inspector.get_table_names)
        self.views: list[str] = guard(self._view_names)

    def _view_names(self) -> list[str]:
        names = self._inspector.get_view_names()
        with suppress(NotImplementedError):
            return names + self._inspector.get_materialized_view_names()
        return names

    def primary_key(self, table: str) -> tuple[str, ...]:
        found = self._guard(lambda: self._inspector.get_pk_constraint(table))
        return tuple(found["constrained_columns"])

    def foreign_keys(self, table: str) -> list[ForeignKey]:
        return [
            ForeignKey(
                tuple(each["constrained_columns"]),
                each["referred_table"],
                tuple(each["referred_columns"]),
            )
            for each in self._guard(lambda: self._inspector.get_foreign_keys(table))
            if each["referred_schema"] is None
        ]

    def source(self, table: str, dialect: Dialect, schema: Schema | None) -> Source:
        """A draft, which has no schema, passes over columns of bytes, lists and documents."""
        origin = f"{self.origin}, table {quote(table)}"
        columns = self._guard(lambda: self._inspector.get_columns(table))
        names = [c["name"] for c in columns if schema or not isinstance(c["type"], _NOT_CELLS)]
        check_width(origin, len(names))

        def chunks(positions: Sequence[int], streamed: bool) -> Iterator[Chunk]:
            wanted, step = [names[at] for at in positions], CHUNK_CELLS // len(positions)
            selected = list(map(_column, wanted))
            rows_of = sa.table(sa.quoted_name(table, quote=True), *selected)
            query = sa.select(rows_of).order_by(*self._order(table, selected))
            query = query.execution_options(stream_results=True)
            result = self._guard(lambda: self._connection.execute(query))
            try:
                for first in count(1, step):
                    if not (rows := self._guard(lambda: result.fetchmany(step))):
                        return
                    labels = range(first, first + len(rows))
                    frame = pd.DataFrame(list(map(tuple, rows)), labels, wanted, dtype=object)
                    source = frame_source(frame, origin, dialect, schema)
                    yield from source.chunks(range(len(wanted)), False)
            finally:
                with suppress(Exception):  # the connection may be gone
                    result.close()

        return Source(origin, names, chunks)

    def _order(self, table: str, selected: Sequence[sa.ColumnClause[Any]]) -> list[Any]:
        """The same at every reading, or a stopped run could not be resumed."""
        if self._connection.dialect.name == "sqlite" and table in self.tables:
            options = self._guard(lambda: self._inspector.get_table_options(table))
            if options.get("sqlite_with_rowid", True):
                return [sa.literal_column("_rowid_")]
        key: list[Any] = list(map(_column, self.primary_key(table)))
        return key or [sa.cast(column, sa.String) for column in selected]


def _column(name: str) -> sa.ColumnClause[Any]:
    """With no type, so that each cell comes as it is stored."""
    return sa.column(sa.quoted_name(name, quote=True))


@contextmanager
def open_database(source: str | Path) -> Iterator[Database]:
    """From a URL, or from the path of a SQLite file. Nothing in it is changed."""
    url = (
        _parsed(source)
        if isinstance(source, str)
        else sa.URL.create("sqlite", database=str(source))
    )
    if url.get_backend_name() == "sqlite":
        guard, options = _Guard(url.database or "the database"), _read_only(url)
        url = sa.URL.create("sqlite")
    else:
        guard, options = _Guard(_origin(url), _secrets(url)), {}
    engine = guard(lambda: sa.create_engine(url, poolclass=sa.NullPool, **options))
    connection = guard(engine.connect)
    try:
        if url.get_backend_name() == "postgresql":
            snapshot: dict[str, Any] = {"isolation_level": "REPEATABLE READ"}
            guard(lambda: connection.execution_options(postgresql_readonly=True, **snapshot))
        yield Database(connection, guard)
    finally:
        with suppress(Exception):  # nothing was written, so nothing is lost
            connection.close()


def _parsed(text: str) -> sa.URL:
    url = None
    with suppress(sa.exc.ArgumentError, ValueError):
        url = sa.make_url(re.sub("^postgres:", "postgresql:", text.strip()))
    # The rest of a password would be taken for the host, which a driver's messages show.
    if url is None or (url.password is not None and text.split(":", 2)[2].count("@") > 1):
        raise InputError(
            f"the database's URL cannot be read. It should look like {EXAMPLE}, with any @ in the "
            "password written as %40."
        )
    if url.drivername in ("http", "https", "ftp", "file", "s3", "gs"):
        raise InputError(f"{url.drivername}: is not a database. Give the path of a local file.")
    return url


def _origin(url: sa.URL) -> str:
    return f"the {url.get_backend_name()} database {quote(url.database or '')}".removesuffix(" ''")


def _secrets(url: sa.URL) -> list[str]:
    secrets = [str(url.password or "")]
    for option, values in url.normalized_query.items():
        for value in values if is_secret(option) else ():
            secrets += [value, *re.findall(r"(?i)(?:pwd|password)=([^;]*)", value)]
    return [*secrets, *map(quote_plus, secrets)]


def _read_only(url: sa.URL) -> dict[str, Any]:
    """SQLite would otherwise create a file that is not there."""
    if not (path := Path(url.database or "")).is_file():
        raise InputError(f"cannot read {url.database or 'the database'}: there is no such file.")
    return {"creator": lambda: sqlite3.connect(f"{path.resolve().as_uri()}?mode=ro", uri=True)}
