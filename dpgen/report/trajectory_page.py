"""A learning trajectory as plots and as a page."""

import base64

import numpy as np
import pandas as pd
from matplotlib import colormaps
from matplotlib.figure import Figure

from dpgen.inference.options import RESAMPLED
from dpgen.inference.trajectory import Findings
from dpgen.report.pages import render
from dpgen.report.plots import STYLES, count_axis, draw_losses, image, legend_below, named
from dpgen.report.wording import INTERVAL_CAVEAT, evidence, instruction

MOST_CURVES = 10


def trajectory_page(found: Findings) -> bytes:
    worth = found.effective_samples
    return render(
        "trajectory.html",
        advice=found.advice,
        instruction=instruction(found.advice),
        evidence=evidence(found.advice),
        caveat=INTERVAL_CAVEAT,
        most_curves=MOST_CURVES,
        curves=named(found.curves).to_dict("records"),
        worth=named(worth).to_dict("records"),
        branching_plot=_inline(branching_plot(found)),
        losses_plot=_inline(losses_plot(found)),
        worth_plot=_inline(effective_samples_plot(found)) if len(worth) else None,
    )


def _inline(figure: Figure) -> str:
    return f"data:image/svg+xml;base64,{base64.b64encode(image(figure, 'svg')).decode()}"


def trajectory_png(found: Findings) -> bytes:
    figure = losses_plot(found)
    figure.suptitle(
        f"Advice for a learner with {found.advice['real_rows']:,} real rows: "
        f"{instruction(found.advice)}\nNOT PRIVATE: scored on real rows. Bands: one standard error."
    )
    return image(figure, "png")


def losses_plot(found: Findings) -> Figure:
    curves = _leading(found.curves)
    figure = Figure(figsize=(10, 4.8), layout="constrained")
    binary = curves["auroc"].notna().any()
    score_axes = figure.add_subplot(1, 2 if binary else 1, 1)
    draw_losses(score_axes, curves, "log_score", "gain_se")
    score_axes.set_title("Log score (lower is better)", loc="left")
    if binary:
        auroc_axes = figure.add_subplot(1, 2, 2)
        draw_losses(auroc_axes, curves, "auroc", "auroc_se")
        auroc_axes.set_title("AUROC (higher is better)", loc="left")
    for axes in figure.axes:
        axes.axvline(found.advice["synthetic_rows"], color="black", linestyle=":", label="advice")

    # Recycling a few rows can score so badly that the other curves would be flattened.
    scores = curves.loc[curves["loss"] != RESAMPLED, "log_score"].dropna()
    if len(scores) and (span := scores.max() - scores.min()) > 0:
        low, high = score_axes.get_ylim()
        score_axes.set_ylim(max(low, scores.min() - span / 3), min(high, scores.max() + span / 3))
    legend_below(figure, 4)
    return figure


def branching_plot(found: Findings) -> Figure:
    curves, leader = named(found.curves), _ranked(found.curves)[0]
    branches = curves[curves["name"] == leader]
    real_only = found.real_only[found.real_only["prior_sd"].isin(branches["prior_sd"])]
    figure = Figure(figsize=(10, 4.4), layout="constrained")
    axes = figure.subplots()
    axes.plot(
        real_only["real_rows"], real_only["log_score"], "k.-", linewidth=2, label="real rows only"
    )
    totals = branches["real_rows"] + branches["synthetic_rows"]
    shades = np.linspace(0.8, 0.25, branches["real_rows"].nunique())
    for shade, (count, branch) in zip(shades, branches.groupby("real_rows"), strict=True):
        label, colour = f"{count:,} real, then synthetic", colormaps["viridis"](shade)
        axes.plot(totals[branch.index], branch["log_score"], ".-", color=colour, label=label)
    count_axis(axes, [*totals, *real_only["real_rows"]], "Real and synthetic rows together")
    axes.set_title(f"Log score (lower is better), by the model {leader}", loc="left")
    legend_below(figure, 4)
    return figure


def effective_samples_plot(found: Findings) -> Figure:
    table = named(found.effective_samples).head(2 * MOST_CURVES)
    figure = Figure(figsize=(10, 0.9 + 0.42 * len(table)), layout="constrained")
    axes = figure.subplots()
    names, columns = [], ["lower", "extra_real_rows", "upper"]
    for at, row in enumerate(table.to_dict("records")):
        lower, middle, upper = (min(row[column], row["searched_to"]) for column in columns)
        colour, marker = STYLES[row["loss"]]
        axes.plot([lower, upper], [at, at], color=colour)
        if np.isfinite(row["extra_real_rows"]):
            axes.plot(middle, at, marker, color=colour)
        if np.isinf(row["upper"]):
            axes.plot(upper, at, ">", color=colour, markerfacecolor="white")
        names.append(f"{row['name']}, from {row['real_rows']:,} real")
    axes.set_yticks(range(len(table)), names)
    axes.set_ylim(len(table) - 0.5, -0.5)
    axes.axvline(0, color="black", linewidth=0.8)
    axes.spines[["top", "right", "left"]].set_visible(False)
    axes.set_xlabel("More real rows that would score as well")
    return figure


def _ranked(curves: pd.DataFrame) -> list[str]:
    """The models at the learner's full count, from the lowest curve. The baseline comes last."""
    curves = named(curves)
    full = curves[
        (curves["real_rows"] == curves["real_rows"].max()) & curves["synthetic_rows"].gt(0)
    ]
    ordered = full.assign(baseline=full["loss"] == RESAMPLED).sort_values(["baseline", "log_score"])
    return list(dict.fromkeys(ordered["name"]))


def _leading(curves: pd.DataFrame) -> pd.DataFrame:
    shown, curves = _ranked(curves)[:MOST_CURVES], named(curves)
    return curves[curves["name"].isin(shown) & (curves["real_rows"] == curves["real_rows"].max())]
