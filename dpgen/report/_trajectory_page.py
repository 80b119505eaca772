"""A trajectory as one HTML file, which loads nothing and runs nothing."""

import base64
import math

import jinja2
from matplotlib.figure import Figure

from dpgen.learning._trajectory import Findings
from dpgen.report import _trajectory_plots as plots
from dpgen.report._drawing import image, named
from dpgen.report._wording import INTERVAL_CAVEAT, evidence, instruction


def trajectory_page(found: Findings) -> bytes:
    pages = jinja2.Environment(
        loader=jinja2.PackageLoader("dpgen.report", ""),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
    )
    pages.filters |= {"count": _count, "score": _score}
    worth = found.effective_samples
    page = pages.get_template("trajectory.html").render(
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
    return page.encode()


def _inline(figure: Figure) -> str:
    return f"data:image/svg+xml;base64,{base64.b64encode(image(figure, 'svg')).decode()}"


def _count(rows: float, searched_to: int = 0) -> str:
    return f"over {searched_to:,}" if math.isinf(rows) else f"{rows:,.0f}"


def _score(value: float) -> str:
    return "none" if math.isnan(value) else f"{value:z.4f}"
