"""Finding a table's header: the first line that names all of the schema's columns."""

import csv
from collections.abc import Sequence
from dataclasses import dataclass

from dpgen._errors import InputError, quote, suggest
from dpgen.tables._schema import Schema, fold

SEPARATORS = ",;\t|"
SEARCHED_LINES = 50


@dataclass(frozen=True)
class Header:
    line: int  # its last, as a quoted name may wrap
    separator: str
    names: list[str]


def find_header(lines: Sequence[str], schema: Schema) -> Header:
    """The best header among a file's first lines, which may still lack a column."""
    wanted = set(map(fold, schema.columns))
    candidates = [
        _header_from(lines, start, separator)
        for start in range(len(lines))
        for separator in SEPARATORS
    ]
    # Of equal candidates, max keeps the first: no later row can take the header's place.
    return max(candidates, key=lambda header: len(wanted & set(map(fold, header.names))))


def _header_from(lines: Sequence[str], start: int, separator: str) -> Header:
    reader = csv.reader(lines[start:], delimiter=separator, skipinitialspace=True)
    names = next(reader)
    return Header(start + reader.line_num, separator, names)


def locate_columns(names: Sequence[str], schema: Schema, origin: str) -> dict[str, int]:
    """Where each of the schema's columns stands among `names`."""
    folded = [fold(name) for name in names]
    wanted = set(map(fold, schema.columns))
    for name in schema.columns:
        if folded.count(fold(name)) > 1:
            raise InputError(f"{origin} has more than one column {quote(name)}.")
        if fold(name) not in folded:
            hint = suggest(name, (other for other in names if fold(other) not in wanted))
            if wanted.isdisjoint(folded):
                hint += " No header with any of the schema's columns was found."
            raise InputError(f"{origin} has no column {quote(name)}.{hint}")
    return {name: folded.index(fold(name)) for name in schema.columns}
