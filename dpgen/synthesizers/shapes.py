"""The step `shapes`: rounds that count the real rows in the model's outskirts, and thin them.

Noise leaves some rows in cells that are truly empty, such as adults of 9 kg. The model cannot tell
how empty such cells are, but it knows where they lie. Each round makes of that knowledge a
discriminator, which costs nothing, and measures how the real rows fare under it.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import combinations

import numpy as np

from dpgen.common.types import Floats
from dpgen.estimation.columns import pooled_count
from dpgen.estimation.thinning import Thinning
from dpgen.estimation.zoning import across_band, banded, outskirts
from dpgen.privacy.ledger import Budget
from dpgen.statistics.signal import signal
from dpgen.statistics.statistic import Measurement, of_kind
from dpgen.statistics.zones import Zones
from dpgen.synthesizers.interface import PrivateData
from dpgen.synthesizers.steps import Step, Synthesis
from dpgen.tables.schema import Number, Schema
from dpgen.tables.table import Table

ROUNDS = 2  # in the outskirts
MOST_BANDS, BAND_PART = 3, 0.4  # the second is of one such round's budget
ZONE_SDS = 3.0  # of the noise, in the synthetic rows of one zone
LEAST_ZONE = 0.001  # of the rows, as the model's own particles are few
LEAST_SIGNAL = 550  # with less, a zone holds about 1% of the rows, which is no outskirt
FEW_NUMBERS = 20  # up to so many, every pair of them is looked at


@dataclass
class Shapes(Step):
    """It acts on the pool's weights, and on the values that are later drawn within bins."""

    fraction: float = 0.08
    stage = "shapes"

    def needed(self, fraction: float, schema: Schema, rows: int, unit: float) -> float:
        """Child rows get their values in another way, which no thinning reaches."""
        has_numbers = any(isinstance(column, Number) for column in schema.columns.values())
        applies = has_numbers and len(schema.columns) > 1 and not schema.of_people().children
        return fraction * (applies and signal(rows, fraction * unit) > LEAST_SIGNAL)

    def run(self, synthesis: Synthesis, data: PrivateData, budget: Budget) -> Synthesis:
        rows, weights = _rows(synthesis, data), synthesis.pool.weights
        pairs = sorted({*_pairs(data)})
        bands = banded(rows, weights, pairs)[:MOST_BANDS]
        parts = [BAND_PART] * len(bands) + [1.0] * ROUNDS
        for done, part in enumerate(parts):
            own = budget.part(part / sum(parts))
            least = max(ZONE_SDS / signal(data.noisy_rows, own.rho), LEAST_ZONE)
            if done < len(bands):
                zones: Zones | None = across_band(rows, weights, bands[-1 - done], least)
            else:
                zones = outskirts(rows, weights, pairs, least)
            if zones:
                weights = _thinned(data.private.measure(zones, own), rows, weights, data)
            data.report(done + 1, len(parts))
        return replace(synthesis, pool=synthesis.pool.reweighted(weights))

    def refit(self, synthesis: Synthesis, data: PrivateData) -> Synthesis:
        if not (rounds := of_kind(data.measurements, Zones)):
            return synthesis
        rows, weights = _rows(synthesis, data), synthesis.pool.weights
        for measured in rounds:
            weights = _thinned(measured, rows, weights, data)
        return replace(synthesis, pool=synthesis.pool.reweighted(weights))


def _rows(synthesis: Synthesis, data: PrivateData) -> Table:
    return data.mixture(synthesis.pool).modelled(synthesis.pool.codes, data.rng)


def _pairs(data: PrivateData) -> Iterator[tuple[int, ...]]:
    """Those whose dependence the model may know."""
    first = sorted(range(len(data.sizes)), key=lambda at: at not in data.columns.numbers)
    count = min(max(len(data.columns.numbers), 2), FEW_NUMBERS)
    yield from combinations(sorted(first[:count]), 2)
    for measured in data.columns.joint(data.measurements):
        yield from combinations(sorted(measured.statistic.columns), 2)


def _thinned(
    measured: Measurement[Zones], rows: Table, weights: Floats, data: PrivateData
) -> Floats:
    """The rows' new weights. The run keeps the thinning, for the values that it draws later."""
    zones, size = measured.statistic.zones_of(rows.values), measured.statistic.size
    total = pooled_count(data.measurements, data.columns)
    thinning = Thinning.to(measured, total * np.bincount(zones + 1, weights, size + 1)[1:])
    data.thinnings += (thinning,)
    weights = weights * thinning(rows.values)
    return weights / weights.sum()
