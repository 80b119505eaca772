"""The data of the pages' bar charts and heat maps, cut to a size that a page can hold."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from dpgen._types import Floats

MOST_LINES = 21  # a numeric column's bins and its missing values always fit
MOST_CHARTS = 48
MOST_MAPPED_COLUMNS = 30


@dataclass(frozen=True)
class Line:
    """Shares of the rows: the synthetic one, and the one that it should match."""

    label: str
    synthetic: float
    reference: float
    margin: float  # half of the reference's 95% interval


@dataclass(frozen=True)
class Chart:
    title: str
    lines: list[Line]
    note: str

    @property
    def top(self) -> float:
        return max(max(line.synthetic, line.reference + line.margin) for line in self.lines)


def chart(
    title: str,
    labels: Sequence[str],
    synthetic: Floats,
    reference: Floats,
    margin: float = 0,
    note: str = "",
) -> Chart:
    """A line for each cell. Of too many, those with the least synthetic or real share are merged.

    Noisy references do not choose, as the largest of many would be those with the most noise.
    """
    sizes = synthetic if margin else np.maximum(synthetic, reference)
    shown = len(labels) if len(labels) <= MOST_LINES else MOST_LINES - 1
    kept, rest = np.split(np.argsort(-sizes, kind="stable"), [shown])
    lines = [Line(labels[at], synthetic[at], reference[at], margin) for at in np.sort(kept)]
    if len(rest):
        sums = synthetic[rest].sum(), reference[rest].sum(), margin * np.sqrt(len(rest))
        lines.append(Line(f"({len(rest):,} others)", *sums))
    return Chart(title, lines, note)
