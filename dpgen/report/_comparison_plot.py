"""A comparison's picture: errors against ε, or each variant's rows."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from dpgen._types import Floats
from dpgen.report._drawing import image, legend_below

SCORES = {
    "workload_max_error": "The workload's maximum error",
    "three_way_error": "Mean three-way error",
}
MARKERS = "osD^vx+*"


def errors_png(summary: pd.DataFrame) -> bytes:
    figure = Figure(figsize=(10, 4.4), layout="constrained")
    for axes, (score, title) in zip(figure.subplots(1, 2), SCORES.items(), strict=True):
        draw_variants(axes, summary.dropna(subset="epsilon"), score)
        axes.set(title=title, ylim=(0, None))
    figure.suptitle("NOT PRIVATE: scored on real rows")
    legend_below(figure, 4)
    return image(figure, "png")


def draw_variants(axes: Axes, summary: pd.DataFrame, score: str, error: str | None = None) -> None:
    """A line in ε for each variant. One without privacy is level and dotted."""
    for at, (name, rows) in enumerate(summary.groupby("variant", sort=False)):
        style: dict[str, Any] = {"color": f"C{at % 10}", "label": plain(name)}
        rows = rows.sort_values("epsilon")
        if np.isinf(rows["epsilon"]).all():
            axes.axhline(rows[score].iloc[0], linestyle=":", **style)
            continue
        axes.plot(rows["epsilon"], rows[score], f"{MARKERS[at % len(MARKERS)]}-", **style)
        if error:
            ends = rows[score] - rows[error], rows[score] + rows[error]
            axes.vlines(rows["epsilon"], *ends, color=style["color"], alpha=0.5)
    epsilons = sorted(set(summary["epsilon"]) - {np.inf})
    axes.set_xscale("log")
    axes.set_xticks(epsilons, [f"{epsilon:g}" for epsilon in epsilons])
    axes.minorticks_off()
    axes.set_xlabel("ε")
    axes.spines[["top", "right"]].set_visible(False)


def scatter_png(examples: Mapping[str, Floats], columns: Sequence[str]) -> bytes:
    """A panel for each array of (x, y) points."""
    figure = Figure(figsize=(2.6 * len(examples), 3.1), layout="constrained")
    (panels,) = figure.subplots(1, len(examples), sharex=True, sharey=True, squeeze=False)
    for axes, (name, points) in zip(panels, examples.items(), strict=True):
        axes.scatter(points[:, 0], points[:, 1], s=2, alpha=0.3, linewidths=0)
        axes.set(title=plain(name), xlabel=plain(columns[0]))
    panels[0].set_ylabel(plain(columns[1]))
    figure.suptitle("NOT PRIVATE: shows real rows")
    return image(figure, "png")


def plain(text: object) -> str:
    """Matplotlib would read dollar signs as a formula."""
    return str(text).replace("$", r"\$")
