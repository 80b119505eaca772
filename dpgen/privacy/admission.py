"""What may meet the private rows: dpgen's own classes, in shapes that fit every possible row.

A user's subclass or function would be given the rows themselves. A table that is too short would
fail only if a certain row exists, and that failure would be an answer with no noise. So would an
array in place of a number, which fits only one count of rows.
"""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence, Set, ValuesView
from dataclasses import is_dataclass
from types import UnionType

import numpy as np

from dpgen.common.errors import InputError
from dpgen.common.storing import stored_fields
from dpgen.privacy.streamed_units import AnyUnits
from dpgen.statistics import link_patterns
from dpgen.statistics.contrast import Contrast
from dpgen.statistics.group_totals import CLUSTERS, STRATA, GroupTotals
from dpgen.statistics.histogram import Histogram, Ranges
from dpgen.statistics.linear_bins import LinearBins
from dpgen.statistics.link_patterns import Breakers, Counted, LinkPattern, Numbered, Ordered, Summed
from dpgen.statistics.marginal import Axis
from dpgen.statistics.statistic import Statistic
from dpgen.statistics.tabulated import Tabulated
from dpgen.statistics.tally import Distances, Tally
from dpgen.statistics.traits import Change, CodedUnits, Trait
from dpgen.statistics.units import Units
from dpgen.statistics.zones import Zones
from dpgen.tables.coding import CODE, Coding
from dpgen.tables.modelling import Modelling
from dpgen.tables.rules import Condition
from dpgen.tables.schema import Schema

_LIBRARIES = ("dpgen", "builtins", "numpy", "torch")
_PLAIN = (bool, int, float, str, type(None))


def admit(given: object, units: AnyUnits) -> None:
    """Refuse it unless all its parts are safe. This looks at no row."""
    waiting, seen = [given], {}
    while waiting:
        if _is_plain(part := waiting.pop()) or id(part) in seen:
            continue
        seen[id(part)] = part
        _require_built_in(part)
        if isinstance(part, Iterator):
            raise InputError("an iterator cannot be checked before it is used. Give a list.")
        if not _fits(part, units):
            raise InputError(f"this {type(part).__name__} does not fit the columns' codes.")
        if is_dataclass(part):
            waiting += stored_fields(part).values()  # a user's networks are traced instead
        elif isinstance(part, Mapping):
            waiting += [*part, *part.values()]
        elif isinstance(part, Sequence | Set | ValuesView):
            waiting += part
        elif isinstance(part, np.ndarray) and part.dtype.hasobject:
            waiting += part.ravel().tolist()


def require_kind(parts: Iterable[object], kind: type | UnionType) -> None:
    """Another class might do as a call asks on some rows, and fail on others."""
    for part in parts:
        if not isinstance(part, kind):
            raise InputError(f"a {type(part).__name__} does not fit this call.")


def _is_plain(part: object) -> bool:
    return type(part) in _PLAIN or (type(part) is np.ndarray and not part.dtype.hasobject)


def _require_built_in(part: object) -> None:
    home = getattr(part, "__module__", None) or type(part).__module__
    if home.partition(".")[0] not in _LIBRARIES:
        name = getattr(part, "__name__", type(part).__name__)
        raise InputError(f"{name} is your own code, and is never run on real rows. Tabulate it.")


def _fits(part: object, units: AnyUnits) -> bool:
    if isinstance(part, Statistic) and not _are_numbers(part.clip):
        return False
    if isinstance(part, Histogram | Ranges | LinearBins) and not _has_rising_edges(part):
        return False
    if isinstance(part, Axis):
        sizes = units.coding.sizes if units.coding else ()
        if part.column not in range(len(sizes)) or part.groups.shape != (sizes[part.column],):
            return False
        return bool(part.groups.min() >= 0 and part.size <= np.iinfo(CODE).max)
    if isinstance(part, Tabulated):
        # An entry that is no number would fail only if some row lay in its cell.
        numeric = part.vectors.dtype.kind in "fiub"
        return numeric and part.vectors.ndim == 2 and len(part.vectors) == part.marginal.size
    if isinstance(part, Contrast):
        expected = [((each.size,), "f") for each in part.marginals]
        return expected == [(term.shape, term.dtype.kind) for term in part.terms]
    if isinstance(part, Zones):
        return units.modelling is not None and part.fits(len(units.modelling.names))
    if isinstance(part, GroupTotals):
        shapes = {part.centres.shape, part.scales.shape, part.features.shape[:-1]}
        is_level = type(part.level) is int and part.level in (CLUSTERS, STRATA)
        return is_level and shapes == {(part.size - 1,)}
    if isinstance(part, Condition):
        return isinstance(part.missing, bool | np.bool_) and _are_pairs(part.spans)
    if isinstance(part, Modelling):
        return _are_alike(part.written, units.schema)
    if isinstance(part, Coding):
        return units.modelling is not None and _are_alike(part.schema, units.modelling.schema)
    if isinstance(part, Tally | Distances | Breakers | LinkPattern):
        if not isinstance(units, Units) or units.linked is None or units.coding is None:
            return False
        return _fits_links(part, units.whole)
    return True


def _are_numbers(*values: object) -> bool:
    kinds = int, float, np.integer, np.floating
    return all(isinstance(value, kinds) and not math.isnan(value) for value in values)


def _are_pairs(pairs: Sequence[Sequence[object]]) -> bool:
    return all(len(pair) == 2 and _are_numbers(*pair) for pair in pairs)


def _has_rising_edges(part: Histogram | Ranges | LinearBins) -> bool:
    """Among edges out of order, where a search ends depends on the row before."""
    edges = np.asarray(part.knots if isinstance(part, LinearBins) else part.edges)
    return edges.ndim == 1 and edges.dtype.kind in "iuf" and bool((edges[1:] >= edges[:-1]).all())


def _are_alike(given: Schema, own: Schema) -> bool:
    return list(given.columns.items()) == list(own.columns.items()) and (
        given.children == own.children
    )


def _fits_links(part: Tally | Distances | Breakers | LinkPattern, units: CodedUnits) -> bool:
    if part.table not in units.linked.layouts:
        return False
    if isinstance(part, Distances):
        return isinstance(part.change, Change) and part.change.fits(part.table, units.modelling)
    if isinstance(part, Tally):
        return _fits_tally(part, units)
    if isinstance(part, Breakers):
        return all(isinstance(guess, LinkPattern) for guess in part.guesses)
    return _has_numbers(part) and link_patterns.fits(part, units.linked.schema)


def _fits_tally(tally: Tally, units: CodedUnits) -> bool:
    for trait in tally.traits:
        if not (isinstance(trait, Trait) and trait.fits(tally.table, units.modelling)):
            return False
    shapes = [(trait.size(units.coding),) for trait in tally.traits]
    if not shapes or shapes != [groups.shape for groups in tally.groups]:
        return False
    whole = all(groups.dtype.kind == "i" and groups.min() >= 0 for groups in tally.groups)
    return whole and tally.size <= np.iinfo(CODE).max and tally.clip > 0


def _has_numbers(pattern: LinkPattern) -> bool:
    if isinstance(pattern, Counted):
        return len(pattern.numbers) > 0 and _are_pairs(pattern.numbers)
    if isinstance(pattern, Ordered):
        return _are_numbers(pattern.sign)
    if isinstance(pattern, Numbered):
        return _are_numbers(pattern.first)
    return not isinstance(pattern, Summed) or _are_numbers(pattern.rounding)
