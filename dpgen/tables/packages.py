"""Reading the files of Stata, SAS and SPSS. Each cell is stored apart from the rest."""

import logging
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from dpgen.common.errors import InputError, quote
from dpgen.common.types import Floats
from dpgen.tables.columns import Category, Column, Date, fold
from dpgen.tables.frames import frame_source
from dpgen.tables.package_dates import Clock, clock_of, is_business_date
from dpgen.tables.schema import Schema
from dpgen.tables.source import (
    MAX_READ_CELLS,
    MAX_READ_ROWS,
    Chunk,
    Dialect,
    Hint,
    Source,
    check_size,
    check_width,
    reading,
)
from dpgen.tables.transport import filled_rows
from dpgen.tables.value_labels import Code, Labels

log = logging.getLogger(__name__)

# Each has pyreadstat's name for its format.
PACKAGE_SUFFIXES = {
    ".dta": "dta",
    ".sas7bdat": "sas7bdat",
    ".xpt": "xport",
    ".sav": "sav",
    ".zsav": "sav",
    ".por": "por",
}
_PACKAGES = {"dta": "Stata", "sas7bdat": "SAS", "xport": "SAS", "sav": "SPSS", "por": "SPSS"}
_TELL_MISSING_CODES = ("dta", "sas7bdat", "sav")  # of the others, pyreadstat gives only blanks
FEW_TIMES = 20
_BUSINESS_DAYS = "its business dates need Stata's calendar file. Convert them with dofb()."
_COUNT = re.compile(r"-?\d+(\.\d+)?")


def package_source(path: Path, dialect: Dialect, schema: Schema | None) -> Source:
    import pyreadstat

    kind = PACKAGE_SUFFIXES[path.suffix.lower()]
    options = {} if dialect.encoding == Dialect().encoding else {"encoding": dialect.encoding}
    read = partial(
        getattr(pyreadstat, f"read_{kind}"), str(path), disable_datetime_conversion=True, **options
    )
    with reading(path):
        _, about = read(metadataonly=True)
    names, origin = list(about.column_names), str(path)
    check_width(origin, len(names))
    hints: dict[str, Hint] = {}

    def chunks(positions: Sequence[int], streamed: bool) -> Iterator[Chunk]:
        wanted = [names[at] for at in positions]
        check_size(origin, about.number_rows or 0, len(wanted))
        most = min(MAX_READ_ROWS, MAX_READ_CELLS // len(wanted))  # some files state no count
        variables = {name: _variable(name, about, kind, origin, schema) for name in wanted}
        keeping = [n for n in wanted if kind in _TELL_MISSING_CODES and variables[n].lists_values]
        with reading(path):
            frame, _ = read(usecols=wanted, row_limit=most + 1)
            check_size(origin, len(frame), len(wanted))
            frame = frame.set_axis(range(1, len(frame) + 1))
            stored = {}
            # Apart, and as lists: in a frame, `user_missing` leaves a blank after `.a` unset.
            if keeping := [name for name in keeping if frame[name].isna().any()]:
                stored, _ = read(usecols=keeping, user_missing=True, output_format="dict")
            if kind == "xport":
                frame = _without_blank_rows(frame, path, about)
        columns = {}
        for name, variable in variables.items():
            if schema is None:
                columns[name], hints[name] = variable.drafted(frame[name])
            else:
                columns[name] = variable.declared(frame[name], stored.get(name), schema.missing)
        frame = pd.DataFrame(columns, copy=False)
        return frame_source(frame, origin, dialect, schema).chunks(range(len(wanted)), False)

    described = {name: text for name, text in about.column_names_to_labels.items() if text}
    return Source(origin, names, chunks, descriptions=described, hints=hints)


def _without_blank_rows(frame: pd.DataFrame, path: Path, about: Any) -> pd.DataFrame:
    """At the end they pass for padding. If the others counted, a last row would decide on them."""
    filled = filled_rows(path, sum(about.variable_storage_width.values()))[: len(frame)]
    if not filled.all():
        log.warning(f"{path}: {(~filled).sum():,} row(s) with every cell blank were skipped.")
    return frame[filled]


@dataclass(frozen=True)
class _Variable:
    """A column as the file describes it, and as the schema does."""

    where: str
    stored_as: str
    shown_as: str
    clock: Clock | None
    labels: Labels
    column: Column | None  # None for an id, for values that are to be estimated, and in a draft

    @property
    def lists_values(self) -> bool:
        return isinstance(self.column, Category)

    def declared(
        self, codes: pd.Series, stored: Sequence[Any] | None, missing: Sequence[str]
    ) -> pd.Series:
        """`stored` has the codes that the file marks as missing, too."""
        column = self.column
        if isinstance(column, Date) and is_business_date(self.shown_as):
            raise InputError(f"{self.where}: {_BUSINESS_DAYS}")
        if column is None:
            texts = self.labels.undeclared(missing, self.where)
        else:
            texts = self.labels.declared(column, missing, self.where)
        cells = self._cells(codes, texts, self._speller(column))
        if stored is None or not isinstance(column, Category):
            return cells
        marked = pd.Series(stored, codes.index, dtype=object)[codes.isna()].dropna()
        kept = {
            code: self.labels.kept(_tagged(code, self.stored_as), column)
            for code in marked.unique()
        }
        return cells.astype(object).mask(codes.isna(), marked.map(kept))

    def drafted(self, codes: pd.Series) -> tuple[pd.Series, Hint]:
        texts, hint = self.labels.drafted(codes) if self.labels else ({}, Hint())
        clock, spell, note = self.clock, None, ""
        if is_business_date(self.shown_as):
            note = f"Taken for numbers, as {_BUSINESS_DAYS}"
        elif clock and clock.step != "year" and not hint.values:
            counts, spell = codes.dropna().unique().astype(float), clock.dates
            if clock.is_period:
                note = f"Each {clock.step} is read as its first day."
            elif clock.shows == "time" and not clock.hides_date(counts):
                few = len(counts) <= FEW_TIMES
                spell = clock.times if few else None
                note = "" if few else f"A time, counted in {clock.step}s."
        notes = [*hint.notes, note] if note else hint.notes
        return self._cells(codes, texts, spell), Hint(hint.values, hint.missing, notes)

    def _speller(self, column: Column | None) -> Callable[[Floats], list[str]] | None:
        """A column that is declared with numbers gets the counts, as they are stored."""
        if self.clock is None:
            return None
        if isinstance(column, Date):
            return self.clock.dates
        if column is not None and (
            not isinstance(column, Category) or any(map(_COUNT.fullmatch, column.values))
        ):
            if self.clock.shows != "time" and self.clock.step != "year":
                log.warning(
                    f"{self.where} holds dates, and is read as counts of {self.clock.step}s. "
                    "To read the dates, declare 'type: date'."
                )
            return None
        if self.clock.step == "year":
            return None
        return self.clock.times if self.clock.shows == "time" else self.clock.dates

    def _cells(
        self,
        codes: pd.Series,
        texts: Mapping[Code, str],
        spell: Callable[[Floats], list[str]] | None,
    ) -> pd.Series:
        """Each code's text, or else its date, or else itself."""
        if not texts and not spell and self.stored_as != "float":
            return codes
        places, distinct = pd.factorize(codes)
        cells = distinct.to_numpy()
        if spell:
            cells = np.array(spell(cells.astype(float)), object)
        elif self.stored_as == "float":
            # The shortest decimal that gives these 32 bits is the one that was typed.
            typed = cells.astype(np.float32).astype(str).astype(float)
            cells = np.where(cells == np.rint(cells), cells, typed)
        if texts:
            cells = np.array([*map(texts.get, distinct, cells.tolist())], object)
        return pd.Series(np.append(cells, np.nan)[places], codes.index, dtype=cells.dtype)


def _variable(name: str, about: Any, kind: str, origin: str, schema: Schema | None) -> _Variable:
    stored_as = about.readstat_variable_types[name]
    shown_as = "" if stored_as == "string" else about.original_variable_types[name] or ""
    labels = about.variable_value_labels.get(name, {})
    column = None
    if schema is not None:
        listed = {fold(each): each for each in schema.columns}.get(fold(name), name)
        if "values" not in schema.undeclared.get(listed, ()):
            column = schema.columns.get(listed)
        if listed not in schema.columns:
            # An id is its code, as two people may share a label.
            blanks = set(map(fold, schema.missing))
            labels = {code: label for code, label in labels.items() if fold(label) in blanks}
    return _Variable(
        f"{origin}, column {quote(name)}",
        stored_as,
        shown_as,
        clock_of(_PACKAGES[kind], shown_as),
        Labels({_tagged(code, stored_as): label for code, label in labels.items()}),
        column,
    )


def _tagged(code: Code, stored_as: str) -> Code:
    """Among numbers, a letter is a missing value such as `.a`."""
    return f".{code}" if isinstance(code, str) and stored_as != "string" else code
