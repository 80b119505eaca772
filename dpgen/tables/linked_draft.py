"""Drafting a schema from several tables. Each fact is counted by the units behind it."""

import logging
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from dpgen.common.errors import InputError, quote
from dpgen.common.progress import Report, silent
from dpgen.common.types import Ints
from dpgen.tables import guesses
from dpgen.tables.columns import fold, tidy
from dpgen.tables.declarations import MAX_CATEGORIES, MAX_COLUMNS
from dpgen.tables.draft import Tallied, blank_words, draft, losing_few_rows, of_columns, type_of
from dpgen.tables.draft_file import Draft
from dpgen.tables.guesses import Guess
from dpgen.tables.linked_draft_file import LinkedDraft, TableDraft
from dpgen.tables.linking import MAX_TABLES, is_fit_for_a_file
from dpgen.tables.parquet_folders import is_one_table
from dpgen.tables.proposals import with_proposals
from dpgen.tables.proposed_history import proposed_order
from dpgen.tables.proposed_links import Link, Matcher, proposed_links
from dpgen.tables.proposed_tree import Tree, owners
from dpgen.tables.proposed_unit import counted_by_person, find_unit
from dpgen.tables.schema import load_schema
from dpgen.tables.source import Dialect
from dpgen.tables.stores import Store, is_store, is_workbook, open_store, part_of
from dpgen.tables.table import Table
from dpgen.tables.tallies import Crowd, Tally

log = logging.getLogger(__name__)

_ID = {"type": "id"}


def draft_any(source: object, dialect: Dialect, report: Report = silent) -> Draft | LinkedDraft:
    """Of linked tables where the source has several. A workbook's must link up to count."""
    if not (is_store(source) or is_workbook(source)) or is_one_table(source):
        return draft(part_of(source, "data"), dialect, report)
    with open_store(source, "data") as store:
        names = store.database.tables if store.database else [part.name for part in store.parts]
        if len(names) > 1 and (
            found := _linked(store, names, is_workbook(source), dialect, report)
        ):
            return found
        if is_workbook(source):
            return draft(part_of(source, "data"), dialect, report)
        if len(store.parts) == 1:
            return draft(store.parts[0], dialect, report)
    if len(names) < 2:
        raise InputError(
            f"{store.origin} has {len(names)} table(s) that can be read as linked ones."
        )
    raise InputError(
        f"{store.origin}: no table refers to another. A child table needs a column with the name "
        "and the values of its parent's key. Add the table that lists each person once, or draft "
        "one table by itself."
    )


def _linked(
    store: Store, names: Sequence[str], is_optional: bool, dialect: Dialect, report: Report
) -> LinkedDraft | None:
    """None if no table refers to another. If that `is_optional`, nothing is then reported."""
    tables: dict[str, Tallied] = {}
    left_out: dict[str, str] = {}
    for done, name in enumerate(names):
        report(done, 3 * len(names))
        if not is_fit_for_a_file(name):
            left_out[name] = "no file can be named after it"
            continue
        part = store.part(name)
        try:
            tables[name] = Tallied.of(part, dialect, silent)
        except InputError as error:
            left_out[name] = " ".join(str(error).split()).removesuffix(".")
    matcher = Matcher({name: table.columns for name, table in tables.items()})
    links = proposed_links(matcher, _declared_links(store, matcher))
    if is_linked := any(link.table != link.other for link in links):
        tree = Tree.of(matcher, links)
        if len(tree.private) > MAX_TABLES:
            raise InputError(f"{store.origin} has over {MAX_TABLES} linked tables. Give fewer.")
        for name in tables.keys() - {*tree.private, *(link.other for link in tree.outward)}:
            left_out[name] = f"its rows do not lead to {quote(tree.unit)}"
    left_out = {name: left_out[name] for name in names if name in left_out}
    for name, reason in left_out.items() if is_linked or not is_optional else ():
        log.warning(f"The table {quote(name)} is left out: {reason}.")
    if not is_linked:
        return None
    own_keys = {n: store.database.primary_key(n) for n in tables} if store.database else {}
    drafted = _Drafting(tables, matcher, tree, own_keys, dialect).draft(left_out, report)
    try:
        load_schema(drafted.entries())
    except InputError as error:
        log.warning(f"The draft needs a correction: {error}")
    return drafted


def _declared_links(store: Store, matcher: Matcher) -> list[Link]:
    """SQLite keeps a foreign key's names in the case in which they were typed."""
    if store.database is None:
        return []
    tables, links = {fold(name): name for name in matcher.tables}, []

    def spelt(table: str, columns: Sequence[str]) -> tuple[str, ...]:
        known = {fold(name): name for name in matcher.tables[table]}
        return tuple(known.get(fold(name), "") for name in columns)

    for table in matcher.tables:
        for each in store.database.foreign_keys(table):
            if other := tables.get(fold(each.table)):
                key = spelt(other, each.key or store.database.primary_key(other))
                link = Link(table, spelt(table, each.columns), other, key)
                if len(key) == len(link.columns) and all((*key, *link.columns)):
                    links.append(link)
    return links


class _Drafting:
    def __init__(
        self,
        tables: Mapping[str, Tallied],
        matcher: Matcher,
        tree: Tree,
        own_keys: Mapping[str, tuple[str, ...]],
        dialect: Dialect,
    ) -> None:
        self._tables, self._matcher, self._tree, self._dialect = tables, matcher, tree, dialect
        self._keys = {name: tuple(map(tidy, key)) for name, key in own_keys.items()}
        self._keys |= {k.other: k.key for k in (*tree.parents.values(), *tree.ancestors)}
        self._notes: dict[str, list[str]] = {name: [] for name in tree.private}
        self._room, self._places = MAX_CATEGORIES, MAX_COLUMNS

    def draft(self, left_out: Mapping[str, str], report: Report) -> LinkedDraft:
        counted, total = self._counted_by_unit(), len(self._tree.private)
        typed = {}
        for done, (name, table) in enumerate(counted.items()):
            report(total + done, 3 * total)
            typed[name] = self._typed(name, table)
        words = {w.lower(): w for n, t in counted.items() for w in blank_words(t, typed[n])}
        missing, drafts = list(words.values()), {}
        for done, (name, table) in enumerate(counted.items()):
            report(2 * total + done, 3 * total)
            drafts[name] = self._table(name, table, typed[name], missing)
        offered = {k.other: self._as_public(k) for k in self._tree.outward if len(k.key) == 1}
        report(1, 1)
        return LinkedDraft(self._tree.unit, missing, drafts, offered, left_out)

    def _counted_by_unit(self) -> dict[str, Tallied]:
        tree, units = self._tree, self._matcher.rows(self._tree.unit)
        referring = {
            name for link in tree.outward if link.table == tree.unit for name in link.columns
        }
        own = {n: c for n, c in self._tables[tree.unit].columns.items() if n not in referring}
        counted = {tree.unit: self._tables[tree.unit]}
        persons: dict[str, Ints] = {tree.unit: np.arange(units)}
        if found := find_unit(own):
            note = (
                f"{quote(found[0])} repeats in {quote(tree.unit)}, and seems to be a person or a "
                "household. To protect those, add a table that lists each once, and draft again."
            )
            log.warning(note)
            self._notes[tree.unit].append(note)
            columns = counted_by_person(counted[tree.unit].columns, found[1])
            counted[tree.unit] = replace(counted[tree.unit], columns=columns)
            persons[tree.unit] = np.unique(found[1], return_inverse=True)[1]
        for name, link in tree.parents.items():
            persons[name] = owners(self._matcher, link, persons[link.other])
            crowd = Crowd(len(persons[name]), persons[name], units)
            columns = {n: replace(c, crowd=crowd) for n, c in self._tables[name].columns.items()}
            counted[name] = replace(self._tables[name], columns=columns)
            if unmatched := int((self._matcher.parents(link) < 0).sum()):
                self._notes[name].append(
                    f"`train` refuses {unmatched:,} row(s) with no row of {quote(link.other)}."
                )
        return counted

    def _references(self, name: str) -> dict[str, str]:
        return {column: link.other for link in self._tree.upward(name) for column in link.columns}

    def _typed(self, name: str, table: Tallied) -> dict[str, Guess | None]:
        references = self._references(name)
        typed: dict[str, Guess | None] = {}
        refused = {c: k.other for k in self._tree.refused if k.table == name for c in k.columns}
        for column in table.columns:
            if column in references:
                typed[column] = Guess(dict(_ID))
            elif column in refused:
                reason = f"it refers to {quote(refused[column])}, and a row has one private parent"
                typed[column] = Guess(None, [reason])
            elif column in self._keys.get(name, ()) and not self._numbers_siblings(name):
                typed[column] = Guess(dict(_ID))
            else:
                typed[column] = type_of(table, column, self._dialect)
        return typed

    def _numbers_siblings(self, name: str) -> bool:
        """Whether its key holds its parent's, so that the rest need differ only among siblings."""
        link = self._tree.parents.get(name)
        return link is not None and {*link.columns} <= {*self._keys.get(name, ())}

    def _table(
        self, name: str, table: Tallied, typed: dict[str, Guess | None], missing: list[str]
    ) -> TableDraft:
        references, key = self._references(name), self._keys.get(name, ())
        outward = [k for k in self._tree.outward if k.table == name and len(k.key) == 1]
        offered = {k.columns[0]: k.other for k in outward if k.columns[0] not in references}
        plain, rows = of_columns(table, typed, missing, self._dialect, self._room, self._places)
        is_referred_to = any(link.other == name for link in self._tree.parents.values())
        unfit = [each for each in key if not _holds_a_key(plain.guesses.get(each))]
        if not is_referred_to and (unfit or not self._can_keep(name, key)):
            key, unfit = (), []
        as_ids = [*unfit, *(each for each in offered if not plain.guesses[each].entries)]
        order, drafted = None, plain
        if rows is not None:
            drafted = with_proposals(plain, rows, table.crowd, silent, may_be_history=False)
            order = self._order(name, rows, table.crowd, as_ids)
            drafted = losing_few_rows(drafted, rows, table.crowd, spared=[*key, order])
        kept = {each: plain.guesses[each] for each in (*key, order) if each}
        # An id's notes would speak of a person in one table.
        kept |= {n: Guess(dict(_ID)) for n in (*references, *key) if plain.guesses[n].kind == "id"}
        drafted = replace(drafted, guesses={**drafted.guesses, **kept})
        drafted = _with_ids(drafted, plain, as_ids)
        for guess in (each for each in drafted.guesses.values() if each.kind not in (None, "id")):
            self._room -= len((guess.entries or {}).get("values", ()))
            self._places -= 1
        links = {
            "key": key[0] if len(key) == 1 else list(key),
            "references": references,
            "order": order,
        }
        links = {entry: value for entry, value in links.items() if value}
        return TableDraft(links, drafted, offered, self._notes[name])

    def _can_keep(self, name: str, key: Collection[str]) -> bool:
        """Whether synthetic rows can keep a database's key unique."""
        return self._numbers_siblings(name) or bool({*key} - self._references(name).keys())

    def _order(self, name: str, rows: Table, crowd: Crowd, ids: Collection[str]) -> str | None:
        if (link := self._tree.parents.get(name)) is None:
            return None
        coded = {
            column for each in self._tree.outward if each.table == name for column in each.columns
        }
        return proposed_order(rows, crowd, self._matcher.parents(link), {*ids, *coded})

    def _as_public(self, link: Link) -> dict[str, Any]:
        """With types alone, as a run takes a public table's values and bounds from its rows."""
        columns = {
            name: dict(_ID) if (name,) == link.key else _public_type(name, cells)
            for name, cells in self._tables[link.other].columns.items()
        }
        return {"public": True, "key": link.key[0], "columns": columns}


def _public_type(name: str, cells: Tally) -> dict[str, Any]:
    filled = cells.take(~cells.among([""]))
    blank = {"nullable": True} if len(filled) < len(cells) else {}
    if filled and not guesses.has_id_name(name):
        for kind, decimals in ("integer", ""), ("float", r"(\.\d+)?"):
            if len(filled.matching(rf"^-?(0|[1-9]\d{{0,11}}){decimals}$")) == len(filled):
                return {"type": kind} | blank
    return {"type": "category"} | blank if 0 < len(filled) <= filled.rows / 2 else dict(_ID)


def _holds_a_key(guess: Guess | None) -> bool:
    """Whether no two of its values are read alike, and none as a blank."""
    entries = guess.entries if guess else None
    return entries is not None and not entries.keys() & {"nullable", "other"}


def _with_ids(drafted: Draft, plain: Draft, names: Collection[str]) -> Draft:
    """With these columns as ids. The proposals may have named one, and then they all go."""
    if not names:
        return drafted
    changed = replace(
        drafted, guesses={**drafted.guesses, **dict.fromkeys(names, Guess(dict(_ID)))}
    )
    try:
        load_schema(changed.entries())
    except InputError:
        return replace(plain, guesses={**plain.guesses, **dict.fromkeys(names, Guess(dict(_ID)))})
    return changed
