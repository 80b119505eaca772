"""A trajectory as a page."""

import base64

from matplotlib.figure import Figure

from dpgen.learning._trajectory import Findings
from dpgen.report import _trajectory_plots as plots
from dpgen.report._drawing import image, named
from dpgen.report._pages import render
from dpgen.report._wording import INTERVAL_CAVEAT, evidence, instruction


def trajectory_page(found: Findings) -> bytes:
    worth = found.effective_samples
    return render(
        "trajectory.html",
        advice=found.advice,
        instruction=instruction(found.advice),
        evidence=evidence(found.advice),
        caveat=INTERVAL_CAVEAT,
        most_curves=plots.MOST_CURVES,
        curves=named(found.curves).to_dict("records"),
        worth=named(worth).to_dict("records"),
        branching_plot=_inline(plots.branching_plot(found)),
        losses_plot=_inline(plots.losses_plot(found)),
        worth_plot=_inline(plots.effective_samples_plot(found)) if len(worth) else None,
    )


def _inline(figure: Figure) -> str:
    return f"data:image/svg+xml;base64,{base64.b64encode(image(figure, 'svg')).decode()}"
