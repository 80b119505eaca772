"""The mixture: weighted rows of codes, and the bins that turn codes into values."""

import logging
import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np

from dpgen.common.types import Floats, Ints
from dpgen.estimation.balancing import balanced_part
from dpgen.estimation.drawing import accepted_values, check_rate, possible, tried_values
from dpgen.estimation.pool import systematic
from dpgen.tables.coding import Coding
from dpgen.tables.modelling import Modelling
from dpgen.tables.rules import Condition
from dpgen.tables.table import Table

log = logging.getLogger(__name__)

FEW_DISTINCT_ROWS = 100
MOST_BALANCED_ROWS = 2**17
MOST_HALVINGS = 3
CHECKED_ROWS, MANY_REPLACED = 2_000, 0.1


@dataclass(frozen=True)
class Mixture:
    coding: Coding
    codes: Ints
    weights: Floats
    modelling: Modelling  # how the written columns follow from the coded ones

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
        return self.modelling.as_written(self.coding.decode(codes, rng, sources))

    @property
    def plain_coding(self) -> Coding | None:
        """The coding, if it is that of the written columns."""
        return self.coding if self.modelling.changes_nothing else None

    def sample(self, rows: int, rng: np.random.Generator, where: Sequence[Condition] = ()) -> Table:
        """Rows that each follow the mixture, and together match it better than chance would.

        A surplus is drawn, and halved again and again so as to keep its low-order marginals.
        """
        halvings = int(np.clip(math.log2(MOST_BALANCED_ROWS / rows), 0, MOST_HALVINGS))
        order = np.lexsort(self.codes.T[np.argsort(self.coding.sizes)[::-1]])
        weights = self.weights * possible(self.coding, self.modelling, self.codes, where)
        check_rate(proportion := float(weights.sum() / self.weights.sum()))
        if where:
            _warn_of_repeats(weights, rows)
            halvings = 0
            order = order[weights[order] > 0]

        def draw(size: int) -> Ints:
            return self.codes[order[systematic(weights[order], size, rng)]]

        def decode(codes: Ints) -> Floats:
            return self.decoded(codes, rng).values

        modelling, size = self.modelling, rows << halvings
        if where or modelling.written.rules or not modelling.changes_nothing:
            values = accepted_values(modelling, draw, decode, size, where, proportion, rng)
        else:
            values = decode(draw(size))
        table = Table(modelling.written, values)
        return table.take(rng.permutation(balanced_part(table, halvings, rng)))

    def warn_of_replaced_rows(self) -> None:
        """Replacing a draw that is impossible shifts every column that goes with it."""
        rng = np.random.default_rng(0)
        codes = self.codes[systematic(self.weights, CHECKED_ROWS, rng)]
        _, broken = tried_values(self.modelling, lambda own: self.decoded(own, rng).values, codes)
        if (replaced := len(broken) / CHECKED_ROWS) > MANY_REPLACED:
            log.warning(
                f"{replaced:.0%} of the model's rows break a rule, or put a computed or ordered "
                "column outside its bounds. They are replaced, which shifts the other columns. "
                "Check that the real rows keep those rules and bounds."
            )


def _warn_of_repeats(weights: Floats, rows: int) -> None:
    effective = weights.sum() ** 2 / np.square(weights).sum()
    if effective < min(rows, FEW_DISTINCT_ROWS):
        log.warning(f"Only about {effective:.0f} of the model's rows meet --where, so they repeat.")
