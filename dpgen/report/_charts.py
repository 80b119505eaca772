"""The data of the pages' bar charts and heat maps, cut to a size that a page can hold."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from dpgen._types import Floats, Ints

MOST_LINES = 21  # a numeric column's bins and its missing values always fit
MOST_CHARTS = 48
SHORT_LABEL = 16
MOST_MAPPED_COLUMNS = 30


@dataclass(frozen=True)
class Line:
    """Shares of the rows: the synthetic one, and the one that it should match."""

    label: str
    synthetic: float
    reference: float
    margin: float  # half of the reference's 95% interval
    floor: float | None


@dataclass(frozen=True)
class Chart:
    title: str
    lines: list[Line]
    note: str

    @property
    def has_long_labels(self) -> bool:
        return any(len(line.label) > SHORT_LABEL for line in self.lines)

    @property
    def top(self) -> float:
        ends = ((x.synthetic, x.reference + x.margin, x.floor or 0) for x in self.lines)
        return max(map(max, ends))


def chart(
    title: str,
    labels: Sequence[str],
    synthetic: Floats,
    reference: Floats,
    margin: float = 0,
    floor: Floats | None = None,
    note: str = "",
) -> Chart:
    """A line for each cell. Of too many, those with the least synthetic or real share are merged.

    Noisy references do not choose, as the largest of many would be those with the most noise.
    """
    sizes = synthetic if margin else np.maximum(synthetic, reference)
    shown = len(labels) if len(labels) <= MOST_LINES else MOST_LINES - 1
    kept, rest = np.split(np.argsort(-sizes, kind="stable"), [shown])

    def line(label: str, cells: Ints) -> Line:
        sums = synthetic[cells].sum(), reference[cells].sum(), margin * np.sqrt(cells.size)
        return Line(label, *sums, None if floor is None else floor[cells].sum())

    lines = [line(labels[at], at) for at in np.sort(kept)]
    if len(rest):
        lines.append(line(f"({len(rest):,} others)", rest))
    return Chart(title, lines, note)
