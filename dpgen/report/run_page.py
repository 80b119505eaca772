"""RUN/report.html. It is a function of the run folder alone, so it is as private as the rest."""

import math
from collections.abc import Sequence
from dataclasses import replace
from itertools import product
from statistics import median
from typing import Any

import numpy as np

from dpgen.estimation.blending import public_share
from dpgen.estimation.declared import record_of
from dpgen.inference.error_bounds import ErrorBound, error_bounds
from dpgen.privacy.laplace import noise_scale
from dpgen.release.config import MAX_ROWS
from dpgen.release.fit_check import SDS_95, Comparison
from dpgen.release.stored import StoredRun
from dpgen.report.analysis_plots import Forest, forest
from dpgen.report.budget import best_guess, spending
from dpgen.report.diagram import diagram
from dpgen.report.pages import MOST_CHARTS, MOST_LINES, MOST_MAPPED_COLUMNS, Chart, chart, render
from dpgen.statistics.contrast import Contrast
from dpgen.statistics.marginal import Axis
from dpgen.statistics.statistic import of_kind
from dpgen.tables.coding import Coding
from dpgen.tables.schema import Category
from dpgen.version import VERSION

MOST_MARGINAL_CHARTS = 6
MOST_LISTED_MARGINALS = 150
MOST_LISTED_PAIRS = 500
MOST_NAMED, MOST_NAMED_GROUPS = 20, 60
DESCRIBING = ("description", "units", "formula")
WEAK_EPSILON = 5  # from here the bound on a guess rounds up to certainty


def run_page(run: StoredRun) -> bytes:
    config, privacy = run.config, run.privacy
    names, epsilon = run.modelled_names, privacy["epsilon"]
    fits = run.fits[: len(run.marginals)]
    one_way, marginals = fits[: len(names)], [f for f in fits[len(names) :] if len(f.columns) > 1]
    small = [fit for fit in marginals if fit.statistic.size <= MOST_LINES]
    drawn = [fit for fit in small if not fit.statistic.parity][:MOST_MARGINAL_CHARTS]
    column_charts, marginal_charts = _charts(run, one_way[:MOST_CHARTS]), _charts(run, drawn)
    return render(
        "run.html",
        version=VERSION,
        privacy=privacy,
        misfit=run.misfit,
        left_out=list(dict.fromkeys([*run.left_out, *run.unfitted])),
        refitted=run.refit_of is not None,
        config=config,
        schema=run.schema,
        names=names,
        described=[line for line in run.schema.codebook() if any(map(line.get, DESCRIBING))],
        noisy_rows=run.noisy_rows,
        rows=config.rows or min(run.noisy_rows, MAX_ROWS if run.mixture else math.inf),
        public=_public(run),
        histories=_histories(run),
        linked=_linked(run, one_way),
        across_rows=run.links.findings if run.links else (),
        factor=_factor(epsilon) if epsilon and epsilon < WEAK_EPSILON else None,
        best_guess=epsilon and best_guess(epsilon, privacy["delta"]),
        stages=spending(privacy),
        row_noise=None if run.mixture else math.sqrt(2) * noise_scale(run.schema, epsilon),
        count_margin=run.mixture and SDS_95 * run.columns.count_noise,
        one_way=one_way,
        column_charts=column_charts,
        marginals=marginals,
        most_listed=MOST_LISTED_MARGINALS,
        marginal_charts=marginal_charts,
        most_named=MOST_NAMED,
        all_pairs=math.comb(len(names), 2),
        pairs=_pairs(run),
        forests=_forests(run),
        gaps=[gap.name for gap in run.mixture.modelling.gaps] if run.mixture else (),
        findings=run.columns.findings if run.mixture else (),
    )


def _public(run: StoredRun) -> dict[str, Any] | None:
    """How far the release leans on public rows."""
    if run.mixture is None or (prior := run.columns.prior) is None:
        return None
    measured, total = run.measurements, run.noisy_rows
    return {
        "rows": len(prior.rows),
        "worth": prior.worth(run.columns.joint(measured), total),
        "share": sum(public_share(each, total) for each in of_kind(measured, Contrast)),
        "unused": [run.modelled_names[at] for at in prior.unused],
    }


def _histories(run: StoredRun) -> dict[str, Any] | None:
    if not run.schema.history or (persons := run.written.persons) is None:
        return None
    return {
        "rows": len(persons),
        "people": int(persons.max()) + 1,
        "length": run.modelled_names[-1],
    }


def _linked(run: StoredRun, one_way: Sequence[Comparison]) -> dict[str, Any] | None:
    """The real tables' sizes are estimates: the synthetic ones, scaled to the noisy count."""
    if (linking := run.schema.linking) is None:
        return None
    units, paid_for = run.written_units, run.privacy["provenance"]["paid_for"]
    written = {name: units.size(linking.joined_table(name)) for name in linking.private}
    real = {name: rows * run.noisy_rows / len(units) for name, rows in written.items()}
    notes = {name: f"about {rows:,.0f} rows" for name, rows in real.items()}
    notes[linking.unit] += ", each a unit"
    for name, rows in linking.public_rows.items():
        notes[name] = f"public, {len(next(iter(rows.texts.values()))):,} rows"
    children, labels, charts = [], {}, []
    for child in run.schema.children:
        parent, lengths = linking.parents[child.name], units.layouts[child.name].lengths
        is_estimated = f"most_rows of {child.name}" in paid_for
        shape = {"mean": lengths.mean(), "none": np.mean(lengths == 0)} if len(lengths) else {}
        children.append({"child": child, "parent": parent, "is_estimated": is_estimated} | shape)
        labels[child.name] = f"up to {child.most_rows:,} to a parent"
        (counted,) = _charts(run, [one_way[run.modelled_names.index(child.count)]])
        charts.append(replace(counted, title=f"Rows of {child.name} to one of {parent}"))
    return {
        "unit": linking.unit,
        "public": linking.public,
        "is_deep": any(child.parent for child in run.schema.children),
        "written": written,
        "diagram": diagram(linking, notes, labels),
        "children": children,
        "charts": charts,
    }


def _factor(epsilon: float) -> float:
    """e^ε, rounded up so that the page never claims more than the run."""
    return math.ceil(100 * math.exp(epsilon)) / 100


def _forests(run: StoredRun) -> list[Forest]:
    return [
        forest(each.fitted.model, {"release": each.coefficients()}, run.evidence.rows)
        for each in run.analyses
    ]


def pair_bounds(run: StoredRun) -> list[ErrorBound]:
    """For synthetic.csv as it was written, with its rules applied and its own number of rows."""
    if (
        run.mixture is None
        or not run.schema.is_one_table
        or not run.columns.joint(run.measurements)
    ):
        return []
    record = record_of(run.mixture, run.columns, run.measurements)
    codes = run.mixture.encoded(run.checked_rows)
    return error_bounds(record, codes, run.privacy["epsilon"] is not None)


def _pairs(run: StoredRun) -> dict[str, Any] | None:
    if not (found := pair_bounds(run)):
        return None
    assert run.mixture is not None
    coding, names = run.mixture.coding, run.modelled_names
    target = names.index(run.schema.target) if run.schema.target in names else None
    bounds = {pair.marginal.columns: pair.bound for pair in found}
    with_target = [pair for pair in found if target in pair.marginal.columns]
    listed = sorted(found, key=lambda pair: pair.bound)[:MOST_LISTED_PAIRS]
    partners = {at for pair in with_target for at in pair.marginal.columns}
    axes = (axis for pair in (*with_target, *listed) for axis in pair.marginal.axes)
    merged = {
        (axis.column, axis.size, axis.groups.tobytes()): axis
        for axis in axes
        if axis.size < len(axis.groups) or names[axis.column] in coding.bins
    }
    labels = coding.labels
    return {
        "bounds": bounds,
        "median": median(bounds.values()),
        "top": max(*bounds.values(), 0.01),
        "mapped": len(names) <= MOST_MAPPED_COLUMNS,
        "listed": listed,
        "most_groups": MOST_NAMED_GROUPS,
        "with_target": with_target,
        "without_target": [name for at, name in enumerate(names) if at not in {*partners, target}],
        "groups": [
            (names[axis.column], _group_labels(axis, coding, labels[axis.column]))
            for _, axis in sorted(merged.items())
        ],
    }


def _charts(run: StoredRun, fits: Sequence[Comparison]) -> list[Chart]:
    if run.mixture is None:
        return []
    coding, charts = run.mixture.coding, []
    names, labels = list(coding.schema.columns), coding.labels
    for fit in fits:
        groups = (_group_labels(axis, coding, labels[axis.column]) for axis in fit.statistic.axes)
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
