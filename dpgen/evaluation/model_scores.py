"""Scores from models fitted to each table: predictions, coefficients and the pMSE ratio.

The pMSE ratio (Snoke et al. 2018) says how well a tree tells synthetic rows from real ones.
"""

from collections.abc import Iterable, Mapping
from dataclasses import replace

import numpy as np
import pandas as pd
from sklearn.dummy import DummyClassifier
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import average_precision_score, log_loss, roc_auc_score
from sklearn.tree import DecisionTreeClassifier

from dpgen.common.types import Bools, Floats, Ints
from dpgen.inference.logistic import LogisticModel
from dpgen.inference.options import PRIOR_SD, Updating
from dpgen.inference.posterior import Job, laplace_at_deepest_mode, survey_weights_of
from dpgen.regression.legend import Legend, target_event
from dpgen.statistics.counting import CPU
from dpgen.tables.columns import Category
from dpgen.tables.features import Features, labels, predictors_of, terms_of
from dpgen.tables.table import Table

TREES, MOST_FOREST_ROWS = 50, 8_000  # the second is for each tree
MOST_FITTED_ROWS, MOST_FITTED_CELLS = 100_000, 8_000_000  # evenly spaced, for a predictive model

Z_95 = 1.96
COEFFICIENT_COLUMNS = ["term", "trained_on", "mean", "sd", "lower", "upper", "scale"]

LEAVES, LEAST_LEAF_ROWS = 64, 20
SHUFFLES = 8
MOST_PMSE_ROWS, MOST_PMSE_CELLS = 20_000, 1_000_000  # of each table


def _counts(table: Table) -> Floats | None:
    """Any survey weights, scaled to total Kish's effective number of rows."""
    return table.shares / (table.shares @ table.shares) if table.schema.weight else None


def prediction_scores(sources: Mapping[str, Table], test: Table) -> pd.DataFrame:
    """The scores on `test` of three classifiers, each fitted to each source."""
    outcomes = labels(test)
    rankable, weighted = 0 < outcomes.sum() < len(outcomes), {"sample_weight": _counts(test)}
    rows = []
    for source, whole in sources.items():
        table = _spaced(whole)
        features, seen = Features.scaled_to([table]), labels(table)
        columns = {name: table.schema.columns[name] for name in predictors_of(table.schema)}
        matrices = features.matrix(table), features.matrix(test)
        # Boosted trees split on a category as it is, which is far quicker than on its indicators.
        varying = [name for name in columns if not np.isnan(table.column(name)).all()]
        values = [np.c_[np.ones(len(t)), *map(t.column, varying)] for t in (table, test)]
        are_categories = [False, *(isinstance(columns[name], Category) for name in varying)]
        forest = RandomForestClassifier(
            TREES, min_samples_leaf=5, max_samples=min(len(table), MOST_FOREST_ROWS), random_state=0
        )
        boosted = HistGradientBoostingClassifier(
            max_depth=4, categorical_features=are_categories, early_stopping=False, random_state=0
        )
        for name, model, (given, scored) in [
            ("logistic", LogisticRegression(max_iter=1_000), matrices),
            ("random_forest", forest, matrices),
            ("boosted_trees", boosted, values),
        ]:
            fitted = model if 0 < seen.sum() < len(seen) else DummyClassifier()
            fitted.fit(given, seen, _counts(table))
            risks = fitted.predict_proba(scored) @ fitted.classes_
            rows.append(
                {
                    "model": name,
                    "trained_on": source,
                    "auroc": roc_auc_score(outcomes, risks, **weighted) if rankable else np.nan,
                    "log_score": log_loss(outcomes, risks, labels=[False, True], **weighted),
                    "accuracy": test.shares @ ((risks > 0.5) == outcomes),
                    "pr_auc": average_precision_score(outcomes, risks, **weighted)
                    if rankable
                    else np.nan,
                }
            )
    return pd.DataFrame(rows).assign(event=target_event(test.schema))


def regression_scores(
    sources: Mapping[str, Table], test: Table, columns: Iterable[str]
) -> pd.DataFrame:
    """The RMSE on `test` of a linear model of each numeric column on all the others."""
    rows = []
    for column in columns:
        scored = _predicting(test, column)
        for source, table in sources.items():
            seen = _predicting(table, column)
            if len(seen) and len(scored):
                features = Features.scaled_to([seen])
                # The slight penalty only settles terms that the rows cannot tell apart.
                model = Ridge(alpha=1).fit(
                    features.matrix(seen), seen.column(column), _counts(seen)
                )
                errors = model.predict(features.matrix(scored)) - scored.column(column)
                rows.append((column, source, np.sqrt(scored.shares @ errors**2)))
    return pd.DataFrame(rows, columns=["column", "trained_on", "rmse"])


def _predicting(table: Table, column: str) -> Table:
    known = Table(replace(table.schema, target=column, positive=None), table.values)
    return _spaced(known, np.flatnonzero(~np.isnan(table.column(column))))


def _spaced(table: Table, rows: Ints | None = None) -> Table:
    rows = np.arange(len(table)) if rows is None else rows
    most = min(MOST_FITTED_ROWS, MOST_FITTED_CELLS // (1 + len(terms_of(table.schema))))
    return table.take(rows[np.linspace(0, len(rows) - 1, min(most, len(rows))).astype(int)])


def compared_coefficients(tables: Mapping[str, Table]) -> pd.DataFrame:
    """Modes and normal intervals, on the columns' own scale. A table of one outcome has none.

    `scale` is a number's sd in the table named "real". A weak prior keeps rare terms finite.
    """
    features = Features.scaled_to([tables["real"]])
    terms, scales, fitted = [term.name for term in features.terms], features.scales, []
    for role, table in tables.items():
        if not terms or not 0 < labels(table).sum() < len(table):
            continue
        model = LogisticModel(table, features, CPU, survey_weights_of(table))
        rows = np.arange(len(table))
        job = Job(Updating(loss="naive", prior_sd=PRIOR_SD), rows, rows[:0])
        laplace = laplace_at_deepest_mode(model.posteriors([job]))
        mean = laplace.mode[0, 0, 1:].numpy() / scales
        sd = laplace.root[0].norm(dim=0)[1:].numpy() / scales
        values = terms, role, mean, sd, mean - Z_95 * sd, mean + Z_95 * sd, scales
        fitted.append(pd.DataFrame(dict(zip(COEFFICIENT_COLUMNS, values, strict=True))))
    return Legend.of_target(tables["real"].schema).beside(
        pd.concat(fitted, ignore_index=True)
        if fitted
        else pd.DataFrame(columns=COEFFICIENT_COLUMNS)
    )


def pmse_ratio(synthetic: Table, real: Table) -> float:
    """The propensities' mean squared error, over its mean under shuffled labels. 1 is ideal."""
    rng = np.random.default_rng(0)
    most = min(MOST_PMSE_ROWS, MOST_PMSE_CELLS // len(real.schema.columns))
    parts = [table.values[rng.permutation(len(table))[:most]] for table in (synthetic, real)]
    rows = np.concatenate(parts)
    made = np.arange(len(rows)) < len(parts[0])
    by_chance = np.mean([_pmse(rows, rng.permutation(made)) for _ in range(SHUFFLES)])
    return float(_pmse(rows, made) / by_chance) if by_chance > 1e-12 else np.nan


def _pmse(rows: Floats, made: Bools) -> float:
    tree = DecisionTreeClassifier(
        max_leaf_nodes=LEAVES, min_samples_leaf=LEAST_LEAF_ROWS, random_state=0
    )
    return float(np.square(tree.fit(rows, made).predict_proba(rows)[:, 1] - made.mean()).mean())
