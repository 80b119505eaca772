"""A commented schema, drafted from the rows. It has no noise, so it is marked as unconfirmed."""

import logging
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Self

import numpy as np

from dpgen.common.errors import InputError, quote
from dpgen.common.progress import Report, silent
from dpgen.common.types import Bools, Floats
from dpgen.tables import guesses
from dpgen.tables.cells import UNLISTED, UNREADABLE, ColumnReader
from dpgen.tables.columns import MISSING_WORDS, Category, tidy
from dpgen.tables.csv_files import is_number, likely_header
from dpgen.tables.declarations import MAX_CATEGORIES, MAX_COLUMNS, MAX_DESCRIPTION
from dpgen.tables.draft_file import Draft
from dpgen.tables.guesses import Guess
from dpgen.tables.proposals import with_proposals
from dpgen.tables.proposed_unit import counted_by_person, find_unit
from dpgen.tables.schema import load_schema
from dpgen.tables.source import Dialect, Hint, Source, check_size, locate_columns
from dpgen.tables.stores import Part
from dpgen.tables.table import Table
from dpgen.tables.tallies import Crowd, Tally
from dpgen.tables.totals import check_totals

log = logging.getLogger(__name__)

# Strays may cost this proportion of the rows, or this many, which a run's noise would hide.
MOST_LOST, MOST_LOST_ROWS = 0.02, 30
READ, GUESSED, WHOLE = 30, 60, 100  # how far the work has come


@dataclass(frozen=True, repr=False)
class Tallied:
    """A table's columns that have a name."""

    columns: Mapping[str, Tally]
    source: Source

    @classmethod
    def of(cls, part: Part, dialect: Dialect, report: Report) -> Self:
        with part.open(dialect, likely_header, None) as source:
            names = [tidy(name) for name in source.names if name.strip()]
            if not names:
                raise InputError(f"{source.origin} has no header.")
            parts, rows = [], 0
            for chunk in source.chunks(locate_columns(source.names, names, source.origin), False):
                report(0, WHOLE)
                parts.append(chunk.columns)
                rows += len(chunk.labels)
                check_size(source.origin, rows, len(names))
        if not rows:
            raise InputError(f"{source.origin} has no rows.")
        columns = dict(zip(names, map(Tally.of, zip(*parts, strict=True)), strict=True))
        if source.header_sought:
            _check_header(columns, source.origin)
        return cls(columns, source)

    @property
    def crowd(self) -> Crowd:
        return next(iter(self.columns.values())).crowd

    def decimal(self, dialect: Dialect) -> str | None:
        """A typed table's own numbers have been spelt with a point."""
        return dialect.decimal if self.source.row_word == "line" or dialect.decimal == "." else None


def draft(part: Part, dialect: Dialect, report: Report = silent) -> Draft:
    tallied, unit = Tallied.of(part, dialect, report), None
    typed: dict[str, Guess | None] = {}
    if found := find_unit(tallied.columns):
        unit = found[0]
        tallied = replace(tallied, columns=counted_by_person(tallied.columns, found[1]))
    for done, (name, cells) in enumerate(tallied.columns.items()):
        report(READ + (GUESSED - READ) * done // len(tallied.columns), WHOLE)
        typed[name] = _as_unit(cells) if name == unit else type_of(tallied, name, dialect)
    plain, table = of_columns(tallied, typed, blank_words(tallied, typed), dialect)
    if table is None:
        origin = tallied.source.origin
        raise InputError(f"{origin} has no column of numbers, dates or common categories.")
    proposed = with_proposals(
        replace(plain, people={"unit": unit} if unit else {}),
        table,
        tallied.crowd,
        lambda done, total, /, **_: report(GUESSED + (WHOLE - GUESSED) * done // total, WHOLE),
    )
    report(WHOLE, WHOLE)
    return losing_few_rows(
        proposed, table, tallied.crowd, [proposed.people.get("history", {}).get("order")]
    )


def type_of(tallied: Tallied, name: str, dialect: Dialect) -> Guess | None:
    """None for text."""
    source = tallied.source
    guess = _unless_text(
        name, tallied.columns[name], tallied.decimal(dialect), source.comma_separated
    )
    # Labels are categories, even if they look like numbers.
    is_labelled = any(hint.values and tidy(own) == name for own, hint in source.hints.items())
    return None if is_labelled and guess and guess.kind not in (None, "id") else guess


def blank_words(tallied: Tallied, typed: Mapping[str, Guess | None]) -> list[str]:
    """Among text, `NA` may be a value. It counts as missing only if it does among numbers."""
    words = {word.lower(): word for guess in typed.values() if guess for word in guess.missing}
    words |= {word.lower(): word for hint in tallied.source.hints.values() for word in hint.missing}
    return ["", *words.values()]


def of_columns(
    tallied: Tallied,
    typed: Mapping[str, Guess | None],
    missing: list[str],
    dialect: Dialect,
    room: int = MAX_CATEGORIES,
    places: int = MAX_COLUMNS,
) -> tuple[Draft, Table | None]:
    """The columns alone, and the rows under them if any is modelled.

    The schema has `room` for so many categories, and `places` for so many columns.
    """
    columns, source, decimal = tallied.columns, tallied.source, tallied.decimal(dialect)
    hints = {tidy(name): hint for name, hint in source.hints.items()}
    ids = (columns[name] for name, guess in typed.items() if guess and guess.kind == "id")
    persons = [cells.counts.tolist() for cells in ids if len(cells) > guesses.FEW_VALUES]
    # A mark that most of its columns have among numbers is the file's own for a blank.
    everywhere = {
        word
        for word in missing
        if len(word) == 1
        and sum(1 if typed[n] else -1 for n, c in columns.items() if c.among([word]).any()) > 0
    }
    described = {tidy(name): text for name, text in source.descriptions.items()}
    drafted, values = {}, {}
    for name, cells in columns.items():
        absent = missing if typed[name] else _missing_in_text(cells, missing, everywhere)
        filled = cells.take(~cells.among(absent))
        guess = typed[name] or _as_text(name, filled, room)
        if guess.kind == "category" and filled.counts.tolist() in persons:
            guess = Guess(None, ["it has one value for each id, as a name has"])
        needed = len((guess.entries or {}).get("values", ()))
        if guess.entries and (not places or needed > room):
            guess = Guess(None, ["the schema has reached a limit on its size"])
        if guess.kind == "id":
            guess = _offered_as_unit(name, guess, filled)
        elif guess.entries:
            column = load_schema({"columns": {name: guess.entries | {"nullable": True}}}).columns[
                name
            ]
            reader = ColumnReader(column, missing, decimal, source.comma_separated)
            values[name] = cells.by_row(reader.values(cells.texts))
            guess = _admitting(guess, values[name], cells.crowd)
        if guess.entries is None:
            log.warning(f"{quote(name)} is left out: {guess.notes[0]}.")
        else:
            places, room = places - 1, room - needed
            guess = _with_hint(guess, hints.get(name, Hint()))
            if name in described and guess.entries:
                guess.entries["description"] = described[name][:MAX_DESCRIPTION]
        drafted[name] = guess
    plain = Draft(drafted, missing)
    if not values.keys() & plain.entries()["columns"].keys():
        return plain, None
    check_totals(table := _table(plain, values), source.origin)
    return plain, table


def _with_hint(guess: Guess, hint: Hint) -> Guess:
    if guess.entries and guess.kind == "category":
        guess.entries["values"] = hint.ordered(guess.entries["values"])
    return replace(guess, notes=[*guess.notes, *hint.notes])


def _table(draft: Draft, values: dict[str, Floats]) -> Table:
    """A cell that cannot be read counts as blank."""
    schema = load_schema(draft.entries())
    table = np.array([values.pop(name) for name in schema.columns])
    for cells, column in zip(table, schema.columns.values(), strict=True):
        cells[cells == UNREADABLE] = np.nan
        if isinstance(column, Category) and column.other:
            cells[cells == UNLISTED] = column.values.index(column.other)
    return Table(schema, table.T)


def losing_few_rows(
    draft: Draft, table: Table, crowd: Crowd, spared: Collection[str | None]
) -> Draft:
    """Where strays would cost many rows, all columns are nullable, so that none is singled out.

    An order and a key are `spared`, as a row needs them.
    """
    lost: Bools = np.zeros(len(table), dtype=bool)
    for name, column in table.schema.columns.items():
        if not (column.nullable or draft.guesses[name].is_ambiguous):
            lost |= np.isnan(table.column(name))
    if lost.sum() <= max(MOST_LOST * len(table), MOST_LOST_ROWS) or crowd.count(lost) < crowd.least:
        return draft
    log.warning("Many columns have a few blank or stray cells, so every column is made nullable.")
    nullable = {
        name: replace(guess, entries=guess.entries | {"nullable": True})
        for name, guess in draft.guesses.items()
        if guess.entries and guess.kind != "id" and name not in spared
    }
    return replace(draft, guesses={**draft.guesses, **nullable})


def _as_unit(cells: Tally) -> Guess:
    note = "Taken for a person's id, as it repeats. It is never modelled."
    return Guess({"type": "id"}, [note], _common_words(cells))


def _common_words(cells: Tally) -> list[str]:
    """The usual words for a blank that it has, unless they are strays."""
    words = cells.take(cells.among(MISSING_WORDS))
    return [word for word in words.spellings if not words.take(words.among([word])).are_strays]


def _unless_text(name: str, cells: Tally, decimal: str | None, commas: bool) -> Guess | None:
    usual = cells.among(["", *MISSING_WORDS])
    if cells.take(~cells.among([""])).are_strays:
        return Guess(None, ["it is empty, or nearly so"])
    if (values := cells.take(~usual)).are_strays:
        return None
    if (guess := guesses.as_identifier(name, values)) or values.proportion(r"\d") < 0.01:
        return guess
    guess = guesses.as_boolean(values) or guesses.as_date(values)
    if (guess := guess or guesses.as_number(name, values, decimal, commas)) is None:
        return None
    if guess.entries and guess.kind not in ("id", "boolean") and "min" not in guess.entries:
        if cells.crowd.count(cells.where) >= 2 * cells.crowd.least:
            return Guess(None, ["too few people have a value to place its bounds"])
        guess.notes.append("The table is too small to place bounds. Give its min and max.")
    return replace(guess, missing=[*_common_words(cells), *guess.missing])


def _as_text(name: str, filled: Tally, room: int) -> Guess:
    if filled.are_strays:
        return Guess(None, ["it is empty, or nearly so"])
    return guesses.as_boolean(filled) or guesses.as_category(name, filled, room)


def _missing_in_text(cells: Tally, missing: list[str], everywhere: set[str]) -> list[str]:
    """`Negative` or `None` among one column's numbers is still a value of another's text."""
    signs = {"", *MISSING_WORDS} - {"none"}
    if not guesses.as_boolean(cells.take(~cells.among(signs))):
        signs |= {word.lower() for word in everywhere}
    return [w for w in missing if w.lower() in signs or cells.take(cells.among([w])).are_strays]


def _admitting(guess: Guess, values: Floats, crowd: Crowd) -> Guess:
    """With what the blank and unreadable cells need, so that `train` refuses none of them."""
    assert guess.entries is not None
    unread = (values == UNREADABLE) & (not guess.is_ambiguous)
    if unread.sum() > crowd.most_strays:
        return Guess(
            None, [f"{unread.sum():,} cells do not fit a type of {guess.kind}. Correct them"]
        )
    if crowd.are_strays(lacking := unread | np.isnan(values)):
        note = f"`train` leaves out the {lacking.sum():,} row(s) where it is blank or does not fit."
        return replace(guess, notes=[*guess.notes, note]) if lacking.any() else guess
    notes = [f"{unread.sum():,} cell(s) do not fit, and count as blank."] if unread.any() else []
    return replace(guess, entries=guess.entries | {"nullable": True}, notes=guess.notes + notes)


def _offered_as_unit(name: str, guess: Guess, filled: Tally) -> Guess:
    crowd = filled.crowd
    if (
        len(filled) == filled.rows
        or crowd.persons is not None
        or not crowd.are_strays(~filled.where)
    ):
        return guess
    unit = quote(f"unit: {name}")
    note = f"It repeats. To protect a person and not a row, add {unit} above 'columns'."
    return replace(guess, notes=[*guess.notes, note])


def _check_header(columns: Mapping[str, Tally], origin: str) -> None:
    """Refuse a row of data as the header, which is published. Rising years may be names."""
    numbers = list(filter(is_number, columns))
    rising = all(map(str.isdecimal, numbers)) and all(
        0 < int(second[:9]) - int(first[:9]) <= 10 for first, second in pairwise(numbers)
    )
    suspects = [] if rising and len(numbers) > 1 else numbers
    # A ticked box may hold its column's name, but then the column has no other value.
    values = [
        name
        for name, cells in columns.items()
        if cells.among([name]).any() and not cells.among([name, ""]).all()
    ]
    if suspects := suspects or (values if len(values) > max(1, len(columns) / 2) else []):
        raise InputError(
            f"{origin} seems to have no header, as {quote(suspects[0])} would be a column's name. "
            "Put a line of names, in words, above the rows and nowhere else."
        )
