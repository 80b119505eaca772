"""RUN/report.html. It is a function of the run folder alone, so it is as private as the rest."""

import math
from collections.abc import Mapping, Sequence
from itertools import combinations, product
from typing import Any

import numpy as np

from dpgen.marginals.marginal import Axis
from dpgen.privacy.laplace import noise_scale
from dpgen.release.config import MAX_ROWS, load_config
from dpgen.release.fit_check import SDS_95, MeasuredFit
from dpgen.release.folder import CONFIG, StoredRun
from dpgen.report.budget import best_guess, spending
from dpgen.report.pages import MOST_CHARTS, MOST_LINES, MOST_MAPPED_COLUMNS, Chart, chart, render
from dpgen.tables.coding import Coding
from dpgen.tables.schema import Category, Schema
from dpgen.version import VERSION

MOST_MARGINAL_CHARTS = 6
MOST_LISTED_MARGINALS = 150
MOST_NAMED = 20
MOST_DOUBT = 0.05  # on a pair that counts as well measured, as a proportion of the rows
WEAK_EPSILON = 5  # from here the bound on a guess rounds up to certainty


def run_page(run: StoredRun) -> bytes:
    config, privacy = load_config(run.path / CONFIG, {}), run.privacy
    names, epsilon = list(run.schema.columns), privacy["epsilon"]
    fits = run.fits
    one_way, marginals = fits[: len(names)], [f for f in fits[len(names) :] if len(f.columns) > 1]
    small = [fit for fit in marginals if fit.marginal.size <= MOST_LINES]
    drawn = [fit for fit in small if not fit.marginal.parity][:MOST_MARGINAL_CHARTS]
    column_charts, marginal_charts = _charts(run, one_way[:MOST_CHARTS]), _charts(run, drawn)
    return render(
        "run.html",
        version=VERSION,
        privacy=privacy,
        misfit=run.misfit,
        refitted=run.refit_of is not None,
        config=config,
        schema=run.schema,
        names=names,
        noisy_rows=run.noisy_rows,
        rows=config.rows or min(run.noisy_rows, MAX_ROWS if run.mixture else math.inf),
        factor=_factor(epsilon) if epsilon and epsilon < WEAK_EPSILON else None,
        best_guess=epsilon and best_guess(epsilon, privacy["delta"]),
        stages=spending(privacy),
        row_noise=None if run.mixture else math.sqrt(2) * noise_scale(run.schema, epsilon),
        count_margin=run.mixture and _count_margin(run),
        one_way=one_way,
        column_charts=column_charts,
        marginals=marginals,
        most_listed=MOST_LISTED_MARGINALS,
        marginal_charts=marginal_charts,
        links=_links(names, run.schema.target, pair_doubts(fits, run.schema)),
    )


def _factor(epsilon: float) -> float:
    """e^ε, rounded up so that the page never claims more than the run."""
    return math.ceil(100 * math.exp(epsilon)) / 100


def _count_margin(run: StoredRun) -> float:
    """Half the 95% interval of one count, in rows, for the median column."""
    one_way = run.measurements()[: len(run.schema.columns)]
    return SDS_95 * float(np.median([measured.sd for measured in one_way]))


def _links(
    names: Sequence[str], target: str | None, doubts: Mapping[tuple[int, int], float]
) -> dict[str, Any]:
    def state(a: int, b: int) -> str:
        if (a, b) not in doubts:
            return "unmeasured"
        return "well" if doubts[a, b] <= MOST_DOUBT else "rough"

    partners: list[dict[str, list[str]]] = []
    for a in range(len(names)):
        partners.append({"well": [], "rough": [], "unmeasured": []})
        for b, name in enumerate(names):
            if a != b:
                partners[a][state(a, b)].append(name)
    mapped = range(len(names) if len(names) <= MOST_MAPPED_COLUMNS else 0)
    return {
        "pairs": {kind: sum(len(each[kind]) for each in partners) // 2 for kind in partners[0]},
        "partners": dict(zip(names, partners, strict=True)),
        "map": [[state(a, b) for b in range(a)] for a in mapped],
        "target": target,
        "limit": MOST_DOUBT,
        "most_named": MOST_NAMED,
    }


def _charts(run: StoredRun, fits: Sequence[MeasuredFit]) -> list[Chart]:
    if run.mixture is None:
        return []
    coding, charts = run.mixture.coding, []
    names, labels = list(coding.schema.columns), coding.labels
    for fit in fits:
        groups = (_group_labels(axis, coding, labels[axis.column]) for axis in fit.marginal.axes)
        cells = [" · ".join(cell) for cell in product(*groups)]
        title = " · ".join(names[column] for column in fit.columns)
        charts.append(chart(title, cells, fit.synthetic, fit.measured, fit.margin))
    return charts


def _group_labels(axis: Axis, coding: Coding, labels: list[str]) -> list[str]:
    """A group of bins runs from its first value to its last. One of categories names a few."""
    if np.array_equal(axis.groups, np.arange(len(labels))):
        return labels
    ordered = not isinstance(list(coding.schema.columns.values())[axis.column], Category)
    named = []
    for group in range(axis.size):
        members = [labels[code] for code in np.flatnonzero(axis.groups == group)]
        if len(members) > 1 and ordered:
            named.append(f"{members[0].split(' to ')[0]} to {members[-1].split(' to ')[-1]}")
        elif len(members) > 2:
            named.append(f"{members[0]} or {len(members) - 1:,} others")
        else:
            named.append(" or ".join(members))
    return named


def pair_doubts(fits: Sequence[MeasuredFit], schema: Schema) -> dict[tuple[int, int], float]:
    """For each measured pair, both ways round: the noise or the gap on it, whichever is larger.

    A pair takes its best measurement. A parity is two counts, which do not give a pair's table.
    A pair is no surer than a category's own counts: merged bins keep a trend, but merging a
    thousand codes into five groups says little of any of them.
    """
    one_way = zip(fits, schema.columns.values(), strict=False)
    own = [fit.noise if isinstance(column, Category) else 0 for fit, column in one_way]
    doubts: dict[tuple[int, int], float] = {}
    for fit in fits[len(own) :]:
        if fit.marginal.parity:
            continue
        shape = fit.marginal.shape
        errors = (fit.synthetic - fit.measured).reshape(shape)
        for one, other in combinations(np.flatnonzero(np.array(shape) > 1), 2):
            on_pair = errors.sum(axis=tuple(set(range(len(shape))) - {one, other}))
            a, b = fit.columns[one], fit.columns[other]
            doubt = max(fit.noise_on(on_pair.size), np.abs(on_pair).sum() / 2, own[a], own[b])
            doubts[a, b] = doubts[b, a] = min(doubt, doubts.get((a, b), math.inf))
    return doubts
