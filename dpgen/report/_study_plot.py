"""A study's mean curves, in a grid of panels."""

import math
from collections.abc import Sequence

import pandas as pd
from matplotlib.figure import Figure

from dpgen.report._comparison_plot import draw_variants, plain
from dpgen.report._drawing import draw_losses, image, legend_below, named

SCORE_NAMES = {
    "log_score": "Log score",
    "auroc": "AUROC",
    "kl": "KL divergence",
    "wasserstein": "Wasserstein distance",
}
MOST_COLUMNS = 12
MOST_GAIN_PANELS = 24
GAIN_COLUMNS = 4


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
