"""The plots of studies: mean learning curves, errors against ε, and each variant's rows."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from dpgen.common.types import Floats
from dpgen.report.plots import draw_losses, image, legend_below, named

ERRORS = {
    "workload_max_error": "The workload's maximum error",
    "three_way_error": "Mean three-way error",
}
MARKERS = "osD^vx+*"

SCORE_NAMES = {
    "log_score": "Log score",
    "auroc": "AUROC",
    "kl": "KL divergence",
    "wasserstein": "Wasserstein distance",
}
MOST_COLUMNS = 12
MOST_GAIN_PANELS = 24
GAIN_COLUMNS = 4


def errors_png(summary: pd.DataFrame) -> bytes:
    figure = Figure(figsize=(10, 4.4), layout="constrained")
    for axes, (score, title) in zip(figure.subplots(1, 2), ERRORS.items(), strict=True):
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


def study_png(means: pd.DataFrame, scores: Sequence[str], title: str) -> bytes:
    """A column for each ε and real count, and for each variant a row for each score."""
    variants = named(means).assign(variant=means.get("variant", "")).groupby("variant", sort=False)
    blocks = [[cell for _, cell in v.groupby(["real_rows", "epsilon"])] for _, v in variants]
    widest = max(map(len, blocks))
    height, width = len(blocks) * len(scores), min(widest, MOST_COLUMNS)
    figure = Figure(figsize=(max(8, 3.6 * width), 1.2 + 2.8 * height), layout="constrained")
    places = figure.add_gridspec(height, width)
    for block, cells in enumerate(blocks):
        for column, curves in enumerate(cells[:width]):
            for row, score in enumerate(scores):
                axes = figure.add_subplot(places[block * len(scores) + row, column])
                draw_losses(axes, curves, score, f"{score}_se")
                axes.tick_params(labelsize="small")
                axes.set_ylabel(SCORE_NAMES[score])
                if row == 0:
                    axes.set_title(_heading(curves.iloc[0], with_variant=len(blocks) > 1))
    bands = "Bands: one standard error of the change from no synthetic rows."
    figure.suptitle(f"{title}. {bands}{_shown(width, widest, 'columns')}", wrap=True)
    legend_below(figure, 3)
    return image(figure, "png")


def gains_png(summary: pd.DataFrame, title: str) -> bytes:
    """The variants side by side: a panel for each real count and model."""
    groups = [lines for _, lines in named(summary).groupby(["real_rows", "name"], sort=False)]
    shown = groups[:MOST_GAIN_PANELS]
    height, width = math.ceil(len(shown) / GAIN_COLUMNS), min(len(shown), GAIN_COLUMNS)
    figure = Figure(figsize=(max(8, 3.6 * width), 1.2 + 2.8 * height), layout="constrained")
    for at, lines in enumerate(shown):
        axes = figure.add_subplot(height, width, at + 1, sharey=figure.axes[0] if at else None)
        draw_variants(axes, lines, "gain", "gain_se")
        first = lines.iloc[0]
        axes.set_title(f"{first['name']}, {first['real_rows']:,} real rows", fontsize="medium")
        axes.set_ylabel("Gain in log score")
    bars = "The gain at the best number of synthetic rows, with one standard error."
    figure.suptitle(f"{title}. {bars}{_shown(len(shown), len(groups), 'panels')}", wrap=True)
    legend_below(figure, 4)
    return image(figure, "png")


def _heading(point: pd.Series, with_variant: bool) -> str:
    privacy = "No privacy" if math.isinf(point["epsilon"]) else f"ε = {point['epsilon']:g}"
    variant = f"{plain(point['variant'])}\n" if with_variant else ""
    return f"{variant}{privacy}, {point['real_rows']:,} real rows"


def _shown(count: int, total: int, what: str) -> str:
    return f" These are the first {count} of {total} {what}." if count < total else ""
