"""Finding a table's header. Given a schema, it is the first line that names all its columns."""

import csv
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass

from dpgen.common.errors import InputError, quote, suggest
from dpgen.tables.schema import fold
from dpgen.tables.source import MAX_FILE_COLUMNS

SEPARATORS = ",;\t|"
SEARCHED_LINES = 50
MISSING_WORDS = ("na", "n/a", "#n/a", "nan", "null", "none", "nat", "missing", "?", ".", "-", "--")


@dataclass(frozen=True)
class Header:
    line: int  # its last, as a quoted name may wrap
    separator: str
    names: list[str]


def find_header(lines: Sequence[str], wanted: Sequence[str]) -> Header:
    """The best header among a file's first lines, which may still lack a column."""
    folded = set(map(fold, wanted))
    best, most = Header(1, ",", []), -1
    for header in possible_headers(lines):
        if len(header.names) > MAX_FILE_COLUMNS:
            return header
        # Of equal candidates the first stays: no later row can take the header's place.
        if (found := len(folded.intersection(map(fold, header.names)))) > most:
            best, most = header, found
        if most == len(folded):
            break
    return best


def possible_headers(lines: Sequence[str], separators: str = SEPARATORS) -> Iterator[Header]:
    for start in range(len(lines)):
        for separator in separators:
            reader = csv.reader(lines[start:], delimiter=separator, skipinitialspace=True)
            with suppress(csv.Error):
                names = next(reader)
                yield Header(start + reader.line_num, separator, names)


def locate_columns(names: Sequence[str], wanted: Sequence[str], origin: str) -> list[int]:
    """Where each wanted column stands among `names`."""
    folded, sought = [fold(name) for name in names], set(map(fold, wanted))
    for name in wanted:
        if folded.count(fold(name)) > 1:
            raise InputError(f"{origin} has more than one column {quote(name)}.")
        if fold(name) not in folded:
            hint = suggest(name, (other for other in names if fold(other) not in sought))
            if sought.isdisjoint(folded):
                hint += " No header with any of the schema's columns was found."
            raise InputError(f"{origin} has no column {quote(name)}.{hint}")
    return [folded.index(fold(name)) for name in wanted]


def likely_header(lines: Sequence[str]) -> Header:
    """With no names to seek: the first line that fills the width that most lines have."""
    best, most = Header(1, ",", []), (False, 0)
    for separator in SEPARATORS:
        records = [r for r in possible_headers(lines, separator) if "".join(r.names).strip()]
        widths = Counter(len(record.names) for record in records)
        width = max(widths, key=lambda width: (widths[width], width), default=0)
        alike = [record for record in records if len(record.names) == width]
        # Of equals the later wins, as decimal commas can make a comma look like the separator.
        if alike and (width > 1, len(alike)) >= max(most, (separator != ",", 0)):
            filled = [sum(map(bool, map(str.strip, record.names))) for record in records]
            enough = max(filled[at] for at, r in enumerate(records) if len(r.names) == width) * 0.6
            wide = [r for r, cells in zip(records, filled, strict=True) if cells >= enough]
            best, most = _past_notes(wide), (width > 1, len(alike))
    return best


def _past_notes(wide: Sequence[Header]) -> Header:
    """Notes, or titles over groups of columns, may be nearly as wide as the table.

    Where the first line has a gap, or an empty line follows, the header is the last line before
    the first number, if it is all words. A row of data seldom is, and would be published.
    """
    numeric = [any(map(is_number, line.names)) for line in wide]
    if sum(numeric) <= len(wide) / 2 or (start := numeric.index(True)) < 2:
        return wide[0]
    first, last = wide[0], wide[start - 1]
    set_apart = last.line - first.line >= start or not all(map(str.strip, first.names))
    words = {fold(name) for name in last.names} - {"", *MISSING_WORDS}
    return last if set_apart and len(words) == len(last.names) else first


def is_number(text: str) -> bool:
    """Or a date, or a time."""
    return not text.strip("0123456789+-.,/: ") and any(map(str.isdigit, text))
