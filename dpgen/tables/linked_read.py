"""Reading linked tables into whole units. A row that belongs to no one unit is refused."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa

from dpgen.common.errors import InputError, quote
from dpgen.common.types import Bools, Floats, Ints
from dpgen.tables import keys
from dpgen.tables.cell_blocks import Cells, read_cells
from dpgen.tables.cells import ColumnReader
from dpgen.tables.linked import Linked
from dpgen.tables.linked_checks import check_linked_formulas, conformed_linked
from dpgen.tables.links import Layout
from dpgen.tables.public_tables import with_public_from
from dpgen.tables.read import groups_of
from dpgen.tables.schema import Schema
from dpgen.tables.source import Dialect
from dpgen.tables.stores import LinkedSource, Store, open_store
from dpgen.tables.strays import Strays
from dpgen.tables.table import with_others

log = logging.getLogger(__name__)

KEEPERS = "data"  # the role of the tables that a run is made from


def read_linked(
    source: LinkedSource, schema: Schema, dialect: Dialect, role: str = KEEPERS
) -> Linked:
    """With numbers clamped, and formulas and summaries worked out. `role` names a dict in messages.

    Each parent's rows stand together, in the file's order unless `row_number()` needs them sorted.
    Public tables that the schema lacks are read too, so go on with the result's own schema.
    """
    with open_store(source, role) as store:
        schema = with_public_from(schema, store, dialect)
        linked = _Reading(store, schema, dialect, schema.missing).linked()
    linked = conformed_linked(linked, store.origin, dialect.is_of_release)
    if role == KEEPERS:
        check_linked_formulas(linked, store.origin)
    return linked


def read_release(folder: Path, schema: Schema) -> Linked:
    """A run's own files, in which only an empty cell is blank. Nothing is clamped or reported."""
    with open_store(folder, "synthetic") as store:
        schema = with_public_from(schema, store, Dialect())
        return _Reading(store, schema, Dialect(), ()).linked().completed()


class _Reading:
    """Rows are numbered as their files have them, until `linked` groups them."""

    def __init__(
        self, store: Store, schema: Schema, dialect: Dialect, missing: Sequence[str]
    ) -> None:
        assert schema.linking is not None
        self._schema, self._linking, self._missing = schema, schema.linking, tuple(missing)
        self._cells: dict[str, Cells] = {}
        self._keys: dict[str, pa.Array] = {}
        self._parents: dict[str, Ints] = {}
        parts = {name: store.part(name) for name in self._linking.private}
        for name, part in parts.items():
            table = self._linking.tables[name]
            ids, codes = [*table.key, *table.references], self._linking.codes(name)
            ids += schema.design if name == self._linking.unit else []
            cells = self._cells[name] = read_cells(part, self._flat(name), dialect, ids, codes)
            for column, other in codes.items():
                keys.refuse_unknown_codes(cells, column, other)
            if name in self._linking.parents:
                self._link(name)
                if part.is_typed:
                    self._refuse_twins(name)
            if table.key:
                self._keys[name] = self._key(name, table.key, "Fill it in, or remove these rows.")
                note = " Keys that differ only in case, spacing or leading zeros count as one."
                keys.refuse_repeats(cells, self._keys[name], table.key, note)

    def _flat(self, name: str) -> Schema:
        """One table's own columns. A file may leave out those that are worked out anyway."""
        schema, table, modelled = (
            self._schema,
            self._linking.tables[name],
            self._linking.modelled(name),
        )
        needed = {table.order, *table.key}
        formulas = {own: each for own, each in table.declared.formulas.items() if own not in needed}
        columns = {
            own: schema.columns[joined].model_copy(
                update={"nullable": own in formulas or joined not in schema.never_blank}
            )
            for own, joined in modelled.items()
        }
        return Schema(
            columns,
            missing=self._missing,
            unused=tuple(own for own in table.declared.names if own not in modelled),
            # Only to tell that one unit may have many strays.
            unit=self._linking.parents.get(name),
            undeclared={
                o: schema.undeclared[j] for o, j in modelled.items() if j in schema.undeclared
            },
            allow_strays=schema.allow_strays,
            formulas=formulas,
            weight=schema.weight if name == self._linking.unit else None,
        )

    def _key(self, name: str, columns: Sequence[str], remedy: str) -> pa.Array:
        cells, parts = self._cells[name], []
        for column in columns:
            part = keys.folded(cells.texts[column], self._missing)
            owner, own = self._linking.copied_from(name, column)
            if own in self._linking.codes(owner):  # 038 and 38 may be two codes
                listed = self._schema.columns[self._linking.modelled(owner)[own]]
                found = ColumnReader(listed, self._missing, None, True).values(cells.texts[column])
                part = pa.array(found).cast(part.type)
            keys.refuse(cells, keys.is_blank(part), (), f"{quote(column)} is blank", remedy)
            parts.append(part)
        return keys.combined(parts)

    def _link(self, name: str) -> None:
        """Find each row's parent. An ancestor that it names too must be that parent's own."""
        cells, parent = self._cells[name], self._linking.parents[name]
        for above in self._linking.lineage(parent):
            if above in self._linking.referred_to(name):
                columns = self._linking.referring(name, above)
                remedy = (
                    f"Each row needs its row of {quote(above)}. Fill it in, remove these rows, or "
                    "move them to a table of their own."
                )
                found = keys.positions(self._key(name, columns, remedy), self._keys[above])
                problem = f"no row of {quote(above)} has this key"
                remedy = "Remove these rows, or add the rows that they belong to."
                keys.refuse(cells, found == keys.NO_MATCH, columns, problem, remedy)
                if above == parent:
                    self._parents[name] = rows = found
                problem = f"the row of {quote(parent)} belongs to another row of {quote(above)}"
                keys.refuse(cells, found != rows, columns, problem, "Correct one of the two keys.")
            if above in self._parents:
                rows = self._parents[above][rows]

    def _refuse_twins(self, name: str) -> None:
        """pandas makes 1.10 into 1.1 unless a row holds a word, so that row would move others."""
        cells = self._cells[name]
        for above in self._linking.referred_to(name):
            key = self._linking.tables[above].key
            for column, its in zip(self._linking.referring(name, above), key, strict=True):
                twins = keys.number_twins(keys.folded(self._cells[above].texts[its]))
                if len(twins):
                    found = keys.positions(keys.folded(cells.texts[column]), twins)
                    problem = f"as a number, this could be either of two keys of {quote(above)}"
                    remedy = "Give the tables as CSV files, or start every key with a letter."
                    keys.refuse(cells, found != keys.NO_MATCH, [column], problem, remedy)

    def linked(self) -> Linked:
        linking = self._linking
        cells: dict[str, Floats] = {}
        spellings: dict[str, Sequence[str]] = {}
        layouts: dict[str, Layout] = {}
        places: dict[str, Ints] = {}  # where each of a file's rows has gone, or −1
        for name in linking.private:
            read, kept = self._cells[name], self._without_strays(name, places)
            rows = np.flatnonzero(kept)
            if parent := linking.parents.get(name):
                parents = places[parent][self._parents[name]]
                rows = rows[np.argsort(parents[rows], kind="stable")]
                layouts[name] = Layout.of(parents[rows], int(places[parent].max(initial=-1)) + 1)
            elif not len(rows):
                raise InputError(f"{read.origin} has no rows{' that fit' * bool(len(kept))}.")
            places[name] = np.full(len(kept), -1)
            places[name][rows] = np.arange(len(rows))
            table = with_others(replace(read.table, values=read.table.values[rows]), read.origin)
            for own, joined in linking.modelled(name).items():
                cells[joined] = table.column(own).copy()
                spellings |= {joined: table.spellings[own]} if own in table.spellings else {}
        groups = groups_of(self._cells[linking.unit].texts, self._schema)
        groups = None if groups is None else groups[places[linking.unit] >= 0]
        return Linked(self._schema, cells, layouts, spellings or None, groups=groups)

    def _without_strays(self, name: str, places: Mapping[str, Ints]) -> Bools:
        """A row that is left out takes with it all that lies below."""
        read = self._cells[name]
        strays = Strays(read.table.schema)
        kept = strays.settled(read.table.values, read.problems)
        strays.report(read.problems)
        if parent := self._linking.parents.get(name):
            bereft = places[parent][self._parents[name]] < 0
            if lost := int((kept & bereft).sum()):
                log.warning(f"{read.origin}: {lost:,} row(s) are left out with their parents.")
            kept &= ~bereft
        return kept
