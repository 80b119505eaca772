"""A comparison's picture: errors against ε, or each variant's rows."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from dpgen.report._drawing import image, legend_below
from dpgen.tables._table import Table

SCORES = {
    "workload_max_error": "The workload's maximum error",
    "three_way_error": "Mean three-way error",
}
MARKERS = "osD^vx+*"
MOST_POINTS = 5_000


def errors_png(summary: pd.DataFrame) -> bytes:
    figure = Figure(figsize=(10, 4.4), layout="constrained")
    variants = summary.dropna(subset="epsilon").groupby("variant", sort=False)
    epsilons = sorted(set(summary["epsilon"].dropna()) - {np.inf})
    for axes, (score, title) in zip(figure.subplots(1, 2), SCORES.items(), strict=True):
        for at, (name, rows) in enumerate(variants):
            style: dict[str, Any] = {"color": f"C{at % 10}", "label": _plain(name)}
            if np.isinf(rows["epsilon"]).all():
                axes.axhline(rows[score].iloc[0], linestyle=":", **style)
            else:
                axes.plot("epsilon", score, f"{MARKERS[at % len(MARKERS)]}-", data=rows, **style)
        axes.set_xscale("log")
        axes.set_xticks(epsilons, [f"{epsilon:g}" for epsilon in epsilons])
        axes.minorticks_off()
        axes.set(xlabel="ε", title=title, ylim=(0, None))
        axes.spines[["top", "right"]].set_visible(False)
    figure.suptitle("NOT PRIVATE: scored on real rows")
    legend_below(figure, 4)
    return image(figure, "png")


def scatter_png(tables: Mapping[str, Table], columns: Sequence[str]) -> bytes:
    figure = Figure(figsize=(2.6 * len(tables), 3.1), layout="constrained")
    (panels,) = figure.subplots(1, len(tables), sharex=True, sharey=True, squeeze=False)
    for axes, (name, table) in zip(panels, tables.items(), strict=True):
        x, y = (table.column(column)[:MOST_POINTS] for column in columns)
        axes.scatter(x, y, s=2, alpha=0.3, linewidths=0)
        axes.set(title=_plain(name), xlabel=_plain(columns[0]))
    panels[0].set_ylabel(_plain(columns[1]))
    figure.suptitle("NOT PRIVATE: shows real rows")
    return image(figure, "png")


def _plain(text: object) -> str:
    """Matplotlib would read dollar signs as a formula."""
    return str(text).replace("$", r"\$")
