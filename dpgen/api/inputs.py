"""What the learner's entry points read: a release, its schema, and real rows."""

import logging
import math
import os
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import TypeAlias, cast

import numpy as np

from dpgen.api.runs import Run
from dpgen.common.errors import InputError, OptionError, quote, suggest
from dpgen.common.urls import is_url
from dpgen.regression.model import Model
from dpgen.regression.observations import Observations, as_one_table, with_all_columns
from dpgen.regression.subpopulation import Subpopulation, Where
from dpgen.release.folder import enclosing_run
from dpgen.release.stored import MANIFEST, PRIVACY, SCHEMA, SYNTHETIC, TABLES, StoredRun
from dpgen.tables.expressions import ExpressionParser, column_variable, quoted
from dpgen.tables.features import with_outcome, without_wide_categories
from dpgen.tables.linked import Linked
from dpgen.tables.linked_read import read_linked
from dpgen.tables.linked_write import file_names
from dpgen.tables.links import UNIT
from dpgen.tables.model_terms import with_summaries
from dpgen.tables.public_tables import with_public
from dpgen.tables.read import read_people, read_table
from dpgen.tables.schema import Schema, SchemaSource, fold, load_schema
from dpgen.tables.source import Dialect
from dpgen.tables.stores import LinkedSource, is_store, is_workbook
from dpgen.tables.table import Table, TableSource

log = logging.getLogger(__name__)

UnitsSource: TypeAlias = TableSource | LinkedSource
ReleaseSource: TypeAlias = UnitsSource | Run
Predictors: TypeAlias = str | Iterable[str]

MOST_FRESH_ROWS = 500_000
MOST_FRESH_CELLS = 20_000_000
SPARE_UNITS = 1.1  # times as many as should have the rows that are lacking


def opened(
    source: ReleaseSource, schema: SchemaSource | None
) -> tuple[UnitsSource, Schema, StoredRun | None]:
    """The synthetic rows, their schema, and the run if they come from one."""
    given = None if schema is None else load_schema(schema)
    is_path = isinstance(source, str | os.PathLike) and not is_url(source)
    path = Path(str(source)) if is_path else None
    if path and path.is_dir() and (is_run(path) or not (given and given.is_linked)):
        if given is None and not is_run(path) and (above := enclosing_run(path)):
            raise OptionError("synthetic", f"give the run's own folder, {above}, or a schema.")
        source = Run(path)
    if isinstance(source, Run):
        run = source._stored
        rows = _sound_release(run)
        loaded = run.schema if given is None else _declared(given, run.path)
        if run.schema.weight not in (None, loaded.weight):
            line = quote(f"weight: {run.schema.weight}")
            raise InputError(f"the run is weighted. Add {line} to the schema, or give none.")
        return rows, _with_public(loaded, rows), run
    if given is None:
        raise OptionError("schema", "is required, unless the rows come from a run folder.")
    return source, _with_public(_declared(given, path and enclosing_run(path)), source), None


def is_run(source: object) -> bool:
    if not isinstance(source, str | os.PathLike) or is_url(source):
        return False
    return any(Path(source, name).is_file() for name in (MANIFEST, PRIVACY))


def _sound_release(run: StoredRun) -> Path:
    if not run.schema.is_linked:
        return run.sound(SYNTHETIC)
    for name in file_names(run.schema):
        run.sound(f"{TABLES}/{name}")
    return run.path / TABLES


def _with_public(schema: Schema, source: UnitsSource) -> Schema:
    return with_public(schema, cast(LinkedSource, source), Dialect())


def _declared(schema: Schema, run: Path | None) -> Schema:
    """A run has estimated the bounds and categories that its keeper's schema lacks."""
    if schema.undeclared and run is not None:
        found = load_schema(run / SCHEMA)
        known = (name for name in schema.undeclared if name in found.written)
        places = {name: found.place_in(found.entries(), name) for name in known}
        schema = schema.updated({name: at["columns"][own] for name, (at, own) in places.items()})
    schema.require_declared()
    return schema


def read_units(source: UnitsSource, schema: Schema, dialect: Dialect, role: str) -> Table | Linked:
    """Linked tables, a history with its people, or a table."""
    if schema.is_linked:
        schema.require_declared()
        return read_linked(cast(LinkedSource, source), schema, dialect, role)
    if schema.history and schema.unit:
        return read_people(cast(TableSource, source), schema, schema.unit, dialect, role)
    return read_table(cast(TableSource, source), schema, dialect, role)


class Release:
    """Synthetic observations from a table, or from a run, which can draw more than it wrote.

    `schema` has their columns: those of the `formula`, or else the `predictors`. Unless they are
    for the `logistic` model, no column is the target. Only the rows that meet `where` are given.
    """

    def __init__(
        self,
        source: ReleaseSource,
        schema: SchemaSource | None,
        predictors: Predictors | None,
        logistic: bool = True,
        table: str | None = None,
        formula: str | None = None,
        family: str | None = None,
        where: Where | None = None,
    ) -> None:
        self._source, whole, self._run = opened(source, schema)
        self._own: Table | None = None
        if self._run is not None:
            whole = _with_the_runs_units(whole, self._run.schema)
        self.subpopulation, whole = Subpopulation.parse(where, whole, table)
        where = self.subpopulation.conditions
        self.model = None if formula is None else Model.parse(formula, family, whole, table, where)
        if logistic:
            whole.outcome()
        else:
            whole = replace(whole, target=None, positive=None)
        if self.model is not None:
            whole = with_summaries(whole, self.model.formula, table)[0]
            names = [*self.model.columns]
        elif predictors is not None:
            whole, names = _with_predictors(whole, predictors, table)
        else:
            names = (
                Observations.of(whole, table).columns(whole) if whole.is_linked else whole.written
            )
        if logistic:
            names = _varying(names, self.subpopulation, whole)
        self.whole = whole
        self.schema = as_one_table(whole, [*names, *filter(None, [whole.weight])])
        if logistic and predictors is None:
            self.schema = without_wide_categories(self.schema)
        self._to_read = self.schema
        if self.subpopulation:
            self._to_read = as_one_table(whole, {*self.schema.columns, *self.subpopulation.columns})
        self.observations = Observations.of(whole, table, self._to_read.columns)
        if self._run is not None:
            for name in self._to_read.columns.keys() - whole.hidden:
                if self._run.schema.columns.get(name) != whole.columns[name]:
                    raise InputError(f"the schema's column {quote(name)} is not the run's.")

    def rows(self, wanted: int, seed: int, dialect: Dialect | None = None) -> Table:
        """The rows with an outcome. A run tops them up to about `wanted`."""
        dialect = dialect if dialect and self._run is None else Dialect()
        written = self._read(self._source, dialect, "synthetic")
        table = with_outcome(self._chosen(written, "synthetic"), "synthetic")
        most = min(MOST_FRESH_ROWS, MOST_FRESH_CELLS // len(self.schema.columns))
        if self._run is None or (lacking := min(wanted, most) - len(table)) <= 0:
            return table
        target = self.schema.target
        if self.subpopulation or (target and self.schema.columns[target].nullable):
            lacking = min(most, 100 + 2 * lacking * len(written) // len(table))
        rng = np.random.default_rng(seed)
        if self.observations.name is None:
            fresh = self._run.sample(lacking, rng).narrowed(self._to_read)
        else:
            units = math.ceil(SPARE_UNITS * lacking * len(self._run.written_units) / len(written))
            fresh = self._among(self._run.sample_units(min(units, most), rng))
        counted = self.subpopulation.mask(fresh) & (fresh.survey_weights > 0)
        fresh = fresh.take(counted).narrowed(self.schema)
        return table.joined(fresh.take(~np.isnan(fresh.column(target))) if target else fresh)

    def _among(self, units: Linked) -> Table:
        units = with_all_columns(units, self.whole.of_people())
        return self.observations.among(units).narrowed(self._to_read)

    def _chosen(self, rows: Table, role: str) -> Table:
        if not (self.subpopulation or self.schema.weight):
            return rows
        if not (chosen := self.subpopulation.mask(rows)).any():
            raise OptionError("where", f"no {role} row meets {quote(self.subpopulation)}.")
        if not (counted := chosen & (rows.survey_weights > 0)).any():
            raise InputError(
                f"no {role} row has a weight {quote(self.schema.weight)} above 0. If the rows are "
                "a simple random sample, give them all the same weight."
            )
        if weightless := np.sum(chosen & ~counted):
            log.warning(f"{weightless:,} {role} row(s) have no weight, and were left out.")
        return rows.take(counted).narrowed(self.schema)

    def _read(self, source: UnitsSource, dialect: Dialect, role: str) -> Table:
        """Rows that share a unit are not independent, so they need their ids."""
        whole, of_units = self.whole, self.observations.table == UNIT
        is_one_table = not (is_store(source) or is_workbook(source))
        if self.observations.name is None or (whole.is_linked and of_units and is_one_table):
            return read_table(cast(TableSource, source), self._to_read, dialect, role)
        if whole.history and whole.unit and not whole.hidden & self._to_read.columns.keys():
            rows = read_people(cast(TableSource, source), self._to_read, whole.unit, dialect, role)
            assert rows.persons is not None
            firsts = np.unique(rows.persons, return_index=True)[1]
            return replace(rows.take(firsts), persons=None) if of_units else rows
        units = read_units(source, whole, dialect, role)
        rows = self._among(units if isinstance(units, Linked) else Linked.of_history(units))
        if not len(rows):
            raise InputError(f"the {role} table {quote(self.observations.name)} has no rows.")
        return rows

    def real_rows(self, source: UnitsSource | None, dialect: Dialect, role: str) -> Table:
        """The rows with an outcome; none, if there is no source. Read "real" before "test"."""
        if source is None:
            return Table(self.schema, np.empty((0, len(self.schema.columns))))
        table = with_outcome(self._chosen(self._read(source, dialect, role), role), role)
        if role == "real":
            self._own = table
        elif self._own is not None and table.has_same_rows(self._own):
            raise OptionError(
                role,
                "holds the same rows as --real, so the scores would flatter the model. Give rows "
                "that were not fitted, or --real alone.",
            )
        return table


def _varying(names: Iterable[str], subpopulation: Subpopulation, schema: Schema) -> list[str]:
    """The target and its predictors, but for those that are the same in all the subpopulation."""
    fixed = subpopulation.fixed_columns(schema)
    if schema.target in fixed:
        raise OptionError("where", f"it leaves the target {quote(schema.target)} one value.")
    varying = [name for name in names if name not in fixed]
    for name in sorted(subpopulation.columns.intersection(varying) - {schema.target}):
        variable = column_variable(name, schema.columns)
        if variable.levels[:1] != subpopulation.narrowed(variable, schema).levels[:1]:
            raise OptionError(
                "where",
                f"it leaves out {quote(variable.levels[0])}, the reference level of {quote(name)}. "
                "Give a formula, or predictors without that column.",
            )
    return varying


def _with_the_runs_units(schema: Schema, of_run: Schema) -> Schema:
    """A run's rows share their units, whatever the learner's own schema says."""
    if not (of_run.is_linked or (of_run.history and not schema.history)):
        return schema
    own = {name: column for name, column in schema.columns.items() if name not in schema.hidden}
    return replace(
        of_run,
        columns={**of_run.columns, **own},
        hidden=frozenset(of_run.columns.keys() - own.keys()),
        target=schema.target,
        positive=schema.positive,
    )


def _with_predictors(
    schema: Schema, predictors: Predictors, table: str | None
) -> tuple[Schema, list[str]]:
    """The schema with any summaries among them, and their columns with the target.

    Names may be joined by commas, unless that is a column's own name.
    """
    known = {fold(name): name for name in schema.columns}
    chosen = []
    for text in map(str, [predictors] if isinstance(predictors, str) else predictors):
        for name in filter(fold, [text] if fold(text) in known else text.split(",")):
            if schema.is_linked:
                schema, column = _linked_predictor(schema, name.strip(), table)
            elif (column := known.get(fold(name), "")) == "":
                hint = suggest(name.strip(), schema.columns)
                raise OptionError("predictors", f"{quote(name.strip())} is not a column.{hint}")
            chosen.append(column)
    if schema.target in chosen:
        raise OptionError("predictors", f"{quote(schema.target)} is the target.")
    if schema.target and schema.weight in chosen:
        problem = f"{quote(schema.weight)} is the survey weight, and only a formula can use it."
        raise OptionError("predictors", problem)
    return schema, [*chosen, *filter(None, [schema.target])]


def _linked_predictor(schema: Schema, text: str, table: str | None) -> tuple[Schema, str]:
    lineage = schema.lineage(Observations.of(schema, table).table)
    if text in schema.columns and schema.table_of(text) in lineage:
        return schema, text
    try:
        schema, joined = with_summaries(schema, text if "(" in text else quoted(text), table)
        name = ExpressionParser(joined, schema.columns).expression().name
    except OptionError as error:
        raise OptionError("predictors", error.problem) from None
    if name not in schema.columns:
        raise OptionError(
            "predictors", f"{quote(text)} is not a column, or a summary of one table."
        )
    return schema, name
