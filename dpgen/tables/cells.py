"""Reading cells. A value depends on its text, its column and the flags, never on other rows."""

import math
import re
from collections.abc import Callable, Hashable, Iterable
from contextlib import suppress
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dpgen.common.errors import quote, suggest
from dpgen.common.types import Bools, Floats
from dpgen.tables.columns import (
    TRUTHS,
    Boolean,
    Category,
    Column,
    Date,
    DateTime,
    Number,
    Unwritten,
    fold,
    tidy,
)
from dpgen.tables.dates import DAY_SECONDS, in_centuries, readings, seconds_of

UNLISTED = -1  # in place of a position, in a category that has an `other`
UNREADABLE = math.inf  # in place of a value, where the cell is refused
MOST_REMEMBERED = 200_000

_DATE_AND_TIME = r"^(\d+[-/.]\d+[-/.]\d+)[ T]\d\d?:\d\d(:\d\d(\.\d+)?)?(Z|[+-]\d\d:\d\d)?$"
_PLAIN_TIME = (
    r"^(?P<day>\d+[-/.]\d+[-/.]\d+)[ T](?P<H>[01]\d|2[0-3]):(?P<M>[0-5]\d)(?::(?P<S>[0-5]\d))?$"
)
_DATE_PARTS = {"Y": r"(?P<Y>[1-9]\d{3})", "m": "(?P<m>0[1-9]|1[012])", "d": r"(?P<d>[0-3]\d)"}
_PLAIN_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d{1,4})?", re.ASCII)
_GROUPED_NUMBER = {
    ".": re.compile(r"[+-]?[1-9]\d{0,2}(?:(?:[, ']\d{3})+|(?:,\d\d)+,\d{3})(\.\d*)?"),
    ",": re.compile(r"[+-]?[1-9]\d{0,2}(?:[. ']\d{3})+(,\d*)?"),
}


class CellError(ValueError):
    """Why a cell cannot be read. The table's reader adds where it is."""


class _Unknown(CellError):
    """An unlisted category. Finding the nearest value is slow, so only `str` does it."""

    def __str__(self) -> str:
        text, values = self.args
        hint = suggest(text, values) or " Add it to the column's 'values', or to 'missing'."
        return f"{quote(text)} is not one of the schema's values.{hint}"


def _read_with_mark(text: str, mark: str) -> float | None:
    """The number that `text` spells if `mark` is the decimal mark."""
    if _GROUPED_NUMBER[mark].fullmatch(text):
        text = re.sub(rf"[^-\d{mark}]", "", text)
    elif mark == "," and "." in text:
        return None
    text = text.replace(mark, ".")
    return float(text) if _PLAIN_NUMBER.fullmatch(text) else None


def _unambiguous(keys: Iterable[Hashable]) -> dict[Hashable, int]:
    """Each key's position, for the keys that occur once."""
    positions: dict[Hashable, list[int]] = {}
    for position, key in enumerate(keys):
        positions.setdefault(key, []).append(position)
    return {key: at[0] for key, at in positions.items() if len(at) == 1 and key is not None}


def _as_number(text: str) -> Decimal | None:
    """The number behind `1`, `1.0` or `1,0`. `1,000` is ambiguous, and gives None."""
    if not _GROUPED_NUMBER["."].fullmatch(text):
        text = text.replace(",", ".")
    return Decimal(text) if _PLAIN_NUMBER.fullmatch(text) else None


def _leading_zeros(number: str) -> int:
    return len(zeros[0]) if (zeros := re.match(r"0+(?=\d)", number.strip())) else 0


def _missing_numbers(missing: Iterable[str]) -> set[float]:
    """Matched by value, as one blank makes pandas spell every other row's `-9` as `-9.0`."""
    return {float(number) for word in missing if (number := _as_number(fold(word))) is not None}


def missing_values(column: Number, missing: Iterable[str]) -> list[float]:
    """The numbers or days that stand for a missing value."""
    if isinstance(column, Unwritten):
        return []
    if not isinstance(column, Date):
        return sorted(_missing_numbers(missing))
    days = []
    for word in missing:
        with suppress(CellError):
            days.append(_read_date(word, column))
    return days


def cell_reader(
    column: Column, missing: Iterable[str], decimal: str | None, comma_separated: bool
) -> Callable[[str], float]:
    """A function from a cell's text to its value, which raises CellError if it has none."""
    missing_words = {"", *map(fold, missing)}

    def read_missing() -> float:
        if not column.nullable:
            raise CellError("the value is missing. Fill it in, or declare 'nullable: true'.")
        return math.nan

    if isinstance(column, Category):
        return _category_reader(column, missing_words, read_missing)
    taken = missing_values(column, missing_words)

    def read(text: str) -> float:
        if fold(text) in missing_words:
            return read_missing()
        if isinstance(column, Date):
            number = _read_date(text, column)
        else:
            number = _read_number(text, column, decimal, comma_separated)
        return read_missing() if number in taken else number

    return read


def _category_reader(
    column: Category, missing_words: set[str], read_missing: Callable[[], float]
) -> Callable[[str], float]:
    exact = {value: position for position, value in enumerate(column.values)}
    by_folded = _unambiguous(map(fold, column.values))
    by_number = _unambiguous(map(_as_number, column.values))
    taken = _missing_numbers(missing_words)
    truths = TRUTHS if isinstance(column, Boolean) else {}

    def read(text: str) -> float:
        # The declared spelling comes first, so a category `NA` is not taken for a missing value.
        for spelling in (text, text.strip()):
            if spelling in exact:
                return exact[spelling]
        folded = fold(text)
        if folded in by_folded:
            return by_folded[folded]
        if folded in missing_words:
            return read_missing()
        if folded in truths:
            return truths[folded]
        if (number := _as_number(folded)) in by_number:
            # Where unlisted values are expected, 389 is another code than 0389.
            listed = column.values[by_number[number]]
            if column.other is None or _leading_zeros(listed) == _leading_zeros(folded):
                return by_number[number]
        if number is not None and float(number) in taken:
            return read_missing()
        if column.other is not None:
            return UNLISTED
        if truths:
            raise CellError(f"{quote(text)} is not true or false, yes or no, or 1 or 0.")
        raise _Unknown(text, column.values)

    return read


def _read_number(text: str, column: Number, decimal: str | None, comma_separated: bool) -> float:
    if decimal is None and comma_separated and "," not in text:
        decimal = "."
    readings = {_read_with_mark(fold(text), mark) for mark in decimal or ".,"}
    numbers = sorted(n for n in readings if n is not None and math.isfinite(n))
    if not numbers:
        raise CellError(
            f"{quote(text)} is not a finite number. If it stands for a missing value, list it "
            "under 'missing' in the schema."
        )
    if column.type == "integer":
        numbers = [number for number in numbers if number.is_integer()]
        if not numbers:
            raise CellError(f"{quote(text)} is not a whole number. Declare 'type: float'.")
    # `1,234` has two readings, and the bounds may rule one out.
    numbers = [number for number in numbers if column.min <= number <= column.max] or numbers
    if len(numbers) > 1:
        raise CellError(
            f"{quote(text)} could be {numbers[0]:g} or {numbers[1]:g}. Name the decimal mark "
            "with --decimal . or --decimal ,"
        )
    return numbers[0]


def _read_date(text: str, column: Date) -> float:
    found = readings(fold(text), column.format)
    first_day = math.floor(column.min)
    days = sorted({day for r in found for day in in_centuries(r, first_day, column.max)})
    if len(days) == 1 and isinstance(column, DateTime):
        if (seconds := seconds_of(fold(text), column.format)) is None:
            raise CellError(f"{quote(text)} has no time of day like 23:59.")
        return float(_with_time(days[0], seconds, column))
    if len(days) == 1:
        return days[0]
    if days:
        remedy = "Write the year in full."
        if len(found) > 1:
            remedy = 'Give the column\'s format in the schema, such as "%d/%m/%Y" or "%m/%d/%Y".'
        first, second = map(column.shown, days[:2])
        raise CellError(f"{quote(text)} could be {first} or {second}. {remedy}")
    remedy = "Correct it or the column's 'format', or list it under 'missing' in the schema."
    if re.fullmatch(r"\d{5}([.,]\d+)?", text.strip()):
        remedy = (
            "If it is a spreadsheet's count of days, format the column as dates and save again."
        )
    (example,) = column.spelt([column.max])
    raise CellError(f"{quote(text)} is not a date like {example}. {remedy}")


def _with_time(days: Floats | float, seconds: Floats | float, column: DateTime) -> Floats:
    """What is finer than the column's format is dropped."""
    ticks = days * column.scale + seconds * column.scale // DAY_SECONDS
    return column.from_ticks(np.asarray(ticks))


def are_numbers(cells: pa.Array) -> bool:
    return bool(pa.types.is_integer(cells.type) or pa.types.is_floating(cells.type))


def as_texts(cells: pa.Array, mark: str | None) -> pa.Array:
    """Any numbers as a file with that decimal mark would spell them."""
    if not are_numbers(cells):
        return cells
    known = pc.if_else(pc.is_null(cells, nan_is_null=True), "", cells.cast(pa.string()))
    return pc.replace_substring(known, ".", mark or ".")


class ColumnReader:
    """As `cell_reader`, for many cells. Plain numbers and dates are read all at once."""

    def __init__(
        self, column: Column, missing: Iterable[str], decimal: str | None, comma_separated: bool
    ) -> None:
        self._column, self._decimal, self._comma_separated = column, decimal, comma_separated
        self._read = cell_reader(column, missing, decimal, comma_separated)
        self._missing = missing_values(column, missing) if isinstance(column, Number) else []
        self._known: dict[str, float] = {}

    def values(self, texts: pa.Array) -> Floats:
        """Each text's value, or UNREADABLE. `problem` then says why."""
        if are_numbers(texts):
            return self._of_numbers(texts)
        coded = texts.dictionary_encode()
        distinct, found = coded.dictionary, np.zeros(len(coded.dictionary))
        plain: Bools = np.zeros(len(found), dtype=bool)
        if isinstance(self._column, DateTime):
            plain = self._plain_times(distinct, self._column, found)
        elif isinstance(self._column, Date):
            if ":" not in self._column.format:
                distinct = pc.replace_substring_regex(distinct, _DATE_AND_TIME, r"\1")
            plain = self._plain_dates(distinct, self._column.format, found)
        elif isinstance(self._column, Number):
            plain = self._plain_numbers(distinct, found)
        plain &= ~np.isin(found, self._missing)
        found[~plain] = [self._value(text) for text in distinct.filter(~plain).to_pylist()]
        return found.take(coded.indices.to_numpy())

    def _of_numbers(self, numbers: pa.Array) -> Floats:
        """Most stand for themselves. The others are read from their spellings."""
        found = numbers.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False, writable=True)
        odd = ~np.isfinite(found) | np.isin(found, self._missing)
        if self._column.type == "integer":
            odd |= found != np.rint(found)
        if odd.any():
            found[odd] = self.values(as_texts(numbers.filter(odd), self._decimal))
        return found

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

    def _plain_times(self, texts: pa.Array, column: DateTime, found: Floats) -> Bools:
        """Fill in the times on a 24-hour clock. Far fewer days than times differ."""
        parts = pc.extract_regex(texts, _PLAIN_TIME)
        plain = parts.is_valid().to_numpy(zero_copy_only=False).copy()
        parts = parts.filter(plain)
        coded = parts.field("day").dictionary_encode()
        days = np.array([self._value(day) for day in coded.dictionary.to_pylist()])
        days = days[coded.indices.to_numpy()]
        hour, minute, second = (
            pc.utf8_lpad(parts.field(p), 2, "0").cast(pa.float64()).to_numpy() for p in "HMS"
        )
        found[plain] = _with_time(days, 3600 * hour + 60 * minute + second, column)
        plain[plain] = np.isfinite(days)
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
