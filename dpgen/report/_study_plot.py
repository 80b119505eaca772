"""A study's mean curves, in a grid of panels."""

from collections.abc import Sequence

import pandas as pd
from matplotlib.figure import Figure

from dpgen.report._drawing import draw_losses, image, legend_below, named

SCORE_NAMES = {
    "log_score": "Log score",
    "auroc": "AUROC",
    "kl": "KL divergence",
    "wasserstein": "Wasserstein distance",
}


def study_png(means: pd.DataFrame, scores: Sequence[str], title: str) -> bytes:
    """A column for each ε and real count, and a row for each score."""
    cells = named(means).groupby(["real_rows", "epsilon"])
    size = max(8, 3.6 * len(cells)), 1.2 + 2.8 * len(scores)
    figure = Figure(figsize=size, layout="constrained")
    panels = figure.subplots(len(scores), len(cells), squeeze=False)
    for column, (_, curves) in zip(panels.T, cells, strict=True):
        first = curves.iloc[0]
        column[0].set_title(f"ε = {first['epsilon']:g}, {first['real_rows']:,} real rows")
        for axes, score in zip(column, scores, strict=True):
            draw_losses(axes, curves, score, f"{score}_se")
            axes.tick_params(labelsize="small")
            axes.set_ylabel(SCORE_NAMES[score])
    figure.suptitle(f"{title}. Bands: one standard error of the change from no synthetic rows.")
    legend_below(figure, 3)
    return image(figure, "png")
