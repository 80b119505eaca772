"""What all pages use: rendering, number formats, bar charts, and limits on their size.

Each page is one HTML file, which loads nothing and runs nothing.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

import jinja2
import numpy as np

from dpgen.common.types import Floats, Ints

LONGEST_LABEL = 80

MOST_LINES = 21  # a numeric column's bins and its missing values always fit
MOST_CHARTS = 48
SHORT_LABEL = 16
MOST_MAPPED_COLUMNS = 30


def render(template: str, **values: Any) -> bytes:
    return _environment().get_template(template).render(values).encode()


@cache
def _environment() -> jinja2.Environment:
    pages = jinja2.Environment(
        loader=jinja2.PackageLoader("dpgen.report", ""),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    pages.filters |= {
        "count": _count,
        "score": _score,
        "figures": _figures,
        "percent": _percent,
        "bound": _bound,
        "plain": _plain,
        "short": _short,
        "place": _place,
    }
    return pages


def _count(rows: float, searched_to: int = 0) -> str:
    return f"over {searched_to:,}" if math.isinf(rows) else f"{rows:z,.0f}"


def _score(value: float | None, places: int = 4) -> str:
    return "none" if value is None or math.isnan(value) else f"{value:z,.{places}f}"


def _figures(value: float | None) -> str:
    """Four significant figures, or a large number's whole part."""
    if value is None:
        return "none"
    return f"{value:,.0f}" if abs(value) >= 999.95 else f"{value:#.4g}"


def _percent(proportion: float, places: int = 1) -> str:
    return "none" if math.isnan(proportion) else f"{proportion:z,.{places}%}"


def _bound(proportion: float) -> str:
    """Rounded up, so that it stays a bound."""
    return f"{math.ceil(round(1000 * proportion, 6)) / 1000:.1%}"


def _plain(number: float) -> str:
    """Every digit of a number that is part of the claim, with an exponent only if it is tiny."""
    return repr(number) if 0 < number < 1e-7 else np.format_float_positional(number, trim="-")


def _short(text: str) -> str:
    return text if len(text) <= LONGEST_LABEL else f"{text[:LONGEST_LABEL]}…"


def _place(value: float, high: float, low: float = 0) -> str:
    """Where a value lies along a track, as a CSS length."""
    return f"{min(max((value - low) / (high - low or 1), 0), 1):.1%}"


@dataclass(frozen=True)
class Line:
    """Proportions of the rows: the synthetic one, and the one that it should match."""

    label: str
    synthetic: float
    reference: float
    margin: float  # half of the reference's 95% interval
    baseline: float | None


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
        ends = ((x.synthetic, x.reference + x.margin, x.baseline or 0) for x in self.lines)
        return max(map(max, ends))


def chart(
    title: str,
    labels: Sequence[str],
    synthetic: Floats,
    reference: Floats,
    margin: float = 0,
    baseline: Floats | None = None,
    note: str = "",
) -> Chart:
    """A line for each cell. If there are too many, the smallest in both tables are merged.

    Noisy references do not choose, as the largest of many would be those with the most noise.
    """
    sizes = synthetic if margin else np.maximum(synthetic, reference)
    shown = len(labels) if len(labels) <= MOST_LINES else MOST_LINES - 1
    kept, rest = np.split(np.argsort(-sizes, kind="stable"), [shown])

    def line(label: str, cells: Ints) -> Line:
        sums = synthetic[cells].sum(), reference[cells].sum(), margin * np.sqrt(cells.size)
        return Line(label, *sums, None if baseline is None else baseline[cells].sum())

    lines = [line(labels[at], at) for at in np.sort(kept)]
    if len(rest):
        lines.append(line(f"({len(rest):,} others)", rest))
    return Chart(title, lines, note)
