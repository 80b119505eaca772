"""The plot of a learning trajectory."""

import io
from collections.abc import Mapping
from typing import Any

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import NullLocator

# Told apart by marker too, for print and for colour-blind readers.
STYLES = {"naive": ("#D55E00", "s"), "weighted": ("#009E73", "^"), "beta": ("#0072B2", "o")}


def trajectory_png(curves: pd.DataFrame, advice: Mapping[str, Any]) -> bytes:
    figure = Figure(figsize=(11, 4.6), layout="constrained")
    score_axes, auroc_axes = figure.subplots(1, 2)
    _draw(score_axes, curves, "log_score", "gain_se")
    _draw(auroc_axes, curves, "auroc", "auroc_se")
    score_axes.set_title("Log score (lower is better)", loc="left")
    auroc_axes.set_title("AUROC (higher is better)", loc="left")

    rows = advice["synthetic_rows"]
    for axes in (score_axes, auroc_axes):
        axes.axvline(rows, color="black", linewidth=1, linestyle=":", label="advice")
    score_axes.legend(frameon=False)
    verdict = f"{rows:,} synthetic rows, {advice['loss']} loss" if rows else "no synthetic rows"
    figure.suptitle(f"Advice for a learner with {advice['real_rows']:,} real rows: {verdict}")
    figure.supxlabel(
        "Bands are one standard error: on the left, of the change from no synthetic rows. "
        "NOT PRIVATE: scored on real rows.",
        fontsize="small",
    )
    image = io.BytesIO()
    figure.savefig(image, format="png", dpi=120)
    return image.getvalue()


def _draw(axes: Axes, curves: pd.DataFrame, score: str, error: str) -> None:
    for loss, curve in curves.groupby("loss", sort=False):
        colour, marker = STYLES[str(loss)]
        rows, values = curve["synthetic_rows"], curve[score]
        axes.plot(rows, values, color=colour, marker=marker, markersize=4, label=loss)
        band = values - curve[error], values + curve[error]
        axes.fill_between(rows, *band, color=colour, alpha=0.1, linewidth=0)
    axes.axhline(curves[score].iloc[0], color="grey", linewidth=1, label="no synthetic rows")
    sizes = sorted(set(curves["synthetic_rows"]))
    axes.set_xscale("symlog", linthresh=sizes[1], linscale=0.4)
    axes.set_xlim(-sizes[1] / 4, sizes[-1] * 1.25)
    axes.set_xticks(sizes, [f"{size:,}" for size in sizes], fontsize="small")
    axes.xaxis.set_minor_locator(NullLocator())
    axes.set_xlabel("Synthetic rows")
    axes.spines[["top", "right"]].set_visible(False)
