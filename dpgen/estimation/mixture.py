"""The mixture: weighted rows of codes, and the bins that turn codes into values."""

import logging
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from dpgen.common.kernels import threaded
from dpgen.common.types import Floats, Ints
from dpgen.estimation.drawing import accepted_values, check_rate, possible
from dpgen.estimation.pool import systematic
from dpgen.estimation.thinning import Thinning, thinned_values
from dpgen.estimation.within_bins import WithinBins
from dpgen.tables.coding import Coding
from dpgen.tables.modelling import Modelling
from dpgen.tables.rules import Condition
from dpgen.tables.table import Table

log = logging.getLogger(__name__)

FEW_DISTINCT_ROWS = 100
TYPICAL_ROWS = 20_000
BLOCK_ROWS = 2**17  # get their values together, on one thread


@dataclass(frozen=True)
class Mixture:
    coding: Coding
    codes: Ints
    weights: Floats
    modelling: Modelling  # how the written columns follow from the coded ones
    thinnings: tuple[Thinning, ...] = ()  # the weights have them already, and values follow them

    def __post_init__(self) -> None:
        if self.codes.shape != (len(self.weights), len(self.coding.sizes)):
            raise ValueError("the codes do not match the weights and the schema")
        if self.codes.dtype.kind != "i" or self.weights.ndim != 1:
            raise ValueError("the codes or the weights are of the wrong kind")
        if not ((self.codes >= 0) & (self.codes < self.coding.sizes)).all():
            raise ValueError("a code is outside its column")
        if not ((self.weights >= 0).all() and 0 < self.weights.sum() < np.inf):
            raise ValueError("the weights are not a distribution")

    def encoded(self, table: Table) -> Ints:
        return self.coding.encode(self.modelling.modelled(table))

    def decoded(
        self, codes: Ints, rng: np.random.Generator, only: Collection[str] | None = None
    ) -> Table:
        """Written rows, of which some may break a rule. Columns beyond `only` may be blank."""
        sources = None if only is None else self.modelling.sources(only)
        return self.modelling.as_written(self.modelled(codes, rng, sources))

    def modelled(
        self, codes: Ints, rng: np.random.Generator, only: Collection[str] | None = None
    ) -> Table:
        """The codes with values, in the modelled columns."""
        names = None if self.thinnings else only  # a zone is known only from the whole row
        places = [at for at, n in enumerate(self.coding.schema.columns) if not names or n in names]

        within, values = self._within_bins, np.empty(codes.shape, order="F")
        blocks = 1 + len(codes) // BLOCK_ROWS
        generators = rng.spawn(blocks)

        def fill(block: int) -> None:
            own = generators[block]

            def decode(codes: Ints) -> Floats:
                return self.coding.decode(
                    codes, own, names, within.levels(codes, own, places)
                ).values

            rows = slice(block, None, blocks)  # a fair sample, as its rows are ranked together
            part = np.asfortranarray(codes[rows])
            values[rows] = thinned_values(self.thinnings, decode, part, own)

        threaded(fill, range(blocks), codes.size)
        return Table(self.coding.schema, values)

    @cached_property
    def _within_bins(self) -> WithinBins:
        typical = systematic(self.weights, TYPICAL_ROWS, np.random.default_rng(0))
        return WithinBins.of(self.coding, self.codes[typical])

    @property
    def plain_coding(self) -> Coding | None:
        """The coding, if it is that of the written columns."""
        return self.coding if self.modelling.changes_nothing else None

    def draw(self, rows: int, rng: np.random.Generator, where: Sequence[Condition] = ()) -> Table:
        """Rows that keep the rules and meet the conditions, with like ones side by side."""
        order = np.lexsort(self.codes.T[np.argsort(self.coding.sizes)[::-1]])
        weights = self.weights * possible(self.coding, self.modelling, self.codes, where)
        check_rate(proportion := float(weights.sum() / self.weights.sum()))
        if where:
            _warn_of_repeats(weights, rows)
            order = order[weights[order] > 0]

        def draw(size: int) -> Ints:
            return self.codes[order[systematic(weights[order], size, rng)]]

        def decode(codes: Ints) -> Floats:
            return self.decoded(codes, rng).values

        modelling = self.modelling
        if where or modelling.written.rules or not modelling.changes_nothing:
            values = accepted_values(modelling, draw, decode, rows, where, proportion, rng)
        else:
            values = decode(draw(rows))
        return Table(modelling.written, values)

    def sample(self, rows: int, rng: np.random.Generator, where: Sequence[Condition] = ()) -> Table:
        """The same, in random order."""
        return self.draw(rows, rng, where).take(rng.permutation(rows))


def _warn_of_repeats(weights: Floats, rows: int) -> None:
    effective = weights.sum() ** 2 / np.square(weights).sum()
    if effective < min(rows, FEW_DISTINCT_ROWS):
        log.warning(f"Only about {effective:.0f} of the model's rows meet --where, so they repeat.")
