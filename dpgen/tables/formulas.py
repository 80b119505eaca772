"""Columns that follow from others. They are computed, row by row, and never modelled."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from graphlib import CycleError, TopologicalSorter

import numpy as np

from dpgen.common.errors import InputError, OptionError, quote
from dpgen.common.settings import Settings
from dpgen.common.types import Floats
from dpgen.tables.cells import UNLISTED, CellError, cell_reader
from dpgen.tables.columns import Category, Column, Number, Text
from dpgen.tables.expressions import ExpressionParser, Rows, Variable


class Formula(Settings):
    """A column's entries. `map` has its value for each value of the category that is named."""

    formula: Text
    map: dict[Text, Text | None] | None = None


@dataclass(frozen=True)
class Derivation:
    name: str
    column: Column
    variable: Variable
    lookup: Floats | None  # the column's value at each of the variable's levels

    @property
    def inputs(self) -> frozenset[str]:
        return self.variable.columns

    def __call__(self, rows: Rows) -> Floats:
        """A number is rounded to its column's decimals, and may lie outside the bounds."""
        values = self.variable.values(rows)
        if self.lookup is not None:
            levels = np.nan_to_num(values, nan=len(self.lookup)).astype(int)
            values = np.r_[self.lookup, np.nan][levels]
        if isinstance(self.column, Category):
            return values
        with np.errstate(over="ignore"):
            return self.column.from_ticks(np.rint(values * self.column.scale))


def derivations(
    formulas: Mapping[str, Formula], columns: Mapping[str, Column], missing: Sequence[str]
) -> list[Derivation]:
    """Each comes after those that it needs. A fault is an InputError that names the column."""
    parsed = {}
    for name, formula in formulas.items():
        with _naming(name):
            if name not in columns:
                raise CellError("an id has none.")
            variable = ExpressionParser(formula.formula, columns).expression()
            if not variable.columns:
                raise CellError("it needs a column.")
            lookup = _lookup(formula, variable, columns[name], missing)
            parsed[name] = Derivation(name, columns[name], variable, lookup)
    try:
        needs = TopologicalSorter({name: sorted(each.inputs) for name, each in parsed.items()})
        return [parsed[name] for name in needs.static_order() if name in parsed]
    except CycleError as error:
        name = quote(error.args[1][0])
        raise InputError(f"column {name}: formula: it depends on itself.") from None


def with_formulas(
    columns: Mapping[str, Column],
    formulas: Mapping[str, Formula],
    undeclared: Mapping[str, Collection[str]],
    missing: Sequence[str],
) -> dict[str, Column]:
    """The columns, once their formulas are checked. One is nullable if any of its inputs is."""
    columns = dict(columns)
    unlisted = [name for name, lacking in undeclared.items() if "values" in lacking]
    for name, formula in formulas.items():
        with _naming(name):
            used = ExpressionParser(formula.formula, columns).expression().columns | {name}
            if lacking := used.intersection(unlisted):
                raise CellError(f"the schema must list the values of {quote(min(lacking))}.")
    for each in derivations(formulas, columns, missing):
        maps_to_blank = each.lookup is not None and np.isnan(each.lookup).any()
        if maps_to_blank or any(columns[name].nullable for name in each.inputs):
            columns[each.name] = each.column.model_copy(update={"nullable": True})
    return columns


def _lookup(
    formula: Formula, variable: Variable, column: Column, missing: Sequence[str]
) -> Floats | None:
    levels = variable.levels
    if formula.map is None:
        if isinstance(column, Number) and levels:
            raise CellError("it gives a category. Add a 'map' from its values to numbers.")
        if isinstance(column, Category):
            given = len(levels) or 2 * variable.binary
            if not given:
                raise CellError("it gives a number. Cut it into bands, as cut(age, 18, 65).")
            if given != len(column.values):
                raise CellError(f"it gives {given} values, and {len(column.values)} are listed.")
        return None
    if not levels:
        raise CellError("a 'map' needs a formula that is the name of a category.")
    finer = Category(type="category", values=levels)
    position = cell_reader(finer, (), None, comma_separated=True)
    read = cell_reader(column.model_copy(update={"nullable": True}), missing, ".", True)
    found = {int(position(key)): read(value or "") for key, value in formula.map.items()}
    for at, level in enumerate(levels):
        if at not in found or (isinstance(column, Category) and found[at] == UNLISTED):
            raise CellError(f"the map gives no listed value for {quote(level)}.")
    return np.array([found[at] for at in range(len(levels))], dtype=float)


@contextmanager
def _naming(name: str) -> Iterator[None]:
    try:
        yield
    except (CellError, OptionError) as error:
        problem = error.problem if isinstance(error, OptionError) else error
        raise InputError(f"column {quote(name)}: formula: {problem}") from None
