"""What the pages share. Each is one HTML file, which loads nothing and runs nothing."""

import math
from functools import cache
from typing import Any

import jinja2
import numpy as np

LONGEST_LABEL = 80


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


def _percent(share: float, places: int = 1) -> str:
    return "none" if math.isnan(share) else f"{share:z,.{places}%}"


def _plain(number: float) -> str:
    """Every digit of a number that is part of the claim, with an exponent only if it is tiny."""
    return repr(number) if 0 < number < 1e-7 else np.format_float_positional(number, trim="-")


def _short(text: str) -> str:
    return text if len(text) <= LONGEST_LABEL else f"{text[:LONGEST_LABEL]}…"


def _place(value: float, high: float, low: float = 0) -> str:
    """Where a value lies along a track, as a CSS length."""
    return f"{min(max((value - low) / (high - low or 1), 0), 1):.1%}"
