"""Maximum likelihood, with each row's score and influence."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd
from scipy import linalg, special

from dpgen.common.errors import InputError, quote
from dpgen.common.types import Bools, Floats, Ints
from dpgen.regression.chunks import row_chunks, weighted_gram
from dpgen.regression.likelihoods import (
    Cox,
    Glm,
    Likelihood,
    Multinomial,
    Ordinal,
    cox_scores,
)
from dpgen.regression.model import Design, Model
from dpgen.regression.outcomes import Family
from dpgen.tables.table import Table

SDS_95 = float(special.ndtri(0.975))
# So vague a prior moves no estimate that the rows determine, and keeps the others finite.
PRIOR_SD = 30.0
PRIOR_ROWS = 0.001  # in each level of an ordinal outcome, which keep its thresholds apart
MOST_STEPS, TOLERANCE = 50, 1e-12
# Under this ratio of its robust variance to the model's, a term is aliased or separated.
DETERMINED = 0.05


@dataclass(frozen=True)
class Score:
    """A row's term of the estimating equations, which depends on no other row."""

    family: Family
    coefficients: Floats
    # The others are for cox, as `cox_scores` takes them.
    baseline: Floats
    strata: Ints | None = None
    offset_centre: float = 0.0

    def __call__(self, design: Design) -> Floats:
        scores = self._of_one(design)
        scores *= design.stands_for[:, None]
        return scores

    def _of_one(self, design: Design) -> Floats:
        if self.family != "cox":
            return _of_separate_rows(self.family, design).scores(self.coefficients)
        strata = np.zeros(len(self.baseline), dtype=int) if self.strata is None else self.strata
        centred = replace(design, offset=design.offset - self.offset_centre)
        return cox_scores(centred, self.coefficients, self.baseline, strata)


def _of_separate_rows(family: Family, design: Design) -> Glm | Multinomial | Ordinal:
    if family == "multinomial":
        return Multinomial(design)
    return Ordinal(design) if family == "ordinal" else Glm(family, design)


@dataclass(frozen=True)
class Regression:
    """A model fitted to weighted rows. Variances are for one row, so divide them by a count."""

    model: Model
    design: Design
    weights: Floats  # of the complete rows; with the others', they sum to 1
    rows: int  # how many the table stands for
    score: Score
    bread: Floats  # the inverse of the information
    complete: float  # the proportion of the subpopulation's observations that have every value
    mean_weight: float = 1.0  # of the survey weights, whose scale the information has
    weights_effect: float = 1.0  # the design effect of their spread

    @property
    def coefficients(self) -> Floats:
        return self.score.coefficients

    @property
    def linear(self) -> Floats:
        """Each complete row's linear predictor. A multinomial one is of any level but the first."""
        design = self.design
        if self.model.family == "multinomial":
            logs = Multinomial(design).log_chances(self.coefficients)
            return np.logaddexp.reduce(logs[:, 1:], axis=1) - logs[:, 0]
        return design.x @ self.coefficients[: design.x.shape[1]] + design.offset

    def rows_behind(self) -> Floats:
        """For each coefficient, the share of the rows' weight that bears on it.

        Those are the rows where its term is not 0. Where it compares two sets of the outcome's
        values, they are the smaller set.
        """
        y, used, shares = self.design.y, self.design.x != 0, []
        for each in self.model.coefficients:
            weights = self.weights if each.term is None else self.weights * used[:, each.term]
            if each.term is None and each.level is not None:
                sides = y <= each.level, y > each.level
            elif each.level is not None:
                sides = y == 0, y == each.level
            else:
                sides = (np.ones(len(y), dtype=bool),) * 2
            shares.append(min(weights @ side for side in sides))
        return np.array(shares)

    @property
    def influence(self) -> Floats:
        """At [complete row, coefficient]. An estimate's error is about the mean of its column."""
        return self.influence_of(self.design)

    def influence_of(self, design: Design) -> Floats:
        scores = self.score(design)
        for rows in row_chunks(*scores.shape):
            scores[rows] = scores[rows] @ self.bread
        return scores

    @cached_property
    def sandwich(self) -> Floats:
        return weighted_gram(self.influence, self.weights)

    @cached_property
    def model_variances(self) -> Floats:
        """What the family itself implies, with no allowance for a wrong model."""
        variances = self.mean_weight * np.diag(self.bread)
        if self.model.family != "gaussian":
            return variances
        y, weights = self.design.y, self.weights * self.design.stands_for
        variance = float(np.average((y - self.linear) ** 2, weights=weights))
        if self.model.has_indicator_outcome and (np.abs(y - self.linear) < 0.01)[weights > 0].all():
            # The terms tell the outcome in every row, as under separation. Real rows may differ.
            share = float(np.average(y, weights=weights))
            variance = max(share * (1 - share), 1 / self.rows)
        return variances * variance

    @property
    def determined(self) -> Bools:
        return np.diag(self.sandwich) > DETERMINED * self.model_variances

    @cached_property
    def whitening(self) -> Floats:
        """Takes the determined terms' influence to uncorrelated columns of variance 1."""
        scaled = np.eye(len(self.bread))[:, self.determined]
        scaled /= np.sqrt(np.diag(self.sandwich)[self.determined])
        values, vectors = np.linalg.eigh(scaled.T @ self.sandwich @ scaled)
        return scaled @ vectors / np.sqrt(values.clip(1e-12))

    @property
    def group_sizes(self) -> Floats:
        """For each coefficient that is a proportion, the number of observations that it is of."""
        return self.rows / (self.mean_weight * np.diag(self.bread))

    def intervals(self, means: Floats, sds: Floats, more_rows: int = 0) -> pd.DataFrame:
        """`term, mean, sd, lower, upper`. They are normal, but for those of proportions.

        `more_rows` is for estimates that rest on rows beyond those that the table stands for.
        """
        table, own = normal_intervals(self.model, means, sds), self.model.proportions
        sizes = self.group_sizes[own] * (1 + more_rows / self.rows)
        table.loc[own, ["mean", "lower", "upper"]] = wilson_intervals(means[own], sds[own], sizes)
        return table


def wilson_intervals(means: Floats, sds: Floats, sizes: Floats) -> Floats:
    """At [proportion, (estimate, lower end, upper end)], all within 0 and 1.

    Each is Wilson's (1927) for a sample of its size, with any variance beyond that sample's added.
    Such noise does not shrink with the proportion, so the logit scale would not do near 0.
    """
    means, pull = means.clip(0, 1), SDS_95**2 / sizes
    noise = (sds**2 - means * (1 - means) / sizes).clip(0)
    centres = (means + pull / 2) / (1 + pull)
    halves = np.sqrt((centres**2 - (means**2 - SDS_95**2 * noise) / (1 + pull)).clip(0))
    return np.c_[means, (centres - halves).clip(0, means), (centres + halves).clip(means, 1)]


def regress(
    model: Model, table: Table, weights: Floats | None = None, rows: int | None = None
) -> Regression:
    """Newton's method. The table stands for `rows` rows, by default its own number."""
    design, rows = model.design(table), rows or len(table)
    weights = np.ones(len(table)) if weights is None else weights
    weights = weights / weights.sum()
    observed, mean_weight = weights @ model.counts(table), float(weights @ table.survey_weights)
    weights = weights[design.kept]
    _check(model, design, weights)
    counted = weights * design.stands_for / mean_weight
    centres, scales = _scaling(model, design, weights)
    offset_centre = np.average(design.offset, weights=weights) if model.family == "cox" else 0
    x, offset = design.x - centres, design.offset - offset_centre
    x /= scales
    standard = replace(design, x=x, offset=offset, stands_for=counted)
    likelihood, start = _likelihood(model, standard, rows), _start(model, standard)
    ridge = np.full(len(start), 1 / (PRIOR_SD**2 * rows))
    if model.has_intercept and model.family != "multinomial":  # where a level may have no rows
        ridge[0] = 0
    elif model.family == "ordinal":
        ridge[len(scales) :] = 0
    scaled, information = _maximised(likelihood, start, ridge)
    unscale = _unscaling(model, centres, scales)
    score = Score(model.family, unscale @ scaled, np.zeros((0, 2 + len(scales))))
    if isinstance(likelihood, Cox):
        lines, strata = likelihood.baseline(scaled)
        lines[:, 2:] = lines[:, 2:] * scales + centres
        score = replace(score, baseline=lines, strata=strata, offset_centre=float(offset_centre))
    bread = unscale @ np.linalg.inv(information) @ unscale.T / mean_weight
    complete = float(mean_weight * counted.sum() / observed)
    effect = kish_effect(table.survey_weights[design.kept], weights)
    return Regression(model, design, weights, rows, score, bread, complete, mean_weight, effect)


def kish_effect(survey_weights: Floats, shares: Floats | None = None) -> float:
    """The factor by which unequal weights raise the variance of a mean (Kish 1965)."""
    mean, mean_square = (np.average(survey_weights**power, weights=shares) for power in (1, 2))
    return float(mean_square / mean**2)


def _scaling(model: Model, design: Design, weights: Floats) -> tuple[Floats, Floats]:
    """Each term's centre and scale. They are centred only if a constant makes up for that."""
    x, centres = design.x, np.zeros(design.x.shape[1])
    if is_centred := model.has_intercept or model.family in ("cox", "ordinal"):
        slopes = slice(model.has_intercept, None)
        centres[slopes] = weights @ x[:, slopes] / weights.sum()
    squares = [weights @ (own - centre) ** 2 for own, centre in zip(x.T, centres, strict=True)]
    scales = np.sqrt(squares / weights.sum())
    is_constant = is_centred & np.array([not np.ptp(own[weights > 0]) for own in x.T], dtype=bool)
    scales[((x == 0) | (x == 1)).all(axis=0) | is_constant | (scales == 0)] = 1
    return centres, scales


def _unscaling(model: Model, centres: Floats, scales: Floats) -> Floats:
    """Takes the coefficients of the centred and scaled terms to those of the terms themselves."""
    unscale, levels = np.diag(1 / scales), len(model.outcome.levels)
    if model.has_intercept:
        unscale[0] -= centres / scales
    if model.family == "multinomial":
        return np.kron(np.eye(levels - 1), unscale)
    if model.family == "ordinal":
        unscale = linalg.block_diag(unscale, np.eye(levels - 1))
        unscale[len(scales) :, : len(scales)] = centres / scales
    return unscale


def _likelihood(model: Model, design: Design, rows: int) -> Likelihood:
    if model.family == "cox":
        return Cox(design)
    if model.family == "ordinal":
        levels, offset = len(model.outcome.levels), np.average(design.offset)
        design = replace(
            design,
            x=np.pad(design.x, [(0, levels), (0, 0)]),
            y=np.r_[design.y, :levels],
            offset=np.r_[design.offset, [offset] * levels],
            stands_for=np.r_[design.stands_for, [PRIOR_ROWS / rows] * levels],
        )
    return _of_separate_rows(model.family, design)


def _start(model: Model, design: Design) -> Floats:
    """With no slopes, and near the outcome's mean."""
    start, weights = np.zeros(len(model.coefficients)), design.stands_for / design.stands_for.sum()
    if model.family == "ordinal":
        shares = np.bincount(design.y.astype(int), weights, len(model.outcome.levels)) + 1e-6
        thresholds = special.logit(shares.cumsum()[:-1] / shares.sum())
        start[design.x.shape[1] :] = thresholds + weights @ design.offset
    elif model.family in ("poisson", "binomial"):
        linear = -design.offset + (np.log(weights @ design.y) if model.family == "poisson" else 0)
        if model.has_intercept:
            start[0] = weights @ linear
        else:
            roots = np.sqrt(weights)
            start = np.linalg.lstsq(design.x * roots[:, None], linear * roots, rcond=1e-6)[0]
    return start


def ordinary_fit(model: Model, table: Table) -> pd.DataFrame:
    """`term, mean, sd, lower, upper`, with robust errors, as if the rows were a real sample.

    The errors allow for rows that share a person. A term that the rows do not determine has NaN.
    Raises InputError if nothing can be fitted.
    """
    fitted = regress(model, table)
    is_of_some_rows = model.proportions & (fitted.group_sizes > 0.5)  # even if it is 0
    known = np.where(fitted.determined | is_of_some_rows, 1, np.nan)
    sds = np.sqrt(np.diag(fitted.sandwich) / len(table))
    if table.persons is not None:
        by_person = summed_by(table.persons[fitted.design.kept], fitted.influence)
        sds = np.linalg.norm(by_person, axis=0) / len(table)
    return fitted.intervals(known * fitted.coefficients, known * sds)


def summed_by(persons: Ints, values: Floats) -> Floats:
    """The sum of each person's lines."""
    return pd.DataFrame(values).groupby(persons).sum().to_numpy()


def normal_intervals(model: Model, means: Floats, sds: Floats) -> pd.DataFrame:
    ends = {"lower": means - SDS_95 * sds, "upper": means + SDS_95 * sds}
    return pd.DataFrame({"term": model.names, "mean": means, "sd": sds, **ends})


def _check(model: Model, design: Design, weights: Floats) -> None:
    name = quote(model.outcome.name)
    if not weights.sum() > 0:
        rows = f"row where {model.subpopulation}" if model.subpopulation else "row"
        raise InputError(f"no {rows} has every value that {quote(model.formula)} needs.")
    seen = design.y[weights > 0]
    may_be_constant = model.proportions.any() or (model.family == "cox" and seen[0])
    if not np.ptp(seen) and not may_be_constant:
        raise InputError(f"the outcome {name} is the same in every complete row.")
    if model.family == "multinomial" and seen.min() > 0:
        first, usual = (
            model.outcome.levels[at] for at in (0, np.bincount(seen.astype(int)).argmax())
        )
        raise InputError(
            f"no complete row has {quote(first)}, the reference value of {name}. Choose another, "
            f"as in relevel({model.outcome.name}, ref = {quote(usual)}) ~ ..."
        )
    if model.family == "poisson" and seen.min() < 0:
        raise InputError(f"{name} is negative in some rows, so it is not a count for poisson.")
    if not all(np.abs(each).max(initial=0) < 1e100 for each in (design.x, design.y, design.offset)):
        raise InputError(f"a term of {quote(model.formula)} is too large to compute with.")
    model.check_offset(design.offset[weights > 0])


def _maximised(likelihood: Likelihood, start: Floats, ridge: Floats) -> tuple[Floats, Floats]:
    """The maximum and the information there. A step that loses is halved."""
    best, step, highest = start, np.zeros_like(start), -np.inf
    for _ in range(MOST_STEPS):
        value, gradient, curvature = likelihood(trial := best + step)
        if not (value := value - float(ridge @ trial**2) / 2) >= highest:
            step /= 2
            continue
        best, highest, information = trial, value, curvature + np.diag(ridge)
        step = np.linalg.solve(information, gradient := gradient - ridge * best)
        if step @ gradient < TOLERANCE * min(abs(value), 1):
            break
    return best, information
