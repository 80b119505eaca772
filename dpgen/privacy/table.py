"""The private rows as they were read. The run keeps this, and gives methods only its `handle`."""

import hashlib
import json
import logging
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import compress
from pathlib import Path
from typing import Any, Self, TypeAlias, cast

import numpy as np
import torch

from dpgen.common.errors import quote
from dpgen.common.logs import counts_summed
from dpgen.common.types import Ints
from dpgen.privacy.curator import Curator
from dpgen.privacy.handle import PrivateUnits
from dpgen.privacy.holdout import save_holdout
from dpgen.privacy.ledger import Budget, Ledger
from dpgen.privacy.packed import PackedTable
from dpgen.privacy.streamed_units import AnyUnits, StreamedUnits
from dpgen.regression.model import Model
from dpgen.statistics.contribution import contribution, tell_of_constants
from dpgen.statistics.counting import CPU
from dpgen.statistics.histogram import Spellings
from dpgen.statistics.statistic import Measurement
from dpgen.statistics.units import Units
from dpgen.tables.columns import MAX_CATEGORY_LENGTH
from dpgen.tables.linked import Linked
from dpgen.tables.linked_checks import linked_under
from dpgen.tables.linked_read import read_linked
from dpgen.tables.links import lowest_of_each
from dpgen.tables.modelling import Modelling
from dpgen.tables.read import can_stream, read_private, stream_private
from dpgen.tables.schema import Schema
from dpgen.tables.source import Dialect, check_size
from dpgen.tables.stores import LinkedSource
from dpgen.tables.table import Table, TableSource, under

log = logging.getLogger(__name__)

Held: TypeAlias = Table | Linked | PackedTable

LONE_VALUE_CHANCE = 1e-9
# The δ set aside pays for so many tries at each column, as a kill can lose an answer.
THRESHOLD_TRIES = 20


class PrivateTable:
    """Neighbouring tables differ by one unit: a row, or a person with all that refers to them.

    Secret draws, which do not depend on anyone else's, pick the one row that stands for a unit.
    Only a history and linked tables keep its other rows.
    """

    def __init__(self, table: Held, curator: Curator, persons: Ints | None = None) -> None:
        self.schema, self._curator = table.schema, curator
        self.measurements: list[Measurement[Any]] = []
        self._spent_before = curator.ledger.spent
        self._save_held: Callable[[Schema], None] | None = None
        self._fingerprint = _fingerprint(table, persons)
        self._units: Held = table
        self._groups = table.groups
        if isinstance(table, Linked):
            curator.ledger.neighbours = "add or remove one unit"
            draws = {name: curator.uniform_draws(table.size(name)) for name in table.layouts}
            self._units = replace(table, draws=draws)
        elif isinstance(table, Table) and persons is not None:
            curator.ledger.neighbours = "add or remove one person"
            own = curator.uniform_draws(len(table))
            if table.groups is not None:
                self._groups = table.groups[lowest_of_each(persons, own)]
            if table.schema.history:
                self._units = Linked.of_history(replace(table, persons=persons), own)
                tell_of_constants(replace(table, persons=persons))
                return
            self._units = replace(table.take(lowest_of_each(persons, own)), persons=None)
            if len(self._units) < len(table):
                log.warning(
                    f"One row is kept for each {quote(self.schema.unit)}, chosen at random: "
                    f"{len(self._units):,} of {len(table):,}."
                )

    @classmethod
    def read(
        cls,
        source: TableSource | LinkedSource,
        schema: Schema,
        dialect: Dialect,
        curator: Curator,
        declared: Sequence[Model] = (),
    ) -> Self:
        if schema.is_linked:
            units = read_linked(cast(LinkedSource, source), schema, dialect)
            for model in declared:
                model.require_defined(units)
            return cls(units, curator)
        if can_stream(schema):
            return cls(_streamed(cast(TableSource, source), schema, dialect, declared), curator)
        table, persons = read_private(cast(TableSource, source), schema, dialect)
        for model in declared:
            model.require_defined(table)
        return cls(table, curator, persons)

    def fingerprint(self) -> str:
        """For resuming alone. It has no noise, so it must never be published or acted on."""
        return self._fingerprint

    def handle(self, device: torch.device = CPU) -> PrivateUnits:
        """On the units under today's schema. All handles add to one list of measurements."""
        units: AnyUnits
        if isinstance(self._units, PackedTable):
            units = StreamedUnits(self._units)
        else:
            units = replace(_as_units(self._units), groups=self._groups)
        if not self.schema.undeclared:
            units = replace(units, modelling=Modelling.of(units.schema))
        return PrivateUnits(units, self._curator, self.measurements, device)

    def tell_keeper(self) -> None:
        """Of the rows that ties and caps leave out. It has no noise, so it is for the console."""
        if isinstance(self._units, Linked):
            contribution(self._units, log.warning)

    def hold_out(self, proportion: float, path: Path, name: str) -> None:
        """Move whole units to a file for later scoring, before anything is measured."""
        if self._curator.ledger.spent > self._spent_before:
            raise RuntimeError("rows that were measured cannot be given a second budget")
        coins = self._curator.coins(len(self._units), proportion)
        check_size("the part that is held out", int(coins.sum()), len(self.schema.columns))
        ledger, taken = self._curator.ledger, self._units.take(coins)
        held = taken.whole() if isinstance(taken, PackedTable) else taken
        self._units = self._units.take(~coins)
        self._groups = None if self._groups is None else self._groups[~coins]

        def save(schema: Schema) -> None:
            unspent = Ledger(ledger.epsilon, ledger.delta)
            unspent.neighbours = ledger.neighbours
            rows = _as_units(
                _under(schema, held, "held-out rows") if held.schema.undeclared else held
            ).rows
            save_holdout(path, name, rows.narrowed(schema), unspent, self._curator.private)

        if self.schema.undeclared:
            self._save_held = save  # no score can be asked of a run that has not ended
        # A run that resumes after spending has written the file, whose ledger must not start again.
        elif not ledger.spent:
            save(self.schema)

    def common_values(self, name: str, budget: Budget) -> Measurement[Spellings]:
        """The noisy count of each spelling that many rows share.

        Every spelling stands alone, so that one row cannot choose how a common value is written.
        """
        units = self._units
        blocks = units.blocks([name]) if isinstance(units, PackedTable) else [_as_units(units).rows]
        counts = np.zeros((), dtype=int)
        for rows in blocks:
            cells, spellings = rows.column(name), rows.spellings[name]
            known = cells[~np.isnan(cells)].astype(int)
            counts = counts + np.bincount(known, minlength=len(spellings))
        usable = (len(text) <= MAX_CATEGORY_LENGTH for text in spellings)
        each = self._curator.ledger.delta_aside / (THRESHOLD_TRIES * self.schema.unlisted)
        true = dict(compress(zip(spellings, counts.tolist(), strict=True), usable))
        shown, used = self._curator.common(true, budget, min(each, LONE_VALUE_CHANCE), name)
        at = list(self.schema.columns).index(name)
        statistic, sums = Spellings(at, tuple(shown), used.threshold), np.array([*shown.values()])
        self.measurements.append(
            Measurement(statistic, sums, used.noise_multiplier, 1, budget.stage)
        )
        return self.measurements[-1]

    def declare(self, schema: Schema) -> None:
        """Go on under a schema that has the bounds and categories that were lacking."""
        if isinstance(units := self._units, PackedTable):
            with counts_summed():
                self._units = units.mapped(schema, lambda block: under(schema, block, "data"))
        else:
            self._units = _under(schema, units, "data")
        self.schema = schema
        if self._save_held:
            self._save_held(schema)

    def limit_rows(self, schema: Schema) -> None:
        """Go on under the same schema with its `most_rows`."""
        assert isinstance(self._units, Linked)
        self.schema, self._units = schema, replace(self._units, schema=schema.of_people())


def _streamed(
    source: TableSource, schema: Schema, dialect: Dialect, declared: Sequence[Model]
) -> Table | PackedTable:
    """A table of one block stays as it is."""
    packed, waiting = PackedTable(schema), list[Table]()

    def take(block: Table) -> None:
        for model in declared:
            model.require_defined(block)
        waiting.append(block)
        while block.start and waiting:
            packed.add(waiting.pop(0))

    stream_private(source, schema, dialect, take)
    return waiting[0] if waiting else packed


def _as_units(units: Table | Linked) -> Units:
    if isinstance(units, Table):
        return Units(units)
    if units.schema.undeclared:  # rows cannot be sorted yet, and only their paths are measured
        return Units(units.paths())
    return Units.of_linked(contribution(units))


def _under(schema: Schema, units: Table | Linked, origin: str) -> Table | Linked:
    if isinstance(units, Table):
        return under(schema, units, origin)
    return linked_under(schema.of_people(), units, origin)


def _fingerprint(table: Held, persons: Ints | None) -> str:
    if isinstance(table, PackedTable):
        return hashlib.sha256(json.dumps(table.spellings).encode() + table.digest).hexdigest()
    if isinstance(table, Linked):
        arrays = [*table.cells.values(), *(layout.lengths for layout in table.layouts.values())]
    else:
        arrays = [table.values, *([] if persons is None else [persons])]
    digest = hashlib.sha256(json.dumps(table.spellings).encode())
    if linking := table.schema.linking:  # the public tables give the codes their meaning
        digest.update(json.dumps([rows.texts for rows in linking.public_rows.values()]).encode())
    for array in [*arrays, *([] if table.groups is None else [table.groups])]:
        digest.update(np.ascontiguousarray(array).data)
    return digest.hexdigest()
