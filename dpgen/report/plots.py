"""What all plots use (styles, axes and saving), and the plot of an audit."""

import io
from collections import Counter
from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import NullLocator, StrMethodFormatter

from dpgen.evaluation.audit.attacks import Audit
from dpgen.report.wording import model_name

# Told apart by marker too, for print and for colour-blind readers.
STYLES = {
    "naive": ("#D55E00", "s"),
    "weighted": ("#009E73", "^"),
    "effective": ("#E69F00", "D"),
    "beta": ("#0072B2", "o"),
    "resampled": ("#777777", "x"),
    "noise-aware": ("#CC79A7", "v"),
    "bart": ("#CC79A7", "v"),
}
DASHES = ("-", "--", "-.", ":")

ASSUMPTIONS = {"any": "with no assumption", "gaussian": "if the curve is Gaussian"}


def named(table: pd.DataFrame) -> pd.DataFrame:
    """With a column that names each row's model, by its prior too where that varies."""
    swept = "prior_sd" in table and table["prior_sd"].nunique() > 1
    return table.assign(name=[model_name(row, swept) for row in table.to_dict("records")])


def draw_losses(axes: Axes, curves: pd.DataFrame, score: str, error: str) -> None:
    """A line in m for each named model. Models of one loss have one colour."""
    drawn = Counter[str]()
    for name, curve in curves.groupby("name", sort=False):
        loss = curve["loss"].iloc[0]
        colour, marker = STYLES[loss]
        style = {"color": colour, "marker": marker, "linestyle": DASHES[drawn[loss] % len(DASHES)]}
        draw_band(axes, curve["synthetic_rows"], curve[score], curve[error], label=name, **style)
        drawn[loss] += 1
    axes.axhline(curves[score].iloc[0], color="black", linewidth=0.8, label="no synthetic rows")
    count_axis(axes, curves["synthetic_rows"], "Synthetic rows")


def draw_band(axes: Axes, x: pd.Series, y: pd.Series, error: pd.Series, **style: Any) -> None:
    axes.plot(x, y, markersize=4, **style)
    axes.fill_between(x, y - error, y + error, color=style["color"], alpha=0.1, linewidth=0)


def count_axis(axes: Axes, counts: Iterable[float], label: str) -> None:
    """Logarithmic, with a place for zero if a count is zero."""
    counts = set(counts)
    least, most = min(counts - {0}, default=1), max(*counts, 1)
    axes.set_xscale("symlog", linthresh=least if 0 in counts else least / 2, linscale=0.4)
    ladder = [step * 10**power for power in range(7) for step in (1, 3)]
    ticks = [tick for tick in ladder if 0.8 * least <= tick <= 1.25 * most] or [least]
    axes.set_xticks([0, *ticks] if 0 in counts else ticks)
    axes.set_xlim(-least / 4 if 0 in counts else 0.8 * least, 1.25 * most)
    axes.xaxis.set_major_formatter(StrMethodFormatter("{x:,.0f}"))
    axes.xaxis.set_minor_locator(NullLocator())
    axes.set_xlabel(label)
    axes.spines[["top", "right"]].set_visible(False)


def legend_below(figure: Figure, columns: int) -> None:
    handles, names = figure.axes[0].get_legend_handles_labels()
    figure.legend(handles, names, loc="outside lower center", ncols=columns, frameon=False)


def image(figure: Figure, kind: str) -> bytes:
    content = io.BytesIO()
    figure.savefig(content, format=kind, dpi=110)
    return content.getvalue()


def audit_png(audit: Audit) -> bytes:
    """A panel for each attack."""
    figure = Figure(figsize=(2 + 4.5 * len(audit.findings), 5.8), layout="constrained")
    (panels,) = figure.subplots(1, len(audit.findings), squeeze=False)
    false = np.linspace(0, 1, 1001)
    for axes, (attack, found) in zip(panels, audit.findings.items(), strict=True):
        allowed = found.curve.most_true(false, audit.epsilon, audit.delta)
        axes.fill_between(
            false, allowed, 1, color="#D55E00", alpha=0.2, label="ruled out by the claim"
        )
        axes.plot([0, 1], [0, 1], ":", color="black", linewidth=0.8, label="guessing")
        axes.plot(*found.rates, color="#0072B2", label="the attack, at each threshold")
        chosen = found.false_positives / found.counted, found.true_positives / found.counted
        axes.plot(*chosen, "o", color="black", clip_on=False, label="the threshold that counts")
        axes.set(xlim=(0, 1), ylim=(0, 1), aspect=1)
        axes.set(xlabel="Canary reported when absent", ylabel="Canary reported when present")
        axes.set_title(
            f"{attack.capitalize()}, {found.trials:,} trials\n"
            f"ε ≥ {found.lower_bound:.3g}, {ASSUMPTIONS[found.curve.name]}"
        )
    figure.suptitle(f"{audit.method} claims ε = {audit.epsilon:g} at δ = {audit.delta:g}")
    legend_below(figure, 2)
    return image(figure, "png")
