"""Reading one cell. Its value depends on its text, its column and the flags, never on other rows.

A reader returns a number, a category's position or NaN for a missing value. It raises CellError
where there is no reading, or more than one.
"""

import math
import re
from collections.abc import Callable, Hashable, Iterable
from contextlib import suppress
from decimal import Decimal

from dpgen._errors import quote, suggest
from dpgen.tables._columns import TRUTHS, Boolean, Category, Column, Date, Number, fold
from dpgen.tables._dates import in_centuries, readings

UNLISTED = -1  # in place of a position, in a category that has an `other`

_PLAIN_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d{1,4})?", re.ASCII)
_GROUPED_NUMBER = {
    ".": re.compile(r"[+-]?[1-9]\d{0,2}(?:(?:[, ']\d{3})+|(?:,\d\d)+,\d{3})(\.\d*)?"),
    ",": re.compile(r"[+-]?[1-9]\d{0,2}(?:[. ']\d{3})+(,\d*)?"),
}


class CellError(ValueError):
    """Why a cell cannot be read. The table's reader adds where it is."""


class _Unknown(CellError):
    """The search for a near value is slow among thousands, so it waits until it is shown."""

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
    """What `1`, `1.0` and `1,0` share. `1,000` could be a thousand, so it matches nothing."""
    if not _GROUPED_NUMBER["."].fullmatch(text):
        text = text.replace(",", ".")
    return Decimal(text) if _PLAIN_NUMBER.fullmatch(text) else None


def _missing_numbers(missing: Iterable[str]) -> set[float]:
    """Matched by value, as one blank makes pandas spell every other row's `-9` as `-9.0`."""
    return {float(number) for word in missing if (number := _as_number(fold(word))) is not None}


def missing_values(column: Number, missing: Iterable[str]) -> list[float]:
    """The numbers or days that stand for a missing value."""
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
    days = sorted({day for r in found for day in in_centuries(r, column.min, column.max)})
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
