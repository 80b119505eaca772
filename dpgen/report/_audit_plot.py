"""An audit's trade-off curves, against what the claim allows."""

import numpy as np
from matplotlib.figure import Figure

from dpgen.evaluation.audit._attacks import Audit
from dpgen.report._drawing import image, legend_below

ASSUMPTIONS = {"any": "with no assumption", "gaussian": "if the curve is Gaussian"}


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
