"""Reading many cells of a column at once. Each gets the value that `_cells` would give it alone."""

import math
import re
from collections.abc import Iterable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dpgen._types import Bools, Floats
from dpgen.tables._cells import CellError, cell_reader, missing_values
from dpgen.tables._columns import Column, Date, Number, tidy

UNREADABLE = math.inf
MOST_REMEMBERED = 200_000

_DATE_AND_TIME = r"^(\d+[-/.]\d+[-/.]\d+)[ T]\d\d?:\d\d(:\d\d(\.\d+)?)?(Z|[+-]\d\d:\d\d)?$"
_DATE_PARTS = {"Y": r"(?P<Y>[1-9]\d{3})", "m": "(?P<m>0[1-9]|1[012])", "d": r"(?P<d>[0-3]\d)"}


class ColumnReader:
    def __init__(
        self, column: Column, missing: Iterable[str], decimal: str | None, comma_separated: bool
    ) -> None:
        self._column, self._decimal, self._comma_separated = column, decimal, comma_separated
        self._read = cell_reader(column, missing, decimal, comma_separated)
        self._missing = missing_values(column, missing) if isinstance(column, Number) else []
        self._known: dict[str, float] = {}

    def values(self, texts: pa.Array) -> Floats:
        """UNREADABLE where `problem` has something to say."""
        coded = texts.dictionary_encode()
        distinct, found = coded.dictionary, np.zeros(len(coded.dictionary))
        plain: Bools = np.zeros(len(found), dtype=bool)
        if isinstance(self._column, Date):
            if ":" not in self._column.format:
                distinct = pc.replace_substring_regex(distinct, _DATE_AND_TIME, r"\1")
            plain = self._plain_dates(distinct, self._column.format, found)
        elif isinstance(self._column, Number):
            plain = self._plain_numbers(distinct, found)
        plain &= ~np.isin(found, self._missing)
        found[~plain] = [self._value(text) for text in distinct.filter(~plain).to_pylist()]
        return found[coded.indices.to_numpy()]

    def problem(self, text: str) -> str:
        try:
            self._read(text)
        except CellError as error:
            return str(error)
        return ""

    def _value(self, text: str) -> float:
        if text not in self._known:
            if len(self._known) >= MOST_REMEMBERED:
                self._known.clear()
            try:
                self._known[text] = self._read(text)
            except CellError:
                self._known[text] = UNREADABLE
        return self._known[text]

    def _plain_dates(self, texts: pa.Array, pattern: str, found: Floats) -> Bools:
        """Fill in the days that are spelt exactly as a format of numbers has them."""
        if not re.fullmatch(r"(%[Ymd][-/.]?){3}", pattern):
            return np.zeros(len(found), dtype=bool)
        named = re.sub("%([Ymd])", lambda part: _DATE_PARTS[part[1]], re.escape(pattern))
        parts = pc.extract_regex(texts, f"^{named}$")
        matched = parts.is_valid()
        plain = matched.to_numpy(zero_copy_only=False).copy()
        year, month, day = (
            parts.field(p).filter(matched).cast(pa.int64()).to_numpy() for p in "Ymd"
        )
        months = (12 * (year - 1970) + month - 1).astype("datetime64[M]")
        days = months.astype("datetime64[D]") + (day - 1)
        found[plain] = days.astype(float)
        plain[plain] = days.astype("datetime64[M]") == months
        return plain

    def _plain_numbers(self, texts: pa.Array, found: Floats) -> Bools:
        """Fill in the numbers that have one reading whatever the bounds, and say which they are."""
        marks = self._decimal or ".,"
        doubtful = "" if self._decimal else "," if self._comma_separated else ".,"
        texts = pc.ascii_trim_whitespace(texts)
        matched = pc.match_substring_regex(texts, rf"^-?\d{{1,20}}([{marks}]\d+)?$")
        if doubtful:
            grouped = pc.match_substring_regex(texts, rf"^-?[1-9]\d{{0,2}}[{doubtful}]\d{{3}}$")
            matched = pc.and_not(matched, grouped)
        plain = matched.to_numpy(zero_copy_only=False).copy()
        numbers = (
            pc.replace_substring(texts.filter(matched), ",", ".").cast(pa.float64()).to_numpy()
        )
        found[plain] = numbers
        whole_enough = (self._column.type != "integer") | (numbers == np.rint(numbers))
        plain[plain] = whole_enough
        return plain


class SpellingReader(ColumnReader):
    """For a category whose values are not known yet. A cell's value is its place in `spellings`."""

    def __init__(self, column: Column, missing: Iterable[str]) -> None:
        super().__init__(column, missing, None, True)
        self.spellings: dict[str, int] = {}

    def _value(self, text: str) -> float:
        if not math.isfinite(value := super()._value(text)):
            return value
        return self.spellings.setdefault(tidy(text), len(self.spellings))
