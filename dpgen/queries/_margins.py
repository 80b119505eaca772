"""Making measurements agree on each column's own counts. This is post-processing.

A marginal's sums are far noisier than its cells, yet a fit would follow them as closely.
"""

from collections.abc import Sequence

import numpy as np

from dpgen._types import Floats
from dpgen.tables._marginal import Measurement, link_share


class Margins:
    """The running estimate of every one-way marginal, weighted by precision."""

    def __init__(self, one_way: Sequence[Measurement]) -> None:
        self._counts = [measured.counts.copy() for measured in one_way]
        self._variances = [np.ones(len(measured.counts)) * measured.sd**2 for measured in one_way]

    @property
    def shares(self) -> list[Floats]:
        """Each column's estimated shares. One can be negative, as a noisy count can."""
        return [_unit_sum(counts) for counts in self._counts]

    def reconcile(self, measured: Measurement) -> Measurement:
        """Learn from a measurement's sums, and return it with them moved to the new estimates."""
        counts = measured.counts.reshape(measured.marginal.shape).copy()
        noise = (measured.stress * measured.link_sd) ** 2
        for at, axis in enumerate(measured.marginal.axes):
            known, variances = self._counts[axis.column], self._variances[axis.column]
            cells = np.moveaxis(counts, at, -1)
            summed = counts.size // axis.size
            gaps = cells.reshape(summed, -1).sum(axis=0) - np.bincount(axis.groups, known)
            spread = np.bincount(axis.groups, variances) + summed * noise
            cells -= gaps * noise / spread
            gains = variances / spread[axis.groups]
            known += gains * gaps[axis.groups]
            variances *= 1 - gains
        sd = measured.link_sd if link_share(counts.shape) else measured.sd
        return Measurement(measured.marginal, counts.ravel(), sd)


def _unit_sum(counts: Floats) -> Floats:
    # Where noise swamps the rows, the total can be near zero or below it.
    if counts.sum() <= 0.5 * np.abs(counts).sum():
        counts = counts.clip(min=0) + 1
    return counts / counts.sum()
